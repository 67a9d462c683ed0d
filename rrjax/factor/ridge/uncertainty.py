"""The standard error of a prediction. It takes NumPy's arrays or JAX's, and does not import JAX."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Array, ArrayLike, Float, Int

FURTHEST_LEVEL = 2.0  # standard deviations of the predictions, beyond which the noise is taken as constant


class RidgeLeverage(NamedTuple):
    """A Bayesian ridge on the whitened columns, kept only for its predictive variance."""

    mean: Float[Array, " columns"]
    weights: Float[Array, " columns"]
    axes: Float[Array, "rank columns"]  # each of squared length `values`
    values: Float[Array, " rank"]
    penalty: Float[Array, "*responses"]

    def __call__(self, x: Float[ArrayLike, "*rows columns"]) -> Float[Array, "*rows_and_responses"]:
        """The variance of the ridge's prediction, as a multiple of the noise's."""
        whitened = (x - self.mean) * self.weights
        explained = (whitened @ self.axes.T) ** 2 @ (1 / (self.values + self.penalty[..., None])).T
        return ((whitened**2).sum(axis=-1) - explained.T).clip(min=0).T / self.penalty


class Noise(NamedTuple):
    """The size of each response's errors. Its logarithm is linear in the predicted level."""

    scale: Float[Array, "*responses"]  # at the central level
    rows: Float[Array, "*responses"]  # the number of samples
    degrees: Float[Array, "*responses"]  # of freedom, for Student's t
    centre: Float[ArrayLike, "*responses"] = 0.0  # with `spread`, the held-out predictions' mean and SD
    spread: Float[ArrayLike, "*responses"] = 1.0
    slope: Float[ArrayLike, "*responses"] = 0.0

    def level(self, prediction: Array | np.ndarray) -> Array | np.ndarray:
        return ((prediction - self.centre) / self.spread).clip(-FURTHEST_LEVEL, FURTHEST_LEVEL)

    def __call__(self, leverage: Array | np.ndarray, prediction: Array | np.ndarray) -> Array:
        """The standard error of a new response."""
        growth = math.e ** (self.slope * self.level(prediction))
        return self.scale * growth * (1 + 1 / self.rows + leverage) ** 0.5


class Uncertainty(NamedTuple):
    """A standard error's shape comes from a ridge's leverage, and its size from held-out errors."""

    leverage: RidgeLeverage
    noise: Noise

    @property
    def degrees(self) -> Float[Array, "*responses"]:
        return self.noise.degrees

    def __call__(self, x: Float[ArrayLike, "*rows columns"], prediction: Array) -> Array:
        return self.noise(self.leverage(x), prediction)


class HeldOut(NamedTuple):
    """What cross-validation found for each training row. It is NaN where no fold scored a response."""

    prediction: Float[Array, "rows *responses"]
    leverage: Float[Array, "rows *responses"]
    fold: Int[Array, " rows"]  # the last that scored the row, or -1
    sample: Int[Array, " rows"]  # the row that represents its sample
