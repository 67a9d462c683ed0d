"""Ridge regression along a grid of penalties, from one eigendecomposition of the smaller Gram matrix."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rrjax.factor.arrays import eigh, namespace

RANK_TOLERANCE = 1e-14
DEPENDENT = 1e-10  # terms that keep less than this share of their squared length repeat the others
TINY = 1e-100
GRID_POINTS = 23


class Spectrum(NamedTuple):
    """The eigenpairs of R R' over the training rows, after centring on them."""

    vectors: Float[Array, "rows rank"]  # zero in rows that are not for training
    values: Float[Array, " rank"]
    held: Float[Array, "size rank"]  # R[held] R' vectors
    train: Bool[Array, " rows"]
    basis: Float[Array, "rows terms"]  # of the unpenalised terms, orthonormal over the training rows

    def centre(self, table: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        return centre(table, self.basis, self.train)

    def degrees(self) -> Float[Array, ""]:
        """The training rows, less the terms."""
        return self.train @ (1 - (self.basis**2).sum(axis=1))


def orthonormalising(terms: Float[Array, "... rows terms"]) -> Float[Array, "... terms terms"]:
    """The matrix that makes the columns of `terms` orthonormal, or zero where they depend on each other."""
    xp, (values, vectors) = namespace(terms), eigh(terms.mT @ terms)
    real = values > DEPENDENT * xp.maximum(values[..., -1:], 1)
    return vectors / xp.sqrt(xp.where(real, values, xp.inf))[..., None, :]


def training_basis(terms: Float[Array, "rows terms"], train: Bool[Array, "... rows"]) -> Array:
    """A basis of the terms that is orthonormal over the training rows."""
    return terms @ orthonormalising(terms * train[..., None])


def centre(table: Float[Array, "rows ..."], basis: Array, train: Bool[Array, " rows"]) -> Array:
    """Subtract from every row what the terms explain in the training rows. For an intercept, their mean."""
    return table - basis @ ((basis.mT * train[..., None, :]) @ table)


def decompose(
    R: Float[Array, "rows columns"],
    train: Bool[Array, " rows"] | None = None,
    held: Int[Array, " size"] | None = None,
    terms: Float[Array, "rows terms"] | None = None,
) -> Spectrum:
    """The spectrum of the training rows of `R`, by default all. The default `terms` are an intercept.

    `R`, `train` and `held` may all have a first axis for folds.
    """
    xp, (rows, columns), every_row = namespace(R), R.shape[-2:], train is None
    train = xp.ones(rows, bool) if train is None else train
    places = (xp.zeros(0, int),) if held is None else (*np.indices(held.shape, sparse=True)[:-1], held)
    basis, mask = training_basis(xp.ones((rows, 1)) if terms is None else terms, train), train[..., None]
    R = centre(R, basis, train)
    if rows <= columns:
        kernel = R @ R.mT * mask.mT
        gram = kernel * mask
    else:
        fitted = R if every_row else R * mask
        gram = fitted.mT @ fitted
    values, vectors = eigh(gram)
    real = values > RANK_TOLERANCE * values[..., -1:] + TINY
    values, vectors = values * real, vectors * real[..., None, :]
    if rows <= columns:
        return Spectrum(vectors * mask, values, kernel[places] @ vectors, train, basis)
    root = xp.sqrt(xp.where(real, values, 1.0))[..., None, :]
    return Spectrum(fitted @ (vectors / root), values, R[places] @ (vectors * root), train, basis)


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
    evidence = -(log_determinant + spectrum.degrees() * xp.log(unexplained)) / 2
    return RidgePath(penalties, dual, evidence, target)
