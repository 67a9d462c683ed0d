"""Effective draws a second of a Bayesian Cox fit, beside NumPyro's NUTS."""

import time

import jax
import numpy as np

import rrjax
from benchmarks.cohort_cases import cohort_frame, read
from benchmarks.harness import Table, main
from benchmarks.matched_cases import Run, check_posteriors
from benchmarks.peers import numpyro_cox
from benchmarks.peers.numpyro_nuts import DRAWS, WARMUP

ROWS, EXPOSURES, SEEDS = 2000, 30, range(3)


def ours(data, method):
    seeds, draws = iter([0, *SEEDS]), []

    def sample():
        draws.append(rrjax.fit(data, method, seed=next(seeds)).working("coefficients"))

    first = seconds(sample)
    warm = [seconds(sample) for _ in SEEDS]
    return Run(draws[1:], sum(warm), first - warm[0])


def numpyro(data, method, centred):
    order = np.argsort(-data.rows.follow_up.time)
    x, themes = (np.float32(each) for each in (data.rows.x[order], data.themes.matrix))
    arrays, prior = [x, np.flatnonzero(data.rows.case[order]).astype("int32"), themes], None
    if method == "partial_factor":  # NumPyro is given the factors for free
        with jax.enable_x64(True):
            model, prior, *_ = rrjax.PartialFactorPrior().problem(jax.device_put(data.arrays))
        arrays.append(np.float32(model.shared)[:, model.themes :])
    arguments, start = (jax.random.key(0), jax.device_put(arrays)), time.perf_counter()
    program = numpyro_cox.one_fit.lower(*arguments, method=method, centred=centred, prior=prior).compile()
    compiled = time.perf_counter()
    draws = np.asarray(program(*arguments))
    return Run([draws[None]], time.perf_counter() - compiled, compiled - start)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def describe(run):
    times = {"seconds a fit": run.seconds / len(run.draws), "compile seconds": run.compile_seconds}
    return times | {"effective draws a second": run.rate}


def run():
    data, rows = read(cohort_frame(ROWS, EXPOSURES), themed=True), []
    for method in ("ridge", "lasso", "partial_factor"):
        own = ours(data, method)
        rows.append({"model": f"`{method}`", "program": "**rrjax**", **describe(own)})
        for centred in (False,) if method == "partial_factor" else (True, False):
            name, theirs = (
                f"NumPyro, {'centred' if centred else 'non-centred'}",
                numpyro(data, method, centred),
            )
            gap = check_posteriors(f"{method}, {name}", own.draws, theirs.draws)
            row = {"program": name, **describe(theirs), "gap": gap}
            rows.append(row | {"rrjax is faster by": own.rate / theirs.rate})
    method = (
        f"`fit` under its defaults, diagnostics included, on {ROWS:,} people with {EXPOSURES} correlated "
        f"exposures and {data.usage.cases} events, warm, under {len(SEEDS)} seeds. Effective draws and `gap` "
        f"are as for matched data. NumPyro runs one chain of {WARMUP} + {DRAWS:,} in float32 inside one "
        "`jit`, on rows that are sorted for it, with a plain cumulative sum and no guard against overflow."
    )
    return [Table("Bayesian Cox regression", method, rows)]


if __name__ == "__main__":
    main(run)
