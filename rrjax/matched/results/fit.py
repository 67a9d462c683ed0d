"""One fit, with its names and units given back. Tables are built only when they are asked for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.batching import Batch
from rrjax.core.status import Status
from rrjax.core.text import listed
from rrjax.errors import EstimationError, SettingsError
from rrjax.matched.data.columns import Names, Table
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.methods.base import MatchedMethod
from rrjax.matched.results import export, prediction, reports, tables
from rrjax.matched.results.display import Printable, Report
from rrjax.matched.results.failures import explain
from rrjax.matched.results.rotation import leading, varimax

if TYPE_CHECKING:
    from xarray import DataTree


class Fit(Printable):
    """The result of one method on one data set. Effects are log odds ratios for one unit of a column.

    Whatever gives estimates raises the fit's `error` if it has one, and a `SettingsError` if the method does
    not give what was asked for.

    Attributes:
        data: The data that were fitted.
        method: The method's settings.
        status: How the fit ended.
        usage: The rows and sets that were used and left out.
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
        """Raise the fit's `error`, if it has one."""
        if error := self.error:
            raise error

    @property
    def is_bayesian(self) -> bool:
        """Whether the fit has posterior draws."""
        return "coefficients" in self._kept

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """The method's own summaries, on the working scale."""
        self.raise_for_status()
        values = {name: value[self._row] for name, value in self._values.items()}
        if self.is_bayesian:
            values |= tables.summarise_draws(self.working("coefficients"), self.method.level)
        return values

    @property
    def sampler(self) -> str:
        """The sampler that finished a Bayesian fit, such as "split HMC (native loop)" or "NUTS"."""
        from rrjax.matched.methods.posterior import SAMPLERS

        return SAMPLERS[self._need("sampler", "sampler")]

    def working(self, name: str) -> np.ndarray:
        """One of the method's larger outputs, on the working scale.

        Args:
            name: Such as "coefficients" for a Bayesian fit's draws, or "resampled" for a bootstrap's.

        Returns:
            A copy, in double precision.
        """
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

    @property
    def notes(self) -> list[str]:
        """What a reader should know about how the method fared, as it is printed under the estimates."""
        return self.method.notes({**self._kept, **self.values})

    def summary(self, *, standardised: bool = False) -> pd.DataFrame:
        """The estimates, with a row for each term.

        Args:
            standardised: Give effects for one working unit of each column, which is added as `per`.

        Returns:
            `estimate`, `se`, `lower`, `upper`, the same as odds ratios, and `theme`. Likelihood fits add
                `p_value`. Bayesian fits, whose estimate is the posterior mean, add `median`, `p_positive`,
                `association` (the larger of P(effect > 0) and P(effect < 0)), `ess` and `rhat`.
        """
        unit = 1.0 if standardised else self.data.scale
        table = tables.effect_table(self.values, unit, pd.Index(self.data.terms, name="term"))
        if standardised:
            table["per"] = self.data.scale
        table["theme"] = self.data.theme_of
        return table

    def theme_effects(self) -> pd.DataFrame:
        """Each theme's effect: the mean effect of its members, which `reduced` holds equal.

        It is for one working unit of a member if the theme was given as a list, and for one unit of the
        weighted sum if it has weights. Themes that overlap are adjusted for each other, as in `reduced`.

        Returns:
            A row for each theme, with columns like those of `summary`.

        Raises:
            SettingsError: If there are no themes, or the fit is neither `reduced` nor one that has contrasts.
        """
        self.raise_for_status()
        themes = self.data.themes
        if not themes.names:
            raise SettingsError("These data have no themes. Give some with data.with_themes, and fit again.")
        own = {name: value for name, value in self._kept.items() if name.startswith("theme_")}
        contrasts = np.pad(tables.theme_contrasts(themes.matrix), [(0, 0), (0, len(self.data.confounders))])
        values = {name.removeprefix("theme_"): own[name] for name in own} or self._combine(contrasts)
        return tables.effect_table(values, themes.scale, pd.Index(themes.names, name="theme"))

    def contrast(self, weights: Mapping[str, float]) -> pd.Series:
        """The log odds ratio for changing several terms at once.

        Args:
            weights: The change in each term, in its own units, such as `{"lead": 1, "cadmium": -0.5}`.

        Returns:
            The estimate with its credible or Wald interval, like a row of `summary`.

        Raises:
            DataError: If a term is unknown or a weight is no number.
            SettingsError: If the fit is not Bayesian and has no Wald intervals.
        """
        vector = tables.contrast_vector(weights, self.data.terms) / self.data.scale
        return tables.effect_table(self._combine(vector[None]), 1.0, pd.Index(["contrast"])).iloc[0]

    def _combine(self, contrasts: np.ndarray) -> dict[str, np.ndarray]:
        if self.is_bayesian:
            return tables.summarise_draws(self.working("coefficients") @ contrasts.T, self.method.level)
        if self.method.gives_wald_intervals:
            return tables.wald_contrasts(contrasts, self.values, self.working("covariance"))
        raise SettingsError("Contrasts and theme effects need a Bayesian fit, or a fit with Wald intervals.")

    def draws(self, name: str = "beta") -> np.ndarray:
        """Posterior draws.

        Args:
            name: "beta" (the exposures), "confounders", "coefficients" (both) or "gamma" (the centre of each
                theme's prior), which are in the user's units; or one of the prior's scales, such as "sigma".

        Returns:
            An array with the axes (chain, draw, ...).
        """
        coefficients, count = self._need("coefficients", "posterior draws"), len(self.data.exposures)
        parts = {"beta": slice(count), "confounders": slice(count, None), "coefficients": slice(None)}
        if name not in self.draw_names and name != "coefficients":
            raise SettingsError(f"This fit has no draws of {name!r}. It has {listed(self.draw_names)}.")
        if name in parts:
            return coefficients[..., parts[name]] / self.data.scale[parts[name]]
        return self.working(name) / (self.data.themes.scale if name == "gamma" else 1)

    @property
    def draw_names(self) -> list[str]:
        """What `draws` can return, besides "coefficients"."""
        if not self.is_bayesian:
            return []
        names = ["beta", "confounders"] if self.data.confounders else ["beta"]
        chains_and_draws = self._kept["coefficients"].shape[:2]
        drawn = [
            name for name, kept in self._kept.items() if kept.size and kept.shape[:2] == chains_and_draws
        ]
        return names + [name for name in drawn if name != "coefficients"]

    def covariance(self) -> pd.DataFrame:
        """The covariance of a likelihood fit's estimates, or of the posterior.

        Returns:
            A row and a column for each term.
        """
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
        """The factors that `partial_factor` found, after a varimax rotation.

        Returns:
            A row for each exposure and a column for each factor, on the working scale.
        """
        matrix = self._need("loadings", "factor loadings; 'partial_factor' finds them").astype(float)
        matrix = varimax(matrix[:, matrix.any(axis=0)])
        factors = [f"factor{index}" for index in range(1, matrix.shape[1] + 1)]
        return pd.DataFrame(matrix, pd.Index(self.data.exposures, name="exposure"), factors)

    def suggested_themes(self) -> pd.DataFrame:
        """A theme for each factor, whose members have at least half the factor's largest loading.

        Returns:
            Their loadings as weights, in the units of the user's columns, ready to pass as `themes=`.
        """
        loadings = self.loadings()
        return loadings.where(leading(loadings), 0.0).div(self.data.scale[: len(loadings)], axis=0)

    def predict(self, frame: Table | np.ndarray, *, strata: Names | ArrayLike = None) -> pd.Series:
        """Each row's probability of being the case, given that its set has one case.

        Args:
            frame: New rows, which need no outcome: a pandas or Polars frame, or an array whose columns are
                the exposures, the confounders and then any offset.
            strata: The set column, if it differs from the fitted data's. With an array, each row's set.

        Returns:
            Probabilities, averaged over any posterior. A set with a missing value gets NaN and a warning.

        Raises:
            DataError: If a column is missing, or holds what the fitted one did not.
        """
        draws = self.working("coefficients") if self.is_bayesian else self.values["estimate"]
        draws = draws.reshape(-1, len(self.data.terms))
        return prediction.within_set_probabilities(self.data, draws, frame, strata)

    def to_datatree(self) -> DataTree:
        """The posterior in the layout that ArviZ reads.

        Returns:
            A tree with the groups `posterior` and `log_likelihood`, which has a value for each set.
        """
        draws = {name: self.draws(name) for name in self.draw_names}
        return export.to_datatree(self.data, self.method, self.draws("coefficients") * self.data.scale, draws)

    def report(self) -> Report:
        heading = [reports.title(self.method), str(self.usage)]
        if error := self.error:
            return Report(heading, [], [str(error)])
        intervals = reports.intervals(self.data, self.method)
        caption = f"Effects {reports.unit_text(self.data)}, with {intervals} intervals:"
        notes = [*self.data.notes, *self.notes]
        if "loadings" in self._kept:
            notes += reports.factor_notes(self.loadings())
        return Report(
            heading, [(caption, reports.effects_as_text(self.data, self.method, self.summary()))], notes
        )
