"""The Kernel interface, and the loop that runs a kernel's chains in JAX."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
from blackjax import GenerateSamplingAPI
from blackjax.base import SamplingAlgorithm
from jaxtyping import Array, PRNGKeyArray, PyTree

from rrjax.errors import SettingsError
from rrjax.sampling import split_hmc
from rrjax.sampling.jumps import split_hmc_with_jumps
from rrjax.sampling.rounds import ACCEPTANCE, FARTHEST, WARMUP, Chains, Round, Schedule
from rrjax.sampling.target import Rescaled, Target

START_SD = 0.5  # of the points from which a user's kernel starts: apart, and none far out


class Kernel(Protocol):
    """Makes a BlackJAX algorithm for one chain: `blackjax.nuts`, say, or a `functools.partial` of it.

    Its position is a vector, and the density is close to a standard normal. If it has the parameters
    `step_size`, `num_integration_steps` or `inverse_mass_matrix` and leaves them open, they are supplied,
    and tuned between rounds from its `acceptance_rate`. It must leave the density exactly as it is.
    """

    def __call__(self, logdensity_fn: Callable[[Array], Array], /) -> SamplingAlgorithm:
        """BlackJAX's `init` and `step` for this log density."""


def as_function(kernel: Callable[..., SamplingAlgorithm]) -> Kernel:
    """BlackJAX's own entry points are objects that can be neither hashed nor asked for their parameters."""
    if isinstance(kernel, partial) and isinstance(kernel.func, GenerateSamplingAPI):
        return partial(kernel.func.differentiable, *kernel.args, **kernel.keywords)
    return kernel.differentiable if isinstance(kernel, GenerateSamplingAPI) else kernel


def run_split_hmc(
    key: PRNGKeyArray, target: Target, start: Chains, thinning: Array, schedule: Schedule
) -> Round:
    """One round of split HMC."""
    step_size = jnp.asarray(schedule.angle / start.steps, target.dtype)
    if schedule.effort.adapts:
        target = Rescaled(target, start.shift, start.scale)
        algorithm = split_hmc_with_jumps(target, step_size, start.steps)
    else:
        algorithm = split_hmc.as_top_level_api(
            target.log_density, step_size, start.steps, forces=target.forces()
        )

    def step(key: PRNGKeyArray, state: split_hmc.SplitHMCState) -> tuple[PyTree, Array, Array]:
        state, info = algorithm.step(key, state)
        return state, state.position, info.is_accepted  # type: ignore[attr-defined]

    # Philox is quicker than JAX's default generator, to compile and to run.
    key = jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="philox4x32")
    key = jax.random.fold_in(key, start.number)
    state = split_hmc.SplitHMCState(start.position, start.log_density)
    return _run_chains(key, step, state, target, thinning, schedule)


def run_kernel(
    kernel: Kernel, key: PRNGKeyArray, target: Target, start: Chains, thinning: Array, schedule: Schedule
) -> Round:
    """One round of a user's kernel."""
    target = Rescaled(target, start.shift, start.scale)
    offered = {
        "step_size": jnp.asarray(schedule.angle / start.steps, float),
        "num_integration_steps": start.steps,
        "inverse_mass_matrix": jnp.ones(target.dimension),
    }
    fixed = kernel.keywords if isinstance(kernel, partial) else {}
    tuning = {
        name: offered[name] for name in inspect.signature(kernel).parameters.keys() & offered - fixed.keys()
    }

    def log_density(position: Array) -> Array:
        """BlackJAX's kernels work in JAX's default precision."""
        return target.log_density(position[:, None].astype(target.dtype))[0].astype(float)

    try:
        algorithm = kernel(log_density, **tuning)
    except TypeError as error:
        raise SettingsError(
            f"The sampler cannot be set up: {error}. Give what it lacks, as in "
            "sampler=functools.partial(blackjax.ghmc, alpha=0.8, ...)."
        ) from error

    def step_one(key: PRNGKeyArray, state: PyTree) -> tuple[PyTree, Array, Array]:
        moved, info = algorithm.step(key, state)
        reported = info._asdict()
        if "energy_change" in reported and "acceptance_rate" not in reported:
            raise SettingsError(
                "The sampler has no Metropolis test, so its draws are biased. Use one that has."
            )
        rate = reported.get("acceptance_rate", ACCEPTANCE) if "step_size" in tuning else ACCEPTANCE
        return moved, moved.position.astype(target.dtype), jnp.asarray(rate, target.dtype)  # type: ignore[attr-defined]

    def step(key: PRNGKeyArray, states: PyTree) -> tuple[PyTree, Array, Array]:
        return jax.vmap(step_one, out_axes=(0, 1, 0))(jax.random.split(key, schedule.chains), states)

    start_key, init_key, key = jax.random.split(jax.random.fold_in(key, start.number), 3)
    scattered = START_SD * jax.random.normal(start_key, start.position.shape)
    positions = jnp.where(jnp.isfinite(start.log_density), start.position, scattered)
    states = jax.vmap(algorithm.init, (1, 0))(positions, jax.random.split(init_key, schedule.chains))
    return _run_chains(key, step, states, target, thinning, schedule)


def _run_chains(
    key: PRNGKeyArray,
    step: Callable[[PRNGKeyArray, PyTree], tuple[PyTree, Array, Array]],
    state: PyTree,
    target: Target,
    thinning: Array,
    schedule: Schedule,
) -> Round:
    """`step` gives the new state, the chains' positions, and each one's acceptance."""
    length = WARMUP + schedule.draws

    def keep_draw(slot: Array, carry: tuple[PyTree, Array, Array]) -> tuple[PyTree, Array, Array]:
        def advance(index: Array, carry: tuple[PyTree, Array, Array]) -> tuple[PyTree, Array, Array]:
            state, position, acceptance = step(jax.random.fold_in(key, slot * thinning + index), carry[0])
            return state, position, carry[2] + acceptance

        # Under `vmap` a loop whose length varies copies all that it carries at each turn, so not `kept`.
        state, kept, accepted = carry
        state, position, accepted = jax.lax.fori_loop(0, thinning, advance, (state, nowhere, accepted))
        return state, jax.lax.dynamic_update_index_in_dim(kept, position, slot, 1), accepted

    nowhere = jnp.zeros((target.dimension, schedule.chains), target.dtype)
    kept = jnp.zeros((target.dimension, length, schedule.chains), target.dtype)
    carry = (state, kept, jnp.zeros(schedule.chains, target.dtype))
    _, kept, accepted = jax.lax.fori_loop(0, length, keep_draw, carry)
    last, positions = kept[:, -1], kept[:, WARMUP:].reshape(target.dimension, -1)
    draws = target.observe(positions).reshape(-1, schedule.draws, schedule.chains)
    bulk = jnp.clip(positions, -FARTHEST, FARTHEST)
    moments = bulk.mean(axis=1, keepdims=True), bulk.std(axis=1, keepdims=True)
    return Round(last, target.log_density(last), draws, accepted / (length * thinning), *moments)
