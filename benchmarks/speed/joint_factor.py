"""Sweeps per second of the full Bayesian partial factor model, against NumPy and as columns are added."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.harness import Table, main, require_agreement, timed
from benchmarks.joint_factor_data import simulate
from rrjax.factor.joint.chains import advance, start_chains
from rrjax.factor.joint.model import Prior, Rows, contrast_rows
from rrjax.factor.joint.moves.sweep import pairs_per_sweep
from rrjax.factor.joint.summaries import diagnose_in_blocks
from rrjax.reference import joint_factor as reference

FACTORS = 3
SWEEPS = 4000  # enough for single chains to agree on the coefficients


def rows_of(p: int) -> Rows:
    X, y, _ = simulate(0, p=p, direct=1)
    return contrast_rows(X / X.std(0), y / y.std(), X[:0], FACTORS)


def compiled_chain(rows: Rows, sweeps: int) -> Callable[[], dict[str, np.ndarray]]:
    """Each call runs one chain on, and keeps every sweep."""
    keys = iter(jax.random.split(jax.random.key(0), 10))
    state = jax.tree.map(lambda leaf: leaf[0], start_chains(next(keys), rows, Prior(), FACTORS, 1))
    basis = np.eye(FACTORS, rows.x.shape[1])

    def run_on() -> dict[str, np.ndarray]:
        nonlocal state
        state, draws, *_ = advance(next(keys), state, np.ones(sweeps, int), rows, Prior(), basis, None)
        return jax.tree.map(np.asarray, draws)

    return run_on


def numpy_chain(rows: Rows, turns: int) -> Callable[[], dict[str, np.ndarray]]:
    rng, chain = np.random.default_rng(0), reference.start(np.array(rows.x.T), np.array(rows.y), FACTORS)
    return lambda: reference.sample(rng, chain, SWEEPS, turns)


def against_numpy(rows: Rows) -> list[dict[str, Any]]:
    ours = timed(compiled_chain(rows, SWEEPS))
    timings = {
        "rrjax": ours,
        "NumPy reference": timed(numpy_chain(rows, pairs_per_sweep(FACTORS)), repeats=1),
        "NumPy reference, without the rotations": timed(numpy_chain(rows, 0), repeats=1),
    }
    table = []
    for name, timing in timings.items():
        coef = timing.result["coef"]
        gap = np.abs(coef.mean(0) - ours.result["coef"].mean(0)) / np.hypot(
            coef.std(0), ours.result["coef"].std(0)
        )
        require_agreement(f"{name}: posterior means, in standard deviations", gap.max(), 0.3)
        table.append(
            {
                "Sampler": name,
                "Sweeps / s": SWEEPS / timing.seconds,
                "rrjax is faster by": timing.seconds / ours.seconds,
                "Median ESS of a coefficient / s": float(
                    np.median(diagnose_in_blocks({"coef": coef[None]}).ess) / timing.seconds
                ),
                "Compiling (s)": ours.compile_seconds if timing is ours else None,
            }
        )
    return table


def by_columns() -> list[dict[str, Any]]:
    table = []
    for p in (200, 5000):
        sweeps = 250_000 // p
        seconds = timed(compiled_chain(rows_of(p), sweeps)).seconds / sweeps
        table.append(
            {"Columns": p, "ms / sweep": 1e3 * seconds, "Microseconds / sweep / column": 1e6 * seconds / p}
        )
    return table


def run() -> list[Table]:
    with jax.enable_x64(True):
        return [
            Table(
                "The full Bayesian model: sweeps against NumPy",
                "One warm chain on one core, with 50 rows, 80 columns, 3 factors, two direct effects and "
                "all three point-mass priors. Both samplers summarise every sweep. The reference makes the "
                "same kinds of move, with three rotations of a pair of factors in a sweep. The last row "
                "leaves those out, though rrjax still makes them.",
                against_numpy(rows_of(80)),
            ),
            Table(
                "The full Bayesian model: cost by number of columns",
                "As above, with more columns.",
                by_columns(),
            ),
        ]


if __name__ == "__main__":
    main(run)
