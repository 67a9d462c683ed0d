"""Centring and scaling, and the guard against constant and nearly constant columns.

Everything here works on NumPy arrays and, under `jit` and `vmap`, on JAX arrays.
"""

from __future__ import annotations

from typing import Any, NamedTuple

ROUNDING = 1e-13  # spread below this share of a column's size is no spread
JITTER = 1e-7  # nor, beside columns that vary far more, is spread at the precision of float32
FAR_MORE = 1e3
RARE_ROWS = 9
RARE_SHARE = 0.1
SAME_VALUE = 1e-3  # as a share of the column's largest departure from its usual value
INDICATOR_ROWS = 3
USUAL_KURTOSIS = 9.0  # that of an exponential distribution
ENOUGH_ROWS = 30


class Scaling(NamedTuple):
    """Each column's mean and standard deviation, and how far it may take part in a fit."""

    mean: Any
    scale: Any  # 1 for a constant column
    constant: Any
    nearly_constant: Any
    reliability: Any  # at most 1: multiply the prior standard deviation of a column's effect by it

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
    mean = X[0] + (X - X[0]).mean(axis=0)
    # Dividing first keeps the squares finite in any units.
    size = xp.abs(X).max(axis=0)
    squares = ((X - mean) / xp.where(size > 0, size, 1.0)) ** 2
    variance = squares.mean(axis=0)
    constant = variance <= ROUNDING**2
    jitter = (variance <= JITTER**2) & (variance * FAR_MORE**2 < variance.max())
    variance = xp.where(constant, 1.0, variance)

    departure = xp.abs(X - xp.median(X, axis=0))
    largest = departure.max(axis=0)
    departing = (departure > SAME_VALUE * largest).sum(axis=0)
    rare = departing <= min(RARE_ROWS, RARE_SHARE * len(X))
    two_values = (departure > (1 - SAME_VALUE) * largest).sum(axis=0) == departing
    indicator = two_values & (departing >= INDICATOR_ROWS)

    # A column's variance rests on about rows / kurtosis of its rows. Where those are few and the others
    # share one value, new rows can lie hundreds of standard deviations out. Indicators have no such tail,
    # and skewed columns without ties (counts, concentrations) would lose real effects, so both are spared.
    kurtosis = (squares**2).mean(axis=0) / variance**2
    allowed = max(USUAL_KURTOSIS, len(X) / ENOUGH_ROWS)
    tied = xp.where(indicator, 0.0, 1 - departing.astype(float) / len(X))
    return Scaling(
        mean=mean,
        scale=xp.where(constant, 1.0, xp.sqrt(variance) * size),
        constant=constant,
        nearly_constant=(jitter | (rare & ~indicator)) & ~constant,
        reliability=(allowed / xp.maximum(kurtosis, allowed)) ** tied,
    )


def standardise_responses(Y: Any) -> tuple[Any, Any, Any]:
    """The columns of `Y` as rows of mean 0 and variance 1 (all zero if constant), their means and scales."""
    xp = Y.__array_namespace__()
    mean = Y[0] + (Y - Y[0]).mean(axis=0)  # exact for a constant
    size = xp.abs(Y - mean).max(axis=0)
    scale = size * ((Y - mean) / xp.where(size > 0, size, 1.0)).std(axis=0)
    return ((Y - mean) / xp.where(scale > 0, scale, 1.0)).T, mean, scale
