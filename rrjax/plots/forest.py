"""Odds ratios and their intervals, grouped by theme."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rrjax.errors import SettingsError
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.results import reports
from rrjax.matched.results.comparison import Comparison
from rrjax.matched.results.display import LARGEST_LOG, by_theme, decimals_for, interval, odds_ratio
from rrjax.matched.results.fit import Fit
from rrjax.plots.style import add_note, panels

MOST_ROWS = 300
ROW_INCHES, LETTER_INCHES = 0.19, 0.068
STRONG, FAINT = "#0b4f8a", "#6f8fae"


class TermRows(NamedTuple):
    """Where terms and their themes' headings go on the vertical axis."""

    terms: list[str]
    places: np.ndarray
    labels: list[str]  # of every row
    headings: list[int]


def term_rows(data: MatchedData, confounders: bool, suffixes: dict[str, str] | None = None) -> TermRows:
    shown = len(data.terms if confounders else data.exposures)
    if shown > MOST_ROWS:
        raise SettingsError(f"A figure of {shown:,} terms could not be read; the limit is {MOST_ROWS}.")
    index = by_theme(pd.DataFrame(index=data.terms[:shown]), data.theme_of[:shown], len(data.exposures)).index
    labels: list[str] = []
    terms, places, headings = [], [], []
    previous = ""
    for entry in index:
        theme, term = entry if isinstance(entry, tuple) else ("", entry)
        if theme != previous:
            headings.append(len(labels))
            labels.append(theme)
            previous = theme
        terms.append(term)
        places.append(len(labels))
        labels.append(term + (suffixes or {}).get(term, ""))
    return TermRows(terms, np.array(places), labels, headings)


def label_rows(axes: list[Axes], rows: TermRows) -> None:
    """Name the rows beside the first panel, and shade every other theme in all of them."""
    count = len(rows.labels)
    axes[0].set_yticks(range(count), rows.labels, parse_math=False, fontsize=8)
    for place in rows.headings:
        axes[0].get_yticklabels()[place].set_fontweight("bold")
    edges = np.array([*rows.headings, count]) - 0.5
    for panel in axes:
        panel.set_ylim(count - 0.5, -0.5)
        panel.grid(False)
        panel.tick_params(axis="y", length=0)
        panel.spines["left"].set_visible(False)
        for top, bottom in zip(edges[:-1:2], edges[1::2], strict=True):
            panel.axhspan(top, bottom, color="#f1f3f5", linewidth=0, zorder=0)


def plot_forest(
    result: Fit | Comparison, *, standardised: bool = True, confounders: bool = False, ax: Axes | None = None
) -> Figure:
    """A forest plot of odds ratios, by theme.

    Args:
        result: A fit, which is drawn with its figures, or a comparison, which has a panel for each method.
        standardised: Show odds ratios for one working unit of each column, named beside it, so that columns
            in different units share an axis. Otherwise they are for one of the column's own units.
        confounders: Show the confounders too.
        ax: Axes to draw one fit on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        SettingsError: If there are over 300 terms, or `ax` is given for several fits.
    """
    if not isinstance(result, Fit | Comparison):
        raise SettingsError(f"plot_forest takes the result of fit or compare, not {type(result).__name__}.")
    fits, data = {result.method.name: result} if isinstance(result, Fit) else result.fits, result.data
    units = {term: unit for term, unit in zip(data.terms, data.scale, strict=True) if not np.isclose(unit, 1)}
    suffixes = {term: f" (per {float(f'{unit:.3g}'):g})" for term, unit in units.items() if standardised}
    rows = term_rows(data, confounders, suffixes)
    tables = [fit.summary(standardised=standardised).loc[rows.terms] for fit in fits.values()]
    reach = _reach(tables)

    alone = len(fits) == 1
    width = LETTER_INCHES * max(map(len, rows.labels)) + 0.3 + (5.0 if alone else max(1.3 * len(fits), 5.0))
    size = (width, 1.35 + ROW_INCHES * len(rows.labels))
    with panels(1, len(fits), size, ax, sharey=True) as (figure, grid):
        label_rows(list(grid[0]), rows)
        for axes, (label, fit), table in zip(grid[0], fits.items(), tables, strict=True):
            _draw(axes, table, rows.places, reach, ticks=2 if len(fits) < 4 else 1)
            title = reports.title(fit.method) if label == fit.method.name else label
            axes.set_title(f"{title}\n(intervals withheld)" if fit.withheld else title, fontsize=9)
            if alone:
                _write_figures(axes, table, rows.places)
        levels = " or ".join(dict.fromkeys(reports.level_text(fit.method) for fit in fits.values()))
        per = " per unit, or per the amount in brackets" if suffixes.keys() & rows.terms else ""
        add_note(
            figure,
            f"Odds ratios{per or ' ' + reports.unit_text(data)}, from {data.usage.rows:,} rows in "
            f"{data.usage.sets:,} sets. Filled: the {levels} interval excludes 1.",
            ax,
        )
    return figure


