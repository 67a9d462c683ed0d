import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from rrjax.errors import SettingsError
from rrjax.plots.simulation.measures import plot_measure
from rrjax.study import simulate
from tests.study.toys import DESIGNS, METHODS, Noisy


def texts(figure):
    assert figure._repr_png_().startswith(b"\x89PNG")
    return " | ".join(text.get_text() for text in figure.findobj(Text))


def test_a_plot_names_what_can_be_chosen():
    result = simulate(DESIGNS, METHODS, 20)
    assert "Failed fits are left out: noisy" in texts(plot_measure(result, "bias", "mean", sd=1))
    for arguments, message in [
        ({"measure": "bais"}, "Choose from bias"),
        ({"measure": "bias", "x": "mean"}, "by sd"),
        ({"measure": "bias", "x": "rho2"}, "no field 'rho2'"),
        ({"measure": "bias", "sd": 5}, "No design has sd=5"),
        ({"measure": "bias", "group": "x9"}, "Choose from x1"),
    ]:
        with pytest.raises(SettingsError, match=message):
            plot_measure(result, **arguments)


def test_a_plot_of_one_panel_goes_on_the_users_axes_and_leaves_the_rest_alone():
    result = simulate(DESIGNS[:2], {"$^$": Noisy()}, 20)
    assert "$^$" in texts(plot_measure(result, "mse", "mean"))
    figure = Figure()
    other, axes = figure.subplots(1, 2)
    assert plot_measure(result, "mse", "mean", ax=axes) is figure
    expected = result.table().query("measure == 'mse'")[["mean", "value"]]
    np.testing.assert_array_equal(axes.containers[0][0].get_xydata(), expected)
    assert axes.get_legend().get_texts()[0].get_text() == "$^$"
    assert not (other.lines or figure.legends or figure.texts)
    with pytest.raises(SettingsError, match="one Matplotlib Axes"):
        plot_measure(result, "mse", "mean", ax=figure)
