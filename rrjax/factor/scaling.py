"""Centring and scaling, and the guard against constant and nearly constant columns.

Everything here works on NumPy arrays and, under `jit` and `vmap`, on JAX arrays.
"""

from __future__ import annotations

from typing import Any, NamedTuple

ROUNDING = 1e-10  # spread below this share of a column's size is not measurement
RARE_ROWS = 9
RARE_SHARE = 0.1
SAME_VALUE = 1e-3  # as a share of the column's largest departure from its usual value
INDICATOR_ROWS = 3


class Scaling(NamedTuple):
    """Each column's mean and standard deviation, and whether it takes part in a fit."""

    mean: Any
    scale: Any  # 1 for a constant column
    constant: Any
    nearly_constant: Any

    @property
    def used(self) -> Any:
        """True for the columns that get a coefficient."""
        return ~(self.constant | self.nearly_constant)

    def apply(self, X: Any) -> Any:
        """Standardise rows. Columns that are not used become zero."""
        return (X - self.mean) * (self.used / self.scale)


def find_scaling(X: Any) -> Scaling:
    """Measure the columns of `X`, an array (rows, columns)."""
    xp = X.__array_namespace__()
    mean = X.mean(axis=0)
    # Dividing first keeps the squares finite in any units.
    size = xp.abs(X).max(axis=0)
    spread = ((X - mean) / xp.where(size > 0, size, 1.0)).std(axis=0)
    constant = spread <= ROUNDING
    return Scaling(mean, xp.where(constant, 1.0, spread * size), constant, _nearly_constant(X) & ~constant)


def _nearly_constant(X: Any) -> Any:
    """Columns that leave their usual value in only a handful of rows.

    So few rows say little about how far the next one will go, and it can be thousands of standard
    deviations. An indicator, whose other value has been seen several times, is safe.
    """
    xp = X.__array_namespace__()
    # In such a column any 2 * RARE_ROWS + 1 rows have the usual value as their median.
    departure = X - xp.median(X[: 2 * RARE_ROWS + 1], axis=0)
    size = xp.abs(departure)
    largest = size.max(axis=0)
    departing = (size > SAME_VALUE * largest).sum(axis=0)
    at_largest = (size > (1 - SAME_VALUE) * largest).sum(axis=0)
    indicator = (at_largest == departing) & (departing >= INDICATOR_ROWS)
    return (departing <= min(RARE_ROWS, RARE_SHARE * len(X))) & ~indicator
