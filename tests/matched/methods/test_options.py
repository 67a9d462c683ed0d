"""What users of clogit expect, against R (bdendo/options.R) and independent calculations."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import chi2

import rrjax
from rrjax import MatchedData, RrjaxWarning, Status
from rrjax.errors import DataError, SeparationError, SettingsError
from rrjax.matched.analyses.theme_test import likelihood_ratio_test
from rrjax.reference.matched_mle import derivatives, split_sets
from tests.matched.support import EXPOSURES, answers, awkward, bdendo, quietly, read, study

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


def penalised_drop(sets, estimate, term, value, penalty=0.5):
    """Twice the fall in the (penalised) log likelihood when one term is held, by SciPy."""

    def loss(coefficients):
        likelihood, _, information = derivatives(sets, coefficients)
        return -likelihood - penalty * np.linalg.slogdet(information)[1]

    others = np.delete(estimate, term)
    if len(others) == 0:
        return 2 * (loss(np.array([value])) - loss(estimate))
    best = min(
        minimize(lambda b: loss(np.insert(b, term, value)), start).fun for start in (others, 0 * others)
    )
    return 2 * (best - loss(estimate))


def small_sets(frame, names):
    return split_sets(frame[names].to_numpy(), frame["case"], frame["set"])


@pytest.mark.slow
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


def test_firth_adds_a_half_to_each_discordant_count():
    """For pairs and one binary exposure the estimate is log((n10 + 1/2) / (n01 + 1/2))."""
    for n10, n01 in [(7, 0), (5, 2)]:
        x = np.array([1, 0] * n10 + [0, 1] * n01 + [1, 1])
        data = MatchedData.from_arrays(x, [1, 0] * 8, np.arange(16) // 2)
        row = rrjax.fit(data, "firth").summary().iloc[0]
        assert row["estimate"] == pytest.approx(np.log((n10 + 0.5) / (n01 + 0.5)), abs=1e-7)

        def penalised(b, n10=n10, n01=n01):
            return -(n10 + 0.5) * np.logaddexp(0, -b) - (n01 + 0.5) * np.logaddexp(0, b)

        drops = 2 * (penalised(row["estimate"]) - penalised(np.array([row["lower"], row["upper"], 0])))
        np.testing.assert_allclose(chi2.sf(drops, 1), [0.05, 0.05, row["p_value"]], rtol=1e-6)


def check_firth(frame, names, terms):
    table = rrjax.fit(
        quietly(MatchedData.from_frame, frame, case="case", strata="set", exposures=names), "firth"
    )
    table, sets = table.summary(), small_sets(frame, names)
    estimate = table["estimate"].to_numpy()
    np.testing.assert_allclose(np.sqrt(np.diag(np.linalg.inv(derivatives(sets, estimate)[2]))), table["se"])
    for term in terms:
        row = table.iloc[term]
        drops = [
            penalised_drop(sets, estimate, term, row[column]) for column in ("estimate", "lower", "upper")
        ]
        np.testing.assert_allclose(drops, [0, chi2.ppf(0.95, 1), chi2.ppf(0.95, 1)], atol=1e-5)


@pytest.mark.slow
def test_firth_on_separated_data_matches_scipy():
    frame = read("infert").query("set <= 14").assign(x=lambda f: f["case"] * (f["set"] % 2))
    check_firth(frame, ["x", "induced"], [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["complete_separation", "quasi_separation"])
def test_firth_on_the_separated_files_matches_scipy(name):
    rows = awkward(name, scale="none").rows
    frame = pd.DataFrame(rows.x, columns=["a", "b", "x"]).assign(case=rows.case, set=rows.set_index)
    check_firth(frame.query("set % 3 == 0"), ["a", "b", "x"], [0, 1, 2])


@pytest.mark.slow
def test_firth_and_reduced_profiles_on_sets_with_several_cases():
    frame = read("bacteria")
    check_firth(frame, ["late", "late_x_active"], [0, 1])
    themes = {"time": {"week": 0.5, "late": -2.0}, "drug": {"late_x_active": 1.0}}
    columns = {"exposures": ["week", "late", "late_x_active"], "themes": themes}
    data = quietly(MatchedData.from_frame, frame, case="case", strata="set", **columns)
    fit = rrjax.fit(data, "reduced", interval="profile", level=0.9)
    effects = fit.theme_effects()
    sets = small_sets(frame.assign(time=0.5 * frame["week"] - 2 * frame["late"]), ["time", "late_x_active"])
    for limit in effects.loc["time", ["lower", "upper"]]:
        drop = penalised_drop(sets, effects["estimate"].to_numpy(), 0, limit, penalty=0)
        assert drop == pytest.approx(chi2.ppf(0.9, 1), abs=1e-5)
    np.testing.assert_allclose(
        fit.summary().loc["late", "lower"], -2 * effects.loc["time", "upper"], rtol=1e-6
    )


def test_likelihood_ratio_test_matches_r():
    result = likelihood_ratio_test(study())
    np.testing.assert_allclose(result[:3], np.concatenate(list(R["themes"].values())), rtol=1e-8)
    assert "3 degrees of freedom" in str(result)
    with pytest.raises(SettingsError, match="clusters"):
        likelihood_ratio_test(study(cluster="clinic"))


def test_probabilities_need_no_outcome_and_match_r():
    fit, frame = rrjax.fit(study(offset="known"), "full"), bdendo()
    wanted = np.array(R["predicted"]["probability"])
    shuffled = frame.drop(columns="case").rename(columns={"set": "visit"}).sample(frac=1, random_state=0)
    np.testing.assert_allclose(fit.predict(shuffled, strata="visit").sort_index(), wanted, rtol=1e-7)
    array = frame[[*EXPOSURES, "age", "known"]].to_numpy()
    np.testing.assert_allclose(fit.predict(array, strata=frame["set"]), wanted, rtol=1e-7)

    frame.loc[0, "gall"] = np.nan
    with pytest.warns(RrjaxWarning, match="missing value"):
        assert list(fit.predict(frame).isna()) == list(frame["set"] == frame["set"][0])


def test_new_rows_are_read_as_the_fitted_ones_were():
    frame = bdendo().dropna(subset="dose").assign(age=lambda f: f["age"] + f["known"])
    formula = "case ~ gall + hyp + center(age) + strata(set) | ob + C(dose)"
    fit = rrjax.fit(quietly(MatchedData.from_formula, formula, frame, scale="median"), "full")
    few = frame[frame["set"] == frame["set"].iloc[0]]
    pd.testing.assert_series_equal(fit.predict(few), fit.predict(frame)[few.index])
    assert np.log(fit.predict(frame)[frame["case"] == 1]).sum() == pytest.approx(fit.log_likelihood)
    with pytest.raises(DataError, match="'dose' has 'huge'"):
        fit.predict(few.assign(dose="huge"))


@pytest.mark.parametrize(
    ("method", "given", "options", "message"),
    [
        *[
            (name, {"counts": "count"}, {}, "counts of sets")
            for name in ("eb1", "ridge", "lasso", "two_stage")
        ],
        *[(name, {"cluster": "clinic"}, {}, "clusters") for name in ("eb2", "ridge", "firth")],
        ("firth", {"weights": "sampling"}, {}, "sampling weights"),
        (
            "full",
            {"cluster": "clinic"},
            {"interval": "profile"},
            "profile-likelihood intervals cannot honour",
        ),
        *[(name, {"themes": None}, {}, "needs themes") for name in ("reduced", "eb1", "eb2", "two_stage")],
        ("ridge", {}, {"interval": "profile"}, "no option 'interval'"),
        ("full", {}, {"ess": 4000}, "no option 'ess'"),
        ("full", {}, {"level": 95}, "level must be"),
        ("full", {}, {"interval": "exact"}, "'wald', 'profile'"),
        ("full", {}, {"seed": -1}, "seed"),
        ("eb1", {}, {"resamples": 10}, "resamples"),
        ("rigde", {}, {}, "no method 'rigde'"),
        (rrjax.BayesRidge, {}, {}, "rather than its class"),
    ],
)
def test_what_a_method_cannot_honour_is_refused(method, given, options, message):
    with pytest.raises(SettingsError, match=message):
        rrjax.fit(study(**given), method, **options)


def test_fit_many_keeps_order_across_shapes_and_failures():
    separated = study(bdendo().assign(gall=lambda f: f["case"]))
    datasets = [study(), awkward("baseline"), separated, study(offset="known")]
    fits = rrjax.fit_many(datasets, "full")
    assert [fit.status for fit in fits] == [Status.OK, Status.OK, Status.SEPARATED, Status.OK]
    for index in (0, 1, 3):
        pd.testing.assert_frame_equal(fits[index].summary(), rrjax.fit(datasets[index], "full").summary())
    assert "separates" in repr(fits[2])
    with pytest.raises(SeparationError, match="'gall'"):
        fits[2].summary()
    assert rrjax.fit_many([], "full") == []
