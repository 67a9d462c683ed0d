"""Within-set probabilities for new sets."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.matched.data.assembly import Recipe
from rrjax.matched.data.columns import Names, Table
from rrjax.matched.data.new_rows import read_new_rows

CELLS_AT_ONCE = 2**22


def within_set_probabilities(
    recipe: Recipe, scale: np.ndarray, draws: np.ndarray, frame: Table | np.ndarray, strata: Names | ArrayLike
) -> pd.Series:
    """Each row's chance of being its set's one case, averaged over `draws` of the working coefficients."""
    x, offset, layout, usable, labels = read_new_rows(recipe, scale, frame, strata)
    probability = np.full(len(labels), np.nan)
    if usable.any():
        total, step = np.zeros(len(x)), max(CELLS_AT_ONCE // len(x), 1)
        for start in range(0, len(draws), step):
            predictor = x @ draws[start : start + step].T + offset[:, None]
            odds = np.exp(predictor - layout.spread(layout.reduce(np.maximum, predictor)))
            total += (odds / layout.spread(layout.reduce(np.add, odds))).sum(axis=1)
        probability[usable] = total / len(draws)
    return pd.Series(probability, labels, name="probability")
