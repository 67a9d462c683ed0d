"""Sampling the posterior in rounds, until every reported quantity is precise enough."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rrjax.factor.joint.chains import Chains, Stretch, start_chains
from rrjax.factor.joint.moves.jumps import find_basis, fit_mixture
from rrjax.factor.joint.moves.pilots import choose_chains
from rrjax.factor.joint.settings import CHAINS, FIRST_THINNING, WARM_UP, JointSettings
from rrjax.factor.joint.summaries import identified
from rrjax.sampling.diagnostics import Diagnostics
from rrjax.sampling.driver import OVERSHOOT, Outcome, run_until_precise

# Each pilot chain settles in the mode nearest its start, and then shows the mode's shape.
PILOTS = 24
PILOT_WARM_UP = 200
PILOT_DRAWS = 200
AFTER_PILOT = 200  # sweeps of warm-up for the direct effects, which pilots leave alone
SEPARATE_MODES = 8  # a shortfall above this suggests that the chains are in different modes


class Posterior(NamedTuple):
    """The last round of sampling, and how far it can be trusted."""

    kept: Stretch
    diagnostics: Diagnostics  # of every element of every draw, in the order of `kept.draws`
    shortfall: Array
    sweeps: Array  # of each chain, in all rounds


def sample(
    key: PRNGKeyArray, chains: Chains, settings: JointSettings, k: int, jumps: bool, max_sweeps: int
) -> Posterior:
    """Sample with k factors until the targets are met, or cannot be within `max_sweeps`.

    Without `jumps`, chains that seem to be in different modes stop early, for the caller to try with them.
    """
    xp, rows, length = jnp if chains.traced else np, chains.rows, settings.kept_draws
    start_key, pilot_key, key = jax.random.split(key, 3)
    jumps_possible = settings.can_jump(k)
    states = start_chains(start_key, rows, chains.prior, k, PILOTS if jumps else CHAINS)
    first = jax.tree.map(lambda leaf: leaf[0], states)
    basis, pilots = xp.eye(k, rows.x.shape[1]), xp.zeros((CHAINS, length, k * (k + 2)))

    def gaps_of(draws: int, thinning: Array | int, warm_up: Array | int) -> Array:
        return thinning + warm_up * (xp.arange(draws) == 0)

    if jumps:
        basis = find_basis(first, rows)
        gaps = gaps_of(PILOT_DRAWS, 1, PILOT_WARM_UP)
        bare = states._replace(own=xp.zeros_like(states.own), dense=xp.zeros_like(states.dense))
        ends, _, pilots, masses = chains.run(pilot_key, bare, gaps, basis, None, pilot=True)
        ends = choose_chains(ends, masses, CHAINS)
        states = ends._replace(own=states.own[:CHAINS], dense=states.dense[:CHAINS])

    def run_round(last: Posterior, number: Array, thinning: Array) -> Outcome[Posterior]:
        mixture = fit_mixture(basis, pilots, last.kept.positions) if jumps else None
        gaps = gaps_of(length, thinning, (AFTER_PILOT if jumps else WARM_UP) * (number == 0))
        # A whole round tells a negligible mode from the best more surely than a pilot does.
        starts = choose_chains(last.kept.state, last.kept.masses, CHAINS) if jumps else last.kept.state
        kept = chains.run(jax.random.fold_in(key, number), starts, gaps, basis, mixture)
        diagnostics, sweeps = chains.diagnose(kept.draws), last.sweeps + gaps.sum()
        shortfall = settings.target.shortfall(diagnostics)
        hopeless = (sweeps > max_sweeps / 4) & (shortfall * thinning * length > 4.0 * (max_sweeps - sweeps))
        needs_jumps = (jumps_possible and not jumps) & (shortfall > SEPARATE_MODES)
        stop = hopeless | needs_jumps | ~xp.isfinite(kept.state.sigma2).all()
        # Each round improves the jumps' proposal, so with jumps a round is at most twice as long as the last.
        planned = xp.minimum(shortfall, 2 / OVERSHOOT) if jumps else shortfall
        return Outcome(Posterior(kept, diagnostics, shortfall, sweeps), planned, xp.where(stop, xp.inf, 1.0))

    shapes = jax.eval_shape(identified, first, chains.prior)
    draws = jax.tree.map(lambda one: xp.zeros((CHAINS, length, *one.shape), one.dtype), shapes)
    positions = xp.resize(pilots, (CHAINS, length, pilots.shape[2]))
    kept = Stretch(states, draws, positions, xp.zeros((CHAINS, length)))
    unknown = xp.zeros(sum(one.size for one in shapes.values()), "float32")
    piloted = xp.asarray(jumps * (PILOT_WARM_UP + PILOT_DRAWS), int)
    blank = Posterior(kept, Diagnostics(unknown, unknown), unknown[0], piloted)
    # With jumps, the first round mostly serves to find how much each mode weighs.
    thinning, budget = 1 if jumps else FIRST_THINNING, (max_sweeps - WARM_UP) / length
    return run_until_precise(run_round, blank, thinning, budget, traced=chains.traced).state
