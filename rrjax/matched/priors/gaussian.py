"""A Gaussian approximation to the posterior that holds for every value of the prior's scale."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from rrjax.matched.likelihood.conditional import information, score
from rrjax.matched.priors.base import Model, Prior, named

MAX_ITERATIONS = 60
GRID = np.linspace(-4, 4, 13)  # for each hyperparameter, in its standard deviations
FIRST_SD = 0.4  # of a hyperparameter: about what a few dozen exposures leave of a log scale's
# The first Newton steps are whole unless they move a linear predictor further than this.
UNDAMPED_ITERATIONS, LONGEST_MOVE = 6, 8
# It is done when no predictor moves by this much, and no hyperparameter by this many standard deviations.
TOLERANCE = 1.0
LARGEST_REMAINDER = 10  # the last move of a predictor, times the last step in standard deviations


class Approximation(NamedTuple):
    """Write the latent vector as `basis @ y`. Then the y are independent given the hyperparameters.

    With `ratio` the departures' prior precision over its value at `pivot`, y has precision
    `1 - share + share * ratio` and mean `mean / precision`.
    """

    basis: Float[Array, "latent latent"]
    mean: Float[Array, " latent"]
    share: Float[Array, " latent"]  # of y's precision that comes from the prior
    pivot: Float[Array, ""]  # a log standard deviation of the departures
    hyper_mean: Float[Array, " hyper"]
    hyper_root: Float[Array, "hyper hyper"]  # of the covariance


class _Iteration(NamedTuple):
    approximation: Approximation
    latent: Array
    done: Array
    number: Array


def approximate(model: Model, prior: Prior) -> Approximation:
    """Alternate Newton steps on the latent vector with quadrature over the hyperparameters."""
    groups, mixing, start = model.groups, model.mixing, np.array(list(prior.typical().values()), float)
    size = mixing.shape[1]
    shrunk = np.arange(size) < size - model.sizes[2]
    grid = np.array(list(itertools.product(GRID, repeat=len(start)))).T
    middle = grid.shape[1] // 2

    def improve(iteration: _Iteration) -> _Iteration:
        old, latent = iteration.approximation, iteration.latent
        coefficients = model.origin + mixing @ latent
        curvature = mixing.T @ information(groups, coefficients) @ mixing
        slope = score(groups, coefficients) @ mixing + curvature @ latent
        hyper = named(prior, old.hyper_mean[:, None] + old.hyper_root @ grid)
        log_sds = model.log_sds(prior, hyper)
        log_sd = log_sds[:, middle]
        sd = jnp.exp(log_sd)
        # In units of the prior's standard deviation the precision is at least the identity.
        factor = jnp.linalg.cholesky(sd[:, None] * curvature * sd + np.eye(size), symmetrize_input=False)
        whitening = solve_triangular(factor, np.eye(size), lower=True)
        share, rotation = jnp.linalg.eigh((whitening * shrunk) @ whitening.T, symmetrize_input=False)
        share, unit_basis = jnp.clip(share, 0, 1), whitening.T @ rotation
        basis = sd[:, None] * unit_basis
        mean = slope @ basis

        shift = log_sds[0] - log_sd[0]
        precision = 1 + share[:, None] * jnp.expm1(-2 * shift)
        # Scales that do not follow the departures' enter through the latent vector's second moments.
        second_moment = (unit_basis @ mean) ** 2 + jnp.sum(unit_basis**2, axis=1)
        excess = log_sds - log_sd[:, None] - shrunk[:, None] * shift
        evidence = (mean[:, None] ** 2 / precision - jnp.log(precision)) / 2 - shrunk[:, None] * shift
        evidence -= excess + second_moment[:, None] * jnp.exp(-2 * excess) / 2
        weight = jax.nn.softmax(evidence.sum(axis=0) + prior.log_hyperprior(hyper))
        moved = grid @ weight
        # All the weight may fall on one point, so the variance of rounding to the grid is added.
        rounding = (GRID[1] - GRID[0]) ** 2 / 24 * np.eye(len(start))
        spread = (grid * weight) @ grid.T - moved[:, None] * moved + rounding
        hyper_mean = old.hyper_mean + old.hyper_root @ moved
        hyper_root = old.hyper_root @ jnp.linalg.cholesky(spread, symmetrize_input=False)

        step = basis @ (mean / (1 + share * jnp.expm1(-2 * shift @ weight))) - latent
        # Late steps are damped by a rule that always climbs on a logistic likelihood.
        move = jnp.max(jnp.stack([jnp.abs(g.x @ (mixing @ step)).max() for g in groups])) + 1e-9
        whole = jnp.minimum(1, LONGEST_MOVE / move)
        fraction = jnp.where(iteration.number < UNDAMPED_ITERATIONS, whole, jnp.log1p(move) / move)
        grid_too_coarse = jnp.diag(spread).min() < 0.3
        # What a Newton step leaves is second order, but in a huge study still many standard deviations.
        far_off = move * jnp.sqrt(step @ curvature @ step) > LARGEST_REMAINDER
        done = ~(jnp.maximum(move, jnp.abs(moved).max()) > TOLERANCE) & ~grid_too_coarse & ~far_off
        new = Approximation(basis, mean, share, log_sd[0], hyper_mean, hyper_root)
        return _Iteration(new, latent + fraction * step, done, iteration.number + 1)

    zero = jnp.zeros(size)
    blank = Approximation(
        jnp.eye(size), zero, zero, zero[0], jnp.asarray(start), FIRST_SD * jnp.eye(len(start))
    )
    first = _Iteration(blank, zero, jnp.array(False), jnp.int32(0))
    return jax.lax.while_loop(lambda i: ~i.done & (i.number < MAX_ITERATIONS), improve, first).approximation
