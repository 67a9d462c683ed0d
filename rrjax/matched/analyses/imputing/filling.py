"""From checked columns to filled ones: what a group settles by itself, and then the model for the rest."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.analyses.imputing.chain import Chain, draw_copies
from rrjax.matched.analyses.imputing.design import Design
from rrjax.matched.analyses.imputing.hazards import CoxOutcome
from rrjax.matched.analyses.imputing.latent import as_latent
from rrjax.matched.analyses.imputing.normal_model import NormalModel
from rrjax.matched.analyses.imputing.variables import Categories, Numbers, Variable, too_few_values
from rrjax.matched.data.kinds.words import COHORT
from rrjax.matched.data.scaling import SetLayout
from rrjax.matched.data.selection import Roles

MAX_TERMS = 1000
SPARE_VALUES = 3  # beyond one for each term, which a variance needs
LEAST_AGREEMENTS = 10  # between rows of one group, before a column is taken to be constant within groups

Filled = dict[Hashable, np.ndarray]  # one copy of each column that had gaps, in the design's rows


def fill_gaps(
    variables: Sequence[Variable], design: Design, roles: Roles, copies: int, rng: np.random.Generator
) -> tuple[Iterator[Filled], int]:
    """The copies, and the sweeps of the sampler between them."""
    unknown, rows = [each for each in variables if each.gaps.any()], len(design.rows)
    for each in unknown:
        _check_both_outcomes(each, design.case, roles)
    complete = np.hstack([np.empty((rows, 0)), *(each.terms() for each in variables if not each.gaps.any())])
    person, first, group = np.arange(rows), np.arange(rows), design.group
    fixed = [] if design.person is None else [_by_group(each, design.person) for each in unknown]
    if design.person is not None and all(fixed):
        # Each person is imputed once, from the first of their rows.
        unknown, person, group = [each for each in fixed if each], design.person, None
        first = np.unique(person, return_index=True)[1]
    elif (shared := design.stratum if design.person is None else design.person) is not None:
        unknown = [_from_the_group(each, shared, roles.id or roles.strata) for each in unknown]

    draws: list[Filled] = [{}] * copies
    spacing = 0
    if modelled := [each for each in unknown if each.gaps.any()]:
        _check_size(modelled, design.predictors.shape[1] + complete.shape[1], group)
        latents = [as_latent(each) for each in modelled]
        scatter = np.repeat([each.scatter for each in latents], [each.width for each in latents])
        cox = CoxOutcome(design.hazards, complete, person, len(scatter)) if design.hazards else None
        model = NormalModel(design.predictors[first], complete[first], group, scatter)
        draws, spacing = draw_copies(
            Chain(latents, model, np.bincount(person, design.outcome), cox, rng), copies
        )

    def filled(drawn: Filled) -> Filled:
        values = {each.name: each.values.copy() for each in unknown}
        for name, imputed in drawn.items():
            values[name][np.isnan(values[name])] = imputed
        return {name: column[person] for name, column in values.items()}

    return map(filled, draws), spacing


def _by_group(variable: Variable, group: np.ndarray) -> Variable | None:
    """The one value of each group, or None if the column varies within them."""
    layout = SetLayout(group)
    values = layout.reduce(np.fmax, variable.values)
    if (values > layout.reduce(np.fmin, variable.values)).any():
        return None
    if isinstance(variable, Categories):
        return variable._replace(values=values)
    limit = layout.reduce(np.minimum, variable.limit)
    if (values >= limit).any():
        return None
    return variable._replace(values=values, limit=np.where(np.isnan(values), limit, np.inf))


def _from_the_group(variable: Variable, group: np.ndarray, names: Sequence[Hashable]) -> Variable:
    """A column that is constant within groups, such as a matching variable, takes its group's value."""
    agreements = (np.bincount(group, ~variable.gaps) - 1).clip(min=0).sum()
    if agreements < LEAST_AGREEMENTS or not (shared := _by_group(variable, group)):
        return variable
    if shared.gaps.any():
        raise DataError(
            f"Column {variable.name!r} is constant within {listed(names)}, and has no value at all in "
            f"{shared.gaps.sum():,} of them. It cannot be imputed together with columns that vary within "
            "them. Leave it out of the imputation, or fill it in."
        )
    return shared.take(group) if isinstance(shared, Numbers) else shared._replace(values=shared.values[group])


def _check_both_outcomes(variable: Variable, case: np.ndarray, roles: Roles) -> None:
    sides = {"events": case} if roles.kind == COHORT else {"cases": case, "controls": ~case}
    for side, rows in sides.items():
        if variable.gaps[rows].all():
            raise DataError(
                f"Column {variable.name!r} has no measured value among the {side}, so its association with "
                f"{roles.case!r} would be made up. Leave it out, or enter it as detected or not."
            )


def _check_size(variables: Sequence[Variable], predictors: int, group: np.ndarray | None) -> None:
    widths = (int(np.nanmax(each.values)) if isinstance(each, Categories) else 1 for each in variables)
    terms = predictors + sum(widths)
    comparisons = len(variables[0].values) - (1 if group is None else group.max() + 1)
    most = min(MAX_TERMS, comparisons - SPARE_VALUES)
    if terms > most:
        raise DataError(
            f"The imputation model has {terms:,} terms, and the limit for these data is {max(most, 0):,}. "
            "Impute from fewer columns, or merge categories."
        )
    for each in variables:
        measured = each.values[~each.gaps]
        if len(measured) < terms + SPARE_VALUES or not np.ptp(measured):
            raise too_few_values(each)
