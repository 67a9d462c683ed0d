"""Sums over risk sets as cumulative sums, with no subtraction and no overflow.

Events are numbered by stratum, from the last to the first, so each row is at risk for a range of them. With
no late entry every range ends with its stratum, and one cumulative sum serves. Taking late entrants off that
sum would lose the others' digits wherever an entrant's risk is large. So each range is cut in two, at the
roundest binary number in it, and the ranges that share a cut share two cumulative sums that run toward it.
Each sum is a *chain* of *cells*, and is held relative to the largest risk in it so far.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from rrjax.core.devices import on_cpu

NOBODY = -1e30  # the log risk of a row that is absent
VALUES_AT_ONCE = 2**22

ByEvent = Float[Array, "events columns"]
ByRow = Float[Array, "rows columns"]


class Chains(NamedTuple):
    """Which rows are at risk at each event."""

    joins: tuple[Int[Array, " rows"], ...]  # the cell at which each part of a row's range begins
    first: Bool[Array, " cells"]  # whether a cell begins a chain
    event: Int[Array, " cells"] | None = None  # the event to which a cell belongs, if it is not its number


class Risks(NamedTuple):
    """Each row's risk at each event, over the largest in that risk set, held as factors of at most one."""

    chains: Chains
    log_largest: ByEvent
    on_joining: list[ByRow]  # over the largest in the row's cell
    decay: Float[Array, "cells columns"]  # the largest in the cell before, over the largest in this one
    share: Float[Array, "cells columns"] | None  # the largest in a cell, over the largest in its risk set

    @classmethod
    def of(cls, chains: Chains, log_risk: ByRow, events: int) -> Risks:
        """The risks `exp(log_risk)`, column by column."""
        fixed, first = jax.lax.stop_gradient(log_risk), chains.first[:, None]
        largest = jnp.full((len(first), fixed.shape[1]), NOBODY, fixed.dtype)
        for cell in chains.joins:
            largest = largest.at[cell].max(fixed, mode="promise_in_bounds")
        floor = jnp.where(first, NOBODY, 0).astype(fixed.dtype)
        largest = _accumulate(jnp.add, jnp.maximum, floor, largest, NOBODY)
        on_joining = [jnp.exp(log_risk - pick(largest, cell)) for cell in chains.joins]
        decay = jnp.exp(jnp.where(first, NOBODY, jnp.roll(largest, 1, axis=0) - largest))
        if chains.event is None:
            return cls(chains, largest, on_joining, decay, None)
        top = jnp.full((events, fixed.shape[1]), NOBODY, fixed.dtype).at[chains.event].max(largest)
        return cls(chains, top, on_joining, decay, jnp.exp(largest - pick(top, chains.event)))

    def sum_over_rows(self, values: ByRow) -> ByEvent:
        """For each event, the sum over its risk set of risk times value."""
        return self._in_parts(self._sum_over_rows, values)

    def sum_over_events(self, values: ByEvent) -> ByRow:
        """For each row, the sum of risk times value over the events at which it is at risk."""
        return self._in_parts(self._sum_over_events, values)

    def _in_parts(self, total: Callable[[Array], Array], values: Array) -> Array:
        """Late entry makes several cells for each event, so many columns are taken a few at a time."""
        count = values.shape[1]
        parts = min(-(-count * len(self.decay) // VALUES_AT_ONCE), count)
        if parts == 1 or self.decay.shape[1] > 1:
            return total(values)
        padded = jnp.pad(values, [(0, 0), (0, -count % parts)]).reshape(len(values), parts, -1)
        sums = jax.lax.map(total, padded.swapaxes(0, 1)).swapaxes(0, 1)
        return sums.reshape(len(sums), -1)[:, :count]

    def _sum_over_rows(self, values: ByRow) -> ByEvent:
        cells = jnp.zeros((len(self.decay), max(values.shape[1], self.decay.shape[1])), self.decay.dtype)
        for cell, risk in zip(self.chains.joins, self.on_joining, strict=True):
            cells = cells.at[cell].add(risk * values, mode="promise_in_bounds")
        sums = _accumulate(jnp.multiply, jnp.add, self.decay, cells, 0)
        if self.share is None or self.chains.event is None:
            return sums
        return jax.ops.segment_sum(sums * self.share, self.chains.event, len(self.log_largest))

    def _sum_over_events(self, values: ByEvent) -> ByRow:
        if self.share is not None and self.chains.event is not None:
            values = pick(values, self.chains.event) * self.share
        sums = _accumulate(jnp.multiply, jnp.add, jnp.roll(self.decay, -1, axis=0), values, 0, reverse=True)
        parts = [
            risk * pick(sums, cell) for cell, risk in zip(self.chains.joins, self.on_joining, strict=True)
        ]
        return sum(parts[1:], parts[0])


def pick(values: Array, places: Int[Array, " places"]) -> Array:
    """`values[places]`, without JAX's handling of places that are negative or out of range."""
    return jnp.asarray(values).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _accumulate(
    times: Callable[[Array, Array], Array],
    plus: Callable[[Array, Array], Array],
    factors: Array,
    terms: Array,
    start: float,
    reverse: bool = False,
) -> Array:
    """The recurrence y[i] = y[i - 1] `times` factors[i] `plus` terms[i]."""
    if not on_cpu():  # an accelerator would launch a kernel for each step of a loop

        def join(early: tuple[Array, Array], late: tuple[Array, Array]) -> tuple[Array, Array]:
            return times(early[0], late[0]), plus(times(early[1], late[0]), late[1])

        return jax.lax.associative_scan(join, (factors, terms), reverse)[1]

    def step(total: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        total = plus(times(total, cell[0]), cell[1])
        return total, total

    return jax.lax.scan(step, jnp.full_like(terms[0], start), (factors, terms), reverse=reverse)[1]
