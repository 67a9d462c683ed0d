"""The figures of scans and dose-response curves."""

import numpy as np
import pytest

import rrjax
from rrjax.errors import SettingsError
from rrjax.plots import plot_dose_response, plot_scan, plot_volcano
from tests.matched.analyses.test_model_checks import CURVED, fitted
from tests.matched.analyses.test_scan import SIMPLE, scan
from tests.matched.support import quietly


@pytest.fixture(scope="module")
def table():
    frame = SIMPLE.assign(flat=1).rename(columns={"x": "$x_$"})
    return quietly(scan, frame, ["flat", "tied", "$x_$"], per="sd")


def test_a_forest_keeps_failures_and_can_show_only_the_top(table):
    (axes,) = plot_scan(table, labels={"tied": "Tied"}).axes
    assert [text.get_text() for text in axes.get_yticklabels()] == ["flat", "Tied", "$x_$"]
    assert axes.child_axes[0].get_yticklabels()[0].get_text() == "not identified"
    (axes,) = plot_scan(table, top=1).axes
    np.testing.assert_allclose(axes.collections[-1].get_offsets(), [[table["estimate"].iloc[2], 0]])


def test_a_volcano_names_the_findings(table):
    (axes,) = plot_volcano(table).axes
    rows = table.iloc[[2, 1]]
    np.testing.assert_allclose(
        axes.collections[0].get_offsets().T, [rows["estimate"], -np.log10(rows["p_value"])]
    )
    assert [text.get_text() for text in axes.texts] == ["$x_$"]
    for wrong in (table.iloc[:1], table.reset_index()):
        with pytest.raises(SettingsError):
            plot_volcano(wrong)


def test_a_curve_is_drawn_on_an_axis_of_odds_ratios():
    (axes,) = plot_dose_response(fitted(CURVED), "dose").axes
    np.testing.assert_allclose(
        axes.lines[1].get_ydata(), rrjax.dose_response(fitted(CURVED), "dose")["estimate"]
    )
    np.testing.assert_allclose(
        [float(text.get_text()) for text in axes.get_yticklabels()], np.exp(axes.get_yticks())
    )
