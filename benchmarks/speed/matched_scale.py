"""Time and memory as the number of matched sets grows. Each size runs in a process of its own."""

from __future__ import annotations

import json
import sys
import time

import numpy as np
import pandas as pd

import rrjax
from benchmarks.harness import Table, main, require_agreement, run_python, timed

EXPOSURES, THEMES = 50, 5
SIZES = {"full": (25_000, 100_000), "ridge": (2_500, 10_000)}


def measure(method: str, pairs: int) -> dict[str, float]:
    rng, theme = np.random.default_rng(0), np.arange(EXPOSURES) % THEMES
    effects = rng.normal(0, 0.05, THEMES)[theme] + rng.normal(0, 0.05, EXPOSURES)
    x = 0.8 * rng.normal(size=(2 * pairs, EXPOSURES)) + 0.6 * rng.normal(size=(2 * pairs, THEMES))[:, theme]
    first_is_case = rng.logistic(size=pairs) < (x[0::2] - x[1::2]) @ effects
    names = np.array([f"x{index}" for index in range(EXPOSURES)])
    frame = pd.DataFrame(x, columns=names)
    frame["case"], frame["set"] = (
        np.column_stack([first_is_case, ~first_is_case]).ravel(),
        np.arange(2 * pairs) // 2,
    )
    themes = {f"theme{index}": list(names[theme == index]) for index in range(THEMES)}

    build, start = rrjax.MatchedData.from_frame, time.perf_counter()
    data = build(frame, case="case", strata="set", exposures=list(names), themes=themes)
    reading = time.perf_counter() - start
    timing = timed(lambda: rrjax.fit(data, method).summary(), repeats=1)
    errors = (timing.result["estimate"] - effects) / timing.result["se"]
    require_agreement(f"{method} against the true effects, in standard errors", errors.abs().max(), 4.5)
    return {
        "from_frame seconds": reading,
        "fit seconds": timing.seconds,
        "fit ms per 1,000 pairs": 1e6 * timing.seconds / pairs,
        "compile seconds": timing.compile_seconds,
    }


def run() -> list[Table]:
    rows = []
    for method, sizes in SIZES.items():
        for pairs in sizes:
            process = run_python("-m", "benchmarks.speed.matched_scale", method, str(pairs), cores=1)
            figures = json.loads(process.output)
            rows.append({"method": method, "pairs": pairs, **figures, "peak GB": process.peak_gigabytes})
    description = (
        f"Pairs with {EXPOSURES} correlated exposures in {THEMES} themes, under default settings. The fit "
        "is timed warm. Peak memory is the whole process's, the simulated frame included."
    )
    return [Table("Large matched studies", description, rows)]


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
    else:
        main(run)
