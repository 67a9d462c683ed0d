"""The table of a scan, as a forest or a volcano plot."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from rrjax.core.checks import number_between, whole_number
from rrjax.core.text import counted
from rrjax.errors import SettingsError
from rrjax.matched.analyses.scanning.display import by_exposure, figures, group_names, units, words
from rrjax.matched.results.journal.side_by_side import Labels
from rrjax.plots import forest
from rrjax.plots.style import add_note, odds_ratio_ticks, panels

RAISED, LOWERED, UNSURE = "#D55E00", "#0072B2", "#a9a9a9"


def plot_scan(table: pd.DataFrame, *, top: int = 40, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """A forest plot of a scan, with each exposure's odds ratio and q-value.

    Args:
        table: What `scan` returned, or some of its rows. Scan with `per="sd"` for columns in different units.
        top: The most exposures to show. Of more, those with the smallest p-values are shown, in that order.
        labels: The text to show for exposures and themes. Those that it lacks keep their names.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        SettingsError: If `table` is not a scan's, has no estimate, or would need over 300 rows.
    """
    tests, names = _drawable(table), dict(labels or {})
    shown = tests.sort_values("p", kind="stable")[:top] if len(tests) > whole_number("top", top, 1) else tests
    if "quantile" in table.index.names:
        chosen = table.loc[shown.index]
        trends = zip(chosen.index.get_level_values(0), chosen["q_value"], strict=True)
        heading = [f"{names.get(each, each)} (trend {_q_text(q)})" for each, q in trends]
        name, texts = group_names(chosen), figures(chosen)
    else:
        chosen = shown.iloc[np.argsort(pd.factorize(shown["theme"])[0], kind="stable")]
        no_theme = "no theme" if any(chosen["theme"]) else ""
        heading = [names.get(theme, theme) or no_theme for theme in chosen["theme"]]
        name = [names.get(each, each) for each in chosen.index]
        with_q = zip(figures(chosen), chosen["q_value"], strict=True)
        texts = [text if np.isnan(q) else f"{text}, {_q_text(q)}" for text, q in with_q]
    rows = forest.term_rows(pd.DataFrame({"heading": heading, "name": name, "per": ""}))
    width = forest.LETTER_INCHES * max(map(len, rows.labels)) + 5.6
    with panels(1, 1, (width, 1.1 + forest.ROW_INCHES * len(rows.labels)), ax) as (figure, grid):
        forest.label_rows([grid[0, 0]], rows)
        forest.draw_intervals(grid[0, 0], chosen, rows.places, forest.reach_of([chosen]), ticks=2)
        forest.write_beside(grid[0, 0], texts, rows.places)
        part = f"The {len(shown)} smallest p-values of {len(tests):,}. " if len(shown) < len(tests) else ""
        level = f"{100 * table.attrs['level']:g}% " if "level" in table.attrs else ""
        add_note(
            figure,
            f"{part}{words(table).ratios} {units(table)}, a model each. "
            f"Filled: the {level}interval excludes 1.",
            ax,
        )
    return figure


def plot_volcano(
    table: pd.DataFrame, *, fdr: float = 0.05, named: int = 10, labels: Labels = None, ax: Axes | None = None
) -> Figure:
    """Each exposure's p-value against its odds ratio.

    Args:
        table: What `scan` returned. By quantiles, it shows the highest group's odds ratio and the trend's p.
        fdr: Exposures whose q-value is at most this are coloured.
        named: The most of those to name. A name that would overlap another is left out.
        labels: The text to show for exposures. Those that it lacks keep their names.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        SettingsError: If `table` is not a scan's or has no estimate, or an option is out of range.
    """
    everything, by_quantile = _drawable(table), "quantile" in table.index.names
    tests = everything.dropna(subset=["estimate", "p"]).sort_values("p", kind="stable")
    x, y = tests["estimate"].to_numpy(), -np.log10(tests["p"].to_numpy().clip(1e-300))
    found = tests["q_value"].to_numpy() <= number_between("fdr", fdr, 0, 1)
    with panels(1, 1, (5.6, 4.4), ax) as (figure, grid):
        axes, reach = grid[0, 0], 1.15 * np.abs(x).max(initial=0) or 1.0
        axes.axvline(0, color="#333333", linewidth=0.7)
        colours = np.where(found, np.where(x > 0, RAISED, LOWERED), UNSURE)
        axes.scatter(x, y, np.where(found, 16, 9), list(colours), linewidths=0, rasterized=len(x) > 2000)
        # Benjamini and Hochberg's bound on p, which with no finding is Bonferroni's.
        bound = -np.log10(fdr * max((everything["q_value"] <= fdr).sum(), 1) / everything["p"].count())
        axes.axhline(bound, color="#555555", linewidth=0.7, linestyle="--")
        axes.set(xlim=(-reach, reach), ylim=(0, 1.08 * y.max(initial=bound)))
        odds_ratio_ticks(axes.xaxis, -reach, reach)
        axes.set_xlabel(
            words(table).ratio.capitalize()
            + (", highest group against lowest" if by_quantile else f" {units(table)}")
        )
        axes.set_ylabel("\N{MINUS SIGN}log10 p" + (" for trend" if by_quantile else ""))
        share = f"{found.sum():,} of {counted(len(tests), 'exposure')}"
        note = f"Coloured: {share}, at a false discovery rate of {100 * fdr:g}%."
        failed = len(everything) - len(tests)
        add_note(figure, f"{note} {failed:,} more had no estimate." if failed else note, ax)
        names = [(labels or {}).get(name, name) for name in tests.index[: whole_number("named", named)]]
        _name_points(axes, list(zip(names, x[found], y[found], strict=False)))
    return figure


def _drawable(table: pd.DataFrame) -> pd.DataFrame:
    tests = by_exposure(table)
    if tests["estimate"].isna().all():
        raise SettingsError("No exposure has an estimate to draw. The table's `reason` says why.")
    return tests


def _q_text(q: float) -> str:
    return "untested" if np.isnan(q) else "q < 0.001" if q < 0.001 else f"q = {q:.2g}"


def _name_points(axes: Axes, points: list[tuple[str, float, float]]) -> None:
    """Write each name on the side of its point where it fits and overlaps none before it."""
    axes.figure.figure.draw_without_rendering()
    taken: list[Bbox] = []
    for name, x, y in points:
        for side in (1, -1) if x > 0 else (-1, 1):
            text = axes.annotate(
                name,
                (x, y),
                (4 * side, 0),
                textcoords="offset points",
                fontsize=7.5,
                va="center",
                ha="left" if side > 0 else "right",
                in_layout=False,
            )
            box = text.get_window_extent()
            if axes.bbox.x0 < box.x0 and box.x1 < axes.bbox.x1 and not box.count_overlaps(taken):
                taken.append(box)
                break
            text.remove()
