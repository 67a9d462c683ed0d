"""Test error and interval coverage of nonlinear=True, beside the linear default and kernel ridge.

    python -m benchmarks.accuracy.factor_nonlinear [FOLDER ...]

Each FOLDER holds further data sets as NAME/data.csv, with the response first.
"""

from __future__ import annotations

import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from benchmarks.factor_data import folders_from_arguments, load, split
from benchmarks.harness import Table, main
from rrjax import PartialFactorRegressor, RrjaxWarning
from rrjax.factor.scaling import find_scaling

SPLITS = 10
WIDTHS, LINEAR_WEIGHTS, PENALTIES = (0.1, 0.5, 3, 20, 100), (0, 0.1, 30), np.logspace(-10, 3, 40)


def kernel_ridge(Z: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A Gaussian plus a linear kernel, with an intercept. Leave-one-out chooses among 600 settings."""
    rows, everything = len(Z), np.vstack([Z, new])
    distances, linear = cdist(everything, Z, "sqeuclidean"), everything @ Z.T / (Z**2).sum(axis=1).mean()
    best, prediction, target = np.inf, np.zeros(len(new)), y - y.mean()
    for width, weight in product(WIDTHS, LINEAR_WEIGHTS):
        kernel = np.exp(-distances / np.median(distances[:rows]) / width) + weight * linear
        kernel -= kernel[:rows].mean(axis=0)
        kernel -= kernel.mean(axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(kernel[:rows])
        # One eigenvector is the intercept's. It stays out, since its penalty is 0.
        vectors -= vectors.mean(axis=0)
        inverse = 1 / (values.clip(0) + (1 + weight) * PENALTIES[:, None])
        duals = inverse * (target @ vectors) @ vectors.T
        errors = ((duals / (inverse @ vectors.T**2)) ** 2).mean(axis=1)
        if errors.min() < best:
            best, prediction = errors.min(), y.mean() + kernel[rows:] @ duals[errors.argmin()]
    return prediction


def one_split(X: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    train, test = split(len(y), seed)
    with warnings.catch_warnings(action="ignore", category=RrjaxWarning):
        start = time.process_time()
        model = PartialFactorRegressor(nonlinear=True).fit(X[train], y[train])
        seconds = time.process_time() - start
        lower, upper = model.predict_interval(X[test])
        linear = PartialFactorRegressor().fit(X[train], y[train]).predict(X[test])
    scaling = find_scaling(X[train], y[train])
    guarded = scaling.apply(X) * scaling.reliability
    predictions = {
        "linear": linear,
        "nonlinear=True": (lower + upper) / 2,
        "Kernel ridge": kernel_ridge(guarded[train], y[train], guarded[test]),
    }
    return {name: np.mean((prediction - y[test]) ** 2) for name, prediction in predictions.items()} | {
        "Curve's share": model.curve_share_,
        "Coverage": np.mean((lower <= y[test]) & (y[test] <= upper)),
        "Seconds": seconds,
    }


def run(folders: dict[str, Path]) -> list[Table]:
    rows, ratios = {}, ["nonlinear=True", "Kernel ridge"]
    for name, folder in folders.items():
        X, y = load(name, folder)
        rows[name] = pd.DataFrame([one_split(X, y, seed) for seed in range(SPLITS)]).mean()
    table = pd.DataFrame(rows).T
    table[ratios] = table[ratios].div(table.pop("linear"), axis=0)
    table.loc["all"] = {**table.mean(), **np.exp(np.log(table[ratios]).mean())}
    method = (
        f"Mean test MSE over {SPLITS} splits, divided by that of the linear default; the coverage of 90% "
        "intervals; and the processor time of one fit. The last row has geometric means of the ratios."
    )
    return [
        Table(
            "Partial factor regression: the nonlinear form",
            method,
            table.reset_index(names="Data").to_dict("records"),
        )
    ]


if __name__ == "__main__":
    main(lambda: run(folders_from_arguments(__doc__)))
