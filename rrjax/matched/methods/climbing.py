"""The climb to one peak of Firth's penalised log likelihood, by BFGS from the inverse information.

The penalty's own Hessian costs as much as a gradient for each term. Leaving it out, as Fisher scoring does,
can cycle under separation, where the penalty bends as much as the likelihood.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from rrjax.matched.likelihood.conditional import Groups, information, log_likelihood, score
from rrjax.matched.likelihood.newton import ROUNDING, largest_move, longest_move

MAX_EVALUATIONS = 500
LEAST_GAIN = 1e-4  # Armijo's rule: a step must bring this share of the rise that its slope promises
SHORT_STEP = 0.3  # after a step cut to less than this, what BFGS had learned is dropped

Matrix = Float[Array, "terms terms"]


class Climb(NamedTuple):
    """The highest point so far, and the step to try from it."""

    point: Float[Array, " terms"]
    height: Float[Array, ""]
    gradient: Float[Array, " terms"]
    covariance: Matrix  # the inverse information
    inverse_curvature: Matrix  # of the penalised surface, as BFGS has learned it
    step: Float[Array, " terms"]
    fraction: Float[Array, ""]  # of the step
    evaluations: Array

    @classmethod
    def before(cls, start: Array) -> Climb:
        """A climb whose first step is to evaluate the start."""
        zero, identity, lowest = jnp.zeros_like(start), jnp.eye(len(start)), jnp.array(-jnp.inf, start.dtype)
        return cls(start, lowest, zero, identity, identity, zero, jnp.zeros(()), jnp.zeros((), "int32"))

    def where(self, condition: Array, other: Climb) -> Climb:
        """This climb if the condition holds, and otherwise the other."""
        return jax.tree.map(lambda own, others: jnp.where(condition, own, others), self, other)

    @property
    def summit_height(self) -> Array:
        """The height that the whole step is expected to reach."""
        return self.height + self.step @ self.gradient / 2


def given(covariance: Matrix, held: Array) -> Matrix:
    """The covariance given the value of a contrast. Steps that it makes leave that value as it is."""
    along = covariance @ held
    return covariance - jnp.outer(along, along / jnp.where(held.any(), held @ along, 1))


def climb(groups: Groups, start: Array, held: Array, tolerance: float) -> Climb:
    """Climb until the step's squared length in standard errors is under `tolerance`.

    The contrast `held`, which may be zero, stays as it is. A climb that fails has a height of minus infinity.
    """

    def advance(old: Climb) -> Climb:
        move = old.fraction * old.step
        point = old.point + move
        height, gradient, covariance = _evaluate(groups, point)
        change = old.gradient - gradient
        learned = (old.fraction > SHORT_STEP) & (move @ change > 0)
        inverse_curvature = jnp.where(
            learned, _bfgs(old.inverse_curvature, move, change), given(covariance, held)
        )
        step = inverse_curvature @ gradient
        step -= held * (held @ step) / jnp.where(held.any(), held @ held, 1)  # only rounding error
        fraction = jnp.minimum(1, longest_move(groups, point) / largest_move(groups, step))
        moved = Climb(
            point, height, gradient, covariance, inverse_curvature, step, fraction, old.evaluations + 1
        )
        shortened = old._replace(fraction=old.fraction / 2, evaluations=old.evaluations + 1)
        needed = old.height + LEAST_GAIN * move @ old.gradient - ROUNDING * (1 + jnp.abs(old.height))
        uphill = jnp.isfinite(height) & jnp.isfinite(step).all() & (height >= needed)
        return moved.where(uphill, shortened)

    def converged(state: Climb) -> Array:
        return jnp.abs(state.step @ state.gradient) < tolerance

    def running(state: Climb) -> Array:
        # A start at which the surface cannot be evaluated keeps its step of zero, and so ends at once.
        return (state.evaluations == 0) | (~converged(state) & (state.evaluations < MAX_EVALUATIONS))

    end = jax.lax.while_loop(running, advance, Climb.before(start))
    return end._replace(height=jnp.where(converged(end), end.height, -jnp.inf))


def _evaluate(groups: Groups, point: Array) -> tuple[Array, Array, Matrix]:
    """The penalised log likelihood, its gradient, and the inverse information."""
    matrix, pull_back = jax.vjp(lambda at: information(groups, at), point)
    factor = jnp.linalg.cholesky(matrix)
    root = solve_triangular(factor, jnp.eye(len(point)), lower=True)
    covariance = root.T @ root  # also the derivative of the log determinant by the information
    height = log_likelihood(groups, point) + jnp.log(jnp.diag(factor)).sum()
    return height, score(groups, point) + pull_back(covariance / 2)[0], covariance


def _bfgs(inverse_curvature: Matrix, move: Array, change: Array) -> Matrix:
    """The update after a move that lowered the gradient by `change`."""
    bend, expected = move @ change, inverse_curvature @ change
    half = jnp.outer(move, (1 + change @ expected / bend) / 2 * move - expected) / bend
    return inverse_curvature + half + half.T
