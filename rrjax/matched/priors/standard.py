"""The posterior in coordinates that make it nearly a standard normal, hyperparameters included.

A position holds the standardised hyperparameters, then the latent vector standardised given them. The map
follows the prior's scale where the prior dominates and stays put where the data do, so neither the centred
nor the non-centred form's funnel appears.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rrjax.matched.likelihood import many_points as chains
from rrjax.matched.likelihood.conditional import Groups, reparametrise
from rrjax.matched.priors.gaussian import approximate
from rrjax.matched.priors.paper import Hyper, Lasso, Latent, Ridge
from rrjax.sampling.split_hmc import Position, Target

BLUR = 0.9  # the half-width over which a kink is smoothed, as a share of a typical step


class _Point(NamedTuple):
    hyper: Hyper
    y: Latent  # in the approximation's basis, from its mode
    sd: Latent


class StandardPosterior:
    """Built while tracing, for one data set. The coefficients are `centre + mixing @ latent`."""

    def __init__(self, groups: Groups, mixing: Array, centre: Array, prior: Ridge) -> None:
        dtype = chains.sampling_dtype(groups)
        fit = approximate(groups, mixing, centre, prior)
        mode = fit.basis @ fit.mean
        self.prior, self.hypers = prior, len(fit.hyper_mean)
        self.shape = jax.ShapeDtypeStruct((self.hypers + len(mode),), dtype)
        self.likelihood = chains.likelihood(reparametrise(groups, mixing @ fit.basis, centre + mixing @ mode))
        self.fit = chains.cast(fit, dtype)
        self.mode = mode[:, None].astype(dtype)
        observed = jnp.vstack([mixing, prior.blocks.split(np.eye(len(mode)))[1]])
        self.observed_basis = (observed @ fit.basis).astype(dtype)
        self.observed_at_mode = (observed @ mode + jnp.pad(centre, (0, prior.blocks.themes)))[:, None].astype(
            dtype
        )
        self.blur = BLUR * jnp.linalg.norm(self.fit.basis, axis=1, keepdims=True)

    @property
    def target(self) -> Target:
        return Target(self._log_density, self._force, self._slide)

    def observe(self, position: Position) -> Array:
        """The coefficients, the theme effects, and the logs of the scales."""
        point = self._locate(position)
        scales = jnp.stack(list(self.prior.scales(point.hyper).values()))
        return jnp.vstack([self.observed_at_mode + self.observed_basis @ point.y, scales])

    def _locate(self, position: Position) -> _Point:
        fit, standard = self.fit, position[self.hypers :]
        hyper = fit.hyper_mean[:, None] + sum(
            fit.hyper_root[:, i, None] * position[i] for i in range(self.hypers)
        )
        extra = fit.share[:, None] * (jnp.exp(-2 * (hyper[0] - fit.pivot)) - 1)
        sd = jax.lax.rsqrt(1 + extra)
        return _Point(hyper, sd * (standard - fit.mean[:, None] * extra * sd), sd)

    def _log_prior(self, position: Position, step_size: Array | float) -> tuple[Array, Latent]:
        hyper, y, sd = self._locate(position)
        fit, prior = self.fit, self.prior
        if isinstance(prior, Lasso):
            each = prior.log_densities(self.mode + fit.basis @ y, hyper, self.blur * step_size)
            density = jnp.sum(each + jnp.log(sd), axis=0)
        else:
            # The approximation holds this prior exactly, which saves two matrix products.
            ratio = jnp.exp(-2 * (hyper[0] - fit.pivot))
            each = jnp.log(sd) - fit.share[:, None] * ratio * (fit.mean[:, None] + y) ** 2 / 2
            density = each.sum(axis=0) - (len(y) - prior.blocks.confounders) * hyper[0]
            if prior.blocks.confounders:
                alpha = prior.blocks.split(self.mode)[2] + prior.blocks.split(fit.basis)[2] @ y
                density -= jnp.sum(alpha**2, axis=0) / (2 * prior.confounder_sd**2)
        return density + prior.log_hyperprior(hyper), y

    def _log_density(self, position: Position) -> Array:
        log_prior, y = self._log_prior(position, 1.0)
        return log_prior + self.likelihood(y)[0]

    def _force(self, position: Position, step_size: Array) -> Position:
        (log_prior, y), pull_back = jax.vjp(lambda x: self._log_prior(x, step_size), position)
        return pull_back((jnp.ones_like(log_prior), self.likelihood(y)[1]))[0]

    def _slide(self, position: Position, distance: Array) -> tuple[Position, Array]:
        """Stretch the effects with their prior scale. On separable data the likelihood barely objects."""
        mean, size = self.fit.mean[:, None], len(self.mode)
        # The basis starts with the directions in which only confounders move.
        shrunk = (np.arange(size) >= self.prior.blocks.confounders)[:, None]
        log_stretch = shrunk * self.fit.hyper_root[0, 0] * distance
        moved = position.at[0].add(distance)
        old, new = self._locate(position), self._locate(moved)
        y = (mean + old.y) * jnp.exp(log_stretch) - mean
        log_jacobian = jnp.sum(log_stretch + jnp.log(old.sd / new.sd), axis=0)
        return moved.at[self.hypers :].add((y - new.y) / new.sd), log_jacobian
