"""The leading principal axes of the columns, each column in units of its own noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

ROUNDING = 1e-12  # a share of the total variance that is no variance
NOISE_FLOOR = 0.1  # of the median noise variance, added to each so that no column dominates
SAMPLES_PER_NOISE_AXIS = 8
EXACT_UP_TO = 150  # rows or columns; beyond that, subspace iteration is quicker
SPARE_AXES, ITERATIONS = 10, 2


class Subspace(NamedTuple):
    """Axes through the training mean, with the variance along each."""

    mean: np.ndarray  # (columns,)
    weights: np.ndarray  # (columns,), 0 for a column that takes no part
    axes: np.ndarray  # (axes, columns), orthonormal
    variances: np.ndarray  # (axes,)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.mean) * self.weights) @ self.axes.T

    def distances(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Hotelling's T² and the Q residual of each row: a column for the first axis, the first two, ..."""
        weighted = (rows - self.mean) * self.weights
        squares = (weighted @ self.axes.T) ** 2
        residuals = np.einsum("ij,ij->i", weighted, weighted)[:, None] - squares.cumsum(axis=1)
        floor = ROUNDING * self.variances[0]
        return (squares / self.variances).cumsum(axis=1), np.maximum(residuals, 100 * floor)

    def first(self, count: int) -> Subspace:
        return self._replace(axes=self.axes[:count], variances=self.variances[:count])


def fit_subspace(X: np.ndarray, trust: np.ndarray, count: int, samples: int) -> Subspace:
    """`count` axes, padded with zeros beyond the rank. `trust`, from 0 to 1, scales each column's weight."""
    mean = X[0] + (X - X[0]).mean(axis=0)  # exact for a constant
    Z = X - mean
    size = np.maximum(Z.max(axis=0), -Z.min(axis=0))
    Z /= np.where(size > 0, size, 1.0)  # so that squares stay finite in any units
    spread = np.sqrt(np.einsum("ij,ij->j", Z, Z) / len(Z))
    used = (size > 0) & (trust > 0)
    Z *= used / np.where(used, spread, 1.0)

    # A column's noise is what a few axes leave of it. Weighting by it shows up small foreign features.
    axes, variances = _leading_axes(Z, min(count // 2, samples // SAMPLES_PER_NOISE_AXIS))
    noise = np.maximum(1 - variances @ axes**2, ROUNDING**0.5)
    whitening = trust / np.sqrt(noise + NOISE_FLOOR * np.median(noise[used] if used.any() else noise))
    Z *= whitening
    axes, variances = _leading_axes(Z, count)
    variances = np.where(variances > 0, variances, variances[0] or 1.0)
    return Subspace(mean, used * whitening / np.where(used, spread * size, 1.0), axes, variances)


def along_the_mean_level(subspace: Subspace, X: np.ndarray) -> Subspace:
    """The one axis that owes nothing to the rows: all columns rising together."""
    used = subspace.weights > 0
    level = subspace._replace(axes=used[None] / np.sqrt(max(used.sum(), 1)))
    return level._replace(variances=np.maximum(level.scores(X).var(axis=0), ROUNDING * subspace.variances[0]))


def _leading_axes(Z: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first principal axes of centred `Z`, and their variances. Beyond its rank both are zero."""
    rows = len(Z)
    if min(Z.shape) > EXACT_UP_TO:
        span = Z[np.linspace(0, rows - 1, count + SPARE_AXES).astype(int)]
        for _ in range(ITERATIONS):
            span = np.linalg.qr(Z @ np.linalg.qr(span.T)[0])[0].T @ Z
        Z = span
    wide = len(Z) <= Z.shape[1]
    values, vectors = np.linalg.eigh(Z @ Z.T if wide else Z.T @ Z)
    found = min(count, int((values > ROUNDING * values[-1]).sum()))
    values, vectors = values[::-1][:found], vectors[:, ::-1][:, :found].T
    axes, variances = np.zeros((count, Z.shape[1])), np.zeros(count)
    axes[:found], variances[:found] = (
        vectors @ Z / np.sqrt(values)[:, None] if wide else vectors,
        values / rows,
    )
    # An axis's sign is arbitrary; make its largest loading positive.
    return axes * np.sign(axes[np.arange(count), np.abs(axes).argmax(axis=1)])[:, None], variances
