"""Cluster-robust standard errors, and limits and p-values that stay right when the clusters are few.

With clusters that hold shares h of the information about a contrast, its robust variance is too small by the
factor 1 - sum(h^2) on average, and is about as steady as a chi-squared with Satterthwaite's degrees of
freedom. For G equal clusters those are (G - 1) / G and G - 1.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc
from jaxtyping import Array, Float, Int

from rrjax.matched.likelihood.base import Likelihood
from rrjax.matched.likelihood.conditional import Groups, information
from rrjax.matched.likelihood.newton import Maximum

ONE_CLUSTER = 1e-6  # with less of the information than this outside one cluster, no variance can be estimated
MAX_DEGREES = 1e5  # t is as good as normal here, and its tail is still computed accurately
MAX_LOG_QUANTILE, BISECTIONS = 30.0, 50


class SmallSample(NamedTuple):
    """For each contrast, (estimate - truth) / (`inflation` * se) is about t with these degrees of freedom."""

    inflation: Float[Array, " contrasts"]
    degrees_of_freedom: Float[Array, " contrasts"]

    def p_value(self, z: Array) -> Array:
        """The two-sided tail probability of estimate / se."""
        degrees = self.degrees_of_freedom
        return betainc(degrees / 2, 0.5, degrees / (degrees + (z / self.inflation) ** 2))

    def critical(self, level: float) -> Array:
        """The multiple of se that gives an interval this coverage."""

        def halve(step: Array, log_z: Array) -> Array:
            too_small = self.p_value(jnp.exp(log_z)) > 1 - level
            return log_z + jnp.where(too_small, 1, -1) * MAX_LOG_QUANTILE / 2.0 ** (step + 1)

        log_z = jax.lax.fori_loop(0, BISECTIONS, halve, jnp.zeros_like(self.inflation))
        return jnp.where(jnp.isnan(self.inflation), jnp.nan, jnp.exp(log_z))


def sandwich(groups: Groups, best: Maximum, cluster: Int[Array, " slots"]) -> Float[Array, "terms terms"]:
    """The robust covariance, as R's `coxph` gives it."""
    scores = [g.weighted(g.unit_scores(g.predictor(best.coefficients)).T).T for g in groups]
    influence = _by_cluster(scores, cluster) @ best.covariance
    return influence.T @ influence


def small_sample(
    groups: Groups, best: Maximum, cluster: Int[Array, " slots"], contrasts: Float[Array, "contrasts terms"]
) -> SmallSample:
    """The correction for each contrast. It is NaN for one that rests on a single cluster."""

    def unit_information(group: Likelihood, direction: Array) -> Array:
        change = group.x @ direction
        along = group.replace(x=change[..., None])
        _, slope = jax.jvp(along.unit_scores, (group.predictor(best.coefficients),), (change,))
        return group.weighted(-slope[:, 0])

    def correction(contrast: Array) -> SmallSample:
        held = _by_cluster([unit_information(group, best.covariance @ contrast) for group in groups], cluster)
        squares, cubes = (jnp.sum((held / held.sum()) ** power) for power in (2, 3))
        return _from_shares(squares, cubes)

    return jax.lax.map(correction, contrasts)


def joint_small_sample(
    groups: Groups,
    coefficients: Float[Array, " terms"],
    cluster: Int[Array, " slots"],
    contrasts: Float[Array, "contrasts terms"],
) -> SmallSample:
    """One correction for several contrasts together, whichever basis they are written in.

    Each cluster's share is then a matrix, and the mean of its eigenvalues' powers stands for a power.
    """
    steps = jnp.linalg.solve(information(groups, coefficients), contrasts.T)
    steps = jnp.linalg.solve(jnp.linalg.cholesky(contrasts @ steps), steps.T)

    def shares_along(step: Array) -> Array:
        def scores(at: Array) -> Array:
            return _by_cluster([g.weighted(g.unit_scores(g.predictor(at)).T).T for g in groups], cluster)

        return -jax.jvp(scores, (coefficients,), (step,))[1] @ steps.T

    shares = jax.lax.map(shares_along, steps).swapaxes(0, 1)
    return _from_shares(jnp.sum(shares**2) / len(steps), jnp.sum(shares @ shares * shares) / len(steps))


def _from_shares(squares: Array, cubes: Array) -> SmallSample:
    kept = jnp.where(1 - squares > ONE_CLUSTER, 1 - squares, jnp.nan)
    degrees = kept**2 / (squares - 2 * cubes + squares**2)
    return SmallSample(kept**-0.5, jnp.clip(degrees, 1, MAX_DEGREES))


def _by_cluster(by_unit: list[Array], cluster: Array) -> Array:
    return jax.ops.segment_sum(jnp.concatenate(by_unit), cluster, len(cluster))
