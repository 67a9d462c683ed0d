"""The time of a tuned partial factor fit beside its peers and another release, and its memory.

    python -m benchmarks.speed.factor

Set RRJAX_BASELINE to the folder of another checkout, such as release 0.1.0, to time that too.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
from pathlib import Path

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV

from benchmarks.factor_data import load, split, ten_folds
from benchmarks.harness import Process, Table, installed, main, require_agreement, run_python, timed
from rrjax import PartialFactorRegressor
from rrjax.factor.scaling import find_scaling
from rrjax.factor.settings import factor_counts
from rrjax.reference.factor_ridge import tuned_predictions

COMPONENTS = 20
# A whole process, with no compilation cache. It fits and predicts once for each shape in its arguments.
FITS = """
import json, os, sys, time
checkout, shapes = sys.argv[1], json.loads(sys.argv[2])
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
sys.path.insert(0, checkout)
import numpy as np, rrjax
assert rrjax.__file__.startswith(checkout), f"rrjax was imported from {rrjax.__file__}"
results = []
for rows, columns in shapes:
    random = np.random.default_rng(0)
    factors = random.normal(size=(rows + 100, 5))
    X = factors @ random.normal(size=(5, columns)) + random.normal(size=(rows + 100, columns))
    y = factors.sum(axis=1) + 0.5 * random.normal(size=rows + 100)
    start = time.perf_counter()
    predictions = rrjax.PartialFactorRegressor().fit(X[:rows], y[:rows]).predict(X[rows:])
    results.append([time.perf_counter() - start, np.mean((predictions - y[rows:]) ** 2)])
print(json.dumps(results))
"""
HERE = str(Path(__file__).resolve().parents[2])
NEARBY = [(rows, 401) for rows in (45, 46, 47, 48)]
WARM_FITS = {(11, 145): 20, (480, 200): 3, (450, 1200): 2}


def fits(checkout: str, shapes: list[tuple[int, int]]) -> tuple[Process, np.ndarray]:
    """The process, and the seconds and test MSE of each fit."""
    process = run_python("-c", FITS, checkout, json.dumps(shapes))
    return process, np.array(json.loads(process.output))


def tuned_ikpls(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """ikpls's fast cross-validation, with the faster of its algorithms for wide data, then a refit."""
    from ikpls.fast_cross_validation.numpy import PLS as CrossValidated
    from ikpls.numpy import PLS

    def squared_error(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.mean((predicted - observed) ** 2, axis=(1, 2))

    options = {"algorithm": 1, "scale_X": False, "scale_Y": False}
    with contextlib.redirect_stdout(io.StringIO()):
        errors = CrossValidated(**options).cross_validate(
            X, y, COMPONENTS, np.arange(len(y)) % 10, squared_error, n_jobs=1, verbose=0
        )
    best = int(np.argmin(sum(errors.values()))) + 1
    model = PLS(**options)
    model.fit(X, y, best)
    return model.predict(new, best).ravel()


def speed() -> Table:
    X, y = load("gasoline")
    train, test = split(len(y), 0)
    scaling = find_scaling(X[train], y[train])
    X = scaling.apply(X)[:, scaling.reliability == 1]  # the reference has no guard
    seen, target, new, folds = X[train], y[train], X[test], ten_folds(len(train))

    grid = {"n_components": range(1, COMPONENTS + 1)}
    estimators = {
        "scikit-learn PLS": GridSearchCV(
            PLSRegression(scale=False), grid, scoring="neg_mean_squared_error", cv=folds
        ),
        "rrjax, default": PartialFactorRegressor(),
        "rrjax, adaptive=False": PartialFactorRegressor(adaptive=False, cv=folds),
        "scikit-learn RidgeCV": RidgeCV(X.shape[1] * np.logspace(-9, 3, 49)),
    }
    timings = {
        name: timed(lambda estimator=estimator: estimator.fit(seen, target).predict(new), repeats=7)
        for name, estimator in estimators.items()
    }
    counts, _ = factor_counts("average", *seen.shape)
    timings["NumPy reference"] = timed(lambda: tuned_predictions(seen, target, new, counts, folds), repeats=1)
    twins = {"NumPy reference": ("rrjax, adaptive=False", 1e-3)}  # rrjax tracks the mode's leading axes
    if installed("ikpls"):
        timings["ikpls"] = timed(lambda: tuned_ikpls(seen, target, new), repeats=7)
        twins["ikpls"] = "scikit-learn PLS", 1e-6
    for name, (twin, tolerance) in twins.items():
        require_agreement(name, np.abs(timings[name].result - timings[twin].result).max(), tolerance)

    rows = [
        {
            "Fit": name,
            "Milliseconds": 1000 * timing.seconds,
            "Times as fast as PLS": timings["scikit-learn PLS"].seconds / timing.seconds,
        }
        for name, timing in timings.items()
    ]
    method = (
        f"One tuned fit and its predictions on gasoline ({len(seen)} x {X.shape[1]} for training), warm. PLS "
        f"tries 1 to {COMPONENTS} components by 10-fold cross-validation, and RidgeCV 49 penalties by "
        "leave-one-out. rrjax tries 276 pairs of penalties for each of 4 factor models by 10-fold "
        "cross-validation. The NumPy reference does the work of adaptive=False with full "
        "decompositions, and gives its predictions to 0.001 octane."
    )
    return Table("Partial factor regression: a tuned fit", method, rows)


def by_size() -> Table:
    checkouts = {"rrjax": HERE}
    if baseline := os.environ.get("RRJAX_BASELINE"):
        checkouts["Baseline"] = str(Path(baseline).resolve())
    rows: dict[str, dict[str, float]] = {}
    for name, checkout in checkouts.items():
        process, results = fits(checkout, NEARBY)
        found = {"Four fits of 45 to 48 x 401, whole process": (process.seconds, results[:, 1].mean())}
        for (length, width), repeats in WARM_FITS.items():
            _, results = fits(checkout, [(length, width)] * (repeats + 1))
            found[f"{length} x {width:,}, warm"] = np.median(results[1:], axis=0)
        for job, (seconds, error) in found.items():
            rows.setdefault(job, {}).update({f"{name}, s": float(seconds), f"{name}, test MSE": float(error)})
    if baseline:
        for job, row in rows.items():
            # The two blends differ, so they need not agree. Speed must not come from a worse fit.
            require_agreement(job, row["rrjax, test MSE"] / row["Baseline, test MSE"] - 1, 0.05)
            row["Times as fast"] = row["Baseline, s"] / row["rrjax, s"]
    method = "The default fit and 100 predictions, on data with five factors, with no compilation cache."
    return Table(
        "Partial factor regression: by size", method, [{"Job": job} | row for job, row in rows.items()]
    )


def memory() -> Table:
    rows = []
    for shape in [(200, 50_000), (20_000, 200)]:
        process, ((_, error),) = fits(HERE, [shape])
        rows.append(
            {
                "Rows": shape[0],
                "Columns": shape[1],
                "Peak memory, GB": process.peak_gigabytes,
                "Seconds": process.seconds,
                "Test MSE": float(error),
            }
        )
    method = (
        "A whole process that makes data with five factors and a noise variance of 0.25, fits the default "
        "and predicts."
    )
    return Table("Partial factor regression: large data", method, rows)


def run() -> list[Table]:
    processes = [by_size(), memory()]  # first, because forking is unsafe once JAX has started its threads
    return [speed(), *processes]


if __name__ == "__main__":
    main(run)
