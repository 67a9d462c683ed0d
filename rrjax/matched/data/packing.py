"""Rows to groups of sets of like size. NumPy and JAX both run `group_of_sets`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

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
    x: Array, case: Array, present: Array, offset: Array, weight: Array | None = None
) -> Likelihood:
    """The likelihood of sets that are padded to one size. From NumPy arrays it is made without JAX.

    Args:
        x: Every member's terms, with shape (sets, members, terms).
        case: The place of each set's one case, or a (sets, members) mask of its cases.
        present: A (sets, members) mask of the members that are not padding.
        offset: Added to each member's log odds.
        weight: A weight for each set.
    """
    xp = x.__array_namespace__()
    if case.ndim == 2:
        centred_offset = _centred(offset[..., None], present)[..., 0]
        return ManyCases(_centred(x, present), centred_offset, (case != 0) & present, present, weight)
    sets, places = xp.arange(len(x)), xp.arange(x.shape[1] - 1)[:, None]
    controls = places + (places >= case)
    exists = present[sets, controls]
    differences = (x[sets, case] - x[sets, controls]) * exists[..., None]
    margins = xp.where(exists, offset[sets, case] - offset[sets, controls], ABSENT)
    if len(places) == 1:
        return Pairs(differences[0], margins[0], weight)
    return OneCase(differences, margins, weight)


def _centred(values: Array, present: Array) -> Array:
    shifted = (values - values[:, :1]) * present[..., None]  # exactly zero for a column constant in a set
    mean = shifted.sum(axis=1, keepdims=True) / present.sum(axis=1).clip(min=1)[:, None, None]
    return (shifted - mean) * present[..., None]


def pack_sets(
    x: np.ndarray,
    case: np.ndarray,
    set_index: np.ndarray,
    offset: np.ndarray | None = None,
    set_weight: np.ndarray | None = None,
    row_order: np.ndarray | None = None,
) -> tuple[Groups, np.ndarray]:
    """Arrange rows as groups. `set_index` numbers the sets from 0, and each has a case and a control.

    Within a set, rows follow `row_order`. Also returns the set in each slot, with -1 for padding.
    """
    case = np.asarray(case, bool)
    offset = np.zeros(len(x)) if offset is None else offset
    sizes = np.bincount(set_index)
    cases = np.bincount(set_index, case).astype(int)
    several = (cases > 1) & (sizes - cases > 1)
    # Each set's lone case, or else its lone control, comes first among its rows.
    leads = case == (cases == 1)[set_index]
    order = np.arange(len(x)) if row_order is None else row_order
    order = order[np.lexsort((~leads[order], set_index[order]))]
    starts = np.cumsum(sizes) - sizes

    groups: list[Likelihood] = []
    slots = []
    for many in (False, True):
        for sets in _like_sizes(np.flatnonzero(several == many), sizes):
            width = _round_up(sizes[sets].max() - (not many)) + (not many)
            count = _round_up(len(sets), least_step=1 if width > 16 else 8)
            slot = np.concatenate([sets, np.full(count - len(sets), -1)])
            present = np.arange(width) < np.where(slot < 0, 0, sizes[slot])[:, None]
            rows = order[starts[slot][:, None] + np.arange(width) * present]
            weight = None if set_weight is None else np.where(slot < 0, 0.0, set_weight[slot])
            # A set with one control has the likelihood of one with one case, once every sign is changed.
            sign = np.where(many | case[rows[:, :1]], 1.0, -1.0)
            chosen = case[rows] if many else np.zeros(count, int)
            members = x[rows]
            members *= sign[..., None]
            parts = cast(list[Array], [members, chosen, present, sign * offset[rows], weight])
            groups.append(group_of_sets(*parts))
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
