"""The posterior under the partial factor prior, in coordinates that make it nearly a standard normal.

This prior has several scales and heavy tails, so no one Gaussian approximation holds throughout. Instead each
latent coordinate has a map of its own, which is as steep as the prior near zero and as the data further out.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rrjax.matched.likelihood import many_points
from rrjax.matched.priors.base import Hyper, Model, Rows, named, reported_scales
from rrjax.matched.priors.gaussian import approximate
from rrjax.matched.priors.native import HANDLERS, native_form
from rrjax.matched.priors.partial_factor import (
    KAPPA_SHIFT,
    LEAST_KAPPA,
    SCALES,
    STRAIGHT_FROM,
    PartialFactor,
    arcsinh_of_sinh,
)
from rrjax.matched.priors.ridge import Ridge
from rrjax.sampling.target import ByChain, Force, NativeForm, Position, Target

PRECISE_UP_TO = 1.25  # an effect's posterior standard deviation, over that of the prior's core
HYPER_SD = 0.8  # about what data leave of a hyperparameter's prior standard deviation of 1
LEAST_PRECISION = 0.1  # of the data, as a share of the pilot's prior's: an effect's map must end straight


class BentPosterior(Target):
    """Built while tracing, for one data set. It observes the coefficients, gamma, and the prior's scales."""

    def __init__(self, model: Model, prior: PartialFactor) -> None:
        exposures, _, confounders = model.sizes
        self.model, self.prior, self.hypers = model, prior, len(prior.typical())
        self.dimension, self.dtype = self.hypers + sum(model.sizes), many_points.sampling_dtype(model.groups)
        self.quantities = exposures + confounders + model.themes + self.hypers
        self.likelihood = many_points.likelihood(model.groups)

        # A ridge fit, with the other scales fixed, says where each coordinate is and how well it is known.
        typical = named(prior, jnp.zeros((self.hypers, 1)))
        prior_sd = jnp.exp(model.log_sds(prior, typical)[:, 0])
        fit = approximate(_in_units(model, prior_sd), Ridge(c1=1.0, c2=0.5))
        sigma, root = jnp.exp(fit.pivot), prior_sd[:, None] * fit.basis
        prior_sd *= jnp.where(np.arange(len(root)) < exposures, sigma, 1)
        spanning = model.mixing @ root
        self.quadratic = many_points.quadratic_near(model.groups, spanning @ fit.mean, spanning)
        self.score = many_points.guiding_score(model.groups, self.quadratic)
        # Precise data fix an effect as a whole, so bending its shared part alone would leave a thin, curved
        # ridge. There the departure's coordinate stands for the whole effect.
        shared_root = model.shared @ model.split(root)[1]
        effect_sd = jnp.linalg.norm(root[:exposures] + shared_root, axis=1, keepdims=True)
        shear = jnp.clip(PRECISE_UP_TO + 1 - effect_sd / prior.scale("sigma", typical), 0, 1)
        root = root.at[:exposures].add(shear * shared_root)
        sd = jnp.linalg.norm(root, axis=1)
        # The symmetric root keeps each coordinate with its own effect, for the sampler to rescale.
        variances, axes = jnp.linalg.eigh((root / sd[:, None]) @ (root / sd[:, None]).T)
        mixer = (axes * jnp.sqrt(jnp.maximum(variances, 1e-12))) @ axes.T
        floor, median, spread = SCALES["sigma"]
        above_floor = jnp.maximum(sigma * (floor + median) - floor, median / 2)
        hyper_centre = jnp.zeros((self.hypers, 1)).at[0].set(jnp.log(above_floor / median) / spread)

        centre = root @ fit.mean / sd
        precision = jnp.maximum(sd**-2 - prior_sd**-2, LEAST_PRECISION / prior_sd**2)
        self.mixing, self.shared, self.shear, self.mixer, self.hyper_centre = many_points.cast(
            (model.mixing, model.shared, shear, mixer, hyper_centre), self.dtype
        )
        self.centre, self.data_sd = (v[:, None].astype(self.dtype) for v in (centre, precision**-0.5))

    def observe(self, position: Position) -> Array:
        hyper, latent, _ = self._locate(position)
        gamma = self.model.split(latent)[1][: self.model.themes]
        return jnp.vstack([self.mixing @ latent, gamma, *reported_scales(self.prior, hyper)])

    def log_density(self, position: Position) -> ByChain:
        log_prior, latent = self._log_prior(position)
        return log_prior + self.likelihood(self.mixing @ latent)[0]

    def forces(self) -> list[Force]:
        return [self._force]

    def _force(self, position: Position, step_size: ByChain) -> Position:
        (log_prior, latent), pull_back = jax.vjp(self._log_prior, position)
        score = self.mixing.T @ self.score(self.mixing @ latent)
        return pull_back((jnp.ones_like(log_prior), score))[0]

    def native(self) -> NativeForm | None:
        (exposures, _, confounders), prior = self.model.sizes, self.prior
        counts = [exposures, prior.themes, prior.factors, confounders]
        tails = [prior.max_kappa, KAPPA_SHIFT, LEAST_KAPPA, prior.bound, STRAIGHT_FROM]
        numbers = map(float, [*tails, self.model.confounder_sd, HYPER_SD])
        scales = np.array([*SCALES.values()]) * [prior.size, prior.size, 1]
        arrays = [scales, self.hyper_centre, self.centre, self.data_sd, self.shear, self.mixer, self.shared]
        arguments = [*counts, *numbers, *arrays]
        return native_form(HANDLERS.get(type(prior)), arguments, self.model.groups, self.quadratic)

    def _locate(self, position: Position) -> tuple[Hyper, Rows, ByChain]:
        """The hyperparameters, the latent vector, and the log Jacobian of the map to it."""
        exposures, prior = self.model.sizes[0], self.prior
        hyper = named(prior, self.hyper_centre + HYPER_SD * position[: self.hypers])
        free = self.centre + self.mixer @ position[self.hypers :]
        # Near zero, a coordinate's unit is its posterior standard deviation under a normal prior.
        sds = [prior.scale(name, hyper) for name in ("sigma", "omega", "tau")]
        part = np.repeat(range(4), [exposures, prior.themes, prior.factors, self.model.sizes[2]])[:, None]
        prior_sd = jnp.select([part == index for index in range(3)], sds, self.model.confounder_sd).astype(
            self.dtype
        )
        gain = prior_sd * jax.lax.rsqrt(prior_sd**2 + self.data_sd**2)

        kappa, heavy = prior.kappa(hyper), exposures + prior.themes
        bent, slope = arcsinh_of_sinh(kappa * free[:heavy], gain[:heavy])
        in_data_sds = jnp.vstack([bent / kappa, (gain * free)[heavy:]])
        log_jacobian = jnp.log(jnp.vstack([slope, gain[heavy:]])).sum(axis=0)
        sheared = self.data_sd * in_data_sds
        latent = sheared.at[:exposures].add(-self.shear * (self.shared @ self.model.split(sheared)[1]))
        return hyper, latent, log_jacobian

    def _log_prior(self, position: Position) -> tuple[ByChain, Rows]:
        hyper, latent, log_jacobian = self._locate(position)
        return self.model.log_prior(self.prior, latent, hyper) + log_jacobian, latent


def _in_units(model: Model, prior_sd: Array) -> Model:
    """The same regression in units of `prior_sd`, with all but the departures taken for confounders."""
    exposures = model.sizes[0]
    groups = tuple(group.replace(x=group.x @ (model.mixing * prior_sd)) for group in model.groups)
    return Model(groups, jnp.zeros((exposures, 0)), 0, jnp.zeros(exposures), 1.0)
