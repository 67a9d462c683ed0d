"""Data for the tests. Most share one shape, because each new shape compiles again."""

import numpy as np

ROWS, COLUMNS, NEW = 30, 40, 200


def factor_data(seed=0, rows=ROWS, columns=COLUMNS, new=NEW, noise=0.3):
    """Training X and y, then test X and y, from a three-factor model with one direct effect."""
    random = np.random.default_rng(seed)
    factors = random.normal(size=(rows + new, 3))
    own = random.normal(size=(rows + new, columns)) * random.uniform(0.3, 1, columns)
    X = factors @ random.normal(size=(3, columns)) + own
    y = 5 + factors @ [1, -1, 0.5] + 0.3 * own[:, 0] + noise * random.normal(size=rows + new)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def standardised(X, *others):
    return [(table - X.mean(axis=0)) / X.std(axis=0) for table in (X, *others)]


def interleaved_folds(rows, count=10):
    fold = np.arange(rows) % count
    return [(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in range(count)]
