"""Moves on the factors, their scale, and the predictors' residual variances."""

from __future__ import annotations

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from rrjax.factor.joint.model import FACTOR, Prior, Rows, State
from rrjax.factor.joint.moves.noise import Noise


def draw_factors(noise: Noise, state: State, rows: Rows) -> State:
    """Draw every row's factors from their conditional distribution."""
    k, labelled = len(state.theta), len(rows.y)
    projected = (jnp.vstack([state.loadings, state.direct]) / jnp.sqrt(state.psi)) @ rows.x
    precision = jnp.eye(k) + state.loadings @ state.loadings.T
    net = state.net_effects()
    linear = projected[:k, :labelled] + jnp.outer(net, rows.y - projected[k, :labelled]) / state.sigma2
    with_y = precision + jnp.outer(net, net) / state.sigma2
    blocks = [_draw_block(noise, with_y, linear, rows.n_labelled, rows.shortened[0])]
    if rows.x.shape[1] > labelled:
        blocks.append(
            _draw_block(noise, precision, projected[:k, labelled:], rows.n_unlabelled, rows.shortened[1])
        )
    return state._replace(factors=jnp.hstack(blocks))


def _draw_block(noise: Noise, precision: Array, linear: Array, count: Array, shortened: bool) -> Array:
    k, stored = linear.shape
    if not shortened:
        normal = noise.normal(k, stored)
    else:
        # Bartlett's factor of the cross-product of the rows that were rotated to zero.
        degrees = count - stored + k - jnp.arange(k)
        bartlett = jnp.tril(noise.normal(k, k), -1) + jnp.diag(jnp.sqrt(2 * noise.gamma(degrees / 2)))
        normal = jnp.hstack([noise.normal(k, stored - k), bartlett])
    root = solve_triangular(jnp.linalg.cholesky(precision), jnp.eye(k), lower=True)
    return root.T @ (root @ linear + normal)


def rescale_factors(noise: Noise, state: State, rows: Rows, prior: Prior) -> State:
    """Stretch each factor and shrink its coefficients to match, which no likelihood notices."""
    used = state.theta != 0
    gamma, valid = noise.gamma_attempt(rows.count / 2 + prior.xi_shape - jnp.where(used, 0.5, 0.0))
    squared = gamma / ((state.factors**2).sum(1) / 2 + prior.xi_rate * state.xi)
    log_ratio = state.theta**2 * (1 - 1 / squared) / (2 * state.sigma2 * state.slabs[FACTOR])
    stretch = jnp.where(valid & (noise.uniform(len(used)) < jnp.exp(log_ratio)), jnp.sqrt(squared), 1.0)
    return state._replace(
        factors=state.factors * stretch[:, None],
        loadings=state.loadings / stretch[:, None],
        xi=state.xi * stretch**2,
        theta=state.theta / stretch,
    )


def draw_psi(noise: Noise, state: State, rows: Rows, prior: Prior, cross: Array) -> State:
    """Update every residual variance, holding the coefficients on the scale of x fixed.

    `cross` is the product of the factors with x / sqrt(psi).
    """
    loadings = state.loadings
    penalised = state.factors @ state.factors.T + jnp.diag(state.xi)
    change = (loadings * (penalised @ loadings - 2 * cross)).sum(0)
    squares = (rows.x**2).sum(1) + state.psi * change
    gamma, valid = noise.gamma_attempt(((loadings != 0).sum(0) + rows.count) / 2 + prior.psi_shape)
    ratio = (prior.psi_scale + squares / 2) / gamma / state.psi

    variances = state.sigma2 * state.direct_variances()
    exponent = state.direct**2 * (1 - ratio) / (2 * jnp.where(variances > 0, variances, 1.0))
    chance = jnp.where(variances > 0, jnp.sqrt(ratio) * jnp.exp(exponent), 1.0)
    root = jnp.where(valid & (noise.uniform(len(ratio)) < chance), jnp.sqrt(ratio), 1.0)
    return state._replace(psi=state.psi * root**2, loadings=loadings / root, direct=state.direct * root)
