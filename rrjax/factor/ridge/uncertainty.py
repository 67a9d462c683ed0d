"""The standard error of a prediction: its shape from a ridge's leverage, its size from held-out errors."""

from __future__ import annotations

from typing import NamedTuple

from jaxtyping import Array, ArrayLike, Float, Int

from rrjax.factor.arrays import map_over, namespace
from rrjax.factor.ridge.solver.folds import Folds
from rrjax.factor.spectral import decompose, ridge_path

MIN_DEGREES = 2.0


class Uncertainty(NamedTuple):
    """A Bayesian ridge on the whitened columns, kept only for its predictive variance."""

    mean: Float[Array, " columns"]
    weights: Float[Array, " columns"]
    axes: Float[Array, "rank columns"]  # each of squared length `values`
    values: Float[Array, " rank"]
    penalty: Float[Array, "*responses"]
    noise: Float[Array, "*responses"]
    rows: Float[Array, ""]  # the number of samples
    degrees: Float[Array, ""]  # of freedom, for Student's t

    def __call__(self, x: Float[ArrayLike, "*rows columns"]) -> Float[Array, "*rows_and_responses"]:
        xp, whitened = namespace(self, x), (x - self.mean) * self.weights
        explained = (whitened @ self.axes.T) ** 2 @ (1 / (self.values + self.penalty[..., None])).T
        leverage = xp.maximum((whitened**2).sum(axis=-1) - explained.T, 0).T / self.penalty
        return self.noise * xp.sqrt(1 + 1 / self.rows + leverage)


def calibrate(
    X: Float[Array, "rows columns"],
    weights: Float[Array, " columns"],
    Y: Float[Array, "responses rows"],
    held_out: Float[Array, "responses folds size"],
    folds: Folds,
    samples: Int[Array, " rows"],
    by_fold: bool,
    tuned: int,
) -> Uncertainty:
    """Set the noise so that held-out errors, divided by their standard errors, have variance 1.

    The ridge sees one scan of each sample. A held-out row's standard error is that of leaving its sample out,
    or with `by_fold` its whole fold: a group or a block can lie much further from the rest than one row does.
    The same errors chose `tuned` numbers, which makes them too small. Each costs a degree of freedom.
    """
    xp = namespace(X)
    representatives = samples == xp.arange(len(X))
    count = representatives.sum(dtype=float)
    degrees = xp.maximum(count - 1 - tuned, MIN_DEGREES)
    mean = X.mean(axis=0)
    whitened = (X - mean) * weights
    spectrum = decompose(whitened, representatives)
    paths = map_over(lambda y: ridge_path(spectrum, y), Y)
    penalty = paths.penalties[0, xp.argmax(paths.log_evidence, axis=1)][:, None]

    def fold_precision(fold: Folds) -> Float[Array, "responses size"]:
        part = decompose(whitened, fold.train & representatives, fold.held)
        lengths = xp.sum(part.centre(whitened)[fold.held] ** 2, axis=1)
        leverage = xp.maximum(lengths - 1 / (part.values + penalty) @ part.held.T**2, 0) / penalty
        return 1 / (1 + 1 / part.train.sum() + leverage)

    if by_fold:
        precision = map_over(fold_precision, folds).swapaxes(0, 1)
    else:
        # One less a row's leverage is the inverse of its predictive variance when it is left out.
        leverage = 1 / count + (spectrum.values / (spectrum.values + penalty)) @ spectrum.vectors.T**2
        precision = xp.abs(1 - leverage)[:, samples[folds.held]]
    variance = xp.sum(held_out**2 * precision, axis=(1, 2)) / folds.real.sum()
    noise = xp.sqrt(variance * xp.maximum(count - 1, MIN_DEGREES) / degrees)
    axes = spectrum.vectors.T @ whitened
    return Uncertainty(mean, weights, axes, spectrum.values, penalty[:, 0], noise, count, degrees)
