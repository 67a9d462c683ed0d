"""Centring and scaling, and the guard against constant and nearly constant columns.

Everything here works on NumPy arrays and, under `jit` and `vmap`, on JAX arrays.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

import jax
import numpy as np

from rrjax.factor.arrays import namespace

AnyArray = TypeVar("AnyArray", np.ndarray, jax.Array)

ROUNDING = 1e-13  # spread below this share of a column's size is no spread
JITTER = 1e-7  # nor, beside columns that vary far more, is spread at the precision of float32
FAR_MORE = 1e3
SAME_VALUE = 1e-3  # as a share of the column's largest departure from its usual value
FEWEST_ROWS = 3  # that must depart from a column's usual value, to estimate its effect as a matter of course
OFF_CODE = 0.15  # the most that a coded value lies from a whole number of steps, as imputed dosages do
PLAIN_EFFECT = 4.5  # a t statistic that few among thousands of idle columns reach
USUAL_KURTOSIS = 9.0  # that of an exponential distribution
ENOUGH_ROWS = 30


@dataclass(frozen=True)
class Scaling(Generic[AnyArray]):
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


def find_scaling(X: AnyArray, y: AnyArray) -> Scaling[AnyArray]:
    """Measure the columns of `X`. The responses `y`, of its first rows, only clear doubtful columns."""
    xp, labelled = namespace(X, y), len(y)
    Z, mean, scale = standardise(X)
    constant = scale == 0
    spread = scale / xp.where(constant, 1.0, xp.abs(X).max(axis=0))
    jitter = (spread <= JITTER) & (spread * FAR_MORE < spread.max())

    departure = xp.abs(Z - xp.median(Z, axis=0))
    departure /= xp.where(constant, 1.0, departure.max(axis=0))
    departing = (departure > SAME_VALUE).sum(axis=0)
    # An indicator, a count of alleles or another code moves in whole steps, so it has no long tail.
    steps = departure / xp.where(departure > OFF_CODE, departure, 1.0).min(axis=0)
    coded = (xp.abs(steps - xp.round(steps)) < OFF_CODE).all(axis=0) & (
        (steps > 0.5).sum(axis=0) >= FEWEST_ROWS
    )

    # However odd a column looks, it is taken at face value if a response plainly depends on it.
    squared = (standardise(fill_gaps(y.reshape(labelled, -1)))[0].T @ Z[:labelled] / labelled) ** 2
    matters = (squared * (labelled - 2 + PLAIN_EFFECT**2) > PLAIN_EFFECT**2 * Z[:labelled].var(axis=0)).any(
        axis=0
    )

    # A column's variance rests on about rows / kurtosis of its rows. Where those are few and the others
    # share one value, new rows can lie hundreds of standard deviations out. Skewed columns without ties
    # (counts, concentrations) would lose real effects, so they are spared.
    kurtosis = ((Z**2) ** 2).mean(axis=0)
    allowed = max(USUAL_KURTOSIS, len(X) / ENOUGH_ROWS)
    tied = xp.where(coded | matters, 0.0, 1 - departing.astype(float) / len(X))
    # Whole numbers cannot be traces that later turn out large, so two rows are enough for them.
    rare = (departing < FEWEST_ROWS - (xp.round(X) == X).all(axis=0)) & (departing <= len(X) / 10)
    return Scaling(
        mean=mean,
        scale=xp.where(constant, 1.0, scale),
        constant=constant,
        nearly_constant=(jitter | rare) & ~constant & ~matters,
        reliability=(allowed / xp.maximum(kurtosis, allowed)) ** tied,
    )


def fill_gaps(table: AnyArray) -> AnyArray:
    """Put each column's mean in place of its missing values."""
    xp = namespace(table)
    missing = xp.isnan(table)
    mean = xp.where(missing, 0.0, table).sum(axis=0) / xp.maximum((~missing).sum(axis=0), 1)
    return xp.where(missing, mean, table)


def standardise(table: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The columns at mean 0 and variance 1, their means, and their scales. A constant has the scale 0."""
    xp = namespace(table)
    mean = table[0] + (table - table[0]).mean(axis=0)  # exact for a constant
    size = xp.abs(table).max(axis=0)
    shrunk = (table - mean) / xp.where(size > 0, size, 1.0)  # so that squares stay finite in any units
    spread = xp.sqrt((shrunk**2).mean(axis=0))
    varies = ~(spread <= ROUNDING)
    return shrunk * (varies / xp.where(varies, spread, 1.0)), mean, spread * size * varies
