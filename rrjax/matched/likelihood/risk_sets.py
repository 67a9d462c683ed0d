"""Cox's partial likelihood, with Efron's or Breslow's handling of ties."""

from __future__ import annotations

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from rrjax.matched.likelihood.base import ByRow, ByUnit, Likelihood, Scatter
from rrjax.matched.likelihood.running_sums import NOBODY, ByEvent, Chains, Risks, pick

FLOAT32_EVENTS = 4096  # rounding grows with the length of a cumulative sum
ROUNDING = 1e-12  # a variance that is this share of its second moment is zero
SERIES_TERMS = 8  # of log(1 - p), in `held_out`

Emphasis = Float[Array, "events 1"] | float


class Weights(NamedTuple):
    """What the formulas need that does not depend on the coefficients."""

    row_weight: Float[Array, "rows 1"]
    counts: Float[Array, "events 1"]  # 1, or 0 for padding and for an event with no weight
    weight: Float[Array, "events 1"]  # the mean of those that are tied, as in R
    tied: Float[Array, "events 1"]  # how many share the time, under Efron's method
    gone: Float[Array, "events 1"]  # the share of those that Efron's method takes to have left


class _Events(NamedTuple):
    """The fields of `Weights`, and risks over the largest in each risk set."""

    row_weight: Array
    counts: Array
    weight: Array
    tied: Array
    gone: Array
    risks: Risks
    log_own: ByEvent  # the log risk of the row that has the event
    own: ByEvent


