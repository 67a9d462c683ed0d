"""Simulation-based calibration (Talts and others, 2018, arXiv:1804.06788).

When parameters come from the prior and data from the model, the rank of each true value among draws from a
correct posterior is uniform.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray, PyTree

from rrjax.core.checks import choice, number_between, whole_number
from rrjax.core.method import Estimates, Method, MethodLike, as_method, name_of
from rrjax.core.user_code.marking import python_mark
from rrjax.core.user_code.tracing import checked_fit
from rrjax.errors import EstimationError, SettingsError
from rrjax.matched.data.kinds.words import KINDS
from rrjax.matched.likelihood.conditional import MatchedArrays, log_likelihood
from rrjax.matched.likelihood.unmatched import INTERCEPT, INTERCEPT_SD
from rrjax.matched.methods.bayes import BayesLasso, BayesRidge, TwoStageLasso
from rrjax.study.engine.design import Design, DesignLike, Measure, Scores, as_design, assign
from rrjax.study.engine.identity import settings_of
from rrjax.study.matched_sets import check_counts, choose_case, draw, matched_arrays, split_key
from rrjax.study.simulation import RunOptions, resolve, simulate
from rrjax.study.unmatched_people import cohort_arrays, unmatched_arrays

Parameters = dict[str, Array]

DRAWS = 99  # spread over all the chains, and so few that they are nearly independent
BINS = 10
LEAST_FITS = 5 * BINS
PRIOR_SETTINGS = ("c1", "c2", "a", "b", "confounder_sd")
MODELS: dict[type, Literal["ridge", "lasso"]] = {BayesRidge: "ridge", BayesLasso: "lasso"}


@dataclass(frozen=True)
class PriorDesign(Design):
    """Data whose parameters are drawn from the prior of `ridge` or `lasso`.

    The exposures are correlated and binary, and are dealt in turn to the themes and to no theme.

    Args:
        model: Whose prior it is: "ridge" or "lasso".
        sets: The number of matched sets, or else of people.
        controls: The controls in each set.
        exposures: The number of exposures.
        themes: The number of themes.
        confounders: The number of confounders.
        c1: The shape of the inverse gamma prior on sigma squared, as in `BayesLasso`.
        c2: Its scale.
        a: The shape of the lasso's gamma prior on theta squared.
        b: Its rate.
        confounder_sd: The prior standard deviation of a confounder's effect.
        kind: "matched"; "cohort", which is followed until half have had the event; or "unmatched".

    Raises:
        SettingsError: If a setting is out of range.
    """

    model: Literal["ridge", "lasso"] = "ridge"
    sets: int = 100
    controls: int = 1
    exposures: int = 6
    themes: int = 2
    confounders: int = 1
    c1: float = 2.0
    c2: float = 2.0
    a: float = 5.0
    b: float = 1.0
    confounder_sd: float = 2.5
    kind: Literal["matched", "cohort", "unmatched"] = "matched"

    def __post_init__(self) -> None:
        choice("model", self.model, ("ridge", "lasso"))
        if choice("kind", self.kind, list(KINDS)) != "matched" and self.controls != 1:
            raise SettingsError(f"controls is for matched sets, and kind is {self.kind!r}.")
        check_counts(self, sets=1 if self.kind == "matched" else 2, controls=1, themes=0, confounders=0)
        check_counts(self, exposures=max(self.themes, 1))
        assign(self, **{name: number_between(name, getattr(self, name), 0) for name in PRIOR_SETTINGS})

    def __call__(self, key: PRNGKeyArray) -> tuple[MatchedArrays, dict[str, Array]]:
        if self.kind != "unmatched":
            return self._draw(key)

        # Under the intercept's wide prior most studies have one outcome only. Passing over a data set for
        # what it holds leaves the others' posteriors as they are.
        def is_lopsided(attempt: Array) -> Array:
            cases = jnp.sum(self._draw(jax.random.fold_in(key, attempt))[0].groups[0].x[:, -1] > 0)
            return jnp.minimum(cases, self.sets - cases) < self.sets / 10

        attempt = jax.lax.while_loop(is_lopsided, lambda number: number + 1, jnp.int32(0))
        return self._draw(jax.random.fold_in(key, attempt))

    def _draw(self, key: PRNGKeyArray) -> tuple[MatchedArrays, dict[str, Array]]:
        keys = iter(split_key(key, 9))
        themes = np.arange(self.exposures)[:, None] % (self.themes + 1) == np.arange(self.themes)
        sigma = jnp.sqrt(self.c2 / jax.random.gamma(next(keys), self.c1))
        truth = {"sigma": sigma, "gamma": sigma * jax.random.normal(next(keys), (self.themes,))}
        deviation = sigma * jax.random.normal(next(keys), (self.exposures,))
        if self.model == "lasso":
            theta = truth["theta"] = jnp.sqrt(jax.random.gamma(next(keys), self.a) / self.b)
            deviation *= jnp.sqrt(jax.random.exponential(next(keys), (self.exposures,)) / (theta**2 / 2))
        unshrunk = self.confounder_sd * jax.random.normal(next(keys), (self.confounders,))
        truth["coefficients"] = jnp.concatenate([themes.astype(float) @ truth["gamma"] + deviation, unshrunk])

        people = (self.sets, self.controls + 1) if self.kind == "matched" else (self.sets,)
        normal = draw(jax.random.normal, next(keys), *people, 1 + len(truth["coefficients"]))
        x = (normal[..., :1] + normal[..., 1:] > 0).astype(float)
        predictor, key = x @ truth["coefficients"], next(keys)
        if self.kind == "matched":
            arrays = matched_arrays(x, choose_case(key, predictor), themes)
        elif self.kind == "cohort":
            log_time = -predictor - jax.random.gumbel(key, people)
            arrays = cohort_arrays(x, log_time, log_time <= jnp.median(log_time), themes)
        else:
            intercept = jnp.maximum(self.confounder_sd, INTERCEPT_SD / INTERCEPT) * jax.random.normal(
                next(keys)
            )
            truth["coefficients"] = jnp.append(truth["coefficients"], intercept)
            arrays = unmatched_arrays(
                x, jax.random.logistic(key, people) < predictor + INTERCEPT * intercept, themes
            )
        return arrays, {name: value for name, value in truth.items() if value.size}

    @staticmethod
    def statistics(parameters: dict[str, Array], data: MatchedArrays) -> dict[str, Array]:
        """A method that ignored the data would pass on the parameters alone, but not on the likelihood."""
        return {"log_likelihood": log_likelihood(data.groups, parameters["coefficients"])}


@dataclass(frozen=True)
class _WithTruth(Design):
    """Hands the truth to `_Ranked`, so that draws become ranks on the device."""

    design: DesignLike

    def __call__(self, key: PRNGKeyArray) -> tuple[PyTree, None]:
        data, truth = self.design(key)
        if not isinstance(truth, dict):
            raise SettingsError(
                "For calibration, a design's truth must be a dict of parameters drawn from the prior, "
                "named like the method's draws. PriorDesign is one."
            )
        return (data, truth), None

    def score(self, values: dict[str, Array], truth: None) -> Scores:
        return {
            Measure("rank", f"{name}{list(index) or ''}"): ranks[index]
            for name, ranks in values.items()
            for index in np.ndindex(ranks.shape)
        }


@dataclass(frozen=True)
class _Ranked(Method):
    """A Bayesian method whose values are the ranks of the true parameters among its draws."""

    method: MethodLike
    statistics: Callable[[Parameters, PyTree], Parameters] | None

    def __post_init__(self) -> None:
        assign(self, name=name_of(self.method), sequential=as_method(self.method).sequential)

    def __call__(self, key: PRNGKeyArray, data_and_truth: tuple[PyTree, Parameters]) -> Estimates:
        data, truth = data_and_truth
        fit_key, tie_key = jax.random.split(key)
        status, _, draws = checked_fit(as_method(self.method), fit_key, data)
        thinned = {name: self._thinned(name, draws[name], truth[name]) for name in truth if name in draws}
        if not thinned:
            raise SettingsError(
                f"The method {self.name!r} has no draws of any of {sorted(truth)} to calibrate."
            )
        truth = {name: truth[name] for name in thinned}
        if (statistics := self.statistics) is not None:
            thinned |= jax.vmap(lambda one: statistics(one, data))(thinned)
            truth |= statistics(truth, data)
        share = jax.random.uniform(tie_key)  # a discrete parameter takes a random place among its equals
        ranks = {
            name: (each < truth[name]).sum(axis=0)
            + jnp.floor(share * ((each == truth[name]).sum(axis=0) + 1))
            for name, each in thinned.items()
        }
        return Estimates(status, ranks)

    def _thinned(self, name: str, draws: Array, truth: Array) -> Array:
        if draws.ndim < 2 or draws.shape[2:] != jnp.shape(truth) or np.prod(draws.shape[:2]) < DRAWS:
            raise SettingsError(
                f"The draws of {name!r} have shape {draws.shape}. They need the axes (chain, draw), with "
                f"{DRAWS} draws or more in all, and then the truth's shape, {jnp.shape(truth)}."
            )
        flat = draws.reshape(-1, *draws.shape[2:])
        return flat[np.arange(DRAWS) * len(flat) // DRAWS].astype(float)

    def check(self, data: tuple[PyTree, Parameters]) -> None:
        as_method(self.method).check(data[0])

    def retry(self) -> _Ranked | None:
        stronger = as_method(self.method).retry()
        return None if stronger is None else _Ranked(stronger, self.statistics)


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `calibrate` returns.

    Attributes:
        method: The method's name.
        ranks: A row for each fitted data set and a column for each quantity, with values from 0 to 99.
        n_failed: The number of data sets that the method failed to fit.
    """

    method: str
    ranks: pd.DataFrame
    n_failed: int

    def counts(self) -> pd.DataFrame:
        """Bin the ranks.

        Returns:
            How many fall in each tenth of their range, with a row for each quantity.
        """
        bins = self.ranks * BINS // (DRAWS + 1)
        return pd.DataFrame([np.bincount(bins[name], minlength=BINS) for name in bins], index=bins.columns)

    def table(self) -> pd.DataFrame:
        """Test whether each quantity's ranks are uniform.

        Returns:
            A chi-squared test of its `counts`. `p_adjusted` is Bonferroni's, over the quantities.
        """
        from scipy.stats import chisquare

        statistic, p_value = chisquare(self.counts().to_numpy(), axis=1)
        adjusted = np.minimum(p_value * len(p_value), 1)
        columns = {"chi_squared": statistic, "p_value": p_value, "p_adjusted": adjusted}
        table = pd.DataFrame(columns, index=pd.Index(self.ranks.columns, name="quantity"))
        return table.assign(n_ok=len(self.ranks), n_failed=self.n_failed)

    @property
    def p_value(self) -> float:
        """The smallest adjusted p-value. A small one means that the method does not sample this posterior."""
        return float(self.table()["p_adjusted"].min())


