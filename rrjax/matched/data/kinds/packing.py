"""The rows of a cohort or of an unmatched study as a likelihood, padded so that nearby sizes share code."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np
from jax import Array

from rrjax.matched.data.assembly import Rows, Sets
from rrjax.matched.data.packing import round_up
from rrjax.matched.likelihood.base import Likelihood
from rrjax.matched.likelihood.risk_sets import RiskSets
from rrjax.matched.likelihood.running_sums import Chains
from rrjax.matched.likelihood.unmatched import Unmatched


class Packed(NamedTuple):
    """A likelihood, and where its units and rows came from. Padding is -1."""

    group: Likelihood
    slots: np.ndarray
    places: np.ndarray


def pack_people(rows: Rows, sets: Sets, efron: bool) -> Packed:
    """The rows' order in the table has no bearing on the result."""
    if rows.follow_up is not None:
        return _pack_cohort(rows, sets, *rows.follow_up.ranges(rows.case), efron)
    places = _padded(sets.order, -1)
    slots = _take(rows.set_index, places, -1)
    parts = [rows.x[places], rows.case[places], rows.offset[places], places >= 0, _weights(sets, slots)]
    return Packed(Unmatched.of(*cast(list[Array], parts)), slots, places)


def _pack_cohort(rows: Rows, sets: Sets, start: np.ndarray, stop: np.ndarray, efron: bool) -> Packed:
    order = sets.order[np.argsort(start[sets.order], kind="stable")]
    places, events = _padded(order, -1), np.flatnonzero(rows.case[order])
    count = round_up(len(events) + 1, 8)  # the last is padding, and gets the rows that are in no risk set
    padding = np.arange(len(events), count)
    tie = np.append(start[order[events]], padding)
    slots, person = _take(rows.set_index, places, -1), None
    if rows.set_index.max() + 1 < len(order):
        slots, person = _padded(np.arange(rows.set_index.max() + 1), -1), np.maximum(slots, 0)
    parts = {
        "x": _take(rows.x, places, 0),
        "offset": _take(rows.offset, places, 0),
        "present": slots >= 0,
        "chains": _chains(_take(start, places, 0), _take(stop, places, 0), count),
        "events": np.append(events, 0 * padding).astype(np.int32),
        "is_event": np.arange(count) < len(events),
        "comparisons": np.array(len(order) - rows.blocks.max() - 1.0),
        "tie": tie.astype(np.int32) if efron and (tie != np.arange(count)).any() else None,
        "person": person,
        "weight": _weights(sets, slots),
    }
    return Packed(RiskSets(**parts), slots, places)  # type: ignore[arg-type]


def _chains(start: np.ndarray, stop: np.ndarray, events: int) -> Chains:
    """Lay out the cumulative sums for rows that are at risk from event `start` until before `stop`."""
    at_risk = start < stop
    first = np.isin(np.arange(events), [0, *np.unique(stop[at_risk]), events - 1])
    ends = np.append(np.flatnonzero(first), events)
    if (ends[ends.searchsorted(start[at_risk], "right")] == stop[at_risk]).all():
        return Chains(*cast(tuple, ((np.where(at_risk, start, events - 1).astype(np.int32),), first)))

    last = np.maximum(stop - 1, start)
    level = np.maximum(np.frexp(start ^ last)[1] - 1, 0)
    cut = last >> level << level
    # Chain 2c runs up to the event before c, and chain 2c + 1 runs down to c.
    chain, reach = np.stack([2 * cut, 2 * cut + 1]), np.stack([cut - start, stop - cut]) * at_risk
    lengths = np.zeros(2 * events, int)
    np.maximum.at(lengths, chain, reach)
    ends, cells = np.cumsum(lengths), round_up(lengths.sum() + 1, 8)
    owner = np.repeat(np.arange(2 * events), lengths)
    distance = ends[owner] - np.arange(len(owner))
    event = np.where(owner % 2, owner // 2 + distance - 1, owner // 2 - distance)
    joins = np.where(reach > 0, ends[chain] - reach, cells - 1).astype(np.int32)
    first = np.append(distance == lengths[owner], np.ones(cells - len(owner), bool))
    event = np.append(event, np.full(cells - len(owner), events - 1)).astype(np.int32)
    return Chains(*cast(tuple, (tuple(joins), first, event)))


def _padded(values: np.ndarray, padding: int) -> np.ndarray:
    return np.append(values, np.full(round_up(len(values), 8) - len(values), padding))


def _take(values: np.ndarray, places: np.ndarray, padding: int) -> np.ndarray:
    taken = values[places]
    taken[places < 0] = padding
    return taken


def _weights(sets: Sets, slots: np.ndarray) -> np.ndarray | None:
    return None if sets.weight is None else _take(sets.weight, slots, 0)
