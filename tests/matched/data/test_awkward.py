"""Ordinary inputs that other tools get wrong, and the right outcome for each."""

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax import RrjaxWarning
from rrjax.errors import DataError, NotIdentifiedError, SeparationError
from rrjax.matched.methods.registry import NAMES
from rrjax.reference.matched_mle import full_mle, split_sets
from tests.matched.support import DATA, answers, awkward, bdendo, study

INFERT = answers("matched/infert/clogit.json")["models"][0]
SAME_DATA = {"baseline": 1, "string_ids": 1, "shift_2000": 1, "scale_1e6": 1e6, "scale_1e-6": 1e-6}
ONE_THEME = {"abortions": ["spontaneous", "induced"]}
NO_MLE = ["duplicate_column", "sum_column", "complete_separation", "quasi_separation"]


@pytest.mark.parametrize("scale", ["auto", "none"])
@pytest.mark.parametrize(("name", "factor"), SAME_DATA.items())
def test_ids_shifts_and_units_give_inferts_coefficients(name, factor, scale):
    fit = rrjax.fit(awkward(name, scale=scale), "full")
    np.testing.assert_allclose(fit.summary()["estimate"] * [1, factor], INFERT["coef"], rtol=1e-8)
    np.testing.assert_allclose(fit.summary()["se"] * [1, factor], INFERT["se"], rtol=1e-7)
    assert "inf" not in repr(fit)


@pytest.mark.slow
@pytest.mark.parametrize("method", NAMES)
def test_every_method_is_unchanged_by_them(method):
    tables = [rrjax.fit(awkward(name, themes=ONE_THEME), method).summary() for name in SAME_DATA]
    ratios = np.array([table["estimate"] / table["se"] for table in tables])
    # A sampler may take another path after a change in the last bit.
    np.testing.assert_allclose(ratios, ratios[[0] * len(ratios)], rtol=0.1 if "ess" in tables[0] else 1e-6)


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("sets_without_case", {"no case in the set": (20, 10)}),
        ("missing_set_id", None),
        ("missing_covariate", None),
    ],
)
def test_what_is_left_out_is_counted_by_reason(name, left_out):
    with pytest.warns(RrjaxWarning, match="Left out") as caught:
        data = awkward(name)
    frame = pd.read_csv(DATA / "awkward" / f"{name}.csv")
    usable = frame.dropna()
    sets = split_sets(usable.iloc[:, 2:], usable["case"], usable["set"])
    fit, counts = rrjax.fit(data, "full"), data.usage.left_out
    np.testing.assert_allclose(fit.summary()["estimate"], full_mle(sets).coefficients, rtol=1e-8)
    assert (fit.usage.rows, fit.usage.sets) == (sum(len(each.x) for each in sets), len(sets))
    assert sum(count.rows for count in counts.values()) == len(frame) - fit.usage.rows
    assert sum(count.sets for count in counts.values()) == frame["set"].nunique() - fit.usage.sets
    assert sum(count.rows for reason, count in counts.items() if "missing" in reason) == len(frame) - len(
        usable
    )
    assert left_out is None or counts == left_out
    assert all(
        reason in str(caught[0].message) and reason in " ".join(repr(fit).split()) for reason in counts
    )


@pytest.mark.parametrize("scale", ["auto", "none", "median"])
@pytest.mark.parametrize(
    ("name", "column"), [("constant_column", "one"), ("matching_variable_float", "log_age")]
)
def test_a_column_that_is_constant_within_sets_is_named(name, column, scale):
    with pytest.raises(DataError, match=f"'{column}.* does not vary within sets"):
        awkward(name, scale=scale)


def test_rounding_error_is_not_variation():
    frame = bdendo()
    with pytest.raises(DataError, match="'age' does not vary"):
        study(frame.assign(age=(frame["set"] * 0.1 + frame["known"]) - frame["known"]))


@pytest.mark.parametrize(
    ("name", "columns"),
    [("duplicate_column", "'induced', 'again'"), ("sum_column", "'spontaneous', 'induced', 'total'")],
)
def test_dependent_columns_are_named(name, columns):
    with pytest.raises(NotIdentifiedError, match=f"the columns {columns} are linearly dependent.*'ridge'"):
        rrjax.fit(awkward(name), "full")


def test_dependent_themes_are_named():
    with pytest.raises(NotIdentifiedError, match="'drug', 'again' are linearly dependent"):
        rrjax.fit(study(themes={"drug": ["est", "non"], "again": ["non", "est"]}), "reduced")


@pytest.mark.parametrize("name", ["complete_separation", "quasi_separation"])
def test_separation_names_the_column_and_the_way_out(name):
    with pytest.raises(SeparationError, match=r"model, 'x' separates.*'firth', 'ridge' and 'lasso'"):
        rrjax.fit(awkward(name), "full")


def test_separation_by_two_columns_together_names_both():
    frame = bdendo().assign(
        gall=lambda f: 3 * f["known"] + f["case"] * (f["set"] % 2), hyp=lambda f: f["known"]
    )
    with pytest.raises(SeparationError, match=r"a combination of '(gall|hyp)', '(gall|hyp)'"):
        rrjax.fit(study(frame), "full")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "lasso", "two_stage", "partial_factor"])
def test_bayesian_methods_fit_where_there_is_no_mle(method):
    for name in NO_MLE:
        fit = rrjax.fit(awkward(name, themes=ONE_THEME), method)
        assert (fit.summary()["ess"] >= 1000).all() and (fit.summary()["rhat"] <= 1.01).all()
        determined = {"duplicate_column": ["induced", "again"], "sum_column": ["spontaneous", "total"]}
        chance = fit.contrast(dict.fromkeys(determined.get(name, ["x"]), 1))["p_positive"]
        # Only a few cases have x in the quasi-separated file, so there the prior decides how sure a fit is.
        assert chance > (0.6 if name == "quasi_separation" else 0.95)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["eb1", "eb2", "firth"])
def test_other_methods_that_need_the_full_model_say_so(method):
    with pytest.raises(NotIdentifiedError, match="'induced', 'again'"):
        rrjax.fit(awkward("duplicate_column", themes=ONE_THEME), method)
    if method != "firth":
        with pytest.raises(SeparationError, match="'x' separates"):
            rrjax.fit(awkward("quasi_separation", themes=ONE_THEME), method)


def test_cases_coded_one_and_two_need_a_choice():
    with pytest.raises(DataError, match=r"'case' has the values 1, 2\. .*case_value="):
        awkward("case_coded_1_2")
    estimates = rrjax.fit(awkward("case_coded_1_2", case_value=2), "full").summary()["estimate"]
    np.testing.assert_allclose(estimates, INFERT["coef"], rtol=1e-8)
