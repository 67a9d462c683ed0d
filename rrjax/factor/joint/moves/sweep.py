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
from rrjax.factor.joint.moves.response import draw_response
from rrjax.factor.joint.moves.rotation import propose_pair, try_recombination

MANY_ROWS = 100  # with fewer, and no more rows than columns, loadings and psi mix well without trades


def pairs_per_sweep(k: int) -> int:
    """How many pairs of factors a sweep tries to rotate or shear."""
    return k if k > 2 else k - 1


def sweep(key: PRNGKeyArray, state: State, rows: Rows, prior: Prior, mixture: Mixture | None = None) -> State:
    """Update every parameter once. Each move leaves the posterior unchanged."""

    def recombine_pair(noise: Noise, carry: tuple[State, Products]) -> tuple[State, Products]:
        return try_recombination(noise, propose_pair(noise, *carry, rows), *carry, prior)

    def moves(noise: Noise) -> State:
        tall = rows.count > min(MANY_ROWS, len(rows.x))
        new = trade_loading(noise, state, rows, prior) if tall else state
        new = draw_factors(noise, new, rows)
        new = rescale_factors(noise, new, rows, prior)
        products = factor_products(new, rows)
        if pairs := pairs_per_sweep(len(new.theta)):
            new, products = noise.repeat(recombine_pair, (new, products), pairs)
        if mixture is not None:
            new, products = try_recombination(
                noise, propose_jump(noise, new, rows, mixture), new, products, prior
            )
        new = draw_loadings(noise, new, products, prior)
        new = draw_loading_priors(noise, new, prior)
        new = draw_psi(noise, new, rows, prior, products.cross)
        return draw_response(noise, new, rows, prior)

    return with_noise(key, moves)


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
            own=own,
            dense=dense,
            slabs=prior.slab_scales(p) * jnp.exp(2 * noise.uniform(3)),
            sigma2=jnp.exp(noise.normal()),
        )

    return with_noise(key, build)
