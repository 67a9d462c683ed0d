"""The working scale, on which the priors act and themes are summed. NumPy and JAX both run `working_unit`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar, cast

import numpy as np

if TYPE_CHECKING:
    import jax

Numbers = TypeVar("Numbers", np.ndarray, "jax.Array")

ROUNDING = 16 * float(np.finfo(float).eps)  # relative differences below this are arithmetic, not data
SAME_SIZE = 1e-6  # binary columns keep their one size when stored in single precision
WILD_GAP = 4  # wild values lie this many times farther from the rest of their sets than any other does
MOST_WILD = 0.15  # a larger share of the rows is the shape of the column, and not a slip
CELLS_AT_ONCE = 2**22  # a larger JAX array goes column by column, since the work takes several copies of it


class SetLayout:
    """Reductions over the rows of each set. `set_index` numbers the sets from 0."""

    def __init__(self, set_index: np.ndarray) -> None:
        self.set_index = set_index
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


def within_sets(x: Numbers, layout: SetLayout, set_weight: np.ndarray | None = None) -> Spread[Numbers]:
    """Columns centred within sets, and their plain unit.

    That unit is the size of the within-set differences where they all have one size, and otherwise twice the
    pooled within-set standard deviation.
    """
    xp = x.__array_namespace__()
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

    mean = layout.reduce(np.add, above_low) / layout.sizes[:, None]
    centred = (above_low - layout.spread(mean)) * layout.spread(spans > 0)
    weight = np.ones(len(spans)) if set_weight is None else set_weight
    relative = centred / xp.where(largest > 0, largest, 1)  # squares of the raw values could overflow
    variance = (layout.spread(weight) @ relative**2) / (weight @ (layout.sizes - 1) or 1)
    return Spread(centred, spans, largest * xp.where(binary, 1, 2 * xp.sqrt(variance)))


def without_wild_values(
    x: Numbers, plain: Spread[Numbers], layout: SetLayout, set_weight: np.ndarray | None = None
) -> tuple[Numbers, Numbers]:
    """Each column's working unit, and a mask of the wild values that had no say in it.

    Values are wild if they are few, lie beyond a wide gap, and together more than double the plain unit. A
    long tail has no such gap, and its column keeps the plain unit exactly. The mask may cover the whole
    set in which a wild value lies.
    """
    xp = x.__array_namespace__()
    # In a small set a wild value drags the mean so far that the other members would fill the gap.
    small = layout.sizes <= WILD_GAP + 1
    distance = plain.spans
    if not small.all():
        # Where most people are unexposed, the gap between them and the exposed is no sign of a slip.
        unusual = x != xp.sort(x, axis=0)[len(x) // 2]
        distance = xp.where(
            layout.spread(small)[:, None], layout.spread(distance), abs(plain.centred) * unusual
        )
    ranked = xp.sort(distance, axis=0)[::-1][: int(MOST_WILD * len(distance)) + 2]
    few = np.arange(1, len(ranked))[:, None] <= MOST_WILD * (distance > 0).sum(axis=0)
    beyond_a_gap = few & (ranked[:-1] > WILD_GAP * ranked[1:])
    far = distance >= xp.where(beyond_a_gap, ranked[:-1], xp.inf).min(axis=0, initial=np.inf)
    far = layout.spread(far) if small.all() else far
    if xp is np and not far.any():
        return plain.unit, far
    # Each is replaced by the lowest other value of its set, so that a binary column stays binary.
    lowest = layout.spread(layout.reduce(np.minimum, xp.where(far, xp.inf, x)))
    unit = within_sets(xp.where(far, xp.where(xp.isfinite(lowest), lowest, 0), x), layout, set_weight).unit
    found = (unit > 0) & (2 * unit < plain.unit)
    return xp.where(found, unit, plain.unit), far & found


def working_unit(x: jax.Array, *, resistant: bool = True) -> jax.Array:
    """What `scale="auto"` would divide each column by.

    Args:
        x: Every member's terms, with shape (sets, members, terms).
        resistant: False saves the search for wild values, in a design that cannot draw any.

    Returns:
        For each term, a binary column's step, or else twice the pooled within-set standard deviation, with
        wild values set aside. It is 1 for a column that does not vary within sets.
    """
    import jax

    sets, members, terms = x.shape
    if isinstance(x, jax.Array) and terms > 1 and x.size > CELLS_AT_ONCE:
        return jax.lax.map(
            lambda at: working_unit(x[:, :, at, None], resistant=resistant)[0], np.arange(terms)
        )
    rows, layout = 1.0 * x.reshape(-1, terms), SetLayout(np.repeat(np.arange(sets), members))
    plain = within_sets(rows, layout)
    unit = without_wild_values(rows, plain, layout)[0] if resistant else plain.unit
    return rows.__array_namespace__().where(unit > 0, unit, 1)


def control_medians(x: np.ndarray, case: np.ndarray, row_weight: np.ndarray | None) -> np.ndarray:
    """The value above which each column counts as exposed. A two-valued column keeps its two values."""
    weight = np.ones(len(x))[~case] if row_weight is None else row_weight[~case]

    def lower_median(values: np.ndarray) -> np.ndarray:
        return np.quantile(values, 0.5, axis=0, weights=weight, method="inverted_cdf")

    low, high = x.min(axis=0), x.max(axis=0)
    two_valued = ((x == low) | (x == high)).all(axis=0)
    return np.where(two_valued, low, (lower_median(x[~case]) - lower_median(-x[~case])) / 2)
