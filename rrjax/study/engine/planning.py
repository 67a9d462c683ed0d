"""From designs and methods to an outline, and to the families of designs that can share a launch."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Hashable, Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from rrjax.core.method import Method, MethodLike
from rrjax.core.seeds import digest, key_data
from rrjax.core.text import listed
from rrjax.core.user_code.python_state import python_state
from rrjax.core.user_code.tracing import Program, TracedMethod, abstract_key, as_it_is_now, is_built_in
from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.chunks import Family
from rrjax.study.engine.design import DesignLike, Truth, as_design, term_indices
from rrjax.study.engine.identity import describe, unchanged_additions
from rrjax.study.engine.programs import Parts
from rrjax.study.engine.records import IN_UNITS, KEPT_VALUES, DesignEntry, Outline, design_id

Labelled = dict[str, MethodLike]

MAX_DATA_SET_BYTES = 2**29
TRACED_RETRIES = 5  # a store notices edits to this many; a method's chain of retries may have no end
HARMLESS_VALUES = ("intercept", "p_value")  # conventional, and no misspelling of a value that a study keeps


def plan_study(
    designs: Sequence[DesignLike], methods: Sequence[Labelled], replicates: int, seed: int, stored: bool
) -> tuple[Outline, list[Family]]:
    """Check a study and sort its designs into families. `methods` has each design's own. Needs float64."""
    families: dict[Hashable, Family] = {}
    need_constants: set[Hashable] = set()

    def family_of(design: DesignLike, labelled: Labelled, trace_numbers: bool) -> tuple[Family, Parts]:
        parts = programs.split_design(design, trace_numbers)
        likeness = _likeness(parts, labelled)
        if likeness not in families and likeness not in need_constants:
            try:
                families[likeness] = _family(design, parts, labelled)
            except programs.NEEDS_CONSTANTS:
                if not (parts.own or parts.shared):
                    raise
                need_constants.add(likeness)
        return (families[likeness], parts) if likeness in families else family_of(design, labelled, False)

    entries: dict[str, DesignEntry] = {}
    digests = {}
    for place, (design, labelled) in enumerate(zip(designs, methods, strict=True)):
        family, parts = family_of(design, labelled, True)
        family.designs[place] = parts.own, programs.design_key(design, seed)
        entry = _entry(design, labelled, family.n_terms)
        if (name := design_id(entry)) in entries:
            raise SettingsError(
                f"Designs {list(entries).index(name)} and {place} have the same settings, and would get the "
                "same data. Give each once, and raise `replicates` for more data sets."
            )
        entries[name] = entry
        if found := _digests_of_own_code(parts, family, TRACED_RETRIES if stored else 0):
            digests[name] = found
    return Outline(seed, replicates, list(methods[0]), list(entries.values()), digests), [*families.values()]


def _likeness(parts: Parts, labelled: Labelled) -> Hashable:
    """Equal for designs that differ only in the values of their own numbers."""
    shapes = [(name, value.shape, str(value.dtype)) for name, value in parts.own.items()]
    methods = [method if is_built_in(method) else id(method) for method in labelled.values()]
    return parts.template.kind, python_state([parts.template.constants, parts.shared, shapes, methods]).digest


def _family(design: DesignLike, parts: Parts, labelled: Labelled) -> Family:
    name = type(design).__name__
    draw = parts.draw_program()
    if not parts.built_in:
        programs.check_repeatable(design)
    data, truth = programs.traced_once.eval_shape(draw, (parts.shared, parts.own, abstract_key()))
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((data, truth)))
    if row_bytes > MAX_DATA_SET_BYTES:
        raise SettingsError(
            f"One data set of {name} takes {row_bytes / 2**30:.2f} GiB, and the limit is "
            f"{MAX_DATA_SET_BYTES / 2**30:g}. Make it smaller."
        )
    methods = {label: as_it_is_now(method, data) for label, method in labelled.items()}
    has_measures = as_design(design).has_measures
    score, read = _score_program(parts, methods, data, truth) if has_measures else (None, {})
    n_terms = _count_terms(design, truth, has_measures)
    for label, method in methods.items():
        if n_terms and isinstance(method, TracedMethod):
            _check_values(label, method.values, read.get(label, ()), has_measures)
            _check_orientation(label, method.values, programs.as_coefficients(truth))
    method_keys = {label: key_data("method", describe(method)) for label, method in labelled.items()}
    return Family(name, draw, score, parts.shared, methods, method_keys, data, max(row_bytes, 1), n_terms, {})


