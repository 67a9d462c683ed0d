"""Means, standard deviations and quantiles of draws, without the sort that would cost more than they did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rrjax.sampling import native
from rrjax.sampling.diagnostics import BINS, histogram

TOLERANCE = 1e-3  # of a quantile, in standard deviations
MAX_HALVINGS = 150  # the whole range of a float32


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
    """NumPy's quantiles, within the tolerance: a histogram finds the bin, and bisection does the rest."""
    position = np.asarray(levels)[:, None] * (draws.shape[1] - 1)
    rank = np.floor(position) + 1  # draws at or below the lower of the two order statistics
    # Cantelli's inequality brackets an order statistic.
    below = float(np.sqrt(draws.shape[1] / rank - 1).max()) + 0.01
    above = float(np.sqrt(rank / (draws.shape[1] - rank)).max()) + 0.01
    rank, share = rank.astype(draws.dtype), (position % 1).astype(draws.dtype)

    origin, width = mean - below * sd, (below + above) / BINS * sd
    bins = ((draws - origin[:, None]) / width[:, None]).astype("int32").clip(0, BINS - 1)
    counted = jnp.cumsum(histogram(bins), axis=1, dtype="int32")
    earlier = counted < rank[..., None]
    low = origin + earlier.sum(axis=-1, dtype=draws.dtype) * width
    # Rounding can put a draw on the wrong side of a bin's edge.
    slack = width / 100 + 2 * jnp.finfo(draws.dtype).eps * jnp.abs(low)
    ends = (
        jnp.stack([low - slack, jnp.where(earlier, counted, 0).max(axis=-1)]),
        jnp.stack([low + width + slack, jnp.where(earlier, draws.shape[1], counted).min(axis=-1)]),
    )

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

    halvings = np.log2(1.02 * (below + above) / BINS / TOLERANCE)
    lower, reached = jax.lax.while_loop(coarse, halve, (0, *ends))[2]
    following = jnp.min(jnp.where(draws > lower[..., None], draws, jnp.inf), axis=-1)
    upper = jnp.where((reached > rank) | jnp.isinf(following), lower, following)
    return lower + share * (upper - lower)
