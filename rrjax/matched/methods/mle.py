"""Conditional maximum likelihood: a coefficient for each exposure, or one for each theme."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rrjax.core.method import Estimates, Method
from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import (
    Groups,
    MatchedArrays,
    log_likelihood,
    reparametrise,
    set_scores,
)
from rrjax.matched.likelihood.newton import Maximum, maximise
from rrjax.matched.methods.profile import profile
from rrjax.matched.methods.registry import check_level


@dataclass(frozen=True)
class LikelihoodMethod(Method):
    """What the methods that maximise a likelihood share."""

    level: float = 0.95
    interval: Literal["wald", "profile"] = "wald"

    name: ClassVar[str]
    needs_themes: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_level(self.level)
        if self.interval not in ("wald", "profile"):
            raise SettingsError(f"interval must be 'wald' or 'profile', not {self.interval!r}.")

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

    def estimate(self, groups: Groups, cluster: Array | None, contrasts: Array | None = None) -> Estimates:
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

    def __call__(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        return self.estimate(data.groups, data.cluster)


@dataclass(frozen=True)
class FullMLE(LikelihoodMethod):
    """Conditional logistic regression with a coefficient for each exposure, as R's `clogit` fits it.

    Args:
        level: The coverage of the intervals.
        interval: "wald", or "profile" for profile-likelihood limits and likelihood-ratio p-values.
    """

    name: ClassVar[str] = "full"


@dataclass(frozen=True)
class ReducedMLE(LikelihoodMethod):
    """Conditional logistic regression on the themes' sums, reported for each exposure as W gamma.

    An exposure in no theme is fixed at zero and has no interval. The options are those of `FullMLE`.
    """

    name: ClassVar[str] = "reduced"
    needs_themes: ClassVar[bool] = True

    def __call__(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        reduction, terms = data.reduction(), data.n_terms
        contrasts = jnp.concatenate([reduction, jnp.eye(data.themes.shape[1], reduction.shape[1])])
        status, values, kept = self.estimate(reparametrise(data.groups, reduction), data.cluster, contrasts)
        themes = {f"theme_{name}": value[terms:] for name, value in values.items()}
        kept = {**kept, **themes, "covariance": kept["covariance"][:terms, :terms]}
        return Estimates(status, {name: value[:terms] for name, value in values.items()}, kept)


def _sandwich(groups: Groups, best: Maximum, cluster: Array) -> Float[Array, "terms terms"]:
    scores = set_scores(groups, best.coefficients)
    if weights := [group.weight for group in groups if group.weight is not None]:
        scores = scores * jnp.concatenate(weights)[:, None]
    influence = jax.ops.segment_sum(scores, cluster, len(scores)) @ best.covariance
    return influence.T @ influence
