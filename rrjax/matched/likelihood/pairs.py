"""The conditional likelihood of 1:1 sets."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.matched.likelihood.base import ByRow, ByUnit
from rrjax.matched.likelihood.differences import Differences

PRODUCT_LENGTH = 120  # this many halves multiply to a normal float32


class Pairs(Differences):
    """1:1 sets. `x` has the axes (sets, terms)."""

    def log_likelihood(self, predictor: ByRow) -> ByUnit:
        return jax.nn.log_sigmoid(predictor)

    def residual(self, predictor: ByRow) -> ByRow:
        return jax.nn.sigmoid(-predictor)

    def information(self, predictor: ByRow) -> Float[Array, "terms terms"]:
        smaller_odds = jnp.exp(-jnp.abs(predictor))
        variance = self.weighted(smaller_odds / (1 + smaller_odds) ** 2)
        return (self.x * variance[:, None]).T @ self.x

    def value_and_residual(self, predictors: Float[Array, "sets chains"]) -> tuple[Array, Array]:
        if self.weight is not None:
            return super().value_and_residual(predictors)
        # One tanh serves both, and one log a whole run of pairs: sigmoid(|x|) = (1 + |tanh(x / 2)|) / 2.
        tanh = jnp.tanh(predictors / 2)
        run = max(length for length in range(1, PRODUCT_LENGTH + 1) if len(tanh) % length == 0)
        products = (0.5 + 0.5 * jnp.abs(tanh)).reshape(-1, run, tanh.shape[-1]).prod(axis=1)
        return jnp.log(products).sum(axis=0) + jnp.minimum(predictors, 0).sum(axis=0), 0.5 - 0.5 * tanh
