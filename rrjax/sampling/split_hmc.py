"""Split Hamiltonian Monte Carlo for a target that is close to a standard normal.

The motion under the normal is an exact rotation, so only what is left of the gradient is integrated in steps
(Casas, Sanz-Serna and Shaw, "Split Hamiltonian Monte Carlo revisited"). Chains lie along the last axis, which
makes a regression model's gradient two matrix products.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc.hmc import hmc_proposal
from blackjax.mcmc.integrators import IntegratorState
from jaxtyping import Array, Float, PRNGKeyArray

Position = Float[Array, "dimension chain"]
JITTER = 0.15
JUMP_SCALE = 0.65  # of a logistic distribution, a little wider than the standard normal


class Target(NamedTuple):
    """A density, and two ways to move on it.

    `force(position, step_size)` stands in for the gradient. It may smooth over a step: only the density has
    to be exact. `slide(position, distance)` adds the distance to the first coordinate and carries the
    others along a curve on which the density may stay high; it returns the log Jacobian too, and sliding
    back undoes it.
    """

    log_density: Callable[[Position], Float[Array, " chain"]]
    force: Callable[[Position, Array], Position]
    slide: Callable[[Position, Array], tuple[Position, Array]]


class State(NamedTuple):
    position: Position
    log_density: Float[Array, " chain"]


class Noise(NamedTuple):
    """The random numbers of one transition. Drawn in bulk they cost a fraction of what they do in a loop."""

    momentum: Position
    # The log uniform for the test; the step, and the cosine and sine of its half;
    # then a jump's log uniform and target.
    scalars: Float[Array, "4-or-6 chain"]


def draw_noise(key: PRNGKeyArray, count: int, like: Position, step_size: Array, jumps: bool) -> Noise:
    """Noise for `count` transitions."""
    dimension, chains = like.shape
    shape = (count, dimension + (5 if jumps else 2), chains)
    bits = jax.random.bits(key, (math.prod(shape),), "uint32").reshape(shape)  # flat compiles far sooner
    # Strictly inside (-1, 1), and symmetric about zero, as the momentum must be.
    uniform = ((bits >> 9).astype("int32").astype(like.dtype) + 0.5) * 2.0**-22 - 1
    step = step_size * (1 + JITTER * uniform[:, -1])
    if jumps:  # one trajectory in eight is short, which frees a chain from a place too stiff for the others
        step = jnp.where(uniform[:, -5] < -0.75, step / 3, step)
    scalars = [jnp.log((1 + uniform[:, -2]) / 2), step, jnp.cos(step / 2), jnp.sin(step / 2)]
    if jumps:
        scalars += [jnp.log((1 + uniform[:, -3]) / 2), 2 * JUMP_SCALE * jnp.arctanh(uniform[:, -4])]
    return Noise(math.sqrt(2) * jax.lax.erf_inv(uniform[:, :dimension]), jnp.stack(scalars, axis=1))


def transition(noise: Noise, state: State, target: Target, steps: Any) -> tuple[State, Array]:
    """One Metropolis-corrected trajectory in every chain. Also returns which chains moved."""
    log_uniform, step_size, half_cosine, half_sine = (noise.scalars[row] for row in range(4))

    def rotate(position: Position, momentum: Position) -> tuple[Position, Position]:
        return half_cosine * position + half_sine * momentum, half_cosine * momentum - half_sine * position

    def step(_: Any, point: tuple[Position, Position]) -> tuple[Position, Position]:
        position, momentum = rotate(*point)
        return rotate(position, momentum + step_size * (target.force(position, step_size) + position))

    def trajectory(start: Any, _: Any) -> IntegratorState:
        point, unroll = (start.position, start.momentum), isinstance(steps, int) or None
        position, momentum = jax.lax.fori_loop(0, steps, step, point, unroll=unroll)
        return IntegratorState(position, momentum, target.log_density(position), ())

    propose = hmc_proposal(trajectory, _kinetic_energy, step_size, sample_proposal=_accept_by_chain)
    end, info, _ = propose(
        log_uniform, IntegratorState(state.position, noise.momentum, state.log_density, ())
    )
    return State(end.position, end.logdensity), info.is_accepted


def jump(noise: Noise, state: State, target: Target) -> State:
    """Propose the first coordinate afresh, and slide there. A chain returns from a far tail in one move."""
    here, log_uniform, there = state.position[0], noise.scalars[4], noise.scalars[5]
    position, log_jacobian = target.slide(state.position, there - here)
    proposal = State(position, target.log_density(position))
    log_odds_back = 2 * jnp.log(jnp.cosh(there / (2 * JUMP_SCALE)) / jnp.cosh(here / (2 * JUMP_SCALE)))
    log_ratio = proposal.log_density - state.log_density + log_jacobian + log_odds_back
    return _accept_by_chain(log_uniform, log_ratio, state, proposal)[0]


def _kinetic_energy(momentum: Any, position: Any = None) -> Any:
    return jnp.sum(momentum**2, axis=0) / 2


def _accept_by_chain(log_uniform: Array, log_ratio: Array, start: Any, end: Any) -> tuple[Any, Any]:
    accepted = log_uniform < log_ratio
    chosen = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), end, start)
    return chosen, (accepted, jnp.exp(jnp.minimum(log_ratio, 0)), None)
