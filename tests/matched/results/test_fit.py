"""What a fit gives."""

import numpy as np
import pytest

import rrjax
from rrjax import MatchedData
from rrjax.errors import DataError, SettingsError
from rrjax.matched.analyses.cross_validation import cross_validate
from rrjax.matched.results.tables import theme_contrasts
from tests.matched.support import THEMES, bdendo, study, tiered


@pytest.fixture(scope="module")
def ridge():
    return rrjax.fit(study(), "ridge")


def test_summary_agrees_with_the_draws_in_the_users_units(ridge):
    table, draws = ridge.summary(), ridge.draws("coefficients")
    assert ridge.draws("beta").shape == (*draws.shape[:2], 5) and ridge.data.scale[5] != 1
    np.testing.assert_allclose(table["estimate"], draws.mean(axis=(0, 1)), atol=1e-5)
    np.testing.assert_allclose(table["or_upper"], np.exp(np.quantile(draws, 0.975, axis=(0, 1))), rtol=0.01)
    np.testing.assert_allclose(table["association"], 0.5 + np.abs((draws > 0).mean(axis=(0, 1)) - 0.5))
    np.testing.assert_allclose(np.diag(ridge.covariance()), table["se"] ** 2, rtol=1e-4)
    assert list(table["theme"]) == ["condition"] * 3 + ["drug"] * 2 + ["confounder"]
    with pytest.raises(SettingsError, match="no draws of 'theta'"):
        ridge.draws("theta")
    with pytest.raises(SettingsError, match="no posterior draws"):
        rrjax.fit(study(), "full").draws()


def test_a_seed_fixes_the_draws(ridge):
    again, other = rrjax.fit_many([study(), study()], "ridge")
    np.testing.assert_array_equal(again.draws(), ridge.draws())
    assert not np.allclose(other.draws()[:, :5], ridge.draws()[:, :5])


@pytest.mark.parametrize("method", ["reduced", "ridge"])
def test_theme_effects_are_in_the_units_of_their_weights(method):
    doubled = {theme: dict.fromkeys(names, 2.0) for theme, names in THEMES.items()}
    plain, weighted = (rrjax.fit(study(themes=each), method).theme_effects() for each in (THEMES, doubled))
    np.testing.assert_allclose(2 * weighted[["estimate", "lower"]], plain[["estimate", "lower"]])
    assert list(plain.index) == ["condition", "drug"] and plain.loc["drug", "estimate"] > 0.5


def test_contrasts(ridge):
    weights, vector = {"est": 1, "non": -1, "age": 10}, np.array([0, 0, 0, 1, -1, 10])
    draws, found = ridge.draws("coefficients") @ vector, ridge.contrast(weights)
    wanted = [draws.mean(), *np.quantile(draws, [0.025, 0.975]), (draws > 0).mean()]
    np.testing.assert_allclose(found[["estimate", "lower", "upper", "p_positive"]], wanted)

    full = rrjax.fit(study(), "full")
    assert full.contrast(weights)["se"] ** 2 == pytest.approx(vector @ full.covariance() @ vector)
    assert full.contrast({"age": 1})["lower"] == pytest.approx(full.summary().loc["age", "lower"])
    assert np.isnan(rrjax.fit(study(), "reduced").contrast({"est": 1, "non": -1})["lower"])
    with pytest.raises(DataError, match="no term 'oestrogen'"):
        ridge.contrast({"oestrogen": 1})


@pytest.mark.parametrize("method", tiered(["full", "ridge", "two_stage"]))
def test_a_themes_effect_is_the_contrast_of_its_members_mean(method):
    fit = rrjax.fit(study(), method)
    for theme, members in THEMES.items():
        wanted = fit.contrast(dict.fromkeys(members, 1 / len(members)))
        np.testing.assert_allclose(fit.theme_effects().loc[theme], wanted)


def test_weighted_signed_and_overlapping_themes_agree_with_the_reduced_model():
    themes = {"a": {"gall": 2.0, "hyp": -0.5, "est": 1.0}, "b": {"est": 3.0, "non": 1.0}}
    data = study(bdendo().assign(hyp=lambda f: 7 * f["hyp"]), themes=themes)
    fit = rrjax.fit(data, "reduced")
    gamma = theme_contrasts(data.themes.matrix) @ fit.values["estimate"][:5] / data.themes.scale
    np.testing.assert_allclose(gamma, fit.theme_effects()["estimate"])


def test_themes_that_are_sums_of_others_get_their_members_mean():
    themes = np.array([[1.0, 0, 1], [1, 0, 1], [0, 1, 1]])
    np.testing.assert_allclose(theme_contrasts(themes) @ [1, 2, 6], [1.5, 6, 3])


@pytest.mark.thorough
def test_suggested_themes_find_the_factors_and_can_be_passed_back():
    from rrjax.plots.loadings import plot_loadings

    rng, factor_of = np.random.default_rng(0), np.array([0] * 5 + [1] * 3)
    factors = rng.normal(size=(400, 2))
    x = (factors[:, factor_of] + 0.5 * rng.normal(size=(400, 8))) * 10.0 ** np.arange(8)
    first = rng.logistic(size=200) < factors[0::2, 0] - factors[1::2, 0]
    data = MatchedData.from_arrays(x, np.column_stack([first, ~first]).ravel(), np.arange(400) // 2)
    fit = rrjax.fit(data, "partial_factor")
    assert list(fit.loadings().abs().to_numpy().argmax(axis=1)) == list(factor_of)
    assert "factor2: " in repr(fit) and len(plot_loadings(fit).axes) == 2

    themed = data.with_themes(fit.suggested_themes())
    np.testing.assert_allclose(
        themed.themes.matrix, np.eye(2)[factor_of] * fit.loadings() / fit.loadings().max()
    )
    assert themed.theme_of == ["factor1"] * 5 + ["factor2"] * 3
    assert rrjax.fit(themed, "reduced").theme_effects().loc["factor1", "lower"] > 0
    assert cross_validate(fit).loc["partial_factor", "gain"] > 10
    assert "beta" in fit.to_datatree()["posterior"]
