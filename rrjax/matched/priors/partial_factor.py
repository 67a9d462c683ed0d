"""The posterior under the partial factor prior, in coordinates that suit split HMC.

This prior has several scales and heavy tails, so no one Gaussian approximation holds throughout. Instead each
latent coordinate has a map of its own, which is as steep as the prior near zero and as the data further out.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rrjax.matched.likelihood import many_points as chains
from rrjax.matched.likelihood.conditional import MatchedArrays, within_set_covariance
from rrjax.matched.priors.gaussian import approximate
from rrjax.matched.priors.paper import Blocks, Hyper, Latent, Ridge
from rrjax.sampling.split_hmc import Position, Target

SCALE_MEANS = {"sigma": 0.5, "tau": 1.0, "omega": 1.0}  # of their exponential priors
TAIL_BOUND = 2.5  # beyond this the tails turn normal, so that separable data still have a posterior mean
LEAST_KAPPA = 1e-3  # normal tails, with no division by zero
PILOT_SD = 0.5
STRAIGHT_FROM = 25.0  # where the map is straight to rounding error, and before float32 overflows


def departure(normal: Array, sigma: Array, kappa: Array) -> Array:
    """The residual effect that a standard normal variable maps to. About 95% lie within 2 sigma of zero."""
    return TAIL_BOUND * jnp.arcsinh(2 * sigma / TAIL_BOUND * jnp.sinh(kappa * normal) / jnp.sinh(2 * kappa))


def _departure_log_density(value: Array, sigma: Array, kappa: Array) -> Array:
    undone, slope = _arcsinh_of_sinh(value / TAIL_BOUND, TAIL_BOUND * jnp.sinh(2 * kappa) / (2 * sigma))
    return jnp.log(slope / kappa) - (undone / kappa) ** 2 / 2


@jax.custom_jvp
def _arcsinh_of_sinh(value: Array, gain: Array) -> tuple[Array, Array]:
    """arcsinh(gain sinh(value)) and its slope, from one exponential and one logarithm."""
    return _hyperbolic_parts(value, gain)[:2]


def _hyperbolic_parts(value: Array, gain: Array) -> tuple[Array, Array, Array, Array, Array]:
    rise = jnp.expm1(jnp.abs(value))
    sinh = (rise + rise / (1 + rise)) / 2
    cosh, stretched = 1 + rise - sinh, gain * sinh
    root = jnp.sqrt(1 + stretched**2)
    result = jnp.log1p(stretched + stretched**2 / (1 + root))
    return jnp.copysign(result, value), gain * cosh / root, jnp.copysign(sinh, value), cosh, 1 / root


@_arcsinh_of_sinh.defjvp
def _arcsinh_of_sinh_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[tuple, tuple]:
    (value, gain), (value_dot, gain_dot) = primals, tangents
    result, slope, sinh, cosh, inverse_root = _hyperbolic_parts(value, gain)
    result_dot = slope * value_dot + sinh * inverse_root * gain_dot
    slope_dot = (gain * (1 - gain**2) * sinh * value_dot + cosh * gain_dot) * inverse_root**3
    return (result, slope), (result_dot, slope_dot)


@dataclass(frozen=True)
class FactorPrior:
    """The latent vector is the residual effects, the theme effects, the factor effects, the confounders'."""

    exposures: int
    themes: int
    factors: int
    confounders: int
    max_kappa: float
    confounder_sd: float

    @property
    def names(self) -> tuple[str, ...]:
        used = {"sigma": True, "tau": self.factors, "omega": self.themes, "kappa": self.max_kappa}
        return tuple(name for name in used if used[name])

    def scales(self, hyper: Hyper) -> tuple[dict[str, Array], Array]:
        """The scales, and the log prior density of the free parameters that they are made from."""
        scales, density = {}, jnp.zeros((), hyper.dtype)
        for name, free in zip(self.names, hyper, strict=True):
            rise = jnp.log1p(jnp.exp(free))
            if name == "kappa":  # uniform
                scales[name] = LEAST_KAPPA + self.max_kappa * jnp.exp(free - rise)
                density += free - 2 * rise
            else:  # exponential; the square keeps both tails of the free parameter short
                scales[name] = SCALE_MEANS[name] * rise**2
                density += jnp.log(rise) + free - rise - rise**2
        return scales, density

    def normal_sd(self, scales: dict[str, Array]) -> Latent:
        """The prior standard deviation of each coordinate after the residual effects."""
        block = np.repeat(range(3), [self.themes, self.factors, self.confounders])[:, None]
        other = jnp.where(block == 1, scales.get("tau", 1.0), self.confounder_sd)
        return jnp.where(block == 0, scales.get("omega", 1.0), other)


class _Point(NamedTuple):
    latent: Latent
    scales: dict[str, Array]
    log_prior: Float[Array, " chain"]


