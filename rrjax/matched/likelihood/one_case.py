"""The conditional likelihood of sets with one case, or with one control."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.matched.likelihood.base import ByRow, ByUnit
from rrjax.matched.likelihood.differences import Differences


class OneCase(Differences):
    """1:M sets. `x` has the axes (controls, sets, terms). M:1 sets have the same likelihood."""

    def _odds(self, predictor: ByRow) -> tuple[ByRow, ByUnit, ByUnit]:
        """The controls' odds and all members' total, both over the largest odds; and the log of that."""
        log_largest = jax.lax.stop_gradient(jnp.maximum(jnp.max(-predictor, axis=0), 0))
        odds = jnp.exp(-predictor - log_largest)
        return odds, jnp.exp(-log_largest) + odds.sum(axis=0), log_largest

    def log_likelihood(self, predictor: ByRow) -> ByUnit:
        _, total, log_largest = self._odds(predictor)
        return -jnp.log(total) - log_largest

    def residual(self, predictor: ByRow) -> ByRow:
        odds, total, _ = self._odds(predictor)
        return odds / total

    def information(self, predictor: ByRow) -> Float[Array, "terms terms"]:
        chance = self.residual(predictor)
        mean = self.sum_by_unit(chance[..., None] * self.x)
        second_moment = jnp.einsum("cs,csi,csj->ij", self.weighted(chance), self.x, self.x)
        return second_moment - self.weighted(mean.T) @ mean

    def sum_by_unit(self, values: Array) -> Array:
        return values.sum(axis=0)
