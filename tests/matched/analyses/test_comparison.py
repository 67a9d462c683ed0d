"""Several methods side by side."""

import pandas as pd
import pytest

import rrjax
from rrjax.errors import SeparationError, SettingsError
from rrjax.matched.analyses.comparison import fit_each
from rrjax.matched.methods.registry import PAPER_METHODS
from rrjax.plots.forest import plot_forest
from tests.matched.support import bdendo, study


@pytest.fixture(scope="module")
def comparison():
    return rrjax.compare(study(), ["full", "reduced", "eb2", "ridge"], seed=3)


@pytest.mark.slow
def test_the_default_and_the_seven_are_those_of_fit():
    comparison = rrjax.compare(study(), seed=3)
    assert tuple(comparison) == ("partial_factor", *PAPER_METHODS) and not comparison.failures
    assert tuple(rrjax.compare(study(), "paper")) == PAPER_METHODS
    pd.testing.assert_frame_equal(
        rrjax.fit(study(), seed=3).summary(), comparison["partial_factor"].summary()
    )
    for method in PAPER_METHODS:
        alone = rrjax.fit(study(), method, seed=3).summary()
        pd.testing.assert_frame_equal(comparison.summary().loc[method, alone.columns], alone)


def test_tables_have_the_papers_layout(comparison):
    first, second = comparison.likelihood_table(), comparison.bayesian_table()
    assert list(first) == ["full", "reduced", "eb2"] and list(second) == ["ridge"]
    assert first.loc[("condition", "gall"), "full"] == "1.306 (0.431, 2.181)"  # R: 1.30612, se 0.44631
    row = comparison["ridge"].summary().loc["est"]
    wanted = f"{row['estimate']:.3f}, {row['median']:.3f} ({row['lower']:.3f}, {row['upper']:.3f})**"
    assert second.loc[("drug", "est"), "ridge"] == wanted
    assert [term for _, term in comparison.likelihood_table(notable=True).index] == ["gall", "est", "non"]
    assert "hyp" not in comparison.bayesian_table(notable=True).index.get_level_values(1)


@pytest.mark.parametrize("columns", [80, 200])
def test_printing_fits_the_terminal_and_counts_rows_and_sets(comparison, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    for result in (comparison, comparison["ridge"], comparison["eb2"]):
        assert "250 rows in 57 sets" in repr(result) and "250 rows in 57 sets" in result._repr_html_()
        assert max(map(len, repr(result).splitlines())) <= columns
    assert "3.69 (1.54, 8.85)" in repr(comparison) and "*" not in repr(comparison)


def test_a_method_without_an_estimate_is_reported_and_the_rest_stand():
    separated = study(bdendo().assign(gall=lambda f: f["case"] * (f["set"] % 5 == 0)))
    comparison = rrjax.compare(separated, ["full", "reduced", "eb2"])
    assert list(comparison) == ["reduced"] and list(comparison.failures) == ["full", "eb2"]
    assert "'gall' separates" in repr(comparison) and "full" not in comparison
    with pytest.raises(SeparationError):
        comparison["full"]
    with pytest.raises(SeparationError):
        rrjax.compare(separated, ["full"])


def test_options_are_honoured_or_refused():
    weighted = study(counts="count")
    assert "'eb1' cannot honour counts of sets" in repr(fit_each(weighted, ["full", "eb1"], 0, {}, False))
    with pytest.raises(SettingsError, match="counts of sets"):
        rrjax.compare(weighted, ["full", "eb1"])
    with pytest.raises(SettingsError, match="has the option 'ess'"):
        rrjax.compare(study(), ["full"], ess=2000)
    with pytest.raises(SettingsError, match="appears twice"):
        rrjax.compare(study(), ["full", "full"])


@pytest.mark.thorough
def test_an_interval_goes_to_the_methods_that_have_it():
    mixed = rrjax.compare(study(), {"mine": "full", "eb": "eb2"}, interval="profile")
    assert [fit.method.interval for fit in mixed.values()] == ["profile", "jackknife"]


@pytest.mark.slow
def test_a_single_exposure_with_no_themes():
    comparison = rrjax.compare(study(exposures="est", confounders=(), themes=None))
    assert list(comparison) == ["partial_factor", "full", "lasso", "ridge"]
    table = comparison.summary().xs("est", level="term")
    assert (table["lower"] > 0).all() and (table["estimate"] <= table.loc["full", "estimate"] + 0.05).all()
    assert "no common factor" in repr(comparison["partial_factor"]) and "est" in repr(comparison)
    assert len(plot_forest(comparison).axes) == 4
