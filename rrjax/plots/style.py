"""What every figure shares: its axes, colours and small print."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rrjax.errors import SettingsError

Sharing = bool | Literal["row", "col"]

# Okabe and Ito's colours, which differ for the colour-blind too.
COLOURS = ("#000000", "#E69F00", "#009E73", "#0072B2", "#D55E00", "#CC79A7", "#56B4E9", "#999999")

SETTINGS: dict = {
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


def odds_ratio_ticks(axis: Axis, low: float, high: float) -> None:
    """Mark round odds ratios on an axis of log odds that runs from `low` to `high`."""
    decades = np.clip(np.array([low, high]) / np.log(10), -300, 300)
    if np.ptp(decades) < 0.6:
        ratios = np.array(MaxNLocator(6).tick_values(*10**decades)).round(12)
    elif np.ptp(decades) < 2.7:
        steps = [1, 1.5, 2, 3, 5, 7] if np.ptp(decades) < 1 else [1, 2, 5]
        ratios = np.outer(10.0 ** np.arange(-3, 4), steps).ravel()
    else:
        ratios = 10.0 ** np.clip(MaxNLocator(6, integer=True).tick_values(*decades), -300, 300)
    ratios = ratios[(10 ** decades[0] <= ratios) & (ratios <= 10 ** decades[1])]
    axis.set_ticks(np.log(ratios), [f"{ratio:.8g}" for ratio in ratios])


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
