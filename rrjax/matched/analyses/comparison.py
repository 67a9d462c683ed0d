"""Several methods on one data set, side by side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from rrjax.core.method import Method
from rrjax.core.text import listed, repeated
from rrjax.core.threads import cpu_cores
from rrjax.errors import RrjaxError, SettingsError
from rrjax.matched.analyses.fitting import check_is_data, fit_many
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.methods.base import MatchedMethod
from rrjax.matched.methods.registry import compared_by_default, resolve
from rrjax.matched.results import reports
from rrjax.matched.results.display import Report, by_theme, decimals_for, interval, number
from rrjax.matched.results.fit import Fit

STRONG_ASSOCIATION, MODERATE_ASSOCIATION = 0.95, 0.80
MOST_THREADS = 4


class Comparison(Mapping[str, Fit]):
    """The fits that succeeded, by method. `failures` has the error of each method that gave no estimate."""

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
        """Every fit's summary in one frame, indexed by method and term."""
        summaries = {label: fit.summary(standardised=standardised) for label, fit in self.items()}
        return pd.concat(summaries, names=["method", "term"])

    def likelihood_table(self, *, notable: bool = False, standardised: bool = False) -> pd.DataFrame:
        """The paper's Table 1, as text: each estimate with its confidence interval, by theme.

        `notable` keeps the exposures for which some method's interval excludes zero.
        """
        return self._table(False, notable, standardised)

    def bayesian_table(self, *, notable: bool = False, standardised: bool = False) -> pd.DataFrame:
        """The paper's Table 2, as text: posterior mean, median and credible interval, by theme.

        `notable` keeps the exposures with an association summary above 0.80 under some method.
        """
        return self._table(True, notable, standardised)

    def _table(self, bayesian: bool, notable: bool, standardised: bool) -> pd.DataFrame:
        data = self.data
        summaries = {
            label: fit.summary(standardised=standardised)
            for label, fit in self.items()
            if fit.is_bayesian == bayesian
        }
        spread = pd.DataFrame({label: s["se"].fillna(s["estimate"].abs()) for label, s in summaries.items()})
        decimals = [decimals_for(size) for size in spread.max(axis=1)]
        table, marked = pd.DataFrame(index=list(data.terms)), np.zeros(len(data.terms), bool)
        for label, summary in summaries.items():
            rows = zip(summary.itertuples(), decimals, strict=True)
            table[label] = [_cell(row, digits, bayesian) for row, digits in rows]
            excludes_zero = (summary["lower"] > 0) | (summary["upper"] < 0)
            marked |= np.asarray(summary["association"] > MODERATE_ASSOCIATION if bayesian else excludes_zero)
        table = by_theme(table, data.theme_of, len(data.exposures))
        if not notable:
            return table
        kept = [exposure for exposure, mark in zip(data.exposures, marked, strict=False) if mark]
        return table[table.index.get_level_values(-1).isin(kept)]

    def report(self) -> Report:
        tables = []
        for bayesian, table in enumerate([self.likelihood_table(), self.bayesian_table()]):
            fits = {label: fit for label, fit in self.items() if fit.is_bayesian == bayesian}
            kinds: dict[str, list[str]] = {}
            for label, fit in fits.items():
                kinds.setdefault(f"{reports.level_text(fit.method)} {reports.interval_kind(fit)}", []).append(
                    label
                )
            intervals = "; ".join(f"{kind} for {', '.join(labels)}" for kind, labels in kinds.items())
            shown = "Posterior mean, median" if bayesian else "Estimate"
            marks = f" Association summary: * above {MODERATE_ASSOCIATION}, ** above {STRONG_ASSOCIATION}."
            if fits:
                tables.append((f"{shown} and interval ({intervals}).{marks * bayesian}", table))
        notes = [note for fit in self.values() for note in reports.fit_notes(fit)]
        heading = [f"Log odds ratios {reports.unit_text(self.data)}", str(self.usage)]
        return Report(heading, tables, [*self.data.notes, *notes, *map(str, self.failures.values())])

    def __repr__(self) -> str:
        return self.report().text()

    def _repr_html_(self) -> str:
        return self.report().html()


def _cell(row: Any, decimals: int, bayesian: bool) -> str:
    limits = interval(number(row.lower, decimals), number(row.upper, decimals))
    if not bayesian:
        return f"{number(row.estimate, decimals)} {limits}".strip()
    stars = "*" * (int(row.association > MODERATE_ASSOCIATION) + int(row.association > STRONG_ASSOCIATION))
    return f"{number(row.estimate, decimals)}, {number(row.median, decimals)} {limits}{stars:2}"


def compare(
    data: MatchedData,
    methods: Sequence[str | Method] | Mapping[str, str | Method] | None = None,
    *,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Fit several methods and set them side by side. Print the result, or pass it to `plots.plot_forest`.

    A method with no estimate for these data is reported with its reason, and the others stand.

    Args:
        methods: Names or settings objects, or a dict of them by label. By default the paper's seven, or
            without themes `full`, `lasso`, `ridge` and `partial_factor`.
        seed: Each fit is the one that `fit` gives with this seed.
        options: Such as `level=0.9` or `ess=4000`. Each goes to every method that has it.
    """
    check_is_data(data)
    chosen = _labelled(compared_by_default(bool(data.themes.names)) if methods is None else methods, options)
    failures: dict[str, RrjaxError] = {}
    for label, method in chosen.items():
        try:
            method.check(data.arrays)
        except SettingsError as error:
            if methods is not None:
                raise
            failures[label] = error

    labels = [label for label in chosen if label not in failures]
    # Compiling takes most of the time, and runs in parallel on threads.
    pool = ThreadPoolExecutor(min(cpu_cores(), MOST_THREADS))
    try:
        fitted = list(pool.map(lambda label: fit_many([data], chosen[label], seed=seed)[0], labels))
    finally:
        pool.shutdown(cancel_futures=True)
    fits = {}
    for label, fit in zip(labels, fitted, strict=True):
        if failure := fit.error:
            failures[label] = failure
        else:
            fits[label] = fit
    if not fits:
        raise next(iter(failures.values()))
    return Comparison(data, fits, failures)


def _labelled(methods: Any, options: Mapping[str, Any]) -> dict[str, MatchedMethod]:
    if isinstance(methods, Mapping):
        chosen = {str(label): resolve(method) for label, method in methods.items()}
    else:
        settings = [resolve(method) for method in ([methods] if isinstance(methods, str) else methods)]
        if twice := repeated(method.name for method in settings):
            raise SettingsError(f"Method {listed(twice)} appears twice. Pass a dict that gives each a label.")
        chosen = {method.name: method for method in settings}
    if not chosen:
        raise SettingsError("Name at least one method.")
    if unused := [
        name for name in options if not any(each.takes(name, options[name]) for each in chosen.values())
    ]:
        raise SettingsError(
            f"None of the methods {listed(chosen)} has the option {unused[0]!r} with the value {options[unused[0]]!r}."
        )
    return {
        label: resolve(
            method, **{name: options[name] for name in options if method.takes(name, options[name])}
        )
        for label, method in chosen.items()
    }
