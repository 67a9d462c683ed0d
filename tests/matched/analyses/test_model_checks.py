"""Nested fits, joint tests, dose-response curves and influence, against R."""

from functools import cache

import numpy as np
import pytest
from scipy.stats import f as f_distribution

import rrjax
from rrjax import MatchedData, dose_response, influence, joint_test, likelihood_ratio_test
from rrjax.errors import DataError, SettingsError
from tests.matched.support import answers, bdendo, pairs, quietly, read, study

FRAME, R = read("scan").query("set <= 110"), answers("matched/scan/answers.json")
ALONE, STRAIGHT = "1 | smoke", "dose + x | smoke"
CURVED, CROSSED = "ns(dose, df=3) + x | smoke", "dose + x * smoke"


def data_of(terms, frame=FRAME, **options):
    return quietly(MatchedData.from_formula, f"case ~ {terms}", frame, strata="set", **options)


@cache
def fitted(terms, method="full", **options):
    return rrjax.fit(data_of(terms, **options), method)


def test_confounders_alone_and_aic():
    data = MatchedData.from_frame(FRAME, case="case", strata="set", confounders=["smoke"])
    fit = rrjax.fit(data, "full")
    np.testing.assert_allclose(fit.summary()["estimate"], R["alone"], rtol=1e-8)
    assert "smoke[now]" in repr(fit)
    np.testing.assert_allclose([fitted(terms).aic for terms in (ALONE, STRAIGHT, CURVED)], R["aic"])
    with pytest.raises(SettingsError, match="needs exposures"):
        rrjax.fit(data, "ridge")


@pytest.mark.parametrize(
    ("smaller", "larger", "key"), [(ALONE, STRAIGHT, "exposures"), (STRAIGHT, CURVED, "spline")]
)
def test_nested_fits_give_anova(smaller, larger, key):
    result = likelihood_ratio_test(fitted(smaller), fitted(larger))
    np.testing.assert_allclose(result[:3], R[key], rtol=1e-7)
    assert result == likelihood_ratio_test(fitted(larger), fitted(smaller))
    assert "Bartlett" not in str(result)
    for frame in (FRAME.sample(frac=1, random_state=0), FRAME.set_axis(FRAME.index + 7)):
        again = likelihood_ratio_test(rrjax.fit(data_of(smaller, frame), "full"), fitted(larger))
        assert again.statistic == pytest.approx(result.statistic)


def test_fits_that_cannot_be_compared_are_refused():
    fewer_rows = rrjax.fit(data_of(STRAIGHT, FRAME.drop(index=FRAME.query("case == 0").index[-1])), "full")
    for smaller, message in [
        (fitted("dose + bmi | smoke"), "cannot express 'bmi'"),
        (fitted("dose + x + offset(bmi / 9) | smoke"), "offset"),
        (fitted("ns(dose, df=3) + I(2 * x) | smoke"), "same model"),
        (fewer_rows, "same rows"),
        (data_of(ALONE), "two results"),
    ]:
        with pytest.raises(SettingsError, match=message):
            likelihood_ratio_test(smaller, fitted(CURVED))


def test_joint_tests():
    for fit, names, options, key, df in [
        (fitted(CROSSED), "smoke : x", {}, "interaction", 2),
        (fitted(CROSSED), ["x:smoke[T.never]", "x:smoke[T.now]"], {}, "interaction", 2),
        (fitted(CURVED), "ns(dose, df = 3)", {}, "dose", 3),
        (fitted(CURVED), "dose", {}, "dose", 3),
        (fitted(CURVED), "dose", {"nonlinear": True}, "bends", 2),
    ]:
        result = joint_test(fit, names, **options)
        assert (result.statistic, result.df) == (pytest.approx(R[key][0], rel=1e-7), df)
    assert joint_test(fitted(CURVED), "x").p_value == pytest.approx(fitted(CURVED).summary()["p_value"]["x"])
    for terms, name, message in [(STRAIGHT, "dose", "something more"), (CROSSED, "x", "interacts")]:
        with pytest.raises(SettingsError, match=message):
            joint_test(fitted(terms), name, nonlinear=True)
    with pytest.raises(SettingsError, match="Did you mean 'smoke'"):
        joint_test(fitted(CURVED), "smoker")


