"""Safeguarded Newton iteration for the conditional likelihood, which tells a maximum from separation."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float, Int

from rrjax.core.status import Status
from rrjax.matched.likelihood.conditional import Groups, information, log_likelihood, reparametrise, score

MAX_EVALUATIONS = 200
# A column is dependent when the others leave less than this share of its within-set variance.
DEPENDENT_SHARE = 1e-11
# The decrement is the squared length of the Newton step, in standard errors.
CONVERGED_DECREMENT = 1e-15
ROUNDED_DECREMENT = 1e-13  # rounding can hold a very large or ill-conditioned fit here
FLAT_DECREMENT = 1e-10
SLOWING = 1e-3  # near a maximum the decrement falls by far more than this factor in a step
# A move is the largest change that a step makes to a linear predictor.
SETTLED_MOVE, RUNAWAY_MOVE, FIRST_MOVE = 1e-3, 0.1, 10
ROUNDING = 1e-12  # the relative error of a log likelihood
RUNNING = -1


class Maximum(NamedTuple):
    """After `SEPARATED`, `direction` is the one along which the likelihood keeps rising."""

    status: Int[Array, ""]
    coefficients: Float[Array, " terms"]
    covariance: Float[Array, "terms terms"]
    log_likelihood: Float[Array, ""]
    direction: Float[Array, " terms"]


class _Search(NamedTuple):
    status: Array
    point: Array
    value: Array
    factor: Array  # Cholesky factor of the information at the point
    step: Array
    decrement: Array
    fraction: Array  # of the step to try next
    evaluations: Array


def maximise(groups: Groups, start: Float[Array, " terms"] | None = None) -> Maximum:
    """The maximum likelihood estimate and its inverse information. Needs float64.

    When no maximum exists, every Newton step moves some linear predictor by about one or more, while its
    gain shrinks by a constant factor. Near a maximum both vanish quadratically. That difference is the test,
    so a large but finite estimate is never mistaken for separation.
    """
    given, (groups, mean_weight) = groups, _with_mean_weight_one(groups)
    zero = jnp.zeros(groups[0].x.shape[-1])
    basis, identified = orthonormal_basis(groups)
    groups = reparametrise(groups, basis, start)

    def advance(search: _Search) -> _Search:
        point = search.point + search.fraction * search.step
        value, gradient = log_likelihood(groups, point), score(groups, point)
        factor = jnp.linalg.cholesky(information(groups, point))
        step = cho_solve((factor, True), gradient)
        # Far from the maximum the information can vanish; a bounded step uphill then stands in.
        curved = jnp.all(jnp.isfinite(step))
        step = jnp.where(curved, step, gradient)
        decrement, move = step @ gradient, largest_move(groups, step)

        slowing = decrement > SLOWING * search.decrement
        tolerance = jnp.where(slowing, ROUNDED_DECREMENT, CONVERGED_DECREMENT)
        converged = curved & (decrement < tolerance) & (move < SETTLED_MOVE)
        flat = (decrement < FLAT_DECREMENT) & (~curved | ((move > RUNAWAY_MOVE) & slowing))
        status = jnp.where(converged, Status.OK, jnp.where(flat, Status.SEPARATED, RUNNING))
        moved = _Search(
            status.astype("int32"),
            point,
            value,
            factor,
            jnp.where(curved | ~flat, step, point),
            decrement,
            jnp.minimum(jnp.where(curved, 1, jnp.inf), longest_move(groups, point) / move),
            search.evaluations + 1,
        )
        shortened = search._replace(fraction=search.fraction / 2, evaluations=search.evaluations + 1)
        uphill = value >= search.value - ROUNDING * (1 + jnp.abs(search.value))
        return jax.tree.map(lambda new, old: jnp.where(uphill, new, old), moved, shortened)

    first = _Search(
        status=jnp.where(identified, RUNNING, Status.NOT_IDENTIFIED).astype("int32"),
        point=zero,
        value=jnp.array(-jnp.inf, zero.dtype),
        factor=jnp.eye(len(zero)),
        step=zero,
        decrement=jnp.array(jnp.inf, zero.dtype),
        fraction=jnp.ones(()),
        evaluations=jnp.zeros((), "int32"),
    )
    end = jax.lax.while_loop(
        lambda search: (search.status == RUNNING) & (search.evaluations < MAX_EVALUATIONS), advance, first
    )
    root = solve_triangular(end.factor, basis.T, lower=True)
    coefficients = basis @ (end.point + end.step) + (0 if start is None else start)
    # Scaling the weights adds a constant to Cox's likelihood, besides multiplying it.
    height = end.value if isinstance(mean_weight, float) else log_likelihood(given, coefficients)
    return Maximum(
        status=jnp.where(end.status == RUNNING, Status.NOT_CONVERGED, end.status).astype("int32"),
        coefficients=coefficients,
        covariance=root.T @ root / mean_weight,
        log_likelihood=height,
        direction=basis @ end.step,
    )


def largest_move(groups: Groups, step: Float[Array, " terms"]) -> Float[Array, ""]:
    """The largest change that a step makes to a linear predictor, in the units that have any weight."""
    moves = [
        jnp.max(jnp.abs(g.x @ step) * (1 if g.weight is None else g.spread_over_rows(g.weight > 0)))
        for g in groups
    ]
    return jnp.max(jnp.stack(moves))


def longest_move(groups: Groups, point: Float[Array, " terms"]) -> Float[Array, ""]:
    """How far a step from `point` may move a linear predictor. Predictors can about double each time."""
    return FIRST_MOVE + largest_move(groups, point)


def orthonormal_basis(groups: Groups) -> tuple[Float[Array, "terms terms"], Array]:
    """A basis with unit information at zero, and whether one exists (no column depends on the others).

    In that basis every tolerance is free of units and of correlation.
    """
    zero = jnp.zeros(groups[0].x.shape[-1])
    # Offsets may saturate the likelihood at zero, and have no bearing on which columns are dependent.
    unshifted = tuple(group.without_offset() for group in groups)
    null_information = information(unshifted, zero)
    null_factor = jnp.linalg.cholesky(null_information)
    identified = jnp.all(jnp.diag(null_factor) ** 2 > DEPENDENT_SHARE * jnp.diag(null_information))
    return solve_triangular(null_factor, jnp.eye(len(zero)), lower=True).T, identified


def _with_mean_weight_one(groups: Groups) -> tuple[Groups, Array | float]:
    weights = [group.weight for group in groups if group.weight is not None]
    if len(weights) < len(groups):
        return groups, 1.0
    together = jnp.concatenate(weights)
    mean = together.sum() / jnp.sum(together > 0)
    return tuple(group.replace(weight=w / mean) for group, w in zip(groups, weights, strict=True)), mean
