"""Scans, against R and against `fit` on each exposure alone."""

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax import MatchedData, RrjaxWarning
from rrjax.errors import DataError, SettingsError
from rrjax.matched.analyses.scanning import scan as module
from rrjax.matched.analyses.scanning.exposures import quantiles
from rrjax.reference.matched_mle import full_mle
from tests.matched.support import answers, quietly, read, reference_sets

FRAME, R = read("scan"), answers("matched/scan/answers.json")
EXPOSURES = ["x", "dose", "tied", "binary", "gappy", "no_now", "no_former"]
MODEL = {"case": "case", "strata": "set", "confounders": ["bmi", "smoke"]}
# Mixed sets take seconds to compile, so most tests use the sets of 1:3.
SIMPLE = FRAME[FRAME["set"].between(41, 110)]


def scan(frame, exposures, **options):
    return rrjax.scan(frame, exposures=exposures, **MODEL | options)


def alone(frame, name, method="full", **options):
    data = quietly(MatchedData.from_frame, frame, exposures=[name], **MODEL | options)
    return rrjax.fit(data, method)


@pytest.mark.thorough
@pytest.mark.parametrize("per", ["unit", "sd", "iqr"])
def test_mixed_sets_with_missing_values_match_r(per):
    table, wanted = scan(FRAME, EXPOSURES, per=per), pd.DataFrame(R["scan"], EXPOSURES).assign(unit=1.0)
    wanted.loc["binary", ["sd", "iqr"]] = 1
    wanted[["estimate", "se"]] = wanted[["estimate", "se"]].mul(wanted[per], axis=0)
    columns = ["estimate", "se", "p_value", "q_value", "cases"]
    np.testing.assert_allclose(table[columns], wanted[columns], rtol=1e-7)
    assert list(table.index) == EXPOSURES and (table["status"] == "ok").all()


@pytest.mark.thorough
@pytest.mark.parametrize("trend", ["median", "rank"])
def test_quartiles_match_r(trend):
    table = scan(FRAME, [*R["quartiles"], "binary"], quantiles=4, trend=trend)
    for name, wanted in R["quartiles"].items():
        rows = table.loc[name]
        np.testing.assert_allclose(rows["estimate"], [0, *wanted["estimate"]], rtol=1e-7)
        np.testing.assert_allclose(rows["se"], [np.nan, *wanted["se"]], rtol=1e-7)
        np.testing.assert_allclose(rows["p_trend"], wanted[trend][0], rtol=1e-6)
        assert list(rows["cases"]) == wanted["cases"]
    assert table.loc[("binary", 2), "estimate"] == pytest.approx(R["scan"]["estimate"][3])


def test_a_model_is_that_of_fit_on_the_exposures_own_rows():
    wanted = alone(SIMPLE, "gappy").summary("sd").iloc[0]
    pd.testing.assert_series_equal(scan(SIMPLE, ["gappy"], per="sd").iloc[0][wanted.index], wanted)


def test_quantiles_are_numpys_of_the_repeated_values():
    rng = np.random.default_rng(0)
    values, copies = rng.normal(size=(30, 5)).round(1), rng.integers(1, 4, 30)
    values[rng.random(values.shape) < [0, 0.2, 0.5, 0.8, 1]] = np.nan
    found = quantiles(values, copies, [0.1, 0.5, 0.75])
    np.testing.assert_allclose(
        found[:, :4], np.nanquantile(values[:, :4].repeat(copies, 0), [0.1, 0.5, 0.75], 0)
    )
    assert np.isnan(found[:, 4]).all()


def test_a_failure_is_a_row_that_says_why():
    spoiled = {
        "constant": (3.0, "not_identified", "does not vary"),
        "matched": (
            (SIMPLE["set"] + SIMPLE["x"]) * 0.1 - SIMPLE["x"] * 0.1,
            "not_identified",
            "does not vary",
        ),
        "empty": (np.nan, "not_identified", "No set"),
        "cases_only": (SIMPLE["x"].where(SIMPLE["case"] == 1), "not_identified", "No set"),
        "collinear": (2 * SIMPLE["bmi"] + (SIMPLE["smoke"] == "now"), "not_identified", "dependent"),
        "one_level": (
            SIMPLE["x"].where(SIMPLE["smoke"] == "now"),
            "not_identified",
            "does not vary within sets, so",
        ),
        "outcome": (SIMPLE["case"] + SIMPLE["x"] / 100, "separated", "separates"),
        "infinite": (SIMPLE["x"].where(SIMPLE["x"] < 2, np.inf), "unreadable", "infinite"),
        "text": (SIMPLE["x"].astype(object).where(SIMPLE["x"] > 0, "<LOD"), "unreadable", "detection limit"),
    }
    frame = SIMPLE.assign(**{name: column for name, (column, *_) in spoiled.items()})
    with pytest.warns(RrjaxWarning, match="No estimate for 9 exposures"):
        table = scan(frame, [*spoiled, "x", "dose"])
    for name, (_, status, reason) in spoiled.items():
        row = table.loc[name]
        assert row["status"] == status and reason in row["reason"], name
        assert row[["estimate", "se", "p_value", "q_value"]].isna().all()
    pd.testing.assert_frame_equal(table.loc[["x", "dose"]], scan(SIMPLE, ["x", "dose"]), check_dtype=False)


