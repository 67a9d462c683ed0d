"""Split Hamiltonian Monte Carlo, as a BlackJAX algorithm, for a density that is close to a standard normal.

The motion under the normal is an exact rotation, so only what is left of the gradient is integrated in steps
(Casas, Sanz-Serna and Shaw, "Split Hamiltonian Monte Carlo revisited").

A position is any pytree. If the log density gives a value for each of several chains, they are the last axis
of every leaf. That makes a regression model's gradient two matrix products.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from blackjax.base import SamplingAlgorithm, build_sampling_algorithm
from blackjax.mcmc.proposal import safe_energy_diff
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from rrjax.sampling.rounds import JITTER

LogDensity = Callable[[PyTree], Array]
Force = Callable[[PyTree, Array], PyTree]  # of a position and a step size


class SplitHMCState(NamedTuple):
    position: PyTree
    logdensity: Array


class SplitHMCInfo(NamedTuple):
    acceptance_rate: Array
    is_accepted: Array


def init(position: PyTree, logdensity_fn: LogDensity) -> SplitHMCState:
    return SplitHMCState(position, logdensity_fn(position))


def build_kernel(forces: Sequence[Force] = ()) -> Callable[..., tuple[SplitHMCState, SplitHMCInfo]]:
    """`forces` stand in for the gradient. Poor ones cost time, and never accuracy."""

    def kernel(
        rng_key: PRNGKeyArray,
        state: SplitHMCState,
        logdensity_fn: LogDensity,
        step_size: ArrayLike,
        num_integration_steps: int | Array,
    ) -> tuple[SplitHMCState, SplitHMCInfo]:
        flat, unravel = ravel_pytree(state.position)
        uniform = open_uniform(rng_key, flat.size + 2 * state.logdensity.size, flat)
        momentum = unravel(2**0.5 * jax.lax.erf_inv(uniform[: flat.size]))
        test, jitter = uniform[flat.size :].reshape(2, *state.logdensity.shape)
        kicks = forces or [lambda position, _: jax.grad(lambda at: logdensity_fn(at).sum())(position)]

        step = step_size * (1 + JITTER * jitter)
        position, end_momentum = integrate(state.position, momentum, kicks, step, num_integration_steps)
        proposal = init(position, logdensity_fn)
        log_ratio = safe_energy_diff(_energy(state, momentum), _energy(proposal, end_momentum))
        return accept_or_stay((1 + test) / 2, log_ratio, state, proposal)

    return kernel


def as_top_level_api(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    num_integration_steps: int | Array,
    *,
    forces: Sequence[Force] = (),
) -> SamplingAlgorithm:
    """Split HMC, with BlackJAX's `init(position)` and `step(rng_key, state)`.

    Args:
        logdensity_fn: The log density, up to a constant.
        step_size: The angle of one step. A trajectory of about pi / 2 gives an independent draw.
        num_integration_steps: The steps in a trajectory.
        forces: Functions of a position and a step size that stand in for the gradient, each over an equal
            part of a step. They must read the same backward as forward.

    Returns:
        A `blackjax.base.SamplingAlgorithm`.
    """
    arguments = (step_size, num_integration_steps)
    return build_sampling_algorithm(build_kernel(forces), init, logdensity_fn, kernel_args=arguments)


def integrate(
    position: PyTree, momentum: PyTree, forces: Sequence[Force], step_size: Array, steps: int | Array
) -> tuple[PyTree, PyTree]:
    """For each force, a step makes half a rotation, a kick by what the normal leaves, and the other half."""
    part = step_size / len(forces)
    cosine, sine = jnp.cos(part / 2), jnp.sin(part / 2)

    def rotate(position: PyTree, momentum: PyTree) -> tuple[PyTree, PyTree]:
        return (
            jax.tree.map(lambda x, p: cosine * x + sine * p, position, momentum),
            jax.tree.map(lambda x, p: cosine * p - sine * x, position, momentum),
        )

    def step(_: Array, point: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        for force in forces:
            position, momentum = rotate(*point)
            kicked = jax.tree.map(
                lambda p, f, x: p + part * (f + x), momentum, force(position, part), position
            )
            point = rotate(position, kicked)
        return point

    return jax.lax.fori_loop(0, steps, step, (position, momentum), unroll=isinstance(steps, int) or None)


def accept_or_stay(
    uniform: Array, log_ratio: Array, state: SplitHMCState, proposal: SplitHMCState
) -> tuple[SplitHMCState, SplitHMCInfo]:
    """The Metropolis test, in each chain."""
    chance = jnp.exp(jnp.minimum(log_ratio, 0))
    accepted = uniform < chance
    chosen = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposal, state)
    return chosen, SplitHMCInfo(chance, accepted)


def open_uniform(key: PRNGKeyArray, count: int, like: Array) -> Array:
    """Strictly inside (-1, 1), and symmetric about zero, as a momentum that is made from it must be."""
    bits = jax.random.bits(key, (count,), "uint32")
    return ((bits >> 9).astype("int32").astype(like.dtype) + 0.5) * 2.0**-22 - 1


def _energy(state: SplitHMCState, momentum: PyTree) -> Array:
    squares = [(leaf**2).reshape(-1, *state.logdensity.shape).sum(0) for leaf in jax.tree.leaves(momentum)]
    return sum(squares) / 2 - state.logdensity
