"""Themes learned from the exposures. This method is rrjax's own; it is in neither paper."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar, cast

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from rrjax.core import checks
from rrjax.core.method import Estimates
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.methods.posterior import CHAINS, BayesianMethod, Problem, steps_for
from rrjax.matched.priors.base import Model
from rrjax.matched.priors.bent import BentPosterior
from rrjax.matched.priors.exposure_factors import find_factors
from rrjax.matched.priors.partial_factor import PartialFactor
from rrjax.sampling.rounds import ADAPTING, CONTINUED, Effort, Schedule
from rrjax.sampling.target import Target


@dataclass(frozen=True, kw_only=True)
class PartialFactorPrior(BayesianMethod):
    """Effects that follow the exposures' own factors, plus the user's themes, plus heavy-tailed residuals.

    Each of the three parts has a scale that is learned from the data, and so has the weight of the tails.

    Attributes:
        odds_ratio: How wide the prior is. Before the data, 95% of exposures have an odds ratio between
            1 / `odds_ratio` and `odds_ratio`, apart from their themes and factors. That is per working unit:
            a binary exposure, or two within-set standard deviations. Half lie about 13 times nearer 1 on
            the log scale.
        factors: How many factors to fit. By default, those that stand out from noise, up to 10.
        max_kappa: The heaviest tails that the residual effects may have, up to 4. With 0 they are normal.

    Raises:
        SettingsError: If a setting is out of range.
    """

    factors: int | None = None
    max_kappa: float = 4.0
    odds_ratio: float = 6.0

    name: ClassVar[str] = "partial_factor"
    title: ClassVar[str] = "Partial factor prior"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.factors is not None:
            checks.whole_number("factors", self.factors)
        checks.number("max_kappa", self.max_kappa, 0, 4)
        checks.number("odds_ratio", self.odds_ratio, 1.05, 10_000)

    def check(self, data: MatchedArrays) -> None:
        super().check(data)
        if self.factors is not None and self.factors >= data.n_exposures:
            raise SettingsError(
                f"factors={self.factors} needs more than the {data.n_exposures} exposures here. Use fewer."
            )

    def make_prior(self) -> PartialFactor:
        shape = PartialFactor(0, 0, float(self.max_kappa))
        return replace(shape, size=math.log(self.odds_ratio) / shape.limit_of(0.95, shape.likely_scales()))

    def problem(self, data: MatchedArrays) -> Problem:
        exposures, themes = data.themes.shape
        loadings = directions = jnp.zeros((exposures, 0))
        if self.factors != 0 and exposures > 1:
            loadings, directions = find_factors(data, self.factors)
        shared = jnp.hstack([data.themes, directions])
        model = Model(data.groups, shared, themes, jnp.zeros(exposures), self.confounder_sd)
        prior = replace(self.make_prior(), themes=themes, factors=directions.shape[1])
        return Problem(model, prior, constants={"loadings": loadings})

    def standardised(self, problem: Problem, effort: Effort) -> Target:
        return BentPosterior(problem.model, cast(PartialFactor, problem.prior))

    def attempt(self, key: PRNGKeyArray, data: MatchedArrays, effort: Effort | None) -> Estimates:
        """A large cohort nearly always needs the sampler to adapt, so a cohort starts with that."""
        if effort is CONTINUED and any(group.is_costly for group in data.groups):
            effort = ADAPTING
        return super().attempt(key, data, effort)

    def schedule(self, data: MatchedArrays, draws: int, effort: Effort) -> Schedule:
        return Schedule(CHAINS, 2 * draws, steps_for(data, at_twenty=5, growth=0.17), 1, 1.7, effort)
