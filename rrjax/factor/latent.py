"""The factor model x = B f + noise: its mode, and the features [f, r] that an estimate of it defines."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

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

    def discounted(self, reliability: Float[Array, " columns"]) -> FactorDraws:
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

    def best_loadings(psi: Array) -> Array:
        whitening = psi**-0.5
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

    varying = jnp.maximum(used.sum(), 1)
    left_over = jnp.sum(jnp.where(jnp.arange(len(variances)) < count, 0, variances)) / varying
    start = jnp.where(used, jnp.maximum(left_over, with_prior(jnp.zeros(()))), 1.0)
    _, psi = alternate(best_loadings, with_prior, start, MODE_TOLERANCE * varying / columns, MODE_STEPS)
    return FactorDraws(best_loadings(psi)[None], psi[None] ** -0.5)


def alternate(
    best_loadings: Callable[[Array], Array],
    regularise: Callable[[Array], Array],
    psi: Float[Array, " columns"],
    tolerance: Float[ArrayLike, ""],
    most_steps: int,
) -> tuple[Float[Array, "columns factors"], Float[Array, " columns"]]:
    """Fit a factor model of standardised columns: the best loadings for psi, then the psi that they leave.

    Args:
        best_loadings: Takes psi to B / sqrt(psi), from the leading eigenpairs of the whitened correlations.
        regularise: Takes the variances that B leaves to the next psi, which must be positive.
        psi: Where to start.
        tolerance: The mean change in log psi at which to stop.
        most_steps: The most steps to take.

    Returns:
        B, and the psi that it leaves.
    """

    def step(state: tuple[Array, Array, Array, int]) -> tuple[Array, Array, Array, int]:
        _, psi, _, steps = state
        loadings = jnp.sqrt(psi)[:, None] * best_loadings(psi)
        updated = regularise(jnp.maximum(1 - jnp.sum(loadings**2, axis=1), 0))
        return loadings, updated, jnp.abs(jnp.log(updated / psi)).mean(), steps + 1

    start = (jnp.zeros_like(jax.eval_shape(best_loadings, psi)), psi, jnp.array(jnp.inf, psi.dtype), 0)
    return jax.lax.while_loop(lambda state: (state[2] > tolerance) & (state[3] < most_steps), step, start)[:2]
