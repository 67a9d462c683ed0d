"""From designs and methods to an outline, and to the families of designs that can share a launch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

from rrjax.core.method import Method
from rrjax.core.seeds import digest
from rrjax.core.user_code.marking import python_mark
from rrjax.core.user_code.python_state import python_state
from rrjax.core.user_code.tracing import Program, TracedMethod, is_built_in
from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.chunks.chunk import Family, Member
from rrjax.study.engine.design import DesignLike, as_design, given_terms, has_own, term_indices
from rrjax.study.engine.families import Labelled, jax_family, python_family
from rrjax.study.engine.identity import describe, unchanged_additions
from rrjax.study.engine.programs import Numbers, Parts
from rrjax.study.engine.records import DesignEntry, Outline, Recipe, design_id

TRACED_RETRIES = 5  # a store notices edits to this many; a method's chain of retries may have no end


class Planned(NamedTuple):
    """A family, with the digests of the user's code that hold for all its designs, by label."""

    family: Family
    code: dict[str, dict[str, str]]


def plan_study(
    designs: Sequence[DesignLike], methods: Sequence[Labelled], replicates: int, seed: int, stored: bool
) -> tuple[Outline, list[Family]]:
    """Check a study and sort its designs into families. `methods` has each design's own. Needs float64."""
    planner = _Planner(TRACED_RETRIES if stored else 0)
    entries: dict[str, DesignEntry] = {}
    recipes = []
    for place, (design, labelled) in enumerate(zip(designs, methods, strict=True)):
        key, data_code = programs.design_key(design, seed), dict[str, str]()
        if python_mark(design):
            programs.check_repeatable(design)
            family, sample = python_family(design, key, labelled)
            data_code = {"data": programs.python_data_digest(design), "sample": sample}
            planned, own = planner.add(place, family, design, labelled), Numbers()
        else:
            planned, own = programs.with_either_numbers(
                design, partial(planner.join, design, labelled, data_code)
            )
        planned.family.designs[place] = Member(own, key, design)
        entry = _entry(design, planned.family.n_terms)
        if (name := design_id(entry)) in entries:
            raise SettingsError(
                f"Designs {list(entries).index(name)} and {place} have the same settings, and would get the "
                "same data. Give each once, and raise `replicates` for more data sets."
            )
        entries[name] = entry
        recipes.append({at: Recipe(describe(labelled[at]), data_code | planned.code[at]) for at in labelled})
    outline = Outline(seed, [replicates] * len(designs), list(methods[0]), list(entries.values()), recipes)
    return outline, [each.family for each in planner.planned.values()]


class _Planner:
    """Traces each kind of design once."""

    def __init__(self, retries: int) -> None:
        self.retries = retries
        self.planned: dict[Hashable, Planned] = {}
        self.draws: dict[Hashable, Program] = {}

    def join(
        self, design: DesignLike, labelled: Labelled, data_code: dict[str, str], parts: Parts
    ) -> tuple[Planned, Numbers]:
        """The family of a design in JAX, and its own numbers. A user's gets its digest in `data_code`."""
        likeness = _likeness(parts, labelled)
        if likeness not in self.draws:
            self.draws[likeness] = parts.draw_program()
            if not parts.built_in:
                programs.check_repeatable(design)
        # The first way in which it could be drawn, whatever the methods' scores may go on to need.
        if not (parts.built_in or data_code):
            data_code["data"] = parts.data_digest(self.draws[likeness])
        if likeness not in self.planned:
            self.add(likeness, jax_family(design, parts, self.draws[likeness], labelled), design, labelled)
        return self.planned[likeness], parts.own

    def add(self, likeness: Hashable, family: Family, design: DesignLike, labelled: Labelled) -> Planned:
        code = {
            label: _digests(family, design, label, each, self.retries) for label, each in labelled.items()
        }
        return self.planned.setdefault(likeness, Planned(family, code))


def _likeness(parts: Parts, labelled: Labelled) -> Hashable:
    """Equal for designs that differ only in the values of their own numbers."""
    shapes = [(name, value.shape, str(value.dtype)) for name, value in parts.own.items()]
    methods = [method if is_built_in(method) else id(method) for method in labelled.values()]
    return parts.template.kind, python_state([parts.template.constants, parts.shared, shapes, methods]).digest


def _entry(design: DesignLike, n_terms: int) -> DesignEntry:
    terms = given_terms(design) or [f"x{place + 1}" for place in range(n_terms)]
    if not len(terms) == len(set(terms)) == n_terms:
        raise SettingsError(
            f"{type(design).__name__} has {n_terms} coefficients, so `terms` needs as many different names."
        )
    named = as_design(design).groups or as_design(design).default_groups or {term: [term] for term in terms}
    groups = {str(name): term_indices(members, terms, f"group {name!r}") for name, members in named.items()}
    if n_terms > 1:
        groups.setdefault("all", list(range(n_terms)))
    return {**describe(design), "terms": terms, "groups": groups, "added": unchanged_additions(design)}  # type: ignore[dict-item, typeddict-item]


def _digests(family: Family, design: DesignLike, label: str, given: object, retries: int) -> dict[str, str]:
    """What lets a store notice that the user's code, or a value that it uses, changed between runs."""
    code, method = {}, family.methods.get(label)
    if not is_built_in(design):
        code["design source"] = python_state(type(design)).digest
        if label in family.scores:
            code["scores"] = family.scores[label].digest
        elif family.draw and (python_mark(given) == "frame" or (method is None and has_own(design, "score"))):
            code["scores"] = code["design source"]  # neither is traced until the method has run
    if method is None:
        code["method"] = code["method source"] = python_state(given).digest
    elif isinstance(method, TracedMethod):
        code["method"], code["method source"] = digest(_attempts(method, retries)), python_state(given).digest
    if family.needs_python(label):
        libraries = python_state([each for each in (design, given) if python_mark(each)]).libraries()
        code["libraries"] = ", ".join(f"{name} {version}" for name, version in sorted(libraries.items()))
    return code


def _attempts(method: Method | None, retries: int) -> list[object]:
    if not isinstance(method, TracedMethod):
        return [describe(method)]
    return [method.program.digest, *(_attempts(method.retry(), retries - 1) if retries else [])]
