"""Several fits to one data set, side by side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from rrjax.errors import RrjaxError
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.results import reports
from rrjax.matched.results.display import Printable, Report, by_theme, decimals_for, interval, number
from rrjax.matched.results.fit import Fit

STRONG_ASSOCIATION, MODERATE_ASSOCIATION = 0.95, 0.80  # the paper's two cutoffs


class Comparison(Printable, Mapping[str, Fit]):
    """The fits that succeeded, by label. Asking for one that failed raises its error.

    Attributes:
        data: The data that were fitted.
        usage: The rows and sets that were used and left out.
        fits: The fits, as a plain dict.
        failures: The error of each method that gave no estimate.
    """

    def __init__(self, data: MatchedData, fits: dict[str, Fit], failures: dict[str, RrjaxError]) -> None:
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

    def summary(self, *, standardised: bool = False) -> pd.DataFrame:
        """Every fit's summary in one frame.

        Args:
            standardised: Give effects for one working unit of each column.

        Returns:
            The columns of `Fit.summary`, indexed by method and term.
        """
        summaries = {label: fit.summary(standardised=standardised) for label, fit in self.items()}
        return pd.concat(summaries, names=["method", "term"])

    def likelihood_table(self, *, notable: bool = False, standardised: bool = False) -> pd.DataFrame:
        """The paper's Table 1: each estimate with its confidence interval.

        Args:
            notable: Keep only the exposures for which some method's interval excludes zero.
            standardised: Give effects for one working unit of each column.

        Returns:
            Text, with a row for each term, by theme, and a column for each method that is not Bayesian.
        """
        return self._table(False, notable, standardised)

    def bayesian_table(self, *, notable: bool = False, standardised: bool = False) -> pd.DataFrame:
        """The paper's Table 2: each posterior mean, median and credible interval.

        Args:
            notable: Keep only the exposures with an association summary above 0.80 under some method.
            standardised: Give effects for one working unit of each column.

        Returns:
            Text, with a row for each term, by theme, and a column for each Bayesian method.
        """
        return self._table(True, notable, standardised)

    def _of_kind(self, bayesian: bool) -> dict[str, Fit]:
        return {label: fit for label, fit in self.items() if fit.is_bayesian == bayesian}

    def _table(self, bayesian: bool, notable: bool, standardised: bool) -> pd.DataFrame:
        data, fits = self.data, self._of_kind(bayesian)
        summaries = {label: fit.summary(standardised=standardised) for label, fit in fits.items()}
        spread = pd.DataFrame({label: s["se"].fillna(s["estimate"].abs()) for label, s in summaries.items()})
        decimals = [decimals_for(size) for size in spread.max(axis=1)]
        table, marked = pd.DataFrame(index=list(data.terms)), np.zeros(len(data.terms), bool)
        for label, summary in summaries.items():
            rows = zip(summary.to_dict("records"), decimals, strict=True)
            table[label] = [_cell(row, digits, bayesian) for row, digits in rows]
            excludes_zero = (summary["lower"] > 0) | (summary["upper"] < 0)
            marked |= np.asarray(summary["association"] > MODERATE_ASSOCIATION if bayesian else excludes_zero)
        table = by_theme(table, data.theme_of, len(data.exposures))
        if not notable:
            return table
        kept = [exposure for exposure, mark in zip(data.exposures, marked, strict=False) if mark]
        return table[table.index.get_level_values(-1).isin(kept)]

    def _intervals(self, bayesian: bool) -> str:
        """Which methods have which kind of interval, or an empty string if there are none of this kind."""
        kinds = defaultdict(list)
        for label, fit in self._of_kind(bayesian).items():
            kinds[reports.intervals(self.data, fit.method)].append(label)
        return "; ".join(f"{kind} for {', '.join(labels)}" for kind, labels in kinds.items())

    def report(self) -> Report:
        tables = []
        if kinds := self._intervals(bayesian=False):
            tables.append((f"Estimate and interval ({kinds}).", self.likelihood_table()))
        if kinds := self._intervals(bayesian=True):
            stars = f"Association summary: * above {MODERATE_ASSOCIATION}, ** above {STRONG_ASSOCIATION}."
            tables.append((f"Posterior mean, median and interval ({kinds}). {stars}", self.bayesian_table()))
        notes = [note for fit in self.values() for note in fit.notes]
        heading = [f"Log odds ratios {reports.unit_text(self.data)}", str(self.usage)]
        return Report(heading, tables, [*self.data.notes, *notes, *map(str, self.failures.values())])


def _cell(row: Mapping[str, float], decimals: int, bayesian: bool) -> str:
    estimate = number(row["estimate"], decimals)
    limits = interval(number(row["lower"], decimals), number(row["upper"], decimals))
    if not bayesian:
        return f"{estimate} {limits}".strip()
    stars = "".join(
        "*" for cutoff in (MODERATE_ASSOCIATION, STRONG_ASSOCIATION) if row["association"] > cutoff
    )
    return f"{estimate}, {number(row['median'], decimals)} {limits}{stars:2}"
