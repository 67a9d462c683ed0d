"""The zip plot of Morris, White and Crowther (2019), which shows why intervals cover as they do."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rrjax.core.checks import choice, number, number_between
from rrjax.errors import SettingsError
from rrjax.plots.simulation.curves import KNOWN_METHODS, designs_where, failure_note, varied_fields
from rrjax.plots.style import COLOURS, add_note, panels
from rrjax.study.results.measures import intervals
from rrjax.study.results.result import StudyResult

COVERS, MISSES = COLOURS[6], COLOURS[4]
MAX_PANELS = 36
MAX_LINES = 2000  # in a panel. Beyond it, intervals are drawn at evenly spaced ranks.


def plot_zip(
    result: StudyResult,
    term: str | None = None,
    *,
    level: float = 0.95,
    zoom: float = 1.0,
    ax: Axes | None = None,
    **where: object,
) -> Figure:
    """Draw every interval for one term, ranked by how far it is from the truth, for each design and method.

    The rank is that of |estimate - truth| over the interval's reach toward the truth, which for a normal
    interval is the rank of |z|. So those that miss are at the top, and the colour changes at the coverage.

    Args:
        result: A study whose truth is coefficients. Methods with no intervals and no `se` are left out.
        term: The term. By default, the first.
        level: The nominal coverage, where a line is drawn. Intervals that are made from `se` have it too.
        zoom: The share of the intervals to show, from the top.
        ax: Axes to draw on, if there is one panel.
        **where: Values of the designs' fields, to choose among them, as in `sets=200`.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such term or design, no method has intervals, or there are too many
            panels.
    """
    level, zoom = number_between("level", level, 0, 1), number("zoom", zoom, 0.001, 1)
    designs = designs_where(result.designs(), where).set_index("design", drop=False)
    rows = result.estimates(designs=designs.index).query("status == 'ok' and truth.notna()")
    terms = list(rows["term"].unique())
    term = next(iter(terms), "") if term is None else choice("term", term, terms)
    by_cell = rows[rows["term"] == term].groupby(["design", "method"])
    cells = {cell: found for cell, each in by_cell if len(found := _ranked(each, level))}
    if not cells:
        raise SettingsError("A zip plot needs true coefficients, and a method that gives intervals or `se`.")
    places = sorted({design for design, _ in cells})
    labels = [label for label in result.methods if any(label == each for _, each in cells)]
    if len(places) * len(labels) > MAX_PANELS:
        raise SettingsError(
            f"The zip plot needs {len(places) * len(labels)} panels, and the limit is {MAX_PANELS}. Choose "
            f"designs by {', '.join(varied_fields(designs)) or 'design'}, as a keyword argument."
        )
    # One truth stays where it is. Several are lined up, by drawing each interval less its truth.
    centred = any(each["truth"].nunique() > 1 for each in cells.values())
    size = (max(2.4 * len(labels), 4.5), 2.1 * len(places) + 0.9)
    with panels(len(places), len(labels), size, ax, sharex="row", sharey=True) as (figure, grid):
        for line, place in zip(grid, places, strict=True):
            settings = ", ".join(
                f"{name} = {designs.at[place, name]}"[:30] for name in varied_fields(designs)
            )
            for axes, label in zip(line, labels, strict=True):
                axes.set_title("\n".join(filter(None, [KNOWN_METHODS.get(label, label), settings])))
                if (place, label) in cells:
                    _draw(axes, cells[place, label], level, zoom, centred)
            line[0].set_ylabel("Centile of |z|")
        for axes in grid[-1]:
            axes.set_xlabel(f"Interval for {term}{', less the truth' * centred}")
        failures = result.failures()
        failed = failure_note(
            failures[failures["design"].isin(places) & failures["method"].isin(labels)], "are left out"
        )
        add_note(
            figure,
            "Blue intervals cover the truth, and orange ones miss. The dashed line is the nominal coverage, "
            f"and the dotted ones bound the true coverage with 95% confidence. {failed}",
            ax,
        )
    return figure


def _ranked(rows: pd.DataFrame, level: float) -> pd.DataFrame:
    """The fits that have an interval, with those that are nearest to the truth first."""
    values = {
        name: rows[name].to_numpy()
        for name in ("estimate", "se", "lower", "upper")
        if rows[name].notna().any()
    }
    if "estimate" not in values or (limits := intervals(values, level)) is None:
        return rows[:0]
    (lower, upper), estimate, truth = limits, values["estimate"], rows["truth"].to_numpy()
    reach = np.where(truth < estimate, estimate - lower, upper - estimate)
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = np.nan_to_num(np.abs((estimate - truth) / reach))
    misses = ~((lower <= truth) & (truth <= upper))
    found = pd.DataFrame(
        {"truth": truth, "lower": lower, "upper": upper, "misses": misses, "distance": distance}
    )
    return found.dropna().sort_values(["misses", "distance"])


def _draw(axes: Axes, ranked: pd.DataFrame, level: float, zoom: float, centred: bool) -> None:
    count, coverage = len(ranked), 1 - ranked["misses"].mean()
    ranks = np.unique(np.linspace(int((1 - zoom) * count), count - 1, MAX_LINES).round().astype(int))
    shown = ranked.iloc[ranks]
    limits = shown[["lower", "upper"]].to_numpy() - centred * shown[["truth"]].to_numpy()
    truth = 0.0 if centred else shown["truth"].iloc[0]
    # An interval with no end runs a little beyond the others.
    finite = np.append(limits[np.isfinite(limits)], truth)
    limits = np.clip(limits, finite.min() - 0.05 * np.ptp(finite), finite.max() + 0.05 * np.ptp(finite))
    colours = np.where(shown["misses"], MISSES, COVERS).tolist()
    axes.hlines(
        100 * (ranks + 0.5) / count,
        limits[:, 0],
        limits[:, 1],
        colors=colours,
        linewidth=np.clip(100 / len(ranks), 0.3, 1.5),
    )
    axes.axvline(truth, color="black", linewidth=0.8)
    axes.axhline(100 * level, color="black", linewidth=0.8, linestyle="--")
    for sign in (-1, 1):
        bound = coverage + sign * 1.96 * np.sqrt(coverage * (1 - coverage) / count)
        axes.axhline(100 * bound, color="#555555", linewidth=0.7, linestyle=":")
    axes.set_ylim(100 * (1 - zoom), 100)
    axes.grid(False)
