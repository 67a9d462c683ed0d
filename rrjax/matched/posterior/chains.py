"""The likelihood at many coefficient vectors at once, laid out as columns."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.matched.likelihood import Groups
from rrjax.matched.sets import Group, ManyCases, Pairs

Columns = Float[Array, "terms chain"]
FLOAT32_ROWS = 50_000


def sampling_dtype(groups: Groups) -> str:
    """Float32 while its rounding stays far below the changes in density that a Metropolis test compares."""
    rows = sum(group.offset.size for group in groups)
    large_sets = any(isinstance(group, ManyCases) and group.offset.shape[1] > 512 for group in groups)
    return "float64" if rows > FLOAT32_ROWS or large_sets else "float32"


def cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda a: a.astype(dtype) if jnp.issubdtype(a.dtype, jnp.floating) else a, tree)


def _predictor(group: Group, coefficients: Columns) -> Array:
    return group.x @ coefficients + group.offset[..., None]


def log_likelihood(groups: Groups, coefficients: Columns) -> Float[Array, " chain"]:
    parts = []
    for group in groups:
        predictor = _predictor(group, coefficients)
        if isinstance(group, Pairs):
            # Twice as quick as log_sigmoid, whose relative accuracy near zero a sum has no use for.
            each = jnp.minimum(predictor, 0) - jnp.log(1 + jnp.exp(-jnp.abs(predictor)))
        else:
            each = jax.vmap(group.log_likelihood, -1, -1)(predictor)
        parts.append(each.sum(axis=0))
    return sum(parts[1:], parts[0])


def score(groups: Groups, coefficients: Columns) -> Columns:
    parts = []
    for group in groups:
        predictor = _predictor(group, coefficients)
        if isinstance(group, Pairs):
            residual = 0.5 - 0.5 * jnp.tanh(0.5 * predictor)  # a third of the time of exp and a division
        else:
            residual = jax.vmap(group.residual, -1, -1)(predictor)
        parts.append(group.x.reshape(-1, len(coefficients)).T @ residual.reshape(-1, residual.shape[-1]))
    return sum(parts[1:], parts[0])
