"""What a method returned for one data set: its status, summaries, draws and covariance."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from rrjax.core.status import Status
from rrjax.core.text import listed
from rrjax.errors import EstimationError, SettingsError
from rrjax.matched.data.assembly import Recipe
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.words import UNMATCHED
from rrjax.matched.likelihood.unmatched import INTERCEPT
from rrjax.matched.methods.base import MatchedMethod, Outputs
from rrjax.matched.results import tables
from rrjax.matched.results.codebook import Codebook
from rrjax.matched.results.failures import explain
from rrjax.matched.results.pooling.rules import pooled_contrasts

WITHOUT_ROWS = "Give the data when you load it, as in load_fit(path, data=data)."
BY_TERM = ("coefficients", "covariance", "direction", "resampled")  # outputs whose last axis is the terms


class Saved(NamedTuple):
    """What a loaded fit has in place of the data."""

    codebook: Codebook
    recipe: Recipe | None  # None if new rows cannot be read without the old ones
    case_totals: np.ndarray


class FitOutputs:
    """The part of a `Fit` that is saved."""

    def __init__(
        self,
        data: StudyData | None,
        method: MatchedMethod,
        status: int,
        values: Outputs,
        kept: Outputs,
        saved: Saved | None = None,
    ) -> None:
        self._data, self._saved = data, saved
        self.method, self.status, self._values, self._kept = method, Status(status), values, kept
        self.usage = (saved.codebook if saved else self.data).usage

    @property
    def data(self) -> StudyData:
        """The data that were fitted. A pooled fit, or one saved without them, raises a `SettingsError`."""
        if self.is_pooled:
            raise SettingsError("This needs one data set, and the fit is pooled. Try it on each copy's fit.")
        return self.first_copy

    @property
    def is_pooled(self) -> bool:
        """Whether it combines the fits of imputed copies."""
        return "fmi" in self._values

    @property
    def first_copy(self) -> StudyData:
        """The data, or the first of a pooled fit's copies, which serves wherever only the terms matter."""
        if self._data is None:
            raise SettingsError(f"This needs the rows, and the fit was saved without them. {WITHOUT_ROWS}")
        return self._data

    @cached_property
    def codebook(self) -> Codebook:
        """The names and units of the terms, which a saved fit keeps."""
        return self._saved.codebook if self._saved else Codebook.of(self.data)

    @property
    def _recipe(self) -> Recipe | None:
        return self._saved.recipe if self._saved and self._data is None else self.first_copy.recipe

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

    @property
    def has_contrasts(self) -> bool:
        """Whether sums of effects have intervals, as in Bayesian fits and those with Wald intervals."""
        return self.is_bayesian or self.method.gives_wald_intervals

    @cached_property
    def _with_intercept(self) -> dict[str, np.ndarray]:
        self.raise_for_status()
        values = dict(self._values)
        if self.is_bayesian:
            values |= tables.summarise_draws(self._kept["coefficients"].astype(float), self.method.level)
        return values

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """The method's own summaries, on the working scale. Like `working`, they leave out any intercept."""
        values, book = self._with_intercept, self.codebook
        if book.kind != UNMATCHED:
            return values
        terms = len(book.terms)
        return {name: each[:terms] if each.shape == (terms + 1,) else each for name, each in values.items()}

    def working_coefficients(self) -> np.ndarray:
        """The estimate, or a Bayesian fit's draws, as the likelihood takes them.

        Returns:
            A coefficient for each column of `data.matrix`, on the last axis: the terms, then any intercept.
        """
        if self.is_bayesian:
            return self._need("coefficients", "posterior draws").astype(float)
        return self._with_intercept["estimate"]

    @property
    def sampler(self) -> str:
        """The sampler that finished a Bayesian fit, such as "split HMC (native loop)" or "NUTS"."""
        from rrjax.matched.methods.posterior import SAMPLERS

        sampler = self._need("sampler", "sampler")
        return str(sampler) if sampler.dtype.kind == "U" else SAMPLERS[sampler]  # a saved fit has its name

    def working(self, name: str) -> np.ndarray:
        """One of the method's larger outputs, on the working scale.

        Args:
            name: Such as "coefficients" for a Bayesian fit's draws, or "resampled" for a bootstrap's.

        Returns:
            A copy, in double precision.
        """
        output, terms = self._need(name, name), slice(len(self.codebook.terms))
        if self.codebook.kind == UNMATCHED and name in BY_TERM:
            output = output[terms, terms] if name == "covariance" else output[..., terms]
        return output.astype(float)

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
        notes = self.method.notes({**self._kept, **self.values})
        return [note.replace("odds ratio", self.codebook.kind.ratio) for note in notes]

    def draws(self, name: str = "beta") -> np.ndarray:
        """Posterior draws.

        Args:
            name: "beta" (the exposures), "confounders", "coefficients" (both) or "gamma" (the centre of each
                theme's prior), which are in the user's units; or one of the prior's scales, such as "sigma".

        Returns:
            An array with the axes (chain, draw, ...).
        """
        coefficients, count = self._need("coefficients", "posterior draws"), len(self.codebook.exposures)
        terms = len(self.codebook.terms)
        parts = {"beta": slice(count), "confounders": slice(count, terms), "coefficients": slice(terms)}
        if name not in self.draw_names and name != "coefficients":
            raise SettingsError(f"This fit has no draws of {name!r}. It has {listed(self.draw_names)}.")
        if name in parts:
            return coefficients[..., parts[name]] / self.codebook.scale[parts[name]]
        return self.working(name) / (self.codebook.themes.scale if name == "gamma" else 1)

    @property
    def draw_names(self) -> list[str]:
        """What `draws` can return, besides "coefficients"."""
        if not self.is_bayesian:
            return []
        names = ["beta", "confounders"] if self.codebook.confounders else ["beta"]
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
        count = len(self.codebook.terms)
        if self.is_bayesian:
            matrix = np.cov(self.working("coefficients").reshape(-1, count), rowvar=False)
        else:
            matrix = self._need("covariance", "covariance matrix")[:count, :count]
        terms = pd.Index(self.codebook.terms, name="term")
        return pd.DataFrame(matrix / np.outer(self.codebook.scale, self.codebook.scale), terms, terms)

    @property
    def log_likelihood(self) -> float:
        """At a likelihood fit's estimate, and without Firth's penalty. A cohort's is the partial one."""
        return float(self._need("log_likelihood", "maximised likelihood"))

    def intercept(self) -> pd.Series:
        """An unmatched study's log odds where every term, and any offset, is zero.

        Returns:
            Its `estimate`, with `se`, `lower` and `upper` if the fit is Bayesian or has Wald intervals.

        Raises:
            SettingsError: If the data are matched sets or a cohort, whose likelihoods have no intercept.
        """
        book, level = self.codebook, self.method.level
        if book.kind != UNMATCHED or book.origin is None:
            raise SettingsError(
                f"Only unmatched data have an intercept, and these are {book.kind.name} data."
            )
        contrast = np.append(-book.origin.terms / book.scale, INTERCEPT)[None]
        found = {"estimate": self.working_coefficients() @ contrast.T}
        if self.is_bayesian:
            found = tables.summarise_draws(found["estimate"], level)
        elif self.has_contrasts and self.is_pooled:
            found = pooled_contrasts(contrast, self._kept, level)
        elif self.has_contrasts:
            found = tables.wald_contrasts(contrast, self._with_intercept, self._kept["covariance"], level)
        row = pd.Series({name: found.get(name, [np.nan])[0] for name in tables.IN_UNITS}, name="intercept")
        return row - book.origin.offset * (row.index != "se")
