"""What every figure shares: its axes, colours and small print."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rrjax.errors import SettingsError

if TYPE_CHECKING:
    import pandas as pd

Sharing = bool | Literal["row", "col"]

# Okabe and Ito's colours, each with its own marker, so that lines differ in grey print too.
COLOURS = ("#000000", "#E69F00", "#009E73", "#0072B2", "#D55E00", "#CC79A7", "#56B4E9", "#999999")
MARKERS = "os^DvPX*h"
KNOWN_METHODS = {
    "full": "Full MLE",
    "reduced": "Reduced MLE",
    "two_stage": "Two-stage lasso",
    "lasso": "Bayesian lasso",
    "ridge": "Bayesian ridge",
}
MEASURE_TITLES = {
    "bias": "Bias",
    "empirical_se": "Empirical standard error",
    "model_se": "Model standard error",
    "mse": "Mean squared error",
    "coverage": "Coverage",
    "width": "Interval width",
    "power": "Power",
    "false_positive_rate": "False-positive rate",
    "fdr": "False discovery rate",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}
SETTINGS: Any = {
    "text.parse_math": False,  # labels are the user's text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
}


class NotebookFigure(Figure):
    """Shows in a notebook without pyplot, which would also keep every figure alive."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


@contextmanager
def panels(
    rows: int,
    columns: int,
    size: tuple[float, float],
    ax: Axes | None = None,
    *,
    sharex: Sharing = False,
    sharey: Sharing = False,
    width_ratios: Sequence[float] | None = None,
) -> Iterator[tuple[Figure, np.ndarray]]:
    """Where every plot gets its figure and axes. The package's style holds while they are drawn.

    Args:
        rows: The number of rows of panels.
        columns: The number of columns.
        size: The width and height of a new figure, in inches.
        ax: The user's own axes, to draw a plot of one panel on.
        sharex: As in `Figure.subplots`, like `sharey` and `width_ratios`.

    Yields:
        The figure, and its axes as an array of shape (rows, columns).

    Raises:
        SettingsError: If `ax` is not Matplotlib axes, or the plot has several panels.
    """
    if ax is not None and not isinstance(ax, Axes):
        raise SettingsError(f"ax must be one Matplotlib Axes, not a {type(ax).__name__}.")
    if ax is not None and rows * columns > 1:
        raise SettingsError(f"This figure has {rows * columns} panels, and ax holds one. Leave ax out.")
    with mpl.rc_context(SETTINGS):
        if ax is None:
            figure = NotebookFigure(figsize=size, dpi=150, layout="constrained")
            grid = figure.subplots(
                rows, columns, squeeze=False, sharex=sharex, sharey=sharey, width_ratios=width_ratios
            )
            yield figure, grid
        else:
            yield ax.figure.figure, np.array([[ax]])  # the whole figure, if ax is in a subfigure


def method_style(label: str, labels: Sequence[str]) -> dict[str, Any]:
    """The paper's methods look the same in every figure."""
    free = [
        place for place in range(len(labels) + 5) if place >= 5 or list(KNOWN_METHODS)[place] not in labels
    ]
    others = [each for each in labels if each not in KNOWN_METHODS]
    place = list(KNOWN_METHODS).index(label) if label in KNOWN_METHODS else free[others.index(label)]
    return {
        "color": COLOURS[place % len(COLOURS)],
        "marker": MARKERS[place % len(MARKERS)],
        "linestyle": "--" if label in ("full", "reduced") else "-",
        "linewidth": 1.2,
        "markersize": 4,
    }


def draw_curves(axes: Axes, rows: pd.DataFrame, x: str, labels: Sequence[str]) -> None:
    """Each method's `value` against `x`, with a 95% Monte Carlo interval."""
    numeric = rows[x].dtype.kind in "iuf"
    for label, own in rows.groupby("method", sort=False):
        curve = own.sort_values(x) if numeric else own
        places = curve[x] if numeric else curve[x].astype(str)
        axes.errorbar(
            places, curve["value"], 1.96 * curve["mcse"], elinewidth=0.7, **method_style(label, labels)
        )
    if numeric and rows[x].nunique() <= 6:
        ticks = sorted(rows[x].unique())
        axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])


def add_legend(figure: Figure, labels: Sequence[str]) -> None:
    handles = [Line2D([], [], **method_style(label, labels)) for label in labels]
    names = [KNOWN_METHODS.get(label, label) for label in labels]
    columns = max(int(figure.get_figwidth() / (0.45 + 0.06 * max(map(len, names)))), 1)
    figure.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False, columnspacing=1.2)


def add_note(figure: Figure, text: str, ax: Axes | None = None) -> None:
    """Write small print under the figure, or under `ax` if the figure is the user's."""
    inches = figure.get_figwidth() if ax is None else ax.bbox.width / figure.dpi
    # Matplotlib's own wrapping reads dollar signs as mathematics, whatever it is told.
    note = "\n".join(textwrap.fill(line, max(int(17.5 * inches), 20)) for line in text.splitlines())
    if ax is None:
        figure.supxlabel(note, fontsize=7.5, color="#555555")
    else:
        below = ("axes fraction", ax.xaxis.label)
        ax.annotate(note, (0.5, 0), (0, -4), below, "offset points", ha="center", va="top", fontsize=7.5)


def failure_note(failures: pd.DataFrame, treatment: str) -> str:
    """`failures` is part of `StudyResult.failures()`."""
    totals = failures.groupby("method", sort=False)[["n_ok", "n_failed"]].sum()
    parts = [
        f"{KNOWN_METHODS.get(label, label)} {failed:,} of {fitted + failed:,}"
        for label, fitted, failed in totals.itertuples()
        if failed
    ]
    return f"Failed fits {treatment}: {'; '.join(parts)}." if parts else "No fit failed."


def designs_along(designs: pd.DataFrame, x: str, where: dict[str, Any]) -> pd.Series:
    """The designs that match `where`, which must leave one for each value of `x`."""
    for name in (x, *where):
        if name not in designs:
            raise SettingsError(
                f"The designs have no field {name!r}. They have {', '.join(designs.columns)}."
            )
    for name, value in where.items():
        if not (designs[name] == value).any():
            raise SettingsError(
                f"No design has {name}={value!r}. Choose from {designs[name].unique().tolist()}."
            )
        designs = designs[designs[name] == value]
    if designs[x].duplicated().any():
        others = [name for name in designs.columns[1:] if name != x and designs[name].nunique() > 1]
        raise SettingsError(
            f"Several designs have the same {x}. Choose among them by {', '.join(others) or 'design'}, as a "
            "keyword argument."
        )
    return designs["design"]
