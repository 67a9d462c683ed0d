"""How often the regressor's warnings are right, and how much its saved file says about the training rows.

    python -m benchmarks.accuracy.diagnostics [FOLDER ...]

Each FOLDER holds further data sets as NAME/data.csv, with the response first. NAME/other.csv, if there is
one, has the same samples as a second instrument measured them, with no response.
"""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from benchmarks.factor_data import FOLDER, INCLUDED_SETS, load, split
from benchmarks.harness import Table, main
from rrjax import SNV, PartialFactorRegressor, RrjaxWarning

SPLITS = 10
COLUMNS = ["False alarms", "Blank", "Other instrument", "Shifted", "SNV"]
COLUMNS += ["False slips", "x 10", "/ 10", "Axes", "AUC"]
SPECTRA = {"cereal", "coal", "cookie", "gasoline", "meats", "peach", "soil", "yarn"}


def shifted(X: np.ndarray) -> np.ndarray:
    return np.hstack([X[:, 1:], X[:, -1:]])


def other_instrument(X: np.ndarray) -> np.ndarray:
    baseline = 0.5 * X.std(axis=0).mean() * np.sin(3 * np.linspace(-1, 1, X.shape[1]))
    return 1.03 * shifted(ndimage.gaussian_filter1d(X, 1.5, axis=1)) + baseline


def slips(model: PartialFactorRegressor) -> pd.Index:
    return model.suspect_responses().dropna(subset="likely").index


def one_split(X: np.ndarray, y: np.ndarray, seed: int, other: np.ndarray | None) -> dict[str, float]:
    train, test = split(len(y), seed)
    model, new = PartialFactorRegressor().fit(X[train], y[train]), X[test]
    foreign = {"False alarms": new, "Blank": np.zeros_like(new[:1])}
    if other is not None:
        foreign |= {
            "Other instrument": other[test],
            "Shifted": shifted(new),
            "SNV": SNV().fit_transform(new),
        }
    scores = {name: 100 * model.diagnose(rows)["outside"].mean() for name, rows in foreign.items()}
    scores["False slips"] = 100 * (len(slips(model)) > 0)
    for name, factor in {"x 10": 10, "/ 10": 0.1}.items():
        mistyped = y[train] * np.where(np.arange(len(train)) == 0, factor, 1)
        scores[name] = 100 * (0 in slips(PartialFactorRegressor().fit(X[train], mistyped)))
    is_new = np.isin(np.arange(len(y)), test)
    return scores | {
        "Axes": model.transform(new).shape[1],
        "AUC": roc_auc_score(is_new, model.diagnose(X)["q"]),
    }


def run(more: list[Path]) -> list[Table]:
    folders = dict.fromkeys(INCLUDED_SETS, FOLDER)
    for path in sorted(path for folder in more for path in folder.glob("*/data.csv")):
        folders.setdefault(path.parent.name, path.parents[1])
    means = {}
    for name, folder in folders.items():
        # A row that is in both halves would be neither new nor a training row.
        table = pd.DataFrame(np.column_stack(load(name, folder))).drop_duplicates()
        X, y = table.to_numpy()[:, :-1], table.to_numpy()[:, -1]
        other = other_instrument(X) if name in SPECTRA else None
        if (measured := folder / name / "other.csv").exists():
            other = pd.read_csv(measured).to_numpy()[table.index]
        with warnings.catch_warnings(action="ignore", category=RrjaxWarning):
            splits = [one_split(X, y, seed, other) for seed in range(SPLITS)]
        means[f"{name}, {len(table)} x {table.shape[1] - 1}"] = pd.DataFrame(splits).mean()
    results = pd.DataFrame(means).T
    results = results[COLUMNS]
    results.loc["mean"] = results.mean()
    digits = dict.fromkeys(results, 0) | {"False alarms": 1, "AUC": 2}
    rows = [
        {"Data": name} | {key: f"{value:.{digits[key]}f}" for key, value in row.dropna().items()}
        for name, row in results.iterrows()
    ]
    method = f"Percentages over {SPLITS} splits. docs/methods/diagnostics.md explains the columns."
    return [Table("Partial factor regression: diagnostics", method, rows)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    further = parser.parse_args().folders
    if absent := [folder for folder in further if not folder.is_dir()]:
        parser.error(f"{absent[0]} is not a folder")
    main(lambda: run(further))
