from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

from rrjax import SNV, PartialFactorRegressor
from rrjax.errors import DataError, SettingsError
from rrjax.plots import plot_outliers
from rrjax.plots.factor import plot_coefficients, plot_cv_surface, plot_factor_loadings, plot_predictions
from tests.factor.examples import factor_data, real_data


def test_figures_show_the_fit_and_keep_names_as_text():
    X, y, new, observed = factor_data()
    names = [rf"$\bad{index}$" for index in range(X.shape[1])]
    new = pd.DataFrame(new, columns=names)
    model = PartialFactorRegressor().fit(pd.DataFrame(X, columns=names), pd.Series(y, name=r"$\worse$"))
    figures = [
        plot_cv_surface(model, 3),
        plot_coefficients(model),
        plot_factor_loadings(model, 3),
        plot_predictions(model, new, observed),
    ]
    for figure in figures:
        assert figure._repr_png_().startswith(b"\x89PNG")  # mathtext would fail on these names
    surface, coefficients, loadings, predictions = (figure.axes for figure in figures)
    np.testing.assert_allclose(10 ** surface[0].lines[0].get_xydata()[0], [model.tau_r_[0], model.tau_f_[0]])
    np.testing.assert_allclose(coefficients[0].lines[-1].get_ydata(), model.coef_ * X.std(axis=0))
    np.testing.assert_allclose(loadings[1].lines[-1].get_ydata(), model.loadings(3)["factor2"])
    np.testing.assert_allclose(predictions[0].lines[-1].get_xydata().T, [observed, model.predict(new)])

    own = Figure().subplots(4)
    plot_cv_surface(model, ax=own[0])
    plot_coefficients(model, ax=own[1])
    plot_factor_loadings(PartialFactorRegressor(1).fit(X, y), ax=own[2])
    assert plot_predictions(model, new, observed, ax=own[3]) is own[3].figure
    own[3].figure.draw_without_rendering()
    assert all(axes.has_data() for axes in own)

    with pytest.raises(SettingsError, match="Choose from"):
        plot_cv_surface(model, 4)
    with pytest.raises(DataError, match="each of the 200 rows"):
        plot_predictions(model, new, y)


def test_one_of_several_responses_is_chosen_by_name():
    model = PartialFactorRegressor.load(Path(__file__).parent / "data" / "model_v1.npz")
    X = pd.DataFrame(np.eye(4), columns=model.feature_names_in_)
    y = pd.DataFrame({"water": [1.0, 2, 3, 4], "fat": 0.0})
    points = plot_predictions(model, X, y, "water").axes[0].lines[-1].get_xydata()
    np.testing.assert_allclose(points.T, [y["water"], model.predict(X)[:, 1]])
    assert plot_cv_surface(model, response="water").axes[0].get_title().startswith("water")
    with pytest.raises(SettingsError, match=r"one of.*not 'salt'"):
        plot_coefficients(model, "salt")


def test_spectra_are_drawn_on_their_wavelengths_behind_a_pipeline():
    X, y = real_data("gasoline")
    X = pd.DataFrame(X, columns=[f"{900 + 2 * index} nm" for index in range(401)]).iloc[
        :, np.r_[100:200, 300:350]
    ]
    pipeline = make_pipeline(SNV(), PartialFactorRegressor([2, 3], adaptive=True)).fit(X, y)
    axes, model = plot_coefficients(pipeline).axes[0], pipeline[-1]
    wavelengths, heights = axes.lines[-1].get_data()
    np.testing.assert_array_equal(wavelengths, np.r_[1100:1300:2, np.nan, 1500:1600:2])
    assert axes.get_xlabel() == "Wavelength (nm)"
    assert axes.texts[0].get_text() == f"{wavelengths[np.nanargmax(abs(heights))]:g}"
    given = plot_factor_loadings(pipeline, 2, wavelengths=np.arange(4000, 3400, -4)).axes[1]
    assert given.get_xlim() == (4000, 3404)
    with pytest.raises(SettingsError, match="Give 150"):
        plot_coefficients(pipeline, wavelengths=[1, 2])
    assert f"makes {model.shares_[0] / 2:.1%} of the model" in plot_cv_surface(pipeline).get_supxlabel()
    np.testing.assert_allclose(
        plot_predictions(pipeline, X, y).axes[0].lines[-1].get_ydata(), pipeline.predict(X)
    )


def test_the_outlier_map_names_the_rows_outside():
    X, y, new, _ = factor_data(rows=100, new=4)
    model = PartialFactorRegressor(3).fit(X, y)
    new = pd.DataFrame(new * [[1], [1], [9], [1]], ["a", "b", r"$\bad$", "d"])
    figure = plot_outliers(model, new)
    figure.draw_without_rendering()
    inside, outside, t2_limit, q_limit = figure.axes[0].lines
    np.testing.assert_allclose(outside.get_xydata(), model.diagnose(new)[["t2", "q"]].iloc[[2]])
    assert (len(inside.get_xdata()), [text.get_text() for text in figure.axes[0].texts]) == (3, [r"$\bad$"])
    assert (t2_limit.get_xdata()[0], q_limit.get_ydata()[0]) == tuple(model.limits_[["t2", "q"]])
    assert sum(len(line.get_xdata()) for line in plot_outliers(model).axes[0].lines[:2]) == 100
