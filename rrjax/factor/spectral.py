"""Ridge regression along a grid of penalties, from one eigendecomposition of the smaller Gram matrix."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rrjax.factor.arrays import eigh, namespace

RANK_TOLERANCE = 1e-14
TINY = 1e-100
GRID_POINTS = 23


class Spectrum(NamedTuple):
    """The eigenpairs of R R' over the training rows, after centring on them."""

    vectors: Float[Array, "rows rank"]  # zero in rows that are not for training
    values: Float[Array, " rank"]
    held: Float[Array, "size rank"]  # R[held] R' vectors
    train: Bool[Array, " rows"]

    def centre(self, table: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        return centre(table, self.train)


def centre(table: Float[Array, "rows ..."], train: Bool[Array, " rows"]) -> Float[Array, "rows ..."]:
    """Subtract the training rows' mean from every row."""
    return table - (train / train.sum()) @ table


def decompose(
    R: Float[Array, "rows columns"],
    train: Bool[Array, " rows"] | None = None,
    held: Int[Array, " size"] | None = None,
) -> Spectrum:
    """The spectrum of the training rows of `R`, which by default are all of them."""
    xp, every_row = namespace(R), train is None
    train = xp.ones(len(R), bool) if train is None else train
    held = xp.zeros(0, int) if held is None else held
    R = centre(R, train)
    wide = len(R) <= R.shape[1]
    if wide:
        kernel = R @ R.T * train
        gram = kernel * train[:, None]
    else:
        fitted = R if every_row else R * train[:, None]
        gram = fitted.T @ fitted
    values, vectors = eigh(gram)
    real = values > RANK_TOLERANCE * values[-1] + TINY
    values, vectors = values * real, vectors * real
    if wide:
        return Spectrum(vectors * train[:, None], values, kernel[held] @ vectors, train)
    root = xp.sqrt(xp.where(real, values, 1.0))
    return Spectrum(fitted @ (vectors / root), values, R[held] @ (vectors * root), train)


def penalty_grid(sum_of_squares: Float[Array, "..."], rows: int, points: int = GRID_POINTS) -> Array:
    """Penalties from one that leaves almost no fit to one that leaves almost no residual."""
    least = 0.03 / rows
    signal_to_noise = least * (1e8 / least) ** (np.arange(points) / (points - 1))
    scale = namespace(sum_of_squares).where(sum_of_squares > TINY, sum_of_squares / rows, 1.0)
    return scale[..., None] / signal_to_noise


class RidgePath(NamedTuple):
    """A one-penalty ridge along its grid of penalties."""

    penalties: Float[Array, " grid"]
    dual: Float[Array, "grid rank"]
    log_evidence: Float[Array, " grid"]
    target: Float[Array, " rows"]  # y, centred


def ridge_path(spectrum: Spectrum, y: Float[Array, " rows"], points: int = GRID_POINTS) -> RidgePath:
    xp, target = namespace(spectrum), spectrum.centre(y)
    penalties = penalty_grid(spectrum.values.sum(), len(y), points)
    scores = target @ spectrum.vectors
    dual = scores / (spectrum.values + penalties[:, None])
    total = xp.sum(target**2 * spectrum.train)
    unexplained = xp.maximum(total - dual @ (spectrum.values * scores), RANK_TOLERANCE * total + TINY)
    log_determinant = xp.log1p(spectrum.values / penalties[:, None]).sum(axis=1)
    evidence = -(log_determinant + (spectrum.train.sum() - 1) * xp.log(unexplained)) / 2
    return RidgePath(penalties, dual, evidence, target)
