"""Odds ratios and their intervals, grouped by theme."""

from __future__ import annotations

import textwrap
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rrjax.errors import SettingsError
from rrjax.matched.results import reports
from rrjax.matched.results.display import LARGEST_LOG, decimals_for, odds_ratio
from rrjax.matched.results.increments import Per
from rrjax.matched.results.journal.odds_ratios import ratio_text
from rrjax.matched.results.journal.side_by_side import Fits, Labels, kind_of, side_by_side
from rrjax.plots.style import add_note, panels

MOST_ROWS, MOST_WITH_FIGURES = 300, 3
ROW_INCHES, LETTER_INCHES = 0.19, 0.068
STRONG, FAINT = "#0b4f8a", "#6f8fae"


class TermRows(NamedTuple):
    """Where terms and their themes' headings go on the vertical axis."""

    terms: list[str]
    places: np.ndarray
    labels: list[str]  # of every row
    headings: list[int]


def term_rows(rows: pd.DataFrame) -> TermRows:
    """From the rows of `side_by_side`."""
    if len(rows) > MOST_ROWS:
        raise SettingsError(f"A figure of {len(rows):,} terms could not be read; the limit is {MOST_ROWS}.")
    labels: list[str] = []
    places, headings, previous = [], [], ""
    for heading, name, per in rows[["heading", "name", "per"]].to_numpy():
        if heading != previous:
            headings.append(len(labels))
            labels.append(heading)
            previous = heading
        places.append(len(labels))
        labels.append(f"{name}, {per}" if per else name)
    return TermRows(list(rows.index), np.array(places), labels, headings)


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
    result: Fits,
    per: Per | None = None,
    *,
    labels: Labels = None,
    confounders: bool = False,
    standardised: bool | None = None,
    ax: Axes | None = None,
) -> Figure:
    """A forest plot of odds ratios or hazard ratios, by theme.

    Args:
        result: A fit; or a comparison, a list of fits or a dict of them by label, which get a panel each.
            Their terms may differ. Up to three panels have their figures beside them.
        per: As for `Fit.summary`, but "sd" by default, so that columns in different units share an axis. A
            column's SD or IQR is taken from the first fit that has it.
        labels: The text to show for columns, terms and themes. Those that it lacks keep their names.
        confounders: Show the confounders too.
        standardised: In place of `per`: True for one working unit of each column, False for one of its own.
        ax: Axes to draw one fit on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        SettingsError: If there are over 300 terms, `per` is unknown, or `ax` is given for several fits.
    """
    if per is None:
        per = "sd" if standardised is None else "unit"
    fits, terms, summaries, units = side_by_side(result, per, labels, confounders, bool(standardised))
    rows, reach = term_rows(terms), reach_of(list(summaries.values()))
    with_figures = len(fits) <= MOST_WITH_FIGURES
    inches = max((3.0 if with_figures else 1.35) * len(fits), 5.0)
    size = (LETTER_INCHES * max(map(len, rows.labels)) + 0.3 + inches, 1.35 + ROW_INCHES * len(rows.labels))
    with panels(1, len(fits), size, ax, sharey=True) as (figure, grid):
        label_rows(list(grid[0]), rows)
        for axes, (label, fit) in zip(grid[0], fits.items(), strict=True):
            draw_intervals(axes, summaries[label], rows.places, reach, ticks=2 if len(fits) == 1 else 1)
            title = textwrap.fill(label, 60 if len(fits) == 1 else 28 if with_figures else 20)
            axes.set_title(f"{title}\n(intervals withheld)" if fit.withheld else title, fontsize=9)
            if with_figures:
                _write_figures(axes, summaries[label], rows.places)
        levels = " or ".join(dict.fromkeys(reports.level_text(fit.method) for fit in fits.values()))
        sizes = " or ".join(dict.fromkeys(fit.usage.size for fit in fits.values()))
        note = f"{kind_of(fits).ratios} {units}, from {sizes}.\nFilled: the {levels} interval excludes 1."
        add_note(figure, note, ax)
    return figure


def reach_of(tables: list[pd.DataFrame]) -> float:
    """Half the axis's span in log odds: enough for every estimate, but not for a few very wide intervals."""
    together = pd.concat(tables).dropna(subset="estimate")
    limits = together[["lower", "upper"]].abs().max(axis=1).fillna(0)
    needed = max(together["estimate"].abs().max(), min(limits.max(), 1.5 * limits.quantile(0.9)))
    return 1.1 * needed if needed > 0 else 1.0


def draw_intervals(axes: Axes, table: pd.DataFrame, places: np.ndarray, reach: float, ticks: int) -> None:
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
    write_beside(axes, [ratio_text(*row) for row in table[["estimate", "lower", "upper"]].to_numpy()], places)


def write_beside(axes: Axes, texts: list[str], places: np.ndarray) -> None:
    side = axes.secondary_yaxis("right")
    side.set_ticks(places, texts, fontsize=8)
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)
