"""Firth's penalised conditional likelihood, whose maximum is finite even under separation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rrjax.core.status import Status
from rrjax.matched.likelihood.conditional import Groups, information, log_likelihood
from rrjax.matched.likelihood.newton import Maximum, orthonormal_basis
from rrjax.matched.methods.mle import LikelihoodMethod

MAX_EVALUATIONS = 1000
CONVERGED_DECREMENT = 1e-17
START_SCALES = (1.0, 0.0, 0.5, 2.0, 4.0)
SETTLED_VARIANCE = 0.5


@dataclass(frozen=True)
class Firth(LikelihoodMethod):
    """The full model, with half the log determinant of the information added to its log likelihood.

    Args:
        level: The coverage of the intervals.
        interval: "profile" for limits and p-values from the penalised likelihood, or "wald", which is quicker
            but poor near separation.
    """

    interval: Literal["wald", "profile"] = "profile"

    name: ClassVar[str] = "firth"
    title: ClassVar[str] = "Firth"

    @property
    def takes_clusters(self) -> bool:
        return False

    def objective(self, groups: Groups, coefficients: Array) -> Array:
        factor = jnp.linalg.cholesky(information(groups, coefficients))
        return log_likelihood(groups, coefficients) + jnp.log(jnp.diag(factor)).sum()

    def maximise_along(self, groups: Groups, origin: Array, directions: Array) -> tuple[Array, Array]:
        """With sparse data the penalised likelihood can have several peaks, so other starts are tried too."""
        metric = directions.T @ information(groups, jnp.zeros_like(origin))
        free_part = directions @ jnp.linalg.solve(metric @ directions, metric @ origin)

        def try_start(search: _Starts) -> _Starts:
            start = origin + (jnp.array(START_SCALES)[search.tried] - 1) * free_part
            end = _climb(lambda at: self.objective(groups, start + directions @ at), directions.shape[1])
            better = end.converged & (end.value > search.value + 1e-9)
            point = jnp.where(better, start + directions @ end.point, search.point)
            value = jnp.where(better, end.value, search.value)
            return _Starts(
                search.tried + 1, point, value, jnp.isfinite(value) & _well_determined(groups, point)
            )

        first = _Starts(jnp.zeros((), "int32"), origin, jnp.array(-jnp.inf, origin.dtype), jnp.array(False))
        end = jax.lax.while_loop(lambda s: ~s.settled & (s.tried < len(START_SCALES)), try_start, first)
        return jnp.isfinite(end.value), end.point

    def maximise(self, groups: Groups) -> Maximum:
        basis, identified = orthonormal_basis(groups)
        basis, zero = jnp.where(identified, basis, jnp.nan), jnp.zeros(len(basis))
        # The first round starts from zero, and the second from multiples of what the first found.
        found, point = jax.lax.fori_loop(
            0, 2, lambda _, last: self.maximise_along(groups, last[1], basis), (jnp.array(False), zero)
        )
        status = jnp.where(
            identified, jnp.where(found, Status.OK, Status.NOT_CONVERGED), Status.NOT_IDENTIFIED
        )
        covariance = basis @ jnp.linalg.solve(basis.T @ information(groups, point) @ basis, basis.T)
        return Maximum(status.astype("int32"), point, covariance, log_likelihood(groups, point), zero)


class _Starts(NamedTuple):
    tried: Array
    point: Array
    value: Array
    settled: Array


def _well_determined(groups: Groups, point: Array) -> Array:
    """Whether the likelihood bends far more than the penalty can: no linear predictor has much variance."""
    covariance = jnp.linalg.inv(information(groups, point))
    variances = [jnp.sum(group.x @ covariance * group.x, axis=-1).max() for group in groups]
    return jnp.stack(variances).max() < SETTLED_VARIANCE


class _Climb(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    inverse_curvature: Array
    fraction: Array
    evaluations: Array

    @property
    def step(self) -> Array:
        return self.inverse_curvature @ self.gradient

    @property
    def converged(self) -> Array:
        return jnp.isfinite(self.value) & (self.step @ self.gradient < CONVERGED_DECREMENT)


def _climb(objective: Callable[[Array], Array], size: int) -> _Climb:
    """BFGS from zero, in coordinates whose curvature is roughly one.

    The penalty's own Hessian costs a factor of `size` more than its gradient. Leaving it out, as Fisher
    scoring does, can cycle under separation, where the penalty bends as much as the likelihood.
    """

    def advance(state: _Climb) -> _Climb:
        move = state.fraction * state.step
        value, gradient = jax.value_and_grad(objective)(state.point + move)
        change = state.gradient - gradient
        bend = move @ change
        projector = jnp.eye(size) - jnp.outer(move, change) / bend
        updated = projector @ state.inverse_curvature @ projector.T + jnp.outer(move, move) / bend
        inverse_curvature = jnp.where(bend > 0, updated, state.inverse_curvature)
        fraction = jnp.minimum(
            1, (3 + jnp.linalg.norm(state.point)) / jnp.linalg.norm(inverse_curvature @ gradient)
        )
        moved = _Climb(
            state.point + move, value, gradient, inverse_curvature, fraction, state.evaluations + 1
        )
        shortened = state._replace(fraction=state.fraction / 2, evaluations=state.evaluations + 1)
        gain = 1e-4 * move @ state.gradient - 1e-12 * (1 + jnp.abs(state.value))
        uphill = jnp.isfinite(value) & jnp.isfinite(gradient).all() & (value >= state.value + gain)
        return jax.tree.map(lambda new, old: jnp.where(uphill, new, old), moved, shortened)

    def running(state: _Climb) -> Array:
        started = jnp.isfinite(state.value) | (state.evaluations == 0)
        return started & ~state.converged & (state.evaluations < MAX_EVALUATIONS)

    zero = jnp.zeros(size)
    first = _Climb(
        zero, jnp.array(-jnp.inf, zero.dtype), zero, jnp.eye(size), jnp.ones(()), jnp.zeros((), "int32")
    )
    return jax.lax.while_loop(running, advance, first)
