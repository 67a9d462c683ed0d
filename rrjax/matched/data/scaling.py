"""The working scale, on which the priors act and themes are summed. NumPy and JAX both run `within_sets`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar, cast

import numpy as np

if TYPE_CHECKING:
    import jax

Numbers = TypeVar("Numbers", np.ndarray, "jax.Array")

ROUNDING = 16 * float(np.finfo(float).eps)  # relative differences below this are arithmetic, not data
SAME_SIZE = 1e-6  # binary columns keep their one size when stored in single precision


class SetLayout:
    """Reductions over the rows of each set. `set_index` numbers the sets from 0.

    `copies` says how many people each row stands for in `within_sets`, if that differs within a set.
    """

    def __init__(self, set_index: np.ndarray, copies: np.ndarray | None = None) -> None:
        self.set_index, self.copies = set_index, copies
        self.sizes = np.bincount(set_index)
        in_order = (np.diff(set_index) >= 0).all()
        self._order = slice(None) if in_order else np.argsort(set_index, kind="stable")
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._regular = in_order and len(set_index) > 0 and (self.sizes == self.sizes[0]).all()

    def reduce(self, operation: np.ufunc, values: Numbers) -> Numbers:
        """One value for each set. A JAX array must hold sets of one size, one after another."""
        if self._regular:
            same_operation = getattr(values.__array_namespace__(), operation.__name__)
            return same_operation.reduce(values.reshape(len(self.sizes), -1, *values.shape[1:]), axis=1)
        return cast(Numbers, operation.reduceat(values[self._order], self._starts))

    def spread(self, by_set: Numbers) -> Numbers:
        """Each set's value, on each of its rows."""
        return by_set.repeat(int(self.sizes[0]), axis=0) if self._regular else by_set[self.set_index]

    def centre(self, values: Numbers) -> Numbers:
        """Deviations from each set's mean: exactly zero where a set's values are equal."""
        shifted = values - self.spread(self.reduce(np.minimum, values))
        return shifted - self.spread((self.reduce(np.add, shifted).T / self.sizes).T)


class Spread(NamedTuple, Generic[Numbers]):
    """How columns vary within sets."""

    centred: Numbers  # zero in a set whose values differ only by rounding
    spans: Numbers  # of each set, from its lowest value to its highest
    unit: Numbers  # zero for a column that does not vary


def within_sets(
    x: Numbers, layout: SetLayout, set_weight: np.ndarray | None = None, aside: Numbers | None = None
) -> Spread[Numbers]:
    """Columns centred within sets, and their plain unit.

    That unit is the size of the within-set differences where they all have one size, and otherwise twice the
    pooled within-set standard deviation. The values that `aside` marks count as if they were not there.
    """
    xp = x.__array_namespace__()

    def repeated(values: Numbers) -> Numbers:
        return values if layout.copies is None else values * layout.copies[:, None]

    members = (layout.sizes if layout.copies is None else layout.reduce(np.add, layout.copies))[:, None]
    if aside is not None:
        # The lowest other value of its set stands in for each, which changes no span and adds to no sum.
        lowest = layout.spread(layout.reduce(np.minimum, xp.where(aside, xp.inf, x)))
        x = xp.where(aside, xp.where(xp.isfinite(lowest), lowest, 0), x)
        members = xp.maximum(members - layout.reduce(np.add, repeated(1 * aside)), 1)
    low, high = layout.reduce(np.minimum, x), layout.reduce(np.maximum, x)
    noise = ROUNDING * xp.maximum(xp.abs(low), xp.abs(high))
    spans = xp.where(high - low > noise, high - low, 0)
    largest = spans.max(axis=0)
    slack = noise + SAME_SIZE * largest
    above_low = x - layout.spread(low)
    binary = ((spans == 0) | (largest - spans <= slack)).all(axis=0)
    if layout.sizes.max() > 2 and (xp is not np or binary.any()):
        from_an_end = xp.minimum(above_low, layout.spread(high) - x)
        binary &= (layout.reduce(np.maximum, from_an_end) <= slack).all(axis=0)

    mean = layout.reduce(np.add, repeated(above_low)) / members
    centred = (above_low - layout.spread(mean)) * layout.spread(spans > 0)
    if aside is not None:
        centred *= ~aside
    weight = np.ones(len(spans)) if set_weight is None else set_weight
    relative = centred / xp.where(largest > 0, largest, 1)  # squares of the raw values could overflow
    degrees = weight @ (members - 1)
    variance = (layout.spread(weight) @ repeated(relative**2)) / xp.where(degrees > 0, degrees, 1)
    return Spread(centred, spans, largest * xp.where(binary, 1, 2 * xp.sqrt(variance)))


def control_medians(x: np.ndarray, case: np.ndarray, row_weight: np.ndarray | None) -> np.ndarray:
    """The value above which each column counts as exposed. A two-valued column keeps its two values."""
    weight = np.ones(len(x))[~case] if row_weight is None else row_weight[~case]

    def lower_median(values: np.ndarray) -> np.ndarray:
        return np.quantile(values, 0.5, axis=0, weights=weight, method="inverted_cdf")

    low, high = x.min(axis=0), x.max(axis=0)
    two_valued = ((x == low) | (x == high)).all(axis=0)
    return np.where(two_valued, low, (lower_median(x[~case]) - lower_median(-x[~case])) / 2)
