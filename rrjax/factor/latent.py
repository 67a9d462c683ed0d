"""The factor model x = B f + noise: its mode, and the features [f, r] that an estimate of it defines."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# Each psi is inverse gamma with this many degrees of freedom and this scale, on standardised columns.
PSI_DEGREES = 2.0
PSI_SCALE = 1e-4
MODE_STEPS = 25
MODE_TOLERANCE = 0.01
VARIANCE_RULE = 0.9


class FactorDraws(NamedTuple):
    """Draws of a factor model; the mode is a single draw. Factors that are not in use have zero loadings."""

    loadings: Float[Array, "draws columns factors"]  # B / sqrt(psi)
    whitening: Float[Array, "draws columns"]  # 1 / sqrt(psi)

    def trusting(self, reliability: Float[Array, " columns"]) -> FactorDraws:
        """Inflate psi for the columns whose scale is poorly known."""
        return FactorDraws(self.loadings * reliability[:, None], self.whitening * reliability)

    def features(
        self, X: Float[Array, "rows columns"]
    ) -> tuple[Float[Array, "rows factors"], Float[Array, "rows columns"]]:
        """The posterior means of the factors f and of the whitened residuals r. Both are linear in `X`."""

        def add_draw(sums: tuple[Array, Array], draw: FactorDraws) -> tuple[tuple[Array, Array], None]:
            factors = X @ factor_weights(draw.loadings, draw.whitening)
            return (sums[0] + factors, sums[1] + factors @ draw.loadings.T), None

        draws, _, width = self.loadings.shape
        (factors, common), _ = jax.lax.scan(add_draw, (jnp.zeros((len(X), width)), jnp.zeros(X.shape)), self)
        return factors / draws, X * self.whitening.mean(axis=0) - common / draws

    def coefficients(
        self, on_factors: Float[Array, "responses factors"], on_residuals: Float[Array, "responses columns"]
    ) -> Float[Array, "responses columns"]:
        """Turn coefficients on [f, r] into coefficients on x."""
        _, pull_back = jax.vjp(self.features, jnp.zeros_like(on_residuals))
        return pull_back((on_factors, on_residuals))[0]


def factor_weights(
    loadings: Float[Array, "columns factors"], whitening: Float[Array, " columns"]
) -> Float[Array, "columns factors"]:
    """The matrix A for which E(f | x) = x A."""
    precision = jnp.eye(loadings.shape[1]) + loadings.T @ loadings
    return (whitening[:, None] * loadings) @ jnp.linalg.inv(precision)


def principal_variances(X: Float[Array, "rows columns"]) -> Float[Array, " rank"]:
    """The variances along the principal axes of centred `X`, largest first."""
    gram = X @ X.T if len(X) <= X.shape[1] else X.T @ X
    return jnp.maximum(jnp.linalg.eigvalsh(gram)[::-1], 0) / len(X)


def count_by_variance_rule(variances: Float[Array, " rank"]) -> Int[Array, ""]:
    """The fewest principal axes that hold 90% of the variance."""
    return jnp.sum(jnp.cumsum(variances) < VARIANCE_RULE * variances.sum()) + 1


def find_mode(
    X: Float[Array, "rows columns"],
    used: Bool[Array, " columns"],
    variances: Float[Array, " rank"],
    count: Int[Array, ""],
    width: int,
) -> FactorDraws:
    """The mode of the model with `count` factors, padded to `width`, for standardised `X`."""
    rows, columns = X.shape
    gram = X.T @ X if rows > columns else None

    def best_loadings(whitening: Array) -> Array:
        if gram is None:
            whitened = X * whitening
            values, vectors = jnp.linalg.eigh(whitened @ whitened.T, symmetrize_input=False)
        else:
            values, vectors = jnp.linalg.eigh(gram * jnp.outer(whitening, whitening), symmetrize_input=False)
        values, vectors = jnp.maximum(values[::-1][:width], rows), vectors[:, ::-1][:, :width]
        axes = whitened.T @ vectors / jnp.sqrt(values) if gram is None else vectors
        return axes * jnp.sqrt(jnp.where(jnp.arange(width) < count, values - rows, 0) / rows)

    def with_prior(residual: Array) -> Array:
        return jnp.where(used, (rows * residual + PSI_DEGREES * PSI_SCALE) / (rows + PSI_DEGREES), 1.0)

    # The loop runs once more after psi settles, so that the loadings returned belong to the last psi.
    def step(state: tuple) -> tuple:
        steps, psi, _, settled, _ = state
        loadings = best_loadings(psi**-0.5)
        updated = with_prior(jnp.maximum(1 - psi * jnp.sum(loadings**2, axis=1), 0))
        moving = jnp.abs(jnp.log(updated / psi)).sum() >= MODE_TOLERANCE * used.sum()
        return (
            steps + 1,
            jnp.where(settled, psi, updated),
            loadings,
            ~moving | (steps + 1 >= MODE_STEPS),
            settled,
        )

    left_over = jnp.sum(jnp.where(jnp.arange(len(variances)) < count, 0, variances)) / jnp.maximum(
        used.sum(), 1
    )
    start = jnp.where(used, jnp.maximum(left_over, with_prior(jnp.zeros(()))), 1.0)
    state = (0, start, jnp.zeros((columns, width)), jnp.array(False), jnp.array(False))
    _, psi, loadings, _, _ = jax.lax.while_loop(lambda state: ~state[-1], step, state)
    return FactorDraws(loadings[None], psi[None] ** -0.5)
