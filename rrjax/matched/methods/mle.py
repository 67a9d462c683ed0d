"""Conditional maximum likelihood: a coefficient for each exposure, or one for each theme."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rrjax.core.checks import choice, number_between
from rrjax.core.method import Estimates
from rrjax.core.status import Status
from rrjax.matched.likelihood.conditional import (
    Groups,
    MatchedArrays,
    log_likelihood,
    reparametrise,
    unit_scores,
)
from rrjax.matched.likelihood.newton import Maximum, maximise
from rrjax.matched.methods.base import MatchedMethod, Outputs
from rrjax.matched.methods.profile import profile


@dataclass(frozen=True)
class LikelihoodMethod(MatchedMethod):
    """What the methods that maximise a likelihood share."""

    level: float = 0.95
    interval: Literal["wald", "profile"] = "wald"

    takes_counts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        number_between("level", self.level, 0, 1)
        choice("interval", self.interval, ("wald", "profile"))

    @property
    def interval_kind(self) -> str:
        return "Wald" if self.interval == "wald" else "profile-likelihood"

    @property
    def takes_clusters(self) -> bool:
        return self.interval == "wald"

    def objective(self, groups: Groups, coefficients: Array) -> Array:
        return log_likelihood(groups, coefficients)

    def maximise(self, groups: Groups) -> Maximum:
        return maximise(groups)

    def maximise_along(self, groups: Groups, origin: Array, directions: Array) -> tuple[Array, Array]:
        """Whether the best point among `origin + directions @ anything` was found, and that point."""
        best = maximise(reparametrise(groups, directions, origin))
        # Far out along a profile the likelihood can be flat to rounding error. Its height is then known.
        flat = best.status == Status.SEPARATED
        point = origin + directions @ (best.coefficients - flat * best.direction)
        return flat | (best.status == Status.OK), point

    def _summarise(self, groups: Groups, cluster: Array | None, contrasts: Array | None = None) -> Estimates:
        """Estimates and limits for the coefficients, or for `contrasts @ coefficients`."""
        best = self.maximise(groups)
        status, estimate = best.status, best.coefficients
        covariance = best.covariance if cluster is None else _sandwich(groups, best, cluster)
        if contrasts is not None:
            estimate, covariance = contrasts @ estimate, contrasts @ covariance @ contrasts.T
        se = jnp.sqrt(jnp.diag(covariance))
        critical = NormalDist().inv_cdf((1 + self.level) / 2)
        if self.interval == "wald":
            lower, upper, statistic = estimate - critical * se, estimate + critical * se, (estimate / se) ** 2
        else:
            rows = jnp.eye(len(estimate)) if contrasts is None else contrasts
            found, lower, upper, statistic = profile(self, groups, best, rows, critical)
            status = jnp.where((status == Status.OK) & ~found, Status.NOT_CONVERGED, status)
        status = jnp.where((status == Status.OK) & ~jnp.isfinite(se).all(), Status.NUMERICAL_FAILURE, status)

        spread = {"se": se, "lower": lower, "upper": upper, "p_value": jax.lax.erfc(jnp.sqrt(statistic / 2))}
        if contrasts is not None:
            spread = {
                name: jnp.where(contrasts.any(axis=1), value, jnp.nan) for name, value in spread.items()
            }
        kept = {"covariance": covariance, "log_likelihood": best.log_likelihood, "direction": best.direction}
        return Estimates(status, {"estimate": estimate, **spread}, kept)

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        return self._summarise(data.groups, data.cluster)


@dataclass(frozen=True)
class FullMLE(LikelihoodMethod):
    """Conditional logistic regression with a coefficient for each exposure, as R's `clogit` fits it.

    Args:
        level: The coverage of the intervals.
        interval: "wald", or "profile" for profile-likelihood limits and likelihood-ratio p-values.
    """

    name: ClassVar[str] = "full"
    title: ClassVar[str] = "Full MLE"


@dataclass(frozen=True)
class ReducedMLE(LikelihoodMethod):
    """Conditional logistic regression on the themes' sums, reported for each exposure as W gamma.

    An exposure in no theme is fixed at zero and has no interval. The options are those of `FullMLE`.
    """

    name: ClassVar[str] = "reduced"
    title: ClassVar[str] = "Reduced MLE"
    needs_themes: ClassVar[bool] = True
    rests_on = ("reduced",)

    def notes(self, values: Outputs) -> list[str]:
        if np.isnan(values["se"]).any():
            return [f"{self.name}: an exposure in no theme is fixed at 0, and has no interval."]
        return []

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        reduction, terms = data.reduction(), data.n_terms
        contrasts = jnp.concatenate([reduction, jnp.eye(data.themes.shape[1], reduction.shape[1])])
        status, values, kept = self._summarise(reparametrise(data.groups, reduction), data.cluster, contrasts)
        themes = {f"theme_{name}": value[terms:] for name, value in values.items()}
        kept = {**kept, **themes, "covariance": kept["covariance"][:terms, :terms]}
        return Estimates(status, {name: value[:terms] for name, value in values.items()}, kept)


def _sandwich(groups: Groups, best: Maximum, cluster: Array) -> Float[Array, "terms terms"]:
    scores = unit_scores(groups, best.coefficients)
    if weights := [group.weight for group in groups if group.weight is not None]:
        scores = scores * jnp.concatenate(weights)[:, None]
    influence = jax.ops.segment_sum(scores, cluster, len(scores)) @ best.covariance
    return influence.T @ influence
