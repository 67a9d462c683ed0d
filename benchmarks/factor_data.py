"""The regression data sets, their splits, and the errors of seven peers on those splits."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

from rrjax.datasets import load_meats

FOLDER = Path(__file__).parent / "data" / "prediction"
PAPER_SETS = ("nutrimouse", "cereal", "yarn", "gasoline", "multidrug")
INCLUDED_SETS = (*PAPER_SETS, "meats", "pac")


def load(name: str, folder: Path = FOLDER) -> tuple[np.ndarray, np.ndarray]:
    """X and y from `folder/name/data.csv`, whose first column is the response."""
    frame = load_meats() if name == "meats" else pd.read_csv(folder / name / "data.csv")
    values = frame.to_numpy(float)
    return values[:, 1:], values[:, 0]


def split(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Three quarters of the rows for training, and the rest for testing."""
    order = np.random.default_rng(seed).permutation(rows)
    cut = int(0.75 * rows + 0.5)
    return order[:cut], order[cut:]


def ten_folds(rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The peers' folds: row i is in fold i % 10."""
    fold = np.arange(rows) % 10
    return [(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in np.unique(fold)]


def recorded_peers() -> dict[str, tuple[int, dict[str, float]]]:
    """By data set, a number of splits and each peer's mean test MSE on them. peers.json has the settings."""
    recorded = json.loads((FOLDER / "peers.json").read_text(encoding="utf-8"))
    usual = recorded["splits"]["n_splits"]
    return {
        name: (entry.get("n_splits", usual), entry["mean_mse"])
        for name, entry in recorded["datasets"].items()
    }


def folders_from_arguments(description: str | None) -> dict[str, Path]:
    """The folder of each data set: those included, then any NAME/data.csv in the command's arguments."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folders", nargs="*", type=Path)
    found = dict.fromkeys(INCLUDED_SETS, FOLDER)
    for folder in parser.parse_args().folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
        for path in sorted(folder.glob("*/data.csv")):
            found.setdefault(path.parent.name, folder)
    return found
