"""Moves on one factor's loadings at a time, with its effect on y.

y depends on a factor's loadings only through one number, their product with the direct effects. So the zeros
are proposed all at once from X alone and corrected for y by one Metropolis step, with no loop over
predictors.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from rrjax.factor.joint.model import FACTOR, Prior, Rows, State
from rrjax.factor.joint.moves.noise import Noise, choose, quick_log

BIRTH_SPREAD = 1.3


class Products(NamedTuple):
    """All that the loadings and factor effects need to know of the data, given the factors."""

    cross: Float[Array, "k p"]  # with x / sqrt(psi)
    gram: Float[Array, "k k"]
    response: Float[Array, " k"]  # with y - Lambda'x / sqrt(psi)
    labelled_gram: Float[Array, "k k"]


def factor_products(state: State, rows: Rows) -> Products:
    root, labelled = jnp.sqrt(state.psi), state.factors[:, : len(rows.y)]
    remainder = rows.y - ((state.direct / root) @ rows.x)[: len(rows.y)]
    cross = state.factors @ rows.x.T / root
    return Products(cross, state.factors @ state.factors.T, labelled @ remainder, labelled @ labelled.T)


class _Draws(NamedTuple):
    """The random numbers for one factor."""

    values: Float[Array, " p"]
    zeros: Float[Array, " p"]
    normal: Float[Array, "4"]
    uniform: Float[Array, "6"]


def draw_loadings(noise: Noise, state: State, products: Products, prior: Prior) -> State:
    """Update each factor's loadings and effect, with their zeros."""
    k, p = state.loadings.shape
    draws = _Draws(noise.normal(k, p), noise.uniform(k, p), noise.normal(k, 4), noise.uniform(k, 6))

    def step(carry: tuple[Array, Array], item: tuple[Array, _Draws]) -> tuple[tuple[Array, Array], tuple]:
        (loadings, net), (g, draw) = carry, item
        others = jnp.arange(k) != g
        score = products.cross[g] - (products.gram[g] * others) @ loadings
        weight = products.labelled_gram[g, g]
        fitted_net = (products.response[g] - (products.labelled_gram[g] * others) @ net) / weight
        column = _Column(score, products.gram[g, g], fitted_net, state.sigma2 / weight)
        values, theta, xi, rho = _draw_column(draw, column, loadings[g] != 0, g, state, prior)
        return (loadings.at[g].set(values), net.at[g].set(theta - values @ state.direct)), (theta, xi, rho)

    start = (state.loadings, state.net_effects())
    (loadings, _), (theta, xi, rho) = jax.lax.scan(step, start, (jnp.arange(k), draws))
    return state._replace(loadings=loadings, theta=theta, xi=xi, rho=rho)


class _Column(NamedTuple):
    """The likelihood of one factor's loadings w: X gives exp(score'w - weight w'w / 2), and y says that
    theta - w'Lambda is `fitted_net`, with variance `net_variance`."""

    score: Float[Array, " p"]
    weight: Float[Array, ""]
    fitted_net: Float[Array, ""]
    net_variance: Float[Array, ""]