def calibrate(
    method: str | MethodLike,
    design: DesignLike | None = None,
    replicates: int = 1000,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> Calibration:
    """Check a Bayesian method by simulation-based calibration. `rrjax.plots.plot_calibration` draws it.

    Args:
        method: A name or an object whose draws have the axes (chain, draw, ...).
        design: Its truth is a dict of parameters from the prior, named like the method's draws. It may add
            quantities to rank through `statistics(parameters, data)`. For `ridge` and `lasso`, the default
            is a `PriorDesign` with the method's own prior.
        replicates: The number of data sets.
        seed: A whole number.
        **options: `store`, `executor`, `chunk_size` and `progress`, as in `simulate`.

    Returns:
        The ranks, and tests of their uniformity.

    Raises:
        SettingsError: If the method has no prior to draw from, or no draws named like the truth.
        EstimationError: If fewer than 50 data sets were fitted.
    """
    whole_number("replicates", replicates, LEAST_FITS)
    method = resolve(design, method)
    if python_mark(method) or python_mark(design):
        raise SettingsError("`calibrate` needs JAX code, and takes none marked in_python.")
    if design is None:
        # TwoStageLasso is a BayesLasso too, but its prior is another.
        models = [MODELS[kind] for kind in type(method).__mro__ if kind in MODELS]
        if not models or isinstance(method, TwoStageLasso):
            raise SettingsError(
                f"Only 'ridge' and 'lasso' come with a prior to draw from. For {name_of(method)!r}, give a "
                "design that draws from its prior. A prior that depends on the data cannot be calibrated."
            )
        prior = {name: value for name, value in settings_of(method).items() if name in PRIOR_SETTINGS}
        design = PriorDesign(models[0], **prior)  # type: ignore[arg-type]
    ranked = _Ranked(method, as_design(design).statistics)
    scores = simulate(_WithTruth(design), [ranked], replicates, seed, **options).replicates("rank")
    quantities = scores["group"].unique()
    ranks = scores.pivot(index="replicate", columns="group", values="score")[quantities].dropna()
    if len(ranks) < LEAST_FITS:
        raise EstimationError(
            f"Only {len(ranks)} of {replicates} data sets were fitted, and the test needs {LEAST_FITS}. "
            "Raise `replicates`, or use a design with more data."
        )
    return Calibration(name_of(method), ranks.astype(int).rename_axis(columns=None), replicates - len(ranks))
