"""The standard error of a prediction: its shape from a ridge's leverage, its size from held-out errors."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.factor.ridge.folds import Folds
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
    rows: Float[Array, ""]
    degrees: Float[Array, ""]  # of freedom, for Student's t

    def __call__(self, x: Float[Array, " columns"]) -> Float[Array, "*responses"]:
        whitened = (x - self.mean) * self.weights
        explained = (1 / (self.values + self.penalty[..., None])) @ (self.axes @ whitened) ** 2
        leverage = jnp.maximum(whitened @ whitened - explained, 0) / self.penalty
        return self.noise * jnp.sqrt(1 + 1 / self.rows + leverage)


def calibrate(
    X: Float[Array, "rows columns"],
    weights: Float[Array, " columns"],
    Y: Float[Array, "responses rows"],
    held_out: Float[Array, "responses folds size"],
    folds: Folds,
    tuned: int,
) -> Uncertainty:
    """Set the noise so that held-out errors, divided by their standard errors, have variance 1.

    The same errors chose `tuned` numbers, which makes them too small. Each costs a degree of freedom.
    """
    rows = float(len(X))
    degrees = max(rows - 1 - tuned, MIN_DEGREES)
    mean = X.mean(axis=0)
    whitened = (X - mean) * weights
    spectrum = decompose(whitened)

    def one_response(y: Array, errors: Array) -> tuple[Array, Array]:
        path = ridge_path(spectrum, y)
        penalty = path.penalties[jnp.argmax(path.log_evidence)]
        # One less a row's leverage is the inverse of its predictive variance when it is left out.
        precision = 1 - 1 / len(y) - spectrum.vectors**2 @ (spectrum.values / (spectrum.values + penalty))
        return penalty, jnp.sqrt(jnp.sum(errors**2 * jnp.abs(precision[folds.held])) / folds.real.sum())

    penalty, noise = jax.vmap(one_response)(Y, held_out)
    noise *= ((rows - 1) / degrees) ** 0.5
    axes = spectrum.vectors.T @ whitened
    return Uncertainty(
        mean, weights, axes, spectrum.values, penalty, noise, jnp.array(rows), jnp.array(degrees)
    )
