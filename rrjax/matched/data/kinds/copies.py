"""Completed copies of one study, read alike so that their coefficients and priors mean the same."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.words import UNMATCHED
from rrjax.matched.data.scaling import SetLayout
from rrjax.matched.data.themes import Themes


def on_one_scale(copies: Sequence[StudyData]) -> list[StudyData]:
    """Each with the first's working units, and with any knots, medians and other summaries of the first's."""
    for number, data in enumerate(copies, 1):
        if _model(data) != _model(copies[0]):
            raise DataError(
                f"Data set {number} has another model than the first ({listed(data.terms)} against "
                f"{listed(copies[0].terms)}). Build every copy with the same arguments, and merge any "
                "category too rare to have an estimate in them all. To fit different studies, use fit_many."
            )
    return [_read_as(copies[0], data) for data in copies]


def with_copies_alike(datasets: Sequence[StudyData]) -> list[StudyData]:
    """The same list, in which one analysis of the copies from one call of `impute` has one scale."""
    analyses: dict[Hashable, list[dict[int, StudyData]]] = {}

    def alike(data: StudyData) -> StudyData:
        # One model's text may stand for several analyses: subgroups, or a column that is swapped in turn.
        known = analyses.setdefault((data.imputation, _model(data)), [])
        for copies in known:
            first = next(iter(copies.values()))
            if data.copy_number not in copies and _are_one_study(first, data):
                copies[data.copy_number] = data
                return _read_as(first, data)
        known.append({data.copy_number: data})
        return data

    return [alike(data) if data.imputation else data for data in datasets]


def may_be_copies(first: StudyData, data: StudyData) -> bool:
    """For data from one call of `impute`. Sorting or subsetting may have given their rows new labels."""
    if data.copy_number == first.copy_number:
        return _are_one_study(first, data)
    return bool(data.rows.labels.isin(first.rows.labels).any())


def _are_one_study(first: StudyData, data: StudyData) -> bool:
    """Whether most rows are in both, with the same outcomes and, in each column, some of the same values.

    Not all rows need be, since a subgroup may be defined by an imputed column.
    """
    ours, theirs = first.rows, data.rows
    here = there = np.arange(len(ours.labels))
    if not ours.labels.equals(theirs.labels):
        if not ours.labels.is_unique:
            return False
        places = ours.labels.get_indexer(theirs.labels)
        here, there = places[places >= 0], np.flatnonzero(places >= 0)
    if (
        2 * len(here) < max(len(ours.labels), len(theirs.labels))
        or (ours.case[here] != theirs.case[there]).any()
    ):
        return False
    return all(
        (np.asarray(column)[here] == np.asarray(theirs.columns[name])[there]).any()
        for name, column in ours.columns.items()
    )


def are_read_alike(first: StudyData, data: StudyData) -> bool:
    """Whether their terms mean the same, apart from the working units."""
    if data.recipe is first.recipe:
        return True
    change = _read_as(first, data).rows.x * first.scale / data.scale - data.rows.x
    return np.allclose(SetLayout(data.rows.blocks).centre(change), 0, atol=1e-6)


def _model(data: StudyData) -> Hashable:
    terms, roles, scale, _, aliased = data.recipe
    model = terms.model.exposures, terms.model.confounders, terms.model.offsets, terms.model.reference
    return repr((model, roles, scale, aliased.kept.tolist()))


def _read_as(first: StudyData, data: StudyData) -> StudyData:
    if data.recipe is first.recipe:
        return data
    rows, (terms, _, _, cutoffs, aliased) = data.rows, first.recipe
    values, missing = terms.model.compute(rows.columns, len(rows.x))
    if undefined := [name for name, lacking in missing.items() if lacking.any()]:
        raise DataError(
            f"{listed(undefined)} has no value for some rows of one copy, at the breaks that it has in the "
            "first. Give breaks that are fixed, from -Inf to Inf."
        )
    x, _ = terms.evaluate(values, rows.labels)
    if cutoffs is not None:
        x[:, : len(cutoffs)] = x[:, : len(cutoffs)] > cutoffs
    x, origin = x[:, aliased.kept], data.origin
    if origin is not None:
        weight = None if data.sets.weight is None else data.sets.weight[rows.set_index]
        # The mean of the working terms is zero, unless wild values have moved the origin.
        moved = np.average(data.rows.x, axis=0, weights=weight) * data.scale * (data.kind == UNMATCHED)
        origin = origin._replace(terms=np.average(x, axis=0, weights=weight) - moved)
    centred = x - origin.terms if origin and data.kind == UNMATCHED else SetLayout(rows.blocks).centre(x)
    return replace(
        data,
        exposures=first.exposures,
        confounders=first.confounders,
        scale=first.scale,
        themes=_rescaled(data.themes, (first.scale / data.scale)[: len(data.exposures)]),
        rows=rows._replace(x=centred / first.scale),
        recipe=first.recipe,
        origin=origin,
    )


def _rescaled(themes: Themes, ratio: np.ndarray) -> Themes:
    """Weights are in the columns' own units, and so follow the working units. Plain lists do not."""
    is_list = (themes.scale == 1) & np.isin(themes.matrix, [0, 1]).all(axis=0)
    matrix = themes.matrix * np.where(is_list, 1, ratio[:, None])
    size = np.abs(matrix).max(axis=0, initial=0) if (ratio != 1).any() else 1
    return themes._replace(matrix=matrix / size, scale=themes.scale * size)
