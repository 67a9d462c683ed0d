"""One fit, with its names and units given back. Tables are built only when they are asked for."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.core.checks import flag
from rrjax.errors import SettingsError
from rrjax.matched.data.columns import Names, Table
from rrjax.matched.data.kinds.words import UNMATCHED
from rrjax.matched.results import export, mixture, prediction, reports, tables
from rrjax.matched.results.codebook import increments
from rrjax.matched.results.display import Printable, Report
from rrjax.matched.results.increments import Per, is_per_unit
from rrjax.matched.results.outputs import WITHOUT_ROWS, FitOutputs
from rrjax.matched.results.pooling.rules import pooled_contrasts
from rrjax.matched.results.rotation import leading, varimax
from rrjax.matched.results.saving.writing import write_fit

if TYPE_CHECKING:
    from xarray import DataTree


class Fit(FitOutputs, Printable):
    """The result of one method on one data set. Effects are log odds ratios for one unit of a column.

    For a cohort they are log hazard ratios, and the columns `odds_ratio`, `or_lower` and `or_upper` become
    `hazard_ratio`, `hr_lower` and `hr_upper`.

    Whatever gives estimates raises the fit's `error` if it has one, and a `SettingsError` if the method does
    not give what was asked for.

    Attributes:
        method: The method's settings.
        status: How the fit ended.
        usage: The rows and sets that were used and left out.
    """

    def summary(self, per: Per = "unit", *, standardised: bool = False) -> pd.DataFrame:
        """The estimates, with a row for each term.

        Args:
            per: The increment that effects are given for: "unit", or each column's "sd" or "iqr" among the
                analysed people, or a dict such as `{"age": 10, "lead": "iqr"}` that leaves the rest per unit.
                Binary and categorical terms stay per level.
            standardised: Give effects for one working unit of each column, the scale on which priors act.

        Returns:
            `estimate`, `se`, `lower`, `upper`, the same as odds ratios, and `theme`. Likelihood fits add
                `p_value`. Bayesian fits, whose estimate is the posterior mean, add `median`, `p_positive`,
                `association` (the larger of P(effect > 0) and P(effect < 0)), `ess` and `rhat`. Unless they
                are per unit, the increments are added as `per`. See `pool` for a pooled fit's `df` and `fmi`.

        Raises:
            SettingsError: If `per` is unknown, or names something that is not a numeric column of the model.
        """
        book = self.codebook
        amounts, _ = increments(book, per, standardised)
        more = {"per": amounts.copy()} if standardised or not is_per_unit(per) else {}
        index, theme = tables.text_index(book.terms).rename("term"), tables.text_index(tuple(book.theme_of))
        unit = book.scale / amounts
        return tables.effect_table(self.values, unit, index, book.kind, **more, theme=theme.array.copy())

    def mixture_effect(self, per: Per = "iqr", *, exposures: Names = None) -> pd.DataFrame:
        """The effect of raising all the exposures at once, and of raising all the members of each theme.

        Args:
            per: How far each is raised, as in `summary`.
            exposures: The ones to raise, if not all. The others are held fixed.

        Returns:
            The row "all" and a row for each theme, with columns like those of `summary`.

        Raises:
            SettingsError: If the fit is not Bayesian and has no Wald intervals; or `exposures` is not given,
                and some are levels of a category, splines or interactions.
        """
        rises = mixture.rises(self.codebook, per, exposures)
        values = self.working_contrasts(rises.to_numpy() / self.codebook.scale)
        return tables.effect_table(values, 1.0, rises.index, self.codebook.kind)

    def mixture_shares(self, per: Per = "iqr", *, exposures: Names = None) -> pd.DataFrame:
        """Each exposure's share of the mixture's effect: the weights of quantile g-computation.

        Args:
            per: As for `mixture_effect`.
            exposures: As for `mixture_effect`. Name a theme's members for the shares within it.

        Returns:
            A row for each exposure: its increment `per`; its `estimate`, which sum to the mixture's; its
                `direction`, "positive" or "negative"; its `share` of that direction's total; and `theme`.

        Raises:
            SettingsError: If `exposures` is not given, and some are levels, splines or interactions.
        """
        rise = mixture.rises(self.codebook, per, exposures).loc[mixture.ALL]
        return mixture.shares(self.summary(), rise)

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
        themes = self.codebook.themes
        if not themes.names:
            raise SettingsError("These data have no themes. Give some with data.with_themes, and fit again.")
        own = {name: value for name, value in self._kept.items() if name.startswith("theme_")}
        contrasts = np.pad(
            tables.theme_contrasts(themes.matrix), [(0, 0), (0, len(self.codebook.confounders))]
        )
        values = {name.removeprefix("theme_"): own[name] for name in own} or self.working_contrasts(contrasts)
        return tables.effect_table(
            values, themes.scale, pd.Index(themes.names, name="theme"), self.codebook.kind
        )

    def contrast(self, weights: Mapping[str, float]) -> pd.Series:
        """The effect of changing several terms at once.

        Args:
            weights: The change in each term, in its own units, such as `{"lead": 1, "cadmium": -0.5}`.

        Returns:
            The estimate with its credible or Wald interval, like a row of `summary`.

        Raises:
            DataError: If a term is unknown or a weight is no number.
            SettingsError: If the fit is not Bayesian and has no Wald intervals.
        """
        vector = tables.contrast_vector(weights, self.codebook.terms) / self.codebook.scale
        values = self.working_contrasts(vector[None])
        return tables.effect_table(values, 1.0, pd.Index(["contrast"]), self.codebook.kind).iloc[0]

    def working_contrasts(self, contrasts: np.ndarray) -> dict[str, np.ndarray]:
        """Many contrasts at once, on the working scale.

        Args:
            contrasts: A row for each, and a column for each term.

        Returns:
            Arrays like those of `values`, with an entry for each contrast.
        """
        if self.is_bayesian:
            return tables.summarise_draws(self.working("coefficients") @ contrasts.T, self.method.level)
        if self.has_contrasts and self.is_pooled:
            return pooled_contrasts(contrasts, self._kept, self.method.level)
        if self.has_contrasts:
            return tables.wald_contrasts(
                contrasts, self.values, self.working("covariance"), self.method.level
            )
        raise SettingsError(
            "Contrasts, themes and mixtures need a Bayesian fit, or a fit with Wald intervals."
        )

    @property
    def aic(self) -> float:
        """Akaike's criterion for `full` or `reduced`, as R gives it. On the same rows, lower is better."""
        book = self.codebook
        if self.method.name not in ("full", "reduced") or book.robust:
            raise SettingsError(
                "AIC needs a fit of 'full' or 'reduced', with no clusters or sampling weights."
            )
        effects = book.exposures if self.method.name == "full" else book.themes.names
        return 2 * (len(effects) + len(book.confounders) + (book.kind == UNMATCHED) - self.log_likelihood)

    def loadings(self) -> pd.DataFrame:
        """The factors that `partial_factor` found, after a varimax rotation.

        Returns:
            A row for each exposure and a column for each factor, on the working scale.
        """
        matrix = self._need("loadings", "factor loadings; 'partial_factor' finds them").astype(float)
        matrix = varimax(matrix[:, matrix.any(axis=0)])
        factors = [f"factor{index}" for index in range(1, matrix.shape[1] + 1)]
        return pd.DataFrame(matrix, pd.Index(self.codebook.exposures, name="exposure"), factors)

    def suggested_themes(self) -> pd.DataFrame:
        """A theme for each factor, whose members have at least half the factor's largest loading.

        Returns:
            Their loadings as weights, in the units of the user's columns, ready to pass as `themes=`.
        """
        loadings = self.loadings()
        return loadings.where(leading(loadings), 0.0).div(self.codebook.scale[: len(loadings)], axis=0)

    def predict(self, frame: Table | np.ndarray, *, strata: Names | ArrayLike = None) -> pd.Series:
        """Each row's probability of being the case, given that its set has one case.

        For unmatched data it is the probability of being a case, at the study's own share of cases. For a
        cohort it is the hazard relative to that of someone with the analysed rows' mean values.

        Args:
            frame: New rows, which need no outcome: a pandas or Polars frame, or an array whose columns are
                the exposures, the confounders and then any offset.
            strata: The set column, if it differs from the fitted data's. With an array, each row's set.

        Returns:
            Probabilities, averaged over any posterior, or relative hazards at the estimate. A row with a
                missing value, and any set that it is in, gets NaN and a warning.

        Raises:
            DataError: If a column is missing, or holds what the fitted one did not.
            SettingsError: If the fit was saved without its rows, and its formula learned from them.
        """
        if self._recipe is None:
            raise SettingsError(
                "This fit reads new rows by something that it learned from the old ones, such as knots, a "
                f"median or a factor's levels, and it was saved without them. {WITHOUT_ROWS}"
            )
        return prediction.predict(self._recipe, self.codebook, self.working_coefficients(), frame, strata)

    def to_datatree(self) -> DataTree:
        """The posterior in the layout that ArviZ reads.

        Returns:
            A tree with the groups `posterior` and `log_likelihood`, which has a value for each set or person.
                Data with counts get the posterior alone.
        """
        draws = {name: self.draws(name) for name in self.draw_names}
        self._need("coefficients", "posterior draws")
        return export.to_datatree(self.data, self.method, self.working_coefficients(), draws)

    def save(self, path: str | PathLike[str], *, with_data: bool = False) -> None:
        """Write the fit for `load_fit`, replacing any file of that name in one step.

        Args:
            path: The file, which is a NumPy archive whatever its ending.
            with_data: Save the analysed rows and their ids too. Otherwise the file has no person's values.

        Raises:
            SettingsError: If `with_data` is set, and the formula has splines, summaries or recoded factors.
            StoreError: If the file cannot be written.
        """
        write_fit(self, path, flag("with_data", with_data))

    def report(self, per: Per = "unit") -> Report:
        """What printing the fit shows.

        Args:
            per: As for `summary`.

        Returns:
            The heading, table and notes, to print or to show in a notebook.
        """
        heading = [reports.title(self.method), str(self.usage)]
        if error := self.error:
            return Report(heading, [], [str(error)])
        book = self.codebook
        amounts, labels = increments(book, per)
        summary = tables.effect_table(self.values, book.scale / amounts, pd.Index(book.terms))
        units, intervals = reports.unit_text(book, labels), reports.intervals(book, self.method)
        caption = f"Effects {units}, with {intervals} intervals:"
        notes = [*book.notes, *self.notes]
        if "loadings" in self._kept:
            notes += reports.factor_notes(self.loadings())
        return Report(
            heading, [(caption, reports.effects_as_text(book, self.method, summary, labels))], notes
        )
