"""Figures for a fitted `PartialFactorRegressor`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from rrjax.errors import DataError, SettingsError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from rrjax.factor.ridge.regressor import PartialFactorRegressor

BLUE = "#1f5f99"
NAMED_COLUMNS = 30
FACTORS_SHOWN = 4


def plot_cv_surface(
    model: PartialFactorRegressor, n_factors: int | None = None, response: str | None = None
) -> Figure:
    """Held-out error over the two penalties, for one of the fits: by default that with most factors."""
    member, index = model.member_index(n_factors), _response_index(model, response)
    where = (member, index)[: model.coef_.ndim]
    tau_f, tau_r, error = (np.asarray(field[where]) for field in model.model_.members.surface)
    if error.size == 1:
        raise SettingsError(f"A fit with penalties={model.penalties!r} has no surface. Use penalties='cv'.")
    relative = np.sqrt(np.maximum(error, 1e-16))

    figure = _figure(6, 4.2)
    axes = figure.subplots()
    lowest = np.nanmin(relative)
    norm = LogNorm(lowest, np.clip(np.nanmax(relative), 1.05 * lowest, 5 * lowest))
    mesh = axes.pcolormesh(np.log10(tau_r), np.log10(tau_f), relative, norm=norm, cmap="viridis_r")
    ticks = np.geomspace(float(norm.vmin or 0), float(norm.vmax or 0), 5)
    bar = figure.colorbar(mesh, extend="max", ticks=ticks, format=StrMethodFormatter("{x:.3g}"))
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
    bar.set_label("Held-out RMSE / SD of the response")
    chosen = np.log10([model.tau_r_[where], model.tau_f_[where]])
    axes.plot(*chosen, "o", color="white", markeredgecolor="black", label="chosen")
    axes.set(xlabel=r"$\log_{10}\tau_r$ (residuals)", ylabel=r"$\log_{10}\tau_f$ (factors)")
    title = f"{model.response_names_[index]}, {model.n_factors_[member]} factor(s)"
    axes.set_title(title, parse_math=False)
    axes.legend()
    return figure


def plot_coefficients(model: PartialFactorRegressor, response: str | None = None) -> Figure:
    """The change in the prediction for one standard deviation of each column, in the columns' order."""
    table, index = model.coefficients(), _response_index(model, response)
    effects = table.to_numpy()[:, index] * np.asarray(model.model_.x_scale)
    figure = _figure(7, 3.6)
    axes = figure.subplots()
    positions = _column_axis(axes, list(table.index))
    axes.vlines(positions, 0, effects, color=BLUE, linewidth=float(np.clip(250 / len(effects), 0.6, 8)))
    axes.set_ylabel(f"Change in {table.columns[index]} per SD", parse_math=False)
    return figure


def plot_factor_loadings(model: PartialFactorRegressor, n_factors: int | None = None) -> Figure:
    """The first four factors' loadings, for one of the fits: by default that with most factors."""
    table = model.loadings(n_factors).iloc[:, :FACTORS_SHOWN]
    figure = _figure(7, 1.2 + 1.2 * table.shape[1])
    panels = figure.subplots(table.shape[1], sharex=True, squeeze=False)
    for number, (axes, loadings) in enumerate(zip(panels[:, 0], table.to_numpy().T, strict=True), 1):
        positions = _column_axis(axes, list(table.index))
        axes.plot(positions, loadings, "o-" if len(table) <= NAMED_COLUMNS else "-", color=BLUE, linewidth=1)
        axes.set_ylabel(f"Factor {number}")
        axes.label_outer()
    figure.align_ylabels()
    figure.suptitle("Loadings of the standardised columns")
    return figure


def plot_predictions(
    model: PartialFactorRegressor, X: Any, y: Any, response: str | None = None, level: float = 0.9
) -> Figure:
    """Predicted against observed, with prediction intervals. Give it rows that the model has not seen."""
    bounds = model.predict_interval(X, level)
    index, observed = _response_index(model, response), np.asarray(y, dtype=float)
    name, rows = model.response_names_[index], len(bounds[0])
    if (
        len(observed) != rows
        or observed.size not in (rows, bounds[0].size)
        or not np.isfinite(observed).all()
    ):
        raise DataError(f"y has shape {observed.shape}. Give a finite response for each of the {rows} rows.")
    if name in getattr(y, "columns", ()):
        observed = np.asarray(y[name], dtype=float)
    observed = observed.reshape(rows, -1)[:, index if observed.size > rows else 0]
    lower, upper = (bound.reshape(rows, -1)[:, index] for bound in bounds)
    predicted = (lower + upper) / 2

    figure = _figure(4.8, 4.8)
    axes = figure.subplots()
    axes.axline((observed[0], observed[0]), slope=1, color="0.6", linewidth=0.8)
    axes.vlines(observed, lower, upper, color=BLUE, alpha=0.4, label=f"{100 * level:g}% interval")
    axes.plot(observed, predicted, "o", color=BLUE, markersize=3)
    axes.set_xlabel(f"Observed {name}", parse_math=False)
    axes.set_ylabel(f"Predicted {name}", parse_math=False)
    covered = np.mean((lower <= observed) & (observed <= upper))
    axes.set_title(f"RMSE {np.sqrt(np.mean((predicted - observed) ** 2)):.3g}, {covered:.0%} covered")
    axes.set_aspect("equal", adjustable="datalim")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    return figure


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=150, layout="constrained")


def _response_index(model: PartialFactorRegressor, response: str | None) -> int:
    if response is not None and response not in model.response_names_:
        raise SettingsError(f"response={response!r} is not one of {model.response_names_}.")
    return 0 if response is None else model.response_names_.index(response)


def _column_axis(axes: Axes, names: list[str]) -> np.ndarray:
    """Label the horizontal axis with the columns' names, or with a few of them if they are many."""
    positions = np.arange(len(names))
    few = len(names) <= NAMED_COLUMNS
    shown = positions if few else np.linspace(0, len(names) - 1, 7).round().astype(int)
    labels = [names[index] for index in shown]
    slanted = sum(map(len, labels)) > 60
    style: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(shown, labels, parse_math=False, **style)
    axes.axhline(0, color="0.6", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    return positions
