"""What a fit says of new rows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.matched.data.assembly import Recipe
from rrjax.matched.data.columns import Names, Table
from rrjax.matched.data.kinds.words import COHORT, UNMATCHED
from rrjax.matched.data.new_rows import read_new_rows
from rrjax.matched.likelihood.unmatched import INTERCEPT
from rrjax.matched.results.codebook import Codebook

CELLS_AT_ONCE = 2**22


def predict(
    recipe: Recipe, book: Codebook, draws: np.ndarray, frame: Table | np.ndarray, strata: Names | ArrayLike
) -> pd.Series:
    """What `Fit.predict` describes. `draws` has the working coefficients on its last axis."""
    x, offset, layout, usable, labels = read_new_rows(recipe, book.scale, frame, strata, book.origin)
    draws, found = draws.reshape(-1, draws.shape[-1]), np.full(len(labels), np.nan)
    if book.kind == COHORT:
        found[usable] = np.exp(x @ draws.mean(axis=0) + offset)
        return pd.Series(found, labels, name="relative_hazard")

    def within_sets(predictor: np.ndarray) -> np.ndarray:
        odds = np.exp(predictor - layout.spread(layout.reduce(np.maximum, predictor)))
        return odds / layout.spread(layout.reduce(np.add, odds))

    chances: Callable[[np.ndarray], np.ndarray] = within_sets
    if book.kind == UNMATCHED:
        from scipy.special import expit

        x, chances = np.column_stack([x, np.full(len(x), INTERCEPT)]), expit
    if usable.any():
        step = max(CELLS_AT_ONCE // len(x), 1)
        parts = np.split(draws, range(step, len(draws), step))
        found[usable] = sum(chances(x @ part.T + offset[:, None]).sum(axis=1) for part in parts) / len(draws)
    return pd.Series(found, labels, name="probability")
