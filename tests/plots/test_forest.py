"""Figures of matched fits."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import rrjax
from rrjax.errors import SettingsError
from rrjax.plots.forest import plot_forest
from rrjax.plots.trace import plot_trace
from tests.matched.support import EXPOSURES, bdendo, measured, mixture_study, study

MARKUP = r"<b>[red]$\oops$"


def test_forest_plot_puts_each_estimate_in_its_row():
    comparison = rrjax.compare(study(), ["full", "reduced", "ridge"])
    figure = plot_forest(comparison, standardised=False, confounders=True)
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels == ["condition", "gall", "hyp", "ob", "drug", "est", "non", "confounder", "age"]
    for axes, fit in zip(figure.axes, comparison.values(), strict=True):
        points = np.asarray(axes.collections[-1].get_offsets())
        np.testing.assert_allclose(
            points[:, 0], fit.summary()["estimate"][[labels[int(y)] for y in points[:, 1]]]
        )
        ticks = [float(label.get_text()) for label in axes.get_xticklabels()]
        np.testing.assert_allclose(ticks, np.exp(axes.get_xticks()), rtol=0.01)


def test_users_text_stays_text():
    frame, names = bdendo().rename(columns={"gall": MARKUP}), [MARKUP, *EXPOSURES[1:]]
    fit = rrjax.fit(study(frame, exposures=names, themes={MARKUP: names[:3], "drug": names[3:]}), "ridge")
    assert MARKUP in repr(fit) and "<b>" not in fit._repr_html_() and "&lt;b&gt;" in fit._repr_html_()
    trace = plot_trace(fit, [MARKUP, f"gamma[{MARKUP}]", "sigma"])
    np.testing.assert_array_equal(trace.axes[0].lines[0].get_ydata(), fit.draws()[0, :, 0])
    for figure in (plot_forest(fit), trace):
        figure.savefig(io.BytesIO(), dpi=30)  # mathtext would fail on the unknown command
    with pytest.raises(SettingsError, match="no draws of 'tau'"):
        plot_trace(fit, "tau")


def test_one_fit_is_drawn_on_the_users_axes_and_shows_in_a_notebook():
    fit, figure = rrjax.fit(study(), "full"), Figure()
    left, right = figure.subplots(1, 2)
    assert plot_forest(fit, ax=right) is figure and right.get_title() == "Full MLE" and not left.collections
    assert plot_forest(fit)._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(SettingsError, match="2 panels"):
        plot_forest(rrjax.compare(study(), ["full", "reduced"]), ax=left)


def test_several_fits_are_drawn_per_sd_under_their_labels():
    fits = {"mixture": rrjax.fit(mixture_study(), "full"), "other": rrjax.fit(study(), "full")}
    figure, sd = plot_forest(fits, labels={"lead": "Lead", "drug": "Drugs"}), measured()["lead"].std()
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels[:3] == ["metal", "gall", f"Lead, per SD ({sd:.3g})"] and {"Drugs", "hyp"} < set(labels)
    first, second = (np.ma.compress_rows(axes.collections[-1].get_offsets()) for axes in figure.axes)
    np.testing.assert_allclose(first[1], [fits["mixture"].summary().loc["lead", "estimate"] * sd, 2])
    assert len(first) == len(second) == 5 and [axes.get_title() for axes in figure.axes] == list(fits)
