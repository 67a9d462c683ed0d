"""A move that trades sigma^2 against the noise that y takes from the factors.

X leaves each row's factors a little uncertain. Dense direct effects that point along the loadings multiply
that doubt, and pass it to y as noise. The data fix only the total of the two kinds of noise. Given the
factors neither can change, so here they are integrated out.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from rrjax.factor.joint.model import DENSE, FACTOR, OWN, Prior, Rows, State
from rrjax.factor.joint.moves.noise import Noise, choose
from rrjax.factor.joint.moves.regression import SINGULAR, net_root

# The move is a Gibbs step on a grid of totals and of the log odds of sigma^2's share.
TOTALS, SHARES = 6, 24
SHARE_SPACING = 0.4


def trade_noise(noise: Noise, state: State, rows: Rows, prior: Prior) -> State:
    """Redraw sigma^2 and the size of theta - W Lambda, holding the dense part's own variance fixed.

    The factors are stale afterwards, and must be drawn next.
    """
    loadings, (k, p) = state.loadings, state.loadings.shape
    used, present = state.theta != 0, (loadings != 0).any(1)
    net, root = state.net_effects(), net_root(state)

    # Adding these to theta and Lambda doubles `net`, and hardly changes the regression of y on x.
    along = cho_solve((root, True), net)
    theta_step, direct_step = along * used, -along @ loadings

    through = jnp.linalg.solve(jnp.eye(k) + loadings @ loadings.T, net)
    coefficients = jnp.stack([state.direct, direct_step]) + through @ loadings
    fitted, fitted_step = coefficients / jnp.sqrt(state.psi) @ rows.x[:, : len(rows.y)]
    passed_on = net @ through

    log_total = jnp.log(state.sigma2 + passed_on) + _window(noise, TOTALS)[:, None] * rows.n_labelled**-0.5
    log_odds = jnp.log(state.sigma2 / passed_on) + _window(noise, SHARES) * SHARE_SPACING
    log_sigma2 = log_total - jax.nn.softplus(-log_odds)
    log_stretch = (log_sigma2 - log_odds - jnp.log(passed_on)) / 2
    sigma2, change = jnp.exp(log_sigma2), jnp.expm1(log_stretch)

    def log_normal(values: Array, step: Array, count: Array | int, variance: Array) -> Array:
        squares = values @ values + change * (2 * values @ step + change * (step @ step))
        return -(count * jnp.log(variance) + squares / variance) / 2

    own, dense_variance = state.own, state.sigma2 * state.slabs[DENSE]
    own_variance, dense_slab = dense_variance + sigma2 * state.slabs[OWN], dense_variance / sigma2
    log_density = (
        log_normal(rows.y - fitted, -fitted_step, rows.n_labelled, jnp.exp(log_total))
        + log_normal(state.theta, theta_step, used.sum(), sigma2 * state.slabs[FACTOR])
        + log_normal(state.direct * own, direct_step * own, own.sum(), own_variance)
        + log_normal(state.direct * ~own, direct_step * ~own, 0, dense_variance)
        - (prior.noise_shape * log_sigma2 + prior.noise_scale / sigma2)
        - (jnp.log(dense_slab) + prior.slab_scales(p)[DENSE] / dense_slab)
        + present.sum() * log_stretch  # the Jacobian
    )
    pick = jnp.argmax(log_density + noise.gumbel(TOTALS, SHARES))
    proposed = state._replace(
        theta=state.theta + change.ravel()[pick] * theta_step,
        direct=state.direct + change.ravel()[pick] * direct_step,
        sigma2=sigma2.ravel()[pick],
        slabs=state.slabs.at[DENSE].set(dense_slab.ravel()[pick]),
    )
    return choose(state.dense & present.any() & (jnp.diag(root) > SINGULAR).all(), proposed, state)


def _window(noise: Noise, size: int) -> Float[Array, " size"]:
    """Consecutive whole numbers, with 0 equally likely to be any of them. That makes the step reversible."""
    return jnp.arange(size) - jnp.floor(noise.uniform() * size)
