"""Effective sample sizes and R-hats of the reported quantities, some of which are events."""

from __future__ import annotations

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from rrjax.sampling.diagnostics import Diagnostics, Precision, diagnose

BLOCK = 64  # quantities diagnosed together: one shape to compile, and little memory when p is large


@jax.jit
def diagnose_block(draws: Float[ArrayLike, "chain draw quantity"]) -> Diagnostics:
    """As `diagnose`, except that an event that happens in every draw or in none meets any target."""
    values = jnp.asarray(draws)
    ess, rhat = diagnose(values)
    settled = (values == 0).all((0, 1)) | (values == 1).all((0, 1))
    return Diagnostics(jnp.where(settled, values[..., 0].size, ess), jnp.where(settled, 1.0, rhat))


def diagnose_draws(draws: Mapping[str, np.ndarray]) -> dict[str, Diagnostics]:
    """NumPy diagnostics for draws (chain, draw, ...), flattened."""
    found = {}
    for name, values in draws.items():
        flat = values.reshape(*values.shape[:2], -1)
        blocks = [
            diagnose_block(flat.take(start + np.arange(BLOCK), axis=2, mode="clip").astype("float32"))
            for start in range(0, flat.shape[2], BLOCK)
        ]
        found[name] = jax.tree.map(lambda *parts, n=flat.shape[2]: np.concatenate(parts)[:n], *blocks)
    return found


def shortfalls(found: Diagnostics, target: Precision) -> Array:
    """About how many times longer the chains had to be, for each quantity. Infinite if it is not known."""
    xp = found.ess.__array_namespace__()
    factor = xp.maximum(target.ess / found.ess, (found.rhat - 1) / (target.rhat - 1))
    return xp.where(xp.isnan(factor), xp.inf, factor)
