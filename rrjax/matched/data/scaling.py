"""The working scale, on which the priors act and themes are summed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rrjax.core.text import listed
from rrjax.errors import DataError

ROUNDING = 16 * np.finfo(float).eps  # relative differences below this are arithmetic, not data
SAME_SIZE = 1e-6  # binary columns keep their one size when stored in single precision


class SetLayout:
    """Reductions over the rows of each set."""

    def __init__(self, set_index: np.ndarray) -> None:
        self.set_index = set_index
        self.sizes = np.bincount(set_index)
        self._order = np.argsort(set_index, kind="stable")
        self._starts = np.cumsum(self.sizes) - self.sizes

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values[self._order], self._starts)

    def centre(self, values: np.ndarray) -> np.ndarray:
        """Deviations from each set's mean: exactly zero where a set's values are equal."""
        deviations = values - values[self._order[self._starts]][self.set_index]
        deviations -= (self.reduce(np.add, deviations).T / self.sizes).T[self.set_index]
        return deviations


def centre_and_scale(
    x: np.ndarray, layout: SetLayout, names: Sequence[str], weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Columns centred within sets, and each one's working unit.

    That unit is the size of the within-set differences where they all have one size, and otherwise twice the
    pooled within-set standard deviation.
    """
    low, high = layout.reduce(np.minimum, x), layout.reduce(np.maximum, x)
    noise = ROUNDING * np.maximum(np.abs(low), np.abs(high))
    spans = np.where(high - low > noise, high - low, 0)
    largest = spans.max(axis=0)
    if constant := [name for name, span in zip(names, largest, strict=True) if span == 0]:
        raise DataError(
            f"Column {listed(constant)} does not vary within sets, so the matching has already removed its "
            "effect and none can be estimated. Leave it out, or use its interaction with an exposure."
        )
    rows = layout.set_index
    slack = noise + SAME_SIZE * largest
    binary = ((spans == 0) | (largest - spans <= slack)).all(axis=0)
    for column in np.flatnonzero(binary):
        from_an_end = np.minimum(x[:, column] - low[rows, column], high[rows, column] - x[:, column])
        binary[column] = (from_an_end <= slack[rows, column]).all()

    centred = layout.centre(x)
    centred *= (spans > 0)[rows]
    weight = np.ones(len(low)) if weight is None else weight
    relative = centred / largest  # squares of the raw values could overflow
    variance = np.einsum("r,rt,rt->t", weight[rows], relative, relative) / (weight @ (layout.sizes - 1))
    return centred, largest * np.where(binary, 1, 2 * np.sqrt(variance))


def control_medians(x: np.ndarray, case: np.ndarray, row_weight: np.ndarray | None) -> np.ndarray:
    """The value above which each column counts as exposed. A two-valued column keeps its two values."""
    weight = np.ones(len(x))[~case] if row_weight is None else row_weight[~case]

    def lower_median(values: np.ndarray) -> np.ndarray:
        return np.quantile(values, 0.5, axis=0, weights=weight, method="inverted_cdf")

    low, high = x.min(axis=0), x.max(axis=0)
    two_valued = ((x == low) | (x == high)).all(axis=0)
    return np.where(two_valued, low, (lower_median(x[~case]) - lower_median(-x[~case])) / 2)
