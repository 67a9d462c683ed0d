import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from rrjax import Estimates
from rrjax.errors import SettingsError
from rrjax.plots.simulation.measures import plot_measure
from rrjax.plots.simulation.nested_loop import plot_nested_loop
from rrjax.plots.simulation.zip import plot_zip
from rrjax.study import grid, simulate
from tests.study.toys import DESIGNS, METHODS, Noisy, Normal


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


def test_the_zip_plot_ranks_intervals_by_z_and_changes_colour_at_the_coverage():
    methods = {
        "$^$": lambda key, x: Estimates(0, {"estimate": x[0], "se": 0.5 + x[1] ** 2}),
        "noisy": Noisy(),
    }
    result = simulate(DESIGNS, methods, 50)
    figure = plot_zip(result, level=0.8, sd=1)
    assert len(figure.axes) == 4 and "$^$\nmean = 0.5" in texts(figure)
    fits = result.estimates(designs=[1]).query("method == '$^$'")
    ranked = fits.iloc[np.argsort(np.abs(fits["estimate"] - 0.5) / fits["se"])]
    [lines] = figure.axes[2].collections
    limits = np.array(lines.get_segments())[:, :, 0]
    np.testing.assert_allclose(limits.mean(axis=1), ranked["estimate"])
    np.testing.assert_allclose(np.ptp(limits, axis=1), 2 * 1.281552 * ranked["se"], rtol=1e-6)
    coverage = result.table(level=0.8).query("design == 1 and measure == 'coverage'")["value"].iloc[0]
    covers = (lines.get_colors() == lines.get_colors()[0]).all(axis=1)
    assert covers.tolist() == (np.arange(50) < round(50 * coverage)).tolist() and coverage < 1
    for arguments, message in [({"term": "x9"}, "one of 'x1'"), ({"ax": Figure().subplots()}, "6 panels")]:
        with pytest.raises(SettingsError, match=message):
            plot_zip(result, **arguments)


def test_the_nested_loop_plot_goes_through_the_designs_in_the_order_asked():
    result = simulate(grid(Normal, {"sd": [2, 1], "mean": [0, 0.5, 1]}), METHODS, 20)
    mse = result.table().query("measure == 'mse' and method == 'average'")
    for order, loops in [((), ["sd", "mean"]), (["mean"], ["mean", "sd"])]:
        [axes] = plot_nested_loop(result, "mse", order=order).axes
        assert axes.lines[0].get_ydata()[:-1].tolist() == mse.sort_values(loops)["value"].tolist()
        assert [text.get_text().partition(":")[0] for text in axes.texts] == loops
    assert "mean: 0, 0.5, 1" in texts(plot_nested_loop(result, "coverage", sd=2))
    for arguments, message in [({"order": ["rho"]}, "no field 'rho'"), ({"cutoff": 0.5}, "`cutoff`")]:
        with pytest.raises(SettingsError, match=message):
            plot_nested_loop(result, "mse", **arguments)
