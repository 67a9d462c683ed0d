"""A Gaussian approximation to the posterior that holds for every value of the prior's scale."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from rrjax.matched.likelihood.conditional import Groups, information, score
from rrjax.matched.priors.paper import Ridge

MAX_ITERATIONS = 60
UNDAMPED_ITERATIONS = 6
GRID = np.linspace(-4, 4, 13)


class Approximation(NamedTuple):
    """Write the latent vector as `basis @ y`. Then the y are independent given the hyperparameters.

    With `ratio` the prior's precision over its precision at `pivot`, y has precision
    `1 - share + share * ratio` and mean `mean / precision`.
    """

    basis: Float[Array, "latent latent"]
    mean: Float[Array, " latent"]
    share: Float[Array, " latent"]
    pivot: Float[Array, ""]
    hyper_mean: Float[Array, " hyper"]
    hyper_root: Float[Array, "hyper hyper"]  # of the covariance


class _Iteration(NamedTuple):
    approximation: Approximation
    latent: Array
    change: Array
    number: Array


def approximate(groups: Groups, mixing: Array, centre: Array, prior: Ridge) -> Approximation:
    """Alternate Newton steps on the latent vector with quadrature over the hyperparameters.

    The coefficients are `centre + mixing @ latent`. A poor approximation only slows the sampler.
    """
    size, start = mixing.shape[1], prior.start()
    shrunk = np.arange(size) < size - prior.blocks.confounders
    grid = np.array(list(itertools.product(GRID, repeat=len(start)))).T

    def improve(iteration: _Iteration) -> _Iteration:
        old, latent = iteration.approximation, iteration.latent
        coefficients = centre + mixing @ latent
        curvature = mixing.T @ information(groups, coefficients) @ mixing
        slope = score(groups, coefficients) @ mixing + curvature @ latent
        log_sd = prior.log_sd(old.hyper_mean[:, None])[:, 0]
        sd = jnp.exp(log_sd)
        # In units of the prior's standard deviation the precision is at least the identity.
        factor = jnp.linalg.cholesky(sd[:, None] * curvature * sd + np.eye(size), symmetrize_input=False)
        whitening = solve_triangular(factor, np.eye(size), lower=True)
        share, rotation = jnp.linalg.eigh((whitening * shrunk) @ whitening.T, symmetrize_input=False)
        share, unit_basis = jnp.clip(share, 0, 1), whitening.T @ rotation
        basis = sd[:, None] * unit_basis
        mean = slope @ basis

        hyper = old.hyper_mean[:, None] + old.hyper_root @ grid
        shift = hyper[0] - old.hyper_mean[0]
        precision = 1 + share[:, None] * jnp.expm1(-2 * shift)
        # Scales that do not follow the first enter through the latent vector's second moments.
        second_moment = (unit_basis @ mean) ** 2 + jnp.sum(unit_basis**2, axis=1)
        excess = prior.log_sd(hyper) - log_sd[:, None] - shrunk[:, None] * shift
        evidence = (mean[:, None] ** 2 / precision - jnp.log(precision)) / 2 - shrunk[:, None] * shift
        evidence -= excess + second_moment[:, None] * jnp.exp(-2 * excess) / 2
        weight = jax.nn.softmax(evidence.sum(axis=0) + prior.log_hyperprior(hyper))
        moved = grid @ weight
        spread = (grid * weight) @ grid.T - moved[:, None] * moved + 0.02 * np.eye(len(start))
        hyper_mean = old.hyper_mean + old.hyper_root @ moved
        hyper_root = old.hyper_root @ jnp.linalg.cholesky(spread, symmetrize_input=False)

        step = basis @ (mean / (1 + share * jnp.expm1(-2 * (hyper_mean - old.hyper_mean)[0]))) - latent
        # Late steps are damped by a rule that always climbs on a logistic likelihood.
        move = jnp.max(jnp.stack([jnp.abs(g.x @ (mixing @ step)).max() for g in groups])) + 1e-9
        fraction = jnp.where(
            iteration.number < UNDAMPED_ITERATIONS, jnp.minimum(1, 8 / move), jnp.log1p(move) / move
        )
        change = jnp.maximum(move, jnp.abs(moved).max()) + (jnp.diag(spread).min() < 0.3)
        new = Approximation(basis, mean, share, old.hyper_mean[0], hyper_mean, hyper_root)
        return _Iteration(new, latent + fraction * step, change, iteration.number + 1)

    zero = jnp.zeros(size)
    blank = Approximation(jnp.eye(size), zero, zero, zero[0], jnp.asarray(start), 0.4 * jnp.eye(len(start)))
    first = _Iteration(blank, zero, jnp.array(np.inf, float), jnp.zeros((), "int32"))
    return jax.lax.while_loop(
        lambda i: (i.change > 0.5) & (i.number < MAX_ITERATIONS), improve, first
    ).approximation
