"""Effective draws a second of a Bayesian Cox fit, beside NumPyro's NUTS."""

from functools import partial

import jax
import numpy as np

import rrjax
from benchmarks.cohort_cases import cohort_frame, read
from benchmarks.harness import Table, main, timed
from benchmarks.matched_cases import Run, check_posteriors
from benchmarks.peers import numpyro_cox
from benchmarks.peers.numpyro_nuts import DRAWS, WARMUP

ROWS, EXPOSURES, SEEDS = 2000, 30, range(3)


def repeated(sample):
    """Draws under each seed, after a first call that compiles."""
    seeds = iter([0, *SEEDS])
    draws = []
    timing = timed(lambda: draws.append(sample(next(seeds))), repeats=len(SEEDS))
    return Run(draws[1:], len(SEEDS) * timing.seconds, timing.compile_seconds)


def numpyro(data, method, centred):
    order = np.argsort(-data.rows.follow_up.time)
    x, themes = (np.float32(each) for each in (data.rows.x[order], data.themes.matrix))
    arrays, prior = [x, np.flatnonzero(data.rows.case[order]).astype("int32"), themes], None
    if method == "partial_factor":  # NumPyro is given the factors for free
        with jax.enable_x64(True):
            model, prior, *_ = rrjax.PartialFactorPrior().problem(jax.device_put(data.arrays))
        arrays.append(np.float32(model.shared)[:, model.themes :])
    fit = partial(
        numpyro_cox.one_fit, data=jax.device_put(arrays), method=method, centred=centred, prior=prior
    )
    return repeated(lambda seed: np.asarray(fit(jax.random.key(seed)))[None])


def ours(data, method):
    return repeated(lambda seed: rrjax.fit(data, method, seed=seed).working("coefficients"))


def describe(run):
    seconds = {"seconds a fit": run.seconds / len(SEEDS), "compile seconds": run.compile_seconds}
    return seconds | {"effective draws a second": run.rate}


def run():
    data, rows = read(cohort_frame(ROWS, EXPOSURES), themed=True), []
    for method in ("ridge", "lasso"):
        own = ours(data, method)
        rows.append({"model": f"`{method}`", "program": "**rrjax**", **describe(own)})
        for name, centred in {"NumPyro, centred": True, "NumPyro, non-centred": False}.items():
            theirs = numpyro(data, method, centred)
            gap = check_posteriors(f"{method}, {name}", own.draws, theirs.draws)
            rows.append(
                {
                    "program": name,
                    **describe(theirs),
                    "gap": gap,
                    "rrjax is faster by": own.rate / theirs.rate,
                }
            )
    rows.append(
        {"model": "`partial_factor`", "program": "**rrjax**", **describe(ours(data, "partial_factor"))}
    )
    method = (
        f"`fit` under its defaults, diagnostics included, on {ROWS:,} people with {EXPOSURES} correlated "
        f"exposures and {data.usage.cases} events, warm, under {len(SEEDS)} seeds. Effective draws and `gap` "
        f"are as for matched data. NumPyro runs one chain of {WARMUP} + {DRAWS:,} in float32 inside one "
        "`jit`, on rows that are sorted for it, with a plain cumulative sum and no guard against overflow."
    )
    return [Table("Bayesian Cox regression", method, rows)]


if __name__ == "__main__":
    main(run)
