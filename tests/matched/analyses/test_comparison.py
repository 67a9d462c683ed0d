"""Tables and figures of several methods."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax.errors import SeparationError, SettingsError
from rrjax.matched.methods.registry import PAPER_METHODS
from rrjax.plots.forest import plot_forest
from rrjax.plots.trace import plot_trace
from tests.matched.support import EXPOSURES, bdendo, study

MARKUP = r"<b>[red]$\oops$"


@pytest.fixture(scope="module")
def comparison():
    return rrjax.compare(study(), seed=3)


def test_the_seven_fits_are_those_of_fit(comparison):
    assert tuple(comparison) == PAPER_METHODS and not comparison.failures
    for method in PAPER_METHODS:
        alone = rrjax.fit(study(), method, seed=3).summary()
        pd.testing.assert_frame_equal(comparison.summary().loc[method, alone.columns], alone)


def test_tables_have_the_papers_layout(comparison):
    first, second = comparison.likelihood_table(), comparison.bayesian_table()
    assert list(first) == ["full", "reduced", "eb1", "eb2"] and list(second) == [
        "two_stage",
        "lasso",
        "ridge",
    ]
    assert first.loc[("condition", "gall"), "full"] == "1.306 (0.431, 2.181)"  # R: 1.30612, se 0.44631
    row = comparison["ridge"].summary().loc["est"]
    wanted = f"{row['estimate']:.3f}, {row['median']:.3f} ({row['lower']:.3f}, {row['upper']:.3f})**"
    assert second.loc[("drug", "est"), "ridge"] == wanted
    assert [term for _, term in comparison.likelihood_table(notable=True).index] == ["gall", "est", "non"]
    assert "hyp" not in comparison.bayesian_table(notable=True).index.get_level_values(1)


@pytest.mark.parametrize("columns", [80, 200])
def test_printing_fits_the_terminal_and_counts_rows_and_sets(comparison, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    for result in (comparison, comparison["ridge"], comparison["eb1"]):
        assert "250 rows in 57 sets" in repr(result) and "250 rows in 57 sets" in result._repr_html_()
        assert max(map(len, repr(result).splitlines())) <= columns
    assert all(cell.strip() in repr(comparison) for cell in comparison.bayesian_table().to_numpy().ravel())


def test_a_method_without_an_estimate_is_reported_and_the_rest_stand():
    separated = study(bdendo().assign(gall=lambda f: f["case"] * (f["set"] % 5 == 0)))
    comparison = rrjax.compare(separated, ["full", "reduced", "eb1"])
    assert list(comparison) == ["reduced"] and list(comparison.failures) == ["full", "eb1"]
    assert "'gall' separates" in repr(comparison) and "full" not in comparison
    with pytest.raises(SeparationError):
        comparison["full"]
    with pytest.raises(SeparationError):
        rrjax.compare(separated, ["full"])


def test_options_are_honoured_or_refused():
    weighted = study(counts="count")
    assert "'ridge' cannot honour counts of sets" in repr(rrjax.compare(weighted))
    with pytest.raises(SettingsError, match="counts of sets"):
        rrjax.compare(weighted, ["full", "ridge"])
    with pytest.raises(SettingsError, match="has the option 'ess'"):
        rrjax.compare(study(), ["full"], ess=2000)
    with pytest.raises(SettingsError, match="appears twice"):
        rrjax.compare(study(), ["full", "full"])
    assert rrjax.compare(study(), {"mine": "full"}, interval="profile")["mine"].method.interval == "profile"


def test_an_exposure_in_no_theme_is_fixed_at_zero():
    fit = rrjax.fit(study(themes={"condition": ["gall", "ob"], "drug": ["est", "non"]}), "reduced")
    row = fit.summary().loc["hyp"]
    assert (row["estimate"], row["odds_ratio"], row["theme"]) == (0, 1, "")
    assert row[["se", "lower", "upper", "p_value"]].isna().all()
    assert "fixed at 0" in repr(fit) and "nan" not in repr(fit).lower()
    plot_forest(fit).savefig(io.BytesIO())


def test_forest_plot_puts_each_estimate_in_its_row(comparison):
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


@pytest.mark.slow
def test_a_first_fit_imports_nothing_that_it_does_not_use():
    code = """if True:
        import sys, rrjax
        frame, exposures, confounders, themes = rrjax.datasets.load_diabetes11()
        model = {"themes": themes, "confounders": confounders}
        data = rrjax.MatchedData.from_frame(frame, case="case", strata="set", **model)
        fit = rrjax.fit(data, "ridge")
        assert len(fit.summary()) == 32 and "waist" in repr(fit)
        heavy = {"equinox", "numpyro", "formulaic", "xarray", "matplotlib", "sklearn", "scipy.stats"}
        print(sorted(heavy & set(sys.modules)))
    """
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "[]\n"
    )


@pytest.mark.slow
def test_a_single_exposure_with_no_themes():
    comparison = rrjax.compare(study(exposures="est", confounders=(), themes=None))
    assert list(comparison) == ["full", "lasso", "ridge", "partial_factor"]
    table = comparison.summary().xs("est", level="term")
    assert (table["lower"] > 0).all() and (table["estimate"] <= table.loc["full", "estimate"] + 0.05).all()
    assert "no common factor" in repr(comparison["partial_factor"]) and "est" in repr(comparison)
    assert len(plot_forest(comparison).axes) == 4
