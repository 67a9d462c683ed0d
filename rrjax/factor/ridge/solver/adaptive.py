"""Reweighted ridges for responses that rest on few columns, and the blend of them with the factor fit."""

from __future__ import annotations

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from rrjax.factor.arrays import CACHED_VALUES, eigh, either, known_size, map_over, namespace, put, repeat
from rrjax.factor.latent import PSI_SCALE, Principal
from rrjax.factor.ridge.solver.folds import Folds
from rrjax.factor.ridge.solver.responses import Response
from rrjax.factor.spectral import RANK_TOLERANCE, TINY, decompose, penalty_grid, ridge_path, training_basis

STAGES = 3
START_ROWS = 160  # are enough to choose the first ridge's weights
BLEND_STEPS = 8
ROUND_STEPS, MOST_STEPS = 8, 96  # of Lanczos's method; convergence is checked after each round
TOLERANCE = 1e-5  # the squared error of its fitted values, as a share of the held-out one


class _Ridges(NamedTuple):
    """One stage's ridges of y on Z = X * weights. The last fold trains on all rows."""

    X: Float[Array, "rows columns"]
    weights: Float[Array, "folds columns"]
    targets: Float[Array, "folds rows"]  # y, centred
    penalties: Float[Array, "folds grid"]
    folds: Folds
    terms: Float[Array, "rows terms"]
    bases: Float[Array, "folds rows terms"]  # of the terms, orthonormal over each fold's training rows
    scored: Array

    def weigh(self, predictions: Float[Array, "folds grid size"]) -> tuple[Array, Array]:
        """The penalties' shares, and the held-out errors of their average."""
        targets = namespace(self).take_along_axis(self.targets, self.folds.held, axis=1)
        errors = ((targets[:, None] - predictions) * self.folds.real[:, None])[:-1]
        shares = plausibility((errors**2).sum(axis=(0, 2)), self.scored)
        return shares, shares @ errors


def starting_weights(principal: Principal, psi: Float[Array, " columns"]) -> Float[Array, "2 columns"]:
    """Two ways to weight the columns of the first ridge, for the evidence to choose between.

    In spectra, what the factors leave of a column is noise: the first is halfway, on the log scale, between
    whitening and plain standardising. In gene expression it is the column's own signal, which one dominant
    factor tends to hide: the second is the spread that the first principal axis leaves.
    """
    xp = namespace(psi)
    left = xp.maximum(1 - principal.axes[0] ** 2 / principal.rows, PSI_SCALE)
    return xp.stack([psi**-0.25, left**0.5])


def best_start(
    X: Float[Array, "rows columns"], response: Response, starts: Array
) -> Float[Array, " columns"]:
    """The weights under which a ridge has the most evidence. `X` has adjusted rows."""
    rows = response.some_samples(START_ROWS)
    X, y, train, terms = X[rows], response.y[rows], response.counted[rows] > 0, response.terms[rows]
    paths = map_over(lambda start: ridge_path(decompose(X * start, train, terms=terms), y), starts)
    return starts[paths.log_evidence.max(axis=1).argmax()]


