"""Figures for a fitted `BayesianPartialFactor`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rrjax.plots.style import NotebookFigure

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from rrjax.factor.joint.estimator import BayesianPartialFactor

BLUE, ORANGE = "#1f5f99", "#d9822b"
NAMED_COLUMNS = 30
NAMED_EFFECTS = 6
PANELS = {
    "p_loading": "Loads on a factor",
    "p_via_factor": "Loads on a factor that the response uses",
    "p_direct": "Has a direct effect of its own",
}


def plot_inclusion(model: BayesianPartialFactor) -> Figure:
    """Each column's three inclusion probabilities, in the columns' order. Likely direct effects are named."""
    table = model.summary()
    names, positions = list(table.index), np.arange(len(table))
    figure = _figure(7, 5.6)
    panels = figure.subplots(3, sharex=True)
    for axes, (column, title) in zip(panels, PANELS.items(), strict=True):
        colour = ORANGE if column == "p_direct" else BLUE
        axes.vlines(
            positions, 0, table[column], color=colour, linewidth=float(np.clip(280 / len(names), 0.6, 9))
        )
        axes.set_title(title, loc="left", fontsize="medium")
        _probability_axis(axes)
    figure.supylabel("Posterior probability", fontsize="medium")

    few = len(names) <= NAMED_COLUMNS
    shown = positions if few else np.linspace(0, len(names) - 1, 7).round().astype(int)
    labels = [names[index] for index in shown]
    panels[-1].set_xticks(shown, labels, parse_math=False, rotation=45, ha="right", rotation_mode="anchor")
    direct = table["p_direct"].to_numpy()
    likely = [index for index in np.argsort(-direct, kind="stable") if direct[index] >= 0.5]
    if not few and len(likely) <= NAMED_EFFECTS:
        for row, index in enumerate(sorted(likely)):
            right = index > 0.8 * len(names)
            panels[-1].annotate(
                names[index],
                (index, direct[index]),
                (-4 if right else 4, -11 * (row % 3)),
                textcoords="offset points",
                ha="right" if right else "left",
                va="top",
                fontsize="small",
                parse_math=False,
            )
    return figure


def plot_factors_used(model: BayesianPartialFactor) -> Figure:
    """The posterior of the number of factors that the response uses, with and without direct effects."""
    table = model.factors_used()
    figure = _figure(5, 3.4)
    axes = figure.subplots()
    axes.bar(table.index, table["pure"], color=BLUE, label="Factors alone")
    axes.bar(
        table.index, table["with_direct"], bottom=table["pure"], color=ORANGE, label="With direct effects"
    )
    axes.set(xticks=table.index, xlabel="Factors that the response uses", ylabel="Posterior probability")
    _probability_axis(axes)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def plot_slab_sensitivity(table: pd.DataFrame) -> Figure:
    """Pr(Lambda = 0 | data) against the slab's variance, from `BayesianPartialFactor.slab_sensitivity`."""
    figure = _figure(5, 3.4)
    axes = figure.subplots()
    axes.semilogx(table["p_pure_factor"].sort_index(), "o-", color=BLUE, clip_on=False, label="Posterior")
    axes.axhline(0.5, color="0.5", linestyle="--", linewidth=1, label="Prior")
    axes.set(xlabel="Slab variance of the direct effects", ylabel="Probability of no direct effect")
    _probability_axis(axes)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _figure(width: float, height: float) -> Figure:
    return NotebookFigure(figsize=(width, height), dpi=150, layout="constrained")


def _probability_axis(axes: Axes) -> None:
    axes.set(ylim=(0, 1.02), yticks=[0, 0.5, 1])
    axes.spines[["top", "right"]].set_visible(False)
