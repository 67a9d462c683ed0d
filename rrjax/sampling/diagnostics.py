"""Effective sample size and R-hat as ArviZ measures them (Vehtari and others, 2021, arXiv:1903.08008).

Sorting the draws would cost more than making them, so ranks come from a fine histogram. That moves a figure
by a percent or so, which `Precision` allows for.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from rrjax.core.devices import on_cpu
from rrjax.sampling import native

BINS, FEW = 1024, 32
CROWDED = 0.02  # the most of the draws that one bin may hold, unless they are equal
TAIL = 0.05  # the tail effective sample size is the worse of those for this quantile and its mirror image
MARGIN = 1.04  # how far past its target a figure must be, so that exact ranks would meet the target too
VALUES_AT_ONCE = 2**21
ROUNDING = 1e-9  # a smaller variance of scores or indicators is that of a constant
STUCK = 1e-4  # chains with a smaller share of the variance within them are worth one draw each

Draws = Float[Array, "quantity draw chain"]
Halves = Float[Array, "quantity 2 draw chain"]  # each chain, split in two


class Diagnostics(NamedTuple):
    """For each quantity, the smaller of its bulk and tail effective sample sizes, and its rank R-hat."""

    ess: Float[Array, " quantity"]
    rhat: Float[Array, " quantity"]


class Precision(NamedTuple):
    """What every quantity must reach."""

    ess: float
    rhat: float

    def shortfalls(self, found: Diagnostics) -> Float[Array, " quantity"]:
        """About how many times longer the chains had to be. Infinite where that is not known."""
        xp = found.ess.__array_namespace__()
        factor = MARGIN * xp.maximum(self.ess / found.ess, (found.rhat - 1) / (self.rhat - 1))
        return xp.where(xp.isnan(factor), xp.inf, factor)

    def shortfall(self, found: Diagnostics) -> Array:
        return self.shortfalls(found).max()


class Sample(NamedTuple):
    """What a sampler returns."""

    draws: Draws
    diagnostics: Diagnostics

    @staticmethod
    def blank(quantities: int, draws: int, chains: int, dtype: DTypeLike) -> Sample:
        """A sample of zeros, for a loop to start from."""
        zeros = jnp.zeros(quantities, dtype)
        return Sample(jnp.zeros((quantities, draws, chains), dtype), Diagnostics(zeros, zeros))


def diagnose(draws: Float[Array, "chain draw quantity"]) -> Diagnostics:
    """A quantity that never moves, or is not finite, gets NaN, which meets no target."""
    return diagnose_rows(jnp.transpose(draws, (2, 1, 0)))


def diagnose_rows(draws: Draws) -> Diagnostics:
    """`diagnose` for the layout that the kernels work in."""
    quantities, length, chains = draws.shape
    halves = draws[:, length % 2 :].reshape(quantities, 2, length // 2, chains)
    fills_vectors = native.WIDTH % chains == 0 and length // 2 * chains % native.WIDTH == 0
    if native.serves(draws.dtype) and fills_vectors and length >= native.WIDTH:
        return Diagnostics(*native.call("diagnose", [(quantities,)] * 2, halves, TAIL))
    if draws.size <= VALUES_AT_ONCE:
        return _diagnose_halves(halves)
    return jax.tree.map(jnp.ravel, jax.lax.map(_diagnose_halves, halves[:, None]))


def _diagnose_halves(halves: Halves) -> Diagnostics:
    draws = halves.reshape(len(halves), -1)
    bulk = _normal_scores(draws)
    folded = _normal_scores(jnp.abs(draws - _quantile(draws, bulk, 0.5)))
    tails = [draws <= _quantile(draws, bulk, chance) for chance in (TAIL, 1 - TAIL)]

    # A series that never moves, such as the tail of an event, gives NaN and is passed over.
    series = [each.reshape(halves.shape) for each in (bulk.scores, *tails)]
    spreads = [_spread(each) for each in series]
    rhats = [each.rhat for each in (spreads[0], _spread(folded.scores.reshape(halves.shape)))]
    figures = jnp.nanmin(_effective_sizes(series, spreads), axis=0), jnp.fmax(*rhats)
    usable = jnp.isfinite(draws).all(axis=1) & (jnp.ptp(draws, axis=1) > 0)
    return Diagnostics(*(jnp.where(usable, figure, jnp.nan).astype(draws.dtype) for figure in figures))


class _Ranked(NamedTuple):
    scores: Float[Array, "quantity draw"]  # the normal quantile of each draw's rank
    bins: Int[Array, "quantity draw"]
    counted: Int[Array, "quantity bin"]  # the draws in each bin or a lower one


def _normal_scores(draws: Float[Array, "quantity draw"]) -> _Ranked:
    """Draws that share a bin share their average rank."""
    total = draws.shape[1]
    # A few draws give a centre and a spread that heavy tails cannot upset. Neither need be accurate.
    few = jnp.sort(draws[:, np.arange(FEW) * (total - 1) // (FEW - 1)])
    low, centre, high = (few[:, FEW * eighths // 8, None] for eighths in (3, 4, 5))
    deviations, spread = draws - centre, high - low
    spread = jnp.where(spread > 0, spread, jnp.abs(deviations).mean(axis=1, keepdims=True))
    # The bins widen in proportion to the distance from the centre, so that any tails fit.
    ends = (end(axis=1, keepdims=True) for end in (deviations.min, deviations.max))
    first, last = (_signed_log(end / spread) for end in ends)
    place = (_signed_log(deviations / spread) - first) * ((BINS - 1) / (last - first))
    bins = place.astype("int32").clip(0, BINS - 1).astype("int16")
    counts = histogram(bins)

    # Draws that pile up far from the centre, yet differ, must be sorted after all.
    least, greatest = _ends_of_bin(draws, bins, counts.argmax(axis=1, keepdims=True))
    crowded = (counts.max(axis=1, keepdims=True) > CROWDED * total) & (greatest > least)

    def by_sorting(_: object) -> tuple[Array, Array, Array]:
        ranks = jax.vmap(jnp.searchsorted)(jnp.sort(draws), draws)
        even = (ranks * (BINS / total)).astype("int16").clip(0, BINS - 1)
        return jnp.array(False), even, histogram(even)

    # A loop of one turn or none. Under `vmap`, `cond` would sort every time.
    _, bins, counts = jax.lax.while_loop(lambda state: state[0], by_sorting, (crowded.any(), bins, counts))
    counted = jnp.cumsum(counts, axis=1, dtype="int32")
    scores = math.sqrt(2) * jax.lax.erf_inv(
        (2 * counted - counts - total).astype("float32") / (total + 1 / 4)
    )
    scores = jnp.take_along_axis(jax.lax.optimization_barrier(scores), bins, 1, mode="promise_in_bounds")
    return _Ranked(scores, bins, counted)


def _signed_log(values: Array) -> Array:
    """Rises about as sign(x) log(1 + |x|) does, since the bits of a float are nearly its logarithm."""
    distance = (1 + jnp.abs(values)).astype("float32").view("int32") - np.float32(1).view("int32")
    return jnp.where(values < 0, -distance, distance).astype("float32")


def _ends_of_bin(draws: Array, bins: Array, chosen: Int[Array, "quantity 1"]) -> tuple[Array, Array]:
    least = jnp.where(bins == chosen, draws, jnp.inf).min(axis=1, keepdims=True)
    return least, jnp.where(bins == chosen, draws, -jnp.inf).max(axis=1, keepdims=True)


def _quantile(draws: Array, ranked: _Ranked, chance: float) -> Float[Array, "quantity 1"]:
    """As if the few draws in its bin were evenly spaced."""
    place = chance * (draws.shape[1] - 1)
    earlier = ranked.counted <= place
    before = jnp.where(earlier, ranked.counted, 0).max(axis=1, keepdims=True)
    through = jnp.where(earlier, draws.shape[1], ranked.counted).min(axis=1, keepdims=True)
    least, greatest = _ends_of_bin(draws, ranked.bins, earlier.sum(axis=1, keepdims=True))
    share = jnp.minimum((place - before) / jnp.maximum(through - before - 1, 1), 1).astype(draws.dtype)
    return least + share * (greatest - least)


def histogram(bins: Int[Array, "quantity draw"]) -> Int[Array, "quantity bin"]:
    """In integers, whose sums do not depend on the order in which a GPU's threads add them."""
    cells = bins + BINS * np.arange(len(bins), dtype="int32")[:, None]
    counts = jnp.zeros(len(bins) * BINS, "int32").at[cells.ravel()].add(1, mode="promise_in_bounds")
    return counts.reshape(-1, BINS)


