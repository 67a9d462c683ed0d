"""The outlier map of a fitted `PartialFactorRegressor`."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from rrjax.plots.factor import Model, final_step
from rrjax.plots.spectrum import BLUE
from rrjax.plots.style import COLOURS, panels

ROWS_NAMED = 10


def plot_outliers(model: Model, X: ArrayLike | None = None, *, ax: Axes | None = None) -> Figure:
    """Each row's Q residual against its Hotelling's T², with their limits. The worst rows are named.

    A row to the right is an extreme sample of a known kind. A row above has a shape that the model has not
    seen. A row inside both limits can still be outside by its leverage, or by being blank.

    Args:
        model: A fitted model, or a pipeline that ends in one.
        X: New rows. By default the training rows, each with its fold held out.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        DataError: If X does not suit the model.
        StoreError: If the model's file lacks what `diagnose` needs.
    """
    final = final_step(model)
    table, limits = final.model.diagnose(None if X is None else final.rows(X)), final.model.limits_
    with panels(1, 1, (5.6, 4.4), ax) as (figure, ((axes,),)):
        for outside, name, style in [
            (False, "inside", {"color": BLUE}),
            (True, "outside", {"color": COLOURS[4]}),
        ]:
            rows = table[table["outside"] == outside]
            marker = "^" if outside else "o"
            axes.plot(rows["t2"], rows["q"], marker, markersize=4, label=f"{name} ({len(rows):,})", **style)
        axes.axvline(limits["t2"], color="0.4", linestyle="--", linewidth=0.9, label="limits")
        axes.axhline(limits["q"], color="0.4", linestyle="--", linewidth=0.9)
        flagged = table[table["outside"]]
        excess = (flagged[limits.index] / limits).max(axis=1).to_numpy()
        for label, t2, q in flagged.iloc[np.argsort(-excess)[:ROWS_NAMED]][["t2", "q"]].itertuples():
            axes.annotate(str(label), (t2, q), (4, 3), textcoords="offset points", fontsize=7.5)
        axes.set(xscale="log", yscale="log", xlabel="Hotelling's T²", ylabel="Q residual")
        for axis in axes.xaxis, axes.yaxis:  # the default labels are mathematics, which is turned off
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        axes.margins(0.1)
        axes.grid(False)
        axes.set_title("Training rows, each held out" if X is None else "New rows")
        axes.legend(frameon=False)
    return figure
