"""The two ways to hold the rest of the model still, so that y is a normal regression on theta and Lambda."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from rrjax.factor.joint.model import Prior, Rows, State
from rrjax.factor.joint.moves.noise import Noise, choose, quick_log

SINGULAR = 1e-5  # a smaller pivot means that some factors' loadings are combinations of the others'


class Regression(NamedTuple):
    """y = Lambda'residuals + theta'factors + noise."""

    residuals: Float[Array, "p observations"]
    factors: Float[Array, "k observations"]
    y: Float[Array, " observations"]
    variances: Float[Array, " observations"]  # of the noise, over sigma^2
    shape: Float[Array, ""]  # with `scale`, the inverse gamma law of sigma^2 before y's squares are added
    scale: Float[Array, ""]
    sigma2: Float[Array, ""]
    holds_sigma: Bool[ArrayLike, ""]  # whether sigma^2 stays as it is, or is integrated out
    holds_dense: Bool[ArrayLike, ""]  # whether the dense part must stay on or off

    def log_fit(self, squares: Array) -> Array:
        """The part of the log evidence that depends on y'C^-1 y."""
        integrated = -self.shape * jnp.log(2 * self.scale + squares)
        return jnp.where(self.holds_sigma, -squares / (2 * self.sigma2), integrated)

    def log_gain(self, squares: Array, explained: Array) -> Array:
        """How much `log_fit` rises when y'C^-1 y falls by `explained`."""
        integrated = -self.shape * quick_log(1 - explained / (2 * self.scale + squares))
        return jnp.where(self.holds_sigma, explained / (2 * self.sigma2), integrated)


def given_factors(state: State, rows: Rows, prior: Prior) -> Regression:
    """Hold the factors. This is the usual way."""
    labelled = len(rows.y)
    factors = state.factors[:, :labelled]
    residuals = rows.x[:, :labelled] / jnp.sqrt(state.psi)[:, None] - state.loadings.T @ factors
    law = jnp.asarray(prior.noise_shape + rows.n_labelled / 2), jnp.asarray(prior.noise_scale)
    return Regression(residuals, factors, rows.y, jnp.ones(labelled), *law, state.sigma2, False, False)


def given_factors_or_net(noise: Noise, state: State, rows: Rows, prior: Prior) -> Regression:
    """Half the time, hold sigma^2 and theta - W Lambda instead, and integrate the factors out.

    With large direct effects the factors soak up most of y's noise, and holding them holds the fit too.
    The other way needs a dense part, and takes the k values that it holds as observations without noise.
    The factors are stale afterwards, and must be drawn next.
    """
    loadings, k = state.loadings, len(state.theta)
    net, spread = state.net_effects(), jnp.linalg.inv(jnp.eye(k) + loadings @ loadings.T)
    chosen = noise.uniform() < 0.5
    holds_net = chosen & state.dense & (jnp.diag(net_root(state)) > SINGULAR).all()

    expected = (spread @ loadings / jnp.sqrt(state.psi)) @ rows.x
    found = given_factors(state._replace(factors=choose(holds_net, expected, state.factors)), rows, prior)
    variance = 1 + holds_net * (net @ spread @ net) / state.sigma2
    exact = holds_net & (loadings != 0).any(1)
    return found._replace(
        residuals=jnp.hstack([found.residuals, -loadings.T * exact]),
        factors=jnp.hstack([found.factors, jnp.eye(k) * exact]),
        y=jnp.concatenate([found.y, net * exact]),
        variances=jnp.concatenate([found.variances * variance, 1.0 - exact]),
        holds_sigma=holds_net,
        holds_dense=chosen,
    )


def net_root(state: State) -> Float[Array, "k k"]:
    """The Cholesky factor of the covariance of theta - W Lambda, if each effect in use had variance 1.

    A factor with no loadings gets a 1 on the diagonal.
    """
    absent = (state.loadings == 0).all(1)
    return jnp.linalg.cholesky(state.loadings @ state.loadings.T + jnp.diag((state.theta != 0) | absent))
