"""The nested-loop plot of Rücker and Schwarzer (2014): one measure over every design of a factorial study."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rrjax.core.text import listed
from rrjax.errors import SettingsError
from rrjax.plots.simulation.curves import (
    MEASURE_TITLES,
    add_legend,
    designs_where,
    failure_note,
    measure_rows,
    method_style,
    varied_fields,
)
from rrjax.plots.style import add_note, panels
from rrjax.study.results.result import StudyResult

TARGETS = {
    **dict.fromkeys(["bias", "relative_bias", "model_se_relative_error", "relative_precision"], 0.0),
    **dict.fromkeys(["coverage", "bias_eliminated_coverage"], 0.95),
    "false_positive_rate": 0.05,
}
BAND = 0.16  # the height of each field's staircase with its name, as a share of the curves'


def plot_nested_loop(
    result: StudyResult,
    measure: str,
    group: str | None = None,
    *,
    order: Sequence[str] = (),
    cutoff: float | None = None,
    ax: Axes | None = None,
    **where: object,
) -> Figure:
    """Draw a measure as a step for each design, above staircases that show the designs' fields.

    Args:
        result: A study of several designs.
        measure: The measure's name, as in `result.table()`.
        group: The group of terms. By default "all", or the measure's only group.
        order: Fields for the outer loops, from the outermost. The rest follow in the designs' own order.
        cutoff: The cutoff, for a measure that is taken at several.
        ax: Axes to draw on.
        **where: Values of the designs' fields, to choose among them, as in `sets=200`.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such measure, group, cutoff or field, or one must be chosen.
    """
    order = [order] if isinstance(order, str) else list(order)
    designs = designs_where(result.designs(), where, *order)
    table = result.table()
    rows = measure_rows(table[table["design"].isin(designs["design"])], measure, group)
    rows = _one_curve_each(rows, cutoff)
    varied = varied_fields(designs)
    levels = {name: _levels(designs[name]) for name in dict.fromkeys([*order, *varied])}
    # A field that changes seldom in the study is an outer loop.
    inner = sorted(
        set(varied) - set(order), key=lambda name: (np.count_nonzero(np.diff(levels[name][0])), name)
    )
    fields = [*order, *inner]
    along = np.lexsort([designs["design"], *(levels[name][0] for name in reversed(fields))])
    places, edges = designs["design"].to_numpy()[along], np.arange(len(along) + 1)
    labels = [label for label in result.methods if (rows["method"] == label).any()]
    with panels(1, 1, (7.5, 3.6 + 0.45 * len(fields)), ax) as (figure, [[axes]]):
        if measure in TARGETS:
            axes.axhline(TARGETS[measure], color="#777777", linewidth=0.8, linestyle=":")
        for label in labels:
            own, style = (
                rows[rows["method"] == label].set_index("design").reindex(places),
                method_style(label, labels),
            )
            value, reach = own["value"].to_numpy(float), 1.96 * own["mcse"].to_numpy(float)
            axes.plot(edges, [*value, value[-1]], drawstyle="steps-post", **style | {"marker": ""})
            axes.plot(edges[:-1] + 0.5, value, **style | {"linestyle": "", "markersize": 3})
            axes.bar(edges[:-1], 2 * reach, 1, value - reach, align="edge", color=style["color"], alpha=0.15)
        axes.use_sticky_edges = False
        axes.autoscale_view()
        low, high = axes.get_ylim()
        ticks, band = [tick for tick in axes.get_yticks() if low <= tick <= high], BAND * (high - low)
        for row, name in enumerate(fields, 1):
            codes, values = levels[name]
            heights = low - band * (row - 0.45 * codes[along] / max(len(values) - 1, 1))
            axes.stairs(heights, edges, baseline=None, color="#555555", linewidth=0.9)
            axes.text(0.05, low - band * (row - 0.55), f"{name}: {', '.join(values)}"[:100], fontsize=7.5)
        axes.set(xlim=(0, len(along)), xticks=[], yticks=ticks, ylim=(low - band * (len(fields) + 0.1), high))
        axes.set(xlabel=f"{len(along):,} designs", title=rows["group"].iloc[0])
        axes.set_ylabel(MEASURE_TITLES.get(measure, measure))
        add_legend(figure, labels, ax)
        failures = result.failures()
        failed = failure_note(failures[failures["design"].isin(places)], "are left out")
        add_note(figure, f"Bands are 95% Monte Carlo intervals. {failed}", ax)
    return figure


def _one_curve_each(rows: pd.DataFrame, cutoff: float | None) -> pd.DataFrame:
    rows = rows[rows["group"] == "all"] if (rows["group"] == "all").any() else rows
    if rows["group"].nunique() > 1:
        raise SettingsError(f"Choose a `group` from {listed(rows['group'].unique())}.")
    cutoffs = rows["cutoff"].dropna().unique()
    if cutoff not in cutoffs and (cutoff is not None or len(cutoffs) > 1):
        raise SettingsError(
            f"Choose a `cutoff` from those that the measure has: {listed(cutoffs) or 'none'}."
        )
    return rows if cutoff is None else rows[rows["cutoff"].isna() | (rows["cutoff"] == cutoff)]


def _levels(field: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each design's level of a field, and the levels' names. Numbers are sorted, and text is not."""
    codes, values = pd.factorize(field, sort=field.dtype.kind in "iufb", use_na_sentinel=False)
    return codes, [f"{value:,g}" if isinstance(value, float) else str(value) for value in values]
