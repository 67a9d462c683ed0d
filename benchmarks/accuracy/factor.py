"""Test error and interval coverage of the default fit, against the best of seven peers on each data set.

    python -m benchmarks.accuracy.factor [FOLDER]

FOLDER holds further data sets as NAME/data.csv, with the response first. Those that peers.json does not
list are compared with the two ridges that run here.
"""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV

from benchmarks.factor_data import FOLDER, INCLUDED_SETS, load, recorded_peers, split
from benchmarks.harness import Table, main
from rrjax import PartialFactorRegressor, RrjaxWarning
from rrjax.factor.scaling import find_scaling

SPLITS = 40


def ridge(train: np.ndarray, y: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The recorded peers' ridge: leave-one-out over 49 penalties."""
    return RidgeCV(train.var(axis=0).sum() * np.logspace(-9, 3, 49)).fit(train, y).predict(test)


def one_split(X: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    train, test = split(len(y), seed)
    with warnings.catch_warnings(action="ignore", category=RrjaxWarning):
        model = PartialFactorRegressor().fit(X[train], y[train])
        lower, upper = model.predict_interval(X[test])
    scaling = find_scaling(X[train], y[train])
    guarded = scaling.apply(X) * scaling.reliability
    whitened = [guarded / np.sqrt(psi) for psi in model.model_.members.psi]
    predictions = {
        "rrjax": (lower + upper) / 2,
        "raw": ridge(X[train], y[train], X[test]),
        "guarded": ridge(guarded[train], y[train], guarded[test]),
        "whitened": np.mean([ridge(Z[train], y[train], Z[test]) for Z in whitened], axis=0),
    }
    scores = {name: np.mean((prediction - y[test]) ** 2) for name, prediction in predictions.items()}
    return scores | {"coverage": np.mean((lower <= y[test]) & (y[test] <= upper))}


def run(more: Path | None = None) -> list[Table]:
    folders = dict.fromkeys(INCLUDED_SETS, FOLDER)
    for path in sorted(more.glob("*/data.csv")) if more else []:
        folders.setdefault(path.parent.name, path.parents[1])
    rows = []
    for name, folder in folders.items():
        X, y = load(name, folder)
        splits = [one_split(X, y, seed) for seed in range(SPLITS)]
        mean = {key: float(np.mean([scores[key] for scores in splits])) for key in splits[0]}
        peers = recorded_peers().get(name, {"ridge_raw": mean["raw"], "guarded ridge": mean["guarded"]})
        best = min(peers, key=peers.__getitem__)
        rows.append(
            {
                "Data": name,
                "Size": f"{len(X)} x {X.shape[1]}",
                "Best peer": best,
                "rrjax": mean["rrjax"] / peers[best],
                "Guarded ridge": mean["guarded"] / peers[best],
                "Whitened ridge": mean["whitened"] / peers[best],
                "Coverage": mean["coverage"],
            }
        )
    ratios = ["rrjax", "Guarded ridge", "Whitened ridge"]
    overall = {key: float(np.exp(np.mean([np.log(row[key]) for row in rows]))) for key in ratios}
    rows.append({"Data": "all", **overall, "Coverage": float(np.mean([row["Coverage"] for row in rows]))})
    method = (
        f"Mean test MSE over {SPLITS} splits, divided by that of the best peer, and the coverage of 90% "
        "intervals. The last row has geometric means of the ratios. Guarded ridge is RidgeCV on standardised "
        "columns with rrjax's guard; whitened ridge also divides by sqrt(psi), and averages over the numbers "
        "of factors."
    )
    return [Table("Partial factor regression: accuracy", method, rows)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    further = parser.parse_args().folder
    if further and not further.is_dir():
        parser.error(f"{further} is not a folder")
    main(lambda: run(further))
