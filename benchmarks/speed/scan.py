"""A scan of many exposures, each with its own missing values, against a loop of R's clogit."""

from __future__ import annotations

import io
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rrjax
from benchmarks.harness import Table, main, require_agreement, run_python, timed

EXPOSURES, MANY_EXPOSURES, MISSING = 1000, 20_000, 0.1
DESIGNS = {"250 pairs": (250, 1, 1), "200 sets of 1:4": (200, 1, 4), "100 sets of 2:3": (100, 2, 3)}

# Each model gets a frame of its own few columns. With one case in a set, Breslow's method is exact, and is
# clogit's quickest.
R_SCRIPT = """
suppressMessages(library(survival))
d <- read.csv("{path}"); small <- d[c("case", "set", "bmi", "smoker")]
seconds <- system.time(estimates <- sapply(grep("^x", names(d)), function(at) {{
  small$x <- d[[at]]
  coef(clogit(case ~ x + bmi + smoker + strata(set), small, method = "{method}"))[1]
}}))[["elapsed"]]
cat(seconds, sprintf("%.12g", estimates))
"""
SCRIPT = """
import os
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
import pandas as pd
from benchmarks.speed.scan import scan, study
scan({frame})
"""


def study(sets: int, cases: int, controls: int, exposures: int) -> pd.DataFrame:
    rng, size = np.random.default_rng(0), cases + controls
    rows = np.arange(sets * size)
    case = rows % size < cases
    x = rng.normal(size=(exposures, len(rows)))
    x[::20] += 0.3 * case
    x[rng.random(x.shape, np.float32) < MISSING] = np.nan
    design = {"case": 1 * case, "set": rows // size, "bmi": rng.normal(26 + case, 4)}
    design["smoker"] = rng.binomial(1, 0.3 + 0.1 * case)
    return pd.concat([pd.DataFrame(design), pd.DataFrame(x.T).add_prefix("x")], axis=1)


def scan(frame: pd.DataFrame) -> pd.DataFrame:
    return rrjax.scan(
        frame, case="case", strata="set", exposures=frame.columns[4:], confounders=["bmi", "smoker"]
    )


def _against_r(design: str, path: Path) -> dict[str, object]:
    study(*DESIGNS[design], EXPOSURES).round(5).to_csv(path, index=False)
    warm = timed(partial(scan, pd.read_csv(path)))
    cold = run_python("-c", SCRIPT.format(frame=f"pd.read_csv({str(path)!r})")).seconds
    row: dict[str, object] = {"design": design, "rrjax warm (s)": warm.seconds, "rrjax process (s)": cold}
    if not shutil.which("Rscript"):
        return row
    script = R_SCRIPT.format(path=path, method="breslow" if DESIGNS[design][1] == 1 else "exact")
    start = time.perf_counter()
    output = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True).stdout
    whole, (loop, *estimates) = time.perf_counter() - start, np.loadtxt(io.StringIO(output))
    gap = float(np.abs((warm.result["estimate"] - estimates) / warm.result["se"]).to_numpy().max())
    require_agreement("clogit, in standard errors", gap, 1e-4)
    ratios = {"faster warm by": loop / warm.seconds, "faster as a process by": whole / cold}
    return row | {"R loop (s)": loop, "R process (s)": whole} | ratios


def run() -> list[Table]:
    with tempfile.TemporaryDirectory() as folder:
        rows = [_against_r(design, Path(folder) / "study.csv") for design in DESIGNS]
    large = run_python("-c", SCRIPT.format(frame=f"study(500, 1, 1, {MANY_EXPOSURES})"))
    method = (
        f"{EXPOSURES:,} exposures, each missing in its own {MISSING:.0%} of the rows, adjusted for two "
        "confounders. Warm times start from a frame. A process also starts its language, reads a CSV file "
        "and, for rrjax, compiles with no cache. A process that makes and scans "
        f"{MANY_EXPOSURES:,} exposures on 500 pairs takes "
        f"{large.seconds:.0f} s, and {large.peak_gigabytes:.2f} GB at its peak."
    )
    return [Table("A model for each exposure", method, rows)]


if __name__ == "__main__":
    main(run)
