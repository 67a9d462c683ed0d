"""Jumps between orientations of the factors.

With point masses on the loadings, each way of turning the factors that puts many loadings near zero is a
narrow mode, and smooth spectra have several. The proposal is a normal mixture fitted to earlier draws of the
orientation. It is fixed while draws are kept, so the posterior stays exact.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logit, logsumexp
from jaxtyping import Array, Float

from rrjax.core.compiling import compiled
from rrjax.factor.joint.model import Rows, State
from rrjax.factor.joint.moves.noise import Noise
from rrjax.factor.joint.moves.rotation import Recombination

MAX_FACTORS = 6  # a jump sums over 2^k patterns of zeros
CHAIN_PARTS = 16
PILOT_SHARE = 0.25
REFITS = 10


class Mixture(NamedTuple):
    """A normal mixture over `position`, which measures orientations against `basis`."""

    basis: Float[Array, "k rows"]
    means: Float[Array, "part dim"]
    roots: Float[Array, "part dim dim"]
    inverse_roots: Float[Array, "part dim dim"]
    log_weights: Float[Array, " part"]

    def log_parts(self, point: Array) -> Float[Array, " part"]:
        white = (self.inverse_roots * (point - self.means)[:, None]).sum(2)
        return self.log_weights - jnp.log(self.roots.diagonal(0, 1, 2)).sum(1) - (white**2).sum(1) / 2


@compiled()
def find_basis(state: State, rows: Rows) -> Float[Array, "k rows"]:
    """An orthonormal basis of the factors that a state expects."""
    return jnp.linalg.svd(state.loadings / jnp.sqrt(state.psi) @ rows.x, full_matrices=False)[2]


def position(state: State, basis: Array) -> Float[Array, " dim"]:
    """The orientation, log xi and logit rho, with the factors in a standard order and sign.

    The orientation is the matrix that makes the loadings, in terms of which the modes are nearly normal.
    """
    dual, order = jnp.linalg.inv(basis @ state.factors.T), jnp.argsort(state.xi)
    dual = dual * _signs(dual)[:, None]
    return jnp.concatenate([dual[order].ravel(), jnp.log(state.xi[order]), logit(state.rho[order])])


def _signs(dual: Array) -> Array:
    return jnp.sign(dual.max(1) + dual.min(1))


def propose_jump(noise: Noise, state: State, rows: Rows, mixture: Mixture) -> Recombination:
    """Draw a position from the mixture. With a rho of 0 the ratio is not a number, and nothing moves."""
    k = len(state.theta)
    part = jnp.argmax(mixture.log_weights + noise.gumbel(len(mixture.means)))
    new = mixture.means[part] + mixture.roots[part] @ noise.normal(mixture.means.shape[1])
    dual, xi = new[: k * k].reshape(k, k), jnp.exp(new[k * k : -k])
    matrix = jnp.linalg.inv(state.factors @ mixture.basis.T @ dual.T)

    def log_excess(point: Array) -> Array:
        log_odds = point[-k:]
        return (log_odds - 2 * jax.nn.softplus(log_odds)).sum() - logsumexp(mixture.log_parts(point))

    log_ratio = (rows.count + k) * jnp.linalg.slogdet(matrix)[1]
    log_ratio += log_excess(new) - log_excess(position(state, mixture.basis))
    standard = (_signs(dual) > 0).all() & (jnp.diff(xi) > 0).all()
    return Recombination(
        jnp.eye(k), matrix, xi, jax.nn.sigmoid(new[-k:]), jnp.where(standard, log_ratio, -jnp.inf)
    )


@compiled()
def fit_mixture(
    basis: Array, pilots: Float[Array, "pilot draw dim"], chains: Float[Array, "chain later dim"]
) -> Mixture:
    """A mixture with a part for each pilot chain, so that no mode is lost, and more where the chains went."""

    def fit(points: Array, shares: Float[Array, "part point"]) -> Mixture:
        finite = jnp.isfinite(points).all(1)
        points, shares = jnp.where(finite[:, None], points, 0.0), jnp.where(finite, shares, 0.0)
        sizes, dim = shares.sum(1), points.shape[1]
        means = shares @ points / sizes[:, None]
        centred = (points - means[:, None]) * jnp.sqrt(shares)[..., None]
        # Few draws understate the spread.
        roots = jnp.linalg.cholesky(centred.mT @ centred / (sizes - 2 * dim)[:, None, None])
        usable = jnp.isfinite(roots).all((1, 2))
        roots = jnp.where(usable[:, None, None], roots, jnp.eye(dim))
        log_weights = jnp.log(jnp.where(usable, sizes / sizes.sum(), 1e-300))
        return Mixture(
            basis, jnp.where(usable[:, None], means, 0.0), roots, jnp.linalg.inv(roots), log_weights
        )

    def fit_stretches(points: Array, parts: int) -> Mixture:
        stretch = jnp.arange(len(points)) * parts // len(points)
        return fit(points, jax.nn.one_hot(stretch, parts).T)

    def refit(_: Array, mixture: Mixture) -> Mixture:
        return fit(visited, jax.nn.softmax(jax.vmap(mixture.log_parts)(visited)).T)

    visited = chains.reshape(-1, chains.shape[2])
    near = jax.lax.fori_loop(0, REFITS, refit, fit_stretches(visited, CHAIN_PARTS))
    far = fit_stretches(pilots.reshape(-1, pilots.shape[2]), len(pilots))
    near = near._replace(log_weights=near.log_weights + jnp.log(1 - PILOT_SHARE))
    far = far._replace(log_weights=far.log_weights + jnp.log(PILOT_SHARE))
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), near, far)._replace(basis=basis)
