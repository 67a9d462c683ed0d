"""The batched full MLE against statsmodels, R's clogit and the NumPy reference."""

from __future__ import annotations

import io
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np
import pandas as pd

import rrjax
from benchmarks.harness import Table, installed, main, require_agreement, timed
from rrjax.reference.matched_mle import full_mle, split_sets

DATA_SETS = 256
SLOW_PEER_DATA_SETS = 24  # their time for each fit does not depend on how many there are

R_SCRIPT = """
suppressMessages(library(survival))
for (d in split(rows <- read.csv(file("stdin")), rows$replicate)) {
  x <- as.matrix(d[startsWith(names(d), "x")])
  start <- Sys.time()
  fit <- clogit(d$case ~ x + strata(d$set))
  writeLines(paste(c(as.numeric(Sys.time() - start, units = "secs"), coef(fit)), collapse = " "))
}
"""

Peer = tuple[np.ndarray, float]  # the estimates, and the median seconds for a fit


def _as_rows(differences: np.ndarray, terms: list[str]) -> pd.DataFrame:
    """A case and a control for each pair's differences in binary exposures."""
    x = np.stack([differences > 0, differences < 0], axis=1).reshape(-1, len(terms))
    rows = np.arange(len(x))
    return pd.DataFrame(x.astype(int), columns=terms).assign(case=1 - rows % 2, set=rows // 2)


def _one_by_one(fit: Callable[..., np.ndarray], frames: Sequence[pd.DataFrame], terms: list[str]) -> Peer:
    estimates, seconds = [], []
    for frame in frames[:SLOW_PEER_DATA_SETS]:
        arguments = frame[terms].to_numpy(float), frame["case"].to_numpy(int), frame["set"].to_numpy()
        start = time.perf_counter()
        estimates.append(fit(*arguments))
        seconds.append(time.perf_counter() - start)
    return np.array(estimates), float(np.median(seconds))


def _statsmodels(x: np.ndarray, case: np.ndarray, strata: np.ndarray) -> np.ndarray:
    from statsmodels.discrete.conditional_models import ConditionalLogit

    return ConditionalLogit(case, x, groups=strata).fit(disp=False).params


def _reference(x: np.ndarray, case: np.ndarray, strata: np.ndarray) -> np.ndarray:
    return full_mle(split_sets(x, case, strata)).coefficients


def _clogit(frames: Sequence[pd.DataFrame]) -> Peer:
    rows = pd.concat([frame.assign(replicate=index) for index, frame in enumerate(frames)]).astype(int)
    command = ["Rscript", "-e", R_SCRIPT]
    output = subprocess.run(
        command, input=rows.to_csv(index=False), capture_output=True, text=True, check=True
    )
    results = np.loadtxt(io.StringIO(output.stdout))
    return results[:, 1:], float(np.median(results[:, 0]))


def run() -> list[Table]:
    design = rrjax.ThresholdDesign(rho2=0.1, psi=2)
    with jax.enable_x64(True):
        arrays, _ = jax.jit(jax.vmap(design))(jax.random.split(jax.random.key(0), DATA_SETS))
    frames = [_as_rows(differences, design.terms) for differences in np.asarray(arrays.groups[0].x)]
    datasets = [
        rrjax.MatchedData.from_frame(f, case="case", strata="set", exposures=design.terms) for f in frames
    ]
    timing = timed(lambda: rrjax.fit_many(datasets, "full"), repeats=9)
    ours = timing.seconds / DATA_SETS

    # The peers report a large number where no estimate exists, so only the other data sets are compared.
    finite = [index for index, fit in enumerate(timing.result) if fit.status == rrjax.Status.OK]
    frames, tables = [frames[index] for index in finite], [timing.result[index].summary() for index in finite]
    estimate, se = (np.array([table[column] for table in tables]) for column in ("estimate", "se"))
    peers = {"NumPy reference": (_one_by_one(_reference, frames, design.terms), 1e-6)}
    if installed("statsmodels"):
        peers["statsmodels ConditionalLogit"] = _one_by_one(_statsmodels, frames, design.terms), 0.05
    if shutil.which("Rscript"):
        peers["R clogit"] = _clogit(frames), 1e-4

    rows = [{"program": "rrjax fit_many", "ms a fit": 1e3 * ours, "compile seconds": timing.compile_seconds}]
    for name, ((theirs, seconds), tolerance) in peers.items():
        gap = float(np.abs((theirs - estimate[: len(theirs)]) / se[: len(theirs)]).max())
        require_agreement(f"{name}, in standard errors", gap, tolerance)
        rows.append(
            {
                "program": name,
                "ms a fit": 1e3 * seconds,
                "rrjax is faster by": seconds / ours,
                "largest gap (SE)": gap,
            }
        )
    method = (
        f"{DATA_SETS} data sets of the paper's design (100 pairs, 20 exposures), of which {len(finite)} "
        "have a finite estimate. rrjax is timed warm on all of them, with standard errors and its test for "
        "separation. The peers run with their defaults and are timed by their median fit: R on all "
        f"{len(finite)}, the others on the first {SLOW_PEER_DATA_SETS}."
    )
    return [Table("Full maximum likelihood", method, rows)]


if __name__ == "__main__":
    main(run)
