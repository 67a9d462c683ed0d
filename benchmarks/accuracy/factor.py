"""Test error and interval coverage of the linear default, against the best peer on each data set.

    python -m benchmarks.accuracy.factor [FOLDER ...]

Each FOLDER holds further data sets as NAME/data.csv, with the response first. Those that peers.json does not
list are compared with the two ridges that run here.
"""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from benchmarks.factor_data import folders_from_arguments, load, recorded_peers, split
from benchmarks.harness import Table, main
from rrjax import PartialFactorRegressor, RrjaxWarning
from rrjax.factor.scaling import find_scaling

SPLITS = 40
VARIANTS = {
    "No reweighting": {"adaptive": False},
    "Seven counts": {"n_factors": (1, 2, 3, 5, 8, 12, 20), "adaptive": True},
}


def ridge(train: np.ndarray, y: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The recorded peers' ridge: leave-one-out over 49 penalties."""
    return RidgeCV(train.var(axis=0).sum() * np.logspace(-9, 3, 49)).fit(train, y).predict(test)


def variant(X: np.ndarray, y: np.ndarray, **options: object) -> PartialFactorRegressor:
    if "n_factors" in options:
        options["n_factors"] = [
            count for count in options["n_factors"] if count < min(len(X) - 1, X.shape[1])
        ]
    return PartialFactorRegressor(**options).fit(X, y)


def one_split(X: np.ndarray, y: np.ndarray, seed: int) -> pd.DataFrame:
    """Each fit's prediction of each test row, and whether the default's interval holds the response."""
    train, test = split(len(y), seed)
    with warnings.catch_warnings(action="ignore", category=RrjaxWarning):
        model = PartialFactorRegressor().fit(X[train], y[train])
        lower, upper = model.predict_interval(X[test])
        variants = {
            name: variant(X[train], y[train], **each).predict(X[test]) for name, each in VARIANTS.items()
        }
    scaling = find_scaling(X[train], y[train])
    guarded = scaling.apply(X) * scaling.reliability
    whitened = [guarded / np.sqrt(psi) for psi in model.model_.members.psi]
    return pd.DataFrame(
        {
            "rrjax": (lower + upper) / 2,
            **variants,
            "Raw ridge": ridge(X[train], y[train], X[test]),
            "Guarded ridge": ridge(guarded[train], y[train], guarded[test]),
            "Whitened ridge": np.mean([ridge(Z[train], y[train], Z[test]) for Z in whitened], axis=0),
            "observed": y[test],
            "covered": (lower <= y[test]) & (y[test] <= upper),
        }
    )


def run(folders: dict[str, Path]) -> list[Table]:
    rows, ratios = [], ["rrjax", *VARIANTS, "Guarded ridge", "Whitened ridge"]
    for name, folder in folders.items():
        X, y = load(name, folder)
        splits, peers = recorded_peers().get(name, (SPLITS, None))
        tested = pd.concat([one_split(X, y, seed) for seed in range(splits)])
        errors = (tested[[*ratios, "Raw ridge"]].sub(tested["observed"], axis=0) ** 2).mean()
        peers = peers or errors[["Raw ridge", "Guarded ridge"]].to_dict()
        best = min(peers, key=peers.__getitem__)
        fifths = np.array_split(tested.sort_values("rrjax")["covered"].to_numpy(), 5)
        rows.append(
            {
                "Data": name,
                "Size": f"{len(X)} x {X.shape[1]}",
                "Best peer": best,
                **(errors[ratios] / peers[best]),
                "Coverage": tested["covered"].mean(),
                "Lowest fifth": fifths[0].mean(),
                "Highest fifth": fifths[-1].mean(),
            }
        )
    table = pd.DataFrame(rows).select_dtypes("number")
    rows.append({"Data": "all", **table.mean(), **np.exp(np.log(table[ratios]).mean())})
    method = (
        "Mean test MSE divided by that of the best peer, and the coverage of 90% intervals: overall, and for "
        "the lowest and the highest predictions. The last row has geometric means of the ratios. Guarded "
        "ridge is RidgeCV on standardised columns with rrjax's guard; whitened ridge also divides by "
        "sqrt(psi), and averages over the numbers of factors."
    )
    return [Table("Partial factor regression: accuracy", method, rows)]


if __name__ == "__main__":
    main(lambda: run(folders_from_arguments(__doc__)))