class _Spread(NamedTuple):
    means: Float[Array, "quantity 2 1 chain"]  # of each half chain
    within: Float[Array, " quantity"]  # the variance within half chains
    pooled: Float[Array, " quantity"]

    @property
    def rhat(self) -> Float[Array, " quantity"]:
        return jnp.sqrt(self.pooled / self.within)


def _spread(series: Halves) -> _Spread:
    """In one pass, which loses little since scores and indicators are near zero."""
    series, length = series.astype("float32"), series.shape[2]
    means, squares = (each.mean(axis=2, keepdims=True) for each in (series, series**2))
    variance = jnp.maximum(squares - means**2, 0).mean(axis=(1, 2, 3))
    pooled = variance + means.var(axis=(1, 2, 3), ddof=1)
    return _Spread(means, variance * length / (length - 1), jnp.where(pooled > ROUNDING, pooled, jnp.nan))


def _effective_sizes(series: list[Halves], spreads: list[_Spread]) -> Float[Array, "series quantity"]:
    """Geyer's estimate: pairs of autocorrelations are added for as long as they are positive and fall."""
    count, _, length, chains = series[0].shape
    _, within, pooled = map(jnp.stack, zip(*spreads, strict=True))
    # Every lag reads all of this. Half precision moves a correlation by less than a thousandth of itself.
    stored = "float32" if on_cpu() else "float16"
    centred = jnp.stack(
        [(each - spread.means).astype(stored) for each, spread in zip(series, spreads, strict=True)]
    )
    centred, total = centred.reshape(len(series), count, 2, -1), 2 * length * chains
    padded = jax.lax.optimization_barrier(jnp.pad(centred, [(0, 0), (0, 0), (0, 0), (0, length * chains)]))

    def from_draw(lag: Array | int) -> Array:
        return jax.lax.dynamic_slice_in_dim(padded, lag * chains, length * chains, axis=3).astype("float32")

    def correlation(lag: Array) -> Array:
        products = jnp.sum(from_draw(0) * from_draw(lag), axis=(2, 3))
        return jnp.where(lag == 0, 1, 1 - (within - products / total) / pooled)

    def add_pair(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        lag, last_pair, time = state
        even = correlation(lag)
        pair = jnp.where(lag < length - 4, jnp.minimum(even + correlation(lag + 1), last_pair), 0)
        # The first pair that is not positive still gives its even lag.
        return lag + 2, pair, time + jnp.where(pair > 0, 2 * pair, (last_pair > 0) * jnp.maximum(even, 0))

    # Chains that stand still, as a finished fit's do under `vmap`, would keep the loop going to the last lag.
    stuck = within < STUCK * pooled
    first_pair, first_time = (
        jnp.where(stuck, *each).astype("float32") for each in [(0, jnp.inf), (2 * length, -1)]
    )
    start = (jnp.int32(0), first_pair, first_time)
    time = jax.lax.while_loop(lambda state: jnp.any(state[1] > 0), add_pair, start)[2]
    return jnp.where(pooled > 0, total / jnp.maximum(time, 1 / math.log10(total)), jnp.nan)
