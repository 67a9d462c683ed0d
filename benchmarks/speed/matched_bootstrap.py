"""Empirical Bayes with the paper's bootstrap, against the same refits with survival's own fitter."""

from __future__ import annotations

import io
import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import rrjax
from benchmarks.accuracy.matched_coverage import PAPER
from benchmarks.harness import Table, main, require_agreement, timed
from rrjax.core.seeds import numbered_keys
from rrjax.matched.methods.bootstrap import resample_counts

RESAMPLES = 1000

# R builds its matrices once. As in rrjax, a resample is a weight for each pair, and its two fits start from
# those to all the pairs. The output is the seconds, then EB2 on every sample.
R_SCRIPT = """
suppressMessages(library(survival))
rows <- read.csv("rows.csv"); W <- as.matrix(read.csv("themes.csv"))
counts <- as.matrix(read.csv("counts.csv")); control <- coxph.control()
fitter <- function(d, w, start) {
  n <- nrow(d); x <- rbind(d, 0 * d); y <- cbind(1, rep(1:0, each = n))
  coxph.fit(x, y, rep(1:n, 2), NULL, start, control, rep(w, 2), "breslow", NULL, resid = FALSE)
}
influence <- function(fit, d) (d * c(plogis(-d %*% coef(fit)))) %*% fit$var
seconds <- system.time(suppressWarnings({
  x <- as.matrix(rows[-(1:2)]); X <- x[rows$case == 1, ] - x[rows$case == 0, ]; Z <- X %*% W
  starts <- lapply(list(X, Z), function(d) coef(fitter(d, rep(1, nrow(d)), NULL)))
  estimates <- apply(counts, 1, function(w) tryCatch({
    x <- X[w > 0, ]; z <- Z[w > 0, ]; w <- w[w > 0]
    full <- fitter(x, w, starts[[1]]); reduced <- fitter(z, w, starts[[2]])
    S <- crossprod(sqrt(w) * (influence(full, x) - influence(reduced, z) %*% t(W)))
    r <- coef(full) - W %*% coef(reduced)
    c(coef(full) - S %*% solve(S + mean(r^2) * diag(length(r)), r))
  }, error = function(e) rep(NaN, nrow(W))))
}))[["elapsed"]]
cat(seconds, sprintf("%.12g", estimates), "\\n")
"""


def _same_resamples(data: rrjax.MatchedData) -> np.ndarray:
    """How often each pair occurs in each resample of a fit with seed 0, and in each jackknife sample."""
    with jax.enable_x64(True):
        key = jax.random.fold_in(jax.random.wrap_key_data(numbered_keys(0, 1)[0]), 0)
        counts = jax.vmap(lambda index: resample_counts(key, index, data.slots >= 0))(np.arange(RESAMPLES))
    by_set = np.asarray(counts)[:, np.argsort(data.slots)[-PAPER.sets :]]
    return np.vstack([by_set, 1 - np.eye(PAPER.sets)])


def _refit_in_r(data: rrjax.MatchedData, frame: pd.DataFrame) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {
            "rows": frame,
            "themes": data.themes.matrix,
            "counts": _same_resamples(data),
        }.items():
            pd.DataFrame(values).to_csv(Path(folder, f"{name}.csv"), index=False)
        Path(folder, "refit.R").write_text(R_SCRIPT)
        output = subprocess.run(
            ["Rscript", "refit.R"], cwd=folder, capture_output=True, text=True, check=True
        )
    return np.genfromtxt(io.StringIO(output.stdout))


def run() -> list[Table]:
    data = PAPER.draw(np.random.default_rng(0))
    design = pd.DataFrame({"set": data.rows.set_index, "case": data.rows.case.astype(int)})
    frame = design.join(pd.DataFrame(data.rows.x, columns=data.exposures)).sort_values("set")
    model = {"case": "case", "strata": "set", "exposures": data.exposures, "themes": data.themes.matrix}
    ready = timed(lambda: rrjax.fit(data, "eb2", interval="bca"))
    timings = {
        "rrjax, from ready arrays": ready,
        "rrjax, from a frame": timed(
            lambda: rrjax.fit(rrjax.MatchedData.from_frame(frame, **model), "eb2", interval="bca")
        ),
    }
    rows = [{"program": name, "seconds": timing.seconds} for name, timing in timings.items()]
    if shutil.which("Rscript"):
        from_r = _refit_in_r(data, frame)
        seconds, resampled = from_r[0], from_r[1:].reshape(-1, len(data.exposures))[:RESAMPLES]
        gaps = np.abs(resampled - ready.result.working("resampled")) / ready.result.values["se"]
        require_agreement("EB2 on each resample, in standard errors", np.nanmax(gaps), 1e-3)
        rows = [row | {"times faster than R": seconds / row["seconds"]} for row in rows]
        rows.append({"program": "R coxph.fit, from either", "seconds": seconds})
    default = timed(lambda: rrjax.fit(data, "eb2"))
    rows.append(
        {"program": "rrjax's default interval, which needs only the jackknife", "seconds": default.seconds}
    )
    method = (
        f"EB2 on {PAPER.sets} pairs, {len(data.exposures)} correlated binary exposures and 4 themes, with "
        f"BCa limits from {RESAMPLES:,} resamples and {PAPER.sets} jackknife fits. rrjax is warm, after "
        f"{ready.compile_seconds:.1f} s of compiling. R builds its matrices once, starts each refit from "
        "the fit to all the pairs, and must agree on every resample."
    )
    return [Table("Empirical Bayes with its bootstrap", method, rows)]


if __name__ == "__main__":
    main(run)
