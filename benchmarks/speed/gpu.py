"""Checks a GPU's answers against the float64 CPU reference, then times the study on it."""

import os
import time

import jax
import numpy as np

import rrjax
from benchmarks.harness import Table, require_agreement
from benchmarks.matched_cases import check_posteriors, paper, reference_sets, worst_ess
from benchmarks.peers import samplers as peers
from rrjax.reference.matched_mle import full_mle
from rrjax.study import paper_study

METHODS = ("ridge", "lasso", "two_stage")
CHECKED = 4
REPLICATES = 2048  # for each of the 12 designs
PEER_DATA_SETS = 2048


def check_against_reference(datasets, fits):
    """`fits` maps each method to its fits of the data sets, which were made in one batch on the device."""
    gaps = []
    for data, fit in zip(datasets[:CHECKED], fits["full"], strict=False):
        gaps.append((fit.values["estimate"] - full_mle(reference_sets(data)).coefficients) / fit.values["se"])
    rows = [{"method": "`full`", "gap": float(np.abs(gaps).max()), "in": "standard errors, the largest"}]
    require_agreement("full", rows[0]["gap"], 1e-6)
    for method in METHODS:
        ours = [fit.working("coefficients") for fit in fits[method][:CHECKED]]
        gap = check_posteriors(method, ours, peers.reference(datasets[:CHECKED], method).draws)
        rows.append({"method": f"`{method}`", "gap": gap, "in": "Monte Carlo errors, root mean square"})
    method = f"{CHECKED} data sets of the paper's design, against the NumPy MLE and Gibbs sampler."
    return Table("Agreement with the CPU reference", method, rows)


def study(method):
    start = time.perf_counter()
    failed = (
        rrjax.simulate(paper_study().designs, [method], REPLICATES, progress=False).table().n_failed.max()
    )
    return time.perf_counter() - start, int(failed)


def run():
    [card] = [device.device_kind for device in jax.devices()]  # or the comparison would be unfair
    datasets = paper(64)
    fits = {method: rrjax.fit_many(datasets, method) for method in ("full", *METHODS)}
    yield check_against_reference(datasets, fits)

    rows, count = [], len(paper_study().designs) * REPLICATES
    for method in METHODS:
        study(method)  # to compile
        seconds, failed = study(method)
        rate = count / seconds * np.mean([worst_ess(fit.working("coefficients")) for fit in fits[method]])
        theirs = peers.numpyro(
            datasets * (PEER_DATA_SETS // len(datasets)), method, method == "ridge", vectorised=True
        )
        their_rate = (
            np.mean([worst_ess(d) for d in theirs.draws[: len(datasets)]]) * PEER_DATA_SETS / theirs.seconds
        )
        rows.append(
            {
                "model": f"`{method}`",
                "fits a second": count / seconds,
                "most failed in a design": failed,
                "effective draws a second": rate,
                "NumPyro's": their_rate,
                "rrjax is faster by": rate / their_rate,
            }
        )
    method = (
        f"`simulate` on the paper's grid, {count:,} fits a model, warm, from call to table: making the data, "
        f"diagnostics and reruns included. NumPyro runs NUTS under `vmap` on {PEER_DATA_SETS:,} data sets. "
        f"Effective draws for a fit are measured on {len(datasets)} data sets. JAX {jax.__version__}."
    )
    yield Table(f"The study on one {card}", method, rows)


if __name__ == "__main__":
    # NumPyro's vectorised chains use one card, so rrjax may see no other. JAX reads this on first use.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if jax.default_backend() != "gpu":
        raise SystemExit('JAX found no GPU. Install the CUDA build with: pip install ".[cuda]"')
    for table in run():
        print(table.markdown(), flush=True)
