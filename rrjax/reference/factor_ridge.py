"""Partial factor ridge regression with [f, r] written out, and every fold refitted.

`X` is standardised and has no constant column. The guard against nearly constant columns and the
reweighted ridges of the default fit are not here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Folds = Sequence[tuple[np.ndarray, np.ndarray]]


class FactorModel(NamedTuple):
    """x = B f + noise, where f is standard normal and the noise has variances psi."""

    B: np.ndarray
    psi: np.ndarray

    def features(self, X: np.ndarray) -> np.ndarray:
        """[f, r]: the posterior mean of the factors, and the whitened residuals."""
        weighted = self.B / self.psi[:, None]
        F = np.linalg.solve(np.eye(self.B.shape[1]) + self.B.T @ weighted, weighted.T @ X.T).T
        return np.hstack([F, (X - F @ self.B.T) / np.sqrt(self.psi)])


def factor_mode(X: np.ndarray, k: int) -> FactorModel:
    """Alternate between the best B for psi, and psi from the variance that B leaves."""
    n, p = X.shape

    def best_loadings(psi: np.ndarray) -> np.ndarray:
        _, singular, axes = np.linalg.svd(X / np.sqrt(psi), full_matrices=False)
        return np.sqrt(psi)[:, None] * axes[:k].T * np.sqrt(np.maximum(singular[:k] ** 2 / n - 1, 0))

    left_over = np.sum(np.linalg.svd(X, compute_uv=False)[k:] ** 2) / (n * p)
    psi = np.full(p, max(left_over, 2e-4 / (n + 2)))
    for _ in range(25):
        residual = np.maximum(1 - np.sum(best_loadings(psi) ** 2, axis=1), 0)
        previous, psi = psi, (n * residual + 2e-4) / (n + 2)
        if np.mean(np.abs(np.log(psi / previous))) < 0.01:
            break
    return FactorModel(best_loadings(psi), psi)


def ridge(Z: np.ndarray, y: np.ndarray, penalties: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Predict the rows `new` by ridge regression with a penalty for each column and a free intercept."""
    mean, root = Z.mean(axis=0), np.sqrt(penalties)
    left, singular, right = np.linalg.svd((Z - mean) / root, full_matrices=False)
    coefficients = (singular / (singular**2 + 1) * ((y - y.mean()) @ left)) @ right / root
    return y.mean() + (new - mean) @ coefficients


def quick_ridge(Z: np.ndarray, y: np.ndarray, penalties: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`ridge` by the smaller set of normal equations. At tiny penalties it keeps only about 7 digits."""
    mean = Z.mean(axis=0)
    Z, target = Z - mean, y - y.mean()
    if len(Z) > Z.shape[1]:
        coefficients = np.linalg.solve(Z.T @ Z + np.diag(penalties), Z.T @ target)
    else:
        scaled = Z / penalties
        coefficients = np.linalg.solve(scaled @ Z.T + np.eye(len(Z)), target) @ scaled
    return y.mean() + (new - mean) @ coefficients


def two_penalties(k: int, p: int, tau_f: float, tau_r: float) -> np.ndarray:
    return np.repeat([tau_f, tau_r], [k, p])


def cv_error(Z: np.ndarray, y: np.ndarray, penalties: np.ndarray, folds: Folds) -> float:
    """The mean squared error of the held-out rows."""
    errors = [y[test] - quick_ridge(Z[train], y[train], penalties, Z[test]) for train, test in folds]
    return float(np.mean(np.concatenate(errors) ** 2))


def log_evidence(Z: np.ndarray, y: np.ndarray, penalties: np.ndarray) -> float:
    """The log marginal likelihood, up to a constant, with flat priors on the intercept and log sigma."""
    Z, target = Z - Z.mean(axis=0), y - y.mean()
    covariance = np.eye(len(Z)) + Z / penalties @ Z.T
    quadratic = target @ np.linalg.solve(covariance, target)
    return float(-np.linalg.slogdet(covariance)[1] / 2 - (len(Z) - 1) / 2 * np.log(quadratic))


def penalty_grid(block: np.ndarray, points: int) -> np.ndarray:
    """Penalties at which the block's prior signal runs from 0.03 / n to 1e8 times the noise."""
    return block.var(axis=0).sum() / np.geomspace(0.03 / len(block), 1e8, points)


def tuned_predictions(
    X: np.ndarray, y: np.ndarray, new: np.ndarray, counts: Sequence[int], folds: Folds
) -> np.ndarray:
    """The average over numbers of factors of the fits whose penalties cross-validate best."""
    predictions = []
    for k in counts:
        model = factor_mode(X, k)
        Z = model.features(X)
        grid = [
            two_penalties(k, X.shape[1], tau_f, tau_r)
            for tau_f in penalty_grid(Z[:, :k], 12)
            for tau_r in penalty_grid(Z[:, k:], 23)
        ]
        best = grid[np.argmin([cv_error(Z, y, penalties, folds) for penalties in grid])]
        predictions.append(ridge(Z, y, best, model.features(new)))
    return np.mean(predictions, axis=0)