def _score_program(
    parts: Parts, methods: dict[str, Method], data: PyTree, truth: PyTree
) -> tuple[Program, dict[str, set[str]]]:
    """The program that scores a data set's fits, and which of each method's values a user's design reads."""
    if parts.built_in:
        return parts.program(parts.template.score), {}
    status = jax.ShapeDtypeStruct((), "int32")
    fits = {label: (status, _value_shapes(method, data)) for label, method in methods.items()}
    traced = parts.trace(parts.template.score, fits, truth)
    read = {label: set(filter(used.get, used)) for label, (_, used) in traced.used[-2].items()}
    return traced.program, read


def _value_shapes(method: Method, data: PyTree) -> dict[str, jax.ShapeDtypeStruct]:
    if isinstance(method, TracedMethod):
        return method.values
    return jax.eval_shape(lambda key, data: method(key, data).values, abstract_key(), data)


def _count_terms(design: DesignLike, truth: PyTree, has_measures: bool) -> int:
    name = type(design).__name__
    if (found := programs.as_coefficients(truth)) is None:
        if not has_measures:
            raise SettingsError(
                f"Nothing scores {name}: return an array of true coefficients as its truth, or give it a "
                "`score(values, truth)`."
            )
        return len(_given_terms(design))
    count, divisors = (sum(map(np.size, jax.tree.leaves(part))) for part in found)
    if divisors not in (1, count):
        raise SettingsError(f"{name} has {count} coefficients and {divisors} divisors. Give one for each.")
    return count


def _check_values(label: str, values: Collection[str], read: Collection[str], has_measures: bool) -> None:
    """Refuse a value that nothing reads, if it may be meant for one that the measures need."""
    missing = [name for name in KEPT_VALUES if name not in values]
    complete = not set(missing) & set(IN_UNITS)
    for name in values:
        unread = name not in (*KEPT_VALUES, *HARMLESS_VALUES, *read)
        if unread and (not complete or difflib.get_close_matches(name.lower(), missing, cutoff=0.5)):
            raise SettingsError(
                f"The method {label!r} returned {name!r}, which no measure reads. The standard measures need "
                f"an 'estimate', and may have {listed(KEPT_VALUES[1:])}. Rename it, leave it out, or read it "
                "in a `score` of the design's own."
            )
    if ("lower" in missing) != ("upper" in missing):
        raise SettingsError(f"The method {label!r} must return both 'lower' and 'upper', or neither.")
    if "estimate" in missing and not has_measures:
        raise SettingsError(
            f"The method {label!r} returned {sorted(values)}, but the standard measures need an 'estimate'. "
            "Return one, or give the design a `score` of its own."
        )


def _check_orientation(label: str, values: dict[str, jax.ShapeDtypeStruct], truth: Truth | None) -> None:
    """Matrices are compared entry by entry, so a transposed one would be scored against the wrong truth."""
    wanted = np.shape(truth.coefficients) if truth else ()
    for name in values.keys() & KEPT_VALUES:
        if (shape := values[name].shape) != wanted and min(
            sum(n > 1 for n in s) for s in (shape, wanted)
        ) > 1:
            raise SettingsError(f"The method {label!r} returned {name!r} in the shape {shape}, not {wanted}.")


def _given_terms(design: DesignLike) -> list[str]:
    terms = as_design(design).terms
    return [] if terms is None else [str(term) for term in terms]


def _entry(design: DesignLike, labelled: Labelled, n_terms: int) -> DesignEntry:
    terms = _given_terms(design) or [f"x{place + 1}" for place in range(n_terms)]
    if not len(terms) == len(set(terms)) == n_terms:
        raise SettingsError(
            f"{type(design).__name__} has {n_terms} coefficients, so `terms` needs as many different names."
        )
    named = as_design(design).groups or as_design(design).default_groups or {term: [term] for term in terms}
    groups = {str(name): term_indices(members, terms, f"group {name!r}") for name, members in named.items()}
    if n_terms > 1:
        groups.setdefault("all", list(range(n_terms)))
    entry = {**describe(design), "terms": terms, "groups": groups, "methods": describe(labelled)}  # type: ignore[dict-item]
    return entry | {"added": unchanged_additions(design)}  # type: ignore[return-value]


def _digests_of_own_code(parts: Parts, family: Family, retries: int) -> dict[str, str]:
    """What lets a store notice that the user's code, or a value that it uses, changed between runs."""
    digests = {}
    if not parts.built_in:
        digests[f"design {family.name}"] = parts.data_digest(family.draw)
        if family.score:
            digests[f"design {family.name}'s measures"] = family.score.digest
    for label, method in family.methods.items():
        if isinstance(method, TracedMethod):
            digests[f"method {label!r}"] = digest(_attempts(method, retries))
    return digests


def _attempts(method: Method | None, retries: int) -> list[object]:
    if not isinstance(method, TracedMethod):
        return [describe(method)]
    return [method.program.digest, *(_attempts(method.retry(), retries - 1) if retries else [])]
