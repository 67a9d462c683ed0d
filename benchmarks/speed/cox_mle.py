"""Cox's maximum likelihood estimate against R's coxph as a cohort grows. Each size has its own process."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd

import rrjax
from benchmarks.cohort_cases import cohort_frame, read
from benchmarks.harness import Table, main, require_agreement, run_python, timed

EXPOSURES = 50
CASES = [("untied", 25_000), ("untied", 100_000), ("untied", 200_000), ("days", 100_000), ("late", 100_000)]
FOLLOW_UP = {"untied": "untied times", "days": "times in days", "late": "late entry"}

# The times are exact, so R is spared its search for those that differ by rounding.
R_SCRIPT = """
suppressMessages(library(survival))
given <- commandArgs(TRUE); terms <- paste0("x", seq_len(as.integer(given[3])))
rows <- readBin(given[1], "double", file.size(given[1]) / 8)
rows <- data.frame(matrix(rows, ncol = length(terms) + 3, byrow = TRUE))
names(rows) <- c(terms, "entry", "time", "event")
formula <- reformulate(terms, if (given[2] == "late") "Surv(entry, time, event)" else "Surv(time, event)")
seconds <- min(replicate(2, system.time(fit <<- coxph(formula, rows, timefix = FALSE))[["elapsed"]]))
cat(seconds, sprintf("%.12g", coef(fit)))
"""


def simulate(follow_up: str, rows: int) -> pd.DataFrame:
    frame = cohort_frame(rows, EXPOSURES, late_entry=follow_up == "late")
    # Whole numbers, so that neither program ties any more of them.
    units = 3650 if follow_up == "days" else 1e12
    return frame.assign(entry=np.floor(units * frame["entry"]), time=np.ceil(units * frame["time"]))


def measure(follow_up: str, rows: int) -> dict[str, object]:
    frame = simulate(follow_up, rows)
    timing = timed(lambda: rrjax.fit(read(frame), "full").summary(), repeats=2)
    return {"seconds": timing.seconds, "compile": timing.compile_seconds} | {
        name: list(timing.result[name]) for name in ("estimate", "se")
    }


def coxph(follow_up: str, rows: int) -> tuple[float, np.ndarray]:
    with tempfile.NamedTemporaryFile() as file:
        simulate(follow_up, rows).to_numpy().tofile(file.name)
        command = ["Rscript", "-e", R_SCRIPT, file.name, follow_up, str(EXPOSURES)]
        seconds, *estimates = map(float, subprocess.check_output(command).split())
    return seconds, np.array(estimates)


def run() -> list[Table]:
    table = []
    for follow_up, rows in CASES:
        process = run_python("-m", "benchmarks.speed.cox_mle", follow_up, str(rows), cores=1)
        ours = json.loads(process.output)
        row = {"follow-up": FOLLOW_UP[follow_up], "rows": rows, "seconds": ours["seconds"]}
        row |= {"compile seconds": ours["compile"], "peak GB": process.peak_gigabytes}
        if shutil.which("Rscript"):
            seconds, estimates = coxph(follow_up, rows)
            gap = float(np.abs((estimates - ours["estimate"]) / ours["se"]).max())
            require_agreement("coxph, in standard errors", gap, 1e-4)
            row |= {"coxph seconds": seconds, "rrjax is faster by": seconds / ours["seconds"]}
            row["largest gap (SE)"] = gap
        table.append(row)
    method = (
        f"{EXPOSURES} correlated exposures, with events in about 30% of the rows and Efron's ties. Both "
        "programs start from a frame. rrjax's time is that of `from_frame`, `fit` and `summary`, warm; R's "
        "is the quicker of two calls. Peak memory is the whole process's, the simulated frame included."
    )
    return [Table("Cox regression by maximum likelihood", method, table)]


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
    else:
        main(run)
