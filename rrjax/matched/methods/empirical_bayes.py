"""The two empirical Bayes compromises between the full and the reduced maximum likelihood estimates."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, PRNGKeyArray

from rrjax.core.checks import choice, number_between, whole_number
from rrjax.core.method import Estimates
from rrjax.core.status import Status
from rrjax.matched.likelihood.conditional import (
    MatchedArrays,
    occupied,
    reparametrise,
    unit_scores,
    with_weights,
)
from rrjax.matched.likelihood.newton import Maximum, maximise
from rrjax.matched.methods.base import MatchedMethod, Outputs
from rrjax.matched.methods.bootstrap import Replicates, bca_limits, replicate

MOST_LEFT_OUT = 0.1  # if more of the refits have no estimate, the rest are not a fair sample
LEAST_SETS = 10  # fewer say too little about a variance
BRIEF_CELLS = 20_000


class _Compromise(NamedTuple):
    status: Array
    estimate: Array
    full: Maximum
    reduced: Maximum


@dataclass(frozen=True)
class EmpiricalBayes(MatchedMethod):
    """beta_full - S (S + A)^-1 r, where r = beta_full - beta_reduced and S estimates the variance of r."""

    level: float = 0.95
    resamples: int = 1000
    interval: Literal["jackknife", "bca"] = "jackknife"

    intervals = ("jackknife", "bca")
    needs_themes: ClassVar[bool] = True
    rests_on = ("full", "reduced")
    sequential: ClassVar[bool] = True

    def __post_init__(self) -> None:
        number_between("level", self.level, 0, 1)
        whole_number("resamples", self.resamples, 100, 100_000)
        choice("interval", self.interval, self.intervals)

    def runs_briefly(self, data: MatchedArrays) -> bool:
        return self.interval != "bca" and sum(group.x.size for group in data.groups) < BRIEF_CELLS

    def least_sets(self, data: MatchedArrays) -> int:
        # The sets' scores add up to zero, so S is singular unless there are more sets than exposures.
        return max(data.n_exposures + 1, LEAST_SETS)

    @property
    def interval_kind(self) -> str:
        return "BCa bootstrap" if self.interval == "bca" else "bias-aware jackknife"

    def withheld(self, values: Outputs) -> str:
        if not values["withheld"]:
            return ""
        return (
            f"The intervals of {self.name!r} are withheld: {self._left_out(values)} had no finite estimate, "
            f"and above {MOST_LEFT_OUT:.0%} the rest are not a fair sample. A rare exposure, or few sets for "
            "each exposure, is the usual cause. 'ridge' and 'lasso' give intervals here."
        )

    def notes(self, values: Outputs) -> list[str]:
        notes = []
        if values["withheld"]:
            notes.append(self.withheld(values))
        elif values["resamples_left_out"] or values["jackknife_left_out"]:
            notes.append(f"{self.name}: {self._left_out(values)} had no finite estimate, and were left out.")
        if self.interval == "bca":
            notes.append(f"{self.name}: BCa intervals often miss an effect that stands out from its theme.")
        elif self.resamples != EmpiricalBayes.resamples:
            notes.append(f"{self.name}: no resamples were drawn; only interval='bca' uses them.")
        return notes

    def _left_out(self, values: Outputs) -> str:
        jackknife = f"{values['jackknife_left_out']:,} of the jackknife fits"
        if self.interval == "bca":
            return f"{values['resamples_left_out']:,} of {self.resamples:,} resamples and {jackknife}"
        return jackknife

    @abstractmethod
    def _prior_covariance(self, gap: Float[Array, " exposures"]) -> Float[Array, "exposures exposures"]:
        """A, estimated from r."""

    def _compromise(
        self, data: MatchedArrays, weights: Float[Array, " slots"], near: _Compromise | None = None
    ) -> _Compromise:
        """The estimate when each set counts `weights` times. Confounders keep the full model's estimates."""
        count, reduction = data.n_exposures, data.reduction()
        groups = with_weights(data.groups, weights)
        summed = reparametrise(groups, reduction)
        full = maximise(groups, None if near is None else near.full.coefficients)
        reduced = maximise(summed, None if near is None else near.reduced.coefficients)

        gap = full.coefficients[:count] - reduction[:count] @ reduced.coefficients
        influence = unit_scores(groups, full.coefficients) @ full.covariance[:, :count]
        influence -= unit_scores(summed, reduced.coefficients) @ (reduced.covariance @ reduction[:count].T)
        variance = (influence * weights[:, None]).T @ influence
        total = variance + self._prior_covariance(gap)
        # When the themes span every exposure, r and S are both zero; the ridge makes 0 / 0 no correction.
        total += (1e-14 * jnp.trace(total) + 1e-100) * jnp.eye(count)
        correction = variance @ cho_solve((jnp.linalg.cholesky(total), True), gap)

        estimate = full.coefficients.at[:count].add(-correction)
        status = jnp.where(full.status == Status.OK, reduced.status, full.status)
        status = jnp.where(
            (status == Status.OK) & ~jnp.isfinite(estimate).all(), Status.NUMERICAL_FAILURE, status
        )
        return _Compromise(status, estimate, full, reduced)

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        whole, bca = self._compromise(data, occupied(data.groups).astype(float)), self.interval == "bca"

        def statistic(weights: Array) -> Array:
            # When the data themselves have no estimate, weights of zero end every refit at once.
            refit = self._compromise(data, weights * (whole.status == Status.OK), whole)
            values = refit.estimate if bca else jnp.concatenate([refit.estimate, refit.full.coefficients])
            return jnp.where(refit.status == Status.OK, values, jnp.nan)

        replicates = replicate(statistic, key, data.groups, self.resamples if bca else 0)
        resamples_left_out = jnp.isnan(replicates.resampled[:, 0]).sum()
        jackknife_left_out = replicates.jackknife_fits - jnp.isfinite(replicates.jackknifed[:, 0]).sum()
        withheld = (resamples_left_out > MOST_LEFT_OUT * self.resamples) | (
            jackknife_left_out > MOST_LEFT_OUT * replicates.jackknife_fits
        )
        kept = {"direction": whole.full.direction}
        if bca:
            lower, upper = bca_limits(whole.estimate, replicates, self.level)
            spread = {"se": jnp.nanstd(replicates.resampled, axis=0, ddof=1), "lower": lower, "upper": upper}
            kept["resampled"] = replicates.resampled
        else:
            spread = _bias_aware(whole, replicates, self.level)
        values = {
            "estimate": whole.estimate,
            **{name: jnp.where(withheld, jnp.nan, value) for name, value in spread.items()},
            "withheld": withheld,
            "resamples_left_out": resamples_left_out,
            "jackknife_left_out": jackknife_left_out,
        }
        return Estimates(whole.status, values, kept)


