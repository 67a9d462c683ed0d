"""What users of clogit expect, against R (bdendo/options.R) and independent calculations."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import chi2

import rrjax
from rrjax import MatchedData, Status
from rrjax.plots.forest import plot_forest
from tests.matched.support import EXPOSURES, answers, bdendo, quietly, study

R = answers("matched/bdendo/options.json")


EVERYTHING = {"offset": "known", "weights": "sampling", "cluster": "clinic"}


def assert_matches_r(table, name):
    np.testing.assert_allclose(table["estimate"], R[name]["coef"], atol=1e-8)
    np.testing.assert_allclose(table["se"], R[name]["se"], rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("offset", {"offset": "known"}),
        ("counts", {"counts": "count"}),
        ("sampling", {"weights": "sampling"}),
        ("cluster", {"cluster": "clinic"}),
        ("everything", EVERYTHING),
    ],
)
def test_offsets_weights_and_clusters_match_r(name, options):
    assert_matches_r(rrjax.fit(study(**options), "full").summary(), name)


def test_reduced_model_honours_them_too():
    fit = rrjax.fit(study(scale="none", **EVERYTHING), "reduced")
    assert_matches_r(pd.concat([fit.theme_effects(), fit.summary().loc[["age"]]]), "reduced_everything")
    assert "20 clusters" in repr(fit) and "robust Wald" in repr(fit)


@pytest.mark.parametrize("scale", ["auto", "median"])
def test_whole_number_weights_equal_repeated_sets(scale):
    frame = bdendo().assign(ob=lambda f: f["ob"] + f["known"])
    repeated = pd.concat([frame[frame["count"] > copy].assign(copy=copy) for copy in range(3)])
    weighted, plain = (
        study(frame, counts="count", scale=scale),
        study(repeated, strata=["set", "copy"], scale=scale),
    )
    np.testing.assert_allclose(weighted.scale, plain.scale)
    if scale == "median":
        assert weighted.cutoffs["ob"] == plain.cutoffs["ob"] == repeated.query("case == 0")["ob"].median()


def test_categories_take_the_chosen_reference():
    columns = {"exposures": EXPOSURES[:3], "confounders": ["age", "dose"], "themes": None}
    fit = rrjax.fit(quietly(study, reference={"dose": "low"}, **columns), "full")
    assert fit.data.confounders == ("age", "dose[high]", "dose[none]")
    assert_matches_r(fit.summary(), "categories")
    assert "dose = low" in repr(fit)


def test_formula_matches_r():
    formula = (
        "case ~ gall + est + log(age) + I(hyp + 2 * ob) + non + offset(known / 2) + strata(set) | gall:est"
    )
    assert_matches_r(rrjax.fit(MatchedData.from_formula(formula, bdendo()), "full").summary(), "formula")


def test_profile_limits_and_p_values_match_r():
    table = rrjax.fit(study(), "full", interval="profile").summary()
    for column, wanted in R["profile"].items():
        np.testing.assert_allclose(table[column], wanted, rtol=1e-6)


@pytest.mark.thorough
def test_profile_limits_next_to_separation():
    rng, datasets = np.random.default_rng(0), []
    for _ in range(120):
        x = rng.normal(size=(48, 6)) * rng.choice([1, 1, 5], size=(48, 6))
        first = rng.logistic(size=24) < (x[0::2] - x[1::2]) @ rng.normal(0, 0.5, 6)
        datasets.append(
            MatchedData.from_arrays(x, np.column_stack([first, ~first]).ravel(), np.arange(48) // 2)
        )
    fits = rrjax.fit_many(datasets, "full", interval="profile")
    assert {fit.status for fit in fits} == {Status.OK, Status.SEPARATED}
    widest = max((fit for fit in fits if not fit.error), key=lambda fit: fit.values["se"][0])
    differences, values = widest.data.arrays.groups[0].x, widest.values
    for limit in (values["lower"][0], values["upper"][0]):
        best = minimize(
            lambda b, at=limit: np.logaddexp(0, -differences @ [at, *b]).sum(), values["estimate"][1:]
        )
        assert 2 * (best.fun + widest.log_likelihood) == pytest.approx(chi2.ppf(0.95, 1), abs=1e-3)


def test_an_exposure_in_no_theme_is_fixed_at_zero():
    fit = rrjax.fit(study(themes={"condition": ["gall", "ob"], "drug": ["est", "non"]}), "reduced")
    row = fit.summary().loc["hyp"]
    assert (row["estimate"], row["odds_ratio"], row["theme"]) == (0, 1, "")
    assert row[["se", "lower", "upper", "p_value"]].isna().all()
    assert "fixed at 0" in repr(fit) and "nan" not in repr(fit).lower()
    plot_forest(fit).savefig(io.BytesIO())
