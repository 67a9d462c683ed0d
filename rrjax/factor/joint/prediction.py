"""The posterior predictive distribution: a mixture, with one normal for each draw."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

BLOCK = 256  # rows at a time
HALVINGS = 18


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