def _bias_aware(whole: _Compromise, replicates: Replicates, level: float) -> dict[str, Array]:
    """The estimate's own interval, stretched to hold the full model's two one-sided limits.

    The first covers an effect that is near its theme. The others make no use of themes, so they cover an
    effect that shrinkage has biased; docs/methods/empirical-bayes-intervals.md derives how often.
    """
    own, full = jnp.split(replicates.jackknife_variance(), 2)
    # The jackknife cannot see a set without which there is no estimate, but the information can.
    unseen = jnp.maximum(jnp.diag(whole.full.covariance) - full, 0)
    se = jnp.sqrt(own + unseen)
    margin = NormalDist().inv_cdf((1 + level) / 2) * se
    one_sided = NormalDist().inv_cdf(level) * jnp.sqrt(full + unseen)
    return {
        "se": se,
        "lower": jnp.minimum(whole.estimate - margin, whole.full.coefficients - one_sided),
        "upper": jnp.maximum(whole.estimate + margin, whole.full.coefficients + one_sided),
    }


@dataclass(frozen=True)
class EB1(EmpiricalBayes):
    """Empirical Bayes with A = r r', which moves every exposure the same share of the way to its theme.

    Attributes:
        level: The coverage of the intervals.
        resamples: How many times `interval="bca"` resamples whole sets.
        interval: "jackknife" allows for the bias of shrinkage. "bca" is the paper's bootstrap interval, which
            does not. `se` is the estimate's standard deviation by the same means.
    """

    name: ClassVar[str] = "eb1"
    title: ClassVar[str] = "EB1"

    def _prior_covariance(self, gap: Array) -> Array:
        return jnp.outer(gap, gap)


@dataclass(frozen=True)
class EB2(EmpiricalBayes):
    """Empirical Bayes with A = (r'r / p) I, which shrinks the least certain directions most.

    Attributes:
        level: The coverage of the intervals.
        resamples: How many times `interval="bca"` resamples whole sets.
        interval: "jackknife" allows for the bias of shrinkage. "bca" is the paper's bootstrap interval, which
            does not. `se` is the estimate's standard deviation by the same means.
    """

    name: ClassVar[str] = "eb2"
    title: ClassVar[str] = "EB2"

    def _prior_covariance(self, gap: Array) -> Array:
        return jnp.mean(gap**2) * jnp.eye(len(gap))
