"""Running a set of chains for given numbers of sweeps: inside `jit`, or on threads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rrjax.core.compiling import compiled
from rrjax.core.devices import map_rows, matmul_precision
from rrjax.core.progress import Report
from rrjax.core.threads import cpu_cores, map_on_threads
from rrjax.factor.joint.model import Prior, Rows, State
from rrjax.factor.joint.moves.jumps import Mixture, position
from rrjax.factor.joint.moves.pilots import log_mass
from rrjax.factor.joint.moves.sweep import pilot_sweep, principal_loadings, start, sweep
from rrjax.factor.joint.summaries import Draws, diagnose_in_blocks, diagnose_together, identified
from rrjax.sampling.diagnostics import Diagnostics

CHUNK = 50  # draws from one compiled call, between which the progress bar moves and Ctrl-C is heard


class Stretch(NamedTuple):
    """Where chains ended, and what was kept on the way. For a set of chains, each has an axis for them."""

    state: State
    draws: Draws
    positions: Float[Array, "*chain draw dim"]  # to which the jumps' proposal is fitted
    masses: Float[Array, "*chain draw"]  # each draw's `log_mass`, or 0 where modes are not sought


@compiled("k", "count")
def start_chains(key: PRNGKeyArray, rows: Rows, prior: Prior, k: int, count: int) -> State:
    """Dispersed starts, stacked."""
    starts = jax.vmap(start, (0, 0, None, None, None))
    return starts(jax.random.split(key, count), jnp.arange(count), principal_loadings(rows, k), rows, prior)


@compiled("pilot")
def advance(
    key: PRNGKeyArray,
    state: State,
    gaps: Array,
    rows: Rows,
    prior: Prior,
    basis: Array,
    mixture: Mixture | None,
    pilot: bool = False,
) -> Stretch:
    """Run one chain, keeping a draw and its position after each of `gaps` sweeps."""

    def draw(state: State, item: tuple[Array, Array]) -> tuple[State, tuple[Draws, Array, Array]]:
        key, gap = item

        def step(index: Array, state: State) -> State:
            own_key = jax.random.fold_in(key, index)
            if pilot:
                return pilot_sweep(own_key, state, rows, prior)
            return sweep(own_key, state, rows, prior, mixture)

        state = jax.lax.fori_loop(0, gap, step, state)
        mass = log_mass(state, rows, prior) if pilot or mixture is not None else jnp.zeros_like(state.sigma2)
        return state, (identified(state, prior), position(state, basis), mass)

    state, kept = jax.lax.scan(draw, state, (jax.random.split(key, len(gaps)), gaps))
    return Stretch(state, *kept)


@dataclass(frozen=True)
class Chains:
    """Runs chains as part of a compiled program."""

    rows: Rows
    prior: Prior
    traced: ClassVar[bool] = True

    def run(
        self,
        key: PRNGKeyArray,
        states: State,
        gaps: Int[Array, " draw"],
        basis: Array,
        mixture: Mixture | None,
        pilot: bool = False,
    ) -> Stretch:
        """`advance` for each of the stacked `states`."""
        keys = jax.random.split(key, len(states.sigma2))
        return map_rows(
            lambda *chain: advance(*chain, gaps, self.rows, self.prior, basis, mixture, pilot), keys, states
        )

    def diagnose(self, draws: Draws) -> Diagnostics:
        return diagnose_together(draws)


@dataclass(frozen=True)
class ThreadedChains(Chains):
    """Runs each chain on a thread, a chunk at a time, and keeps the draws in NumPy arrays."""

    report: Report
    traced: ClassVar[bool] = False

    def run(
        self,
        key: PRNGKeyArray,
        states: State,
        gaps: Int[Array, " draw"],
        basis: Array,
        mixture: Mixture | None,
        pilot: bool = False,
    ) -> Stretch:
        def run_chunk(item: tuple[PRNGKeyArray, State, Array]) -> Stretch:
            with matmul_precision():
                return jax.tree.map(np.asarray, advance(*item, self.rows, self.prior, basis, mixture, pilot))

        def allocate(part: np.ndarray) -> np.ndarray:
            return np.empty((len(current), len(gaps), *part.shape[1:]), part.dtype)

        current = [State(*leaves) for leaves in zip(*map(np.asarray, states), strict=True)]
        # `map_on_threads` runs its first item alone, to compile, so that one has no sweeps.
        idle = (key, current[0], 0 * gaps[:CHUNK])
        kept = jax.tree.map(allocate, run_chunk(idle)[1:])
        for done in range(0, len(gaps), CHUNK):
            self.report("Sampling", int(gaps[:done].sum()), int(gaps.sum()))
            keys, part = (
                jax.random.split(jax.random.fold_in(key, done), len(current)),
                slice(done, done + CHUNK),
            )
            items = [idle, *((key, state, gaps[part]) for key, state in zip(keys, current, strict=True))]
            chunks = map_on_threads(run_chunk, items, cpu_cores())[1:]
            current = [chunk.state for chunk in chunks]
            for whole, *parts in zip(
                *map(jax.tree.leaves, [kept, *(chunk[1:] for chunk in chunks)]), strict=True
            ):
                whole[:, part] = parts
        self.report("Sampling", int(gaps.sum()), int(gaps.sum()))
        return Stretch(jax.tree.map(lambda *leaves: np.stack(leaves), *current), *kept)

    def diagnose(self, draws: Draws) -> Diagnostics:
        return diagnose_in_blocks(draws)
