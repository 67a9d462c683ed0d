"""Rows to groups of sets of like size. NumPy and JAX both run `group_of_sets`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from jax import Array

from rrjax.matched.likelihood.base import Likelihood
from rrjax.matched.likelihood.conditional import Groups
from rrjax.matched.likelihood.differences import ABSENT
from rrjax.matched.likelihood.many_cases import ManyCases
from rrjax.matched.likelihood.one_case import OneCase
from rrjax.matched.likelihood.pairs import Pairs

PADDING_ALLOWED = 1.3
FREE_CELLS = 256  # this much padding costs less than compiling another group


def group_of_sets(
    x: Array, case: Array | None, present: Array, offset: Array, weight: Array | None = None
) -> Likelihood:
    """The likelihood of sets that are padded to one size. From NumPy arrays it is made without JAX.

    Args:
        x: Every member's terms, with shape (sets, members, terms).
        case: The place of each set's one case, or a (sets, members) mask of its cases. None puts it first.
        present: A (sets, members) mask of the members that are not padding.
        offset: Added to each member's log odds.
        weight: A weight for each set.
    """
    xp = x.__array_namespace__()
    if case is not None and case.ndim == 2:
        centred_offset = _centred(offset[..., None], present)[..., 0]
        return ManyCases(_centred(x, present), centred_offset, (case != 0) & present, present, weight)
    if case is None:
        x, present, offset = (values.swapaxes(0, 1) for values in (x, present, offset))
    else:
        places = xp.arange(x.shape[1])[:, None]
        case_first = xp.arange(len(x)), xp.where(places == 0, case, places - (places <= case))
        x, present, offset = x[case_first], present[case_first], offset[case_first]
    differences = (x[0] - x[1:]) * present[1:, :, None]
    margins = xp.where(present[1:], offset[0] - offset[1:], ABSENT)
    if len(differences) == 1:
        return Pairs(differences[0], margins[0], weight)
    return OneCase(differences, margins, weight)


def _centred(values: Array, present: Array) -> Array:
    first = values.__array_namespace__().take_along_axis(
        values, present.argmax(axis=1)[:, None, None], axis=1
    )
    shifted = (values - first) * present[..., None]  # exactly zero for a column constant in a set
    mean = shifted.sum(axis=1, keepdims=True) / present.sum(axis=1).clip(min=1)[:, None, None]
    return (shifted - mean) * present[..., None]


class Places(NamedTuple):
    """Where the rows go in one group of sets, which are padded to one size."""

    slots: np.ndarray  # the set in each, or -1 for padding
    rows: np.ndarray  # with the axes (sets, members), like `present` and `case`
    present: np.ndarray
    sign: np.ndarray  # a set with one control has the likelihood of one with one case, once signs are changed
    case: np.ndarray | None  # None where each set's first member is its lone case or control

    def gather(self, by_row: np.ndarray) -> np.ndarray:
        """Each member's values, with the sign that its set needs."""
        members = by_row[self.rows]
        members *= self.sign.reshape(-1, *[1] * by_row.ndim)
        return members

    def by_set(self, weight: np.ndarray | None) -> np.ndarray | None:
        """Each slot's weight."""
        return None if weight is None else np.where(self.slots < 0, 0.0, weight[self.slots])


def arrange_sets(
    case: np.ndarray, set_index: np.ndarray, row_order: np.ndarray | None = None
) -> Iterator[Places]:
    """`set_index` numbers the sets from 0, and each has a case and a control. Members follow `row_order`."""
    sizes = np.bincount(set_index)
    cases = np.bincount(set_index, case).astype(int)
    several = (cases > 1) & (sizes - cases > 1)
    # Each set's lone case, or else its lone control, comes first among its rows.
    leads = case == (cases == 1)[set_index]
    order = np.arange(len(case)) if row_order is None else row_order
    order = order[np.lexsort((~leads[order], set_index[order]))]
    starts = np.cumsum(sizes) - sizes

    for many in (False, True):
        for sets in _like_sizes(np.flatnonzero(several == many), sizes):
            width = round_up(sizes[sets].max() - (not many)) + (not many)
            count = round_up(len(sets), least_step=1 if width > 16 else 8)
            slots = np.concatenate([sets, np.full(count - len(sets), -1)])
            present = np.arange(width) < np.where(slots < 0, 0, sizes[slots])[:, None]
            rows = order[starts[slots][:, None] + np.arange(width) * present]
            sign = np.where(many | case[rows[:, 0]], 1.0, -1.0)
            yield Places(slots, rows, present, sign, case[rows] if many else None)


def pack_sets(
    x: np.ndarray,
    case: np.ndarray,
    set_index: np.ndarray,
    offset: np.ndarray | None = None,
    set_weight: np.ndarray | None = None,
    row_order: np.ndarray | None = None,
) -> tuple[Groups, np.ndarray]:
    """Rows as groups, laid out by `arrange_sets`. Also returns the set in each slot, with -1 for padding."""
    offset = np.zeros(len(x)) if offset is None else offset
    groups, slots = [], []
    for at in arrange_sets(np.asarray(case, bool), set_index, row_order):
        parts = [at.gather(x), at.case, at.present, at.gather(offset), at.by_set(set_weight)]
        groups.append(group_of_sets(*cast(list[Array], parts)))
        slots.append(at.slots)
    return tuple(groups), np.concatenate(slots)


def round_up(count: int, least_step: int = 1) -> int:
    """One of eight sizes in each doubling, so that data sets of nearby sizes share compiled code."""
    step = max(1 << max(int(count).bit_length() - 4, 0), least_step)
    return -(-int(count) // step) * step


def _like_sizes(sets: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Split sets into the fewest runs, from the largest down, that need little padding."""
    of_size = np.bincount(sizes[sets])
    distinct = np.flatnonzero(of_size)[::-1]
    counts = of_size[distinct]
    while len(distinct):
        padded, real = distinct[0] * np.cumsum(counts), np.cumsum(distinct * counts)
        taken = np.flatnonzero(padded <= PADDING_ALLOWED * real + FREE_CELLS)[-1] + 1
        yield sets[(sizes[sets] <= distinct[0]) & (sizes[sets] >= distinct[taken - 1])]
        distinct, counts = distinct[taken:], counts[taken:]
