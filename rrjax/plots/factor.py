"""Figures for a fitted `PartialFactorRegressor`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from rrjax.core.checks import choice
from rrjax.errors import DataError, SettingsError
from rrjax.factor.inputs import observed_responses
from rrjax.factor.ridge.classifier import PartialFactorClassifier
from rrjax.factor.ridge.regressor import PartialFactorRegressor
from rrjax.plots.spectrum import BLUE, draw_spectrum
from rrjax.plots.style import add_note, panels

Model: TypeAlias = PartialFactorRegressor | PartialFactorClassifier | Pipeline

FACTORS_SHOWN = 4


class FinalStep(NamedTuple):
    """The regressor that ends a pipeline, and what the steps before it do."""

    model: PartialFactorRegressor
    rows: Callable[[ArrayLike], ArrayLike]
    names: list[str]  # of the regressor's columns


def final_step(model: Model) -> FinalStep:
    """A regressor on its own is a pipeline with nothing before it. A classifier gives its regressor."""
    last = model[-1] if isinstance(model, Pipeline) else model
    if isinstance(last, PartialFactorClassifier):
        check_is_fitted(last)
        last = last.regressor_
    if not isinstance(last, PartialFactorRegressor):
        raise SettingsError(f"This figure is of a PartialFactorRegressor, not a {type(last).__name__}.")
    check_is_fitted(last)
    names = list(last.coefficients().index)
    if not isinstance(model, Pipeline) or len(model) == 1:
        return FinalStep(last, lambda X: X, names)

    def rows(X: ArrayLike) -> ArrayLike:
        for _, step in model.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        return X

    # Steps that return arrays lose the wavelengths. If they kept the number of columns, take the first's.
    given = list(getattr(model, "feature_names_in_", []))
    lost = "feature_names_in_" not in vars(last) and len(given) == len(names)
    return FinalStep(last, rows, given if lost else names)


def plot_cv_surface(
    model: Model,
    n_factors: int | None = None,
    response: str | None = None,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Held-out error over the two penalties, for one of the fits that the model averages.

    A note gives that fit's share of the whole model, which can be small.

    Args:
        model: A fitted model, or a pipeline that ends in one.
        n_factors: Which fit. By default, that with most factors.
        response: The name of a response. By default, the first.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such fit or response, or cross-validation did not choose the penalties.
    """
    model = final_step(model).model
    member, index = model.member_index(n_factors), _response_index(model, response)
    where = (member, index)[: model.coef_.ndim]
    tau_f, tau_r, error = (field[where] for field in model.surfaces_)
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
        linear = 1 - np.atleast_1d(model.curve_share_)[index]
        share, fits = linear * np.atleast_2d(model.shares_)[index, 0], len(model.n_factors_)
        note = f"This fit makes {share / fits:.1%} of the model."
        if fits > 1:
            note += f" It is one of {fits} partial factor fits, which together make {share:.1%}."
        add_note(figure, note, ax)
    return figure


def plot_coefficients(
    model: Model, response: str | None = None, *, wavelengths: ArrayLike | None = None, ax: Axes | None = None
) -> Figure:
    """The change in the prediction for one standard deviation of each column, with the peaks labelled.

    Names such as "902 nm" give a wavelength axis, with its gaps. Covariates are left out.

    Args:
        model: A fitted model, or a pipeline that ends in one.
        response: The name of a response. By default, the first.
        wavelengths: One for each column that is drawn, in place of the columns' names.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such response, or `wavelengths` has the wrong length.
    """
    final = final_step(model)
    model, names = final.model, _drawn_names(final, wavelengths)
    index = _response_index(model, response)
    values = (np.atleast_2d(model.coef_)[index] * model.x_scale_)[~model.covariates_]
    with panels(1, 1, (7, 3.6), ax) as (figure, ((axes,),)):
        draw_spectrum(axes, values, names)
        axes.set_ylabel(f"Change in {model.response_names_[index]} per SD", parse_math=False)
    return figure


def plot_factor_loadings(
    model: Model,
    n_factors: int | None = None,
    *,
    wavelengths: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The first four factors' loadings, a panel each, for one of the fits that the model averages.

    Args:
        model: A fitted model, or a pipeline that ends in one.
        n_factors: Which fit. By default, that with most factors.
        wavelengths: As for `plot_coefficients`.
        ax: Axes to draw on, for a fit with one factor.

    Returns:
        The figure.

    Raises:
        SettingsError: If there is no such fit, or `ax` is given for several panels.
        StoreError: If the model was loaded from a file that was saved without `with_data`.
    """
    final = final_step(model)
    table = final.model.loadings(n_factors).iloc[~final.model.covariates_, :FACTORS_SHOWN]
    names = _drawn_names(final, wavelengths)
    with panels(table.shape[1], 1, (7, 1.2 + 1.2 * table.shape[1]), ax, sharex=True) as (figure, grid):
        for number, (axes, loadings) in enumerate(zip(grid[:, 0], table.to_numpy().T, strict=True), 1):
            draw_spectrum(axes, loadings, names, peaks=3)
            axes.set_ylabel(f"Factor {number}")
            if ax is None:
                axes.label_outer()
        figure.align_ylabels(grid[:, 0])
        grid[0, 0].set_title("Loadings of the standardised columns")
    return figure


def plot_predictions(
    model: Model,
    X: ArrayLike,
    y: ArrayLike,
    response: str | None = None,
    level: float = 0.9,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Predicted against observed, with prediction intervals.

    Args:
        model: A fitted model, or a pipeline that ends in one.
        X: Rows that the model has not seen.
        y: Their responses: all of them, or the one that is shown. A row with a gap is left out.
        response: The name of a response. By default, the first.
        level: The probability of the intervals.
        ax: Axes to draw on, in place of a new figure.

    Returns:
        The figure.

    Raises:
        DataError: If X does not suit the model, or y is not a number or a gap for each row.
        SettingsError: If there is no such response, or `level` is not between 0 and 1.
    """
    model, X = final_step(model).model, final_step(model).rows(X)
    bounds, index = model.predict_interval(X, level), _response_index(model, response)
    name, rows = model.response_names_[index], len(bounds[0])
    observed = observed_responses(y, [name])
    if len(observed) != rows or observed.size not in (rows, bounds[0].size):
        raise DataError(f"y has shape {observed.shape}. Give a response for each of the {rows} rows.")
    observed = observed.reshape(rows, -1)[:, index if observed.size > rows else 0]
    if not (known := np.isfinite(observed)).any():
        raise DataError(f"y has no value of {name!r}. Give a finite response for some of the rows.")
    lower, upper = (bound.reshape(rows, -1)[known, index] for bound in bounds)
    observed = observed[known]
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


def _drawn_names(final: FinalStep, wavelengths: ArrayLike | None) -> list[str]:
    names = [
        name for name, covariate in zip(final.names, final.model.covariates_, strict=True) if not covariate
    ]
    if wavelengths is None:
        return names
    if np.shape(wavelengths) != (len(names),):
        raise SettingsError(
            f"wavelengths has shape {np.shape(wavelengths)}. Give {len(names):,}, one a column."
        )
    return [str(wavelength) for wavelength in np.asarray(wavelengths).tolist()]


def _response_index(model: PartialFactorRegressor, response: str | None) -> int:
    names = model.response_names_
    return 0 if response is None else names.index(choice("response", response, names))
