"""Whether the draws are precise enough."""

from __future__ import annotations

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from rrjax.sampling.diagnostics import Diagnostics, diagnose

BLOCK = 64  # quantities diagnosed together, which bounds memory when p is large


def diagnose_draws(draws: Mapping[str, Array]) -> dict[str, Diagnostics]:
    """Diagnostics of every reported quantity. An event that happens in all draws or none counts as exact."""
    return {name: _diagnose(values) for name, values in draws.items()}


@jax.jit
def _diagnose(draws: Array) -> Diagnostics:
    flat = draws.reshape(*draws.shape[:2], -1)
    count, width = flat.shape[2], min(BLOCK, flat.shape[2])

    def block(start: Array) -> Diagnostics:
        values = flat[..., jnp.minimum(start + jnp.arange(width), count - 1)].astype("float32")
        ess, rhat = diagnose(values)
        exact = (values == values[0, 0]).all((0, 1)) & (draws.dtype == bool)
        return Diagnostics(jnp.where(exact, flat[..., 0].size, ess), jnp.where(exact, 1.0, rhat))

    return jax.tree.map(lambda blocks: blocks.ravel()[:count], jax.lax.map(block, jnp.arange(0, count, width)))


def shortfall(found: Diagnostics, ess: ArrayLike, rhat: ArrayLike) -> Array:
    """Roughly how many times longer the chains must run for each quantity. At 1 or less it is precise enough."""
    return jnp.nan_to_num(jnp.maximum(ess / found.ess, (found.rhat - 1) / (rhat - 1)), nan=jnp.inf)
