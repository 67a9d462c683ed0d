"""Factor loadings turned so that they read as groups of exposures."""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd

MAX_SWEEPS = 200


def leading(loadings: pd.DataFrame) -> pd.DataFrame:
    """Which exposures have at least half of each factor's largest loading."""
    return loadings.abs() >= loadings.abs().max() / 2


def varimax(loadings: np.ndarray) -> np.ndarray:
    """The rotation with the most uneven squared loadings: largest factor first, largest loadings positive.

    Each pair of factors is turned by its best angle in turn. Unlike a gradient method, that does not stall
    when two groups are of equal strength.
    """
    rotated = loadings.copy()
    for _ in range(MAX_SWEEPS):
        largest = 0.0
        for first, second in combinations(range(rotated.shape[1]), 2):
            plane = rotated[:, first] + 1j * rotated[:, second]
            angle = np.angle(np.sum(plane**4) - np.sum(plane**2) ** 2 / len(plane)) / 4
            plane *= np.exp(-1j * angle)
            rotated[:, first], rotated[:, second], largest = plane.real, plane.imag, max(largest, abs(angle))
        if largest < 1e-9:
            break
    rotated = rotated[:, np.argsort(-np.sum(rotated**2, axis=0))]
    return rotated * np.sign(rotated[np.abs(rotated).argmax(axis=0), np.arange(rotated.shape[1])])
