"""Reweighted ridges for responses that rest on few columns, and the blend of them with the factor fit."""

from __future__ import annotations

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rrjax.factor.ridge.folds import Folds
from rrjax.factor.ridge.two_penalties import batch_size
from rrjax.factor.spectral import TINY, decompose, ridge_path

STAGES = 3
BLEND_STEPS = 8


def reweighted_ridges(
    X: Float[Array, "rows columns"],
    y: Float[Array, " rows"],
    start: Float[Array, " columns"],
    folds: Folds,
    scored: Array,
) -> tuple[Float[Array, "stages columns"], Float[Array, "stages folds size"]]:
    """A ridge on `X * start`, then ridges that weight each column by its coefficient in the one before.

    Returns each stage's coefficients and held-out errors. The weights depend on y, so every fold finds its
    own; sharing them would make the later stages look far better than they are. `scored` is the number of
    samples that have a held-out error.
    """
    # The fit to all rows rides along as one more fold, which holds nothing out.
    train = jnp.vstack([folds.train, jnp.ones(len(y), bool)])
    held = jnp.vstack([folds.held, folds.held[0]])

    def fit_fold(fold: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        weights, train, held = fold
        spectrum = decompose(X * weights, train, held)
        path = ridge_path(spectrum, y)
        return path.dual @ spectrum.vectors.T, path.target[held] - path.dual @ spectrum.held.T

    def stage(weights: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        batch = batch_size(len(train), X.size)
        row_weights, errors = jax.lax.map(fit_fold, (weights, train, held), batch_size=batch)
        errors = errors[:-1].swapaxes(0, 1) * folds.real
        shares = _plausibility(jnp.sum(errors**2, axis=(1, 2)), scored)
        row_weights = shares @ row_weights
        row_weights -= train * (row_weights.sum(axis=1) / train.sum(axis=1))[:, None]  # centres X
        coefficients = weights**2 * (row_weights @ X)
        size = jnp.abs(coefficients)
        following = size / (size.max(axis=1, keepdims=True) + TINY)
        return following, (coefficients[-1], jnp.tensordot(shares, errors, 1))

    _, results = jax.lax.scan(stage, jnp.tile(start, (len(train), 1)), length=STAGES)
    return results


def blend(errors: Float[Array, "fits folds size"], scored: Array) -> Float[Array, " fits"]:
    """Shares that sum to 1: the mean over a grid of blends, each weighted by how well it predicts."""
    steps = product(range(BLEND_STEPS + 1), repeat=len(errors))
    blends = np.array([parts for parts in steps if sum(parts) == BLEND_STEPS]) / BLEND_STEPS
    flat = errors.reshape(len(errors), -1)
    return _plausibility(jnp.sum((blends @ (flat @ flat.T)) * blends, axis=1), scored) @ blends


def _plausibility(squared_error: Float[Array, " candidates"], scored: Array) -> Float[Array, " candidates"]:
    """Weights from the normal likelihood of held-out errors. On few rows this is steadier than the best."""
    return jax.nn.softmax(-scored / 2 * jnp.log(jnp.maximum(squared_error, TINY)))
