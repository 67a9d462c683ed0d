"""The table of a scan, as a forest or a volcano plot."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rrjax.core.checks import number_between, whole_number
from rrjax.core.text import counted
from rrjax.errors import SettingsError
from rrjax.matched.results.journal.odds_ratios import ratio_text
from rrjax.matched.results.journal.side_by_side import Labels
from rrjax.plots import forest
from rrjax.plots.style import add_note, odds_ratio_ticks, panels

UNITS = {"unit": "per unit", "sd": "per SD", "iqr": "per IQR", "increment": "per increment"}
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
    tests, names = _by_exposure(table), dict(labels or {})
    shown = tests.nsmallest(top, "p") if len(tests) > whole_number("top", top, 1) else tests
    if "quantile" in table.index.names:
        chosen = table.loc[shown.index]
        groups = chosen.reset_index()[["exposure", "quantile", "from", "to"]].to_numpy()
        heading = [
            f"{names.get(name, name)} (trend {_q_text(tests.at[name, 'q_value'])})" for name, *_ in groups
        ]
        name = [f"Q{group}: {low:.3g} to {high:.3g}" for _, group, low, high in groups]
        endings, units = [""] * len(chosen), "against the lowest group of each exposure"
    else:
        by_theme = np.argsort(pd.factorize(shown["theme"])[0], kind="stable")
        chosen = shown.iloc[by_theme]
        themed = chosen["theme"].any()
        heading = [names.get(theme, theme) or ("no theme" if themed else "") for theme in chosen["theme"]]
        name = [names.get(each, each) for each in chosen.index]
        endings, units = [f", {_q_text(q)}" for q in chosen["q_value"]], _units(table)
    rows = forest.term_rows(pd.DataFrame({"heading": heading, "name": name, "per": ""}))
    width = forest.LETTER_INCHES * max(map(len, rows.labels)) + 5.6
    with panels(1, 1, (width, 1.1 + forest.ROW_INCHES * len(rows.labels)), ax) as (figure, grid):
        forest.label_rows([grid[0, 0]], rows)
        forest.draw_intervals(grid[0, 0], chosen, rows.places, forest.reach_of([chosen]), ticks=2)
        texts = [
            _figures(row) + end * (row.status == "ok")
            for row, end in zip(chosen.itertuples(), endings, strict=True)
        ]
        forest.write_beside(grid[0, 0], texts, rows.places)
        part = f"The {len(shown)} smallest p-values of {len(tests):,}. " if len(shown) < len(tests) else ""
        level = f"{100 * table.attrs['level']:g}% " if "level" in table.attrs else ""
        add_note(
            figure, f"{part}Odds ratios {units}, a model each. Filled: the {level}interval excludes 1.", ax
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
    everything, by_quantile = _by_exposure(table), "quantile" in table.index.names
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
            "Odds ratio" + (", highest group against lowest" if by_quantile else f" {_units(table)}")
        )
        axes.set_ylabel("\N{MINUS SIGN}log10 p" + " for trend" * by_quantile)
        note = f"Above the line: {found.sum():,} of {counted(len(tests), 'exposure')}, at a false discovery rate of {100 * fdr:g}%."
        failed = len(everything) - len(tests)
        add_note(figure, note + f" {failed:,} more had no estimate." * (failed > 0), ax)
        points = list(zip(tests.index[found], x[found], y[found], strict=True))[
            : whole_number("named", named)
        ]
        _name_points(axes, [(dict(labels or {}).get(name, name), *place) for name, *place in points])
    return figure


def _by_exposure(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each exposure, its highest group's if there are groups, with the p-value tested as `p`."""
    if not isinstance(table, pd.DataFrame) or "q_value" not in table or table.index.names[0] != "exposure":
        raise SettingsError("Give the table that scan returns, indexed by exposure.")
    if table["estimate"].isna().all():
        raise SettingsError("No exposure has an estimate to draw. The table's `reason` says why.")
    names = table.index.get_level_values(0)
    rows = table.set_axis(names)[~names.duplicated(keep="last")]
    return rows.assign(p=rows["p_trend" if "p_trend" in rows else "p_value"], theme=rows["theme"].fillna(""))


def _units(table: pd.DataFrame) -> str:
    units = UNITS[table.attrs.get("per", "increment" if "per" in table else "unit")]
    return units + " (or level, if binary)" * (units in ("per SD", "per IQR") and (table["per"] == 1).any())


def _q_text(q: float) -> str:
    return "untested" if np.isnan(q) else "q < 0.001" if q < 0.001 else f"q = {q:.2g}"


def _figures(row: tuple) -> str:
    status, *limits = (getattr(row, name) for name in ("status", "estimate", "lower", "upper"))
    if status != "ok":
        return status.replace("_", " ")
    return "reference" if limits[0] == 0 and np.isnan(limits[1]) else ratio_text(*limits)


def _name_points(axes: Axes, points: list[tuple[str, float, float]]) -> None:
    """Write each name on the side of its point where it fits and overlaps none before it."""
    axes.figure.figure.draw_without_rendering()
    taken: list = []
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
