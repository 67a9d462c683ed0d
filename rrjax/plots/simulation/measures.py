"""Figures of a simulation study: Figures 1-3 of the reduced-rank paper, and any measure against any field."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rrjax.errors import SettingsError
from rrjax.plots.simulation.curves import (
    KNOWN_METHODS,
    MEASURE_TITLES,
    add_legend,
    designs_along,
    draw_curves,
    failure_note,
    measure_rows,
    method_style,
)
from rrjax.plots.style import add_note, panels
from rrjax.study.results.result import StudyResult

RHO2 = "Explained variation, \N{GREEK SMALL LETTER RHO}²"
BARS = "Bars are 95% Monte Carlo intervals."
MAX_PANELS = 12


def plot_selection(result: StudyResult, **where: object) -> Figure:
    """Draw the paper's Figure 1: sensitivity and specificity against rho2, with a column for each cutoff.

    Args:
        result: A study of `ThresholdDesign`.
        **where: Values of the designs' other fields, to choose among them, as in `psi=2`.

    Returns:
        The figure.

    Raises:
        SettingsError: If `where` does not leave one design for each rho2.
    """
    table, failures = _chosen(result, "rho2", where, result.table())
    table = table[table["measure"].isin(["sensitivity", "specificity"])]
    psi = abs(table["psi"].iloc[0])
    strengths = {"theme1": "weak", "theme2": "strong"} if psi > 1 else {"theme1": "strong", "theme2": "weak"}
    rows = {
        group: f"Sensitivity, theme {group[-1]}" + ("" if psi == 1 else f" ({strengths[group]})")
        for group in sorted(strengths, key=lambda group: strengths[group])
    }
    if (table["group"] == "noise").any():
        rows["noise"] = "Specificity"
    cutoffs = sorted(table["cutoff"].dropna().unique()) or [np.nan]
    size = (7, 2.3 * len(rows) + 0.9)
    with panels(len(rows), len(cutoffs), size, sharex=True, sharey="row") as (figure, grid):
        for line, (group, title) in zip(grid, rows.items(), strict=True):
            for axes, cutoff in zip(line, cutoffs, strict=True):
                applies = table["cutoff"].isna() | (table["cutoff"] == cutoff)
                draw_curves(axes, table[applies & (table["group"] == group)], "rho2", result.methods)
            line[0].set(
                ylabel=title,
                ylim=(max(line[0].get_ylim()[0], -0.02), 1.01) if group == "noise" else (0, 1.02),
            )
        for top, bottom, cutoff in zip(grid[0], grid[-1], cutoffs, strict=True):
            top.set_title("" if np.isnan(cutoff) else f"Bayesian cutoff: P(β > 0) > {cutoff:g}")
            bottom.set_xlabel(RHO2)
        add_legend(figure, result.methods)
        add_note(
            figure, f"{_threshold_note(table, failures)} {BARS} {failure_note(failures, 'are left out')}"
        )
    return figure


def plot_posterior_summaries(
    result: StudyResult, group: str = "signal", *, ax: Axes | None = None, **where: object
) -> Figure:
    """Draw box plots, over data sets, of a group's mean P(beta > 0), with a panel for each Bayesian method.

    Args:
        result: A study of `ThresholdDesign`.
        group: "signal" gives the paper's Figure 2, and "noise" its Figure 3.
        ax: Axes to draw on, if the study has one Bayesian method.
        **where: Values of the designs' other fields, to choose among them, as in `psi=2`.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such group, or `where` does not leave one design for each rho2.
    """
    designs = designs_along(result.designs(), "rho2", where).tolist()
    scores, failures = _chosen(result, "rho2", where, result.replicates("p_positive", designs=designs))
    scores = measure_rows(scores, "p_positive", group)
    labels = list(scores["method"].unique())[::-1]
    subject = {"signal": "true risk factors", "noise": "null exposures"}.get(group, group)
    with panels(len(labels), 1, (5, 1.9 * len(labels) + 0.9), ax, sharex=True, sharey=True) as (figure, grid):
        for (axes,), label in zip(grid, labels, strict=True):
            boxes = dict(list(scores[scores["method"] == label].groupby("rho2")["score"]))
            colour = method_style(label, result.methods)["color"]
            axes.axhline(0.5, color="#777777", linewidth=0.8, linestyle=":")
            axes.boxplot(
                [box.dropna().to_numpy() for box in boxes.values()],
                widths=0.5,
                manage_ticks=False,
                patch_artist=True,
                boxprops={"facecolor": (colour, 0.3), "edgecolor": colour},
                medianprops={"color": "black"},
                whiskerprops={"color": colour},
                capprops={"color": colour},
                flierprops={"markersize": 2.5, "markeredgecolor": colour, "markeredgewidth": 0.6},
            )
            axes.set_xticks(range(1, len(boxes) + 1), [f"{rho2:g}" for rho2 in boxes])
            axes.set(title=KNOWN_METHODS.get(label, label), xlim=(0.4, len(boxes) + 0.6))
        low, high = grid[0, 0].get_ylim()
        grid[-1, 0].set(xlabel=RHO2, ylim=(max(min(low, 0.3), 0), min(max(high, 0.7), 1)))
        set_label = figure.supylabel if ax is None else ax.set_ylabel
        set_label(f"Mean P(β > 0 | data) over the {subject}", fontsize=9)
        failures = failures[failures["method"].isin(labels)]
        add_note(figure, f"{_threshold_note(scores, failures)} {failure_note(failures, 'are left out')}", ax)
    return figure


def plot_measure(
    result: StudyResult,
    measure: str,
    x: str = "design",
    group: str | None = None,
    *,
    ax: Axes | None = None,
    **where: object,
) -> Figure:
    """Draw one measure against one field of the designs, with a panel for each group and cutoff.

    Args:
        result: Any study.
        measure: The measure's name, as in `result.table()`.
        x: The field along the horizontal axis.
        group: One group of terms. By default, all of them.
        ax: Axes to draw on, if there is one panel.
        **where: Values of the designs' other fields, to choose among them, as in `sets=200`.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such measure, field or group, or `where` does not leave one design for
            each value of `x`.
    """
    table, failures = _chosen(result, x, where, result.table())
    table = measure_rows(table, measure, group)
    cutoffs = sorted(table["cutoff"].dropna().unique()) or [np.nan]
    cells = [(name, cut) for name in table["group"].unique() for cut in cutoffs]
    if len(cells) > MAX_PANELS:
        raise SettingsError(
            f"{measure!r} needs {len(cells)} panels. Choose one group, as in group={cells[-1][0]!r}."
        )
    columns = 2 if len(cells) == 4 else min(len(cells), 3)
    lines = -(-len(cells) // columns)
    with panels(lines, columns, (max(2.6 * columns, 5), 2.4 * lines + 0.9), ax, sharey=True) as (
        figure,
        grid,
    ):
        for axes, (name, cutoff) in zip(grid.flat, cells, strict=False):
            applies = table["cutoff"].isna() | (table["cutoff"] == cutoff)
            draw_curves(axes, table[applies & (table["group"] == name)], x, result.methods)
            axes.set(title=name if np.isnan(cutoff) else f"{name}, cutoff {cutoff:g}", xlabel=x)
        for axes in grid.flat[len(cells) :]:
            axes.remove()
        for axes in grid[:, 0]:
            axes.set_ylabel(MEASURE_TITLES.get(measure, measure))
        add_legend(figure, result.methods, ax)
        add_note(figure, f"{BARS} {failure_note(failures, 'are left out')}", ax)
    return figure


def _chosen(
    result: StudyResult, x: str, where: Mapping[str, object], rows: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    designs, failures = designs_along(result.designs(), x, where), result.failures()
    return rows[rows["design"].isin(designs)], failures[failures["design"].isin(designs)]


def _threshold_note(rows: pd.DataFrame, failures: pd.DataFrame) -> str:
    design, count = rows.iloc[0], (failures["n_ok"] + failures["n_failed"]).max()
    exposures = (
        f"{design['theme1'] + design['theme2']} {'correlated true' if design['correlated'] else 'true'}"
    )
    themes = ", analysed as one theme" if design["wrong_themes"] else ""
    return (
        f"ψ = {design['psi']:g}; {design['sets']:,} pairs; {exposures} and {design['noise']} null exposures"
        f"{themes}; {count:,} data sets each."
    )
