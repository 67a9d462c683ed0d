"""Firth's method with its default profile intervals, as the number of terms grows."""

from __future__ import annotations

import numpy as np

import rrjax
from benchmarks.harness import Table, main, timed

SIZES = ((200, 10), (1000, 100))  # pairs and exposures


def run() -> list[Table]:
    rows, rng = [], np.random.default_rng(0)
    for pairs, exposures in SIZES:
        x = 0.8 * rng.normal(size=(pairs, 2, exposures)) + 0.6 * rng.normal(size=(pairs, 2, 1))
        first_is_case = rng.logistic(size=pairs) < (x[:, 0] - x[:, 1]) @ rng.normal(0, 0.1, exposures)
        case = np.column_stack([first_is_case, ~first_is_case]).ravel()
        data = rrjax.MatchedData.from_arrays(x.reshape(len(case), -1), case, np.arange(len(case)) // 2)
        timing = timed(lambda data=data: rrjax.fit(data, "firth"), repeats=1)
        figures = {"seconds": timing.seconds, "compile seconds": timing.compile_seconds}
        rows.append({"pairs": pairs, "exposures": exposures, **figures})
    method = (
        "Correlated normal exposures. Each gets two profile limits and a likelihood-ratio test. Timed warm."
    )
    return [Table("Firth's method", method, rows)]


if __name__ == "__main__":
    main(run)
