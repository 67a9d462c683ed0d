"""Themes learned from the exposures. This method is rrjax's own; it is in neither paper."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.methods.posterior import CHAINS, BayesianMethod, Model, lazy_program
from rrjax.matched.priors.exposure_factors import ExposureFactors, find_factors
from rrjax.matched.priors.partial_factor import FactorPosterior, FactorPrior
from rrjax.sampling import adaptive
from rrjax.sampling.adaptive import Effort, Schedule
from rrjax.sampling.diagnostics import Precision, Sample

MAX_KAPPA = 4


@dataclass(frozen=True, kw_only=True)
class PartialFactorPrior(BayesianMethod):
    """Effects that follow the exposures' own factors, plus the user's themes, plus heavy-tailed residuals.

    Each of the three parts has a scale that is learned from the data, and so has the weight of the tails.

    Attributes:
        factors: how many factors to fit. By default, those that stand out from noise, up to 10.
        max_kappa: the heaviest tails that the residual effects may have. With 0 they are normal.
    """

    factors: int | None = None
    max_kappa: Real | float = 3.0

    name: ClassVar[str] = "partial_factor"
    title: ClassVar[str] = "Partial factor prior"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.factors is not None and not (isinstance(self.factors, Integral) and self.factors >= 0):
            raise SettingsError(f"factors={self.factors!r} is not a count. Give a whole number, or None.")
        if not (isinstance(self.max_kappa, Real) and 0 <= float(self.max_kappa) <= MAX_KAPPA):
            raise SettingsError(
                f"max_kappa={self.max_kappa!r} is out of range. Give a number from 0 to {MAX_KAPPA}."
            )

    def model(self, data: MatchedArrays) -> Model:
        size, themes = data.themes.shape
        if self.factors is not None and self.factors >= size:
            raise SettingsError(
                f"factors={self.factors} needs more than the {size} exposures here. Ask for fewer."
            )
        none = jnp.zeros((size, 0))
        found = (
            ExposureFactors(none, none)
            if self.factors == 0 or size == 1
            else find_factors(data, self.factors)
        )
        directions = found.directions
        prior = FactorPrior(
            size, themes, directions.shape[1], data.n_confounders, float(self.max_kappa), self.confounder_sd
        )

        def sample(key: PRNGKeyArray, schedule: Schedule, precision: Precision) -> Sample:
            posterior = FactorPosterior(data, directions, prior)
            return adaptive.sample(
                key, posterior.target, posterior.observe, posterior.shape, schedule, precision
            )

        program = lazy_program(self.name, data, directions, prior)
        return Model(sample, program, themes, prior.names, constants={"loadings": found.loadings})

    def schedule(self, data: MatchedArrays, draws: int, effort: Effort) -> Schedule:
        return Schedule(CHAINS, 2 * draws, 5, 2, 1.8, effort)

    def efforts(self) -> tuple[Effort, ...]:
        return (Effort.THOROUGH,)
