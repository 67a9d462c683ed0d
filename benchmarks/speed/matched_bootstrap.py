"""Empirical Bayes with its bootstrap, against the same refits with R's clogit."""

from __future__ import annotations

import io
import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np

import rrjax
from benchmarks.harness import Table, main, require_agreement, timed
from rrjax.core.seeds import numbered_keys
from rrjax.matched.likelihood.conditional import occupied
from rrjax.matched.methods.bootstrap import resample_counts

PAIRS, THEME_SIZES, RESAMPLES = 190, (6, 5, 9, 16), 1000

# Each resample is a list of pairs. R fits both models to it and forms EB2; only the two fits are timed.
R_SCRIPT = """
suppressMessages(library(survival))
rows <- read.csv("rows.csv", header = FALSE); W <- as.matrix(read.csv("themes.csv", header = FALSE))
counts <- as.matrix(read.csv("counts.csv", header = FALSE)); X <- as.matrix(rows[, -1]); Z <- X %*% W
for (b in seq_len(nrow(counts))) {
  pairs <- rep(seq_len(ncol(counts)), counts[b, ]); used <- c(rbind(2 * pairs - 1, 2 * pairs))
  case <- rows[used, 1]; set <- rep(seq_along(pairs), each = 2); x <- X[used, ]; z <- Z[used, ]
  start <- Sys.time()
  full <- suppressWarnings(clogit(case ~ x + strata(set))); reduced <- clogit(case ~ z + strata(set))
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  influence <- function(fit, values) {
    differences <- values[case == 1, ] - values[case == 0, ]
    (differences * c(plogis(-differences %*% coef(fit)))) %*% vcov(fit)
  }
  S <- crossprod(influence(full, x) - influence(reduced, z) %*% t(W)); r <- coef(full) - W %*% coef(reduced)
  eb2 <- tryCatch(coef(full) - S %*% solve(S + mean(r^2) * diag(length(r)), r), error = function(e) r * NaN)
  cat(seconds, sprintf("%.12g", eb2), "\\n")
}
"""


def correlated_pairs(rng: np.random.Generator, effects: np.ndarray, pairs: int = PAIRS) -> rrjax.MatchedData:
    """Binary exposures in the themes of the paper's study, with latent correlation 0.36 within a theme."""
    theme = np.repeat(np.arange(len(THEME_SIZES)), THEME_SIZES)
    shared = rng.normal(size=(2 * pairs, len(THEME_SIZES)))[:, theme]
    x = 1.0 * (0.6 * shared + 0.8 * rng.normal(size=shared.shape) > 0)
    first_is_case = rng.logistic(size=pairs) < (x[0::2] - x[1::2]) @ effects
    case = np.column_stack([first_is_case, ~first_is_case]).ravel()
    themes = np.eye(len(THEME_SIZES))[theme]
    return rrjax.MatchedData.from_arrays(x, case, np.repeat(np.arange(pairs), 2), themes=themes)


def _same_resamples(data: rrjax.MatchedData) -> np.ndarray:
    """How often each pair occurs in each resample of a fit with seed 0, and in each jackknife sample."""
    with jax.enable_x64(True):
        key = jax.random.fold_in(jax.random.wrap_key_data(numbered_keys(0, 1)[0]), 0)
        present = occupied(data.arrays.groups)
        counts = jax.vmap(lambda index: resample_counts(key, index, present))(np.arange(RESAMPLES))
    by_set = np.asarray(counts)[:, np.argsort(data.slots)[-PAIRS:]]
    return np.vstack([by_set, 1 - np.eye(PAIRS)])


def _refit_in_r(data: rrjax.MatchedData) -> np.ndarray:
    rows = np.column_stack([data.rows.case, data.rows.x])[np.argsort(data.rows.set_index, kind="stable")]
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {
            "rows": rows,
            "themes": data.themes.matrix,
            "counts": _same_resamples(data),
        }.items():
            np.savetxt(Path(folder, f"{name}.csv"), values, "%g", ",")
        Path(folder, "refit.R").write_text(R_SCRIPT)
        output = subprocess.run(
            ["Rscript", "refit.R"], cwd=folder, capture_output=True, text=True, check=True
        )
    return np.genfromtxt(io.StringIO(output.stdout))


def run() -> list[Table]:
    effects = np.zeros(sum(THEME_SIZES))
    effects[[6, 7, 20]] = 0.6, 0.9, -0.8
    data = correlated_pairs(np.random.default_rng(0), effects)
    timings = {name: timed(lambda name=name: rrjax.fit(data, name), repeats=5) for name in ("eb1", "eb2")}
    rows = [
        {"program": f"rrjax {name}", "seconds": timing.seconds, "compile seconds": timing.compile_seconds}
        for name, timing in timings.items()
    ]
    if shutil.which("Rscript"):
        from_r, fit = _refit_in_r(data), timings["eb2"].result
        gaps = np.abs(from_r[:RESAMPLES, 1:] - fit.working("resampled")) / fit.values["se"]
        require_agreement("EB2 on each resample, in standard errors", np.nanmax(gaps), 1e-3)
        seconds = from_r[:, 0].sum()
        rows = [row | {"times faster than R": seconds / row["seconds"]} for row in rows]
        rows.append({"program": "R clogit, the refits alone", "seconds": seconds})
    method = (
        f"{PAIRS} pairs, {sum(THEME_SIZES)} correlated binary exposures and {len(THEME_SIZES)} themes. "
        f"rrjax gives the estimate and its BCa limits from {RESAMPLES:,} resamples and {PAIRS} jackknife "
        "fits, warm. R fits the full and the reduced model to the same samples, and EB2 must agree on "
        "every resample."
    )
    return [Table("Empirical Bayes with its bootstrap", method, rows)]


if __name__ == "__main__":
    main(run)