def _draw_column(
    draw: _Draws, column: _Column, present: Array, g: Array, state: State, prior: Prior
) -> tuple[Array, Array, Array, Array]:
    xi, rho, direct = state.xi[g], state.rho[g], state.direct
    slab = state.sigma2 * state.slabs[FACTOR]
    # y can veto a change to the zero of a predictor with its own effect, so half the time those stay.
    held = state.own & (draw.uniform[0] < 0.5)

    def given_x(xi: Array, rho: Array) -> tuple[Array, Array]:
        """Log density of (log xi, logit rho) with the loadings summed out, and each one's chance."""
        precision = xi + column.weight
        log_on = jnp.log(rho) + jnp.log(xi / precision) / 2 + column.score**2 / (2 * precision)
        log_off = jnp.log1p(-rho)
        smaller = jnp.exp(-jnp.abs(log_on - log_off))
        summed = jnp.maximum(log_on, log_off) + quick_log(1 + smaller)
        log_density = jnp.where(held, jnp.where(present, log_on, log_off), summed).sum()
        log_density += prior.xi_shape * jnp.log(xi) - prior.xi_rate * xi
        log_density += jnp.where((rho > 0) & (rho < 1), jnp.log(rho) + log_off, 0.0)
        return log_density, jnp.where(log_on > log_off, 1.0, smaller) / (1 + smaller)

    def given_y(present: Array, xi: Array) -> tuple[Array, Array]:
        """Log likelihood of y with the values summed out, and the chance that y uses the factor."""
        weights = present * direct / (xi + column.weight)
        gap = column.fitted_net + weights @ column.score
        variances = column.net_variance + weights @ direct + jnp.array([0.0, slab])
        chance = prior.chance_used(present.sum())
        terms = jnp.log(jnp.array([1 - chance, chance])) - (jnp.log(variances) + gap**2 / variances) / 2
        total = jnp.logaddexp(*terms)
        return total, jnp.exp(terms[1] - total)

    # Given the zeros, rho and xi hardly move when many loadings are small, so step with those summed out.
    new_xi = xi * jnp.exp(draw.normal[1] / jnp.sqrt(len(direct)))
    new_rho, log_ratio = _propose_rho(draw, rho, prior)
    (old_density, old_chance), (new_density, new_chance) = given_x(xi, rho), given_x(new_xi, new_rho)
    moved = jnp.log(draw.uniform[2]) < new_density - old_density + log_ratio
    new_xi, new_rho, chance = choose(moved, (new_xi, new_rho, new_chance), (xi, rho, old_chance))
    proposed = jnp.where(held, present, draw.zeros < chance)

    (old_fit, old_used), (new_fit, new_used) = given_y(present, xi), given_y(proposed, new_xi)
    accept = jnp.log(draw.uniform[3]) < new_fit - old_fit
    present, xi, rho, chance_used = choose(
        accept, (proposed, new_xi, new_rho, new_used), (present, xi, rho, old_used)
    )

    # Draw the values without y, then shift them by their covariance with what y observes (Matheron's rule).
    slab = slab * (draw.uniform[4] < chance_used)
    variance = present / (xi + column.weight)
    values = variance * column.score + present * draw.values / jnp.sqrt(xi + column.weight)
    theta = jnp.sqrt(slab) * draw.normal[2]
    gap = column.fitted_net - theta + values @ direct - jnp.sqrt(column.net_variance) * draw.normal[3]
    pull = gap / (column.net_variance + slab + variance @ direct**2)
    return values - pull * variance * direct, theta + pull * slab, xi, rho


def _propose_rho(draw: _Draws, rho: Array, prior: Prior) -> tuple[Array, Array]:
    """A step in logit rho, or the birth or death of a small factor; and the log proposal ratio."""
    p = len(draw.values)
    odds = jnp.exp(4 * p ** (-draw.uniform[1] / 2) * draw.normal[0])
    stepped = rho * odds / (1 - rho + rho * odds)

    centre, absent = math.log(4 / p), rho == 0
    log_odds = jnp.where(absent, centre + BIRTH_SPREAD * draw.normal[0], jnp.log(rho / (1 - rho)))
    log_density = norm.logpdf(log_odds, centre, BIRTH_SPREAD)
    switch = prior.sparse_loadings & (draw.uniform[5] < 0.4)
    return (
        jnp.where(switch, absent * jax.nn.sigmoid(log_odds), stepped),
        jnp.where(switch, jnp.where(absent, -log_density, log_density), 0.0),
    )


def draw_loading_priors(noise: Noise, state: State, prior: Prior) -> State:
    """Draw each factor's slab precision and share of non-zero loadings."""
    k, p = state.loadings.shape
    size = (state.loadings != 0).sum(1)
    precision, on, off = noise.gamma(jnp.stack([prior.xi_shape + size / 2, 1.0 + size, 1.0 + p - size]))
    absent = (size == 0) & (noise.uniform(k) < (p + 1) / (p + 2))
    return state._replace(
        xi=precision / (prior.xi_rate + (state.loadings**2).sum(1) / 2),
        rho=jnp.where(prior.sparse_loadings, jnp.where(absent, 0.0, on / (on + off)), 1.0),
    )
