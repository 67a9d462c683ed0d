"""The paper's three Bayesian estimators, and one for a prior of the user's own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, cast

import jax.numpy as jnp
import numpy as np

from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import Groups, MatchedArrays, reparametrise
from rrjax.matched.likelihood.newton import maximise
from rrjax.matched.methods.base import Outputs
from rrjax.matched.methods.mle import ReducedMLE
from rrjax.matched.methods.posterior import CHAINS, BayesianMethod, Problem, steps_for
from rrjax.matched.priors.base import Model, Prior
from rrjax.matched.priors.lasso import Lasso
from rrjax.matched.priors.ridge import Ridge
from rrjax.matched.priors.wide import WideLassoPosterior
from rrjax.sampling.rounds import MAX_STEPS, THOROUGH, Effort, Schedule
from rrjax.sampling.target import Target

MAX_HYPERPARAMETERS = 3  # the Gaussian approximation lays a grid over them
WIDE_UP_TO = 3  # comparisons for each exposure. With two, even noise can be separated half the time


@dataclass(frozen=True, kw_only=True)
class Bayes(BayesianMethod):
    """Any `Prior`, on the same samplers and under the same promise of precision as the built-in ones.

    Attributes:
        prior: A frozen dataclass that implements `rrjax.Prior`.

    Raises:
        SettingsError: If it is not one, or a setting is out of range.
    """

    prior: Prior

    name: ClassVar[str] = "bayes"
    title: ClassVar[str] = "Bayesian fit"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.prior, Prior) or not 1 <= len(self.prior.typical()) <= MAX_HYPERPARAMETERS:
            raise SettingsError(
                f"prior must be an rrjax.Prior with 1 to {MAX_HYPERPARAMETERS} hyperparameters, not "
                f"{self.prior!r}. For any other model, use rrjax.ConditionalLogistic in NumPyro."
            )

    def make_prior(self) -> Prior:
        return self.prior


@dataclass(frozen=True, kw_only=True)
class BayesRidge(BayesianMethod):
    """Bayesian ridge: beta ~ N(W gamma, sigma^2 I) and gamma ~ N(0, sigma^2 I).

    Attributes:
        c1: The shape of the gamma prior on 1 / sigma^2.
        c2: Its rate.

    Raises:
        SettingsError: If a setting is out of range.
    """

    c1: float = 2.0
    c2: float = 2.0

    name: ClassVar[str] = "ridge"
    title: ClassVar[str] = "Bayesian ridge"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("c1", "c2")

    def make_prior(self) -> Prior:
        return Ridge(self.c1, self.c2)

    def schedule(self, data: MatchedArrays, draws: int, effort: Effort) -> Schedule:
        """So nearly normal a posterior gives a fresh draw in two steps, through a little over pi / 2."""
        return Schedule(CHAINS, draws, steps_for(data, at_twenty=2, growth=0.25), 1, 1.7, effort)


@dataclass(frozen=True, kw_only=True)
class BayesLasso(BayesianMethod):
    """Bayesian lasso: beta is Laplace about W gamma with scale sigma / theta, and gamma ~ N(0, sigma^2 I).

    Attributes:
        c1: The shape of the gamma prior on 1 / sigma^2.
        c2: Its rate.
        a: The shape of the gamma prior on theta^2.
        b: Its rate.

    Raises:
        SettingsError: If a setting is out of range.
    """

    c1: float = 2.0
    c2: float = 2.0
    a: float = 5.0
    b: float = 1.0

    name: ClassVar[str] = "lasso"
    title: ClassVar[str] = "Bayesian lasso"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("c1", "c2", "a", "b")

    def make_prior(self) -> Prior:
        return Lasso(self.c1, self.c2, self.a, self.b)

    def standardised(self, problem: Problem, effort: Effort) -> Target:
        if _starts_wide(problem.model.groups, len(problem.model.centre), effort):
            return WideLassoPosterior(problem.model, cast(Lasso, problem.prior))
        return super().standardised(problem, effort)

    def schedule(self, data: MatchedArrays, draws: int, effort: Effort) -> Schedule:
        schedule = super().schedule(data, draws, effort)
        if _starts_wide(data.groups, data.n_exposures, effort):
            return schedule._replace(steps=min(steps_for(data, at_twenty=10, growth=0.42), MAX_STEPS))
        return schedule


def _starts_wide(groups: Groups, exposures: int, effort: Effort) -> bool:
    """The last attempt with split HMC is in the usual coordinates, in case the data are stiff in these."""
    comparisons = sum(group.offset.size for group in groups)
    return comparisons <= WIDE_UP_TO * exposures and effort != THOROUGH


@dataclass(frozen=True, kw_only=True)
class TwoStageLasso(BayesLasso):
    """The Bayesian lasso centred on the reduced model's MLE. Settings and errors are `BayesLasso`'s."""

    name: ClassVar[str] = "two_stage"
    title: ClassVar[str] = "Two-stage lasso"
    needs_themes: ClassVar[bool] = True
    rests_on = ("reduced",)

    def pilot(self) -> ReducedMLE:
        return ReducedMLE()

    def log_prior_about(self, centre: np.ndarray, draws: Outputs) -> np.ndarray:
        distance = np.abs(draws["coefficients"][..., : len(centre)] - centre).sum(axis=-1)
        return -draws["theta"] / draws["sigma"] * distance

    def problem(self, data: MatchedArrays) -> Problem:
        reduced = maximise(reparametrise(data.groups, data.reduction()))
        gamma = reduced.coefficients[: data.themes.shape[1]]
        # Without a centre the sampler still runs, so give it an easy job.
        centre = jnp.where(reduced.status == Status.OK, data.themes @ gamma, 0)
        model = Model(data.groups, data.themes[:, :0], 0, centre, self.confounder_sd)
        return Problem(model, self.make_prior(), reduced.status)
