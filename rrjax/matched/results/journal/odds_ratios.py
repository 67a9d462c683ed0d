"""Tables of odds ratios, as journals print them: "1.23 (1.05, 1.44)"."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from rrjax.core.checks import whole_number
from rrjax.matched.data.columns import Names
from rrjax.matched.data.kinds.words import MATCHED
from rrjax.matched.results import mixture, reports
from rrjax.matched.results.display import interval, odds_ratio, p_value
from rrjax.matched.results.fit import Fit
from rrjax.matched.results.increments import Per
from rrjax.matched.results.journal.side_by_side import (
    Fits,
    Labels,
    checked_labels,
    kind_of,
    side_by_side,
    titled,
)
from rrjax.matched.results.journal.table import JournalTable


def journal_table(
    fits: Fits,
    per: Per = "unit",
    *,
    labels: Labels = None,
    confounders: bool = False,
    p_values: bool = False,
    decimals: int | None = None,
) -> JournalTable:
    """Odds ratios, or hazard ratios, with their intervals, by theme, with a column for each fit.

    Args:
        fits: A fit, a comparison, a list of fits, or a dict of them by label. Their terms may differ.
        per: As for `Fit.summary`. A column's SD or IQR is taken from the first fit that has it.
        labels: The text to show for columns, terms and themes. Those that it lacks keep their names.
        confounders: Show the confounders too.
        p_values: Add a column for each fit that has them.
        decimals: By default two, or more where an interval is too narrow for two.

    Returns:
        The table, whose footnotes give the people analysed, the adjustment, and each method's notes.

    Raises:
        SettingsError: If something is not a fit, `per` is unknown, or the fits mix the two kinds of ratio.
    """
    named, rows, summaries, units = side_by_side(fits, per, labels, confounders)
    frame = _cells(named, summaries, p_values, decimals)
    names = (rows["name"] + np.where(rows["per"] == "", "", ", " + rows["per"])).to_list()
    frame.index = (
        pd.MultiIndex.from_arrays([rows["heading"].to_list(), names]) if rows["heading"].any() else names
    )
    ratios = kind_of(named).ratios
    caption = f"{ratios} {units}, with {_intervals(named)}."
    return JournalTable(ratios, caption, frame, _footnotes(named, checked_labels(labels)))


def mixture_table(
    fits: Fits,
    per: Per = "iqr",
    *,
    exposures: Names = None,
    labels: Labels = None,
    p_values: bool = False,
    decimals: int | None = None,
) -> JournalTable:
    """`Fit.mixture_effect` as odds ratios, with a column for each fit.

    Args:
        fits: As for `journal_table`.
        per: As for `Fit.mixture_effect`. Each fit uses its own people's SD or IQR.
        exposures: The terms to raise, if not all the exposures.
        labels: What to call each theme, if not by its name.
        p_values: Whether to add a column of p-values for each fit that has them.
        decimals: As for `journal_table`.

    Returns:
        The table. A footnote names the fits that are left out for being neither Bayesian nor Wald fits.

    Raises:
        SettingsError: If no fit has a mixture effect.
    """
    given, labels = titled(fits), {mixture.ALL: "All exposures"} | checked_labels(labels)
    named = {label: fit for label, fit in given.items() if fit.has_contrasts} or given
    effects = {label: fit.mixture_effect(per, exposures=exposures) for label, fit in named.items()}
    themes = list(dict.fromkeys(theme for table in effects.values() for theme in table.index))
    frame = _cells(
        named, {label: table.reindex(themes) for label, table in effects.items()}, p_values, decimals
    )
    frame.index = [labels.get(theme, theme) for theme in themes]
    rise = "the increments below"
    if isinstance(per, str):
        rise = "one unit each" if per == "unit" else f"one {per.upper()} each, or one level if binary"
    caption = f"{kind_of(named).ratios} for raising exposures together by {rise}, with {_intervals(named)}."
    notes = _footnotes(named, labels)
    if not isinstance(per, str):
        sizes = ", ".join(f"{labels.get(name, name)} {size}" for name, size in per.items())
        notes.insert(0, f"Increments: {sizes}; otherwise one unit.")
    elif per == "iqr" and (flat := _without_iqr(named)):
        notes.insert(
            0, f"Raised by the SD, as the IQR is zero: {', '.join(labels.get(name, name) for name in flat)}."
        )
    if exposures is not None:
        raised = next(iter(named.values())).mixture_shares(per, exposures=exposures).index
        notes.insert(0, f"The exposures raised are {', '.join(labels.get(name, name) for name in raised)}.")
    if lacking := [label for label in given if label not in named]:
        notes.append(f"No mixture effect for {', '.join(lacking)}: it needs a posterior or Wald intervals.")
    return JournalTable("Mixtures", caption, frame, notes)


def _without_iqr(fits: Mapping[str, Fit]) -> list[str]:
    books = [fit.codebook for fit in fits.values()]
    pairs = [pair for book in books for pair in book.spreads.items() if pair[0] in book.exposures]
    return list(dict.fromkeys(name for name, spread in pairs if not spread.iqr and not spread.step))


def shares_table(shares: Mapping[str, pd.DataFrame], labels: Mapping[str, str]) -> JournalTable:
    """`Fit.mixture_shares` for each of some fits, as signed percentages."""
    signed = pd.DataFrame(
        {label: each["share"] * np.sign(each["estimate"]) for label, each in shares.items()}
    )
    frame = signed.map(lambda share: f"{share:+.1%}").rename(index=lambda name: labels.get(name, name))
    caption = "Each exposure's share of the mixture's positive effects (+), or of its negative ones (-)."
    return JournalTable("Shares", caption, frame, [])


def ratio_text(estimate: float, lower: float, upper: float, decimals: int | None = None) -> str:
    """From log odds. By default there are enough decimals to tell the limits from the estimate."""
    if np.isnan(estimate):
        return ""
    if decimals is None:
        width = abs(estimate) if np.isnan(upper - lower) else (upper - lower) / 4
        decimals = int(np.clip(-np.floor(np.log10(width)), 2, 12)) if width > 0 else 2
    limits = interval(odds_ratio(lower, decimals), odds_ratio(upper, decimals))
    return f"{odds_ratio(estimate, decimals)} {limits}".strip()


def _cells(
    fits: Mapping[str, Fit], summaries: Mapping[str, pd.DataFrame], p_values: bool, decimals: int | None
) -> pd.DataFrame:
    if decimals is not None:
        whole_number("decimals", decimals, 1, 12)
    columns = {}
    for label, summary in summaries.items():
        kind = "CrI" if fits[label].is_bayesian else "CI"
        head = (
            f"{kind_of(fits).short} ({reports.level_text(fits[label].method)} {kind})"
            if len(fits) == 1
            else label
        )
        columns[head] = [
            ratio_text(row[0], row[1], row[2], decimals)
            for row in summary[["estimate", "lower", "upper"]].to_numpy()
        ]
        if p_values and "p_value" in summary:
            columns["p" if len(fits) == 1 else f"p, {label}"] = list(map(p_value, summary["p_value"]))
    return pd.DataFrame(columns)


def _intervals(fits: Mapping[str, Fit]) -> str:
    """The kind of interval; if there are several, each with the fits that have it."""
    kinds = defaultdict(list)
    for label, fit in fits.items():
        kinds[f"{reports.intervals(fit.codebook, fit.method)} intervals"].append(label)
    return "; ".join(
        f"{kind} for {', '.join(each)}" if len(kinds) > 1 else kind for kind, each in kinds.items()
    )


def _footnotes(fits: Mapping[str, Fit], labels: Mapping[str, str]) -> list[str]:
    """Each note once. One that holds for only some of the fits names them."""
    holders = defaultdict(list)
    for label, fit in fits.items():
        book = fit.codebook
        others = ["the other exposures"] if len(book.exposures) > 1 else []
        sources = book.variables[len(book.exposures) :]
        others += dict.fromkeys(":".join(labels.get(name, name) for name in names) for names in sources)
        alone = "Adjusted only by the matching." if book.kind == MATCHED else "Adjusted for no other term."
        model = f"Adjusted for {', '.join(others)}." if others else alone
        own = [note.removeprefix(f"{fit.method.name}: ") for note in fit.notes]
        own = [note[:1].upper() + note[1:] for note in own]
        for note in dict.fromkeys([str(fit.usage), model, *book.notes, *own]):
            holders[note].append(label)
    first = [f"Method: {reports.title(fit.method)}." for fit in fits.values() if len(fits) == 1]
    return first + [
        note if len(each) == len(fits) else f"{', '.join(each)}: {note}" for note, each in holders.items()
    ]
