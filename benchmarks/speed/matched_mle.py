"""The full MLE against R's survival and statsmodels, from a frame and from arrays that are ready to fit."""

from __future__ import annotations

import io
import shutil
import subprocess
import time
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

import rrjax
from benchmarks.harness import Table, installed, main, require_agreement, timed

DATA_SETS = 256
STATSMODELS_DATA_SETS = 12  # its time for each fit does not depend on how many there are
FRAME, READY = "a frame", "ready arrays"

# Breslow's method is exact for sets with one case, and is clogit's quickest. For pairs, so is a logistic
# regression on the differences. Each program's loop is timed three times, and the quickest counts.
R_SCRIPT = """
suppressMessages(library(survival))
rows <- read.csv(file("stdin")); frames <- split(rows, rows$replicate)
terms <- grep("^x", names(rows), value = TRUE)
formula <- reformulate(c(terms, "strata(set)"), "case"); control <- coxph.control()
ready <- lapply(frames, function(d) {
  x <- as.matrix(d[terms]) + 0
  differences <- x[d$case == 1, ] - x[d$case == 0, ]
  list(x = x, y = Surv(rep(1, nrow(d)), d$case), set = d$set, differences = differences)
})
run <- function(inputs, fit) {
  seconds <- min(replicate(3, system.time(estimates <<- lapply(inputs, fit), gcFirst = FALSE)[["elapsed"]]))
  cat(seconds / length(inputs), sprintf("%.12g", unlist(estimates)), "\\n")
}
run(frames, function(d) coef(clogit(formula, d, method = "breslow")))
run(ready, function(d)
  coxph.fit(d$x, d$y, d$set, NULL, NULL, control, NULL, "breslow", NULL, resid = FALSE)$coefficients)
run(ready, function(d)
  glm.fit(d$differences, rep(1, nrow(d$x) / 2), family = binomial(), intercept = FALSE)$coefficients)
"""
R_PROGRAMS = [(FRAME, "R clogit"), (READY, "R coxph.fit"), (READY, "R glm.fit on the differences")]


class Peer(NamedTuple):
    start: str
    program: str
    seconds: float  # for one fit
    estimates: np.ndarray
    tolerance: float  # in standard errors


def _as_rows(differences: np.ndarray, terms: list[str]) -> pd.DataFrame:
    """A case and a control for each pair's differences in binary exposures."""
    x = np.stack([differences > 0, differences < 0], axis=1).reshape(-1, len(terms))
    rows = np.arange(len(x))
    return pd.DataFrame(x.astype(int), columns=terms).assign(case=1 - rows % 2, set=rows // 2)


def _statsmodels(frames: list[pd.DataFrame], terms: list[str]) -> Peer:
    from statsmodels.discrete.conditional_models import ConditionalLogit

    start = time.perf_counter()
    fits = [ConditionalLogit(f["case"], f[terms], groups=f["set"]).fit(disp=False) for f in frames]
    seconds = (time.perf_counter() - start) / len(frames)
    return Peer(FRAME, "statsmodels ConditionalLogit", seconds, np.array([fit.params for fit in fits]), 0.05)


def _survival(frames: list[pd.DataFrame]) -> list[Peer]:
    rows = pd.concat([frame.assign(replicate=index) for index, frame in enumerate(frames)]).to_csv(
        index=False
    )
    output = subprocess.run(
        ["Rscript", "-e", R_SCRIPT], input=rows, capture_output=True, text=True, check=True
    )
    return [
        Peer(*program, line[0], line[1:].reshape(len(frames), -1), 1e-4)
        for program, line in zip(R_PROGRAMS, np.loadtxt(io.StringIO(output.stdout)), strict=True)
    ]


def run() -> list[Table]:
    design = rrjax.ThresholdDesign(rho2=0.1, psi=2)
    with jax.enable_x64(True):
        arrays, _ = jax.jit(jax.vmap(design))(jax.random.split(jax.random.key(0), DATA_SETS))
    terms = list(design.terms)
    frames = [_as_rows(differences, terms) for differences in np.asarray(arrays.groups[0].x)]

    def read(frame: pd.DataFrame) -> rrjax.MatchedData:
        return rrjax.MatchedData.from_frame(frame, case="case", strata="set", exposures=terms)

    datasets = list(map(read, frames))
    ready = timed(lambda: rrjax.fit_many(datasets, "full"), repeats=9)

    # The peers report a large number where no estimate exists, so they get only the other data sets.
    finite = [index for index, fit in enumerate(ready.result) if fit.status == rrjax.Status.OK]
    usable, tables = [frames[index] for index in finite], [ready.result[index].summary() for index in finite]
    estimate, se = (np.array([table[column] for table in tables]) for column in ("estimate", "se"))
    singly = timed(lambda: [rrjax.fit(read(frame), "full").summary() for frame in usable])
    together = timed(lambda: rrjax.fit_many(map(read, frames), "full"))
    peers = _survival(usable) if shutil.which("Rscript") else []
    if installed("statsmodels"):
        peers.append(_statsmodels(usable[:STATSMODELS_DATA_SETS], terms))

    rows = []
    for start, program, seconds in [
        (FRAME, "rrjax from_frame, fit and summary, one by one", singly.seconds / len(usable)),
        (FRAME, "rrjax from_frame and fit_many", together.seconds / DATA_SETS),
        (READY, "rrjax fit_many", ready.seconds / DATA_SETS),
    ]:
        rows.append({"from": start, "program": program, "ms a fit": 1e3 * seconds})
        for peer in (peer for peer in peers if peer.start == start):
            count = len(peer.estimates)
            gap = float(np.abs((peer.estimates - estimate[:count]) / se[:count]).max())
            require_agreement(f"{peer.program}, in standard errors", gap, peer.tolerance)
            figures = {"ms a fit": 1e3 * peer.seconds, "rrjax is faster by": peer.seconds / seconds}
            rows.append({"from": start, "program": peer.program, **figures, "largest gap (SE)": gap})
    method = (
        f"{DATA_SETS} data sets of the paper's design (100 pairs, 20 exposures), of which {len(finite)} have "
        "a finite estimate. From a frame, each program's time includes building its model's data; from ready "
        "arrays, none does. rrjax is timed warm on all the data sets, with standard errors and its test for "
        f"separation, after {ready.compile_seconds:.1f} s of compiling. R fits the {len(finite)}, and "
        f"statsmodels the first {STATSMODELS_DATA_SETS}."
    )
    return [Table("Full maximum likelihood", method, rows)]


if __name__ == "__main__":
    main(run)
