"""The jackknife and the bootstrap of whole sets, written as weights, and the bootstrap's BCa limits."""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from rrjax.core.devices import on_cpu
from rrjax.matched.likelihood.conditional import Groups, occupied

# With more sets than this they are left out in groups, which keeps the time linear in the sets.
MAX_JACKKNIFE_FITS = 1000
ACCELERATOR_BYTES = 2**28  # for the refits that run side by side
BYTES_PER_VALUE = 32  # a refit holds about four float64 copies of the data


class Replicates(NamedTuple):
    """A statistic on each resample and each jackknife sample, with NaN where it does not exist."""

    resampled: Float[Array, "resamples values"]
    jackknifed: Float[Array, "jackknife values"]
    jackknife_fits: Array  # the rows after these stand for padding

    def jackknife_variance(self) -> Float[Array, " values"]:
        """Tukey's estimate of the statistic's variance, from the samples in which it exists."""
        return (self.jackknife_fits - 1) * jnp.nanvar(self.jackknifed, axis=0)


def resample_counts(
    key: PRNGKeyArray, index: Array, present: Bool[Array, " slots"]
) -> Float[Array, " slots"]:
    """How often each set is drawn in resample number `index`."""
    draws = jax.random.uniform(jax.random.fold_in(key, index), present.shape) * present.sum()
    counts = jnp.zeros(len(present), "int32").at[draws.astype("int32")].add(present)
    return (counts[jnp.cumsum(present) - 1] * present).astype(float)


def replicate(
    statistic: Callable[[Array], Array], key: PRNGKeyArray, groups: Groups, resamples: int
) -> Replicates:
    """Evaluate a function of the set weights on the jackknife and on any resamples, as one batch."""
    present = occupied(groups)
    jackknife = min(len(present), MAX_JACKKNIFE_FITS)
    rank = jnp.cumsum(present) - 1
    if len(present) > jackknife:
        # Sets may come sorted, and groups dealt from them in turn would be too much alike.
        rank = jnp.argsort(jnp.argsort(jnp.where(present, jax.random.uniform(key, present.shape), 1)))

    def evaluate(index: Array) -> Array:
        weights = (present & (rank % jackknife != index - resamples)).astype(float)
        if resamples:
            weights = jnp.where(index < resamples, resample_counts(key, index, present), weights)
        return statistic(weights)

    # On a CPU they run in turn: side by side, every fit would wait for the slowest.
    width = ACCELERATOR_BYTES // (BYTES_PER_VALUE * sum(group.x.size for group in groups)) + 1
    batch = None if on_cpu() else min(width, resamples + jackknife)
    results = jax.lax.map(evaluate, jnp.arange(resamples + jackknife), batch_size=batch)
    fits = jnp.minimum(present.sum(), jackknife)
    jackknifed = jnp.where(jnp.arange(jackknife)[:, None] < fits, results[resamples:], jnp.nan)
    return Replicates(results[:resamples], jackknifed, fits)


def bca_limits(
    estimate: Float[Array, " values"], replicates: Replicates, level: float
) -> Float[Array, "2 values"]:
    """Efron's bias-corrected and accelerated limits."""
    resampled, jackknifed, _ = replicates
    usable = jnp.isfinite(resampled).sum(axis=0)
    below = ((resampled < estimate).sum(axis=0) + (resampled <= estimate).sum(axis=0)) / 2
    bias = ndtri(jnp.clip(below, 0.5, usable - 0.5).astype(estimate.dtype) / usable)
    influence = jnp.nanmean(jackknifed, axis=0) - jackknifed
    acceleration = jnp.nan_to_num(
        jnp.nansum(influence**3, axis=0) / (6 * jnp.nansum(influence**2, axis=0) ** 1.5)
    )

    shifted = bias + NormalDist().inv_cdf((1 + level) / 2) * jnp.array([[-1.0], [1.0]])
    # Past its pole the adjustment would jump to the other tail.
    chances = ndtr(bias + shifted / jnp.maximum(1 - acceleration * shifted, 1e-9))
    return jax.vmap(jnp.nanquantile, in_axes=1, out_axes=1)(resampled, chances)
