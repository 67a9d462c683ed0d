"""The posterior in coordinates that make it nearly a standard normal, hyperparameters included.

A position holds the standardised hyperparameters, then the latent vector standardised given them. The map
follows the prior's scale where the prior dominates and stays put where the data do, so neither the centred
nor the non-centred form's funnel appears.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rrjax.matched.likelihood import many_points
from rrjax.matched.likelihood.conditional import reparametrise
from rrjax.matched.priors.base import Hyper, Model, Prior, Rows, named, reported_scales
from rrjax.matched.priors.gaussian import approximate
from rrjax.matched.priors.native import HANDLERS, native_form
from rrjax.sampling.target import ByChain, Force, NativeForm, Position, Target


class _Point(NamedTuple):
    hyper: Hyper
    log_scale: ByChain  # the departures' log standard deviation, less the approximation's pivot
    y: Rows  # in the approximation's basis, from its mode
    sd: Rows


class StandardPosterior(Target):
    """Built while tracing, for one data set. It observes the coefficients, gamma, and the prior's scales."""

    def __init__(self, model: Model, prior: Prior) -> None:
        fit, mixing = approximate(model, prior), model.mixing
        mode = fit.basis @ fit.mean
        self.model, self.prior, self.hypers = model, prior, len(fit.hyper_mean)
        self.dimension, self.dtype = self.hypers + len(mode), many_points.sampling_dtype(model.groups)
        self.quantities = len(mixing) + model.themes + self.hypers
        self.groups = reparametrise(model.groups, mixing @ fit.basis, model.origin + mixing @ mode)
        self.likelihood = many_points.likelihood(self.groups)
        self.quadratic = many_points.quadratic_near(self.groups, jnp.zeros_like(mode), jnp.eye(len(mode)))
        self.score = many_points.guiding_score(self.groups, self.quadratic)

        observed = jnp.vstack([mixing, np.eye(model.themes, len(mode), model.sizes[0])])
        at_mode = observed @ mode + jnp.pad(model.origin, (0, model.themes))
        # A kink is rounded over as far as one kick's rotation moves the departure.
        blur = jnp.linalg.norm(model.split(fit.basis)[0], axis=1)
        self.fit, self.observed_basis = many_points.cast((fit, observed @ fit.basis), self.dtype)
        self.mode, self.observed_at_mode, self.blur = (
            v[:, None].astype(self.dtype) for v in (mode, at_mode, blur)
        )

    def observe(self, position: Position) -> Array:
        point = self._locate(position)
        effects = self.observed_at_mode + self.observed_basis @ point.y
        return jnp.vstack([effects, *reported_scales(self.prior, point.hyper)])

    def log_density(self, position: Position) -> ByChain:
        log_prior, y = self._log_prior(position, None)
        return log_prior + self.likelihood(y)[0]

    def forces(self) -> list[Force]:
        """A prior that is not normal needs finer steps than the likelihood, which costs more.

        So it gets three kicks a step. The outer two make do with the likelihood's Gaussian approximation, and
        the middle one makes up for that.
        """
        return [partial(self._force, weight) for weight in ([1] if self.prior.is_normal else [0, 3, 0])]

    def _force(self, weight: int, position: Position, step_size: ByChain) -> Position:
        (log_prior, y), pull_back = jax.vjp(lambda x: self._log_prior(x, self.blur * step_size), position)
        score = weight * self.score(y) if weight else 0
        if weight != 1:
            mean, share = self.fit.mean[:, None], self.fit.share[:, None]
            score += (1 - weight) * (share * (mean + y) - y)
        return pull_back((jnp.ones_like(log_prior), score))[0]

    def slide(self, position: Position, distance: ByChain) -> tuple[Position, ByChain]:
        """Stretch the effects with their prior scale. On separable data the likelihood barely objects."""
        moved, mean = position.at[0].add(distance), self.fit.mean[:, None]
        old, new = self._locate(position), self._locate(moved)
        # The basis starts with the directions in which only confounders move.
        shrunk = (np.arange(len(mean)) >= self.model.sizes[2])[:, None]
        log_stretch = shrunk * (new.log_scale - old.log_scale)
        y = (mean + old.y) * jnp.exp(log_stretch) - mean
        log_jacobian = jnp.sum(log_stretch + jnp.log(old.sd / new.sd), axis=0)
        return moved.at[self.hypers :].add((y - new.y) / new.sd), log_jacobian

    def native(self) -> NativeForm | None:
        if type(self.prior) not in HANDLERS:
            return None
        fit, counts = self.fit, [*self.model.sizes, len(self.observed_basis)]
        numbers = map(float, (*vars(self.prior).values(), self.model.confounder_sd))
        approximation = [fit.pivot, fit.hyper_mean, fit.hyper_root, fit.mean, fit.share]
        latent = [self.mode, 1 / self.blur, fit.basis, self.observed_at_mode, self.observed_basis]
        arguments = [*counts, *numbers, *approximation, *latent]
        return native_form(HANDLERS[type(self.prior)], arguments, self.groups, self.quadratic)

    def _locate(self, position: Position) -> _Point:
        fit, standard = self.fit, position[self.hypers :]
        moves = [fit.hyper_root[:, row, None] * position[row] for row in range(self.hypers)]
        hyper = named(self.prior, sum(moves, fit.hyper_mean[:, None]))
        log_scale = self.prior.normal_approximation(hyper)[0] - fit.pivot
        extra = fit.share[:, None] * (jnp.exp(-2 * log_scale) - 1)
        sd = jax.lax.rsqrt(1 + extra)
        return _Point(hyper, log_scale, sd * (standard - fit.mean[:, None] * extra * sd), sd)

    def _log_prior(self, position: Position, width: Rows | None) -> tuple[ByChain, Rows]:
        """The prior's density in these coordinates, and y."""
        hyper, log_scale, y, sd = self._locate(position)
        fit, model, log_jacobian = self.fit, self.model, jnp.log(sd).sum(axis=0)
        if not self.prior.is_normal:
            return model.log_prior(self.prior, self.mode + fit.basis @ y, hyper, width) + log_jacobian, y
        # The basis makes this prior diagonal.
        squares = jnp.exp(-2 * log_scale) * jnp.sum(fit.share[:, None] * (fit.mean[:, None] + y) ** 2, axis=0)
        if model.sizes[2]:
            confounders = model.split(self.mode)[2] + model.split(fit.basis)[2] @ y
            squares += jnp.sum((confounders / model.confounder_sd) ** 2, axis=0)
        normal = -squares / 2 - sum(model.sizes[:2]) * log_scale
        return normal + self.prior.log_hyperprior(hyper) + log_jacobian, y
