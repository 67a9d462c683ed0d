"""The standard error of a prediction: its shape from a ridge's leverage, its size from held-out errors.

It works on NumPy's arrays and on JAX's, and imports no JAX.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float


class RidgeLeverage(NamedTuple):
    """A Bayesian ridge on the whitened columns, kept only for its predictive variance."""

    mean: Float[Array, " columns"]
    weights: Float[Array, " columns"]
    axes: Float[Array, "rank columns"]  # each of squared length `values`
    values: Float[Array, " rank"]
    penalty: Float[Array, "*responses"]

    def __call__(self, x: Float[ArrayLike, "*rows columns"]) -> Float[Array, "*rows_and_responses"]:
        whitened = (x - self.mean) * self.weights
        explained = (whitened @ self.axes.T) ** 2 @ (1 / (self.values + self.penalty[..., None])).T
        return ((whitened**2).sum(axis=-1) - explained.T).clip(0).T / self.penalty


class Noise(NamedTuple):
    """The size of the errors."""

    scale: Float[Array, "*responses"]
    rows: Float[Array, ""]  # the number of samples
    degrees: Float[Array, ""]  # of freedom, for Student's t

    def __call__(self, leverage: ArrayLike, prediction: ArrayLike) -> Float[Array, "*rows_and_responses"]:
        return self.scale * (1 + 1 / self.rows + leverage) ** 0.5


class Uncertainty(NamedTuple):
    leverage: RidgeLeverage
    noise: Noise

    @property
    def degrees(self) -> Array:
        return self.noise.degrees

    def __call__(self, x: ArrayLike, prediction: ArrayLike) -> Float[Array, "*rows_and_responses"]:
        return self.noise(self.leverage(x), prediction)
