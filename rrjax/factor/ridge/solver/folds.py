"""Cross-validation folds as arrays of one shape, so that they can be mapped over."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from rrjax.core.checks import whole_number
from rrjax.errors import DataError, SettingsError
from rrjax.factor.arrays import namespace, permutation, put
from rrjax.factor.settings import is_traced

Splits = Iterable[tuple[ArrayLike, ArrayLike]]  # the training rows and the test rows of each fold

MAX_FOLDS = 1_000


class Folds(NamedTuple):
    """Each fold's training rows as a mask, and its held-out rows padded to the largest fold."""

    train: Bool[Array, "folds rows"]
    held: Int[Array, "folds size"]
    real: Bool[Array, "folds size"]  # False where `held` is padding, or is not to be scored

    def shuffled(self, key: PRNGKeyArray | None, samples: Int[Array, " rows"]) -> Folds:
        """Deal the rows again, for folds that hold each out once. A sample's scans get adjacent places."""
        xp, rows = namespace(samples), len(samples)
        places = self.held.ravel()[xp.argsort(~self.real.ravel(), stable=True)[:rows]]  # fold after fold
        drawn = places if key is None else permutation(key, rows)[places]
        row_at = drawn[xp.argsort(xp.argsort(drawn)[samples[drawn]], stable=True)][xp.argsort(places)]
        return Folds(self.train[:, xp.argsort(row_at)], row_at[self.held], self.real)

    def keeping_whole(self, samples: Int[Array, " rows"]) -> Folds:
        """Hold a sample out, with all its scans, wherever its representative is. Score it nowhere else."""
        xp, scored = namespace(self, samples), self._on_rows(1.0) > 0
        with_representative = xp.take_along_axis(scored, samples[self.held], axis=1)
        return Folds(self.train & self.train[:, samples], self.held, self.real & with_representative)

    def last_scoring(self) -> Int[Array, " rows"]:
        """For each row, the last fold that scores it, or -1."""
        xp = namespace(self)
        return self._on_rows(xp.arange(1, len(self.held) + 1)[:, None]).max(axis=0).astype(int) - 1

    def by_row(self, values: Float[Array, "folds size"]) -> Float[Array, " rows"]:
        """Each row's mean over the folds that score it, or NaN if none does."""
        xp, counts = namespace(self, values), self._on_rows(1.0).sum(axis=0)
        return xp.where(counts > 0, self._on_rows(values).sum(axis=0) / xp.maximum(counts, 1), xp.nan)

    def _on_rows(self, values: Array | float) -> Float[Array, "folds rows"]:
        """Put values where each fold's scored rows are, and zeros elsewhere."""
        xp, (folds, rows) = namespace(self, values), self.train.shape
        places = xp.arange(folds)[:, None], xp.where(self.real, self.held, rows)  # padding lands past the end
        return put(xp.zeros((folds, rows + 1)), places, xp.asarray(values, float))[:, :-1]


def make_folds(cv: int | Splits, groups: Int[np.ndarray, " rows"] | None, rows: int) -> Folds:
    """Folds from a count, or from (train, test) pairs of row numbers. They keep every group whole."""
    if isinstance(cv, Iterable):
        pairs = checked_pairs(cv, groups, rows)
    else:
        count = whole_number("cv", cv, 2, MAX_FOLDS)
        labels = np.arange(rows) % count if groups is None else _deal_groups(groups, count)
        pairs = [
            (np.flatnonzero(labels != fold), np.flatnonzero(labels == fold)) for fold in np.unique(labels)
        ]
    shape = len(pairs), max(len(test) for _, test in pairs)
    train, held, real = np.zeros((len(pairs), rows), bool), np.zeros(shape, int), np.zeros(shape, bool)
    for fold, (fitted, test) in enumerate(pairs):
        train[fold, fitted], held[fold, : len(test)], real[fold, : len(test)] = True, test, True
    return Folds._make((train, held, real))


def number_groups(groups: ArrayLike, rows: int) -> Int[np.ndarray, " rows"]:
    """The user's labels, checked, as numbers from 0."""
    if is_traced(groups):
        raise SettingsError("groups sets array shapes, so under jit or vmap it must be a NumPy array.")
    if np.shape(groups) != (rows,):
        raise DataError(f"groups has shape {np.shape(groups)}. Give one label for each of the {rows} rows.")
    codes, names = pd.factorize(np.asarray(groups, dtype=object))
    if (codes < 0).any():
        raise DataError(f"groups is missing in row {codes.argmin()}, counting from 0. Label every row.")
    if len(names) < 2:
        raise DataError(f"Every row is in group {names[0]!r}. Cross-validation needs at least 2 groups.")
    return codes


def _deal_groups(groups: np.ndarray, count: int) -> np.ndarray:
    """A fold for each row. Groups go, largest first, to the fold that has fewest rows."""
    sizes, filled = np.bincount(groups), np.zeros(count)
    fold_of = np.zeros_like(sizes)
    for group in np.argsort(-sizes, kind="stable"):
        fold_of[group] = filled.argmin()
        filled[fold_of[group]] += sizes[group]
    return fold_of[groups]


def checked_pairs(cv: Splits, groups: np.ndarray | None, rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    everything = np.arange(rows)
    try:
        pairs = [
            (everything[np.asarray(train)], np.unique(everything[np.asarray(test)])) for train, test in cv
        ]
    except (TypeError, ValueError, IndexError) as error:
        raise SettingsError(
            f"cv must be a number of folds, or (train, test) pairs of row numbers below {rows}: {error}"
        ) from error
    if not 1 <= len(pairs) <= MAX_FOLDS:
        raise SettingsError(f"cv has {len(pairs):,} folds. Use between 1 and {MAX_FOLDS:,}.")
    for fold, (train, test) in enumerate(pairs):
        if not (train.ndim and train.size and test.size) or np.isin(test, train).any():
            raise SettingsError(f"Fold {fold} of cv needs training rows and test rows, with none in both.")
        if groups is not None and np.isin(groups[test], groups[train]).any():
            raise SettingsError(
                f"Fold {fold} of cv trains and tests on rows of one group. With groups, give cv as a number "
                "of folds, or as a splitter that keeps groups whole, such as GroupKFold."
            )
    return pairs
