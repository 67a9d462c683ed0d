"""What a fit looks like when it is printed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.methods.base import MatchedMethod
from rrjax.matched.results.display import Report, by_theme, decimals_for, interval, number, odds_ratio

if TYPE_CHECKING:
    from rrjax.matched.results.fit import Fit


def title(method: MatchedMethod) -> str:
    return method.title or method.name


def level_text(method: MatchedMethod) -> str:
    return f"{100 * method.level:g}%"


def interval_kind(fit: Fit) -> str:
    return (
        fit.method.interval_kind if fit.data.arrays.cluster is None else f"robust {fit.method.interval_kind}"
    )


def unit_text(data: MatchedData) -> str:
    return (
        "for exposures above the controls' median" if data.cutoffs is not None else "per unit of each column"
    )


def fit_notes(fit: Fit) -> list[str]:
    return fit.method.notes(fit.values)


def fit_report(fit: Fit) -> Report:
    data, level = fit.data, level_text(fit.method)
    heading = [title(fit.method), str(fit.usage)]
    if error := fit.error:
        return Report(heading, [], [str(error)])
    summary, rows = fit.summary(), []
    for row in summary.itertuples():
        decimals = decimals_for(abs(row.estimate) if np.isnan(row.se) else row.se)
        limits = interval(odds_ratio(row.lower, decimals), odds_ratio(row.upper, decimals))
        rows.append(
            [
                number(row.estimate, decimals),
                number(row.se, decimals),
                odds_ratio(row.estimate, decimals),
                limits,
            ]
        )
    spread = "sd" if fit.is_bayesian else "se"
    table = pd.DataFrame(rows, list(data.terms), ["log odds", spread, "odds ratio", f"{level} interval"])
    if "p_value" in summary:
        table["p"] = ["<0.001" if p < 0.001 else number(p) for p in summary["p_value"]]
    if "association" in summary:
        table["association"] = [">0.999" if p > 0.999 else number(p) for p in summary["association"]]
    caption = f"Effects {unit_text(data)}, with {level} {interval_kind(fit)} intervals:"
    tables = [(caption, by_theme(table, data.theme_of, len(data.exposures)))]
    notes = [*data.notes, *fit_notes(fit)]
    if "loadings" in fit._kept:
        notes += _factor_notes(fit)
    return Report(heading, tables, notes)


def _factor_notes(fit: Fit) -> list[str]:
    loadings, members = fit.loadings(), fit.suggested_themes() != 0
    if loadings.empty:
        return ["The exposures show no common factor, so no theme is suggested."]
    notes = ["Suggested themes, with their loadings. To use them, pass suggested_themes() as themes=."]
    for factor, column in loadings.items():
        leading = column[members[factor]].sort_values(key=abs, ascending=False)
        notes.append(f"  {factor}: {', '.join(f'{name} ({value:+.2f})' for name, value in leading.items())}")
    return notes
