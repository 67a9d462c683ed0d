"""Running chains, and continuing them until every reported quantity is precise enough."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from rrjax.core.threads import cpu_cores, map_on_threads
from rrjax.factor.joint.model import Prior, Rows, State
from rrjax.factor.joint.moves.jumps import MAX_FACTORS, Atlas, chart, find_frame, position
from rrjax.factor.joint.moves.sweep import principal_loadings, start, sweep
from rrjax.factor.joint.precision import diagnose_draws, shortfalls
from rrjax.factor.joint.summaries import identified
from rrjax.sampling.diagnostics import Diagnostics, Precision

CHAINS = 4
CHUNK = 50  # draws from one compiled call, between which the progress bar moves and Ctrl-C is heard
WARM_UP = 1000
FIRST_THINNING = 3
SCOUTS = 24
SCOUT_DRAWS = 250
SCOUT_THINNING = 2
STUCK = 8  # a shortfall that suggests separate modes


@partial(jax.jit, static_argnames=("k", "count"))
def start_chains(key: PRNGKeyArray, rows: Rows, prior: Prior, k: int, count: int) -> State:
    """Dispersed starts, stacked."""
    starts = jax.vmap(start, (0, 0, None, None, None))
    return starts(jax.random.split(key, count), jnp.arange(count), principal_loadings(rows, k), rows, prior)


@jax.jit
def advance(
    key: PRNGKeyArray, state: State, gaps: Array, rows: Rows, prior: Prior, frame: Array, atlas: Atlas | None
) -> tuple[State, tuple[dict[str, Array], Array]]:
    """Run one chain, keeping a draw and its position after each of `gaps` sweeps."""

    def draw(state: State, item: tuple[Array, Array]) -> tuple[State, tuple[dict[str, Array], Array]]:
        key, gap = item
        state = jax.lax.fori_loop(
            0,
            gap,
            lambda index, state: sweep(jax.random.fold_in(key, index), state, rows, prior, atlas),
            state,
        )
        return state, (identified(state, prior), position(state, frame))

    return jax.lax.scan(draw, state, (jax.random.split(key, len(gaps)), gaps))


def kept_draws(ess: float) -> int:
    """How many draws a chain keeps. Longer runs are thinned more, so memory does not grow."""
    return CHUNK * math.ceil(max(ess, 400) / CHUNK)


def can_jump(k: int, sparse_loadings: ArrayLike) -> bool:
    return bool(sparse_loadings) and 1 < k <= MAX_FACTORS


class Posterior(NamedTuple):
    """Draws (chain, draw, ...) of the identified quantities, and how far they can be trusted."""

    draws: dict[str, np.ndarray]
    diagnostics: dict[str, Diagnostics]
    shortfall: float
    sweeps: int  # of each chain


@dataclass
class _Runner:
    """Runs a set of chains on threads, a chunk at a time."""

    key: PRNGKeyArray
    rows: Rows
    prior: Prior
    frame: np.ndarray
    report: Callable[[str, int, int], None]
    calls: int = 0

    def next_key(self) -> PRNGKeyArray:
        self.calls += 1
        return jax.random.fold_in(self.key, self.calls)

    def start(self, count: int) -> list[State]:
        states = start_chains(self.next_key(), self.rows, self.prior, len(self.frame), count)
        return [State(*leaves) for leaves in zip(*map(np.asarray, states), strict=True)]

    def run(
        self, task: str, states: list[State], length: int, thinning: int, atlas: Atlas | None = None
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Move `states` on in place, and return the draws and their positions."""

        def run_chunk(item: tuple[PRNGKeyArray, State, int]) -> tuple:
            key, state, gap = item
            with jax.default_matmul_precision("highest"):
                result = advance(key, state, np.full(CHUNK, gap), self.rows, self.prior, self.frame, atlas)
            return jax.tree.map(np.asarray, result)

        kept = None
        for done in range(0, length, CHUNK):
            self.report(task, done * thinning, length * thinning)
            keys = list(jax.random.split(self.next_key(), len(states)))
            # The first item runs before the others, to compile, so it is one of no sweeps.
            items = [(keys[0], states[0], 0), *zip(keys, states, [thinning] * len(states), strict=True)]
            states[:], chunks = zip(*map_on_threads(run_chunk, items, cpu_cores())[1:], strict=True)
            if kept is None:
                kept = jax.tree.map(
                    lambda a: np.empty((len(states), length, *a.shape[1:]), a.dtype), chunks[0]
                )
            for whole, *parts in zip(*map(jax.tree.leaves, (kept, *chunks)), strict=True):
                whole[:, done : done + CHUNK] = parts
        self.report(task, length * thinning, length * thinning)
        assert kept is not None
        return kept

    def scout(self) -> np.ndarray:
        """Positions from many short chains, each of which settles in the mode nearest its start."""
        states = self.start(SCOUTS)
        self.run("Settling scouts", states, CHUNK, WARM_UP // 2 // CHUNK)
        return self.run("Scouting for modes", states, SCOUT_DRAWS, SCOUT_THINNING)[1]


def sample(
    key: PRNGKeyArray,
    rows: Rows,
    k: int,
    prior: Prior,
    target: Precision,
    max_sweeps: int,
    report: Callable[[str, int, int], None],
) -> Posterior:
    """Sample until the targets are met or `max_sweeps` is spent. `report` hears (task, done, planned)."""
    runner = _Runner(key, rows, jax.tree.map(np.asarray, prior), np.eye(k, rows.x.shape[1]), report)
    states = runner.start(CHAINS)
    runner.run("Warming up", states, CHUNK, WARM_UP // CHUNK)
    runner.frame = np.asarray(find_frame(states[0], rows))

    length, thinning, sweeps = kept_draws(target.ess), FIRST_THINNING, WARM_UP
    scouts, atlas = None, None
    while True:
        draws, positions = runner.run("Sampling", states, length, thinning, atlas)
        sweeps += length * thinning
        posterior = _judge(draws, target, sweeps)
        if 1 < posterior.shortfall < 2 and sweeps + length * thinning <= max_sweeps:
            more = runner.run("Continuing", states, length, thinning, atlas)[0]
            sweeps += length * thinning
            draws = {name: np.concatenate([draws[name], more.pop(name)], axis=1) for name in draws}
            posterior = _judge(draws, target, sweeps)

        affordable = (max_sweeps - sweeps) // length
        hopeless = sweeps > max_sweeps / 4 and posterior.shortfall * thinning > 4 * affordable
        if posterior.shortfall <= 1 or affordable < thinning or hopeless:
            return posterior
        if not np.isfinite(draws["residual_sd"]).all():
            return posterior
        # Otherwise all so far becomes warm-up, and teaches the jumps where to go.
        stuck = posterior.shortfall > STUCK and np.isfinite(positions).all()
        if scouts is None and stuck and can_jump(k, prior.sparse_loadings):
            scouts = runner.scout()
        else:
            needed = 1.3 * posterior.shortfall * draws["residual_sd"].shape[1] / length
            thinning = min(math.ceil(thinning * min(needed, 4 if scouts is None else 2)), affordable)
        if scouts is not None:
            atlas = chart(runner.frame, scouts, positions)


def _judge(draws: dict[str, np.ndarray], target: Precision, sweeps: int) -> Posterior:
    diagnostics = diagnose_draws(draws)
    worst = max(float(shortfalls(found, target).max()) for found in diagnostics.values())
    return Posterior(draws, diagnostics, worst, sweeps)
