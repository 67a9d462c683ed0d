"""From designs and methods to an outline, and to the chunks that are still to be run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from rrjax.core.seeds import digest, key_data
from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.chunks import Chunk, Family
from rrjax.study.engine.design import Design
from rrjax.study.engine.identity import array_digest, describe, is_built_in, signature
from rrjax.study.engine.programs import Numbers, Template
from rrjax.study.engine.records import Outline
from rrjax.study.methods import Methods, as_method, check_suits, labelled, resolve

MAX_DATA_SET_BYTES = 2**31


@dataclass
class Members:
    """The designs of one family, by their place in the study."""

    family: Family
    places: list[int] = field(default_factory=list)
    numbers: list[Numbers] = field(default_factory=list)
    keys: list[np.ndarray] = field(default_factory=list)

    def chunks(self, done: np.ndarray, size: int) -> Iterator[Chunk]:
        """The replicates that are not done, in order, so that a resumed study repeats the chunks it lost."""
        places, keys = np.array(self.places), np.stack(self.keys)
        numbers = jax.tree.map(lambda *leaves: np.stack(leaves), *self.numbers)
        missing = np.flatnonzero(~done[places])
        for start in range(0, len(missing), size):
            member, replicate = np.divmod(missing[start : start + size], done.shape[1])
            used = np.unique(member)
            own = {name: value[used] for name, value in numbers.items()}
            yield Chunk(self.family, own, keys[used], places[member], replicate, size)


def design_key(design: Design, seed: int) -> np.ndarray:
    return key_data("design", seed, describe(design))


def plan_study(
    designs: Sequence[Design], methods: Methods, replicates: int, seed: int, digest_programs: bool
) -> tuple[Outline, list[Members]]:
    """Check a study and sort its designs into families. Needs float64."""
    programs.split_design(designs[0])
    chosen = labelled(designs[0], methods)
    families: dict[Any, Members] = {}
    needs_constants: set[Template] = set()
    digests: dict[str, set[str]] = defaultdict(set)
    entries: dict[str, dict[str, Any]] = {}

    def family_of(design: Design, resolved: dict[str, Any]) -> tuple[Members, Numbers]:
        template, own, shared = programs.split_design(design)
        if template in needs_constants:
            template, own, shared = programs.split_design(design, trace_numbers=False)
        shapes = tuple((name, value.shape, value.dtype) for name, value in own.items())
        large = tuple((name, value.shape, array_digest(value)) for name, value in shared.items())
        kinship = (template, shapes, large, signature(resolved))
        if kinship not in families:
            try:
                family = _family(template, own, shared, resolved)
                if not is_built_in(design) or digest_programs:
                    for name, found in _user_programs(design, family, own, digest_programs):
                        digests[name].add(found)
            except programs.NEEDS_CONSTANTS:
                if not (own or shared):
                    raise
                # Its code branches on a number, or hands one to NumPy: compile it for each value.
                needs_constants.add(template)
                return family_of(design, resolved)
            families[kinship] = Members(family)
        return families[kinship], own

    for place, design in enumerate(designs):
        programs.split_design(design)
        resolved = {label: resolve(design, method) for label, method in chosen.items()}
        members, own = family_of(design, resolved)
        described = describe(design)
        if digest(described) in entries:
            raise SettingsError(
                f"Designs {list(entries).index(digest(described))} and {place} have the same settings, and "
                "would get the same data. Give each once, and raise `replicates` for more data sets."
            )
        terms = _terms(design, members.family.n_terms)
        entries[digest(described)] = {
            **described,
            "terms": terms,
            "groups": _groups(design, terms),
            "methods": describe(resolved),
        }
        members.places.append(place)
        members.numbers.append(own)
        members.keys.append(design_key(design, seed))
    found = {name: sorted(each) for name, each in digests.items()}
    return Outline(seed, replicates, list(chosen), list(entries.values()), found), list(families.values())


def _one_row(own: Numbers) -> tuple[Numbers, np.ndarray, np.ndarray]:
    return (
        {name: value[None] for name, value in own.items()},
        np.zeros((1, 2), "uint32"),
        np.zeros(1, "uint32"),
    )


def _without_rows(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), tree)


def _family(template: Template, own: Numbers, shared: Numbers, resolved: dict[str, Any]) -> Family:
    name = template.kind.__name__
    data, truth, _ = programs.generate.eval_shape(template, shared, *_one_row(own))
    if not jax.tree.leaves(data):
        raise SettingsError(
            f"{name}.__call__ returned no data. It must return (data, truth), made of arrays."
        )
    for method in resolved.values():
        check_suits(method, data, name)
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((data, truth)))
    if row_bytes > MAX_DATA_SET_BYTES:
        raise SettingsError(
            f"One data set of {name} takes {row_bytes / 2**30:.1f} GiB, and the limit is "
            f"{MAX_DATA_SET_BYTES >> 30}. Make it smaller."
        )
    coefficients = programs.as_coefficients(truth)
    if coefficients is None and not hasattr(template.kind, "score"):
        raise SettingsError(
            f"Nothing scores {name}: return an array of true coefficients as its truth, or give it a "
            "`score(values, truth)`."
        )
    if coefficients is None:
        n_terms = len(getattr(template.fill(shared, own), "terms", ()))
    else:
        n_terms = np.size(coefficients.coefficients)
    return Family(
        template,
        shared,
        methods={label: as_method(method) for label, method in resolved.items()},
        method_keys={label: key_data("method", describe(method)) for label, method in resolved.items()},
        data_shapes=_without_rows(data),
        row_bytes=max(row_bytes, 1),
        n_terms=n_terms,
    )


def _user_programs(design: Design, family: Family, own: Numbers, wanted: bool) -> Iterator[tuple[str, str]]:
    """Trace the user's own code. Its digests let a store notice that the code was edited between runs."""
    template, row = family.template, _one_row(own)
    key = jax.eval_shape(lambda: jax.random.key(0))
    for label, method in family.methods.items():
        if wanted and not is_built_in(method):
            yield f"method {label!r}", programs.program_digest(_as_plain(method), key, family.data_shapes)
    if is_built_in(design):
        return
    name = f"design {template.kind.__name__}"
    yield name, programs.program_digest(lambda *a: programs.generate(template, *a), family.shared, *row)
    if hasattr(design, "score"):
        truth = programs.generate.eval_shape(template, family.shared, *row)[1]
        fits = {
            label: jax.tree.map(
                lambda leaf: np.zeros((1, *leaf.shape), leaf.dtype),
                jax.eval_shape(_as_plain(method), key, family.data_shapes),
            )
            for label, method in family.methods.items()
        }
        arguments = (family.shared, row[0], fits, truth)
        yield name, programs.program_digest(lambda *a: programs.score(template, *a), *arguments)


