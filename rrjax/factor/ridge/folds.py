"""Cross-validation folds as arrays of one shape, so that they can be mapped over."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from rrjax.core.checks import whole_number
from rrjax.errors import DataError, SettingsError

Splits = Iterable[tuple[ArrayLike, ArrayLike]]  # the training rows and the test rows of each fold

MAX_FOLDS = 1_000


class Folds(NamedTuple):
    """Each fold's training rows as a mask, and its held-out rows padded to the largest fold."""

    train: Bool[Array, "folds rows"]
    held: Int[Array, "folds size"]
    real: Bool[Array, "folds size"]  # False where `held` is padding


def make_folds(
    cv: int | Splits, groups: ArrayLike | None, rows: int, key: PRNGKeyArray | None
) -> tuple[Folds, bool]:
    """Build folds from a count, or from (train, test) pairs of row numbers.

    The flag says whether every fold trains on all the rows that it does not hold out.
    """
    if isinstance(cv, Iterable):
        if groups is not None:
            raise SettingsError("groups has no effect when cv lists the folds. Pass one or the other.")
        return _pack(_checked_pairs(cv, rows), rows)
    count = whole_number("cv", cv, 2, MAX_FOLDS)
    labels = np.arange(rows) % count if groups is None else _deal_groups(groups, count, rows)
    pairs = [(np.flatnonzero(labels != fold), np.flatnonzero(labels == fold)) for fold in np.unique(labels)]
    folds, _ = _pack(pairs, rows)
    if groups is None and key is not None:
        order = jax.random.permutation(key, rows)
        folds = Folds(jnp.asarray(folds.train)[:, jnp.argsort(order)], order[folds.held], folds.real)
    return folds, True


def _deal_groups(groups: ArrayLike, count: int, rows: int) -> np.ndarray:
    """A fold for each row. Groups go, largest first, to the fold that has fewest rows."""
    if isinstance(groups, jax.core.Tracer):
        raise SettingsError("groups sets array shapes, so under jit or vmap it must be a NumPy array.")
    if np.shape(groups) != (rows,):
        raise DataError(f"groups has shape {np.shape(groups)}. Give one label for each of the {rows} rows.")
    codes, names = pd.factorize(np.asarray(groups, dtype=object))
    if (codes < 0).any():
        raise DataError(f"groups is missing in row {codes.argmin()}, counting from 0. Label every row.")
    if len(names) < 2:
        raise DataError(f"Every row is in group {names[0]!r}. Cross-validation needs at least 2 groups.")
    sizes, filled, fold_of = np.bincount(codes), np.zeros(count), np.zeros(len(names), int)
    for group in np.argsort(-sizes, kind="stable"):
        fold_of[group] = filled.argmin()
        filled[fold_of[group]] += sizes[group]
    return fold_of[codes]


def _checked_pairs(cv: Splits, rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    everything = np.arange(rows)
    try:
        pairs = [(everything[np.asarray(train)], everything[np.asarray(test)]) for train, test in cv]
    except (TypeError, ValueError, IndexError) as error:
        raise SettingsError(
            f"cv must be a number of folds, or (train, test) pairs of row numbers below {rows}: {error}"
        ) from error
    if not 1 <= len(pairs) <= MAX_FOLDS:
        raise SettingsError(f"cv has {len(pairs):,} folds. Use between 1 and {MAX_FOLDS:,}.")
    for fold, (train, test) in enumerate(pairs):
        if not (train.ndim and train.size and test.ndim and test.size) or np.isin(test, train).any():
            raise SettingsError(f"Fold {fold} of cv needs training rows and test rows, with none in both.")
    return pairs


def _pack(pairs: list[tuple[np.ndarray, np.ndarray]], rows: int) -> tuple[Folds, bool]:
    size = max(len(test) for _, test in pairs)
    train = np.zeros((len(pairs), rows), bool)
    held, real = np.zeros((len(pairs), size), np.int32), np.zeros((len(pairs), size), bool)
    complementary = True
    for fold, (fitted, test) in enumerate(pairs):
        train[fold, fitted], held[fold, : len(test)], real[fold, : len(test)] = True, test, True
        complementary &= len(np.unique(test)) == len(test) == rows - int(train[fold].sum())
    return Folds(*map(jnp.asarray, (train, held, real))), complementary
