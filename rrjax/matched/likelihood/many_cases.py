"""The exact conditional likelihood of sets with several cases and several controls."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex, Float

from rrjax.matched.likelihood.base import Likelihood, Scatter

Result = TypeVar("Result")

CELLS_AT_ONCE = 2**20  # members times frequencies; a cell takes about 100 bytes while it is worked on
NEGLIGIBLE = 40  # a chance of exp(-40) is below rounding error
FREQUENCIES = 28  # the fewest for which all that `_period` leaves out is negligible
MAX_BISECTIONS = 100
FLOAT32_MEMBERS = 512  # rounding grows with the number of members whose factors are multiplied


class ManyCases(Likelihood):
    """m:n sets, centred within each set.

    The likelihood is that of independent outcomes with log odds `predictor + tilt`, given that they add up to
    m, whatever the tilt. With the tilt that makes m the expected total, Pr(total = m) is never small, and a
    discrete Fourier sum gives it to rounding error in O(n), with no recursion over members.
    """

    x: Float[Array, "sets members terms"]
    offset: Float[Array, "sets members"]
    case: Bool[Array, "sets members"]
    present: Bool[Array, "sets members"]
    weight: Float[Array, " sets"] | None = None

    def _each_set(self, function: Callable[..., Result], *arrays: Array) -> Result:
        sets, members = self.case.shape
        batch = max(CELLS_AT_ONCE // (members * _frequencies(members)), 1)
        arguments = (*arrays, self.case, self.present)
        if sets <= batch:
            return jax.vmap(function)(*arguments)
        return jax.lax.map(lambda one: jax.checkpoint(function)(*one), arguments, batch_size=batch)

    def log_likelihood(self, predictor: Float[Array, "sets members"]) -> Float[Array, " sets"]:
        return self._each_set(_subset_log_probability, predictor)

    def residual(self, predictor: Float[Array, "sets members"]) -> Float[Array, "sets members"]:
        return self._each_set(_value_and_residual, predictor)[1]

    def information(self, predictor: Float[Array, "sets members"]) -> Float[Array, "terms terms"]:
        weight = self.weighted(jnp.ones(len(self.x), self.x.dtype))
        scaled = self.x * jnp.sqrt(weight)[:, None, None]
        left, right = self._each_set(_covariance_factors, scaled, predictor)
        information = jnp.einsum("sri,srj->ij", left, right)
        return (information + information.T) / 2

    def value_and_residual(self, predictors: Float[Array, "sets members chains"]) -> tuple[Array, Array]:
        if predictors.size * _frequencies(self.case.shape[1]) <= CELLS_AT_ONCE:
            return super().value_and_residual(predictors)

        def one_chain(predictor: Array) -> tuple[Array, Array]:
            values, residual = self._each_set(_value_and_residual, predictor)
            if self.weight is not None:
                residual *= self.spread_over_rows(self.weight)
            return self.weighted(values).sum(), residual

        values, residuals = jax.lax.map(one_chain, jnp.moveaxis(predictors, -1, 0))
        return values, jnp.moveaxis(residuals, 0, -1)

    def occupied(self) -> Bool[Array, " sets"]:
        return self.present.any(axis=1)

    @property
    def n_units(self) -> int:
        return self.case.shape[0]

    @property
    def suits_float32(self) -> bool:
        return self.case.shape[1] <= FLOAT32_MEMBERS

    def sum_by_unit(self, values: Array) -> Array:
        return values.sum(axis=1)

    def spread_over_rows(self, values: Array) -> Array:
        return values[:, None]

    def scatter(self) -> Scatter:
        degrees = (self.present.sum(axis=1) - self.occupied()).astype(self.x.dtype)
        return Scatter(self._products(), self.weighted(degrees).sum())


class _Spectrum(NamedTuple):
    log_probability: Float[Array, ""]
    share: Complex[Array, " frequencies"]  # of Pr(total = m); the real parts add up to one
    tilted: Complex[Array, "members frequencies"]  # a member's chance of being a case at each frequency


def _frequencies(members: int) -> int:
    """How many terms of the Fourier sum are computed. Each but the first stands for its conjugate too."""
    hoeffding = math.ceil(math.sqrt(NEGLIGIBLE / 2 * members)) + 1
    return min(members // 2 + 1, hoeffding // 2 + 1, FREQUENCIES)


def _period(members: int, variance: Array) -> Array | int:
    """Totals a whole period from m are confused with it, so the period is one that they hardly ever reach.

    In a small set that follows from Hoeffding's bound, and every frequency is computed. In a large one it
    follows from Bernstein's, given the total's variance; the term at angle a is then at most
    exp(-variance (1 - cos a)), which is negligible beyond the first `FREQUENCIES`. An odd period keeps every
    member's factor away from zero.
    """
    complete = 2 * _frequencies(members) - 1
    if _frequencies(members) < FREQUENCIES:
        return complete
    bernstein = NEGLIGIBLE / 3 + jnp.sqrt(NEGLIGIBLE**2 / 9 + 2 * NEGLIGIBLE * variance)
    return jnp.maximum(jnp.ceil(bernstein).astype("int32") | 1, complete)


class _Bracket(NamedTuple):
    low: Array
    high: Array
    excess: Array  # of the expected total over m, at the middle
    bisections: Array


def _tilt(predictor: Array, case: Array, present: Array) -> Array:
    """A shift that brings the expected total within a quarter of m, by bisection."""
    cases, members = case.sum(), present.sum()
    even = jnp.log(jnp.maximum(cases, 1) / jnp.maximum(members - cases, 1)).astype(predictor.dtype)
    known = jnp.where(present, predictor, predictor[0])

    def bracket(low: Array, high: Array, bisections: Array) -> _Bracket:
        expected = jnp.sum(jax.nn.sigmoid(predictor + (low + high) / 2), where=present)
        return _Bracket(low, high, expected - cases, bisections)

    def halve(old: _Bracket) -> _Bracket:
        middle, too_many = (old.low + old.high) / 2, old.excess > 0
        low, high = jnp.where(too_many, old.low, middle), jnp.where(too_many, middle, old.high)
        return bracket(low, high, old.bisections + 1)

    first = bracket(even - known.max(), even - known.min(), jnp.zeros((), "int32"))
    end = jax.lax.while_loop(
        lambda b: (jnp.abs(b.excess) > 0.25) & (b.bisections < MAX_BISECTIONS), halve, first
    )
    return (end.low + end.high) / 2


def _spectrum(predictor: Array, case: Array, present: Array) -> _Spectrum:
    log_odds = predictor + _tilt(jax.lax.stop_gradient(predictor), case, present)
    chance = jnp.where(present, jax.nn.sigmoid(log_odds), 0)[:, None]
    variance = chance * (1 - chance)
    period = _period(len(case), jax.lax.stop_gradient(variance).sum())
    steps = jnp.arange(_frequencies(len(case)))
    angle = (2 * math.pi / period * steps).astype(predictor.dtype)
    cosine, sine = jnp.cos(angle), jnp.sin(angle)

    factor = jax.lax.complex(1 - chance + chance * cosine, chance * sine)
    turn = (2 * math.pi / period * (steps * case.sum() % period)).astype(predictor.dtype)
    terms = jnp.prod(factor, axis=0) * jax.lax.complex(jnp.cos(turn), -jnp.sin(turn))
    terms = terms * jnp.where(steps == 0, 1, 2)
    total = terms.real.sum()

    squared_length = factor.real**2 + factor.imag**2
    tilted = jax.lax.complex(
        (chance**2 + variance * cosine) / squared_length, variance * sine / squared_length
    )
    independent = jnp.sum(jax.nn.log_sigmoid(jnp.where(case, log_odds, -log_odds)), where=present)
    return _Spectrum(independent - jnp.log(total / period).astype(total.dtype), terms / total, tilted)


def _real_average(values: Complex[Array, "members frequencies"], share: Array) -> Float[Array, " members"]:
    return jnp.sum(values.real * share.real - values.imag * share.imag, axis=1)


def _value_and_residual(predictor: Array, case: Array, present: Array) -> tuple[Array, Array]:
    spectrum = _spectrum(predictor, case, present)
    return spectrum.log_probability, case - _real_average(spectrum.tilted, spectrum.share)


@jax.custom_jvp
def _subset_log_probability(predictor: Array, case: Array, present: Array) -> Array:
    return _spectrum(predictor, case, present).log_probability


@_subset_log_probability.defjvp
def _subset_log_probability_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    value, residual = _value_and_residual(*primals)
    return value, jnp.sum(residual * tangents[0])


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
