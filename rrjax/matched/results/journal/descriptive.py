"""The people who were analysed, by case status: a paper's first table."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Literal, cast

import numpy as np
import pandas as pd

from rrjax.core.checks import choice
from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.follow_up import FollowUp
from rrjax.matched.data.kinds.words import COHORT
from rrjax.matched.data.terms import MAX_CATEGORIES, Values, Variable, used_levels
from rrjax.matched.results.codebook import people_per_row
from rrjax.matched.results.display import by_theme, number
from rrjax.matched.results.increments import quantiles, standard_deviation
from rrjax.matched.results.journal.side_by_side import Labels, checked_labels
from rrjax.matched.results.journal.table import JournalTable

AVERAGES = {"median": "median (lower quartile, upper quartile)", "mean": "mean (SD)"}


def describe(
    data: StudyData,
    also: columns.Table | None = None,
    *,
    average: Literal["median", "mean"] = "median",
    labels: Labels = None,
) -> JournalTable:
    """The analysed cases and controls, column by column. It has no tests, which would ignore the matching.

    A cohort is split into those who have an event and those who do not.

    Args:
        data: The study. Its columns are described in their own units, before any formula changes them.
        also: Columns outside the model, such as `frame[["age", "sex"]]`, with the index of the study's frame.
        average: "median" with the quartiles, or "mean" with the SD. Categories and binary columns get n (%).
        labels: The text to show for columns and themes.

    Returns:
        The table. A set counts as often as `counts=` says; sampling weights are not applied.

    Raises:
        DataError: If `data` is not `StudyData`, or `also` lacks some of the analysed rows.
        SettingsError: If `average` is unknown.
    """
    if not isinstance(data, StudyData):
        raise DataError(f"Expected a study's data, not {type(data).__name__}. For a fit, pass fit.data.")
    choice("average", average, list(AVERAGES))
    labels, case, copies = checked_labels(labels), data.rows.case, people_per_row(data)
    values = ({} if also is None else _aligned(also, data.rows.labels)) | data.rows.columns
    heads, notes = ("Cases", "Controls"), [str(data.usage)]
    if data.kind == COHORT:
        heads = ("With an event", "Without")
        if data.usage.sets < data.usage.rows:
            first, case = _first_rows(data)
            values, copies = {name: column[first] for name, column in values.items()}, copies[first]
            notes.append("Each person is described by their first row.")
    groups = {
        f"{name} (n = {copies[who].sum():,.0f})": who for name, who in zip(heads, [case, ~case], strict=True)
    }
    headings = _headings(data)
    headings = {name: "not in the model" for name in values if name not in data.rows.columns} | headings

    names, themes, cells = [], [], []
    for name, heading in headings.items():
        for suffix, texts in _rows(name, values[name], copies, list(groups.values()), average):
            names.append(labels.get(str(name), str(name)) + suffix)
            themes.append(labels.get(heading, heading))
            cells.append(texts)
    frame = pd.DataFrame(cells, names, list(groups))
    frame = by_theme(frame, [theme or "exposure" for theme in themes] if any(themes) else themes, len(frame))
    notes += ["Sampling weights are not applied."] if data.has_sampling_weights else []
    notes += ["Imputed values are those of one completed copy."] if data.imputation else []
    return JournalTable("People", f"The people analysed: {AVERAGES[average]}, or n (%).", frame, notes)


def _first_rows(data: StudyData) -> tuple[np.ndarray, np.ndarray]:
    """Each person's earliest row in a cohort, and whether they have an event in any."""
    follow_up = cast(FollowUp, data.rows.follow_up)
    order = np.lexsort((follow_up.time, follow_up.person))
    first = order[np.unique(follow_up.person[order], return_index=True)[1]]
    return first, np.bincount(follow_up.person, data.rows.case) > 0


def _headings(data: StudyData) -> dict[Hashable, str]:
    """Each column of the model, under the theme of the first term that it enters."""
    terms, theme_of = data.recipe.terms, dict(zip(data.terms, data.theme_of, strict=True))
    headings: dict[Hashable, str] = {}
    for term, span in terms.spans.items():
        fitted = [theme_of[terms.names[at]] for at in span if terms.names[at] in theme_of]
        heading = fitted[0] if fitted else "no estimate"
        for name in sorted(terms.model.sources(term), key=str):
            headings.setdefault(name, heading)
    return headings


def _aligned(table: columns.Table, rows: pd.Index) -> Values:
    frame = columns.as_pandas(table.to_frame() if isinstance(table, pd.Series) else table)
    columns.require_columns(frame, list(frame.columns))
    if not frame.index.equals(rows):
        if not frame.index.is_unique or not rows.isin(frame.index).all():
            raise DataError(
                "The further columns need the index of the study's frame, with no label repeated. "
                "Use frame.reset_index(drop=True) before building the data."
            )
        frame = frame.loc[rows]
    return {
        name: columns.categories(column) if columns.holds_categories(column) else columns.numbers(column)
        for name, column in frame.items()
    }


def _rows(
    name: Hashable, column: Variable, copies: np.ndarray, groups: list[np.ndarray], average: str
) -> Iterator[tuple[str, list[str]]]:
    """What follows the column's name in each of its rows, and that row's cells."""
    known = ~np.asarray(pd.isna(column))

    def counts(marked: np.ndarray, among: np.ndarray) -> list[str]:
        pairs = [(copies[who & marked].sum(), copies[who & among].sum()) for who in groups]
        return [f"{count:,.0f} ({100 * count / total:.1f}%)" if total else "" for count, total in pairs]

    if isinstance(column, pd.Categorical):
        if len(levels := used_levels(column)) > MAX_CATEGORIES:
            raise DataError(
                f"Column {name!r} has {len(levels):,} categories ({listed(levels, 3)}). Leave it out."
            )
        yield from ((f": {level}", counts(np.asarray(column == level), known)) for level in levels)
    elif set(distinct := np.unique(column[known])) <= {0, 1}:
        yield "", counts(column == 1, known)
    elif len(distinct) == 2:
        yield from ((f": {value:g}", counts(column == value, known)) for value in distinct)
    else:
        lower, upper = quantiles(column[known], copies[known], [0.25, 0.75])
        # Three digits of the quartiles, and two of the gap between them.
        sizes = np.array([max(abs(lower), abs(upper)) / 100, (upper - lower) / 10])
        decimals = max(0, -int(np.floor(np.log10(sizes[sizes > 0].min(initial=np.ptp(distinct) / 100 or 1)))))
        yield "", [_average(column[who & known], copies[who & known], average, decimals) for who in groups]
    if not known.all():
        yield ": missing", counts(~known, np.ones_like(known))


def _average(values: np.ndarray, copies: np.ndarray, average: str, decimals: int) -> str:
    if not len(values):
        return ""
    if average == "median":
        figures = list(quantiles(values, copies, [0.5, 0.25, 0.75]))
    else:
        figures = [np.average(values, weights=copies), standard_deviation(values, copies)]
    first, *others = (
        f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else number(value, decimals) for value in figures
    )
    return f"{first} ({', '.join(others)})"
