"""When each row of a cohort is at risk."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.data import columns

SAME_TIME = 1e-9  # times that differ by this share, as ages worked out in two ways may, are tied


class FollowUp(NamedTuple):
    """Each row is at risk after its entry, up to and including its time.

    Attributes:
        time: Of the event, or of censoring.
        entry: Minus infinity for a row that is at risk from the start.
        stratum: Numbered from 0.
        person: Numbered likewise.
    """

    time: np.ndarray
    entry: np.ndarray
    stratum: np.ndarray
    person: np.ndarray

    def ranges(self, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first event at which each row is at risk, and the one after its last.

        Events are numbered by stratum, from the latest to the earliest.
        """
        distinct, ranks = np.unique(-np.stack([self.time, self.entry]), return_inverse=True)
        leaves, enters = ranks.reshape(2, -1) + self.stratum * len(distinct)
        events = np.sort(leaves[event])
        return events.searchsorted(leaves), events.searchsorted(enters)

    def blocks(self, event: np.ndarray) -> np.ndarray:
        """Number the groups of rows that risk sets link. A row that is in no risk set is a block alone.

        The partial likelihood says nothing about a column exactly when it is constant within each block.
        """
        start, stop = self.ranges(event)
        at_risk, count = start < stop, event.sum()
        opened, closed = (np.bincount(ends[at_risk], minlength=count) for ends in (start, stop - 1))
        of_event = np.append(0, np.cumsum(np.cumsum(opened - closed) == 0))
        return np.where(at_risk, of_event[start], of_event[-1] + np.cumsum(~at_risk) - 1)


def read_times(frame: pd.DataFrame, time: Hashable, entry: Hashable) -> tuple[np.ndarray, np.ndarray]:
    """Each row's time and entry, with NaN where one is missing."""
    exits = _times(frame[time])
    entries = np.full(len(frame), -np.inf) if entry is None else _times(frame[entry])
    exits, entries = _with_ties(np.concatenate([exits, entries])).reshape(2, -1)
    if (late := entries > exits).any():
        raise DataError(
            f"Column {entry!r} has an entry after the exit in {time!r}, in row "
            f"{listed(frame.index[late], 4)} ({entries[late][0]:g} against {exits[late][0]:g}). Give both on "
            f"one clock: {time!r} is when follow-up ends, and not how long it lasts."
        )
    return exits, entries


def _times(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "m":  # one date less another
        column = column / pd.Timedelta(days=1)
    values = columns.numbers(column, " For dates, subtract the start of follow-up and give the days.")
    if (negative := values < 0).any():
        raise DataError(
            f"Column {column.name!r} has a negative time, {values[negative][0]:g}, in row "
            f"{listed(column.index[negative], 4)}. Correct it, or leave it empty if it is unknown. If times "
            "do begin before zero, add one number to all of them, which changes no estimate."
        )
    return values


def _with_ties(times: np.ndarray) -> np.ndarray:
    """Times that differ only by rounding become the lowest of them. Whole numbers are exact."""
    known = np.isfinite(times)
    distinct, places = np.unique(times[known], return_inverse=True)
    if (distinct % 1 == 0).all():
        return times
    apart = np.append(True, np.diff(distinct) > SAME_TIME * distinct[1:])
    tied = times.copy()
    tied[known] = distinct[apart][np.cumsum(apart) - 1][places]
    return tied


def find_overlap(follow_up: FollowUp) -> int | None:
    """A row in which someone is at risk twice at once in one stratum, if there is one."""
    person = follow_up.person
    order = np.lexsort((follow_up.time, follow_up.stratum, person))
    earlier, later = order[:-1], order[1:]
    same = (person[earlier] == person[later]) & (follow_up.stratum[earlier] == follow_up.stratum[later])
    twice = later[same & (follow_up.entry[later] < follow_up.time[earlier])]
    return int(twice[0]) if len(twice) else None