class RiskSets(Likelihood):
    """A cohort. Each event is compared with the rows of its stratum that are at risk at its time.

    Attributes:
        present: Which units are real.
        chains: The events at which each row is at risk.
        events: The row of each event, in the order of `chains`.
        is_event: False where that is only padding.
        comparisons: The rows, less the number of blocks within which `x` is centred.
        tie: For Efron's method, the first of the events that are tied with each. None for Breslow's.
        person: Each row's unit, if some have several rows.
    """

    x: Float[Array, "rows terms"]
    offset: ByRow
    present: Bool[Array, " units"]
    chains: Chains
    events: Int[Array, " events"]
    is_event: Bool[Array, " events"]
    comparisons: Float[Array, ""]
    tie: Int[Array, " events"] | None = None
    person: Int[Array, " rows"] | None = None
    weight: ByUnit | None = None

    def _sum_of_tied(self, values: ByEvent) -> ByEvent:
        if self.tie is None:
            return values
        return pick(jax.ops.segment_sum(values, self.tie, len(self.tie)), self.tie)

    def _to_rows(self, values: ByEvent) -> Float[Array, "rows columns"]:
        return jax.ops.segment_sum(values, self.events, len(self.x), mode="promise_in_bounds")

    def weights(self, dtype: DTypeLike) -> Weights:
        """How much each row and each event counts."""
        row_weight = self.spread_over_rows(self.weighted(self.present.astype(dtype)))[:, None]
        weight = pick(row_weight, self.events) * self.is_event[:, None]
        counts = (weight > 0).astype(weight.dtype)
        tied, gone = jnp.maximum(self._sum_of_tied(counts), 1), jnp.zeros_like(counts)
        if self.tie is not None:
            earlier = jnp.cumsum(counts, axis=0) - counts
            gone = counts * (earlier - pick(earlier, self.tie)) / tied
            weight = counts * self._sum_of_tied(weight) / tied
        return Weights(row_weight, counts, weight, tied, gone)

    def _at_events(self, predictors: Float[Array, "rows columns"]) -> _Events:
        fixed = self.weights(predictors.dtype)
        risks = Risks.of(self.chains, jnp.where(fixed.row_weight > 0, predictors, NOBODY), len(self.events))
        log_own = jnp.where(fixed.counts > 0, pick(predictors, self.events) - risks.log_largest, 0)
        return _Events(*fixed, risks, log_own, fixed.counts * jnp.exp(log_own))

    def _sums(self, at: _Events, weighted: Float[Array, "rows columns"]) -> ByEvent:
        """For each event, the sum of risk times value over those who are still at risk."""
        sums = at.risks.sum_over_rows(weighted)
        if self.tie is None:
            return sums
        return sums - at.gone * self._sum_of_tied(at.own * pick(weighted, self.events))

    def _totals(self, at: _Events) -> ByEvent:
        return jnp.where(at.counts > 0, self._sums(at, at.row_weight), 1)

    def _accrued(self, at: _Events, values: ByEvent) -> Float[Array, "rows columns"]:
        """For each row, the sum of risk times value over the events at which it is still at risk."""
        sums = at.risks.sum_over_events(values)
        if self.tie is not None:
            sums -= self._to_rows(at.own * self._sum_of_tied(at.gone * values))
        return sums * (at.row_weight > 0)

    def _hazards_and_means(self, at: _Events) -> tuple[ByEvent, Float[Array, "events terms"]]:
        totals = self._totals(at)
        return at.weight / totals, self._sums(at, at.row_weight * self.x) * (at.counts / totals)

    def _own_terms(self, at: _Events, totals: ByEvent) -> ByEvent:
        return at.counts * (at.log_own - self._sum_of_tied(jnp.log(totals)) / at.tied)

    def log_likelihood(self, predictor: ByRow) -> ByUnit:
        at = self._at_events(predictor[:, None])
        return self.sum_by_unit(self._to_rows(self._own_terms(at, self._totals(at)))[:, 0])

    def residual(self, predictor: ByRow) -> ByRow:
        """The martingale residual."""
        at = self._at_events(predictor[:, None])
        return (self._to_rows(at.counts) - self._accrued(at, at.weight / self._totals(at)))[:, 0]

    def value_and_residual(self, predictors: Float[Array, "rows chains"]) -> tuple[Array, Array]:
        at = self._at_events(predictors)
        totals = self._totals(at)
        value = pick(at.row_weight, self.events) * at.log_own - at.weight * jnp.log(totals)
        residual = self._to_rows(at.counts) - self._accrued(at, at.weight / totals)
        return value.sum(axis=0), at.row_weight * residual

    def information(self, predictor: ByRow, emphasis: Emphasis = 1.0) -> Float[Array, "terms terms"]:
        """`emphasis` multiplies each event's part, and is equal for those that are tied."""
        at = self._at_events(predictor[:, None])
        hazards, means = self._hazards_and_means(at)
        second = (at.row_weight * self._accrued(at, emphasis * hazards) * self.x).T @ self.x
        information = second - (emphasis * at.weight * means).T @ means
        # A column that is constant among those who remain must have no information, and not rounding error.
        varies = jnp.abs(jnp.diag(information)) > ROUNDING * jnp.abs(jnp.diag(second))
        return information * jnp.outer(varies, varies)

    def unit_scores(self, predictor: ByRow, emphasis: Emphasis = 1.0) -> Float[Array, "units terms"]:
        """The score residuals, with `emphasis` as in `information`."""
        at = self._at_events(predictor[:, None])
        hazards, means = self._hazards_and_means(at)
        schoenfeld = at.counts * (pick(self.x, self.events) - self._sum_of_tied(means) / at.tied)
        hazards *= emphasis
        expected = self._accrued(at, hazards) * self.x - self._accrued(at, hazards * means)
        return self.sum_by_unit(self._to_rows(emphasis * schoenfeld) - expected)

    def held_out(self, predictor: ByRow) -> tuple[ByUnit, ByUnit]:
        """The log likelihood less what it would be without each unit, for data that have no weights.

        That is the unit's own event, and log(1 - p) for each other event at which it has the share p of the
        risk. The logarithm is summed as a series. A bound on each value's error is returned too.
        """
        at, powers = self._at_events(predictor[:, None]), jnp.arange(1, SERIES_TERMS + 1)
        totals, raised = self._totals(at), self._at_events(predictor[:, None] * powers)
        inverse = at.counts / totals**powers
        spared = 1 - (1 - at.gone) ** powers * (1 - 1 / at.tied)  # a row's own event, and Efron's share
        shares = raised.risks.sum_over_events(inverse) * (at.row_weight > 0)
        shares = self.sum_by_unit(shares - self._to_rows(raised.own * self._sum_of_tied(spared * inverse)))
        # With one fewer tied, Efron's method takes slightly less of the others away. This is to first order.
        others = at.counts * (self._sum_of_tied(at.own) - at.own) * self._sum_of_tied(at.counts / totals)
        first_order = others / (2 * at.tied**2)
        parts = jnp.hstack([self._own_terms(at, totals) + first_order, at.tied * first_order**2])
        own, second_order = self.sum_by_unit(self._to_rows(parts)).T
        return own - shares @ (1 / powers), shares[:, -1] + second_order

    def occupied(self) -> Bool[Array, " units"]:
        return self.present

    @property
    def n_units(self) -> int:
        return self.present.shape[-1]

    @property
    def suits_float32(self) -> bool:
        return self.events.shape[-1] <= FLOAT32_EVENTS

    def sum_by_unit(self, values: Array) -> Array:
        return values if self.person is None else jax.ops.segment_sum(values, self.person, self.n_units)

    def spread_over_rows(self, values: Array) -> Array:
        return values if self.person is None else values[self.person]

    def scatter(self) -> Scatter:
        # A person's rows say little more than one of them does about how the terms are correlated.
        share = jnp.minimum(self.present.sum() / self.x.any(axis=1).sum(), 1).astype(self.x.dtype)
        return Scatter(share * self.x.T @ self.x, share * self.comparisons)

    def keeping(self, kept: Bool[ArrayLike, " units"]) -> Self:
        return self.replace(present=self.present & kept)

    @property
    def can_be_padded(self) -> bool:
        return False

    @property
    def is_costly(self) -> bool:
        return True
