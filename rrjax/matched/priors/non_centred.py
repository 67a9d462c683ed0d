"""The posterior in the coordinates that NUTS is usually given. It owes nothing to an approximation."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rrjax.matched.likelihood.conditional import log_likelihood
from rrjax.matched.priors.base import Hyper, Model, Prior, Rows, named, reported_scales
from rrjax.sampling.target import ByChain, Position, Target


class NonCentredPosterior(Target):
    """A position holds the hyperparameters, then the latent vector over its prior standard deviation."""

    def __init__(self, model: Model, prior: Prior) -> None:
        self.model, self.prior, self.typical = model, prior, np.array(list(prior.typical().values()))[:, None]
        self.dimension, self.dtype = len(self.typical) + sum(model.sizes), "float64"
        self.quantities = len(model.origin) + model.themes + len(self.typical)
        self.mixing, self.origin = model.mixing, model.origin[:, None]

    def log_density(self, position: Position) -> ByChain:
        hyper, latent, log_jacobian = self._locate(position)
        likelihood = jax.vmap(log_likelihood, (None, 1))(
            self.model.groups, self.origin + self.mixing @ latent
        )
        return likelihood + self.model.log_prior(self.prior, latent, hyper) + log_jacobian

    def observe(self, position: Position) -> Array:
        hyper, latent, _ = self._locate(position)
        gamma = self.model.split(latent)[1][: self.model.themes]
        return jnp.vstack([self.origin + self.mixing @ latent, gamma, *reported_scales(self.prior, hyper)])

    def _locate(self, position: Position) -> tuple[Hyper, Rows, ByChain]:
        hyper = named(self.prior, self.typical + position[: len(self.typical)])
        log_sds = self.model.log_sds(self.prior, hyper)
        return hyper, jnp.exp(log_sds) * position[len(self.typical) :], log_sds.sum(axis=0)