@pytest.mark.thorough
def test_a_joint_test_is_robust_with_clusters():
    fit = fitted(CROSSED, cluster="clinic")
    result = joint_test(fit, "x:smoke")
    assert result.statistic == pytest.approx(R["robust"][0], rel=1e-7)
    assert result.p_value > result.uncorrected_p_value
    assert joint_test(fit, "dose").p_value == pytest.approx(fit.summary()["p_value"]["dose"])
    with pytest.raises(SettingsError, match="joint_test"):
        likelihood_ratio_test(fitted(STRAIGHT), fit)


@pytest.mark.thorough
def test_equal_clusters_give_hotellings_test():
    """Every cluster has ten pairs that differ in each exposure, so all hold the same information."""
    wins = np.random.default_rng(0).binomial(10, 0.6, (8, 2))
    signs = np.where(np.arange(10) < wins[..., None], 1.0, -1.0)
    differences = (signs[..., None] * np.eye(2)[:, None]).reshape(-1, 2)
    result = joint_test(rrjax.fit(pairs(differences, cluster=np.arange(320) // 40), "full"), ["x1", "x2"])
    t_squared = result.statistic * 7 / 8
    assert result.p_value == pytest.approx(f_distribution.sf(t_squared * 6 / (2 * 7), 2, 6))


def test_curves():
    spline = dose_response(fitted(CURVED), "dose", values=[1, 2, 5, 9], reference=3)
    crossed = dose_response(fitted(CROSSED), "x", values=[-1, 2], reference=0, at={"smoke": "now"})
    for curve, wanted in [(spline, R["curve"]), (crossed, R["curve_now"])]:
        np.testing.assert_allclose(curve[["estimate", "se"]].T, list(wanted.values()), rtol=1e-7)
        np.testing.assert_allclose(
            curve["or_upper"], np.exp(curve["estimate"] + 1.959964 * curve["se"]), rtol=1e-6
        )
    whole = dose_response(fitted(CURVED), "dose")
    assert list(whole.loc[whole.attrs["reference"], ["odds_ratio", "or_lower", "or_upper"]]) == [1, 1, 1]
    assert whole.attrs["reference"] == pytest.approx(FRAME["dose"].median())


def test_curves_that_do_not_exist_are_refused():
    for fit, column, options, error, message in [
        (fitted(CURVED), "bmi", {}, SettingsError, "No term"),
        (fitted(CURVED), "smoke", {}, SettingsError, "categories"),
        (fitted(CURVED), "dose", {"at": {"x": 1}}, SettingsError, "does not interact"),
        (fitted(CROSSED), "x", {"at": {"smoke": "pipe"}}, DataError, "no level 'pipe'"),
        (fitted("log(dose) + x | smoke"), "dose", {"values": [-1]}, DataError, "dose = -1"),
        (fitted("x * clinic | smoke"), "clinic", {}, SettingsError, "never differs"),
    ]:
        with pytest.raises(error, match=message):
            dose_response(fit, column, **options)


@pytest.mark.thorough
def test_a_bayesian_curve_is_that_of_the_draws():
    fit = fitted("dose + I(dose^2) | smoke", "ridge")
    draws = fit.draws().reshape(-1, 2) @ [6 - 2, 36 - 4]
    row = dose_response(fit, "dose", values=[6], reference=2).iloc[0]
    wanted = [draws.mean(), *np.quantile(draws, [0.025, 0.975])]
    np.testing.assert_allclose(row[["estimate", "lower", "upper"]], wanted, rtol=1e-5)


@pytest.mark.parametrize("key", ["dfbeta", "dfbetas"])
def test_influence(key):
    table = influence(fitted(STRAIGHT), standardised=key == "dfbetas")
    assert list(table.index) == list(range(1, 111))
    np.testing.assert_allclose(table, np.reshape(R[key], (4, -1)).T, atol=1e-9)


@pytest.mark.thorough
def test_influence_is_the_slope_of_the_estimate_by_a_sets_weight():
    frame = bdendo().assign(count=10**6)
    lighter = frame.assign(count=frame["count"] - 100 * (frame["set"] == 5))
    whole, less = (rrjax.fit(study(each, counts="count"), "reduced") for each in (frame, lighter))
    slope = 10**4 * (whole.summary()["estimate"] - less.summary()["estimate"])
    np.testing.assert_allclose(influence(whole).loc[5], slope, rtol=1e-3)
