"""The exact conditional likelihood of sets with several cases and several controls."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex, Float

from rrjax.matched.likelihood.base import Likelihood, Scatter

FREQUENCY_CELLS_AT_ONCE = 2**22
FLOAT32_MEMBERS = 512  # rounding grows with the number of members whose factors are multiplied


class ManyCases(Likelihood):
    """m:n sets, centred within each set.

    The likelihood is that of independent outcomes with log odds `predictor + tilt`, given that they add up to
    m, whatever the tilt. With the tilt that makes m the expected total, Pr(total = m) is never small, and a
    discrete Fourier sum gives it to rounding error in O(n^1.5), with no recursion over members.
    """

    x: Float[Array, "sets members terms"]
    offset: Float[Array, "sets members"]
    case: Bool[Array, "sets members"]
    present: Bool[Array, "sets members"]
    weight: Float[Array, " sets"] | None = None

    def _each_set(self, function: Callable[..., Any], *arrays: Array) -> Any:
        sets, members = self.case.shape
        batch = max(FREQUENCY_CELLS_AT_ONCE // (members * _period(members)), 1)
        arguments = (*arrays, self.case, self.present)
        if sets <= batch:
            return jax.vmap(function)(*arguments)
        return jax.lax.map(lambda one: jax.checkpoint(function)(*one), arguments, batch_size=batch)

    def log_likelihood(self, predictor: Float[Array, "sets members"]) -> Float[Array, " sets"]:
        return self._each_set(_subset_log_probability, predictor)

    def residual(self, predictor: Float[Array, "sets members"]) -> Float[Array, "sets members"]:
        return self.case - self._each_set(_inclusion_probability, predictor)

    def information(self, predictor: Float[Array, "sets members"]) -> Float[Array, "terms terms"]:
        weight = self.weighted(jnp.ones(len(self.x), self.x.dtype))
        scaled = self.x * jnp.sqrt(weight)[:, None, None]
        left, right = self._each_set(_covariance_factors, scaled, predictor)
        information = jnp.einsum("sri,srj->ij", left, right)
        return (information + information.T) / 2

    def occupied(self) -> Bool[Array, " sets"]:
        return self.present.any(axis=1)

    @property
    def n_units(self) -> int:
        return self.case.shape[0]

    @property
    def working_cells(self) -> int:
        return min(self.case.size * self.case.shape[1], 4 * FREQUENCY_CELLS_AT_ONCE)

    @property
    def suits_float32(self) -> bool:
        return self.case.shape[1] <= FLOAT32_MEMBERS

    def sum_by_unit(self, values: Array) -> Array:
        return values.sum(axis=1)

    def spread_over_rows(self, values: Array) -> Array:
        return values[:, None]

    def scatter(self) -> Scatter:
        rows = self.x.reshape(-1, self.x.shape[-1])
        return Scatter(rows.T @ rows, (self.present.sum() - self.occupied().sum()).astype(rows.dtype))


class _Spectrum(NamedTuple):
    log_probability: Float[Array, ""]
    share: Complex[Array, " frequencies"]  # of Pr(total = m); the real parts add up to one
    tilted: Complex[Array, "members frequencies"]  # a member's chance of being a case at each frequency


def _period(members: int) -> int:
    """Totals a whole period from m are confused with it; by Hoeffding's bound they have mass under 1e-19.

    An odd period keeps every member's factor away from zero.
    """
    return min(members, math.ceil(math.sqrt(23 * members))) | 1


def _tilt(predictor: Array, case: Array, present: Array) -> Array:
    """A shift that brings the expected total within a quarter of m, by bisection."""
    cases, members = case.sum(), present.sum()
    even = jnp.log(jnp.maximum(cases, 1) / jnp.maximum(members - cases, 1)).astype(predictor.dtype)
    known = jnp.where(present, predictor, predictor[0])

    def excess(shift: Array) -> Array:
        return jnp.sum(jax.nn.sigmoid(predictor + shift), where=present) - cases

    def halve(state: tuple) -> tuple:
        low, high, gap, count = state
        middle = (low + high) / 2
        low, high = jnp.where(gap > 0, low, middle), jnp.where(gap > 0, middle, high)
        return low, high, excess((low + high) / 2), count + 1

    low, high = even - known.max(), even - known.min()
    start = (low, high, excess((low + high) / 2), jnp.zeros((), "int32"))
    low, high, _, _ = jax.lax.while_loop(lambda s: (jnp.abs(s[2]) > 0.25) & (s[3] < 100), halve, start)
    return (low + high) / 2


def _spectrum(predictor: Array, case: Array, present: Array) -> _Spectrum:
    log_odds = predictor + _tilt(jax.lax.stop_gradient(predictor), case, present)
    chance = jnp.where(present, jax.nn.sigmoid(log_odds), 0)[:, None]
    period = _period(len(case))
    steps = jnp.arange(period // 2 + 1)  # the other frequencies are their conjugates
    angle = (2 * math.pi / period * steps).astype(predictor.dtype)
    cosine, sine = jnp.cos(angle), jnp.sin(angle)

    factor = jax.lax.complex(1 - chance + chance * cosine, chance * sine)
    turn = (2 * math.pi / period * (steps * case.sum() % period)).astype(predictor.dtype)
    terms = jnp.prod(factor, axis=0) * jax.lax.complex(jnp.cos(turn), -jnp.sin(turn))
    terms = terms * jnp.where(steps == 0, 1, 2)
    total = terms.real.sum()

    variance, squared_length = chance * (1 - chance), factor.real**2 + factor.imag**2
    tilted = jax.lax.complex(
        (chance**2 + variance * cosine) / squared_length, variance * sine / squared_length
    )
    independent = jnp.sum(jax.nn.log_sigmoid(jnp.where(case, log_odds, -log_odds)), where=present)
    return _Spectrum(independent - jnp.log(total / period), terms / total, tilted)


def _real_average(values: Complex[Array, "members frequencies"], share: Array) -> Float[Array, " members"]:
    return jnp.sum(values.real * share.real - values.imag * share.imag, axis=1)


def _inclusion_probability(predictor: Array, case: Array, present: Array) -> Array:
    spectrum = _spectrum(predictor, case, present)
    return _real_average(spectrum.tilted, spectrum.share)


@jax.custom_jvp
def _subset_log_probability(predictor: Array, case: Array, present: Array) -> Array:
    return _spectrum(predictor, case, present).log_probability


@_subset_log_probability.defjvp
def _subset_log_probability_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    spectrum, case = _spectrum(*primals), primals[1]
    residual = case - _real_average(spectrum.tilted, spectrum.share)
    return spectrum.log_probability, jnp.sum(residual * tangents[0])


def _covariance_factors(x: Array, predictor: Array, case: Array, present: Array) -> tuple[Array, Array]:
    """Two matrices whose cross product is the covariance of the cases' summed x.

    At each frequency the members are independent, so the covariance is an average of variances plus the
    variance of the means.
    """
    _, share, tilted = _spectrum(predictor, case, present)
    variance = _real_average(tilted * (1 - tilted), share)
    deviation = tilted - _real_average(tilted, share)[:, None]
    means = jax.lax.complex(deviation.real.T @ x, deviation.imag.T @ x)
    shared = share[:, None] * means
    return (
        jnp.concatenate([x, means.real, means.imag]),
        jnp.concatenate([variance[:, None] * x, shared.real, -shared.imag]),
    )
