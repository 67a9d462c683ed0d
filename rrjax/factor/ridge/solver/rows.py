"""Weights and repeated rows, made into one thing: a row that is given twice is a row of weight 2."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rrjax.errors import DataError
from rrjax.factor.replicates import find_samples
from rrjax.factor.ridge.solver.folds import Splits, checked_pairs, number_groups
from rrjax.factor.settings import checked_weights

UNUSED, TRAINED, TESTED = range(3)


class Distinct(NamedTuple):
    """The rows that have a weight, with the exact copies of a sample merged."""

    kept: np.ndarray  # their numbers among the user's rows
    weights: np.ndarray
    place: np.ndarray  # for each of the user's rows, its place in `kept`, or -1 if it has no weight
    groups: np.ndarray | None
    cv: int | Splits

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        weights: ArrayLike | None,
        groups: ArrayLike | None,
        cv: int | Splits,
    ) -> Distinct:
        """Merge the rows, and restate the groups and the folds for those that are left."""
        weights = np.asarray(checked_weights(weights, len(X)))
        numbered = None if groups is None else number_groups(groups, len(X))
        used = np.flatnonzero(weights > 0)
        content = _label_copies(X, y, numbered, used)
        _, first, copy_of = np.unique(content, return_index=True, return_inverse=True)
        kept, place = used[np.sort(first)], np.full(len(X), -1)
        place[used] = np.argsort(np.argsort(first))[copy_of]
        if len(kept) < len(X) and isinstance(cv, Iterable):
            cv = _merged_folds(checked_pairs(cv, numbered, len(X)), place, np.argsort(first))
        merged = np.bincount(place[used], weights[used])
        return cls(kept, merged, place, None if numbered is None else numbered[kept], cv)

    def spread(self, values: np.ndarray, missing: float = np.nan) -> np.ndarray:
        """From a value for each kept row to one for each of the user's rows."""
        return np.concatenate([values, np.full((1, *values.shape[1:]), missing, values.dtype)])[self.place]


def _label_copies(X: np.ndarray, y: np.ndarray, groups: np.ndarray | None, used: np.ndarray) -> np.ndarray:
    """Labels for the used rows, which are equal for copies, and whose order depends on their values alone."""
    Y = y.reshape(len(y), -1)[used]
    if len(np.unique(Y[:, 0])) == len(used):
        return np.arange(len(used))
    table = np.column_stack([Y, X[used], np.zeros(len(used)) if groups is None else groups[used]])
    table = np.ascontiguousarray(np.where(np.isnan(table), np.inf, table + 0.0))  # -0.0 becomes 0.0
    labels = np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_inverse=True)[1]
    if labels.max() + 1 == len(used):
        return labels
    # Rows that discrete columns make identical by chance are separate samples, and stay apart.
    return labels * len(used) + find_samples(X[used], Y)


def _merged_folds(pairs: list[tuple[np.ndarray, np.ndarray]], place: np.ndarray, turn: np.ndarray) -> Splits:
    """A merged row has the roles of one of its copies. Where they differ, the rows take turns to choose."""
    roles = np.full((len(place), len(pairs)), UNUSED, np.int8)
    for fold, (train, test) in enumerate(pairs):
        roles[train, fold], roles[test, fold] = TRAINED, TESTED
    patterns, pattern = np.unique(roles[place >= 0], axis=0, return_inverse=True)
    row, pattern = np.unique([place[place >= 0], pattern.ravel()], axis=1)
    _, starts, counts = np.unique(row, return_index=True, return_counts=True)
    folds = [
        (np.flatnonzero(roles == TRAINED), np.flatnonzero(roles == TESTED))
        for roles in patterns[pattern[starts + turn % counts]].T
    ]
    folds = [(train, test) for train, test in folds if len(train) and len(test)]
    if not folds:
        raise DataError("No fold of cv has both training rows and test rows with a weight above zero.")
    return folds
