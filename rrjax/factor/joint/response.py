"""Moves on the regression of y on the factors and the residuals.

Which direct effects exist is updated with every coefficient and sigma^2 integrated out. With C the covariance
of y over sigma^2, the evidence is det(C)^(-1/2) (2 b + y'C^-1 y)^-(a + n/2). Nothing here is p x p.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax.linalg import cholesky, triangular_solve
from jaxtyping import Array, Bool, Float

from rrjax.factor.joint.model import DENSE, FACTOR, OWN, Prior, Rows, State
from rrjax.factor.joint.noise import Noise, choose

SWAPS = 3


def draw_response(noise: Noise, state: State, rows: Rows, prior: Prior) -> State:
    """Update the kind of direct effects, the slabs, sigma^2 and the coefficients."""
    (k, p), labelled = state.loadings.shape, len(rows.y)
    factors = state.factors[:, :labelled]
    residuals = rows.x[:, :labelled] / jnp.sqrt(state.psi)[:, None] - state.loadings.T @ factors
    columns = jnp.vstack([residuals, factors])
    shape = prior.noise_shape + rows.n_labelled / 2

    state, root = _step_slabs(noise, state, columns, rows.y, shape, prior)
    # The noise that the coefficients' draw needs is whitened along with the data.
    stacked = jnp.vstack([columns, noise.normal(labelled), rows.y])
    whitened = triangular_solve(root, stacked, left_side=False, lower=True, transpose_a=True)
    whitened, own = _swap_own_effects(noise, whitened, state, shape, prior)
    state = state._replace(own=own)

    white_columns, white_noise, white_y = whitened[:-2], whitened[-2], whitened[-1]
    used = state.theta != 0
    gammas = noise.gamma(jnp.array([shape, 1 + used.sum() / 2, 1 + own.sum() / 2]))
    sigma2 = (prior.noise_scale + white_y @ white_y / 2) / gammas[0]
    sigma = jnp.sqrt(sigma2)

    # Matheron's rule: draw from the prior, and correct by the regression on what is left of y.
    apart = jnp.concatenate([own * state.slabs[OWN], used * state.slabs[FACTOR]])
    shared = jnp.concatenate([jnp.full(p, state.dense * state.slabs[DENSE]), jnp.zeros(k)])
    apart_draw, shared_draw = (sigma * jnp.sqrt(part) * noise.normal(p + k) for part in (apart, shared))
    pull = white_columns @ (white_y - sigma * white_noise - (apart_draw + shared_draw) @ white_columns)
    apart_draw, shared_draw = apart_draw + apart * pull, shared_draw + shared * pull

    theta, own_effects = apart_draw[p:], apart_draw[:p]
    squares = jnp.array([theta @ theta, own_effects @ own_effects]) / sigma2
    scales = prior.slab_scales(p)
    dense_slab = jnp.where(state.dense, state.slabs[DENSE], -scales[DENSE] / jnp.log(noise.uniform()))
    slabs = jnp.append((scales[:DENSE] + squares / 2) / gammas[1:], dense_slab)
    return state._replace(theta=theta, direct=own_effects + shared_draw[:p], sigma2=sigma2, slabs=slabs)


def _step_slabs(
    noise: Noise, state: State, columns: Array, y: Array, shape: Array, prior: Prior
) -> tuple[State, Array]:
    """Switch the dense part on or off, or rescale slabs. Also returns the Cholesky factor of C."""
    p = len(state.own)

    def assess(state: State) -> tuple[Array, Array]:
        variances = jnp.concatenate([state.direct_variances(), (state.theta != 0) * state.slabs[FACTOR]])
        root = cholesky(jnp.eye(len(y)) + (columns.T * variances) @ columns, symmetrize_input=False)
        white_y = triangular_solve(root, y[None], left_side=False, lower=True, transpose_a=True)[0]
        evidence = -jnp.log(jnp.diag(root)).sum() - shape * jnp.log(2 * prior.noise_scale + white_y @ white_y)
        log_slabs = -(jnp.log(state.slabs) + prior.slab_scales(p) / state.slabs).sum()
        return evidence + log_slabs + prior.log_direct(state.dense, state.own.sum(), p), root

    kind = noise.uniform()
    switch = prior.sparse_direct_effects & (kind < 0.5)
    # A dense part can pass for noise, and then all the slabs must grow together as sigma^2 shrinks.
    stretched = ~switch & ((jnp.arange(3) == DENSE) | (noise.uniform() < 0.5))
    slabs = state.slabs * jnp.exp(1.5 * noise.normal() * stretched)
    proposed = state._replace(dense=state.dense ^ switch, slabs=slabs)
    (old, old_root), (new, new_root) = assess(state), assess(proposed)
    return choose(jnp.log(noise.uniform()) < new - old, (proposed, new_root), (state, old_root))


class _Walk(NamedTuple):
    whitened: Float[Array, "columns labelled"]  # by C^(-1/2); y is the last
    own: Bool[Array, " p"]


def _swap_own_effects(noise: Noise, whitened: Array, state: State, shape: Array, prior: Prior) -> _Walk:
    """Drop one own effect or none, then add one or none, weighing all p by their evidence.

    This is a Gibbs step, given the set after the drop, so a predictor can give way to its near copy at once.
    """
    p, slab = len(state.own), state.slabs[OWN]
    sizes = state.own.sum() + jnp.arange(-SWAPS, SWAPS + 1)
    # A set of m effects is one of m + 1 ways to have come to the set after the drop.
    log_priors = prior.log_direct(state.dense, jnp.maximum(sizes, 0), p) - jnp.log1p(jnp.maximum(sizes, 0))

    def change(walk: _Walk, index: Array, sign: float) -> _Walk:
        """Add the predictor's term to C or take it away. An index of p stands for none."""
        column = walk.whitened[index]
        variance = jnp.where(index < p, sign * slab, 0.0)
        root = jnp.sqrt(1 + variance * column @ column)
        whitened = walk.whitened - jnp.outer(walk.whitened @ column, variance / (root * (1 + root)) * column)
        return _Walk(whitened, walk.own ^ (jnp.arange(p) == index))

    def step(walk: _Walk, draws: tuple[Array, Array]) -> tuple[_Walk, None]:
        uniform, gumbel = draws
        walk = change(walk, jnp.argmax(jnp.append(jnp.where(walk.own, uniform[:p], 0.0), uniform[p])), -1)
        columns, y = walk.whitened[:p], walk.whitened[-1]
        spread = 1 + slab * (columns**2).sum(1)
        explained = slab * (columns @ y) ** 2 / spread / (2 * prior.noise_scale + y @ y)
        gain = -jnp.log(spread) / 2 - shape * jnp.log(1 - explained)
        place = walk.own.sum() - sizes[0]
        scores = jnp.append(jnp.where(walk.own, -jnp.inf, gain + log_priors[place + 1]), log_priors[place])
        return change(walk, jnp.argmax(scores + gumbel), 1), None

    draws = (noise.uniform(SWAPS, p + 1), -jnp.log(-jnp.log(noise.uniform(SWAPS, p + 1))))
    return jax.lax.scan(step, _Walk(whitened, state.own), draws)[0]
