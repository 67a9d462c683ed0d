"""Sizing the standard errors from the held-out errors."""

from __future__ import annotations

from jaxtyping import Array, Float, Int

from rrjax.factor.arrays import map_over, namespace
from rrjax.factor.ridge.solver.folds import Folds
from rrjax.factor.ridge.uncertainty import Noise, RidgeLeverage, Uncertainty
from rrjax.factor.spectral import decompose, ridge_path

MIN_DEGREES = 2.0


def calibrate(
    X: Float[Array, "rows columns"],
    weights: Float[Array, " columns"],
    Y: Float[Array, "responses rows"],
    held_out: Float[Array, "responses folds size"],
    folds: Folds,
    samples: Int[Array, " rows"],
    by_fold: bool,
    tuned: int,
) -> tuple[Uncertainty, Float[Array, "responses rows"]]:
    """Set the noise so that held-out errors, divided by their standard errors, have variance 1.

    The ridge sees one scan of each sample. A held-out row's standard error is that of leaving its sample out,
    or with `by_fold` its whole fold: a group or a block can lie much further from the rest than one row does.
    The same errors chose `tuned` numbers, which makes them too small. Each costs a degree of freedom.
    Each row's held-out leverage is returned too.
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
    ridge = RidgeLeverage(mean, weights, axes, spectrum.values, penalty[:, 0])
    leverage = xp.maximum(1 / map_over(folds.by_row, precision) - 1 - 1 / count, 0)
    return Uncertainty(ridge, Noise(noise, count, degrees)), leverage
