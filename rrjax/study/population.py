"""Designs that draw people from one population: a cohort, a sample nested in it, and an unmatched study."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit, ndtr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rrjax.core.checks import number, number_between
from rrjax.errors import SettingsError
from rrjax.matched.data.wild_values import working_unit
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.unmatched import INTERCEPT
from rrjax.study.engine.design import Groups, Truth, assign
from rrjax.study.engine.python.data_sets import Frames
from rrjax.study.linear import ByTerm, LinearTerms, Themes
from rrjax.study.matched_sets import check_counts, matched_arrays, matched_frames, split_key
from rrjax.study.unmatched_people import cohort_arrays, people_frames, unmatched_arrays


@dataclass(frozen=True, eq=False)
class _Population(LinearTerms):
    effects: ByTerm
    people: int = 1000
    _: KW_ONLY
    correlation: ByTerm = 0.0
    loadings: ByTerm | None = None
    prevalence: ByTerm | None = None
    themes: Themes | None = None
    groups: Groups | None = None
    confounders: int = 0
    terms: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_counts(self, people=2)
        super().__post_init__()

    @property
    def _mean_predictor(self) -> Float[Array, ""]:
        return jnp.where(jnp.isnan(self._threshold), 0, ndtr(-self._threshold)) @ jnp.asarray(self.effects)

    def _people(self, key: PRNGKeyArray) -> tuple[Array, Array, PRNGKeyArray]:
        """Everyone's terms, their linear predictors less the population's mean, and two more keys."""
        keys = split_key(key, 4)
        x = self._draw_terms(keys[0], keys[1], self.people)
        return x, x @ jnp.asarray(self.effects) - self._mean_predictor, keys[2:]

    def _until_event(self, key: PRNGKeyArray, predictor: Array) -> Array:
        return jax.random.exponential(key, predictor.shape) * jnp.exp(-predictor)


@dataclass(frozen=True, eq=False, kw_only=True)
class CohortDesign(_Population):
    """A cohort with proportional hazards, followed from time 0 to 1. Methods fit it by Cox regression.

    The arguments that are not listed here are those of `LinearDesign`.

    Args:
        effects: The true log hazard ratios: per standard deviation, or for being exposed.
        people: The size of the cohort.
        risk: The chance of an event by time 1, for someone with the mean values who does not drop out.
        dropout: The chance of leaving before then, at a steady rate and whatever one's exposures.

    Raises:
        SettingsError: If a setting is out of range or has the wrong shape.
    """

    risk: float = 0.3
    dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        assign(
            self,
            risk=number_between("risk", self.risk, 0, 1),
            dropout=number("dropout", self.dropout, 0, 0.99),
        )

    def _draw(self, key: PRNGKeyArray) -> tuple[Array, Array, Array]:
        x, predictor, keys = self._people(key)
        until_event = self._until_event(keys[0], predictor) / -jnp.log1p(-self.risk)
        followed = 1 / jnp.maximum(
            -jnp.log1p(-self.dropout) / jax.random.exponential(keys[1], (self.people,)), 1
        )
        return x, jnp.minimum(until_event, followed), until_event < followed

    def __call__(self, key: PRNGKeyArray) -> tuple[MatchedArrays, Truth]:
        x, time, event = self._draw(key)
        unit = working_unit(x[None], resistant=False)
        arrays = cohort_arrays(x / unit, time, event, self._working_themes(unit))
        return arrays, Truth(jnp.asarray(self.effects), unit)

    def _frames(self, drawn: tuple[np.ndarray, ...]) -> Frames:
        x, time, event = drawn
        return people_frames(self.terms, x, time=time, event=event.astype(int))


@dataclass(frozen=True, eq=False, kw_only=True)
class NestedCaseControlDesign(_Population):
    """Matched sets sampled from a cohort with proportional hazards: odds ratios estimate hazard ratios.

    The cohort is followed until `sets` people have had the event. Each gets controls from those who are still
    at risk, so a person may be a control more than once, and later a case. The arguments that are not listed
    here are those of `LinearDesign`.

    Args:
        effects: The true log hazard ratios: per standard deviation, or for being exposed.
        people: The size of the cohort.
        sets: The number of cases.
        controls: The controls for each.

    Raises:
        SettingsError: If a setting is out of range or has the wrong shape, or the cohort is too small.
    """

    sets: int = 100
    controls: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(self, sets=1, controls=1)
        if self.people < (needed := self.sets + self.controls):
            raise SettingsError(
                f"With {self.people:,} people, the last of {self.sets:,} cases would lack its controls. Set "
                f"people to {needed:,} or more."
            )

    def _draw(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        x, predictor, keys = self._people(key)
        by_time, cases = jnp.argsort(self._until_event(keys[0], predictor)), jnp.arange(self.sets)[:, None]
        controls = cases + 1 + _without_replacement(keys[1], self.people - 1 - cases[:, 0], self.controls)
        return x[by_time[jnp.hstack([cases, controls])]], jnp.zeros(self.sets, int)

    def __call__(self, key: PRNGKeyArray) -> tuple[MatchedArrays, Truth]:
        x, case = self._draw(key)
        unit = working_unit(x, resistant=False)
        return matched_arrays(x / unit, case, self._working_themes(unit)), Truth(
            jnp.asarray(self.effects), unit
        )

    def _frames(self, drawn: tuple[np.ndarray, ...]) -> Frames:
        return matched_frames(self.terms, *drawn)


def _without_replacement(
    key: PRNGKeyArray, sizes: Int[Array, " sets"], count: int
) -> Int[Array, "sets count"]:
    """For each set, different whole numbers below its size, by Floyd's method."""
    uniforms = jax.random.uniform(key, (count, len(sizes)))

    def add(step: Array, chosen: Array) -> Array:
        largest = sizes - count + step
        drawn = (uniforms[step] * (largest + 1)).astype(sizes.dtype)
        return chosen.at[:, step].set(jnp.where((chosen == drawn[:, None]).any(axis=1), largest, drawn))

    return jax.lax.fori_loop(0, count, add, jnp.full((len(sizes), count), -1, sizes.dtype))


