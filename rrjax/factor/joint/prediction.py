"""The posterior predictive distribution: a mixture, with one normal for each draw."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from rrjax.factor.joint.results import Results

BLOCK = 256  # rows at a time
HALVINGS = 18


class Predictive(NamedTuple):
    """The posterior predictive distribution of some rows' responses, in the user's units."""

    results: Results
    draws: Mapping[str, np.ndarray] | None  # without them, a normal of about the same variance is used
    rows: np.ndarray

    def sd(self) -> np.ndarray:
        results = self.results
        if self.draws is not None:
            return results.units.y_scale * predictive_sd(*self._mixture(self.draws))
        doubt = results.residual_variance * results.domain.leverage(self.rows)
        return results.units.y_scale * np.sqrt(self._noise(results.residual_variance) + doubt)

    def quantile(self, level: float) -> np.ndarray:
        units = self.results.units
        if self.draws is not None:
            return units.y_mean + units.y_scale * predictive_quantile(*self._mixture(self.draws), level)
        centre = units.standardise(self.rows) @ self.results.means.coef
        return units.y_mean + units.y_scale * centre + ndtri(level) * self.sd()

    def _mixture(self, draws: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, and the draws of the coefficients and of the noise's SD, all standardised."""
        coef, variance = draws["coef"], draws["residual_sd"].ravel() ** 2
        rows = self.results.units.standardise(self.rows)
        return rows, coef.reshape(-1, coef.shape[-1]), np.sqrt(self._noise(variance))

    def _noise(self, residual_variance: np.ndarray) -> np.ndarray:
        """Add the uncertainty of the mean of y, and that of one scan."""
        return residual_variance * (1 + 1 / self.results.samples) + self.results.scan_variance


def predictive_sd(rows: np.ndarray, coef: np.ndarray, noise_sd: np.ndarray) -> np.ndarray:
    """For centred rows, and draws of the coefficients (draw, column) and of the noise's SD."""
    return np.concatenate([_sd(means, noise_sd) for means in _means(rows, coef)])


def predictive_quantile(rows: np.ndarray, coef: np.ndarray, noise_sd: np.ndarray, level: float) -> np.ndarray:
    """The quantile at `level`, by bisection."""
    found = []
    for means in _means(rows, coef):
        # Cantelli's inequality brackets it.
        centre, sd = means.mean(1), _sd(means, noise_sd)
        low, high = centre - sd * np.sqrt((1 - level) / level), centre + sd * np.sqrt(level / (1 - level))
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            above = ndtr((middle[:, None] - means) / noise_sd).mean(1) > level
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        found.append((low + high) / 2)
    return np.concatenate(found)


def _means(rows: np.ndarray, coef: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), BLOCK):
        yield (rows[start : start + BLOCK].astype(coef.dtype) @ coef.T).astype(float)


def _sd(means: np.ndarray, noise_sd: np.ndarray) -> np.ndarray:
    return np.sqrt(means.var(1) + np.mean(noise_sd**2))
