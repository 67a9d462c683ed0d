"""Data for the tests. Most share one shape, because JAX compiles again for each."""

from pathlib import Path

import numpy as np
import pandas as pd

from rrjax.datasets import load_meats

ROWS, COLUMNS, NEW = 30, 40, 200
DIRECT = (3, 10)
REAL_DATA = Path(__file__).parents[2] / "benchmarks" / "data" / "prediction"


def factor_data(seed=0, rows=ROWS, columns=COLUMNS, new=NEW, noise=0.3):
    """Training X and y, then test X and y, from a three-factor model with one direct effect."""
    random = np.random.default_rng(seed)
    factors = random.normal(size=(rows + new, 3))
    own = random.normal(size=(rows + new, columns)) * random.uniform(0.3, 1, columns)
    X = factors @ random.normal(size=(3, columns)) + own
    y = 5 + factors @ [1, -1, 0.5] + 0.3 * own[:, 0] + noise * random.normal(size=rows + new)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def sparse_factor_data(seed, n=50, p=80, k=3, used=2, direct=0, share=0.4):
    """X, y, and which loadings are not zero. y uses `used` factors, and the `DIRECT` columns."""
    random = np.random.default_rng(seed)
    loads = random.normal(size=(k, p)) * (random.random((k, p)) < share)
    factors, own = random.normal(size=(n, k)), random.normal(size=(n, p))
    y = factors[:, :used].sum(1) + direct * own[:, DIRECT] @ [1, -1] + 0.5 * random.normal(size=n)
    return factors @ loads + 0.7 * own, y, loads != 0


def real_data(name):
    """X and y of a data set that the benchmarks keep, with its credit and licence."""
    table = load_meats() if name == "meats" else pd.read_csv(REAL_DATA / name / "data.csv")
    return table.to_numpy(float)[:, 1:], table.to_numpy(float)[:, 0]


def split(rows, seed):
    """Three quarters of the rows for training, and the rest for testing."""
    return np.split(np.random.default_rng(seed).permutation(rows), [int(0.75 * rows + 0.5)])


def standardised(X, *others):
    return [(table - X.mean(axis=0)) / X.std(axis=0) for table in (X, *others)]


def interleaved_folds(rows, count=10):
    fold = np.arange(rows) % count
    return [(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in range(count)]
