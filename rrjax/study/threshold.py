"""The threshold design of section 5 of the reduced-rank paper."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from rrjax.core.checks import flag, number_between
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.study.engine.design import Measure, Plan, Scores, assign, grid
from rrjax.study.engine.framed import FramedDesign
from rrjax.study.engine.python.data_sets import Frames
from rrjax.study.matched_sets import (
    check_counts,
    choose_case,
    draw,
    matched_arrays,
    matched_frames,
    split_key,
)

Z_95 = NormalDist().inv_cdf(0.975)
PAPER_METHODS = ("full", "reduced", "two_stage", "lasso", "ridge")
PAPER_GRID = {"psi": (0.5, 1.0, 2.0), "rho2": (0.0, 0.05, 0.1, 0.2)}


@dataclass(frozen=True)
class ThresholdDesign(FramedDesign):
    """Pairs with binary exposures. A theme raises the odds when more than one of its exposures is present.

    It is scored by `sensitivity` for `theme1` and `theme2`, and `specificity` for `noise`. An interval method
    selects an exposure whose interval excludes 0, and a Bayesian one an exposure whose P(beta > 0) exceeds a
    cutoff. `p_positive` is the mean of P(beta > 0) in those groups and in `signal`, both themes together.

    Args:
        rho2: The share of variation in risk that the themes explain, from 0 to below 1.
        psi: The second theme's log odds ratio over the first's.
        sets: The number of pairs, N.
        theme1: The number of exposures in the first theme, T1.
        theme2: The number in the second, T - T1.
        noise: The number with no effect, F - T. They are correlated with the others.
        prevalence: The chance p of each true exposure.
        correlated: Multiply that chance by a Beta(frailty, frailty) variable that a person's exposures share.
        frailty: The parameter q of that distribution.
        wrong_themes: Analyse the data with one theme that holds every exposure, noise included.
        cutoffs: The cutoffs for P(beta > 0).

    Raises:
        SettingsError: If a setting is out of range, or nobody's risk could differ.
    """

    rho2: float = 0.1
    psi: float = 2.0
    sets: int = 100
    theme1: int = 5
    theme2: int = 5
    noise: int = 10
    prevalence: float = 0.5
    correlated: bool = False
    frailty: float = 0.1
    wrong_themes: bool = False
    cutoffs: tuple[float, ...] = (0.8, 0.95)
    eta1: float = field(init=False, repr=False)

    def __post_init__(self) -> None:
        check_counts(self, sets=1, theme1=1, theme2=1, noise=0)
        cutoffs = np.atleast_1d(np.array(self.cutoffs, object))
        assign(
            self,
            rho2=number_between("rho2", self.rho2, below=1),
            psi=number_between("psi", self.psi),
            prevalence=number_between("prevalence", self.prevalence, 0, 1),
            correlated=flag("correlated", self.correlated),
            frailty=number_between("frailty", self.frailty, 0),
            wrong_themes=flag("wrong_themes", self.wrong_themes),
            cutoffs=tuple(number_between("Each of the cutoffs", cutoff, 0, 1) for cutoff in cutoffs),
        )
        if self.rho2 < 0:
            raise SettingsError(f"rho2 is a share of variation, from 0 to below 1, not {self.rho2!r}.")
        assign(self, eta1=self._first_log_odds_ratio())

    def _first_log_odds_ratio(self) -> float:
        """Equation 16. A theme acts on those who have more than one of its exposures."""
        p, sizes = self.prevalence, (self.theme1, self.theme2)
        acts = [1 - (1 - p) ** n - n * p * (1 - p) ** (n - 1) if n > 1 else 0 for n in sizes]
        variance = acts[0] * (1 - acts[0]) + self.psi**2 * acts[1] * (1 - acts[1])
        if self.rho2 == 0:
            return 0.0
        if variance <= 0:
            raise SettingsError(
                f"With theme1={self.theme1}, theme2={self.theme2}, psi={self.psi:g} and prevalence={p:g} "
                "nobody's risk differs, so rho2 must be 0. A theme needs some people with one exposure or "
                "none, and some with more."
            )
        return math.sqrt(self.rho2 * math.pi**2 / 3 / ((1 - self.rho2) * variance))

    @property
    def terms(self) -> list[str]:  # type: ignore[override]
        """x1, x2, and so on: the first theme's exposures, the second's, and then the noise."""
        return [f"x{place + 1}" for place in range(self.theme1 + self.theme2 + self.noise)]

    @property
    def groups(self) -> dict[str, range]:  # type: ignore[override]
        """The places of the exposures in `theme1`, `theme2` and `noise`."""
        first, true = self.theme1, self.theme1 + self.theme2
        spans = {"theme1": range(first), "theme2": range(first, true), "noise": range(true, len(self.terms))}
        return {name: span for name, span in spans.items() if span}

    def _draw(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        frailty_key, true_key, noise_key, case_key = split_key(key, 4)
        people, p = (self.sets, 2), self.prevalence
        chance: Array | float = p
        if self.correlated:
            frailty = jax.random.beta(frailty_key, self.frailty, self.frailty, (2 * self.sets,))
            chance = p * frailty.reshape(*people, 1)
        true = draw(jax.random.uniform, true_key, *people, self.theme1 + self.theme2) < chance
        noise_chance = jax.nn.sigmoid(jax.scipy.special.logit(p) + (true - p).sum(axis=2, keepdims=True))
        noise = draw(jax.random.uniform, noise_key, *people, self.noise) < noise_chance
        first, second = (part.sum(axis=2) > 1 for part in jnp.split(true, [self.theme1], axis=2))
        case = choose_case(case_key, self.eta1 * (first + self.psi * second))
        return jnp.concatenate([true, noise], axis=2).astype(int), case

    def __call__(self, key: PRNGKeyArray) -> tuple[MatchedArrays, dict[str, float]]:
        places = np.arange(len(self.terms))
        true_themes = [np.isin(places, self.groups[name]) for name in ("theme1", "theme2")]
        themes = [places >= 0] if self.wrong_themes else true_themes
        truth = {"eta1": self.eta1, "eta2": self.psi * self.eta1}
        return matched_arrays(*self._draw(key), np.stack(themes, axis=1)), truth

    def _frames(self, drawn: tuple[np.ndarray, ...]) -> Frames:
        return matched_frames(self.terms, *drawn)

    def score(self, values: dict[str, Array], truth: PyTree) -> Scores:
        selections: dict[float | None, Array]
        if "p_positive" in values:
            selections = {cutoff: values["p_positive"] > cutoff for cutoff in self.cutoffs}
        elif values.keys() >= {"estimate", "lower", "upper"}:
            withheld = jnp.isnan(values["lower"]) & (values["estimate"] != 0)
            selections = {None: jnp.where(withheld, jnp.nan, (values["lower"] > 0) | (values["upper"] < 0))}
        elif "p_value" in values:
            selections = {None: jnp.where(jnp.isnan(values["p_value"]), jnp.nan, values["p_value"] <= 0.05)}
        elif values.keys() >= {"estimate", "se"}:
            withheld = jnp.isnan(values["se"]) & (values["estimate"] != 0)
            selections = {None: jnp.where(withheld, jnp.nan, abs(values["estimate"]) > Z_95 * values["se"])}
        else:
            raise SettingsError(
                f"A method returned {sorted(values)}. ThresholdDesign needs 'p_positive' or 'p_value', or an "
                "'estimate' with 'se' or with 'lower' and 'upper'."
            )

        def mean(per_term: Array, span: range) -> Array:
            return per_term[span.start : span.stop].astype(float).mean()

        scores = {}
        for cutoff, selected in selections.items():
            for group, span in self.groups.items():
                name, right = ("specificity", 1 - selected) if group == "noise" else ("sensitivity", selected)
                scores[Measure(name, group, cutoff, "proportion")] = mean(right, span)
        if "p_positive" in values:
            for group, span in {**self.groups, "signal": range(self.theme1 + self.theme2)}.items():
                scores[Measure("p_positive", group)] = mean(values["p_positive"], span)
        return scores


def paper_study(**settings: object) -> Plan:
    """Plan the reduced-rank paper's study.

    Args:
        **settings: Fields of `ThresholdDesign`, for every design.

    Returns:
        The paper's grid of psi and rho2, with its five methods.
    """
    return Plan(grid(ThresholdDesign, PAPER_GRID, **settings), PAPER_METHODS)
