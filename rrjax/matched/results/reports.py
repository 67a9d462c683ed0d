"""The words and the table of a printed fit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rrjax.matched.methods.base import MatchedMethod
from rrjax.matched.results.codebook import Codebook
from rrjax.matched.results.display import by_theme, decimals_for, interval, number, odds_ratio, p_value
from rrjax.matched.results.rotation import leading


def title(method: MatchedMethod) -> str:
    return method.title or method.name


def level_text(method: MatchedMethod) -> str:
    return f"{100 * method.level:g}%"


def intervals(codebook: Codebook, method: MatchedMethod) -> str:
    """The words that describe a method's intervals, such as "95% robust Wald"."""
    robust = "robust " if codebook.robust else ""
    return f"{level_text(method)} {robust}{method.interval_kind}"


def unit_text(codebook: Codebook, labels: Sequence[str] = ()) -> str:
    """What the effects are for, given the words for each term's increment."""
    if codebook.dichotomised:
        return f"for exposures above {codebook.kind.baseline} median"
    if labels and all(labels):
        return "per the increment shown"
    return "per the increment shown, or else per unit or level" if any(labels) else "per unit of each column"


def effects_as_text(
    codebook: Codebook, method: MatchedMethod, summary: pd.DataFrame, labels: Sequence[str]
) -> pd.DataFrame:
    """A fit's summary by theme, with as many decimals as each row's uncertainty calls for."""
    rows = []
    for estimate, se, lower, upper in summary[["estimate", "se", "lower", "upper"]].to_numpy():
        decimals = decimals_for(abs(estimate) if np.isnan(se) else se)
        limits = interval(odds_ratio(lower, decimals), odds_ratio(upper, decimals))
        rows.append(
            [number(estimate, decimals), number(se, decimals), odds_ratio(estimate, decimals), limits]
        )
    spread = "sd" if "association" in summary else "se"
    names = [
        f"{term}, {label}" if label else term for term, label in zip(codebook.terms, labels, strict=True)
    ]
    kind = codebook.kind
    table = pd.DataFrame(rows, names, [kind.effect, spread, kind.ratio, f"{level_text(method)} interval"])
    if "p_value" in summary:
        table["p"] = list(map(p_value, summary["p_value"]))
    if "association" in summary:
        table["association"] = [">0.999" if p > 0.999 else number(p) for p in summary["association"]]
    return by_theme(table, codebook.theme_of, len(codebook.exposures))


def factor_notes(loadings: pd.DataFrame) -> list[str]:
    """The themes that the factors suggest."""
    if loadings.empty:
        return ["The exposures show no common factor, so no theme is suggested."]
    notes = ["Suggested themes, with their loadings. To use them, pass suggested_themes() as themes=."]
    for factor, column in loadings.where(leading(loadings)).items():
        members = column.dropna().sort_values(key=abs, ascending=False)
        notes.append(f"  {factor}: {', '.join(f'{name} ({value:+.2f})' for name, value in members.items())}")
    return notes
