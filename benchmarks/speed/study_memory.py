"""A study's peak memory as its replicates grow, and its rate over 100,000 Bayesian fits.

By default the chains are short (an effective sample size of 100), which keeps as many results and chunks in
about 7 CPU-minutes. With `--full`, about 25, every setting is the default.
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import Table, main, run_python

ALL_CORES = True
FULL = "--full" in sys.argv
PRECISION = {} if FULL else {"ess": 100, "rhat": 1.1}
CHAINS = "default settings" if FULL else "short chains (`ess=100, rhat=1.1`)"
FITS = 100_000
SHORT_CHAINS = """
methods = [
    "full",
    "reduced",
    {name = "two_stage", ess = 100, rhat = 1.1},
    {name = "lasso", ess = 100, rhat = 1.1},
    {name = "ridge", ess = 100, rhat = 1.1},
]
[[design]]
type = "threshold"
vary = {psi = [0.5, 1, 2], rho2 = [0, 0.05, 0.1, 0.2]}
"""


def paper_memory() -> Table:
    peaks = {}
    for replicates in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "short.toml")
            file.write_text(SHORT_CHAINS)
            study = [
                "study",
                "matched" if FULL else str(file),
                "--replicates",
                str(replicates),
                "--out",
                folder,
            ]
            peaks[replicates] = run_python("-m", "rrjax", *study).peak_gigabytes
    return Table(
        "Memory of `rrjax study`",
        f"The whole command, with its figures: the paper's 12 designs and five methods, {CHAINS}.",
        [
            {
                "replicates": count,
                "fits": 60 * count,
                "peak GB": peak,
                "growth, %": 100 * (peak / peaks[100] - 1),
            }
            for count, peak in peaks.items()
        ],
    )


def long_study() -> list[dict[str, float]]:
    """Run in a process of its own. The rate in each fifth of the study, from its first finished chunk."""
    import rrjax
    from rrjax.study.engine.store.folder import Folder

    add, log = Folder.add, []

    def logged(folder, records):
        log.append((len(records.design), time.perf_counter(), time.process_time()))
        return add(folder, records)

    Folder.add = logged
    with tempfile.TemporaryDirectory() as folder:
        design, method = rrjax.ThresholdDesign(rho2=0.1), rrjax.BayesRidge(**PRECISION)
        table = rrjax.simulate(design, [method], FITS, store=folder, progress=False).table()
    assert (table["n_ok"] + table["n_failed"] == FITS).all()
    rows, wall, cpu = np.array(log).T
    edges = np.linspace(0, len(log) - 1, 6).astype(int)
    fits, seconds, cpu_seconds = (np.diff(each[edges]) for each in (rows.cumsum(), wall, cpu))
    return [
        {"fifth": place + 1, "fits a second": fits[place] / seconds[place], "CPU ms a fit": 1000 * cost}
        for place, cost in enumerate(cpu_seconds / fits)
    ]


def steady_rate() -> Table:
    process = run_python("-m", __spec__.name, "long", *["--full"] * FULL)
    return Table(
        f"A study of {FITS:,} Bayesian fits",
        f"`ridge` on the paper's design, {CHAINS}, stored, on all cores. With its table it peaked at "
        f"{process.peak_gigabytes:.2f} GB.",
        json.loads(process.output),
    )


def run() -> list[Table]:
    return [paper_memory(), steady_rate()]


if __name__ == "__main__":
    if "long" in sys.argv:
        print(json.dumps(long_study()))
    else:
        main(run)
