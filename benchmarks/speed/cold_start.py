"""Whole processes from start to exit, which is what a script's user waits for."""

import statistics
import tempfile
from pathlib import Path

import numpy as np

import rrjax
from benchmarks.harness import Table, from_baseline, main, run_python
from benchmarks.matched_cases import check_posteriors, peer_arrays, worst_ess

ALL_CORES = True
ROUNDS = 2

READ = """
import sys, numpy, rrjax
example = rrjax.datasets.load_diabetes11()
data = rrjax.MatchedData.from_frame(
    example.frame, case="case", strata="set", themes=example.themes, confounders=example.confounders
)
"""
RIDGE = (
    READ + 'fit = rrjax.fit(data, "ridge"); print(fit); numpy.save(sys.argv[1], fit.working("coefficients"))'
)
JOBS = {
    "read the data": READ,
    "`ridge`": RIDGE,
    "`partial_factor`": READ + 'print(rrjax.fit(data, "partial_factor"))',
    "`compare`": READ + "print(rrjax.compare(data))",
}
STUDY = "import sys; from rrjax.cli import main; sys.argv[1:] = ['study', '--out', sys.argv[1]]; main()"
NUMPYRO = """
import sys, numpy, pandas
from benchmarks.peers.numpyro_nuts import single_fit
mcmc = single_fit([each[0] for each in numpy.load(sys.argv[2]).values()])
mcmc.print_summary()
numpy.save(sys.argv[1], mcmc.get_samples(group_by_chain=True)["beta"])
"""


def median_seconds(scripts, arguments, rounds):
    """The scripts take turns, so that a slow spell of the machine falls on them all."""
    runs = [
        {name: run_python("-c", code, *arguments(name)).seconds for name, code in scripts.items()}
        for _ in range(rounds)
    ]
    return {name: statistics.median(run[name] for run in runs) for name in scripts}


def against_baseline(job, code, folder, rounds, cached=True):
    scripts = {"seconds": code}
    if cached:
        scripts["second run, cached"] = (
            f"import rrjax; rrjax.use_compilation_cache({str(folder / 'cache')!r})\n{code}"
        )
        run_python("-c", scripts["second run, cached"], str(folder / "first"))
    if baseline := from_baseline(code):
        scripts["baseline's seconds"] = baseline
    row = median_seconds(scripts, lambda name: [str(folder / f"{len(job)}{name}")], rounds)
    return (
        {"job": job}
        | row
        | ({"share of baseline": row["seconds"] / row["baseline's seconds"]} if baseline else {})
    )


def against_numpyro(folder):
    example = rrjax.datasets.load_diabetes11()
    columns = {"case": "case", "strata": "set", "themes": example.themes, "confounders": example.confounders}
    np.savez(
        folder / "data.npz", *peer_arrays([rrjax.MatchedData.from_frame(example.frame, **columns)], "ridge")
    )
    scripts = {"rrjax": RIDGE, "NumPyro": NUMPYRO}
    seconds = median_seconds(scripts, lambda name: [str(folder / name), str(folder / "data.npz")], 1)
    draws = {name: np.load(folder / f"{name}.npy") for name in scripts}
    check_posteriors("diabetes11", [draws["rrjax"]], [draws["NumPyro"]])
    return "; ".join(
        f"{name} took {seconds[name]:.1f} s for {worst_ess(draws[name]):,.0f} effective draws"
        for name in scripts
    )


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [
            against_baseline(job, code, folder, ROUNDS, cached=code != READ) for job, code in JOBS.items()
        ]
        rows.append(against_baseline("`rrjax study`", STUDY, folder, 1, cached=False))
        peer = against_numpyro(folder)
    method = (
        "Whole processes on `diabetes11`, imports and compiling included, on all cores: the mean of "
        f"{ROUNDS} runs, and one of the default study with its tables and figures. The baseline is release "
        "0.1.0, whose `compare` fits one method fewer. Only the cached run has a compilation cache. In one "
        f"more run of `ridge`, {peer} (one chain of 300 + 1,500, from ready-made arrays)."
    )
    return [Table("From a cold start", method, rows)]


if __name__ == "__main__":
    main(run)
