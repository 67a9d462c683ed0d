"""Simulation-based calibration (Talts and others, 2018, arXiv:1804.06788).

When parameters come from the prior and data from the model, the rank of each true value among draws from a
correct posterior is uniform.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from rrjax.core.method import Estimates
from rrjax.errors import EstimationError, SettingsError
from rrjax.matched.likelihood.conditional import MatchedArrays, log_likelihood
from rrjax.study.engine.design import Design, Measure
from rrjax.study.engine.runner import simulate, whole_number
from rrjax.study.matched_sets import (
    check_count,
    check_number,
    choose_case,
    draw,
    matched_arrays,
    split_key,
)
from rrjax.study.methods import as_method, name_of, resolve

DRAWS = 99  # spread over all the chains, and so few that they are nearly independent
BINS = 10
LEAST_FITS = 5 * BINS
PRIOR_SETTINGS = ("c1", "c2", "a", "b", "confounder_sd")


@dataclass(frozen=True)
class PriorDesign:
    """Matched data whose parameters are drawn from the prior of `ridge` or `lasso`.

    The exposures are correlated and binary, and are dealt in turn to the themes and to no theme. The prior's
    settings are those of `BayesLasso`.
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

    def __post_init__(self) -> None:
        if self.model not in ("ridge", "lasso"):
            raise SettingsError(f"model must be 'ridge' or 'lasso', not {self.model!r}.")
        for name, least in [("sets", 1), ("controls", 1), ("themes", 0), ("confounders", 0)]:
            check_count(self, name, least)
        check_count(self, "exposures", max(self.themes, 1))
        for name in PRIOR_SETTINGS:
            check_number(self, name, 0)

    def __call__(self, key: PRNGKeyArray) -> tuple[MatchedArrays, dict[str, Array]]:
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

        people = (self.sets, self.controls + 1)
        normal = draw(jax.random.normal, next(keys), *people, 1 + len(truth["coefficients"]))
        x = (normal[..., :1] + normal[..., 1:] > 0).astype(float)
        case = choose_case(next(keys), x @ truth["coefficients"])
        return matched_arrays(x, case, themes), {name: value for name, value in truth.items() if value.size}

    @staticmethod
    def statistics(parameters: dict[str, Array], data: MatchedArrays) -> dict[str, Array]:
        """A method that ignored the data would pass on the parameters alone, but not on the likelihood."""
        return {"log_likelihood": log_likelihood(data.groups, parameters["coefficients"])}


@dataclass(frozen=True)
class _WithTruth:
    """Hands the truth to `_Ranked`, so that draws become ranks on the device."""

    design: Any

    def __call__(self, key: PRNGKeyArray) -> tuple[Any, None]:
        data, truth = self.design(key)
        if not isinstance(truth, dict):
            raise SettingsError(
                "For calibration, a design's truth must be a dict of parameters drawn from the prior, "
                "named like the method's draws. PriorDesign is one."
            )
        return (data, truth), None

    def score(self, values: dict[str, Array], truth: None) -> dict[Measure, Array]:
        return {
            Measure("rank", f"{name}{list(index) or ''}"): ranks[index]
            for name, ranks in values.items()
            for index in np.ndindex(ranks.shape)
        }


@dataclass(frozen=True)
class _Ranked:
    method: Any
    statistics: Any

    @property
    def name(self) -> str:
        return name_of(self.method)

    def __call__(self, key: PRNGKeyArray, data_and_truth: tuple[Any, dict[str, Array]]) -> Estimates:
        data, truth = data_and_truth
        fit_key, tie_key = jax.random.split(key)
        status, _, draws = as_method(self.method)(fit_key, data)
        thinned = {name: self._thinned(name, draws[name], truth[name]) for name in truth if name in draws}
        if not thinned:
            raise SettingsError(
                f"The method {self.name!r} has no draws of any of {sorted(truth)} to calibrate."
            )
        truth = {name: truth[name] for name in thinned}
        if self.statistics is not None:
            thinned |= jax.vmap(lambda one: self.statistics(one, data))(thinned)
            truth |= self.statistics(truth, data)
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

    def retry(self) -> _Ranked | None:
        stronger = self.method.retry() if hasattr(self.method, "retry") else None
        return None if stronger is None else dataclasses.replace(self, method=stronger)

    def __getattr__(self, name: str) -> Any:
        if name == "workspace":
            workspace = self.method.workspace
            return lambda data_and_truth: workspace(data_and_truth[0])
        if name == "sequential":
            return self.method.sequential
        raise AttributeError(name)


@dataclass(frozen=True, eq=False)
class Calibration:
    """`ranks` has a row for each fitted data set and a column for each quantity, with values from 0 to 99."""

    method: str
    ranks: pd.DataFrame
    n_failed: int

    def counts(self) -> pd.DataFrame:
        """How many ranks fall in each tenth of their range, with a row for each quantity."""
        bins = self.ranks * BINS // (DRAWS + 1)
        return pd.DataFrame([np.bincount(bins[name], minlength=BINS) for name in bins], index=bins.columns)

    def table(self) -> pd.DataFrame:
        """A chi-squared test of each quantity's counts. `p_adjusted` is Bonferroni's, over the quantities."""
        from scipy.stats import chisquare

        statistic, p_value = chisquare(self.counts().to_numpy(), axis=1)
        columns = {
            "chi_squared": statistic,
            "p_value": p_value,
            "p_adjusted": np.minimum(p_value * len(p_value), 1),
        }
        table = pd.DataFrame(columns, index=pd.Index(self.ranks.columns, name="quantity"))
        return table.assign(n_ok=len(self.ranks), n_failed=self.n_failed)

    @property
    def p_value(self) -> float:
        """The smallest adjusted p-value. A small one means that the method does not sample this posterior."""
        return float(self.table()["p_adjusted"].min())


def calibrate(
    method: Any, design: Design | None = None, replicates: int = 1000, seed: int = 0, **options: Any
) -> Calibration:
    """Check a Bayesian method by simulation-based calibration. `rrjax.plots.plot_calibration` draws it.

    Args:
        method: A name or an object whose draws have the axes (chain, draw, ...).
        design: Its truth is a dict of parameters from the prior, named like the method's draws. It may add
            quantities to rank through `statistics(parameters, data)`. For `ridge` and `lasso`, the default
            is a `PriorDesign` with the method's own prior.
        replicates: The number of data sets.
        seed: A whole number.
        options: `store`, `executor` and the other options of `simulate`.
    """
    whole_number("replicates", replicates, LEAST_FITS)
    method = resolve(design, method)
    if design is None:
        if name_of(method) not in ("ridge", "lasso"):
            raise SettingsError(
                f"Only 'ridge' and 'lasso' come with a prior to draw from. For {name_of(method)!r}, give a "
                "design that draws from its prior. A prior that depends on the data cannot be calibrated."
            )
        prior = {name: getattr(method, name) for name in PRIOR_SETTINGS if hasattr(method, name)}
        design = PriorDesign(method.name, **prior)
    ranked = _Ranked(method, getattr(design, "statistics", None))
    result = simulate(_WithTruth(design), [ranked], replicates, seed, **options)
    scores = result.replicates("rank")
    ranks = scores.pivot(index="replicate", columns="group", values="score")[
        scores["group"].unique()
    ].dropna()
    if len(ranks) < LEAST_FITS:
        raise EstimationError(
            f"Only {len(ranks)} of {replicates} data sets were fitted, and the test needs {LEAST_FITS}. "
            "Raise `replicates`, or use a design with more data."
        )
    return Calibration(name_of(method), ranks.astype(int).rename_axis(columns=None), replicates - len(ranks))
