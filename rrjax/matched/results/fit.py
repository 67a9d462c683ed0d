"""One fit, with its names and units given back. Tables are built only when they are asked for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rrjax.batching import Batch
from rrjax.core.status import Status
from rrjax.core.text import listed, suggestion
from rrjax.errors import DataError, EstimationError, SettingsError
from rrjax.matched.data import columns
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.methods.base import MatchedMethod
from rrjax.matched.results.display import Report
from rrjax.matched.results.failures import explain
from rrjax.matched.results.reports import fit_report
from rrjax.matched.results.rotation import varimax

if TYPE_CHECKING:
    from xarray import DataTree

IN_UNITS = ("estimate", "se", "lower", "upper", "median")
UNIT_FREE = ("p_value", "p_positive", "association", "ess", "rhat")


class Fit:
    """The result of one method on one data set.

    `data`, `method` and `status` are always there, and `usage` counts the rows and sets that were used.
    Whatever gives estimates raises the fit's error if its status is not OK. Effects are log odds ratios for
    one unit of the user's column.
    """

    def __init__(self, data: MatchedData, method: MatchedMethod, batch: Batch, row: int) -> None:
        self.data, self.method, self.usage = data, method, data.usage
        self.status = Status(batch.status[row])
        self._values, self._row, self._kept = batch.values, row, batch.draws[row]

    @property
    def error(self) -> EstimationError | None:
        """Why there is no estimate, or None if there is one."""
        if self.status == Status.OK:
            return None
        return explain(self.data, self.method, self.status, self._kept.get("direction"))

    def raise_for_status(self) -> None:
        """Raise the fit's error, if it has one."""
        if error := self.error:
            raise error

    @property
    def is_bayesian(self) -> bool:
        return "coefficients" in self._kept

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """The method's own summaries, on the working scale."""
        self.raise_for_status()
        values = {name: value[self._row] for name, value in self._values.items()}
        if self.is_bayesian:
            values |= self._summarise(self.working("coefficients"))
        return values

    def working(self, name: str) -> np.ndarray:
        """One of the method's larger outputs, such as its draws, on the working scale."""
        return self._need(name, name).astype(float)

    def _need(self, name: str, what: str) -> np.ndarray:
        self.raise_for_status()
        if name not in self._kept:
            raise SettingsError(f"This fit of {self.method.name!r} has no {what}.")
        return self._kept[name]

    @property
    def withheld(self) -> str:
        """Why the intervals are withheld, or an empty string."""
        return self.method.withheld(self.values) if self.status == Status.OK else ""

    def summary(self, *, standardised: bool = False) -> pd.DataFrame:
        """A row for each term: `estimate`, `se`, `lower`, `upper`, the same as odds ratios, and `theme`.

        Likelihood fits add `p_value`. Bayesian fits, whose estimate is the posterior mean, add `median`,
        `p_positive`, `association` (the larger of P(effect > 0) and P(effect < 0)), `ess` and `rhat`.
        With `standardised`, effects are for one working unit of each column, which is given as `per`.
        """
        table = _table(
            self.values, 1.0 if standardised else self.data.scale, pd.Index(self.data.terms, name="term")
        )
        if standardised:
            table["per"] = self.data.scale
        table["theme"] = self.data.theme_of
        return table

    def theme_effects(self) -> pd.DataFrame:
        """The effect of each theme, gamma, from `reduced`, `ridge`, `lasso` or `partial_factor`.

        It is the log odds ratio for one working unit of any member of a theme that was given as a list, and
        for one unit of the weighted sum of a theme that was given with weights.
        """
        index = pd.Index(self.data.themes.names, name="theme")
        if self.is_bayesian:
            return _table(self._summarise(self.draws("gamma")), 1.0, index)
        self._need("theme_estimate", "theme effects")
        values = {
            name.removeprefix("theme_"): self._kept[name] for name in self._kept if name.startswith("theme_")
        }
        return _table(values, self.data.themes.scale, index)

    def contrast(self, weights: Mapping[str, float]) -> pd.Series:
        """The log odds ratio for changing several terms at once, such as `{"lead": 1, "cadmium": -0.5}`.

        Bayesian fits give a credible interval, and fits with Wald intervals give a Wald interval.
        """
        vector = self._contrast_vector(weights) / self.data.scale
        if self.is_bayesian:
            values = self._summarise(self.working("coefficients") @ vector[:, None])
        elif self.method.gives_wald_intervals:
            estimate, variance = (
                self.values["estimate"] @ vector,
                vector @ self.working("covariance") @ vector,
            )
            # `reduced` fixes some contrasts, such as the difference of two members of a theme.
            fixed = variance <= 1e-12 * (np.nan_to_num(self.values["se"]) @ np.abs(vector)) ** 2
            se = np.array([np.nan if fixed else np.sqrt(variance)])
            margin = NormalDist().inv_cdf((1 + self.method.level) / 2) * se
            values = {
                "estimate": np.array([estimate]),
                "se": se,
                "lower": estimate - margin,
                "upper": estimate + margin,
            }
        else:
            raise SettingsError("Contrasts need a Bayesian fit, or a fit with Wald intervals.")
        return _table(values, 1.0, pd.Index(["contrast"])).iloc[0]

    def _contrast_vector(self, weights: Mapping[str, float]) -> np.ndarray:
        if not isinstance(weights, Mapping | pd.Series):
            raise DataError(
                "Give a contrast as a dict from term to weight, such as {'lead': 1, 'cadmium': -1}."
            )
        given = pd.Series(weights, name="contrast", dtype=object)
        if unknown := [name for name in given.index if name not in self.data.terms]:
            raise DataError(f"There is no term {unknown[0]!r}. {suggestion(unknown[0], self.data.terms)}")
        vector = (
            pd.Series(columns.numbers(given), given.index).reindex(self.data.terms, fill_value=0).to_numpy()
        )
        if np.isnan(vector).any() or not vector.any():
            raise DataError("A contrast needs a number for each of its terms, and one that is not zero.")
        return vector

    def _summarise(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        pooled, tail = draws.reshape(-1, draws.shape[-1]), (1 - self.method.level) / 2
        lower, median, upper = np.quantile(pooled, [tail, 0.5, 1 - tail], axis=0)
        moments = {"estimate": pooled.mean(axis=0), "se": pooled.std(axis=0, ddof=1)}
        return {
            **moments,
            "lower": lower,
            "upper": upper,
            "median": median,
            "p_positive": (pooled > 0).mean(axis=0),
        }

    def draws(self, name: str = "beta") -> np.ndarray:
        """Posterior draws, with axes (chain, draw, ...).

        "beta" (the exposures), "confounders", "coefficients" (both) and "gamma" are in the user's units. The
        prior's own parameters, such as "sigma" and "theta", are on the working scale.
        """
        self._need("coefficients", "posterior draws")
        if name not in self.draw_names and name != "coefficients":
            raise SettingsError(f"This fit has no draws of {name!r}. It has {listed(self.draw_names)}.")
        count = len(self.data.exposures)
        parts = {"beta": slice(count), "confounders": slice(count, None), "coefficients": slice(None)}
        if name in parts:
            return self._kept["coefficients"][..., parts[name]] / self.data.scale[parts[name]]
        return self.working(name) / (self.data.themes.scale if name == "gamma" else 1)

    @property
    def draw_names(self) -> list[str]:
        """What `draws` can return, besides "coefficients"."""
        if not self.is_bayesian:
            return []
        others = [
            name
            for name, value in self._kept.items()
            if value.size and name not in ("coefficients", "loadings")
        ]
        return ["beta", *["confounders"] * bool(self.data.confounders), *others]

    def covariance(self) -> pd.DataFrame:
        """The covariance matrix of a likelihood fit's estimates, or of the posterior."""
        if self.is_bayesian:
            matrix = np.cov(self.working("coefficients").reshape(-1, len(self.data.terms)), rowvar=False)
        else:
            matrix = self._need("covariance", "covariance matrix")
        terms = pd.Index(self.data.terms, name="term")
        return pd.DataFrame(matrix / np.outer(self.data.scale, self.data.scale), terms, terms)

    @property
    def log_likelihood(self) -> float:
        """The conditional log likelihood at the estimate of a likelihood fit, without Firth's penalty."""
        return float(self._need("log_likelihood", "maximised likelihood"))

    def loadings(self) -> pd.DataFrame:
        """The factors that `partial_factor` found, exposure by factor: varimax, on the working scale."""
        matrix = self._need("loadings", "factor loadings; 'partial_factor' finds them").astype(float)
        matrix = varimax(matrix[:, matrix.any(axis=0)])
        factors = [f"factor{index}" for index in range(1, matrix.shape[1] + 1)]
        return pd.DataFrame(matrix, pd.Index(self.data.exposures, name="exposure"), factors)

    def suggested_themes(self) -> pd.DataFrame:
        """A theme for each factor, ready to be passed back as `themes=`.

        Its members are the exposures with at least half the factor's largest loading, and its weights are
        their loadings, converted to the units of the user's columns.
        """
        loadings = self.loadings()
        leading = loadings.where(loadings.abs() >= loadings.abs().max() / 2, 0.0)
        return leading.div(self.data.scale[: len(self.data.exposures)], axis=0)

    def predict(self, frame: Any, *, strata: Any = None) -> pd.Series:
        """Each row's probability of being the case, given that its set has one case. No outcome is needed.

        `strata` names the set column if it differs from the fitted data's. With a plain array, whose columns
        are the exposures, the confounders and then any offset, it holds the set ids. Bayesian fits average
        over the posterior. A set with a missing value gets NaN, with a warning.
        """
        from rrjax.matched.results.prediction import within_set_probabilities

        draws = self.working("coefficients") if self.is_bayesian else self.values["estimate"]
        return within_set_probabilities(self.data, draws.reshape(-1, len(self.data.terms)), frame, strata)

    def to_datatree(self) -> DataTree:
        """The posterior and each set's log likelihood, in the layout that ArviZ reads."""
        from rrjax.matched.results.export import to_datatree

        return to_datatree(self)

    def report(self) -> Report:
        return fit_report(self)

    def __repr__(self) -> str:
        return self.report().text()

    def _repr_html_(self) -> str:
        return self.report().html()


def _table(values: Mapping[str, np.ndarray], unit: np.ndarray | float, index: pd.Index) -> pd.DataFrame:
    table = {name: values[name].astype(float) / unit for name in IN_UNITS if name in values}
    median = {"median": table.pop("median")} if "median" in table else {}
    with np.errstate(over="ignore"):
        for name, source in [("odds_ratio", "estimate"), ("or_lower", "lower"), ("or_upper", "upper")]:
            table[name] = np.exp(table[source])
    if "p_positive" in values:
        values = {**values, "association": np.maximum(values["p_positive"], 1 - values["p_positive"])}
    return pd.DataFrame(
        table | median | {name: values[name].astype(float) for name in UNIT_FREE if name in values}, index
    )
