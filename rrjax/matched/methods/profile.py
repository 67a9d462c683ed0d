"""Profile-likelihood limits and likelihood-ratio statistics for linear contrasts."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rrjax.core.status import Status
from rrjax.matched.likelihood.newton import Maximum

MAX_STEPS = 100
MAX_GROWTH = 4  # of the distance, in one step
TOLERANCE = 1e-4  # on the root of the likelihood-ratio statistic; a last Newton step squares it
LOWER, UPPER, TO_ZERO = -1, 1, 0


class Summit(NamedTuple):
    """The highest point that a search found."""

    point: Float[Array, " terms"]
    height: Float[Array, ""]  # minus infinity if the search failed
    gradient: Float[Array, " terms"]


class Surface(NamedTuple):
    """A log likelihood, perhaps penalised, that has been maximised.

    Attributes:
        best: The estimate.
        peaks: Every local maximum that is known, the estimate included.
        heights: The height of each peak.
        highest_given: Takes a point and a contrast, and maximises while the contrast stays as it is there.
    """

    best: Maximum
    peaks: Float[Array, "peaks terms"]
    heights: Float[Array, " peaks"]
    highest_given: Callable[[Array, Array], Summit]


class Profile(NamedTuple):
    """For each contrast, its limits and the likelihood-ratio statistic for its being zero."""

    converged: Bool[Array, ""]  # whether every search ended well
    lower: Float[Array, " contrasts"]
    upper: Float[Array, " contrasts"]
    statistic: Float[Array, " contrasts"]


class _Search(NamedTuple):
    """Distances are from a peak, in standard errors. A limit lies between `inside` and `outside`."""

    distance: Array  # the next to try
    inside: Array
    outside: Array
    heading: Array  # the change in all coefficients for each standard error of distance
    height: Array
    done: Array
    steps: Array


def profile(surface: Surface, contrasts: Float[Array, "contrasts terms"], critical: float) -> Profile:
    """The outermost values whose likelihood-ratio statistic is `critical` squared."""
    top = surface.heights.max()
    tasks = (jnp.tile(contrasts, (3, 1)), jnp.repeat(jnp.array([LOWER, UPPER, TO_ZERO]), len(contrasts)))
    done, ends, heights = jax.lax.map(lambda task: _search(surface, top - critical**2 / 2, *task), tasks)
    lower, upper, _ = ends.reshape(3, -1)
    return Profile(done.all(), lower, upper, 2 * jnp.maximum(top - heights[-len(contrasts) :], 0))


def _search(surface: Surface, cut: Array, contrast: Array, side: Array) -> tuple[Array, Array, Array]:
    """Follow the profile until it falls to `cut`, or to where the contrast is zero.

    Returns whether it got there, the contrast's value, and the profile's height.
    """
    best, to_zero = surface.best, side == TO_ZERO
    # Each peak above the cut has an interval about it, so a limit lies beyond the outermost of them.
    rank = jnp.where(to_zero, surface.heights, side * surface.peaks @ contrast)
    chosen = jnp.argmax(jnp.where(surface.heights > cut, rank, -jnp.inf))
    peak, peak_height = surface.peaks[chosen], surface.heights[chosen]
    critical = jnp.sqrt(2 * (peak_height - cut))
    value, se = contrast @ peak, jnp.sqrt(contrast @ best.covariance @ contrast)
    sign = jnp.where(to_zero, jnp.where(value > 0, -1, 1), side)
    goal = jnp.abs(value) / se

    def advance(old: _Search) -> _Search:
        summit = surface.highest_given(peak + old.distance * old.heading, contrast)
        found = jnp.isfinite(summit.height)
        # The root of the statistic is nearly linear in the distance, which suits Newton's method.
        root = jnp.sqrt(2 * jnp.maximum(peak_height - summit.height, 0))
        newton = old.distance + (root - critical) * root / (summit.gradient @ old.heading)
        short = found & ((root < critical) | to_zero)
        inside = jnp.where(short, old.distance, old.inside)
        outside = jnp.where(found & ~short, old.distance, old.outside)
        # If the bracket closes on a jump, its far end was found on a lower ridge, and is given up.
        jump = short & (outside - inside < 0.01 * inside) & (newton - outside > outside - inside)
        outside = jnp.where(jump, jnp.inf, outside)
        furthest = jnp.where(found, jnp.minimum(outside, MAX_GROWTH * old.distance), old.distance)
        trusted = found & (newton >= inside) & (newton <= furthest) & (root > 0)
        done = found & jnp.where(to_zero, old.distance == goal, jnp.abs(root - critical) < TOLERANCE)
        following = jnp.where(trusted, newton, jnp.where(done, old.distance, (inside + furthest) / 2))
        # Continuing the line through the last summit follows a ridge that bends.
        bent = found & (old.distance > 0.1)
        heading = jnp.where(bent, (summit.point - peak) / old.distance, old.heading)
        distance = jnp.where(to_zero & found, goal, following)
        return _Search(distance, inside, outside, heading, summit.height, done, old.steps + 1)

    first = _Search(
        distance=jnp.where(to_zero, goal, critical),
        inside=jnp.zeros_like(se),
        outside=jnp.full_like(se, jnp.inf),
        heading=sign * best.covariance @ contrast / se,
        height=peak_height,
        done=(se == 0) | (best.status != Status.OK),
        steps=jnp.zeros((), "int32"),
    )
    end = jax.lax.while_loop(lambda state: ~state.done & (state.steps < MAX_STEPS), advance, first)
    return end.done, value + sign * se * end.distance, end.height