@dataclass(frozen=True, eq=False, kw_only=True)
class UnmatchedDesign(_Population):
    """People whose log odds of being a case are linear in their exposures, for logistic regression.

    Its last term is "intercept", which is a group of its own, and a column of ones in its frames. The
    arguments that are not listed here are those of `LinearDesign`.

    Args:
        effects: The true log odds ratios: per standard deviation, or for being exposed.
        people: The number of cases and controls together.
        risk: The chance of being a case, for someone with the mean values.

    Raises:
        SettingsError: If a setting is out of range or has the wrong shape.
    """

    risk: float = 0.5

    def __post_init__(self) -> None:
        assign(
            self,
            risk=number_between("risk", self.risk, 0, 1),
            terms=[each for each in self.terms if each != "intercept"],
        )
        super().__post_init__()
        if "intercept" in self.terms:
            raise SettingsError("The intercept follows from risk. Take it out of effects.")
        assign(self, terms=(*self.terms, "intercept"))

    @property
    def default_groups(self) -> dict[str, np.ndarray]:  # type: ignore[override]
        """Those of `LinearDesign`, and the intercept, which "all" leaves out."""
        exposures = np.arange(len(self._weights))
        return {"all": exposures} | super().default_groups | {"intercept": np.array([len(self.terms) - 1])}

    def _draw(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        x, predictor, keys = self._people(key)
        return x, jax.random.logistic(keys[0], predictor.shape) < logit(self.risk) + predictor

    def __call__(self, key: PRNGKeyArray) -> tuple[MatchedArrays, Truth]:
        x, case = self._draw(key)
        unit = working_unit(x[None], resistant=False)
        truth = jnp.append(jnp.asarray(self.effects), logit(self.risk) - self._mean_predictor)
        arrays = unmatched_arrays(x / unit, case, self._working_themes(unit))
        return arrays, Truth(truth, jnp.append(unit, 1 / INTERCEPT))

    def _frames(self, drawn: tuple[np.ndarray, ...]) -> Frames:
        x, case = drawn
        with_ones = np.pad(x, [(0, 0), (0, 0), (0, 1)], constant_values=1)
        return people_frames(self.terms, with_ones, case=case.astype(int))