def _as_plain(method: Any) -> Any:
    def status_and_values(key: Any, data: Any) -> Any:
        fitted = method(key, data)
        return jax.numpy.asarray(fitted.status, "int32"), dict(fitted.values)

    return status_and_values


def _terms(design: Design, count: int) -> list[str]:
    terms = [str(term) for term in getattr(design, "terms", None) or (f"x{i + 1}" for i in range(count))]
    if len(terms) != count or len(set(terms)) != count:
        raise SettingsError(
            f"{type(design).__name__} has {count} coefficients, so `terms` must be {count} different names."
        )
    return terms


def _groups(design: Design, terms: list[str]) -> dict[str, list[int]]:
    """A design that names no groups is reported term by term."""
    named: Mapping[str, Any] = getattr(design, "groups", None) or getattr(design, "default_groups", {})
    named = named or {term: [term] for term in terms}
    groups = {str(name): term_indices(members, terms, f"group {name!r}") for name, members in named.items()}
    return groups if len(terms) < 2 else {**groups, "all": groups.get("all", list(range(len(terms))))}


def term_indices(members: Any, terms: Sequence[str], owner: str) -> list[int]:
    """The places of terms that are given by name or by place, counting from 0."""
    places = {term: place for place, term in enumerate(terms)}
    listed = [members] if np.ndim(members) == 0 and not isinstance(members, set | frozenset) else members
    indices = set()
    for member in listed:
        index = places.get(member) if isinstance(member, str) else member
        if not isinstance(index, int | np.integer) or isinstance(index, bool) or not 0 <= index < len(terms):
            shown = ", ".join(terms[:8]) + ", ..." * (len(terms) > 8)
            raise SettingsError(
                f"The {owner} has {member!r}, which is not a term. Use names ({shown}) or places from 0 to "
                f"{len(terms) - 1}."
            )
        indices.add(int(index))
    if not indices:
        raise SettingsError(f"The {owner} has no terms. Give it some, or leave it out.")
    return sorted(indices)
