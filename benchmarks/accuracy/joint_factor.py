"""The full Bayesian model: what it finds in simulation, whether it converges on spectra, and how it predicts.

Run as `python -m benchmarks.accuracy.joint_factor simulation`, `... convergence [DATA SET ...]` or
`... prediction [DATA SET ...]`. Each takes minutes.
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import factor_data
from benchmarks.harness import Table
from benchmarks.joint_factor_data import DIRECT, simulate
from rrjax import BayesianPartialFactor, PartialFactorRegressor
from rrjax.errors import ConvergenceError, OutsideWarning

SCENARIOS: dict[str, dict[str, Any]] = {
    "1 of 3 factors": {"used": 1},
    "2 of 3 factors": {"used": 2},
    "3 of 3 factors": {"used": 3},
    "2 factors and 2 direct effects": {"used": 2, "direct": 1},
}
ROWS, NEW_ROWS = 50, 100
# Monte Carlo error then adds at most 1% of a fitted value's posterior variance to its squared error.
PREDICTION_TARGETS = {"ess": 100, "rhat": 1.05}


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


def convergence(name: str, folder: Path, seeds: int) -> dict[str, Any]:
    X, y = factor_data.load(name, folder)
    row, started = {"Data": name, "Rows x columns": f"{len(X)} x {X.shape[1]}"}, time.process_time()
    try:
        model = BayesianPartialFactor(progress=False).fit(X, y)
        seconds = time.process_time() - started
        others = [clone(model).set_params(random_state=seed).fit(X, y) for seed in range(1, seeds)]
    except ConvergenceError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return row | {"Sweeps of a chain": "did not converge"}
    gaps = [np.abs(probabilities(other) - probabilities(model)).max() for other in others]
    return row | {
        "Most own effects": model.max_direct_effects_,
        "Sweeps of a chain": model.n_sweeps_,
        "Least ESS": round(model.diagnostics_["ess"].min()),
        "Worst R-hat": f"{model.diagnostics_['rhat'].max():.3f}",
        "Processor seconds": round(seconds),
        "Pr(Λ = 0)": f"{model.p_pure_factor_:.2f}",
        "Pr(dense)": f"{model.p_dense_:.2f}",
        "Gap between seeds": f"{max(gaps):.3f}" if gaps else None,
    }


def probabilities(model: BayesianPartialFactor) -> np.ndarray:
    by_column = model.summary().filter(like="p_").to_numpy().ravel()
    return np.r_[
        by_column, model.p_pure_factor_, model.p_dense_, model.n_factors_used_, model.factor_inclusion_
    ]


def prediction(name: str, folder: Path, splits: int) -> dict[str, Any]:
    X, y = factor_data.load(name, folder)
    found = []
    for seed in range(splits):
        train, test = factor_data.split(len(y), seed)
        try:
            model = BayesianPartialFactor(progress=False, **PREDICTION_TARGETS).fit(X[train], y[train])
        except ConvergenceError as error:
            print(f"{name}, split {seed}: {error}", file=sys.stderr)
            continue
        models = [model, *(peer().fit(X[train], y[train]) for peer in (PartialFactorRegressor, tuned_ridge))]
        errors = [np.mean((each.predict(X[test]) - y[test]) ** 2) for each in models]
        intervals = [each.predict_interval(X[test]) for each in (model, reloaded(model))]
        found.append([*errors, *(np.mean((low < y[test]) & (y[test] < high)) for low, high in intervals)])
        print(f"{name}, split {seed}: {model.n_sweeps_:,} sweeps, {np.round(found[-1], 4)}", file=sys.stderr)
    row: dict[str, Any] = {"Data": name, "Converged": f"{len(found)} of {splits}"}
    if not found:
        return row
    bayes, regressor, ridge, covered, covered_loaded = np.mean(found, axis=0)
    return row | {
        "Test MSE": float(bayes),
        "`PartialFactorRegressor`": float(regressor),
        "Ridge": float(ridge),
        "90% intervals cover": f"{covered:.2f}",
        "After `load`": f"{covered_loaded:.2f}",
    }


def tuned_ridge() -> Pipeline:
    """Ridge on standardised columns, with its penalty chosen by leave-one-out error."""
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-7, 6, 53)))


def reloaded(model: BayesianPartialFactor) -> BayesianPartialFactor:
    with TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        return BayesianPartialFactor.load(Path(folder) / "model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["simulation", "convergence", "prediction"])
    parser.add_argument("names", nargs="*", default=["meats", *factor_data.PAPER_SETS])
    parser.add_argument("--folder", type=Path, default=factor_data.FOLDER, help="holds NAME/data.csv")
    parser.add_argument("--replicates", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--splits", type=int, default=10)
    options = parser.parse_args()
    warnings.simplefilter("ignore", OutsideWarning)
    if options.study == "simulation":
        rows = (scenario(name, options.replicates) for name in SCENARIOS)
        method = "50 rows, 80 columns, and 3 factors fitted."
    elif options.study == "convergence":
        rows = (convergence(name, options.folder, options.seeds) for name in options.names)
        method = "Default settings, and all rows. The time includes compiling."
    else:
        rows = (prediction(name, options.folder, options.splits) for name in options.names)
        method = f"Fits ask for {PREDICTION_TARGETS}. Errors are over the splits that converged."
    finished = []
    for row in rows:
        print(row, file=sys.stderr, flush=True)
        finished.append(row)
    print(Table(options.study.capitalize(), method, finished).markdown())


if __name__ == "__main__":
    main()
