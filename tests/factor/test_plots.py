from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from rrjax import PartialFactorRegressor
from rrjax.errors import DataError, SettingsError
from rrjax.plots.factor import plot_coefficients, plot_cv_surface, plot_factor_loadings, plot_predictions
from tests.factor.examples import factor_data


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
