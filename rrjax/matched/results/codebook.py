"""All that tables and figures need to know of a study. It holds no person's values."""

from __future__ import annotations

import math
import warnings
from collections import UserDict, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from rrjax.core.text import listed
from rrjax.errors import RrjaxWarning, SettingsError
from rrjax.matched.data.assembly import Origin
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.words import MATCHED, Kind
from rrjax.matched.data.selection import Usage
from rrjax.matched.data.terms import Model, Term, Terms
from rrjax.matched.data.themes import Themes
from rrjax.matched.results.increments import Per, Spread, check_per, is_per_unit, plain_increment


class Codebook(NamedTuple):
    """The names and units of a fit's terms. The first six members are those of `StudyData`.

    Attributes:
        variables: For each term, the variables that are multiplied to make it. An exposure that is split at
            the controls' median has none.
        spreads: Of each variable that is one column of numbers.
        entangled: The exposures that cannot rise on their own: levels, splines, powers and interactions.
        dichotomised: Whether exposures are split at the controls' median.
        robust: Whether there are clusters or sampling weights.
        kind: The kind of study, with its words.
        origin: Without matching, the point from which predictions are measured.
    """

    exposures: tuple[str, ...]
    confounders: tuple[str, ...]
    scale: np.ndarray
    themes: Themes
    usage: Usage
    notes: Sequence[str]
    variables: Sequence[Sequence[str]]
    spreads: Mapping[str, Spread]
    entangled: Sequence[str]
    dichotomised: bool
    robust: bool
    kind: Kind = MATCHED
    origin: Origin | None = None

    @classmethod
    def of(cls, data: StudyData) -> Codebook:
        terms, kept, dichotomised = data.recipe.terms, data.recipe.aliased.kept, data.cutoffs is not None
        made_of = [term for term, span in terms.spans.items() for column in span if kept[column]]
        variables = [tuple(map(str, term)) for term in made_of]
        if dichotomised:
            variables[: len(data.exposures)] = [()] * len(data.exposures)
        entangled = _entangled(terms)
        return cls(
            data.exposures,
            data.confounders,
            data.scale,
            data.themes,
            data.usage,
            data.notes,
            variables,
            _Spreads(data, {name for names in variables for name in names}),
            [name for name, term in zip(data.exposures, made_of, strict=False) if term in entangled],
            dichotomised,
            data.has_clusters or data.has_sampling_weights,
            data.kind,
            data.origin,
        )

    @property
    def terms(self) -> tuple[str, ...]:
        """The exposures, then the confounders."""
        return self.exposures + self.confounders

    @property
    def theme_of(self) -> list[str]:
        """Each term's themes, as in `StudyData`."""
        return self.themes.of_each() + ["confounder"] * len(self.confounders)


class _Spreads(UserDict[str, Spread]):
    """Worked out when first asked for, since most summaries are per unit."""

    def __init__(self, study: StudyData, names: set[str]) -> None:
        self._study, self._names = study, names

    @cached_property
    def data(self) -> dict[str, Spread]:  # type: ignore[override]
        study, copies = self._study, people_per_row(self._study)
        values, _ = study.recipe.terms.model.compute(study.rows.columns, len(copies))
        return {
            str(name): Spread.of(column, copies)
            for name, column in values.items()
            if str(name) in self._names and isinstance(column, np.ndarray) and column.ndim == 1
        }


def people_per_row(data: StudyData) -> np.ndarray:
    """How many people each analysed row stands for. Sampling weights are not counts."""
    if data.sets.weight is None or not data.has_counts:
        return np.ones(len(data.rows.case))
    return data.sets.weight[data.rows.set_index]


def case_totals(data: StudyData) -> np.ndarray:
    """The sum over the cases of each working term and of the offset, by which data are recognised.

    A cohort adds each term's sum over all the risk sets.
    """
    rows, weight = data.rows, data.sets.weight
    cases = rows.case * (1.0 if weight is None else weight[rows.set_index])
    totals = np.append(cases @ rows.x, cases @ rows.offset)
    if rows.follow_up is None:
        return totals
    start, stop = rows.follow_up.ranges(rows.case)
    return np.append(totals, (stop - start) @ rows.x)


def _entangled(terms: Terms) -> set[Term]:
    """The terms that have several columns, or whose source columns all enter another term as well."""
    model, found = terms.model, {term for term, span in terms.spans.items() if len(span) > 1}
    if type(model) is Model:  # each term is a column of its own
        return found
    users = defaultdict(set)
    for term in [*model.exposures, *model.confounders]:
        for name in model.sources(term):
            users[name].add(term)
    for names in map(model.sources, model.exposures):
        if names and len(sharing := set.intersection(*(users[name] for name in names))) > 1:
            found |= sharing
    return found


def increments(codebook: Codebook, per: Per, standardised: bool = False) -> tuple[np.ndarray, list[str]]:
    """Each term's increment, and its words, such as "per IQR (1.3)". A product's is that of its variables.

    Raises:
        SettingsError: If `per` is unknown, names no numeric column, or comes with `standardised`.
    """
    if standardised and not is_per_unit(per):
        raise SettingsError("Give per= or standardised=True, not both.")
    if standardised:
        sizes = [plain_increment(float(f"{unit:.3g}")).label for unit in codebook.scale]
        return codebook.scale, [size and f"per {size}" for size in sizes]
    if is_per_unit(per):
        return np.ones(len(codebook.terms)), [""] * len(codebook.terms)

    choices = check_per(per, codebook.spreads, [*codebook.terms, *chain(*codebook.variables)])
    chosen = {name: codebook.spreads[name].increment(choice) for name, choice in choices.items()}
    if flat := [name for name, each in chosen.items() if choices[name] == "iqr" and "SD" in each.label]:
        warnings.warn(
            f"The IQR of {listed(flat)} is zero, as most people have one value, so its effect is per SD. "
            "To choose another increment, give per= as a dict.",
            RrjaxWarning,
            stacklevel=3,
        )
    parts = [[chosen[name] for name in names if name in chosen] for names in codebook.variables]
    sizes = [" by ".join(part.label for part in each if part.label) for each in parts]
    amounts = np.array([math.prod(part.amount for part in each) for each in parts], float)
    return amounts, [size and f"per {size}" for size in sizes]
