"""Rank histograms from simulation-based calibration."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binom

from rrjax.errors import SettingsError
from rrjax.plots.style import add_note, panels
from rrjax.study.calibration import Calibration

MAX_PANELS = 24
FLAGGED = 0.01


def plot_calibration(
    calibration: Calibration, quantities: Sequence[str] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Draw a histogram of each quantity's ranks, over the band that holds 99% of a correct method's bars.

    A U shape means too narrow a posterior, a hump too wide a one, and a slope a bias.

    Args:
        calibration: From `calibrate`.
        quantities: The names of those to draw. By default all of them, or the 24 least uniform.
        ax: Axes to draw on, if there is one quantity.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such quantity.
    """
    counts, p_values = calibration.counts(), calibration.table()["p_adjusted"]
    names = list(
        p_values.index[p_values.rank(method="first") <= MAX_PANELS] if quantities is None else quantities
    )
    if not names or any(name not in counts.index for name in names):
        raise SettingsError(f"quantities must list some of {', '.join(counts.index)}, not {quantities!r}.")
    fits, bins = len(calibration.ranks), counts.shape[1]
    columns = min(len(names), 4)
    lines = math.ceil(len(names) / columns)
    with panels(lines, columns, (max(1.75 * columns, 4), 1.5 * lines + 0.9), ax, sharey=True) as (
        figure,
        grid,
    ):
        for axes, name in zip(grid.flat, names, strict=False):
            colour = "#D55E00" if p_values[name] < FLAGGED else "#0072B2"
            axes.axhspan(*binom.interval(0.99, fits, 1 / bins), color="#dddddd", linewidth=0)
            axes.stairs(counts.loc[name], np.linspace(0, 1, bins + 1), fill=True, color=colour, alpha=0.55)
            p_value = "p < 0.001" if p_values[name] < 0.001 else f"p = {p_values[name]:.2g}"
            axes.set(xlim=(0, 1), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"])
            axes.set_title(f"{name}, {p_value}", fontsize=8)
            axes.grid(False)
        for axes in grid.flat[len(names) :]:
            axes.remove()
        for axes in grid[:, 0]:
            axes.set_ylabel("Data sets")
        if ax is None:
            figure.suptitle(f"Ranks of the true values: {calibration.method}", fontsize=10)
        add_note(
            figure,
            f"{fits:,} data sets were fitted and {calibration.n_failed:,} failed. The band holds 99% of "
            "bars under uniformity; p-values are Bonferroni-adjusted.",
            ax,
        )
    return figure
