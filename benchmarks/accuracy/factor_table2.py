"""The partial factor paper's Table 2: test error on its five data sets, over many splits where it had one.

python -m benchmarks.accuracy.factor_table2 [--splits 30]
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoLarsCV, RidgeCV
from sklearn.preprocessing import StandardScaler

from benchmarks.factor_data import PAPER_SETS, load, split, ten_folds
from benchmarks.harness import Table, main
from rrjax import PartialFactorRegressor, RrjaxWarning

PAPER = {
    "nutrimouse": (435.0, 418.7, 448.3, 502.3, 454.2),
    "cereal": (44.4, 49.5, 51.2, 69.0, 54.3),
    "yarn": (0.16, 0.47, 0.47, 0.39, 0.58),
    "gasoline": (0.68, 0.79, 0.86, 1.04, 0.80),
    "multidrug": (167.6, 158.8, 159.9, 198.1, 167.8),
}
METHODS = ("PFR", "Ridge", "PLS", "LARS", "PCR")


def pls_steps(X: np.ndarray, y: np.ndarray, new: np.ndarray, most: int) -> np.ndarray:
    """What each further component adds to the predictions."""
    fit = PLSRegression(most, scale=False).fit(X, y)
    return fit.transform(new) * fit.y_loadings_[0]


def pcr_steps(X: np.ndarray, y: np.ndarray, new: np.ndarray, most: int) -> np.ndarray:
    fit = PCA(most, svd_solver="full").fit(X)
    return fit.transform(new) * (y @ fit.transform(X)) / fit.singular_values_**2


def tuned_components(steps: Callable, X: np.ndarray, y: np.ndarray, new: np.ndarray, most: int) -> np.ndarray:
    """Predictions with the number of components, from 0 to `most`, that cross-validates best."""
    folds = ten_folds(len(y))
    most = min(most, *(len(train) - 1 for train, _ in folds))

    def path(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
        added = np.pad(steps(X[train], y[train], rows, most), ((0, 0), (1, 0)))
        return y[train].mean() + added.cumsum(axis=1)

    errors = sum(np.sum((path(train, X[test]) - y[test, None]) ** 2, axis=0) for train, test in folds)
    return path(np.arange(len(y)), new)[:, np.argmin(errors)]


def squared_errors(X: np.ndarray, y: np.ndarray, seed: int) -> list[float]:
    train, test = split(len(y), seed)
    X = StandardScaler().fit(X[train]).transform(X)
    seen, target, new, folds = X[train], y[train], X[test], ten_folds(len(train))
    paper = PartialFactorRegressor("90%", estimate="gibbs", cv=folds, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        lars = LassoLarsCV(cv=folds, precompute=False).fit(seen, target)
    with warnings.catch_warnings(action="ignore", category=RrjaxWarning):
        paper.fit(seen, target, unlabelled=new)
    predictions = [
        paper.predict(new),
        RidgeCV(X.shape[1] * np.logspace(-9, 3, 49)).fit(seen, target).predict(new),
        tuned_components(pls_steps, seen, target, new, 20),
        lars.predict(new),
        tuned_components(pcr_steps, seen, target, new, 60),
    ]
    return [np.sum((prediction - y[test]) ** 2) for prediction in predictions]


def run(splits: int = 30) -> list[Table]:
    rows = []
    for name in PAPER_SETS:
        X, y = load(name)
        errors = np.mean([squared_errors(X, y, seed) for seed in range(splits)], axis=0)
        cells = (f"{error:.3g} ({printed:.3g})" for error, printed in zip(errors, PAPER[name], strict=True))
        rows.append({"Data": name, **dict(zip(METHODS, cells, strict=True))})
    method = (
        f"Mean sum of squared test errors over {splits} splits, with the paper's figure in brackets. PFR is "
        "the paper's recipe: Gibbs sampling, the 90% rule, and the test rows as unlabelled rows. The peers "
        "are scikit-learn's, on standardised columns."
    )
    return [Table("Partial factor regression: the paper's Table 2", method, rows)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=30)
    main(lambda: run(parser.parse_args().splits))
