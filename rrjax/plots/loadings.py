"""The themes that `partial_factor` suggests."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rrjax.errors import SettingsError
from rrjax.matched.results.fit import Fit
from rrjax.matched.results.journal.side_by_side import Labels, side_by_side
from rrjax.matched.results.rotation import leading
from rrjax.plots.forest import FAINT, LETTER_INCHES, ROW_INCHES, STRONG, label_rows, term_rows
from rrjax.plots.style import add_note, panels


def plot_loadings(fit: Fit, *, labels: Labels = None, ax: Axes | None = None) -> Figure:
    """Each factor's loadings on the working scale, with the exposures grouped by any themes.

    Args:
        fit: A fit of `partial_factor`.
        labels: The text to show for exposures and themes.
        ax: Axes to draw on, if there is one factor.

    Returns:
        The figure, with a panel for each factor.

    Raises:
        SettingsError: If the fit has no factors, or `ax` is given for several.
    """
    loadings = fit.loadings()
    if loadings.empty:
        raise SettingsError("The exposures show no common factor, so there are no loadings to plot.")
    rows, factors = term_rows(side_by_side(fit, "unit", labels, False).rows), loadings.shape[1]
    width = LETTER_INCHES * max(map(len, rows.labels)) + 0.3 + max(1.1 * factors, 4.5)
    size, members = (width, 1.2 + ROW_INCHES * len(rows.labels)), leading(loadings).loc[rows.terms]
    with panels(1, factors, size, ax, sharex=True, sharey=True) as (figure, grid):
        label_rows(list(grid[0]), rows)
        for axes, (factor, column) in zip(grid[0], loadings.loc[rows.terms].items(), strict=True):
            axes.barh(rows.places, column, height=0.7, color=np.where(members[factor], STRONG, FAINT))
            axes.axvline(0, color="#333333", linewidth=0.7)
            axes.set_title(str(factor))
            axes.locator_params(axis="x", nbins=3)
            axes.tick_params(axis="x", labelsize=8)
        add_note(figure, "Loadings on the within-set variation. Dark: the suggested theme.", ax)
    return figure
