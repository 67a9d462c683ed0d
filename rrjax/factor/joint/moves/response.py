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

from rrjax.factor.joint.model import DENSE, FACTOR, OWN, Prior, State
from rrjax.factor.joint.moves.noise import Noise, choose, quick_log
from rrjax.factor.joint.moves.regression import Regression

SWAPS = 3
# A slab that no coefficient uses can have any law (Carlin and Chib's pseudo-prior). With one that is wider
# than its prior, by this factor on the log scale, large effects are tried as well as small ones.
IDLE_SPREAD = 2.0


def draw_response(noise: Noise, state: State, data: Regression, prior: Prior, slab_steps: int) -> State:
    """Update the kind of direct effects, the slabs, sigma^2 and the coefficients."""
    k, p = state.loadings.shape
    scales = prior.slab_scales(p)
    idle = scales / (-jnp.log(noise.uniform(3))) ** IDLE_SPREAD
    state = state._replace(slabs=jnp.where(_in_use(state), state.slabs, idle))

    state, root = _step_slabs(noise, state, data, prior, slab_steps)
    # The noise that the coefficients' draw needs is whitened along with the data.
    errors = jnp.sqrt(data.variances) * noise.normal(len(data.y))
    whitened = _whiten(root, jnp.vstack([data.residuals, data.factors, errors, data.y]))
    effects = _swap_own_effects(noise, whitened, state, data, prior)

    own, used = effects.own, state.theta != 0
    gammas = noise.gamma(jnp.array([data.shape, 1 + used.sum() / 2, 1 + own.sum() / 2]))
    sigma2 = jnp.where(data.holds_sigma, data.sigma2, (data.scale + effects.with_self[-1] / 2) / gammas[0])
    sigma = jnp.sqrt(sigma2)

    # Matheron's rule: draw from the prior, and correct by the regression on what is left of y.
    apart = jnp.concatenate([own * state.slabs[OWN], used * state.slabs[FACTOR]])
    shared = jnp.concatenate([jnp.full(p, state.dense * state.slabs[DENSE]), jnp.zeros(k)])
    apart_draw, shared_draw = (sigma * jnp.sqrt(part) * noise.normal(p + k) for part in (apart, shared))
    left = jnp.concatenate([-apart_draw - shared_draw, jnp.array([-sigma, 1.0])]) @ whitened
    pull = (whitened @ effects.solve(left))[:-2]
    apart_draw, shared_draw = apart_draw + apart * pull, shared_draw + shared * pull

    theta, own_effects = apart_draw[p:], apart_draw[:p]
    squares = jnp.array([theta @ theta, own_effects @ own_effects]) / sigma2
    dense_slab = jnp.where(state.dense, state.slabs[DENSE], -scales[DENSE] / jnp.log(noise.uniform()))
    slabs = jnp.append((scales[:DENSE] + squares / 2) / gammas[1:], dense_slab)
    return state._replace(
        theta=theta, direct=own_effects + shared_draw[:p], own=own, sigma2=sigma2, slabs=slabs
    )


def _whiten(root: Array, columns: Float[Array, "columns labelled"]) -> Array:
    # Transposed, so that LAPACK finds the array in its own order and no copy is made.
    return triangular_solve(root, columns.T, left_side=True, lower=True).T


def _in_use(state: State) -> Bool[Array, "3"]:
    return jnp.array([(state.theta != 0).any(), state.own.any(), state.dense])


def _log_slabs(state: State, in_use: Array | bool, prior: Prior) -> Float[Array, "3"]:
    """The log density of each slab's logarithm."""
    spread = jnp.where(in_use, 1.0, IDLE_SPREAD)
    log_exponential = jnp.log(prior.slab_scales(len(state.own)) / state.slabs) / spread
    return log_exponential - jnp.exp(log_exponential) - jnp.log(spread)


class _Slabs(NamedTuple):
    dense: Bool[Array, ""]
    slabs: Float[Array, "3"]
    root: Float[Array, "labelled labelled"]  # of C
    log_density: Float[Array, ""]


