"""NumPyro's NUTS, which tunes itself and assumes nothing about the target."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.hmc import HMCState, hmc

from rrjax.sampling.diagnostics import Precision, Sample, diagnose_rows
from rrjax.sampling.driver import Outcome, run_until_precise
from rrjax.sampling.target import Target

CHAINS = 4
WARMUP = 500
BUDGET = 40  # transitions for each kept draw, over all rounds
MAX_DIVERGENT_SHARE = 0.01


def draws_for(independent: int) -> int:
    """For each chain, given how many nearly independent draws all of them would need."""
    return 5 * independent // (4 * CHAINS)


def sample_nuts(key: PRNGKeyArray, target: Target, draws: int, precision: Precision) -> Sample:
    """Chains that diverge often have missed part of the target, and are given no effective draws."""
    initialise, advance = hmc(lambda position: -target.log_density(position[:, None])[0], algo="NUTS")

    def step(_: Array, carry: tuple[HMCState, Array]) -> tuple[HMCState, Array]:
        state = advance(carry[0])
        return state, carry[1] + (state.diverging & (state.i > WARMUP))

    def run_chain(state: HMCState, thinning: Array) -> tuple[HMCState, Array, Array]:
        def next_draw(carry: tuple[HMCState, Array], _: None) -> tuple[tuple[HMCState, Array], Array]:
            carry = jax.lax.fori_loop(0, thinning + jnp.maximum(WARMUP - carry[0].i, 0), step, carry)
            return carry, carry[0].z

        # Under `vmap` a fit that is done stays in the loop. An endless step ends each of its trees at once.
        step_size = jnp.where(thinning > 0, state.adapt_state.step_size, jnp.inf)
        state = state._replace(adapt_state=state.adapt_state._replace(step_size=step_size))
        (state, divergences), positions = jax.lax.scan(next_draw, (state, jnp.zeros(())), length=draws)
        return state, target.observe(positions.T), divergences / (draws * thinning)

    def run_round(
        last: tuple[HMCState, Sample], _: Array, thinning: Array
    ) -> Outcome[tuple[HMCState, Sample]]:
        # In lockstep each chain would wait for the longest tree of the four.
        states, values, divergent = jax.lax.map(lambda state: run_chain(state, thinning), last[0])
        values = values.transpose(1, 2, 0)
        found = diagnose_rows(values)
        trusted = found._replace(ess=found.ess * (divergent.mean() <= MAX_DIVERGENT_SHARE))
        return Outcome((states, Sample(values, trusted)), precision.shortfall(found))

    start_key, chain_key = jax.random.split(key)
    starts = jax.random.uniform(start_key, (CHAINS, target.dimension), target.dtype, -1, 1)
    states = jax.vmap(lambda start, key: initialise(start, WARMUP, target_accept_prob=0.9, rng_key=key))(
        starts, jax.random.split(chain_key, CHAINS)
    )
    blank = Sample.blank(target.quantities, draws, CHAINS, target.dtype)
    return run_until_precise(run_round, (states, blank), 1, BUDGET).state[1]
