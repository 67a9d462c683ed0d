"""What is known after a fit, as NumPy arrays. Nothing here imports JAX."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rrjax.factor.fitted.domain import Domain

BY_COLUMN = ("coef", "direct", "loads", "loads_on_used")
# Of each coefficient. These hold the ends of the usual intervals, and others are interpolated.
QUANTILES = np.linspace(0, 1, 401)


class Units(NamedTuple):
    """The way between the sampler's standardised columns and the user's."""

    used: np.ndarray  # True for a column that takes part
    x_mean: np.ndarray  # of the labelled rows
    x_scale: np.ndarray
    y_mean: np.ndarray
    y_scale: np.ndarray

    def standardise(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.x_mean) / self.x_scale)[:, self.used]

    def restore(self, name: str, values: np.ndarray) -> np.ndarray:
        """A copy of a quantity's values, with every column of X and in the user's units."""
        if name == "coef":
            return self.widen(values) * (self.y_scale / self.x_scale)
        if name == "residual_sd":
            return values.astype(float) * self.y_scale
        return self.widen(values) if name in BY_COLUMN else values.copy()

    def widen(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Put back the columns that took no part."""
        wide = np.full((*values.shape[:-1], len(self.used)), fill, values.dtype)
        wide[..., self.used] = values
        return wide


class Means(NamedTuple):
    """The posterior mean of each quantity that is kept of a draw, standardised.

    They are in alphabetical order, which is how JAX returns a dictionary and so how diagnostics are listed.
    """

    coef: np.ndarray
    dense: np.ndarray
    dimension: np.ndarray
    direct: np.ndarray
    factor_used: np.ndarray
    loads: np.ndarray
    loads_on_used: np.ndarray
    n_factors_used: np.ndarray
    pure_factor: np.ndarray
    residual_sd: np.ndarray


class Results(NamedTuple):
    """All but the draws. The fields' names, and those of the tuples within, are those of the saved format."""

    units: Units
    means: Means
    coef_sd: np.ndarray
    coef_quantiles: np.ndarray  # (QUANTILES, columns)
    ess: np.ndarray  # of every element of every quantity, in the order of `means`
    rhat: np.ndarray
    sweeps: np.ndarray
    max_direct_effects: np.ndarray
    samples: np.ndarray  # how many had a response
    residual_variance: np.ndarray  # its posterior mean
    scan_variance: np.ndarray  # what one scan adds to the error of an average of several
    domain: Domain  # its leverage stands in for the draws
