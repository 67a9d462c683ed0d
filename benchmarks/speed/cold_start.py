"""Whole processes from start to exit, which is what a script's user waits for."""

import statistics
import tempfile
from pathlib import Path

import numpy as np

import rrjax
from benchmarks.harness import Table, main, run_python
from benchmarks.matched_cases import check_posteriors, paper, peer_arrays, worst_ess
from benchmarks.peers import samplers as peers
from rrjax.core.threads import cpu_cores

ALL_CORES = True
ROUNDS = 3

OURS = """
import sys, numpy, rrjax
example = rrjax.datasets.load_diabetes11()
data = rrjax.MatchedData.from_frame(
    example.frame, case="case", strata="set", themes=example.themes, confounders=example.confounders
)
fit = rrjax.fit(data, "ridge", seed=0)
print(fit.summary())
numpy.save(sys.argv[1], fit.working("coefficients"))
"""
NUMPYRO = """
import sys, numpy, pandas
from benchmarks.peers.numpyro_nuts import single_fit
mcmc = single_fit([each[0] for each in numpy.load(sys.argv[2]).values()])
mcmc.print_summary()
numpy.save(sys.argv[1], mcmc.get_samples(group_by_chain=True)["beta"])
"""


def one_fit(folder):
    example = rrjax.datasets.load_diabetes11()
    columns = {"case": "case", "strata": "set", "themes": example.themes, "confounders": example.confounders}
    np.savez(
        folder / "data.npz", *peer_arrays([rrjax.MatchedData.from_frame(example.frame, **columns)], "ridge")
    )
    scripts = {"rrjax": OURS, "NumPyro": NUMPYRO}
    seconds = {name: [] for name in scripts}
    for _ in range(ROUNDS):
        for name, script in scripts.items():
            seconds[name].append(
                run_python("-c", script, str(folder / name), str(folder / "data.npz")).seconds
            )
    draws = {name: np.load(folder / f"{name}.npy") for name in scripts}
    check_posteriors("diabetes11", [draws["rrjax"]], [draws["NumPyro"]])
    ours, theirs = (statistics.median(each) for each in seconds.values())
    return _row("one `ridge` fit of `diabetes11`", ours, "NumPyro", theirs) | {
        "effective draws": " and ".join(f"{worst_ess(each):,.0f}" for each in draws.values())
    }


def default_study(folder):
    ours = run_python("-m", "rrjax", "study", "--out", str(folder / "results")).seconds
    if not peers.has_jags():
        return {"job": "the default study", "rrjax, seconds": ours}
    one_each = sum(peers.jags(paper(1), method).seconds for method in ("ridge", "lasso", "two_stage"))
    return _row("the default study", ours, "JAGS, scaled up", 1200 * one_each / cpu_cores())


def _row(job, ours, peer, theirs):
    return {
        "job": job,
        "rrjax, seconds": ours,
        "peer": peer,
        "its seconds": theirs,
        "rrjax's share": ours / theirs,
    }


def run():
    with tempfile.TemporaryDirectory() as name:
        rows = [one_fit(Path(name)), default_study(Path(name))]
    method = (
        "Imports and compiling included, with no compilation cache, on all cores. One fit: the median of "
        f"{ROUNDS} runs; NumPyro is handed ready-made arrays and runs one chain of 500 + 1,500. The study: "
        "`rrjax study`, tables and figures included. JAGS is **not** run in full: one fit of each Bayesian "
        "model at the paper's 54,000 iterations is timed, multiplied by 1,200 data sets and divided by the "
        "number of cores."
    )
    return [Table("From a cold start", method, rows)]


if __name__ == "__main__":
    main(run)
