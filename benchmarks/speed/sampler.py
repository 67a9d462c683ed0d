"""Effective draws a second of `fit_many` under its defaults, beside every sampler that is installed."""

from functools import partial

import jax

from benchmarks.harness import Table, installed, main
from benchmarks.matched_cases import check_posteriors, linear, paper
from benchmarks.peers import samplers as peers
from benchmarks.peers.numpyro_nuts import DRAWS, WARMUP

DATA_SETS = 256
PEER_DATA_SETS = 32


def describe(name, run, **more):
    return {
        "program": name,
        "ms a fit": 1e3 * run.seconds / len(run.draws),
        "compile seconds": run.compile_seconds,
        "effective draws a second": run.rate,
        **more,
    }


def paper_design():
    datasets = paper(DATA_SETS)
    rivals = {
        "NumPyro, `lax.map`, centred": (partial(peers.numpyro, centred=True), PEER_DATA_SETS),
        "NumPyro, `lax.map`, non-centred": (partial(peers.numpyro, centred=False), PEER_DATA_SETS),
    }
    if installed("nutpie") and installed("pymc"):
        rivals["PyMC with nutpie"] = peers.nutpie, 8
    if peers.has_jags():
        rivals["JAGS"] = peers.jags, 1

    rows = []
    for method in ("ridge", "lasso", "two_stage"):
        ours = peers.ours(datasets, method, repeats=3)
        rows.append({"model": f"`{method}`"} | describe("**rrjax**", ours))
        our_rate = rows[-1]["effective draws a second"]
        for name, (sampler, count) in rivals.items():
            theirs = sampler(datasets[:count], method)
            row = describe(name, theirs, gap=check_posteriors(f"{method}, {name}", ours.draws, theirs.draws))
            rows.append(row | {"rrjax is faster by": our_rate / row["effective draws a second"]})
    method = (
        f"`fit_many` under its defaults, diagnostics included, on {DATA_SETS} data sets (100 pairs, 20 "
        f"exposures), warm, on {jax.devices()[0].device_kind}. Effective draws are those of the worst "
        "coefficient, counting its squared deviations too, by NumPyro's estimator for every program. A "
        "peer's time for a fit does not depend on the number of fits, so NumPyro gets the first "
        f"{PEER_DATA_SETS} data sets under `lax.map`, which beat `vmap` on a CPU; nutpie gets 8 and "
        f"JAGS 1. NumPyro runs NUTS in float32 inside one `jit`, one chain of {WARMUP} + "
        f"{DRAWS:,} a fit, with gamma non-centred, the target acceptance that suits it best, and "
        "no diagnostics. `gap` is the root mean square difference from rrjax in "
        "three quantiles of every coefficient, in Monte Carlo errors: 1 is agreement."
    )
    return Table("Bayesian fits on the paper's design", method, rows)


def other_designs():
    cases = {
        "190 pairs x 36 correlated, 4 confounders": (linear(32, 190, 36, confounders=4), 4),
        "100 1:4 sets x 20": (linear(32, 100, 20, controls=4), 4),
        "60 pairs x 200 exposures": (paper(2, sets=60, noise=190), 2),
        "40 pairs x 20, near separation": (linear(16, 40, 20, effect_sd=2), 16),
    }
    rows = []
    for name, (datasets, count) in cases.items():
        for method in ("ridge", "lasso"):
            ours = peers.ours(datasets, method)
            forms = (True, False) if method == "ridge" else (False,)  # the lasso is never quicker centred
            theirs = max(
                (peers.numpyro(datasets[:count], method, form) for form in forms), key=lambda run: run.rate
            )
            check_posteriors(f"{method}, {name}", ours.draws, theirs.draws)
            rows.append(
                {
                    "data": name,
                    "model": f"`{method}`",
                    "ms a fit": 1e3 * ours.seconds / len(datasets),
                    "effective draws a second": ours.rate,
                    "NumPyro's": theirs.rate,
                    "rrjax is faster by": ours.rate / theirs.rate,
                }
            )
    method = (
        "The same measure, against the same NumPyro: non-centred, or for `ridge` the better of the "
        "two forms. rrjax's time includes every rerun of a fit that fell short."
    )
    return Table("Bayesian fits on other designs", method, rows)


def run():
    return [paper_design(), other_designs()]


if __name__ == "__main__":
    main(run)
