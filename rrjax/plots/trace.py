"""Trace plots of a Bayesian fit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from rrjax.core.text import suggestion
from rrjax.errors import SettingsError
from rrjax.matched.data.columns import as_names
from rrjax.matched.results.fit import Fit
from rrjax.plots.style import COLOURS, add_note, panels

DEFAULT_TERMS, MOST_PANELS, CHAINS_TRACED = 5, 60, 4


def plot_trace(fit: Fit, names: str | Sequence[str] | None = None) -> Figure:
    """Draws against iteration, each beside the distribution of every chain.

    Args:
        fit: A Bayesian fit.
        names: Terms, themes as "gamma[NAME]", or the prior's scales such as "sigma". By default the five
            terms with the smallest effective sample size, and the scales.

    Returns:
        The figure, with two panels for each name.

    Raises:
        SettingsError: If the fit has no such draws, or there are over 60 names.
    """
    data = fit.codebook
    series = dict(zip(data.terms, np.moveaxis(fit.draws("coefficients"), 2, 0), strict=True))
    if "gamma" in fit.draw_names:
        gamma = np.moveaxis(fit.draws("gamma"), 2, 0)
        series |= {f"gamma[{theme}]": draws for theme, draws in zip(data.themes.names, gamma, strict=False)}
    scales = {name: draws for name in fit.draw_names if (draws := fit.draws(name)).ndim == 2}
    scales = {f"{name} (prior)" if name in series else name: draws for name, draws in scales.items()}
    series |= scales
    summary = fit.summary()
    if names is None:
        names = [*summary["ess"].nsmallest(DEFAULT_TERMS).index, *scales]
    names = [str(name) for name in as_names(names)]
    if unknown := [name for name in names if name not in series]:
        raise SettingsError(f"This fit has no draws of {unknown[0]!r}. {suggestion(unknown[0], series)}")
    if not 0 < len(names) <= MOST_PANELS:
        raise SettingsError(f"Choose from 1 to {MOST_PANELS} quantities to trace, not {len(names)}.")

    size = (7.5, 0.6 + 1.15 * len(names))
    with panels(len(names), 2, size, sharey="row", width_ratios=[5, 1]) as (figure, grid):
        for (trace, density), name in zip(grid, names, strict=True):
            draws = series[name]
            for chain, colour in zip(draws, COLOURS[1 : 1 + CHAINS_TRACED], strict=False):
                trace.plot(chain, color=colour, linewidth=0.5, alpha=0.85)
            edges = np.linspace(np.quantile(draws, 0.001), np.quantile(draws, 0.999), 17)
            for chain in draws:
                counts = np.histogram(chain, edges)[0]
                density.plot(counts, (edges[1:] + edges[:-1]) / 2, color="#555555", linewidth=0.5, alpha=0.5)
            trace.set_title(name, loc="left")
            if name in summary.index:
                ess, rhat = summary.loc[name, ["ess", "rhat"]]
                trace.set_title(f"ESS {ess:,.0f}, R-hat {rhat:.3f}", loc="right", fontsize=8, color="#555555")
            trace.margins(x=0)
            density.set_axis_off()
        grid[-1, 0].set_xlabel("Draw")
        add_note(
            figure,
            f"Left: {min(CHAINS_TRACED, len(draws))} chains. Right: the distribution in each of all "
            f"{len(draws)}.",
        )
    return figure
