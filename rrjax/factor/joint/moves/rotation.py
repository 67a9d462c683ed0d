"""Recombining factors linearly, with their loadings and effects summed out.

The likelihood does not change along these directions, but given the loadings the factors can barely move
along them, and given the factors the loadings cannot.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.factor.joint.model import FACTOR, Prior, Rows, State
from rrjax.factor.joint.moves.loadings import Products
from rrjax.factor.joint.moves.noise import Noise, choose
from rrjax.factor.joint.moves.subsets import Normals, Subsets, all_subsets, patterns_of


class Recombination(NamedTuple):
    """A proposal to multiply some of the factors by `matrix`, and give them a new xi and rho."""

    pick: Float[Array, "m k"]  # rows of the identity
    matrix: Float[Array, "m m"]
    xi: Float[Array, " m"]
    rho: Float[Array, " m"]
    log_ratio: Float[Array, ""]  # of proposal densities and Jacobians, with xi on the log scale


def try_recombination(
    noise: Noise, proposal: Recombination, state: State, products: Products, rows: Rows, prior: Prior
) -> tuple[State, Products]:
    """One Metropolis step. The loadings' zeros are proposed from X, and all else is summed out."""
    pick, same, labelled = proposal.pick, jnp.eye(len(proposal.pick)), len(rows.y)
    others = 1 - pick.sum(0)
    score = pick @ products.cross - (pick @ products.gram * others) @ state.loadings
    gram, labelled_gram = pick @ products.gram @ pick.T, pick @ products.labelled_gram @ pick.T
    net = state.net_effects()
    response = pick @ (products.response - products.labelled_gram @ (net * others))

    def given_x(matrix: Array, xi: Array, rho: Array) -> tuple[Subsets, Array]:
        new_gram = matrix @ gram @ matrix.T
        subsets = all_subsets(matrix @ score, new_gram, xi, rho)
        log_prior = (prior.xi_shape * jnp.log(xi) - prior.xi_rate * xi).sum() - jnp.trace(new_gram) / 2
        return subsets, subsets.log_evidence + log_prior

    def given_y(matrix: Array, loadings: Normals) -> _Response:
        linear, quadratic = matrix @ response / state.sigma2, matrix @ labelled_gram @ matrix.T / state.sigma2
        return _sum_out_values(linear, quadratic, loadings, state, prior)

    subsets, old = given_x(same, pick @ state.xi, pick @ state.rho)
    old += given_y(same, subsets.given(patterns_of(pick @ state.loadings != 0))).log_evidence
    subsets, new = given_x(proposal.matrix, proposal.xi, proposal.rho)
    normals = subsets.given(subsets.draw_patterns(noise))
    fit = given_y(proposal.matrix, normals)
    accept = jnp.log(noise.uniform()) < new + fit.log_evidence - old + proposal.log_ratio

    # Draw the loadings without y, then shift them by their covariance with what y observes (Matheron's rule).
    theta = fit.effects.given(fit.effects.draw_patterns(noise)).draw(noise)[:, 0]
    loadings = normals.draw(noise)
    errors = proposal.matrix @ pick @ state.factors[:, :labelled] @ noise.normal(labelled)
    pull = fit.linear - fit.quadratic @ (theta - loadings @ state.direct)
    pull += fit.damping @ errors / jnp.sqrt(state.sigma2)
    loadings -= (normals.covariance() * pull[:, None]).sum(1) * state.direct

    whole = jnp.where(accept, jnp.diag(others) + pick.T @ proposal.matrix @ pick, jnp.eye(len(others)))
    proposed = state._replace(
        loadings=others[:, None] * state.loadings + pick.T @ loadings,
        theta=others * state.theta + theta @ pick,
        xi=others * state.xi + proposal.xi @ pick,
        rho=others * state.rho + proposal.rho @ pick,
    )
    return choose(accept, proposed, state)._replace(factors=whole @ state.factors), Products(
        whole @ products.cross,
        whole @ products.gram @ whole.T,
        whole @ products.response,
        whole @ products.labelled_gram @ whole.T,
    )


class _Response(NamedTuple):
    """What y says of some factors, given which of their loadings are zero but not the others' values."""

    log_evidence: Float[Array, ""]
    effects: Subsets  # the posterior of theta
    damping: Float[Array, "m m"]  # how much of y's information survives the doubt about the values
    linear: Float[Array, " m"]  # times `damping`
    quadratic: Float[Array, "m m"]  # likewise


def _sum_out_values(
    linear: Array, quadratic: Array, loadings: Normals, state: State, prior: Prior
) -> _Response:
    """y has the likelihood exp(linear'a - a'quadratic a / 2) in a = theta - W Lambda.

    Large direct effects pin W Lambda down far more tightly than X does. Loadings drawn from X alone would
    then nearly always be refused.
    """
    shift, spread = loadings.mean @ state.direct, loadings.covariance() @ state.direct**2
    widening = jnp.eye(len(shift)) + quadratic @ spread
    damping = jnp.linalg.inv(widening)
    constant = (linear @ spread @ damping @ linear - jnp.linalg.slogdet(widening)[1]) / 2
    linear, quadratic = damping @ linear, damping @ quadratic

    precision = jnp.full(len(shift), 1 / (state.sigma2 * state.slabs[FACTOR]))
    chance = prior.chance_used((loadings.root.diagonal() > 0).sum(0))
    effects = all_subsets((linear + quadratic @ shift)[:, None], quadratic, precision, chance)
    log_evidence = effects.log_evidence + constant - shift @ (linear + quadratic @ shift / 2)
    return _Response(log_evidence, effects, damping, linear, quadratic)


def propose_pair(noise: Noise, state: State, products: Products, rows: Rows) -> Recombination:
    """Rotate or shear a random pair. Sizes are spread widely, as the right one is not known."""
    k, p = state.loadings.shape
    first = jnp.floor(noise.uniform() * k)
    pair = jnp.array([first, (first + 1 + jnp.floor(noise.uniform() * (k - 1))) % k])
    pick = (pair[:, None] == jnp.arange(k)).astype(float)

    rotate = noise.uniform() < 0.6
    smallest, largest = (rows.count * p) ** -0.5, jnp.where(rotate, 2.0, 2 * rows.count**-0.5)
    size = noise.normal() * largest * (smallest / largest) ** (noise.uniform() ** 2)
    cos, sin = jnp.cos(size), jnp.sin(size)
    matrix = jnp.where(rotate, jnp.array([[cos, sin], [-sin, cos]]), jnp.array([[1.0, size], [0.0, 1.0]]))

    # Many loadings pin xi down, so it has to follow the size of their least-squares values.
    score = pick @ products.cross - (pick @ products.gram * (1 - pick.sum(0))) @ state.loadings
    fitted = _adjugate(pick @ products.gram @ pick.T) @ score
    squares, dual = fitted @ fitted.T, _adjugate(matrix).T
    growth = jnp.diag(dual @ squares @ dual.T) / jnp.diag(squares)
    return Recombination(pick, matrix, pick @ state.xi / growth, pick @ state.rho, jnp.zeros(()))


def _adjugate(matrix: Float[Array, "2 2"]) -> Array:
    return jnp.trace(matrix) * jnp.eye(2) - matrix
