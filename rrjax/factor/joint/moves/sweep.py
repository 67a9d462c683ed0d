"""One sweep of the sampler, and where a chain starts."""

from __future__ import annotations

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from rrjax.factor.joint.model import Prior, Rows, State
from rrjax.factor.joint.moves.factors import draw_factors, draw_psi, rescale_factors
from rrjax.factor.joint.moves.jumps import Mixture, propose_jump
from rrjax.factor.joint.moves.loading_variance import trade_loading
from rrjax.factor.joint.moves.loadings import Products, draw_loading_priors, draw_loadings, factor_products
from rrjax.factor.joint.moves.noise import Noise, with_noise
from rrjax.factor.joint.moves.noise_variance import trade_noise
from rrjax.factor.joint.moves.regression import given_factors, given_factors_or_net
from rrjax.factor.joint.moves.response import draw_response
from rrjax.factor.joint.moves.rotation import propose_pair, try_recombination

PILOT_EFFORT = 3  # a pilot turns this many times as many pairs
SLAB_STEPS = 3  # in a sweep, when residuals are collinear


def pairs_per_sweep(k: int) -> int:
    """How many pairs of factors a sweep tries to rotate or shear."""
    return k if k > 2 else k - 1


def sweep(key: PRNGKeyArray, state: State, rows: Rows, prior: Prior, mixture: Mixture | None = None) -> State:
    """Update every parameter once. Each move leaves the posterior unchanged."""

    def moves(noise: Noise) -> State:
        new = _move_factor_model(noise, state, rows, prior, pairs_per_sweep(len(state.theta)), mixture)
        if not rows.collinear:
            return draw_response(noise, new, given_factors(new, rows, prior), prior, 1)
        new = draw_response(noise, new, given_factors_or_net(noise, new, rows, prior), prior, SLAB_STEPS)
        return draw_factors(noise, trade_noise(noise, new, rows, prior), rows)

    return with_noise(key, moves)


def pilot_sweep(key: PRNGKeyArray, state: State, rows: Rows, prior: Prior) -> State:
    """A sweep that spends its time on the orientation of the factors, and leaves the direct effects alone."""
    pairs = PILOT_EFFORT * pairs_per_sweep(len(state.theta))
    return with_noise(key, lambda noise: _move_factor_model(noise, state, rows, prior, pairs, None))


def _move_factor_model(
    noise: Noise, state: State, rows: Rows, prior: Prior, pairs: int, mixture: Mixture | None
) -> State:
    def recombine_pair(noise: Noise, carry: tuple[State, Products]) -> tuple[State, Products]:
        return try_recombination(noise, propose_pair(noise, *carry, rows), *carry, rows, prior)

    if rows.tall:
        state = trade_loading(noise, state, rows, prior)
    state = draw_factors(noise, state, rows)
    state = rescale_factors(noise, state, rows, prior)
    products = factor_products(state, rows)
    if pairs:
        state, products = noise.repeat(recombine_pair, (state, products), pairs)
    if mixture is not None:
        jump = propose_jump(noise, state, rows, mixture)
        state, products = try_recombination(noise, jump, state, products, rows, prior)
    state = draw_loadings(noise, state, products, prior)
    state = draw_loading_priors(noise, state, prior)
    return draw_psi(noise, state, rows, prior, products.cross)


def principal_loadings(rows: Rows, k: int) -> Array:
    """The loadings of the first k principal components, on the scale of x."""
    vectors, values, _ = jnp.linalg.svd(rows.x, full_matrices=False)
    return (vectors[:, :k] * values[:k]).T / jnp.sqrt(rows.count)


def start(key: PRNGKeyArray, chain: Array, principal: Array, rows: Rows, prior: Prior) -> State:
    """A dispersed start: the components turned at random and blurred, with variances off by a factor of e.

    Chains take turns to start with no direct effects, dense ones, a few at random, and both.
    """
    k, p = principal.shape

    def build(noise: Noise) -> State:
        turn = jnp.linalg.qr(noise.normal(k, k))[0]
        left = (rows.x**2).sum(1) / rows.count - (principal**2).sum(0)
        psi = (left + prior.psi_scale / jnp.sqrt(rows.count)) * jnp.exp(noise.normal(p))
        loadings = (turn @ principal + 2 * noise.normal(k, p) / jnp.sqrt(rows.count)) / jnp.sqrt(psi)
        own = (chain % 4 >= 2) & prior.sparse_direct_effects & (noise.uniform(p) < 3 / p)
        dense = jnp.logical_not(prior.sparse_direct_effects) | (chain % 2 == 1)
        return State(
            factors=jnp.zeros((k, rows.x.shape[1])),
            loadings=loadings,
            xi=1 / (loadings**2).mean(1),
            rho=jnp.where(prior.sparse_loadings, noise.uniform(k), 1.0),
            psi=psi,
            theta=noise.normal(k) / jnp.sqrt(k) * (prior.chance_used(jnp.asarray(p)) > 0),
            direct=jnp.zeros(p),
            own=own & (own.cumsum() <= prior.max_own),
            dense=dense,
            slabs=prior.slab_scales(p) * jnp.exp(2 * noise.uniform(3)),
            sigma2=jnp.exp(noise.normal()),
        )

    return with_noise(key, build)