def _step_slabs(
    noise: Noise, start: State, data: Regression, prior: Prior, steps: int
) -> tuple[State, Array]:
    """Switch the dense part on or off, or rescale slabs. Also returns the Cholesky factor of C."""
    residuals, (p, n) = data.residuals, data.residuals.shape
    may_switch = prior.sparse_direct_effects & jnp.logical_not(data.holds_dense)
    switches = may_switch & (noise.uniform(steps) < 0.5)
    # A dense part can pass for noise, and then all the slabs must grow together as sigma^2 shrinks.
    stretched = ~switches[:, None] & ((jnp.arange(3) == DENSE) | (noise.uniform(steps, 1) < 0.5))
    growths = jnp.exp(1.5 * noise.normal(steps, 1) * stretched)

    def add_own(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, kernel = carry
        index = jnp.argmax(waiting)
        column = residuals[index]
        return waiting.at[index].set(False), kernel + start.slabs[OWN] * jnp.outer(column, column)

    used = data.factors * (start.theta != 0)[:, None]
    _, apart = jax.lax.while_loop(
        lambda c: c[0].any(), add_own, (start.own, start.slabs[FACTOR] * used.T @ used)
    )
    needed = start.dense | switches.any()
    shared = jax.lax.cond(needed, lambda: residuals.T @ residuals, lambda: jnp.zeros((n, n)))

    def assess(dense: Array, slabs: Array) -> _Slabs:
        state, growth = start._replace(dense=dense, slabs=slabs), slabs[OWN] / start.slabs[OWN]
        covariance = jnp.diag(data.variances) + growth * apart + dense * slabs[DENSE] * shared
        root = cholesky(covariance.T, symmetrize_input=False)
        white_y = _whiten(root, data.y[None])[0]
        evidence = data.log_fit(white_y @ white_y) - jnp.log(jnp.diag(root)).sum()
        log_prior = _log_slabs(state, _in_use(state), prior).sum()
        return _Slabs(dense, slabs, root, evidence + log_prior + prior.log_direct(dense, start.own.sum(), p))

    def step(old: _Slabs, item: tuple[Array, Array, Array]) -> tuple[_Slabs, None]:
        switch, growth, uniform = item
        new = assess(old.dense ^ switch, old.slabs * growth)
        return choose(jnp.log(uniform) < new.log_density - old.log_density, new, old), None

    proposals = (jnp.asarray(switches), jnp.asarray(growths), noise.uniform(steps))
    end = jax.lax.scan(step, assess(start.dense, start.slabs), proposals)[0]
    return start._replace(dense=end.dense, slabs=end.slabs), end.root


class _OwnEffects(NamedTuple):
    """A set of own effects. Where its first C was whitened, C^-1 is I less a term for each change since."""

    own: Bool[Array, " p"]
    with_self: Float[Array, " columns"]  # u'C^-1 u for each column u, of which y is the last
    with_y: Float[Array, " columns"]
    directions: Float[Array, "changes labelled"]
    weights: Float[Array, " changes"]

    def solve(self, vector: Array) -> Array:
        return vector - (self.weights * (self.directions @ vector)) @ self.directions


def _swap_own_effects(
    noise: Noise, whitened: Array, state: State, data: Regression, prior: Prior
) -> _OwnEffects:
    """Drop one own effect or none, then add one or none, weighing all p by their evidence.

    This is a Gibbs step, given the set after the drop, so a predictor can give way to its near copy at once.
    """
    p, slab = len(state.own), state.slabs[OWN]
    sizes = state.own.sum() + jnp.arange(-SWAPS, SWAPS + 1)
    # A set of m effects is one of m + 1 ways to have come to the set after the drop.
    log_priors = prior.log_direct(state.dense, jnp.maximum(sizes, 0), p) - jnp.log1p(jnp.maximum(sizes, 0))
    idle_gain = _log_slabs(state, False, prior)[OWN] - _log_slabs(state, True, prior)[OWN]
    log_priors += jnp.where(sizes == 0, idle_gain, 0.0)

    def change(effects: _OwnEffects, index: Array, variance: Array, slot: Array) -> _OwnEffects:
        """Add a predictor's term to C, or take it away. An index of p stands for none."""

        def update() -> _OwnEffects:
            direction = effects.solve(whitened[index])
            products = whitened @ direction
            weight = variance / (1 + variance * products[index])
            return _OwnEffects(
                effects.own ^ (jnp.arange(p) == index),
                effects.with_self - weight * products**2,
                effects.with_y - weight * products * products[-1],
                effects.directions.at[slot].set(direction),
                effects.weights.at[slot].set(weight),
            )

        return jax.lax.cond(index < p, update, lambda: effects)

    def step(effects: _OwnEffects, item: tuple[Array, Array, Array]) -> tuple[_OwnEffects, None]:
        slot, uniform, gumbel = item
        effects = change(effects, jnp.argmax(jnp.append(effects.own, True) * uniform), -slab, slot)
        spread = 1 + slab * effects.with_self[:p]
        explained = slab * effects.with_y[:p] ** 2 / spread
        gain = data.log_gain(effects.with_self[-1], explained) - quick_log(spread) / 2
        place = effects.own.sum() - sizes[0]
        scores = jnp.append(jnp.where(effects.own, -jnp.inf, gain + log_priors[place + 1]), log_priors[place])
        return change(effects, jnp.argmax(scores + gumbel), slab, slot + 1), None

    unchanged = jnp.zeros((2 * SWAPS, whitened.shape[1]))
    effects = _OwnEffects(
        state.own, (whitened**2).sum(1), whitened @ whitened[-1], unchanged, unchanged[:, 0]
    )
    draws = (2 * jnp.arange(SWAPS), noise.uniform(SWAPS, p + 1), noise.gumbel(SWAPS, p + 1))
    return jax.lax.scan(step, effects, draws)[0]
