"""The joint normal model of the columns that have gaps, given the outcome and the columns that have none.

A row is a regression on its predictors, plus its group's random effect, plus an error. Arrays of the modelled
columns have a row for each column, and a column for each person.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

RIDGE = 0.1  # keeps coefficients finite where a category is predicted perfectly
RIDGE_RATE = 0.01  # of the gamma prior on a ridge that is learned
GROUP_SCATTER = 0.3  # added to the random effects' sums of squares, so that their variance cannot stick at 0


class Predictors:
    """Orthogonal columns that span the design's predictors, and then the other complete columns.

    Those others' coefficients share a ridge that is learned. With a flat prior, dozens of them would be
    overfitted to the measured values, and the censored ones drawn too far down. The design is never shrunk.
    """

    def __init__(self, design: np.ndarray, others: np.ndarray) -> None:
        design = _rotated(design)
        others = _rotated(others - design @ np.linalg.lstsq(design, others)[0])
        self.x, self.unshrunk = np.hstack([design, others]), design.shape[1]
        self.ridge = np.full(self.x.shape[1], RIDGE)

    def learn(self, standardised: np.ndarray, rng: np.random.Generator) -> None:
        """Draw the ridge, given the coefficients in units of the errors."""
        shrunk = standardised[:, self.unshrunk :]
        drawn = rng.gamma((shrunk.size + 1) / 2) / (np.sum(shrunk**2) / 2 + RIDGE_RATE)
        self.ridge[self.unshrunk :] = drawn


class NormalModel:
    """Draws the model's parameters from their posterior, given complete columns.

    The errors' covariance has the prior of Huang and Wand (2013), with at least `scatter` added to each sum
    of squares. Predictors have separate effects within groups and between them, so that nothing that a group
    shares can leak into the association within it.
    """

    def __init__(
        self, design: np.ndarray, others: np.ndarray, group: np.ndarray | None, scatter: np.ndarray
    ) -> None:
        self._group, self._least_scatter, self._scatter = group, scatter, scatter
        design, others = design - design.mean(axis=0), others - others.mean(axis=0)
        others /= np.maximum(others.std(axis=0), 1e-3)
        if group is None:
            self._within = Predictors(np.column_stack([np.ones(len(design)), design]), others)
        else:
            sizes, rows = np.bincount(group), np.arange(len(group))
            self._averaging = sparse.csr_array((1 / sizes[group], (group, rows)))
            means = self._averaging @ design, self._averaging @ others
            self._within = Predictors(design - means[0][group], others - means[1][group])
            self._between = Predictors(np.column_stack([sizes > 0, means[0]]), means[1])
            self._sizes, self._size_of = np.unique(sizes, return_inverse=True)
            alike = (self._between.x[self._size_of == size] for size in range(len(self._sizes)))
            self._grams = np.array([(each.T @ each).ravel() for each in alike])
            self._group_root = np.eye(len(scatter)) / 2
        self._squares = np.sum(self._within.x**2, axis=0)
        self._root: np.ndarray = np.eye(len(scatter))
        self._whitening: np.ndarray = np.eye(len(scatter))

    @property
    def sd(self) -> np.ndarray:
        """Of each column's errors."""
        return np.sqrt(np.sum(self._root**2, axis=1))

    def rescale(self, factor: np.ndarray) -> None:
        """Follow a change in the columns' units."""
        self._root, self._whitening = self._root * factor[:, None], self._whitening / factor
        if self._group is not None:
            self._group_root *= factor[:, None]

    def draw(self, columns: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each row's errors, and their precision matrix."""
        if self._group is not None:
            columns = columns - self._group_means(columns, rng).take(self._group, axis=1)
        within, prior_degrees = self._within, len(columns) + 1
        precisions = self._squares + within.ridge
        estimate = columns @ within.x / precisions
        scatter = columns @ columns.T - estimate * precisions @ estimate.T + np.diag(self._scatter)
        self._root = _inverse_wishart_root(scatter, len(within.x) - within.unshrunk + prior_degrees, rng)
        self._whitening = np.linalg.inv(self._root)
        coefficients = estimate + self._root @ rng.normal(size=estimate.shape) / np.sqrt(precisions)
        within.learn(self._whitening @ coefficients, rng)
        precision = self._whitening.T @ self._whitening
        learned = rng.chisquare(prior_degrees + 1, len(columns)) / precision.diagonal()
        self._scatter = np.maximum(learned, self._least_scatter)
        return columns - coefficients @ within.x.T, precision

    def _group_means(self, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """On axes that make both covariances diagonal, each column is a regression of its own."""
        between, (axes, sds, _) = self._between, np.linalg.svd(self._whitening @ self._group_root)
        means, variances = axes.T @ self._whitening @ (self._averaging @ columns.T).T, sds[:, None] ** 2
        by_size = 1 / (variances + 1 / self._sizes)
        weights, width = by_size.take(self._size_of, axis=1), len(between.ridge)
        # The random effects are integrated out of the coefficients' draw, or each would hold the other still.
        precision = (by_size @ self._grams).reshape(-1, width, width)
        precision += np.diag(between.ridge) / (1 + variances[:, :, None])
        noise = np.linalg.cholesky(precision) @ rng.normal(size=(len(means), width, 1))
        coefficients = np.linalg.solve(precision, (weights * means @ between.x)[..., None] + noise)[..., 0]
        between.learn(coefficients / np.sqrt(1 + variances), rng)
        fitted, share, back = coefficients @ between.x.T, variances * weights, self._root @ axes
        noise = rng.normal(size=means.shape) * np.sqrt(share / self._sizes[self._size_of])
        effects = back @ (share * (means - fitted) + noise)
        scatter = effects @ effects.T + GROUP_SCATTER * np.eye(len(means))
        self._group_root = _inverse_wishart_root(scatter, sum(means.shape) + 1, rng)
        return back @ fitted + effects


def _rotated(x: np.ndarray) -> np.ndarray:
    """Orthogonal columns that span the same space, and leave a ridge prior as it is."""
    squares, axes = np.linalg.eigh(x.T @ x)
    return x @ axes[:, squares > 1e-9 * len(x)]


def _inverse_wishart_root(scatter: np.ndarray, degrees: int, rng: np.random.Generator) -> np.ndarray:
    """A square root of an inverse Wishart matrix, by Bartlett's decomposition."""
    order = np.arange(len(scatter))
    triangle = rng.normal(size=scatter.shape) * (order[:, None] > order)
    triangle[order, order] = np.sqrt(rng.chisquare(degrees - order))
    return np.linalg.solve(triangle, np.linalg.cholesky(scatter).T).T
