"""A dose-response curve with its band, over the distribution of the column."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from rrjax.matched.analyses.dose_response import against_text, dose_response, observed_values
from rrjax.matched.results import reports
from rrjax.matched.results.fit import Fit
from rrjax.plots.forest import STRONG
from rrjax.plots.style import add_note, odds_ratio_ticks, panels

FEWEST_FOR_A_LINE = 9  # fewer values are drawn as points with bars
BINS, HISTOGRAM_SHARE = 40, 0.14


def plot_dose_response(
    fit: Fit,
    column: Hashable,
    *,
    values: ArrayLike | None = None,
    reference: float | None = None,
    at: Mapping[str, object] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the curve of `dose_response` with its band, over the column's histogram.

    Args:
        fit: A Bayesian fit, or one with Wald intervals.
        column: A column of numbers, which may enter through a spline, powers or any other terms.
        values: Where to evaluate the curve, in the column's own units. By default, its distinct values if
            there are at most 101, or else 101 from its 1st to its 99th percentile; and the reference.
        reference: Where the odds ratio is 1. By default, the column's median in the analysed rows.
        at: The values of the columns that it interacts with. By default, their medians or commonest levels.
        label: The text under the axis, if not the column's name.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        RrjaxError: As `dose_response` does.
    """
    curve = dose_response(fit, column, values=values, reference=reference, at=at).dropna(subset="estimate")
    curve = curve.sort_index()
    x, (estimate, lower, upper) = curve.index.to_numpy(), curve[["estimate", "lower", "upper"]].to_numpy().T
    with panels(1, 1, (5.4, 3.8), ax) as (figure, grid):
        axes, kind = grid[0, 0], fit.codebook.kind
        axes.axhline(0, color="#333333", linewidth=0.7)
        if len(x) < FEWEST_FOR_A_LINE:
            axes.vlines(x, lower, upper, STRONG, linewidth=1.2)
            axes.plot(x, estimate, "o", color=STRONG, markersize=4)
        else:
            axes.fill_between(x, lower, upper, color=STRONG, alpha=0.18, linewidth=0)
            axes.plot(x, estimate, color=STRONG, linewidth=1.6)
        axes.plot(curve.attrs["reference"], 0, "o", color=STRONG, markerfacecolor="white", markersize=5)

        low, high = np.nanmin([*lower, *estimate, 0]), np.nanmax([*upper, *estimate, 0])
        span = high - low or 1.0
        floor = low - (HISTOGRAM_SHARE + 0.04) * span
        observed = observed_values(fit.first_copy, column)
        places, people = np.unique(observed[(x[0] <= observed) & (observed <= x[-1])], return_counts=True)
        width = np.ptp(x) / BINS
        if len(places) > 2 * BINS:
            people, edges = np.histogram(observed, BINS, (x[0], x[-1]))
            places = edges[:-1] + width / 2
        elif len(places) > 1:
            width = min(width, np.diff(places).min())
        heights = HISTOGRAM_SHARE * span * people / people.max(initial=1)
        axes.bar(places, heights, 0.9 * width, floor, color="#c8ccd1", linewidth=0)
        axes.set(
            ylim=(floor, high + 0.04 * span), xlabel=label or str(column), ylabel=kind.ratio.capitalize()
        )
        odds_ratio_ticks(axes.yaxis, low, high)

        band = f"pointwise {reports.intervals(fit.codebook, fit.method)} intervals"
        add_note(figure, f"{kind.ratios} {against_text(curve)}, with {band}. Grey: the analysed values.", ax)
    return figure