def test_blocks_the_rows_order_and_units_change_nothing(monkeypatch):
    names = ["x", "dose", "gappy"]
    whole = scan(SIMPLE, names, per="sd")
    monkeypatch.setattr(module, "CELLS_AT_ONCE", 2 * len(SIMPLE))
    changed = SIMPLE.assign(x=SIMPLE["x"] * 1e200, dose=SIMPLE["dose"] + 1e6).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(
        scan(changed, names, per="sd").drop(columns="per"), whole.drop(columns="per")
    )


def test_increments_themes_and_two_categories():
    frame = SIMPLE.assign(kind=pd.Categorical(SIMPLE["binary"].map({0: "no", 1: "yes"})))
    plain = scan(frame, ["x", "binary"])
    table = scan(frame, None, themes={"a": ["x"], "b": ["kind"]}, per={"x": -2}, reference={"kind": "yes"})
    assert table["theme"].to_dict() == {"x": "a", "kind[no]": "b"}
    np.testing.assert_allclose(table["lower"], plain["upper"] * [-2, -1])


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "clinic", "weights": "weight", "offset": "tied"},
        {"counts": "count"},
        pytest.param({"method": "firth"}, marks=pytest.mark.slow),
    ],
    ids=["robust", "counts", "firth"],
)
def test_options_give_what_fit_gives(options):
    frame = SIMPLE.assign(weight=0.5 + SIMPLE["set"] % 4, count=1 + SIMPLE["set"] % 3)
    fit = alone(frame, "no_former", **options)
    wanted, row = fit.summary("iqr").iloc[0], scan(frame, ["no_former"], per="iqr", **options).iloc[0]
    pd.testing.assert_series_equal(row[wanted.index], wanted, rtol=1e-6)
    assert row["cases"] == fit.usage.cases


@pytest.mark.thorough
@pytest.mark.parametrize("largest", [6, 11])
def test_sets_of_any_shape_give_the_reference_estimates(largest):
    rng = np.random.default_rng(largest)
    sets = np.repeat(np.arange(60), rng.integers(4, largest + 1, 60))
    frame = pd.DataFrame(rng.normal(size=(len(sets), 5)), columns=["a", "b", "c", "bmi", "known"])
    frame[["a", "b", "c"]] = frame[["a", "b", "c"]].mask(rng.random((len(sets), 3)) < [0, 0.2, 0.6])
    frame = frame.assign(set=sets, case=rng.random(len(sets)) < 0.5)
    model = MODEL | {"confounders": ["bmi"], "offset": "known"}
    for name, row in quietly(scan, frame, ["a", "b", "c"], **model).iterrows():
        data = quietly(MatchedData.from_frame, frame, exposures=[name], **model)
        wanted = full_mle(reference_sets(data))
        np.testing.assert_allclose(row["estimate"], wanted[0][0] / data.scale[0], rtol=1e-6)


@pytest.mark.thorough
def test_sparse_exposures_end_as_fit_ends():
    rng, frame = np.random.default_rng(0), FRAME.query("set <= 40")
    values = np.where(rng.random((80, 120)) < np.linspace(0.4, 0.8, 120), np.nan, rng.normal(size=(80, 120)))
    exposures = pd.DataFrame(values).add_prefix("e")
    frame = frame.join(exposures)
    table = quietly(scan, frame, exposures.columns)
    for name, row in table.iterrows():
        try:
            estimate, status = alone(frame, name).summary()["estimate"].iloc[0], "ok"
        except rrjax.RrjaxError as error:
            estimate, status = np.nan, "separated" if "separates" in str(error) else "not_identified"
        assert (row["status"], row["estimate"]) == (status, pytest.approx(estimate, nan_ok=True))
    assert table["status"].nunique() == 3


@pytest.mark.parametrize(
    ("exposures", "options", "error", "message"),
    [
        ([], {}, DataError, "Name the columns"),
        (["dosee"], {}, DataError, "Did you mean 'dose'"),
        (["x", "bmi"], {}, DataError, "more than once"),
        (["x"], {"confounders": ["clinic"]}, DataError, "does not vary"),
        (["x"], {"quantiles": 1}, SettingsError, "quantiles"),
        (["x"], {"quantiles": 4, "per": "sd"}, SettingsError, "not both"),
        (["x"], {"per": {"bmi": 5}}, SettingsError, "'bmi'"),
        (["x"], {"method": "ridge"}, SettingsError, "'firth'"),
        (["x"], {"method": "firth", "cluster": "clinic"}, SettingsError, "clusters"),
    ],
)
def test_what_concerns_every_model_is_refused(exposures, options, error, message):
    with pytest.raises(error, match=message):
        scan(SIMPLE, exposures, **options)