class FactorPosterior:
    """Built while tracing, for one data set. `directions` maps factor effects to the exposures'."""

    def __init__(self, data: MatchedArrays, directions: Array, prior: FactorPrior) -> None:
        size, hypers = prior.exposures, len(prior.names)
        shared = jnp.pad(jnp.hstack([data.themes, directions]), [(0, prior.confounders), (0, 0)])
        identity = np.eye(data.n_terms)
        mixing = jnp.hstack([identity[:, :size], shared, identity[:, size:]])

        # A ridge fit, with the other scales fixed, says where each coordinate is and how well it is known.
        variances = jnp.diag(within_set_covariance(data.groups)[0])[:size]
        # The size of a typical effect: about 1 on the working scale.
        typical = jnp.exp(-jnp.log(variances).mean(where=variances > 0) / 2) / 2
        sizes = jnp.array([typical, PILOT_SD * typical, PILOT_SD, prior.confounder_sd])
        unit = sizes[np.repeat(range(4), [size, prior.themes, prior.factors, prior.confounders])]
        pilot = Ridge(Blocks(size, 0, len(unit) - size), c1=0.5, c2=0.002, confounder_sd=1.0)
        fit = approximate(data.groups, mixing * unit, jnp.zeros(data.n_terms), pilot)
        sigma, root = jnp.exp(fit.pivot), unit[:, None] * fit.basis
        sd = jnp.linalg.norm(root, axis=1)
        prior_sd = unit * jnp.where(np.arange(len(unit)) < size, sigma, 1)
        # The symmetric root keeps each coordinate with its own effect, for the sampler to rescale.
        variances, axes = jnp.linalg.eigh((root / sd[:, None]) @ (root / sd[:, None]).T)
        mixer = (axes * jnp.sqrt(jnp.maximum(variances, 1e-12))) @ axes.T
        starts = {"sigma": typical * sigma / SCALE_MEANS["sigma"], "omega": sizes[1] / SCALE_MEANS["omega"]}
        free = {name: jnp.log(jnp.expm1(jnp.sqrt(jnp.minimum(start, 9)))) for name, start in starts.items()}

        dtype = chains.sampling_dtype(data.groups)
        self.prior, self.shape = prior, jax.ShapeDtypeStruct((hypers + len(unit),), dtype)
        self.likelihood = chains.likelihood(data.groups)
        self.mixing, self.mixer = mixing.astype(dtype), mixer.astype(dtype)
        self.centre = (root @ fit.mean / sd)[:, None].astype(dtype)
        self.data_precision = jnp.maximum(sd**-2 - prior_sd**-2, 0.1 / unit**2)[:, None].astype(dtype)
        self.hyper_centre = jnp.array([[free.get(name, 0.0)] for name in prior.names], dtype)
        self.hyper_sd = np.array(
            [[{"sigma": 0.5, "kappa": 1.5}.get(name, 0.7)] for name in prior.names], dtype
        )

    @property
    def target(self) -> Target:
        return Target(self._log_density, self._force, self._slide)

    def observe(self, position: Position) -> Array:
        """The coefficients, the theme effects, and the logs of the scales."""
        latent, scales, _ = self._locate(position)
        themes = latent[self.prior.exposures :][: self.prior.themes]
        return jnp.vstack(
            [self.mixing @ latent, themes, *(jnp.log(scales[name]) for name in self.prior.names)]
        )

    def _locate(self, position: Position) -> _Point:
        size, hypers = self.prior.exposures, len(self.hyper_sd)
        scales, log_prior = self.prior.scales(self.hyper_centre + self.hyper_sd * position[:hypers])
        free = self.centre + self.mixer @ position[hypers:]
        sigma, kappa = scales["sigma"], scales.get("kappa", jnp.full_like(log_prior, LEAST_KAPPA))

        precision = self.data_precision[:size]
        spike = (2 * sigma * kappa / jnp.sinh(2 * kappa)) ** 2 * precision
        # Like the prior's own map near zero, and a straight line once the data take over.
        inner = jnp.clip(kappa * free[:size], -STRAIGHT_FROM, STRAIGHT_FROM)
        slope_at_zero = jnp.sqrt(spike / (1 + spike))
        bent, slope = _arcsinh_of_sinh(inner, slope_at_zero)
        residual = (bent + (kappa * free[:size] - inner)) / kappa * jax.lax.rsqrt(precision)
        log_prior += jnp.sum(jnp.log(slope) + _departure_log_density(residual, sigma, kappa), axis=0)

        if len(free) == size:  # JAX 0.12 can fail to compile the empty arrays below
            return _Point(residual, scales, log_prior)
        sd = self.prior.normal_sd(scales)
        shrink = jax.lax.rsqrt(1 + sd**2 * self.data_precision[size:])
        standard = shrink * free[size:]
        log_prior += jnp.sum(jnp.log(shrink) - standard**2 / 2, axis=0)
        return _Point(jnp.vstack([residual, sd * standard]), scales, log_prior)

    def _log_density(self, position: Position) -> Array:
        point = self._locate(position)
        return point.log_prior + self.likelihood(self.mixing @ point.latent)[0]

    def _force(self, position: Position, step_size: Array) -> Position:
        (latent, log_prior), pull_back = jax.vjp(lambda x: self._locate(x)[::2], position)
        score = self.mixing.T @ self.likelihood(self.mixing @ latent)[1]
        return pull_back((score, jnp.ones_like(log_prior)))[0]

    def _slide(self, position: Position, distance: Array) -> tuple[Position, Array]:
        return position.at[0].add(distance), jnp.zeros_like(distance)