def _reach(tables: list[pd.DataFrame]) -> float:
    """Half the axis's span in log odds: enough for every estimate, but not for a few very wide intervals."""
    together = pd.concat(tables)
    limits = together[["lower", "upper"]].abs().max(axis=1).fillna(0)
    needed = max(together["estimate"].abs().max(), min(limits.max(), 1.5 * limits.quantile(0.9)))
    return 1.1 * needed if needed > 0 else 1.0


def _draw(axes: Axes, table: pd.DataFrame, places: np.ndarray, reach: float, ticks: int) -> None:
    estimate, lower, upper = table[["estimate", "lower", "upper"]].to_numpy().T
    clear = (lower > 0) | (upper < 0)
    colours = np.where(clear, STRONG, FAINT)
    edge = 0.97 * reach
    axes.axvline(0, color="#333333", linewidth=0.7)
    axes.hlines(
        places, np.clip(lower, -edge, edge), np.clip(upper, -edge, edge), list(colours), linewidth=1.2
    )
    for beyond, end, marker in [(lower < -edge, -edge, "<"), (upper > edge, edge, ">")]:
        axes.scatter(
            np.full(beyond.sum(), end), places[beyond], 12, colours[beyond], marker=marker, linewidths=0
        )
    axes.scatter(
        estimate,
        places,
        16,
        np.where(clear, STRONG, "white"),
        edgecolors=list(colours),
        linewidths=0.9,
        zorder=3,
    )
    axes.set_xlim(-reach, reach)
    marks = [_round_log_odds(0.85 * reach)]
    if ticks > 1:
        marks.insert(0, _round_log_odds(0.55 * marks[0]))
    positions = [*(-mark for mark in reversed(marks)), 0, *marks]
    digits = decimals_for(marks[0])  # a ratio below 1 needs one fewer, having no digit before the point
    labels = [
        f"{np.exp(at):.{digits - (at < 0)}g}" if abs(at) < LARGEST_LOG else odds_ratio(at) for at in positions
    ]
    axes.set_xticks(positions, labels, fontsize=8)


def _round_log_odds(most: float) -> float:
    """The log of the largest round odds ratio whose log is at most `most`."""
    if most > np.log(20):
        return float(np.log(10) * np.floor(most / np.log(10)))
    ratios = [1 + step * 10.0**power for power in range(-12, -1) for step in (1, 2, 5)]
    ratios += [1.1, 1.25, 1.5, 2, 4, 5, 10]
    return max((float(np.log(ratio)) for ratio in ratios if np.log(ratio) <= most), default=most)


def _write_figures(axes: Axes, table: pd.DataFrame, places: np.ndarray) -> None:
    texts = []
    for row in table.itertuples():
        decimals = decimals_for(row.se) if row.se < 0.1 else 2
        limits = interval(odds_ratio(row.lower, decimals), odds_ratio(row.upper, decimals))
        texts.append(f"{odds_ratio(row.estimate, decimals)} {limits}")
    side = axes.secondary_yaxis("right")
    side.set_ticks(places, texts, fontsize=8)
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)
