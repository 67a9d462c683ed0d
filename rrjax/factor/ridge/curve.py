"""The nonlinear part of a prediction. It takes NumPy's arrays or JAX's, and does not import JAX."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float

WAVES_AT_ONCE = 128  # keeps memory small, however many rows there are


class Curve(NamedTuple):
    """What a smooth fit adds to the linear one: a sum of waves in a few scores, and a change of slope.

    The waves are random Fourier features of a Gaussian kernel, so no training row need be kept. The curve
    fades beyond the training rows, and leaves the linear fit.
    """

    share: Float[Array, "*responses"]  # of the smooth fit in the blend; the other fields include it
    mean: Float[Array, " columns"]
    projection: Float[Array, "*responses columns scores"]
    frequencies: Float[Array, "scores waves"]
    amplitudes: Float[Array, "*responses waves"]
    phases: Float[Array, "*responses waves"]
    slope: Float[Array, "*responses columns"]
    offset: Float[Array, "*responses"]
    reach: Float[Array, "*responses"]  # the squared length of the scores at which half the curve is left

    def __call__(self, x: Float[ArrayLike, "*rows columns"]) -> Float[Array, "*rows_and_responses"]:
        centred = x - self.mean
        xp = centred.__array_namespace__()
        scores = xp.tensordot(centred, self.projection, axes=((-1,), (-2,)))
        total = centred @ self.slope.T + self.offset
        for start in range(0, self.frequencies.shape[1], WAVES_AT_ONCE):
            block = slice(start, start + WAVES_AT_ONCE)
            angles = scores @ self.frequencies[:, block] - self.phases[..., block]
            total = total + (xp.cos(angles) * self.amplitudes[..., block]).sum(axis=-1)
        return total / (1 + ((scores**2).sum(axis=-1) / self.reach) ** 4)
