"""A block of exposures, a column each, with NaN in the rows that an exposure's model does not use."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.kinds.words import COHORT, Kind
from rrjax.matched.data.scaling import ROUNDING, SetLayout


class People(NamedTuple):
    """The rows that are complete but for the exposures, block after block."""

    positions: np.ndarray  # in the user's table
    case: np.ndarray
    copies: np.ndarray  # how many people each row stands for
    layout: SetLayout
    kind: Kind

    @property
    def baseline(self) -> np.ndarray:
        """Whose quantiles split an exposure: the controls', or a whole cohort's."""
        return ~self.case | (self.kind == COHORT)

    def in_usable_sets(self, values: np.ndarray) -> np.ndarray:
        """The values, less those whose set has no case with a value, or no control with one."""
        known, case = ~np.isnan(values), self.case[:, None]
        if self.kind == COHORT:  # whose every row counts as analysed, in a risk set or not
            return np.where((known & case).any(axis=0), values, np.nan)
        cases, controls = (self.layout.reduce(np.logical_or, known & side) for side in (case, ~case))
        return np.where(self.layout.spread(cases & controls), values, np.nan)

    def within_sets(self, values: np.ndarray) -> np.ndarray:
        """Each value less its set's lowest. As in `MatchedData`, differences by rounding alone are zero."""
        low, high = self.layout.reduce(np.fmin, values), self.layout.reduce(np.fmax, values)
        varies = high - low > ROUNDING * np.maximum(np.abs(low), np.abs(high))
        return (values - self.layout.spread(low)) * self.layout.spread(varies)

    def tally(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """The cases and controls that each column of a mask holds."""
        totals = np.tensordot(np.stack([self.case, ~self.case]) * self.copies, chosen, 1)
        return dict(zip(["cases", "controls"], totals.astype(int), strict=True))


def read_exposures(
    frame: pd.DataFrame, names: Sequence[Hashable], reference: dict[Hashable, object]
) -> tuple[np.ndarray, list[str], list[str]]:
    """The columns as numbers; each one's name as a term; and why it cannot be used, if it cannot."""
    part = frame[list(names)]
    plain, block = columns.number_block(part, [name for name in names if name not in reference])
    is_plain = np.zeros(len(names), bool)
    is_plain[part.columns.get_indexer(plain)] = True
    values = np.full(part.shape, np.nan, order="F")
    values[:, is_plain] = block.T
    terms, faults = [str(name) for name in names], [""] * len(names)
    for place in np.flatnonzero(~is_plain | np.isinf(values).any(axis=0)):
        column = part.iloc[:, place]
        try:
            if column.name in reference or columns.declares_categories(column):
                values[:, place], terms[place] = _indicator(column, reference.get(column.name))
            else:
                values[:, place] = columns.numbers(column)
        except DataError as error:
            values[:, place], faults[place] = np.nan, str(error)
    return values, terms, faults


def _indicator(column: pd.Series, reference: object) -> tuple[np.ndarray, str]:
    found = columns.categories(column).remove_unused_categories()
    levels = list(found.categories)
    if len(levels) > 2:
        raise DataError(
            f"Column {column.name!r} has the categories {listed(levels)}, and a scan gives one effect for "
            "each exposure. Make a column for each comparison, or use fit and joint_test."
        )
    if len(levels) < 2:
        return np.where(found.isna(), np.nan, 0), str(column.name)
    first = levels[0] if reference is None else columns.find_level(reference, levels)
    if first is None:
        raise DataError(f"The reference level {reference!r} is not in column {column.name!r}.")
    other = levels[first == levels[0]]
    return np.where(found.isna(), np.nan, found == other), f"{column.name}[{other}]"


def ends(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's lowest and highest value, and whether it has no others."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return low, high, ~((low < values) & (values < high)).any(axis=0)


def standard_deviations(values: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Of columns whose squares cannot overflow. One with under two values gets zero."""
    known, filled = ~np.isnan(values), np.nan_to_num(values)
    people = np.maximum(copies @ known, 2)
    return np.sqrt(copies @ ((filled - copies @ filled / people) * known) ** 2 / (people - 1))


def quantiles(values: np.ndarray, copies: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """R's default quantiles, a row for each share, were each value repeated as `copies` says."""
    order = np.argsort(np.where(np.isnan(values), np.inf, values).T)  # NaN would slow the sort
    ranked = np.take_along_axis(values.T, order, axis=1)
    last = np.cumsum(copies[order] * ~np.isnan(ranked), axis=1) - 1  # the rank of each value's last copy

    def at(share: float) -> np.ndarray:
        rank = share * last[:, -1:]
        below, above = (
            np.take_along_axis(ranked, (last >= whole).argmax(axis=1, keepdims=True), axis=1)
            for whole in (np.floor(rank), np.ceil(rank))
        )
        return (below + rank % 1 * (above - below))[:, 0]

    return np.array([at(share) for share in shares])


def quantile_groups(values: np.ndarray, people: People, count: int) -> np.ndarray:
    """A (rows, exposures, groups) mask, by the controls' quantiles. A value at a cut lies below it.

    Ties may leave a group with no control. It then joins the one below, and the last groups stay empty. A
    two-valued column keeps its two values.
    """
    controls = people.baseline
    cuts = quantiles(values[controls], people.copies[controls], [at / count for at in range(1, count)])
    low, _, two_valued = ends(values)
    group = (values > np.where(two_valued, low, cuts)[:, None]).sum(axis=0)
    held = np.array([((group == at) & controls[:, None]).any(axis=0) for at in range(count)])
    held[0] = True
    held[-1] |= ~held[1:].any(axis=0)  # an exposure that only cases have separates, and is not constant
    renumbered = np.take_along_axis(np.cumsum(held, axis=0) - 1, group, axis=0)
    return np.where(np.isnan(values), -1, renumbered)[..., None] == np.arange(count)
