"""Figures for a fitted `BayesianPartialFactor`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rrjax.plots.spectrum import BLUE, NAMED_COLUMNS, draw_by_column, name_columns
from rrjax.plots.style import panels

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from rrjax.factor.joint.estimator import BayesianPartialFactor

ORANGE = "#d9822b"
NAMED_EFFECTS = 6
PANELS = {
    "p_loading": "Loads on a factor",
    "p_via_factor": "Loads on a factor that the response uses",
    "p_direct": "Has a direct effect of its own",
}


def plot_inclusion(model: BayesianPartialFactor) -> Figure:
    """Each column's three inclusion probabilities, a panel each. Likely direct effects are named.

    Args:
        model: A fitted model.

    Returns:
        The figure.
    """
    table = model.summary()
    names, direct = list(table.index), table["p_direct"].to_numpy()
    likely = np.flatnonzero(direct >= 0.5)
    with panels(3, 1, (7, 5.6), sharex=True) as (figure, grid):
        for axes, (column, title) in zip(grid[:, 0], PANELS.items(), strict=True):
            draw_by_column(axes, table[column].to_numpy(), ORANGE if column == "p_direct" else BLUE)
            axes.set_title(title, loc="left", fontsize="medium")
            _probability_axis(axes)
        figure.supylabel("Posterior probability", fontsize="medium")
        name_columns(axes, names)
        if len(names) > NAMED_COLUMNS and len(likely) <= NAMED_EFFECTS:
            for row, index in enumerate(likely):
                side, shift = ("right", -4) if index > 0.8 * len(names) else ("left", 4)
                place = {"xytext": (shift, -11 * (row % 3)), "textcoords": "offset points", "ha": side}
                axes.annotate(names[index], (index, direct[index]), va="top", fontsize="small", **place)
    return figure


def plot_factors_used(model: BayesianPartialFactor, *, ax: Axes | None = None) -> Figure:
    """The posterior of the number of factors that the response uses, with and without direct effects.

    Args:
        model: A fitted model.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.
    """
    table = model.factors_used()
    with panels(1, 1, (5, 3.4), ax) as (figure, ((axes,),)):
        axes.bar(table.index, table["pure"], color=BLUE, label="Factors alone")
        axes.bar(
            table.index, table["with_direct"], bottom=table["pure"], color=ORANGE, label="With direct effects"
        )
        axes.set(xticks=table.index, xlabel="Factors that the response uses", ylabel="Posterior probability")
        _probability_axis(axes)
        _legend_above(axes)
    return figure


def plot_slab_sensitivity(table: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Pr(Lambda = 0 | data) against the slab's variance.

    Args:
        table: The result of `BayesianPartialFactor.slab_sensitivity`.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.
    """
    with panels(1, 1, (5, 3.4), ax) as (figure, ((axes,),)):
        axes.semilogx(table["p_pure_factor"].sort_index(), "o-", color=BLUE, clip_on=False, label="Posterior")
        axes.axhline(0.5, color="0.5", linestyle="--", linewidth=1, label="Prior")
        axes.set_xticks(table.index, [f"{variance:g}" for variance in table.index])
        axes.minorticks_off()
        axes.set(xlabel="Slab variance of the direct effects", ylabel="Probability of no direct effect")
        _probability_axis(axes)
        _legend_above(axes)
    return figure


def _probability_axis(axes: Axes) -> None:
    axes.set(ylim=(0, 1.02), yticks=[0, 0.5, 1])


def _legend_above(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
