"""Profile-likelihood limits and likelihood-ratio statistics for linear contrasts."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rrjax.core.status import Status
from rrjax.matched.likelihood.conditional import Groups
from rrjax.matched.likelihood.newton import Maximum

MAX_STEPS = 100
TOLERANCE = 1e-8  # on the square root of the likelihood-ratio statistic


class Model(Protocol):
    def objective(self, groups: Groups, coefficients: Array) -> Array: ...

    def maximise_along(self, groups: Groups, origin: Array, directions: Array) -> tuple[Array, Array]: ...


class _Search(NamedTuple):
    """Distances are from the estimate, in standard errors. The answer lies between `inside` and `outside`."""

    distance: Array
    inside: Array
    outside: Array
    anchor: Array  # the best point at the distance `inside`
    root: Array
    done: Array
    steps: Array


def profile(
    model: Model, groups: Groups, best: Maximum, contrasts: Float[Array, "rows terms"], critical: float
) -> tuple[Bool[Array, ""], Array, Array, Array]:
    """Whether every search ended well; then each contrast's two limits, and its statistic for being zero."""
    peak = model.objective(groups, best.coefficients)
    whitening = jnp.linalg.cholesky(best.covariance)

    def search(contrast: Array, side: Array) -> tuple[Array, Array]:
        """Side -1 or 1 finds a limit. Side 0 walks to where the contrast is zero."""
        estimate, se = contrast @ best.coefficients, jnp.linalg.norm(contrast @ whitening)
        sign = jnp.where(side == 0, jnp.where(estimate > 0, -1, 1), side)
        goal = jnp.where(side == 0, jnp.abs(estimate) / se, jnp.inf)
        outward = sign * best.covariance @ contrast / se
        others = whitening @ jnp.linalg.qr((contrast @ whitening)[:, None], mode="complete")[0][:, 1:]

        def advance(state: _Search) -> _Search:
            # Continuing the line through the last good point follows a ridge that bends away from `outward`.
            heading = jnp.where(
                state.inside > 0.1, (state.anchor - best.coefficients) / state.inside, outward
            )
            found, point = jnp.array(True), best.coefficients + state.distance * heading
            if others.size:
                found, point = model.maximise_along(groups, point, others)
            value, slope = jax.jvp(lambda at: model.objective(groups, at), (point,), (outward,))
            root = jnp.sqrt(2 * jnp.maximum(peak - value, 0))
            found &= jnp.isfinite(root)
            short = found & ((root < critical) | (side == 0))
            inside = jnp.where(short, state.distance, state.inside)
            outside = jnp.where(found & ~short, state.distance, state.outside)
            newton = state.distance + (root - critical) * root / slope
            # A bracket that closes on a jump was set by a lower peak of a penalised likelihood.
            jump = short & (outside - inside < 0.01 * inside) & (newton - outside > outside - inside)
            outside = jnp.where(jump, jnp.inf, outside)
            furthest = jnp.where(found, jnp.minimum(outside, 4 * state.distance), state.distance)
            trusted = found & (newton > inside) & (newton < furthest)
            following = jnp.where(trusted, newton, (inside + furthest) / 2)
            following = jnp.where((side == 0) & found, goal, following)
            done = found & jnp.where(side == 0, state.distance == goal, jnp.abs(root - critical) < TOLERANCE)
            anchor = jnp.where(short, point, state.anchor)
            distance = jnp.where(done, state.distance, following)
            return _Search(distance, inside, outside, anchor, root, done, state.steps + 1)

        zero, skip = jnp.zeros(()), (se == 0) | (best.status != Status.OK)
        first = jnp.where(side == 0, goal, critical)
        start = _Search(first, zero, zero + jnp.inf, best.coefficients, zero, skip, jnp.zeros((), "int32"))
        end = jax.lax.while_loop(lambda state: ~state.done & (state.steps < MAX_STEPS), advance, start)
        return end.done, jnp.where(side == 0, end.root**2, estimate + sign * se * end.distance)

    tasks = (jnp.tile(contrasts, (3, 1)), jnp.repeat(jnp.array([-1, 1, 0]), len(contrasts)))
    done, answers = jax.lax.map(lambda task: search(*task), tasks)
    lower, upper, statistic = answers.reshape(3, -1)
    return done.all(), lower, upper, statistic
