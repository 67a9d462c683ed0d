"""The classifier's log loss, accuracy and calibration, beside PLS-DA and penalised logistic regression.

    python -m benchmarks.accuracy.factor_classes

Three data sets are scikit-learn's. The others are the regression sets, with the response cut at its median or
its terciles.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split

from benchmarks.factor_data import load
from benchmarks.harness import Table, main
from rrjax import PartialFactorClassifier, RrjaxWarning
from rrjax.factor.scaling import find_scaling

SPLITS, COMPONENTS = 5, 15
CUT = {"nutrimouse": 2, "gasoline": 2, "multidrug": 2, "pac": 2, "meats": 3}
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def data_sets() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name, classes in CUT.items():
        X, y = load(name)
        X, first = np.unique(X, axis=0, return_index=True)  # a repeated row would leak into the test set
        yield name, X, pd.qcut(y[first], classes, labels=False)
    yield "breast cancer", *datasets.load_breast_cancer(return_X_y=True)
    yield "wine", *datasets.load_wine(return_X_y=True)
    yield "digits", *(part[:300] for part in datasets.load_digits(return_X_y=True))


def pls_da(Z: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """PLS on the indicators. It gets rrjax's calibration, whose log loss also chooses the components."""
    Y, most = np.eye(y.max() + 1)[y], min(COMPONENTS, Z.shape[1])

    def path(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
        fit = PLSRegression(most, scale=False).fit(Z[train], Y[train])
        return (fit.transform(rows).T[..., None] * fit.y_loadings_.T[:, None]).cumsum(axis=0) + Y[train].mean(
            axis=0
        )

    held_out = np.zeros((most, *Y.shape))
    for train, test in FOLDS.split(Z, y):
        held_out[:, test] = path(train, Z[test])
    fits = [LogisticRegression(max_iter=1000).fit(scores, y, np.full(len(y), 20)) for scores in held_out]
    best = np.argmin(
        [log_loss(y, fit.predict_proba(scores)) for fit, scores in zip(fits, held_out, strict=True)]
    )
    return fits[best].predict_proba(path(np.arange(len(y)), new)[best])


def logistic(Z: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A ridge penalty, chosen among 13 by log loss. Turning to the principal axes changes only the time."""
    axes = np.linalg.svd(Z, full_matrices=False)[2].T
    # From 1.10 scikit-learn has alpha for 1 / C, and this grid is its own inverse.
    grid = {"alpha" if "alpha" in LogisticRegression().get_params() else "C": np.logspace(-4, 4, 13)}
    search = GridSearchCV(LogisticRegression(solver="newton-cg"), grid, scoring="neg_log_loss", cv=FOLDS)
    return search.fit(Z @ axes, y).predict_proba(new @ axes)


def one_split(X: np.ndarray, y: np.ndarray, seed: int) -> dict[tuple[str, str], float]:
    X, new, y, observed = train_test_split(X, y, random_state=seed, stratify=y)
    scaling = find_scaling(X, y.astype(float))
    Z, Z_new = (scaling.apply(rows) * scaling.reliability for rows in (X, new))
    with warnings.catch_warnings(action="ignore", category=RrjaxWarning):
        ours = PartialFactorClassifier().fit(X, y).predict_proba(new)
    scores = {}
    for name, found in {
        "rrjax": ours,
        "PLS-DA": pls_da(Z, y, Z_new),
        "logistic": logistic(Z, y, Z_new),
    }.items():
        scores["Log loss", name] = log_loss(observed, found)
        scores["Accuracy", name] = np.mean(found.argmax(axis=1) == observed)
    return scores | {("Confidence", "rrjax"): ours.max(axis=1).mean()}


def run() -> list[Table]:
    rows = {}
    for name, X, y in data_sets():
        label = f"{name}, {len(X)} x {X.shape[1]}, {y.max() + 1} classes"
        rows[label] = pd.DataFrame([one_split(X, y, seed) for seed in range(SPLITS)]).mean()
    table = pd.DataFrame(rows).T
    table = table[sorted(table, key=lambda column: ["Log loss", "Accuracy", "Confidence"].index(column[0]))]
    table.columns, table.loc["mean"] = [", ".join(column) for column in table], table.mean().to_numpy()
    method = (
        f"Means over {SPLITS} stratified splits, with 75% for training. Confidence is the probability of the "
        "predicted class, which equals the accuracy if the probabilities are calibrated. The peers work on "
        "standardised columns with rrjax's guard, and are tuned by 5-fold cross-validation."
    )
    return [
        Table("Partial factor classification", method, table.reset_index(names="Data").to_dict("records"))
    ]


if __name__ == "__main__":
    main(run)
