"""Rows to groups of sets of like size, in NumPy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from rrjax.matched.likelihood.base import Likelihood
from rrjax.matched.likelihood.conditional import Groups
from rrjax.matched.likelihood.differences import ABSENT
from rrjax.matched.likelihood.many_cases import ManyCases
from rrjax.matched.likelihood.one_case import OneCase
from rrjax.matched.likelihood.pairs import Pairs

MAX_MANY_CASES_SIZE = 50_000  # members of a set that has several cases and several controls
PADDING_ALLOWED = 1.3
FREE_CELLS = 256  # this much padding costs less than compiling another group


def pack_sets(
    x: np.ndarray,
    case: np.ndarray,
    set_index: np.ndarray,
    offset: np.ndarray | None = None,
    set_weight: np.ndarray | None = None,
) -> tuple[Groups, np.ndarray]:
    """Arrange rows as groups. `set_index` numbers the sets from 0, and each has a case and a control.

    Also returns the set in each slot, group after group, with -1 for padding.
    """
    case = np.asarray(case, bool)
    offset = np.zeros(len(x)) if offset is None else offset
    sizes = np.bincount(set_index)
    cases = np.bincount(set_index, case).astype(int)
    several = (cases > 1) & (sizes - cases > 1)
    # Each set's lone case, or else its lone control, comes first among its rows.
    leads = case == (cases == 1)[set_index]
    order = np.lexsort((~leads, set_index))
    starts = np.cumsum(sizes) - sizes

    groups: list[Likelihood] = []
    slots = []
    for many in (False, True):
        for sets in _like_sizes(np.flatnonzero(several == many), sizes):
            width = _round_up(sizes[sets].max() - (not many)) + (not many)
            count = _round_up(len(sets), least_step=1 if width > 16 else 8)
            slot = np.concatenate([sets, np.full(count - len(sets), -1)])
            present = np.arange(width) < np.where(slot < 0, 0, sizes[slot])[:, None]
            # Padding repeats a set's first row, so that its difference from that row is zero.
            rows = order[starts[slot][:, None] + np.arange(width) * present]
            weight = None if set_weight is None else np.where(slot < 0, 0.0, set_weight[slot])
            groups.append((_many_cases if many else _one_case)(x, offset, case, rows, present, weight))
            slots.append(slot)
    return tuple(groups), np.concatenate(slots)


def _round_up(count: int, least_step: int = 1) -> int:
    """One of eight sizes in each doubling, so that data sets of nearby sizes share compiled code."""
    step = max(1 << max(int(count).bit_length() - 4, 0), least_step)
    return -(-int(count) // step) * step


def _like_sizes(sets: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Split sets into the fewest runs, from the largest down, that need little padding."""
    distinct, counts = (values[::-1] for values in np.unique(sizes[sets], return_counts=True))
    while len(distinct):
        padded, real = distinct[0] * np.cumsum(counts), np.cumsum(distinct * counts)
        taken = np.flatnonzero(padded <= PADDING_ALLOWED * real + FREE_CELLS)[-1] + 1
        yield sets[np.isin(sizes[sets], distinct[:taken])]
        distinct, counts = distinct[taken:], counts[taken:]


def _one_case(x: Any, offset: Any, case: Any, rows: Any, present: Any, weight: Any) -> Likelihood:
    lead, others = rows[:, 0], rows[:, 1:].T
    sign = np.where(case[lead], 1.0, -1.0)
    differences = x[others]
    differences -= x[lead]
    differences *= -sign[:, None]
    margins: Any = np.where(present[:, 1:].T, sign * (offset[lead] - offset[others]), ABSENT)
    if len(others) == 1:
        return Pairs(differences[0], margins[0], weight)
    return OneCase(differences, margins, weight)


def _many_cases(x: Any, offset: Any, case: Any, rows: Any, present: Any, weight: Any) -> Likelihood:
    def centre(values: Any) -> Any:
        shifted = values[rows] - values[rows[:, :1]]  # exactly zero for a column that is constant in a set
        mean = shifted.sum(axis=1, keepdims=True) / np.maximum(present.sum(axis=1), 1)[:, None, None]
        return (shifted - mean) * present[..., None]

    return ManyCases(centre(x), centre(offset[:, None])[..., 0], case[rows] & present, present, weight)
