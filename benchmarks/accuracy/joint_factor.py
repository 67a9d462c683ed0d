"""What the full Bayesian model finds in simulation, and how it predicts on the paper's five data sets.

Run as `python -m benchmarks.accuracy.joint_factor simulation` or `... real [DATA SET ...]`.
Each takes minutes.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any

import numpy as np

from benchmarks import factor_data
from benchmarks.harness import Table
from benchmarks.joint_factor_data import DIRECT, simulate
from rrjax import BayesianPartialFactor, PartialFactorRegressor
from rrjax.errors import ConvergenceError

SCENARIOS: dict[str, dict[str, Any]] = {
    "1 of 3 factors": {"used": 1},
    "2 of 3 factors": {"used": 2},
    "3 of 3 factors": {"used": 3},
    "2 factors and 2 direct effects": {"used": 2, "direct": 1},
}
ROWS, NEW_ROWS = 50, 100


def scenario(name: str, replicates: int) -> dict[str, Any]:
    design, found = SCENARIOS[name], []
    used, direct = design["used"], np.isin(np.arange(80), DIRECT) & ("direct" in design)
    for seed in range(replicates):
        X, y, _ = simulate(seed, n=ROWS + NEW_ROWS, **design)
        model = BayesianPartialFactor(3, ess=400, rhat=1.02)
        try:
            model.fit(X[:ROWS], y[:ROWS])
        except ConvergenceError as error:
            print(f"{name}, replicate {seed}: {error}", file=sys.stderr)
            continue
        lower, upper = model.predict_interval(X[ROWS:])
        selected = model.direct_inclusion_ > 0.5
        found.append(
            [
                model.p_pure_factor_,
                (selected & direct).sum(),
                (selected & ~direct).sum(),
                model.n_factors_used_[used],
                model.n_factors_used_.argmax() == used,
                np.mean((lower < y[ROWS:]) & (y[ROWS:] < upper)),
            ]
        )
    row = {"y depends on": name, "Converged": f"{len(found)} of {replicates}"}
    if not found:
        return row
    pure, hits, others, right, mode, covered = np.transpose(found)
    return row | {
        "Pr(Λ = 0): median (range)": f"{np.median(pure):.2f} ({pure.min():.2f} to {pure.max():.2f})",
        "Direct effects found": f"{hits.sum():.0f} of {direct.sum() * len(found)}",
        "Others selected": int(others.sum()),
        "Mode of factors used is right": f"{mode.sum():.0f} of {len(found)}",
        "Its mean probability": f"{right.mean():.2f}",
        "90% intervals cover": f"{covered.mean():.2f}",
    }


def real(name: str, splits: int) -> dict[str, Any]:
    X, y = factor_data.load(name)
    fits, found = {}, []
    for seed in range(splits):
        train, test = factor_data.split(len(y), seed)
        try:
            model = fits[seed] = BayesianPartialFactor().fit(X[train], y[train])
        except ConvergenceError as error:
            print(f"{name}, split {seed}: {error}", file=sys.stderr)
            continue
        ridge = PartialFactorRegressor().fit(X[train], y[train])
        lower, upper = model.predict_interval(X[test])
        errors = [np.mean((each.predict(X[test]) - y[test]) ** 2) for each in (model, ridge)]
        found.append([*errors, np.mean((lower < y[test]) & (y[test] < upper))])
    row: dict[str, Any] = {"Data": name, "Converged": f"{len(fits)} of {splits}"}
    if not fits:
        return row

    seed, first = next(iter(fits.items()))
    train = factor_data.split(len(y), seed)[0]
    try:
        again = BayesianPartialFactor(random_state=1).fit(X[train], y[train])
        gap = f"{np.abs(probabilities(first) - probabilities(again)).max():.3f}"
    except ConvergenceError:
        gap = "did not converge"
    bayes, ridge_error, covered = np.mean(found, axis=0)
    return row | {
        "Test MSE": float(bayes),
        "`PartialFactorRegressor`": float(ridge_error),
        "90% intervals cover": f"{covered:.2f}",
        "Most sweeps": max(fit.n_sweeps_ for fit in fits.values()),
        "Worst R-hat": f"{max(fit.diagnostics_['rhat'].max() for fit in fits.values()):.3f}",
        "Gap between seeds": gap,
    }


def probabilities(model: BayesianPartialFactor) -> np.ndarray:
    by_column = model.summary().filter(like="p_").to_numpy().ravel()
    return np.r_[
        by_column, model.p_pure_factor_, model.p_dense_, model.n_factors_used_, model.factor_inclusion_
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["simulation", "real"])
    parser.add_argument("names", nargs="*", default=factor_data.PAPER_SETS)
    parser.add_argument("--replicates", type=int, default=8)
    parser.add_argument("--splits", type=int, default=3)
    options = parser.parse_args()
    if options.study == "simulation":
        rows = (scenario(name, options.replicates) for name in SCENARIOS)
        title, method = "Simulation", "50 rows, 80 columns, and 3 factors fitted."
    else:
        rows = (real(name, options.splits) for name in options.names)
        title, method = "Real data", "Default settings. Errors are over the splits that converged."
    finished = []
    for row in rows:
        print(row, file=sys.stderr, flush=True)
        finished.append(row)
    print(Table(title, method, finished).markdown())


if __name__ == "__main__":
    main()
