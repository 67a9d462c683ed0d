"""How a fit's time grows with sets, exposures and batch size, and how much of the machine a draw uses."""

from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import rrjax
from benchmarks.harness import Table, main, timed
from benchmarks.matched_cases import linear, paper
from rrjax.sampling.rounds import ONCE, WARMUP

FIGURE = Path(__file__).parents[2] / "docs" / "images" / "scaling.png"
COLOURS = {"ridge": "#0072B2", "full": "#D55E00"}


def milliseconds(datasets, method):
    return 1e3 * timed(lambda: rrjax.fit_many(datasets, method)).seconds / len(datasets)


def scaling():
    pool = paper(256)
    panels = {
        "Pairs (20 exposures)": {n: linear(4, n, 20, effect_sd=0.1) for n in (100, 400, 1600, 6400)},
        "Exposures (1,600 pairs)": {p: linear(4, 1600, p, effect_sd=0.1) for p in (5, 20, 80, 160)},
        "Data sets in the call (100 x 20)": {count: pool[:count] for count in (1, 4, 16, 64, 256)},
    }
    figure, rows = Figure(figsize=(9, 3), layout="constrained"), []
    for axes, (label, cases) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        for method, colour in COLOURS.items():
            times = [milliseconds(datasets, method) for datasets in cases.values()]
            axes.loglog(list(cases), times, "o-", color=colour, label=method)
            ends = {"ms a fit, first": times[0], "ms a fit, last": times[-1]}
            rows.append(
                {"varying": label, "from, to": f"{min(cases):,}, {max(cases):,}", "method": f"`{method}`"}
                | ends
            )
        axes.set_xticks(list(cases), [f"{size:,}" for size in cases])
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        axes.set_xlabel(label)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Milliseconds a fit")
    figure.axes[-1].legend(frameon=False)
    figure.savefig(FIGURE, dpi=130)
    return Table("Scaling", f"`fit_many`, warm.\n\n![Time for a fit](../images/{FIGURE.name})", rows)


def share_of_machine():
    square = np.random.default_rng(0).normal(size=(1024, 1024)).astype("float32")
    product = jax.jit(lambda a: jax.numpy.matmul(a, a, precision="highest"))
    peak = 2 * 1024**3 / timed(lambda: product(square).block_until_ready(), 9).seconds

    datasets, rows = paper(64), []
    arrays = datasets[0].arrays
    sets, size = len(arrays.groups[0].x), arrays.n_terms + arrays.themes.shape[1]
    for method, prior_rows in ((rrjax.BayesRidge(), 0), (rrjax.BayesLasso(), size)):
        chains, draws, _ = rrjax.fit_many(datasets, method)[0].draws().shape
        steps = method.schedule(arrays, draws, ONCE).steps
        # A gradient multiplies by the design and its transpose, and the Metropolis test by the design.
        # The lasso does the same with its basis, three times a step.
        rows_multiplied = (2 * steps + 1) * sets + (6 * steps + 1) * prior_rows
        operations = 2 * size * rows_multiplied * (1 + WARMUP / draws)
        seconds = milliseconds(datasets, method) / 1e3 / (chains * draws)
        rows.append(
            {
                "model": f"`{method.name}`",
                "gradients a draw": steps,
                "operations a draw": operations,
                "microseconds a draw": 1e6 * seconds,
                "GFLOP/s": operations / seconds / 1e9,
                "share of the machine, %": 100 * operations / seconds / peak,
            }
        )
    method = (
        f"One core multiplies 1,024 x 1,024 float32 matrices at {peak / 1e9:.0f} GFLOP/s. Operations are "
        "those of the matrix products on the paper's design, warm-up included. The time is the whole of "
        "`fit_many`, so the rest of it is set-up, exponentials, random numbers and diagnostics."
    )
    return Table("The share of the machine that a draw uses", method, rows)


def run():
    return [share_of_machine(), scaling()]


if __name__ == "__main__":
    main(run)
