"""Effective sample size, R-hat and quantiles, without the sorts and Fourier transforms that cost more than
the sampler itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

MAX_LAG = 256
# In variances. Under heavy tails raw squares have no finite variance, and so no effective sample size.
SQUARES_CAP = 25
LEAST_HALVINGS, MAX_HALVINGS = 14, 150


class Diagnostics(NamedTuple):
    """For each quantity, the worse of the figures for its draws and for their squared deviations."""

    ess: Float[Array, " quantity"]
    rhat: Float[Array, " quantity"]


class Sample(NamedTuple):
    """What a sampler returns."""

    draws: Float[Array, "quantity draw chain"]
    diagnostics: Diagnostics

    @staticmethod
    def blank(quantities: jax.ShapeDtypeStruct, draws: int, chains: int) -> Sample:
        """A sample of zeros, for a loop to start from."""
        zeros = jnp.zeros(quantities.shape[0], quantities.dtype)
        return Sample(jnp.zeros((len(zeros), draws, chains), zeros.dtype), Diagnostics(zeros, zeros))


class Precision(NamedTuple):
    """What every quantity must reach."""

    ess: float
    rhat: float | Array

    def is_met(self, diagnostics: Diagnostics) -> Array:
        return jnp.all((diagnostics.ess >= self.ess) & (diagnostics.rhat <= self.rhat))

    def shortfall(self, diagnostics: Diagnostics) -> Array:
        """About how many times longer the chains had to be."""
        return jnp.max(jnp.maximum(self.ess / diagnostics.ess, (diagnostics.rhat - 1) / (self.rhat - 1)))


def diagnose(draws: Float[Array, "chain draw quantity"]) -> Diagnostics:
    """Split R-hat, and effective sample size by Geyer's initial monotone sequence, over split chains.

    A quantity that never moves, or is not finite, gets NaN, which meets no target.
    """
    return diagnose_rows(jnp.transpose(draws, (2, 1, 0)))


def diagnose_rows(draws: Float[Array, "quantity draw chain"]) -> Diagnostics:
    """`diagnose` for the layout that the kernel works in."""
    quantities, length, chains = draws.shape
    half = length // 2
    halves = draws[:, length - 2 * half :].reshape(quantities, 2, half, chains)
    deviations = halves - halves.mean(axis=(1, 2, 3), keepdims=True)
    squares = deviations**2
    squares = jnp.minimum(squares, SQUARES_CAP * squares.mean(axis=(1, 2, 3), keepdims=True))
    ess, rhat = _split_diagnostics(jnp.concatenate([deviations, squares]))
    # Two values of equal frequency have one squared deviation, which then says nothing.
    return Diagnostics(
        jnp.where(jnp.isnan(ess[quantities:]), ess[:quantities], ess.reshape(2, -1).min(axis=0)),
        jnp.where(jnp.isnan(rhat[quantities:]), rhat[:quantities], rhat.reshape(2, -1).max(axis=0)),
    )


def _split_diagnostics(series: Float[Array, "quantity 2 draw chain"]) -> tuple[Array, Array]:
    quantities, _, length, chains = series.shape
    total = 2 * length * chains
    means = series.mean(axis=2, keepdims=True)
    between = means.reshape(quantities, -1).var(axis=1, ddof=1)
    pairs = min(length, MAX_LAG) // 2
    centred = (series - means).reshape(quantities, 2, -1)
    variance = jnp.sum(centred**2, axis=(1, 2)) / total
    within, pooled = variance * length / (length - 1), variance + between
    padded = jnp.pad(centred, [(0, 0), (0, 0), (0, 2 * pairs * chains)])
    with_next = padded[..., :-chains] + padded[..., chains:]
    noise = (2 / total) ** 0.5  # the standard error of a pair of correlations; a smaller pair is the last

    def add_pair(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, previous, summed = state
        later = jax.lax.dynamic_slice_in_dim(with_next, 2 * index * chains, length * chains, axis=2)
        covariance = jnp.sum(centred * later, axis=(1, 2)) / total
        pair = jnp.clip(2 - (2 * within - covariance) / pooled, 0, previous)
        return index + 1, jnp.where(pair < noise, 0, pair), summed + pair

    start = (jnp.zeros((), "int32"), jnp.full_like(variance, 2), jnp.zeros_like(variance))
    _, last, summed = jax.lax.while_loop(lambda s: (s[0] < pairs) & jnp.any(s[1] > 0), add_pair, start)
    # The sequence only falls, so its last value bounds the lags that were not reached.
    time = 2 * (summed + last * (length // 2 - pairs)) - 1
    return total / jnp.maximum(time, 1 / float(np.log10(total))), jnp.sqrt(pooled / within)


def quantiles(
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
