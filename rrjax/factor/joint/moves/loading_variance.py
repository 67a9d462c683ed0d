"""A move that trades a loading against its predictor's residual variance.

A factor with one or two large loadings can trade them against psi and leave the covariance of (x, y) almost
as it was. Given the factors, that takes about as many sweeps as there are rows, so here they are
integrated out.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from rrjax.core.devices import map_rows
from rrjax.factor.joint.model import FACTOR, Prior, Rows, State
from rrjax.factor.joint.moves.noise import Noise, choose


def trade_loading(noise: Noise, state: State, rows: Rows, prior: Prior) -> State:
    """Stretch one loading and shrink the rest of its factor, holding every variable's variance fixed.

    The factors are stale afterwards, and must be drawn next.
    """
    k, p = state.loadings.shape
    loads = state.loadings != 0
    # A factor with few loadings is picked more often. The move changes no zero, so the choice is symmetric.
    pick = jnp.argmax(
        jnp.where(loads, noise.gumbel(k, p) - 2 * jnp.log(loads.sum(1, keepdims=True)), -jnp.inf)
    )
    factor = jnp.arange(k) == pick // p
    step = noise.normal() * rows.count ** (-(noise.uniform() ** 2) / 2)
    log_stretch = step * jnp.outer(factor, jnp.where(jnp.arange(p) == pick % p, 1.0, -1.0))

    stretched = state.loadings * jnp.exp(log_stretch)
    ratio = 1 + (state.loadings**2 - stretched**2).sum(0)  # of each psi to its old value
    theta, direct = state.theta * jnp.exp(-step * factor), state.direct / jnp.sqrt(ratio)
    sigma2 = state.sigma2 + (state.theta**2 - theta**2).sum() + (state.direct**2 - direct**2).sum()
    proposed = state._replace(
        loadings=stretched / jnp.sqrt(ratio), psi=state.psi * ratio, theta=theta, direct=direct, sigma2=sigma2
    )
    coefficients = loads.sum(0) + (state.direct_variances() > 0)
    log_jacobian = (loads * log_stretch).sum() - step * ((state.theta != 0) & factor).sum()
    log_jacobian -= coefficients @ jnp.log(ratio) / 2

    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), state, proposed)
    old, new = map_rows(lambda state: _log_density(state, rows, prior), both)
    # A variance below zero makes the ratio not a number, and the move is refused.
    return choose(jnp.log(noise.uniform()) < new - old + log_jacobian, proposed, state)


def _log_density(state: State, rows: Rows, prior: Prior) -> Array:
    """The terms of the log posterior that this move changes, with the factors integrated out."""
    loadings, x = state.loadings, rows.x / jnp.sqrt(state.psi)[:, None]
    root = jnp.linalg.cholesky(jnp.eye(len(loadings)) + loadings @ loadings.T)
    net = state.net_effects()
    white = solve_triangular(root, jnp.column_stack([loadings @ x, net]), lower=True)
    scores, net = white[:, :-1], white[:, -1]
    errors, variance = rows.y - (state.direct @ x + net @ scores)[: len(rows.y)], state.sigma2 + net @ net
    deviance = rows.count * (jnp.log(state.psi).sum() + 2 * jnp.log(jnp.diag(root)).sum())
    deviance += (
        (x**2).sum() - (scores**2).sum() + rows.n_labelled * jnp.log(variance) + errors @ errors / variance
    )

    slabs = jnp.append(state.direct_variances(), (state.theta != 0) * state.slabs[FACTOR])
    squares = (jnp.append(state.direct, state.theta) ** 2 / jnp.where(slabs > 0, slabs, 1.0)).sum()
    deviance += state.xi @ (loadings**2).sum(1) + (squares + 2 * prior.noise_scale) / state.sigma2
    deviance += ((slabs > 0).sum() + 2 * prior.noise_shape + 2) * jnp.log(state.sigma2)
    return -deviance / 2 - ((prior.psi_shape + 1) * jnp.log(state.psi) + prior.psi_scale / state.psi).sum()
