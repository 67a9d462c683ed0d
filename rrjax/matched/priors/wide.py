"""The lasso's posterior where exposures are many for the comparisons, in the prior's own coordinates.

Such data can be separated, or nearly, so they do little more than cut the prior down to a cone, and no normal
approximation holds for long. Each departure is instead a smooth function of a nearly normal variable v:
v + v |v| / 2 is Laplace when v has the density (1 + |v|) exp(-|v| - v^2 / 2), which has no kink.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rrjax.matched.likelihood import many_points
from rrjax.matched.likelihood.conditional import information, reparametrise
from rrjax.matched.priors.base import Hyper, Model, Rows, named, reported_scales
from rrjax.matched.priors.lasso import Lasso
from rrjax.matched.priors.native import native_form
from rrjax.sampling.target import ByChain, Force, NativeForm, Position, Target

V_SD = 0.83
# The share of the information at zero that is counted. Far out in the cone, most sets tell nothing more.
INFORMED = 0.02


class WideLassoPosterior(Target):
    """Built while tracing, for one data set. It observes the coefficients, gamma, and the prior's scales."""

    def __init__(self, model: Model, prior: Lasso) -> None:
        exposures, themes, confounders = model.sizes
        self.model, self.prior, self.dtype = model, prior, many_points.sampling_dtype(model.groups)
        self.dimension, self.quantities = 2 + sum(model.sizes), len(model.origin) + themes + 2
        self.groups = reparametrise(model.groups, model.mixing, model.origin)
        self.likelihood = many_points.likelihood(self.groups)

        # A theme adds up many exposures, so the data may know its effect far better than the prior does.
        typical = np.array([*prior.typical().values()])
        prior_sd = np.repeat([np.exp(typical[0]), model.confounder_sd], [themes, confounders])
        unshrunk = reparametrise(model.groups, model.mixing[:, exposures:] * prior_sd)
        known = INFORMED * jnp.diag(information(unshrunk, jnp.zeros(len(prior_sd))))
        hyper_sd = 0.5 / np.sqrt(np.maximum([prior.c1, prior.a], 0.25))
        units = jnp.hstack([hyper_sd, np.full(exposures, V_SD), jax.lax.rsqrt(1 + known)])
        self.typical, self.units, self.origin = (
            v[:, None].astype(self.dtype) for v in (typical, units, model.origin)
        )
        self.shared = model.shared.astype(self.dtype)

    def observe(self, position: Position) -> Array:
        hyper, latent, _ = self._locate(position)
        departures, gamma, confounders = self.model.split(latent)
        effects = self.origin + jnp.vstack([departures + self.shared @ gamma, confounders])
        return jnp.vstack([effects, gamma, *reported_scales(self.prior, hyper)])

    def log_density(self, position: Position) -> ByChain:
        _, latent, log_prior = self._locate(position)
        return log_prior + self.likelihood(latent)[0]

    def forces(self) -> list[Force]:
        return [self._force]

    def _force(self, position: Position, step_size: ByChain) -> Position:
        (latent, log_prior), pull_back = jax.vjp(lambda at: self._locate(at)[1:], position)
        return pull_back((self.likelihood(latent)[1], jnp.ones_like(log_prior)))[0]

    def native(self) -> NativeForm | None:
        numbers = map(float, (*vars(self.prior).values(), self.model.confounder_sd))
        arrays = [self.typical, self.units, self.origin, self.shared]
        return native_form("wide_lasso", [*self.model.sizes, *numbers, *arrays], self.groups)

    def _locate(self, position: Position) -> tuple[Hyper, Rows, ByChain]:
        """The hyperparameters, the latent vector, and the prior's log density in these coordinates."""
        standard = self.units * position
        hyper = named(self.prior, self.typical + standard[:2])
        v, themes, confounders = self.model.split(standard[2:])
        sigma, size = jnp.exp(hyper["sigma"]), jnp.abs(v)
        departures = sigma / jnp.exp(hyper["theta"]) * v * (1 + size / 2)
        latent = jnp.vstack([departures, sigma * themes, self.model.confounder_sd * confounders])
        log_prior = jnp.sum(jnp.log1p(size) - size, axis=0) - jnp.sum(standard[2:] ** 2, axis=0) / 2
        return hyper, latent, log_prior + self.prior.log_hyperprior(hyper)
