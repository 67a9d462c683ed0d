"""NumPyro's NUTS as a pure function, continued until the draws are as precise as was asked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

from rrjax.sampling.diagnostics import Precision, Sample, diagnose_rows

CHAINS = 4
WARMUP = 500
MAX_THINNING = 16
MAX_DIVERGENT_SHARE = 0.01


def sample_nuts(
    key: PRNGKeyArray,
    program: Callable[[], None],
    observe: Callable[[dict[str, Array]], Float[Array, " quantity"]],
    draws: int,
    precision: Precision,
) -> Sample:
    """Draw the quantities that `observe` makes from the program's sites.

    Chains that diverge often have missed part of the posterior, and are given no effective draws.
    """
    start_key, chain_key = jax.random.split(key)
    start, potential, constrain, _ = initialize_model(
        jax.random.split(start_key, CHAINS), program, validate_grad=False
    )
    initialise, advance = hmc(potential, algo="NUTS")

    def step(_: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state = advance(carry[0])
        return state, carry[1] + (state.diverging & (state.i > WARMUP))

    def run_chain(state: Any, thinning: Array) -> tuple[Any, Array, Array]:
        def next_draw(carry: tuple[Any, Array], _: None) -> tuple[tuple[Any, Array], Any]:
            count = thinning + jnp.maximum(WARMUP - carry[0].i, 0)
            carry = jax.lax.fori_loop(0, count, step, carry)
            return carry, carry[0].z

        (state, divergences), positions = jax.lax.scan(next_draw, (state, jnp.zeros(())), length=draws)
        return state, jax.vmap(lambda z: observe(constrain(z)))(positions), divergences / (draws * thinning)

    def run_round(states: Any, thinning: Array) -> tuple[Any, Array, Sample, Array]:
        # In lockstep each chain would wait for the longest tree of the four.
        states, values, divergent = jax.lax.map(lambda state: run_chain(state, thinning), states)
        values = values.transpose(2, 1, 0)
        diagnostics = diagnose_rows(values)
        longer = jnp.clip(jnp.nan_to_num(1.3 * precision.shortfall(diagnostics), nan=2), 2, MAX_THINNING)
        following = jnp.minimum(jnp.ceil(thinning * longer), MAX_THINNING).astype(thinning.dtype)
        go_on = ~precision.is_met(diagnostics) & (thinning < MAX_THINNING)
        trusted = diagnostics._replace(ess=diagnostics.ess * (divergent.mean() <= MAX_DIVERGENT_SHARE))
        return states, following, Sample(values, trusted), go_on

    states = jax.vmap(lambda z, key: initialise(z, WARMUP, target_accept_prob=0.9, rng_key=key))(
        start.z, jax.random.split(chain_key, CHAINS)
    )
    quantities = jax.eval_shape(lambda z: observe(constrain(jax.tree.map(lambda a: a[0], z))), start.z)
    first = (states, jnp.ones((), int), Sample.blank(quantities, draws, CHAINS), jnp.array(True))
    return jax.lax.while_loop(lambda carry: carry[3], lambda carry: run_round(*carry[:2]), first)[2]
