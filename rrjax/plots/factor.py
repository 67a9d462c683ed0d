"""Figures for a fitted `PartialFactorRegressor`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from rrjax.core.checks import choice
from rrjax.errors import DataError, SettingsError
from rrjax.factor.inputs import Frame
from rrjax.plots.style import panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

    from rrjax.factor.ridge.regressor import PartialFactorRegressor

BLUE = "#1f5f99"
NAMED_COLUMNS = 30
FACTORS_SHOWN = 4


def plot_cv_surface(
    model: PartialFactorRegressor,
    n_factors: int | None = None,
    response: str | None = None,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Held-out error over the two penalties, for one of the fits that the model averages.

    Args:
        model: A fitted model.
        n_factors: Which fit. By default, that with most factors.
        response: The name of a response. By default, the first.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such fit or response, or cross-validation did not choose the penalties.
    """
    member, index = model.member_index(n_factors), _response_index(model, response)
    where = (member, index)[: model.coef_.ndim]
    tau_f, tau_r, error = (np.asarray(field[where]) for field in model.model_.members.surface)
    if error.size == 1:
        raise SettingsError(f"A fit with penalties={model.penalties!r} has no surface. Use penalties='cv'.")
    relative = np.sqrt(np.maximum(error, 1e-16))
    lowest = np.nanmin(relative)
    highest = np.clip(np.nanmax(relative), 1.05 * lowest, 5 * lowest)

    with panels(1, 1, (6, 4.2), ax) as (figure, ((axes,),)):
        norm, ticks = LogNorm(lowest, highest), np.geomspace(lowest, highest, 5)
        mesh = axes.pcolormesh(np.log10(tau_r), np.log10(tau_f), relative, norm=norm, cmap="viridis_r")
        bar = figure.colorbar(mesh, ax=axes, extend="max", ticks=ticks, format=StrMethodFormatter("{x:.3g}"))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
        bar.set_label("Held-out RMSE / SD of the response")
        chosen = np.log10([model.tau_r_[where], model.tau_f_[where]])
        axes.plot(*chosen, "o", color="white", markeredgecolor="black", label="chosen")
        axes.set_xlabel(r"$\log_{10}\tau_r$ (residuals)", parse_math=True)
        axes.set_ylabel(r"$\log_{10}\tau_f$ (factors)", parse_math=True)
        axes.set_title(
            f"{model.response_names_[index]}, {model.n_factors_[member]} factor(s)", parse_math=False
        )
        axes.legend()
    return figure


def plot_coefficients(
    model: PartialFactorRegressor, response: str | None = None, *, ax: Axes | None = None
) -> Figure:
    """The change in the prediction for one standard deviation of each column, in the columns' order.

    Args:
        model: A fitted model.
        response: The name of a response. By default, the first.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such response.
    """
    table, index = model.coefficients(), _response_index(model, response)
    with panels(1, 1, (7, 3.6), ax) as (figure, ((axes,),)):
        draw_by_column(axes, table.to_numpy()[:, index] * np.asarray(model.model_.x_scale), BLUE)
        name_columns(axes, list(table.index))
        axes.set_ylabel(f"Change in {table.columns[index]} per SD", parse_math=False)
    return figure


def plot_factor_loadings(
    model: PartialFactorRegressor, n_factors: int | None = None, *, ax: Axes | None = None
) -> Figure:
    """The first four factors' loadings, a panel each, for one of the fits that the model averages.

    Args:
        model: A fitted model.
        n_factors: Which fit. By default, that with most factors.
        ax: Axes to draw on, for a fit with one factor.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such fit, or `ax` is given for several panels.
    """
    table = model.loadings(n_factors).iloc[:, :FACTORS_SHOWN]
    with panels(table.shape[1], 1, (7, 1.2 + 1.2 * table.shape[1]), ax, sharex=True) as (figure, grid):
        for number, (axes, loadings) in enumerate(zip(grid[:, 0], table.to_numpy().T, strict=True), 1):
            axes.axhline(0, color="0.6", linewidth=0.8)
            axes.plot(loadings, "o-" if len(table) <= NAMED_COLUMNS else "-", color=BLUE, linewidth=1)
            axes.set_ylabel(f"Factor {number}")
        name_columns(grid[-1, 0], list(table.index))
        figure.align_ylabels(grid[:, 0])
        grid[0, 0].set_title("Loadings of the standardised columns")
    return figure


def plot_predictions(
    model: PartialFactorRegressor,
    X: ArrayLike,
    y: ArrayLike,
    response: str | None = None,
    level: float = 0.9,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Predicted against observed, with prediction intervals.

    Args:
        model: A fitted model.
        X: Rows that the model has not seen.
        y: Their responses: all of them, or the one that is shown.
        response: The name of a response. By default, the first.
        level: The probability of the intervals.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        DataError: If X does not suit the model, or y has no finite value for each row.
        SettingsError: If there is no such response, or `level` is not between 0 and 1.
    """
    bounds, index = model.predict_interval(X, level), _response_index(model, response)
    name, rows = model.response_names_[index], len(bounds[0])
    observed = np.asarray(y[name] if isinstance(y, Frame) and name in y.columns else y, dtype=float)
    if (
        len(observed) != rows
        or observed.size not in (rows, bounds[0].size)
        or not np.isfinite(observed).all()
    ):
        raise DataError(f"y has shape {observed.shape}. Give a finite response for each of the {rows} rows.")
    observed = observed.reshape(rows, -1)[:, index if observed.size > rows else 0]
    lower, upper = (bound.reshape(rows, -1)[:, index] for bound in bounds)
    predicted, covered = (lower + upper) / 2, np.mean((lower <= observed) & (observed <= upper))

    with panels(1, 1, (4.8, 4.8), ax) as (figure, ((axes,),)):
        axes.axline((observed[0], observed[0]), slope=1, color="0.6", linewidth=0.8)
        axes.vlines(observed, lower, upper, color=BLUE, alpha=0.4, label=f"{100 * level:g}% interval")
        axes.plot(observed, predicted, "o", color=BLUE, markersize=3)
        axes.set_xlabel(f"Observed {name}", parse_math=False)
        axes.set_ylabel(f"Predicted {name}", parse_math=False)
        axes.set_title(f"RMSE {np.sqrt(np.mean((predicted - observed) ** 2)):.3g}, {covered:.0%} covered")
        axes.set_aspect("equal", adjustable="datalim")
        axes.legend(frameon=False, loc="upper left")
    return figure


def _response_index(model: PartialFactorRegressor, response: str | None) -> int:
    names = model.response_names_
    return 0 if response is None else names.index(choice("response", response, names))


def draw_by_column(axes: Axes, values: np.ndarray, colour: str) -> None:
    """A stem for each column, as thick as their number allows."""
    axes.vlines(
        range(len(values)), 0, values, color=colour, linewidth=float(np.clip(250 / len(values), 0.6, 8))
    )
    axes.axhline(0, color="0.6", linewidth=0.8)


def name_columns(axes: Axes, names: list[str]) -> None:
    """Label the horizontal axis with the columns' names, or with a few of them if they are many."""
    shown = (
        np.linspace(0, len(names) - 1, len(names) if len(names) <= NAMED_COLUMNS else 7).round().astype(int)
    )
    labels = axes.set_xticks(shown, [names[index] for index in shown], parse_math=False)
    if sum(len(names[index]) for index in shown) > 60:
        for tick in labels:
            tick.label1.set(rotation=45, ha="right", rotation_mode="anchor")
