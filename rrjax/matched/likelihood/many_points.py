"""The likelihood at many coefficient vectors at once, laid out as columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.matched.likelihood.conditional import Groups
from rrjax.matched.likelihood.sets import Group, ManyCases, Pairs

Columns = Float[Array, "terms chain"]
FLOAT32_ROWS = 50_000
PRODUCT_LENGTH = 120  # this many halves multiply to a normal float32


def sampling_dtype(groups: Groups) -> str:
    """Float32 while its rounding stays far below the changes in density that a Metropolis test compares."""
    rows = sum(group.offset.size for group in groups)
    large_sets = any(isinstance(group, ManyCases) and group.offset.shape[1] > 512 for group in groups)
    return "float64" if rows > FLOAT32_ROWS or large_sets else "float32"


def cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda a: a.astype(dtype) if jnp.issubdtype(a.dtype, jnp.floating) else a, tree)


def likelihood(groups: Groups) -> Callable[[Columns], tuple[Array, Columns]]:
    """A function for each chain's log likelihood and score. Whichever goes unused is compiled away."""
    groups = cast(groups, sampling_dtype(groups))
    # The barrier keeps the transposes as arrays of their own, which multiply faster.
    transposes = jax.lax.optimization_barrier([g.x.reshape(-1, g.x.shape[-1]).T for g in groups])

    def evaluate(coefficients: Columns) -> tuple[Array, Columns]:
        values, scores = [], []
        for group, transpose in zip(groups, transposes, strict=True):
            value, residual = _value_and_residual(group, group.x @ coefficients + group.offset[..., None])
            values.append(value)
            scores.append(transpose @ residual.reshape(-1, residual.shape[-1]))
        return sum(values[1:], values[0]), sum(scores[1:], scores[0])

    return evaluate


def _value_and_residual(group: Group, predictor: Array) -> tuple[Array, Array]:
    if not isinstance(group, Pairs):
        each, residual = jax.vmap(lambda p: (group.log_likelihood(p), group.residual(p)), -1, -1)(predictor)
        return each.sum(axis=0), residual
    # One tanh serves both, and one log a whole run of pairs: sigmoid(|x|) = (1 + |tanh(x / 2)|) / 2.
    tanh = jnp.tanh(predictor / 2)
    run = max(length for length in range(1, PRODUCT_LENGTH + 1) if len(tanh) % length == 0)
    products = (0.5 + 0.5 * jnp.abs(tanh)).reshape(-1, run, tanh.shape[-1]).prod(axis=1)
    return jnp.log(products).sum(axis=0) + jnp.minimum(predictor, 0).sum(axis=0), 0.5 - 0.5 * tanh
