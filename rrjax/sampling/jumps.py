"""Split HMC for heavy tails: some trajectories are short, and each is followed by a jump."""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp
from blackjax.base import SamplingAlgorithm
from jaxtyping import Array, PRNGKeyArray

from rrjax.sampling import split_hmc
from rrjax.sampling.rounds import JUMP_SCALE, SHORT_SHARE, SHORTENING
from rrjax.sampling.split_hmc import SplitHMCInfo, SplitHMCState
from rrjax.sampling.target import Target


def split_hmc_with_jumps(target: Target, step_size: Array, steps: int | Array) -> SamplingAlgorithm:
    """For all the chains at once."""
    trajectory = split_hmc.build_kernel(target.forces())

    def step(key: PRNGKeyArray, state: SplitHMCState) -> tuple[SplitHMCState, SplitHMCInfo]:
        own_key, trajectory_key = jax.random.split(key)
        uniform = split_hmc.open_uniform(own_key, 3 * len(state.logdensity), state.position)
        length, landing, test = uniform.reshape(3, -1)
        size = jnp.where((1 + length) / 2 < SHORT_SHARE, step_size / SHORTENING, step_size)
        state, info = trajectory(trajectory_key, state, target.log_density, size, steps)
        return _jump(target, state, 2 * JUMP_SCALE * jnp.arctanh(landing), (1 + test) / 2), info

    return SamplingAlgorithm(partial(split_hmc.init, logdensity_fn=target.log_density), step)  # type: ignore[arg-type]


def _jump(target: Target, state: SplitHMCState, there: Array, uniform: Array) -> SplitHMCState:
    """Propose the first coordinate afresh, and slide there. A chain returns from a far tail in one move."""
    here = state.position[0]
    position, log_jacobian = target.slide(state.position, there - here)
    proposal = split_hmc.init(position, target.log_density)
    log_odds_back = 2 * jnp.log(jnp.cosh(there / (2 * JUMP_SCALE)) / jnp.cosh(here / (2 * JUMP_SCALE)))
    log_ratio = proposal.logdensity - state.logdensity + log_jacobian + log_odds_back
    return split_hmc.accept_or_stay(uniform, log_ratio, state, proposal)[0]
