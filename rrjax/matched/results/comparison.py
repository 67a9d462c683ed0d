"""Several fits to one data set, side by side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from rrjax.errors import RrjaxError
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.results.codebook import increments
from rrjax.matched.results.display import Printable, Report, by_theme, decimals_for, interval, number
from rrjax.matched.results.fit import Fit
from rrjax.matched.results.increments import Per
from rrjax.matched.results.journal.odds_ratios import journal_table

STRONG_ASSOCIATION, MODERATE_ASSOCIATION = 0.95, 0.80  # the paper's two cutoffs


class Comparison(Printable, Mapping[str, Fit]):
    """The fits that succeeded, by label. Asking for one that failed raises its error.

    Attributes:
        data: The data that were fitted, or the first of their completed copies.
        usage: The rows and sets that were used and left out.
        fits: The fits, as a plain dict.
        failures: The error of each method that gave no estimate.
    """

    def __init__(self, data: StudyData, fits: dict[str, Fit], failures: dict[str, RrjaxError]) -> None:
        self.data, self.usage, self.fits, self.failures = data, data.usage, fits, failures

    def __getitem__(self, method: str) -> Fit:
        if method in self.failures:
            raise self.failures[method]
        return self.fits[method]

    def __contains__(self, method: object) -> bool:
        return method in self.fits

    def __iter__(self) -> Iterator[str]:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)

    def summary(self, per: Per = "unit", *, standardised: bool = False) -> pd.DataFrame:
        """Every fit's summary in one frame.

        Args:
            per: The increment that effects are given for, as in `Fit.summary`.
            standardised: Give effects for one working unit of each column.

        Returns:
            The columns of `Fit.summary`, indexed by method and term.
        """
        summaries = {label: fit.summary(per, standardised=standardised) for label, fit in self.items()}
        return pd.concat(summaries, names=["method", "term"])

    def likelihood_table(
        self, per: Per = "unit", *, notable: bool = False, standardised: bool = False
    ) -> pd.DataFrame:
        """The paper's Table 1: each estimate with its confidence interval.

        Args:
            per: The increment that effects are given for, as in `Fit.summary`.
            notable: Keep only the exposures for which some method's interval excludes zero.
            standardised: Give effects for one working unit of each column.

        Returns:
            Text, with a row for each term, by theme, and a column for each method that is not Bayesian.
        """
        return self._table(False, per, notable, standardised)

    def bayesian_table(
        self, per: Per = "unit", *, notable: bool = False, standardised: bool = False
    ) -> pd.DataFrame:
        """The paper's Table 2: each posterior mean, median and credible interval.

        Args:
            per: The increment that effects are given for, as in `Fit.summary`.
            notable: Keep only the exposures with an association summary above 0.80 under some method.
            standardised: Give effects for one working unit of each column.

        Returns:
            Text, with a row for each term, by theme, and a column for each Bayesian method. As in the paper,
                one star marks an association summary above 0.80, and two mark one above 0.95.
        """
        return self._table(True, per, notable, standardised)

    def _table(self, bayesian: bool, per: Per, notable: bool, standardised: bool) -> pd.DataFrame:
        data, fits = self.data, {label: fit for label, fit in self.items() if fit.is_bayesian == bayesian}
        summaries = {label: fit.summary(per, standardised=standardised) for label, fit in fits.items()}
        spread = pd.DataFrame({label: s["se"].fillna(s["estimate"].abs()) for label, s in summaries.items()})
        decimals = [decimals_for(size) for size in spread.max(axis=1)]
        _, words = increments(next(iter(self.values())).codebook, per)
        names = [f"{term}, {size}" if size else term for term, size in zip(data.terms, words, strict=True)]
        table, marked = pd.DataFrame(index=names), np.zeros(len(names), bool)
        for label, summary in summaries.items():
            rows = zip(summary.to_dict("records"), decimals, strict=True)
            table[label] = [_cell(row, digits, bayesian) for row, digits in rows]
            excludes_zero = (summary["lower"] > 0) | (summary["upper"] < 0)
            marked |= np.asarray(summary["association"] > MODERATE_ASSOCIATION if bayesian else excludes_zero)
        table = by_theme(table, data.theme_of, len(data.exposures))
        if not notable:
            return table
        kept = [
            exposure for exposure, mark in zip(names[: len(data.exposures)], marked, strict=False) if mark
        ]
        return table[table.index.get_level_values(-1).isin(kept)]

    def report(self, per: Per = "unit") -> Report:
        """What printing the comparison shows: its `journal_table`, and why any method has no estimate.

        Args:
            per: The increment that effects are given for, as in `Fit.summary`.

        Returns:
            The table and its notes, to print or to show in a notebook.
        """
        table = journal_table(self, per, confounders=True)
        return Report([], [(table.caption, table.frame)], [*table.notes, *map(str, self.failures.values())])


def _cell(row: Mapping[str, float], decimals: int, bayesian: bool) -> str:
    estimate = number(row["estimate"], decimals)
    limits = interval(number(row["lower"], decimals), number(row["upper"], decimals))
    if not bayesian:
        return f"{estimate} {limits}".strip()
    stars = "".join(
        "*" for cutoff in (MODERATE_ASSOCIATION, STRONG_ASSOCIATION) if row["association"] > cutoff
    )
    return f"{estimate}, {number(row['median'], decimals)} {limits}{stars:2}"
