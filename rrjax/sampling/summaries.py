"""Means, standard deviations and quantiles of draws, without the sort that would cost more than they did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rrjax.sampling import native

LEAST_HALVINGS, MAX_HALVINGS = 14, 150  # a thousandth of a bracket of 16 SDs; the whole range of a float32


class Summaries(NamedTuple):
    mean: Float[Array, " quantity"]
    sd: Float[Array, " quantity"]
    positive: Float[Array, " quantity"]  # how many draws are above zero
    quantiles: Float[Array, "level quantity"]


def summarise(draws: Float[Array, "quantity draw"], levels: Sequence[float]) -> Summaries:
    if native.serves(draws.dtype) and draws.shape[1] % (2 * native.WIDTH) == 0:
        shapes = [*[draws.shape[:1]] * 3, (len(levels), len(draws))]
        return Summaries(*native.call("summarise", shapes, draws, np.array(levels)))
    mean = draws.mean(axis=1)
    sd = jnp.sqrt(jnp.sum((draws - mean[:, None]) ** 2, axis=1) / (draws.shape[1] - 1))
    positive = jnp.sum(draws > 0, axis=1, dtype=draws.dtype)
    return Summaries(mean, sd, positive, _quantiles(draws, mean, sd, levels))


def _quantiles(
    draws: Float[Array, "quantity draw"], mean: Array, sd: Array, levels: Sequence[float]
) -> Float[Array, "level quantity"]:
    """NumPy's quantiles, to within a thousandth of a standard deviation, by bisection on counts."""
    position = np.asarray(levels)[:, None] * (draws.shape[1] - 1)
    rank = np.floor(position) + 1  # draws at or below the lower of the two order statistics
    # Cantelli's inequality brackets an order statistic.
    below = np.sqrt(draws.shape[1] / rank - 1) + 0.01
    above = np.sqrt(rank / (draws.shape[1] - rank)) + 0.01
    rank, below, above, share = (v.astype(draws.dtype) for v in (rank, below, above, position % 1))

    def halve(state: tuple) -> tuple:
        done, low, high = state  # each end is a value, stacked on the count of draws up to it
        value = (low[0] + high[0]) / 2
        middle = jnp.stack([value, jnp.sum(draws <= value[..., None], axis=-1, dtype=draws.dtype)])
        enough = middle[1] >= rank
        return done + 1, jnp.where(enough, low, middle), jnp.where(enough, middle, high)

    def coarse(state: tuple) -> Array:
        done, low, high = state
        # Under heavy tails a small share of the standard deviation can still hold most of the draws.
        crowded = (high[1] - low[1] > draws.shape[1] / 500) & (high[0] - low[0] > 1e-6 * jnp.abs(high[0]))
        return (done < halvings) | (crowded.any() & (done < MAX_HALVINGS))

    halvings = LEAST_HALVINGS + int(np.log2(max((above + below).max() / 8, 1)))
    low, high = mean - below * sd, mean + above * sd
    ends = jnp.stack([low, 0 * low]), jnp.stack([high, 0 * high + draws.shape[1]])
    lower = jax.lax.while_loop(coarse, halve, (0, *ends))[2][0]
    beyond = draws > lower[..., None]
    tied = draws.shape[1] - jnp.sum(beyond, axis=-1, dtype=draws.dtype) > rank
    upper = jnp.where(tied, lower, jnp.min(jnp.where(beyond, draws, jnp.inf), axis=-1))
    return lower + share * (upper - lower)
