"""Centring and scaling, and the guard against constant and nearly constant columns.

Everything here works on NumPy arrays and, under `jit` and `vmap`, on JAX arrays.
"""

from __future__ import annotations

from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

AnyArray = np.ndarray | jax.Array

ROUNDING = 1e-13  # spread below this share of a column's size is no spread
JITTER = 1e-7  # nor, beside columns that vary far more, is spread at the precision of float32
FAR_MORE = 1e3
RARE_ROWS = 9
RARE_SHARE = 0.1
SAME_VALUE = 1e-3  # as a share of the column's largest departure from its usual value
INDICATOR_ROWS = 3
USUAL_KURTOSIS = 9.0  # that of an exponential distribution
ENOUGH_ROWS = 30


def namespace(*arrays: AnyArrayArray) -> ModuleType:
    """NumPy, which compiles nothing, unless an array is JAX's."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


class Scaling(NamedTuple):
    """Each column's mean and standard deviation, and how far it may take part in a fit."""

    mean: AnyArray
    scale: AnyArray  # 1 for a constant column
    constant: AnyArray
    nearly_constant: AnyArray
    reliability: AnyArray  # at most 1: multiply the prior standard deviation of a column's effect by it

    @property
    def used(self) -> AnyArray:
        """True for the columns that get a coefficient."""
        return ~(self.constant | self.nearly_constant)

    def apply(self, X: AnyArray) -> AnyArray:
        """Standardise rows. Columns that are not used become zero."""
        return (X - self.mean) * (self.used / self.scale)


def find_scaling(X: AnyArray) -> Scaling:
    """Measure the columns of `X`, an array (rows, columns)."""
    xp = namespace(X)
    Z, mean, scale = standardise(X)
    spread = scale / xp.where(scale > 0, xp.abs(X).max(axis=0), 1.0)
    constant = scale == 0
    jitter = (spread <= JITTER) & (spread * FAR_MORE < spread.max())

    departure = xp.abs(X - xp.median(X, axis=0))
    largest = departure.max(axis=0)
    departing = (departure > SAME_VALUE * largest).sum(axis=0)
    rare = departing <= min(RARE_ROWS, RARE_SHARE * len(X))
    two_values = (departure > (1 - SAME_VALUE) * largest).sum(axis=0) == departing
    indicator = two_values & (departing >= INDICATOR_ROWS)

    # A column's variance rests on about rows / kurtosis of its rows. Where those are few and the others
    # share one value, new rows can lie hundreds of standard deviations out. Indicators have no such tail,
    # and skewed columns without ties (counts, concentrations) would lose real effects, so both are spared.
    kurtosis = ((Z**2) ** 2).mean(axis=0)
    allowed = max(USUAL_KURTOSIS, len(X) / ENOUGH_ROWS)
    tied = xp.where(indicator, 0.0, 1 - departing.astype(float) / len(X))
    return Scaling(
        mean=mean,
        scale=xp.where(constant, 1.0, scale),
        constant=constant,
        nearly_constant=(jitter | (rare & ~indicator)) & ~constant,
        reliability=(allowed / xp.maximum(kurtosis, allowed)) ** tied,
    )


def standardise(table: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The columns at mean 0 and variance 1, their means, and their scales. A constant has the scale 0."""
    xp = namespace(table)
    mean = table[0] + (table - table[0]).mean(axis=0)  # exact for a constant
    size = xp.abs(table).max(axis=0)
    shrunk = (table - mean) / xp.where(size > 0, size, 1.0)  # so that squares stay finite in any units
    spread = xp.sqrt((shrunk**2).mean(axis=0))
    varies = ~(spread <= ROUNDING)
    return shrunk * (varies / xp.where(varies, spread, 1.0)), mean, spread * size * varies
