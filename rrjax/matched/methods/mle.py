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
from rrjax.matched.likelihood.conditional import Groups, MatchedArrays, log_likelihood, reparametrise, score
from rrjax.matched.likelihood.newton import maximise
from rrjax.matched.methods.base import MatchedMethod, Outputs
from rrjax.matched.methods.profile import Summit, Surface, profile
from rrjax.matched.methods.robust import sandwich, small_sample


@dataclass(frozen=True)
class LikelihoodMethod(MatchedMethod):
    """What the methods that maximise a likelihood share."""

    level: float = 0.95
    interval: Literal["wald", "profile"] = "wald"

    intervals = ("wald", "profile")
    needs_exposures: ClassVar[bool] = False
    takes_counts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        number_between("level", self.level, 0, 1)
        choice("interval", self.interval, self.intervals)

    @property
    def interval_kind(self) -> str:
        return "Wald" if self.gives_wald_intervals else "profile-likelihood"

    @property
    def gives_wald_intervals(self) -> bool:
        return self.interval == "wald"

    @property
    def takes_clusters(self) -> bool:
        return self.gives_wald_intervals

    def notes(self, values: Outputs) -> list[str]:
        if (np.isnan(values["lower"]) & ~np.isnan(values["se"])).any():
            return [f"{self.name}: a term whose information all comes from one cluster has no interval."]
        return []

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        return self._summarise(data.groups, data.cluster)

    def _surface(self, groups: Groups) -> Surface:
        best = maximise(groups)

        def highest_given(start: Array, contrast: Array) -> Summit:
            # An orthogonal complement, taken where the estimates are uncorrelated to keep it well scaled.
            whitening = jnp.linalg.cholesky(best.covariance)
            others = whitening @ jnp.linalg.qr((contrast @ whitening)[:, None], mode="complete")[0][:, 1:]
            found, point = jnp.array(True), start
            if others.size:
                inner = maximise(reparametrise(groups, others, start))
                # Far out along a profile the likelihood can be flat to rounding. Its height is then known.
                flat = inner.status == Status.SEPARATED
                found = flat | (inner.status == Status.OK)
                point = start + others @ (inner.coefficients - flat * inner.direction)
            return Summit(
                point, jnp.where(found, log_likelihood(groups, point), -jnp.inf), score(groups, point)
            )

        return Surface(best, best.coefficients[None], best.log_likelihood[None], highest_given)

    def _summarise(
        self, groups: Groups, cluster: Array | None, contrasts: Float[Array, "rows terms"] | None = None
    ) -> Estimates:
        """Estimates and limits for the coefficients, or for `contrasts @ coefficients`."""
        surface = self._surface(groups)
        best, status, estimate = surface.best, surface.best.status, surface.best.coefficients
        covariance = best.covariance if cluster is None else sandwich(groups, best, cluster)
        if contrasts is None:
            contrasts = jnp.eye(len(estimate))
        else:
            estimate, covariance = contrasts @ estimate, contrasts @ covariance @ contrasts.T
        se = jnp.sqrt(jnp.diag(covariance))
        normal = NormalDist().inv_cdf((1 + self.level) / 2)
        if not self.gives_wald_intervals:
            converged, lower, upper, statistic = profile(surface, contrasts, normal)
            p_value = _normal_p_value(jnp.sqrt(statistic))
            status = jnp.where((status == Status.OK) & ~converged, Status.NOT_CONVERGED, status)
        elif cluster is None:
            lower, upper, p_value = (
                estimate - normal * se,
                estimate + normal * se,
                _normal_p_value(estimate / se),
            )
        else:
            correction = small_sample(groups, best, cluster, contrasts)
            margin = correction.critical(self.level) * se
            lower, upper, p_value = estimate - margin, estimate + margin, correction.p_value(estimate / se)
        status = jnp.where((status == Status.OK) & ~jnp.isfinite(se).all(), Status.NUMERICAL_FAILURE, status)

        spread = {"se": se, "lower": lower, "upper": upper, "p_value": p_value}
        spread = {name: jnp.where(contrasts.any(axis=1), value, jnp.nan) for name, value in spread.items()}
        kept = {"covariance": covariance, "log_likelihood": best.log_likelihood, "direction": best.direction}
        return Estimates(status, {"estimate": estimate, **spread}, kept)


@dataclass(frozen=True)
class FullMLE(LikelihoodMethod):
    """Conditional logistic regression with a coefficient for each exposure, as R's `clogit` fits it.

    With clusters or sampling weights the standard errors are R's robust ones, and the limits and p-values
    are corrected for the number of clusters.

    Attributes:
        level: The coverage of the intervals.
        interval: "wald", or "profile" for profile-likelihood limits and likelihood-ratio p-values.
    """

    name: ClassVar[str] = "full"
    title: ClassVar[str] = "Full MLE"


@dataclass(frozen=True)
class ReducedMLE(LikelihoodMethod):
    """Conditional logistic regression on the themes' sums, reported for each exposure as W gamma.

    An exposure in no theme is fixed at zero and has no interval.

    Attributes:
        level: The coverage of the intervals.
        interval: "wald", or "profile" for profile-likelihood limits and likelihood-ratio p-values.
    """

    name: ClassVar[str] = "reduced"
    title: ClassVar[str] = "Reduced MLE"
    needs_themes: ClassVar[bool] = True
    rests_on = ("reduced",)

    def notes(self, values: Outputs) -> list[str]:
        notes = super().notes(values)
        if np.isnan(values["se"]).any():
            notes.append(f"{self.name}: an exposure in no theme is fixed at 0, and has no interval.")
        return notes

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        reduction, terms = data.reduction(), data.n_terms
        contrasts = jnp.concatenate([reduction, jnp.eye(data.themes.shape[1], reduction.shape[1])])
        status, values, kept = self._summarise(reparametrise(data.groups, reduction), data.cluster, contrasts)
        themes = {f"theme_{name}": value[terms:] for name, value in values.items()}
        kept = {**kept, **themes, "covariance": kept["covariance"][:terms, :terms]}
        return Estimates(status, {name: value[:terms] for name, value in values.items()}, kept)


def _normal_p_value(z: Array) -> Array:
    return jax.lax.erfc(jnp.abs(z) / np.sqrt(2))
