"""The time of a tuned partial factor fit beside its peers, and its memory on wide and on tall data."""

from __future__ import annotations

import contextlib
import io

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV

from benchmarks.factor_data import load, split, ten_folds
from benchmarks.harness import Table, installed, main, require_agreement, run_python, timed
from rrjax import PartialFactorRegressor
from rrjax.factor.scaling import find_scaling
from rrjax.factor.settings import AVERAGED_COUNTS
from rrjax.reference.factor_ridge import tuned_predictions

COMPONENTS = 20
LARGE_FIT = """
import sys, numpy as np, rrjax
rows, columns = map(int, sys.argv[1:])
random = np.random.default_rng(0)
factors = random.normal(size=(rows + 100, 5))
X = factors @ random.normal(size=(5, columns)) + random.normal(size=(rows + 100, columns))
y = factors.sum(axis=1) + 0.5 * random.normal(size=rows + 100)
print(rrjax.PartialFactorRegressor().fit(X[:rows], y[:rows]).score(X[rows:], y[rows:]))
"""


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
    timings["NumPy reference"] = timed(
        lambda: tuned_predictions(seen, target, new, AVERAGED_COUNTS, folds), repeats=1
    )
    twins = {"NumPy reference": "rrjax, adaptive=False"}
    if installed("ikpls"):
        timings["ikpls"] = timed(lambda: tuned_ikpls(seen, target, new), repeats=7)
        twins["ikpls"] = "scikit-learn PLS"
    for name, twin in twins.items():
        require_agreement(name, np.abs(timings[name].result - timings[twin].result).max(), 1e-6)

    rows = [
        {
            "Fit": name,
            "Milliseconds": 1000 * timing.seconds,
            "Times as fast as PLS": timings["scikit-learn PLS"].seconds / timing.seconds,
            "Compiling, s": timing.compile_seconds if name.startswith("rrjax") else None,
        }
        for name, timing in timings.items()
    ]
    method = (
        f"One tuned fit and its predictions on gasoline ({len(seen)} x {X.shape[1]} for training), warm. PLS "
        f"tries 1 to {COMPONENTS} components by 10-fold cross-validation, and RidgeCV 49 penalties by "
        "leave-one-out. rrjax tries 276 pairs of penalties for each of 7 factor models by 10-fold "
        "cross-validation. The NumPy reference does the work of adaptive=False and gives its predictions."
    )
    return Table("Partial factor regression: a tuned fit", method, rows)


def memory() -> Table:
    rows = []
    for shape in [(200, 50_000), (20_000, 200)]:
        process = run_python("-c", LARGE_FIT, *map(str, shape))
        rows.append(
            {
                "Rows": shape[0],
                "Columns": shape[1],
                "Peak memory, GB": process.peak_gigabytes,
                "Seconds": process.seconds,
                "Test R2": float(process.output),
            }
        )
    method = "A whole process that makes data with five factors, compiles, fits the default and predicts."
    return Table("Partial factor regression: large data", method, rows)


def run() -> list[Table]:
    large = memory()  # first, because forking is unsafe once JAX has started its threads
    return [speed(), large]


if __name__ == "__main__":
    main(run)