def reweighted_ridges(
    X: Float[Array, "rows columns"], response: Response, start: Float[Array, " columns"]
) -> tuple[Float[Array, "stages columns"], Float[Array, "stages folds size"]]:
    """A ridge on `X * start`, then ridges that weight each column by its coefficient in the one before.

    Returns each stage's coefficients and held-out errors. The weights depend on y, so every fold finds its
    own; sharing them would make the later stages look far better than they are. `X` has adjusted rows.
    """
    xp, y, folds, scored = namespace(X), response.y, response.folds, response.scored()
    # The fit to all rows rides along as one more fold, which holds nothing out.
    train = xp.vstack([folds.train, xp.ones(len(y), bool)])
    with_all = Folds(train, xp.vstack([folds.held, folds.held[0]]), xp.vstack([folds.real, folds.real[0]]))
    squares, bases = train @ X**2, training_basis(response.terms, train)
    targets = _centre(xp.broadcast_to(y, train.shape), bases, train)

    def stage(index: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, all_coefficients, all_errors = state
        penalties = penalty_grid((weights**2 * squares).sum(axis=1), len(y))
        ridges = _Ridges(X, weights, targets, penalties, with_all, response.terms, bases, scored)
        # With very many folds, their Lanczos vectors would take far more memory than X.
        if min(X.shape) > MOST_STEPS and len(train) * MOST_STEPS <= 8 * len(X):
            converged, fit = _by_lanczos(ridges)
            coefficients, errors = either(converged, lambda: fit, lambda: _by_decomposing(ridges))
        else:
            coefficients, errors = _by_decomposing(ridges)
        size = xp.abs(coefficients)
        following = size / (size.max(axis=1, keepdims=True) + TINY)
        return following, put(all_coefficients, index, coefficients[-1]), put(all_errors, index, errors)

    results = xp.zeros((STAGES, len(start))), xp.zeros((STAGES, *folds.held.shape))
    return repeat(STAGES, stage, (xp.tile(start, (len(train), 1)), *results))[1:]


def _by_decomposing(ridges: _Ridges) -> tuple[Array, Array]:
    """Each fold's coefficients and held-out errors, averaged over penalties."""
    X, weights, targets, penalties, folds, terms, bases, _ = ridges

    def fit_fold(fold: tuple[Array, ...]) -> tuple[Array, Array]:
        weights, target, penalties, train, held = fold
        vectors, values, images, *_ = decompose(X * weights[..., None, :], train, held, terms)
        dual = target[..., None, :] @ vectors / (values[..., None, :] + penalties[..., None])
        return dual @ vectors.mT, dual @ images.mT

    each = weights, targets, penalties, folds.train, folds.held
    together = len(weights) * X.size <= CACHED_VALUES  # small folds cost little but the calls
    row_weights, predictions = fit_fold(each) if together else map_over(fit_fold, each, X.size)
    shares, errors = ridges.weigh(predictions)
    return weights**2 * ((folds.train * _centre(shares @ row_weights, bases, folds.train)) @ X), errors


class _Lanczos(NamedTuple):
    """For each fold, an orthonormal basis of the Krylov space of Z'Z and Z'y."""

    basis: Float[Array, "steps folds columns"]
    gram: Float[Array, "steps folds steps"]  # the lower triangle of basis Z'Z basis'
    held: Float[Array, "steps folds size"]  # basis Z[held]'
    following: Float[Array, "folds columns"]  # the next vector, not yet of length 1


def _by_lanczos(ridges: _Ridges) -> tuple[Array, tuple[Array, Array]]:
    """Whether Lanczos's method converged at the penalties that matter, and what `_by_decomposing` gives.

    One Krylov space serves every penalty, and each step serves every fold with two products by X.
    """
    X, weights, targets, penalties, (train, held, _), _, bases, _ = ridges
    xp, (folds, size), columns = namespace(X), held.shape, X.shape[1]
    first, in_fold = weights * ((targets * train) @ X), (xp.arange(folds)[:, None], held)

    def extend(step: int, space: _Lanczos) -> _Lanczos:
        length = xp.linalg.norm(space.following, axis=1)
        # Once the space is exhausted, only rounding is left, and the vectors that follow are zero.
        real = length > RANK_TOLERANCE * space.gram[0, :, 0]
        vector = space.following / xp.where(real, length, xp.inf)[:, None]
        basis, image = put(space.basis, step, vector), _centre((vector * weights) @ X.T, bases, train)
        so_far = basis[: known_size(step + 1, MOST_STEPS)].swapaxes(0, 1)
        following = (weights * ((image * train) @ X))[:, None]
        products = following @ so_far.mT
        following -= products @ so_far
        following -= (following @ so_far.mT) @ so_far  # once is not enough in floating point
        gram = put(space.gram, np.s_[step, :, : so_far.shape[1]], products[:, 0])
        return _Lanczos(basis, gram, put(space.held, step, image[in_fold]), following[:, 0])

    def one_round(done: int, space: _Lanczos) -> tuple[_Lanczos, Array, tuple[Array, Array]]:
        space = repeat(ROUND_STEPS, lambda step, space: extend(done + step, space), space)
        steps = known_size(done + ROUND_STEPS, MOST_STEPS)
        basis, gram, images = (part[:steps].swapaxes(0, 1) for part in space[:3])
        values, vectors = eigh(gram[..., :steps])
        scores = xp.linalg.norm(first, axis=1)[:, None, None] * vectors[:, :1]
        solutions = scores / (values[:, None] + penalties[..., None]) @ vectors.mT
        shares, errors = ridges.weigh(solutions @ images)
        # A squared residual over its penalty bounds the squared error of the fitted values. Each share is
        # charged that of the next smaller penalty, which may yet turn out better.
        residual = solutions[..., done + ROUND_STEPS - 1] ** 2 * (space.following**2).sum(axis=1)[:, None]
        bound = (residual / penalties).max(axis=0)
        converged = shares @ xp.append(bound[1:], bound[-1]) <= TOLERANCE * (errors**2).sum()
        return space, converged, (weights * ((shares @ solutions)[:, None] @ basis)[:, 0], errors)

    def unless_converged(index: int, state: tuple) -> tuple:
        return either(state[1], lambda: state, lambda: one_round(index * ROUND_STEPS, state[0]))

    basis, gram, images = (xp.zeros((MOST_STEPS, folds, last)) for last in (columns, MOST_STEPS, size))
    start = _Lanczos(basis, gram, images, first), xp.array(False), (first, xp.zeros((folds - 1, size)))
    return repeat(MOST_STEPS // ROUND_STEPS, unless_converged, start)[1:]


def _centre(values: Float[Array, "folds rows"], bases: Array, train: Array) -> Float[Array, "folds rows"]:
    """Subtract what the terms explain in each fold's training rows."""
    return values - (bases * ((values * train)[:, None] @ bases)).sum(axis=-1)


def blend(errors: Float[Array, "fits folds size"], scored: Array) -> Float[Array, " fits"]:
    """Shares that sum to 1: the mean over a grid of blends, each weighted by how well it predicts."""
    blends, flat = _blends(len(errors)), errors.reshape(len(errors), -1)
    return plausibility(((blends @ (flat @ flat.T)) * blends).sum(axis=1), scored) @ blends


@cache
def _blends(fits: int) -> np.ndarray:
    steps = product(range(BLEND_STEPS + 1), repeat=fits)
    return np.array([parts for parts in steps if sum(parts) == BLEND_STEPS]) / BLEND_STEPS


def plausibility(squared_error: Float[Array, " candidates"], scored: Array) -> Float[Array, " candidates"]:
    """Weights from the normal likelihood of held-out errors. On few rows this is steadier than the best."""
    floored = namespace(squared_error).maximum(squared_error, TINY)
    likelihood = (floored.min() / floored) ** (scored / 2)
    return likelihood / likelihood.sum()
