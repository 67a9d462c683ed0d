"""The paper's three Bayesian estimators."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rrjax.core.status import Status
from rrjax.matched.likelihood.conditional import MatchedArrays, reparametrise
from rrjax.matched.likelihood.newton import maximise
from rrjax.matched.methods.base import Outputs
from rrjax.matched.methods.mle import ReducedMLE
from rrjax.matched.methods.posterior import CHAINS, BayesianMethod, Model, lazy_program
from rrjax.matched.priors import paper as priors
from rrjax.matched.priors.standard import StandardPosterior
from rrjax.sampling import adaptive
from rrjax.sampling.adaptive import Effort, Schedule
from rrjax.sampling.diagnostics import Precision, Sample


@dataclass(frozen=True, kw_only=True)
class BayesRidge(BayesianMethod):
    """Bayesian ridge: beta ~ N(W gamma, sigma^2 I) and gamma ~ N(0, sigma^2 I).

    Attributes:
        c1, c2: the shape and rate of the gamma prior on 1 / sigma^2.
    """

    c1: float = 2.0
    c2: float = 2.0

    name: ClassVar[str] = "ridge"
    title: ClassVar[str] = "Bayesian ridge"

    def model(self, data: MatchedArrays) -> Model:
        prior = priors.Ridge(_blocks(data), self.c1, self.c2, self.confounder_sd)
        program = lazy_program("ridge", data, self.c1, self.c2, self.confounder_sd)
        return Model(partial(_sample, data, prior, None), program, prior.blocks.themes, ("sigma",))

    def schedule(self, data: MatchedArrays, draws: int, effort: Effort) -> Schedule:
        return Schedule(CHAINS, draws, _steps(data, 2, 0.25), 1, 1.7, effort)


@dataclass(frozen=True, kw_only=True)
class BayesLasso(BayesianMethod):
    """Bayesian lasso: beta is Laplace about W gamma with scale sigma / theta, and gamma ~ N(0, sigma^2 I).

    Attributes:
        c1, c2: the shape and rate of the gamma prior on 1 / sigma^2.
        a, b: the shape and rate of the gamma prior on theta^2.
    """

    c1: float = 2.0
    c2: float = 2.0
    a: float = 5.0
    b: float = 1.0

    name: ClassVar[str] = "lasso"
    title: ClassVar[str] = "Bayesian lasso"

    def model(self, data: MatchedArrays) -> Model:
        return self._model(data, None)

    def _model(self, data: MatchedArrays, centre: Array | None) -> Model:
        prior = priors.Lasso(_blocks(data), self.c1, self.c2, self.confounder_sd, self.a, self.b)
        given = (data,) if centre is None else (data, centre)
        program = lazy_program(self.name, *given, self.c1, self.c2, self.a, self.b, self.confounder_sd)
        return Model(partial(_sample, data, prior, centre), program, prior.blocks.themes, ("sigma", "theta"))

    def schedule(self, data: MatchedArrays, draws: int, effort: Effort) -> Schedule:
        return Schedule(CHAINS, 2 * draws, _steps(data, 3, 0.5), 1, 1.8, effort)


@dataclass(frozen=True, kw_only=True)
class TwoStageLasso(BayesLasso):
    """The Bayesian lasso centred on the reduced model's MLE. It has the same settings."""

    name: ClassVar[str] = "two_stage"
    title: ClassVar[str] = "Two-stage lasso"
    needs_themes: ClassVar[bool] = True
    rests_on = ("reduced",)

    def pilot(self) -> ReducedMLE:
        return ReducedMLE()

    def log_prior_about(self, centre: np.ndarray, draws: Outputs) -> np.ndarray:
        distance = np.abs(draws["coefficients"][..., : len(centre)] - centre).sum(axis=-1)
        return -draws["theta"] / draws["sigma"] * distance

    def model(self, data: MatchedArrays) -> Model:
        themes = data.themes.shape[1]
        reduced = maximise(reparametrise(data.groups, data.reduction()))
        # Without a centre the sampler still runs, so give it an easy job.
        centre = jnp.where(reduced.status == Status.OK, data.themes @ reduced.coefficients[:themes], 0)
        return self._model(data._replace(themes=data.themes[:, :0]), centre)._replace(status=reduced.status)


def _blocks(data: MatchedArrays) -> priors.Blocks:
    return priors.Blocks(data.n_exposures, data.themes.shape[1], data.n_confounders)


def _steps(data: MatchedArrays, at_twenty: int, growth: float) -> int:
    """A trajectory's error adds up over the coordinates, so more exposures need finer steps."""
    return max(at_twenty, round(at_twenty * math.pow(data.n_exposures / 20, growth)))


def _sample(
    data: MatchedArrays,
    prior: priors.Ridge,
    centre: Array | None,
    key: PRNGKeyArray,
    schedule: Schedule,
    precision: Precision,
) -> Sample:
    mixing = jnp.hstack([np.eye(data.n_terms, data.n_exposures), data.reduction()])
    origin = jnp.zeros(data.n_terms) if centre is None else jnp.pad(centre, (0, data.n_confounders))
    posterior = StandardPosterior(data.groups, mixing, origin, prior)
    return adaptive.sample(key, posterior.target, posterior.observe, posterior.shape, schedule, precision)
