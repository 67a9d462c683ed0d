"""Coverage and width of the intervals by the size of the true effect, at 190 pairs and 36 exposures."""

from __future__ import annotations

import numpy as np

import rrjax
from benchmarks.harness import Table, main
from benchmarks.speed.matched_bootstrap import PAIRS, THEME_SIZES, correlated_pairs

DATA_SETS = 200
METHODS = ("full", "eb1", "eb2", "ridge", "lasso")
# One exposure stands out from the third theme and one from the fourth; the second theme acts together.
EFFECTS = {0.25: range(6, 11), 0.5: [11], 1.0: [20]}


def run() -> list[Table]:
    truth, rng = np.zeros(sum(THEME_SIZES)), np.random.default_rng(0)
    for size, exposures in EFFECTS.items():
        truth[list(exposures)] = size
    datasets = [correlated_pairs(rng, truth) for _ in range(DATA_SETS)]
    rows = []
    for method in METHODS:
        fits = [fit for fit in rrjax.fit_many(datasets, method) if not fit.error and not fit.withheld]
        lower, upper = (np.array([fit.values[limit] for fit in fits]) for limit in ("lower", "upper"))
        row: dict[str, object] = {"method": method, "with intervals": len(fits)}
        for size in np.unique(truth):
            covered = ((lower <= truth) & (truth <= upper))[:, truth == size].mean(axis=1)
            error, width = covered.std(ddof=1) / np.sqrt(len(fits)), (upper - lower)[:, truth == size].mean()
            row[f"effect {size:g}"] = f"{100 * covered.mean():.1f}% ({100 * error:.1f}), {width:.2f}"
        rows.append(row)
    description = (
        f"{DATA_SETS} data sets of {PAIRS} pairs and {len(truth)} correlated binary exposures. Each cell is "
        "the coverage of the 95% intervals, its Monte Carlo error, and their mean width in log odds."
    )
    return [Table("Coverage by effect size", description, rows)]


if __name__ == "__main__":
    main(run)
