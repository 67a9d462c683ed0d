"""Rotating or shearing a pair of factors, with their loadings and effects summed out.

The likelihood does not change along these directions, but given the loadings the factors can barely move
along them, and given the factors the loadings cannot.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.factor.joint.loadings import Products
from rrjax.factor.joint.model import FACTOR, Prior, Rows, State
from rrjax.factor.joint.noise import Noise, choose


class _Pairs(NamedTuple):
    """Regressions on the same two columns, each with a point-mass prior on both coefficients."""

    score: Float[Array, "2 m"]
    gram: Float[Array, "2 2"]
    precision: Float[Array, "2"]
    chance: Float[Array, "2"]

    def weights(self) -> tuple[Array, list[Array]]:
        """The log marginal likelihood of all, and the relative weight of neither, first, second and both."""
        (first, second), link = self.score, self.gram[0, 1]
        a, b = jnp.diag(self.gram) + self.precision
        on, off = jnp.log(self.chance) + jnp.log(self.precision) / 2, jnp.log1p(-self.chance)
        rest = b - link**2 / a
        alone = first**2 / (2 * a) - jnp.log(a) / 2
        terms = [
            off[0] + off[1],
            on[0] + off[1] + alone,
            off[0] + on[1] + second**2 / (2 * b) - jnp.log(b) / 2,
            on[0] + on[1] + alone + (second - first * link / a) ** 2 / (2 * rest) - jnp.log(rest) / 2,
        ]
        top = jnp.maximum(jnp.maximum(terms[0], terms[1]), jnp.maximum(terms[2], terms[3]))
        weights = [jnp.exp(term - top) for term in terms]
        return (top + jnp.log(sum(weights))).sum(), weights

    def draw(self, noise: Noise, weights: list[Array]) -> Array:
        size = self.score.shape[1]
        point, normal = noise.uniform(size) * sum(weights), noise.normal(2, size)
        has_second = point > weights[0] + weights[1]
        has_first = point > jnp.where(has_second, sum(weights[:3]), weights[0])
        (first, second), link = self.score, self.gram[0, 1]
        a, b = jnp.diag(self.gram) + self.precision
        rest = b - has_first * link**2 / a
        last = has_second * ((second - has_first * first * link / a) / rest + normal[1] / jnp.sqrt(rest))
        return jnp.stack([has_first * ((first - link * last) / a + normal[0] / jnp.sqrt(a)), last])


def turn_pair(noise: Noise, state: State, products: Products, rows: Rows, prior: Prior) -> tuple[State, Products]:
    """One Metropolis step on a random pair of factors."""
    k, p = state.loadings.shape
    first = jnp.floor(noise.uniform() * k).astype(int)
    pair = jnp.array([first, (first + 1 + jnp.floor(noise.uniform() * (k - 1)).astype(int)) % k])
    pick = (pair[:, None] == jnp.arange(k)).astype(float)
    others = 1 - pick.sum(0)

    score = pick @ products.cross - (pick @ products.gram * others) @ state.loadings
    gram, labelled_gram = pick @ products.gram @ pick.T, pick @ products.labelled_gram @ pick.T
    net = state.theta - state.loadings @ state.direct
    response = pick @ (products.response - products.labelled_gram @ (net * others))

    def given_x(turn: Array) -> _Pairs:
        return _Pairs(turn @ score, turn @ gram @ turn.T, state.xi[pair], state.rho[pair])

    def given_y(turn: Array, loadings: Array) -> tuple[_Pairs, Array]:
        linear, quadratic = turn @ response / state.sigma2, turn @ labelled_gram @ turn.T / state.sigma2
        shift = loadings @ state.direct
        precision = jnp.full(2, 1 / (state.sigma2 * state.slabs[FACTOR]))
        chance = prior.chance_used((loadings != 0).sum(1))
        pairs = _Pairs((linear + quadratic @ shift)[:, None], quadratic, precision, chance)
        return pairs, -shift @ (linear + quadratic @ shift / 2)

    turn = _propose_turn(noise, rows.count, p)
    old_x, new_x = given_x(jnp.eye(2)), given_x(turn)
    new_fit_x, weights = new_x.weights()
    loadings = new_x.draw(noise, weights)
    (old_y, old_rest), (new_y, new_rest) = given_y(jnp.eye(2), state.loadings[pair]), given_y(turn, loadings)
    new_fit_y, weights = new_y.weights()
    theta = new_y.draw(noise, weights)[:, 0]

    new = new_fit_x + new_fit_y + new_rest - jnp.trace(new_x.gram) / 2
    old = old_x.weights()[0] + old_y.weights()[0] + old_rest - jnp.trace(gram) / 2
    accept = jnp.log(noise.uniform()) < new - old
    whole = jnp.where(accept, jnp.diag(others) + pick.T @ turn @ pick, jnp.eye(k))
    turned = (others[:, None] * state.loadings + pick.T @ loadings, others * state.theta + theta @ pick)
    loadings, theta = choose(accept, turned, (state.loadings, state.theta))
    return state._replace(factors=whole @ state.factors, loadings=loadings, theta=theta), Products(
        whole @ products.cross,
        whole @ products.gram @ whole.T,
        whole @ products.response,
        whole @ products.labelled_gram @ whole.T,
    )


def _propose_turn(noise: Noise, n: int, p: int) -> Array:
    """A rotation or a shear, as likely as its inverse. Sizes are spread widely, as the right one is not known."""
    rotate = noise.uniform() < 0.6
    smallest, largest = (n * p) ** -0.5, jnp.where(rotate, 2.0, 2 * n**-0.5)
    size = noise.normal() * largest * (smallest / largest) ** (noise.uniform() ** 2)
    cos, sin = jnp.cos(size), jnp.sin(size)
    return jnp.where(rotate, jnp.array([[cos, sin], [-sin, cos]]), jnp.array([[1.0, size], [0.0, 1.0]]))
