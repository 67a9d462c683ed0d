"""The two empirical Bayes compromises between the full and the reduced maximum likelihood estimates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, PRNGKeyArray

from rrjax.core.checks import number_between, whole_number
from rrjax.core.method import Estimates
from rrjax.core.status import Status
from rrjax.matched.likelihood.conditional import (
    MatchedArrays,
    occupied,
    reparametrise,
    unit_scores,
    with_weights,
)
from rrjax.matched.likelihood.newton import maximise
from rrjax.matched.methods.base import MatchedMethod, Outputs
from rrjax.matched.methods.bootstrap import ACCELERATOR_BYTES, bca_limits, replicate

MOST_LEFT_OUT = 0.1
LEAST_SETS = 10


class _Compromise(NamedTuple):
    status: Array
    estimate: Array
    maxima: tuple[Array, Array]  # of the full and the reduced model
    direction: Array


@dataclass(frozen=True)
class EmpiricalBayes(MatchedMethod):
    """beta_full - S (S + A)^-1 r, where r = beta_full - beta_reduced and S estimates the variance of r."""

    level: float = 0.95
    resamples: int = 1000

    needs_themes: ClassVar[bool] = True
    rests_on = ("full", "reduced")
    sequential: ClassVar[bool] = True

    def __post_init__(self) -> None:
        number_between("level", self.level, 0, 1)
        whole_number("resamples", self.resamples, 100, 100_000)

    def least_sets(self, data: MatchedArrays) -> int:
        """The sets' scores add up to zero, so S is singular unless there are more sets than exposures."""
        return max(data.n_exposures + 1, LEAST_SETS)

    @property
    def interval_kind(self) -> str:
        return "BCa bootstrap"

    def withheld(self, values: Outputs) -> str:
        if not values["withheld"]:
            return ""
        return (
            f"The intervals of {self.name!r} are withheld: {values['resamples_left_out']:,} of "
            f"{self.resamples:,} resamples and {values['jackknife_left_out']:,} jackknife fits "
            "had no finite estimate, and above 10% the rest are not a fair sample. A rare exposure, or few "
            "sets for each exposure, is the usual cause. 'ridge' and 'lasso' give intervals here."
        )

    def notes(self, values: Outputs) -> list[str]:
        if values["withheld"]:
            return [self.withheld(values)]
        if values["resamples_left_out"] + values["jackknife_left_out"] == 0:
            return [f"{self.name}: all {self.resamples:,} resamples and the jackknife had finite estimates."]
        return [
            f"{self.name}: {values['resamples_left_out']:,} of {self.resamples:,} resamples and "
            f"{values['jackknife_left_out']:,} jackknife fits had no finite estimate and were left out."
        ]

    def workspace(self, data: MatchedArrays) -> int:
        return 2 * ACCELERATOR_BYTES + 64 * sum(group.x.size for group in data.groups)

    def prior_covariance(self, gap: Float[Array, " exposures"]) -> Float[Array, "exposures exposures"]:
        """A, estimated from r."""
        raise NotImplementedError

    def compromise(
        self, data: MatchedArrays, weights: Float[Array, " slots"], starts: tuple[Array | None, Array | None]
    ) -> _Compromise:
        """The estimate when each set counts `weights` times. Confounders keep the full model's estimates."""
        count, reduction = data.n_exposures, data.reduction()
        groups = with_weights(data.groups, weights)
        summed = reparametrise(groups, reduction)
        full, reduced = maximise(groups, starts[0]), maximise(summed, starts[1])

        gap = full.coefficients[:count] - reduction[:count] @ reduced.coefficients
        influence = unit_scores(groups, full.coefficients) @ full.covariance[:, :count]
        influence -= unit_scores(summed, reduced.coefficients) @ (reduced.covariance @ reduction[:count].T)
        variance = (influence * weights[:, None]).T @ influence
        total = variance + self.prior_covariance(gap)
        # When the themes span every exposure, r and S are both zero; the ridge makes 0 / 0 no correction.
        total += (1e-14 * jnp.trace(total) + 1e-100) * jnp.eye(count)
        correction = variance @ cho_solve((jnp.linalg.cholesky(total), True), gap)

        estimate = full.coefficients.at[:count].add(-correction)
        status = jnp.where(full.status == Status.OK, reduced.status, full.status)
        status = jnp.where(
            (status == Status.OK) & ~jnp.isfinite(estimate).all(), Status.NUMERICAL_FAILURE, status
        )
        estimate = jnp.where(status == Status.OK, estimate, jnp.nan)
        return _Compromise(status, estimate, (full.coefficients, reduced.coefficients), full.direction)

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        whole = self.compromise(data, occupied(data.groups).astype(float), (None, None))

        def statistic(weights: Array) -> Array:
            # When the data themselves have no estimate, weights of zero end every refit at once.
            return self.compromise(data, weights * (whole.status == Status.OK), whole.maxima).estimate

        replicates = replicate(statistic, key, data.groups, self.resamples)
        resamples_left_out = jnp.isnan(replicates.resampled[:, 0]).sum()
        jackknife_left_out = replicates.jackknife_fits - jnp.isfinite(replicates.jackknifed[:, 0]).sum()
        withheld = (resamples_left_out > MOST_LEFT_OUT * self.resamples) | (
            jackknife_left_out > MOST_LEFT_OUT * replicates.jackknife_fits
        )
        lower, upper = bca_limits(whole.estimate, replicates, self.level)
        spread = {"se": jnp.nanstd(replicates.resampled, axis=0, ddof=1), "lower": lower, "upper": upper}
        values = {
            "estimate": whole.estimate,
            **{name: jnp.where(withheld, jnp.nan, value) for name, value in spread.items()},
            "withheld": withheld,
            "resamples_left_out": resamples_left_out,
            "jackknife_left_out": jackknife_left_out,
        }
        return Estimates(
            whole.status, values, {"direction": whole.direction, "resampled": replicates.resampled}
        )


@dataclass(frozen=True)
class EB1(EmpiricalBayes):
    """Empirical Bayes with A = r r', which moves every exposure the same share of the way to its theme.

    Args:
        level: The coverage of the BCa intervals.
        resamples: How many times whole sets are resampled. `se` is the standard deviation over them.
    """

    name: ClassVar[str] = "eb1"
    title: ClassVar[str] = "EB1"

    def prior_covariance(self, gap: Array) -> Array:
        return jnp.outer(gap, gap)


@dataclass(frozen=True)
class EB2(EmpiricalBayes):
    """Empirical Bayes with A = (r'r / p) I, which shrinks the least certain directions most.

    The options are those of `EB1`.
    """

    name: ClassVar[str] = "eb2"
    title: ClassVar[str] = "EB2"

    def prior_covariance(self, gap: Array) -> Array:
        return jnp.mean(gap**2) * jnp.eye(len(gap))
