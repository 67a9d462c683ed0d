"""A Gibbs sampler for the factor model, with the paper's prior B_jg ~ N(0, psi_j / xi_g)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rrjax.core.devices import on_cpu
from rrjax.factor.latent import PSI_DEGREES, PSI_SCALE, FactorDraws

Chain = TypeVar("Chain")
Kept = TypeVar("Kept")

DRAWS = 100
THINNING = 4
WARMUP_DRAWS = 25
POLAR_STEPS = 10  # enough for any condition number that float64 can hold


class Prior(NamedTuple):
    """psi_j is inverse gamma (degrees / 2, degrees * scale / 2), and xi_g is gamma (shape, rate)."""

    psi_degrees: float = PSI_DEGREES
    psi_scale: float = PSI_SCALE
    xi_shape: float = 1.0
    xi_rate: float = 1.0


class State(NamedTuple):
    loadings: Float[Array, "columns factors"]  # B / sqrt(psi)
    whitening: Float[Array, " columns"]  # 1 / sqrt(psi)
    factors: Float[Array, "rows factors"]


def sweep(
    key: PRNGKeyArray,
    state: State,
    X: Float[Array, "rows columns"],
    used: Bool[Array, " columns"],
    active: Bool[Array, " factors"],
    prior: Prior,
) -> State:
    """Draw xi, then the factors, then psi and the loadings jointly. Masked entries stay at zero."""
    rows, columns = X.shape
    width = len(active)
    gamma_key, normal_key = jax.random.split(key)
    shapes = [
        jnp.full(width, prior.xi_shape + used.sum() / 2),
        jnp.full(columns, (prior.psi_degrees + rows) / 2),
    ]
    gammas = jax.random.gamma(gamma_key, jnp.concatenate(shapes))
    normals = jax.random.normal(normal_key, (width * (rows + columns),)).reshape(width, -1)

    xi = gammas[:width] / (prior.xi_rate + jnp.sum(state.loadings**2, axis=0) / 2)

    root = jnp.linalg.cholesky(jnp.eye(width) + state.loadings.T @ state.loadings)
    signal = solve_triangular(root, (X @ (state.whitening[:, None] * state.loadings)).T, lower=True)
    factors = solve_triangular(root.T, signal + normals[:, :rows]).T * active

    # The prior scales each row of B by its psi, so one Cholesky factor serves every column.
    root = jnp.linalg.cholesky(jnp.diag(xi) + factors.T @ factors)
    signal = solve_triangular(root, factors.T @ X, lower=True)
    unexplained = jnp.maximum(jnp.sum(X**2, axis=0) - jnp.sum(signal**2, axis=0), 0)
    precision = 2 * gammas[width:] / (prior.psi_degrees * prior.psi_scale + unexplained)
    whitening = jnp.where(used, jnp.sqrt(precision), 1.0)
    loadings = solve_triangular(root.T, signal * whitening + normals[:, rows:]).T
    return State(loadings * active * used[:, None], whitening, factors)


def run_chain(
    key: PRNGKeyArray,
    step: Callable[[PRNGKeyArray, Chain], Chain],
    start: Chain,
    keep: Callable[[Chain], Kept],
) -> Kept:
    """Run `step(key, state)`, and stack `keep(state)` for the thinned states after the warm-up."""

    def advance(state: Chain, keys: PRNGKeyArray) -> tuple[Chain, Kept]:
        state, _ = jax.lax.scan(lambda state, key: (step(key, state), None), state, keys)
        return state, keep(state)

    _, kept = jax.lax.scan(advance, start, jax.random.split(key, (WARMUP_DRAWS + DRAWS, THINNING)))
    return jax.tree.map(lambda draws: draws[WARMUP_DRAWS:], kept)


def start_at(mode: FactorDraws, rows: int) -> State:
    """A state from which to start. The factors are drawn before they are read."""
    return State(mode.loadings[0], mode.whitening[0], jnp.zeros((rows, mode.loadings.shape[2])))


def sample_factor_model(
    key: PRNGKeyArray,
    X: Float[Array, "rows columns"],
    used: Bool[Array, " columns"],
    count: Int[Array, ""],
    mode: FactorDraws,
) -> FactorDraws:
    """Posterior draws, each rotated to match the mode. Without that the factors would average to zero."""
    active = jnp.arange(mode.loadings.shape[2]) < count

    def aligned(state: State) -> FactorDraws:
        return FactorDraws(align(state.loadings, mode.loadings[0], active), state.whitening)

    def step(key: PRNGKeyArray, state: State) -> State:
        return sweep(key, state, X, used, active, Prior())

    return run_chain(key, step, start_at(mode, len(X)), aligned)


def align(
    loadings: Float[Array, "columns factors"],
    target: Float[Array, "columns factors"],
    active: Bool[Array, " factors"],
) -> Float[Array, "columns factors"]:
    """Rotate the active factors to lie closest to `target` (orthogonal Procrustes)."""
    return loadings @ _nearest_rotation(loadings.T @ target + jnp.diag(~active)) * active


def _nearest_rotation(matrix: Float[Array, "factors factors"]) -> Float[Array, "factors factors"]:
    """The orthogonal factor of the polar decomposition.

    A GPU takes the SVDs of matrices above 32 x 32 one at a time, but inverts them all at once. So there this
    is Higham's scaled Newton iteration.
    """
    if on_cpu():
        left, _, right = jnp.linalg.svd(matrix)
        return left @ right

    def step(_: int, old: Array) -> Array:
        inverse = jnp.linalg.inv(old).T
        scale = jnp.sqrt(jnp.linalg.norm(inverse) / jnp.linalg.norm(old))
        return (scale * old + inverse / scale) / 2

    # A factor that is empty at the mode leaves a column of zeros, for which any direction will do.
    nudge = jnp.finfo(matrix.dtype).eps * (1 + jnp.linalg.norm(matrix))
    return jax.lax.fori_loop(0, POLAR_STEPS, step, matrix + nudge * jnp.eye(len(matrix)))
