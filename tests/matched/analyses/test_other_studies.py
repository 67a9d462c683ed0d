"""Every method and verb on a cohort and on unmatched people."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_expit, logsumexp

import rrjax
from rrjax import CohortData, UnmatchedData, plots
from rrjax.errors import DataError, SettingsError
from rrjax.matched.methods.registry import NAMES
from tests.matched.cohorts import (
    ANSWERS,
    HEART,
    MODEL,
    assert_as_in_r,
    cohort,
    heart,
    partial_likelihood,
    pbc,
    read,
    unmatched,
)
from tests.matched.support import DATA, study

slow = pytest.mark.slow
BOTH = pytest.mark.parametrize("build", [cohort, unmatched])


def assert_comes_back(fit, frame, path):
    for with_data in (False, True):
        fit.save(path, with_data=with_data)
        loaded = rrjax.load_fit(path)
        assert repr(loaded) == repr(fit)
        pd.testing.assert_frame_equal(loaded.summary("sd"), fit.summary("sd"))
        pd.testing.assert_series_equal(loaded.predict(frame), fit.predict(frame))
    assert type(loaded.data) is type(fit.data) and loaded.data.set_labels.equals(fit.data.set_labels)
    jax.tree.map(np.testing.assert_array_equal, loaded.data.arrays, fit.data.arrays)


def test_a_cohorts_results_speak_of_hazard_ratios_and_are_saved(tmp_path):
    fit = rrjax.fit(heart(themes={"care": HEART[2:]}).with_themes(None), "full")
    tables = [fit.summary(), fit.mixture_effect(), rrjax.dose_response(fit, "age")]
    for table in tables:
        np.testing.assert_allclose(table[["hazard_ratio", "hr_lower"]], np.exp(table[["estimate", "lower"]]))
    figures = [plots.plot_forest(fit), plots.plot_dose_response(fit, "age")]
    texts = [repr(fit), repr(rrjax.journal_table(fit)), repr(rrjax.mixture_table(fit))]
    texts += [str(figure.findobj(lambda artist: "Text" in type(artist).__name__)) for figure in figures]
    for text in texts:
        assert "hazard ratio" in text.lower() and "odds" not in text.lower() and "OR " not in text
    assert_comes_back(fit, read("heart"), tmp_path / "fit.npz")
    with pytest.raises(DataError, match="not the data that were fitted"):
        rrjax.load_fit(tmp_path / "fit.npz", data=heart(entry=None))
    with pytest.raises(SettingsError, match="some odds ratios"):
        rrjax.journal_table([fit, rrjax.fit(study(), "full")])


def test_version_2_opens():
    loaded = rrjax.load_fit(DATA / "saved" / "cohort-with-rows-2.npz")
    assert_as_in_r(loaded.summary(), ANSWERS["rows"])
    jax.tree.map(np.testing.assert_allclose, loaded.data.arrays, heart(id="id").arrays)
    loaded = rrjax.load_fit(DATA / "saved" / "unmatched-2.npz")
    np.testing.assert_allclose(loaded.predict(pbc()[:5]), ANSWERS["logistic"]["chance"])


def test_a_cohort_is_described_by_person():
    table = rrjax.describe(heart(id="id")).frame
    assert list(table) == ["With an event (n = 75)", "Without (n = 28)"]
    assert table.loc["surgery"].tolist() == ["9 (12.0%)", "7 (25.0%)"]


@slow
def test_influence_nested_models_and_predictions_are_rs():
    found = rrjax.influence(rrjax.fit(heart(id="id"), "full"))
    np.testing.assert_allclose(
        found[:10].to_numpy().ravel(), ANSWERS["rows"]["dfbeta"], rtol=1e-6, atol=1e-12
    )
    smaller, larger = (
        rrjax.fit(CohortData.from_formula(f"Surv(time, event) ~ {terms}", pbc()), "full")
        for terms in ("age", "age + bili + protime + factor(edema)")
    )
    wanted, test = ANSWERS["plain"], rrjax.likelihood_ratio_test(smaller, larger, bartlett=True)
    assert [test.statistic, larger.aic] == pytest.approx(wanted["against_age"] + wanted["aic"])
    assert test.df == 4 and 1 <= test.correction < 1.2
    assert np.ptp(np.log(larger.predict(pbc()[:5]) / wanted["risk"])) < 1e-7
    in_years = rrjax.fit(CohortData.from_formula("Surv(years, event) ~ age", pbc()), "full")
    with pytest.raises(SettingsError, match="not of the same rows"):
        rrjax.likelihood_ratio_test(in_years, larger)


@slow
@BOTH
@pytest.mark.parametrize("name", NAMES)
def test_every_method_fits_and_is_saved(build, name, tmp_path):
    data = build()
    fit, full = rrjax.fit(data, name), rrjax.fit(data, "full").summary()
    summary = fit.summary().drop("ast")  # which `reduced` fixes
    assert list(summary.index) == ["bili", "protime", "copper", "age"]
    assert (np.abs(summary["estimate"] - full["estimate"]) / full["se"]).max() < (
        4 if name == "reduced" else 1.5
    )
    assert ((summary["lower"] < summary["estimate"]) & (summary["estimate"] < summary["upper"])).all()
    assert_comes_back(fit, pbc(), tmp_path / "fit.npz")
    if fit.is_bayesian:
        assert fit.draws("coefficients").shape[-1] == 5 and data.kind.ratio in fit.notes[1]
        assert fit.to_datatree()["log_likelihood"]["case"].sizes["person"] == 276
        assert len(plots.plot_trace(fit, "age").axes) == 2


@slow
@BOTH
def test_the_themes_are_tested_and_robust_fits_have_joint_tests(build):
    data = build()
    test = rrjax.likelihood_ratio_test(data)
    gain = rrjax.fit(data, "full").log_likelihood - rrjax.fit(data, "reduced").log_likelihood
    assert test.df == 2 and test.statistic == pytest.approx(2 * gain) and 1 <= test.correction < 1.2
    robust = rrjax.fit(build(cluster="clinic"), "full")
    assert rrjax.joint_test(robust, "ast").p_value == pytest.approx(robust.summary().loc["ast", "p_value"])
    changes = rrjax.influence(robust).groupby(pbc()["clinic"]).sum()
    np.testing.assert_allclose(changes.T @ changes, robust.covariance())


@slow
def test_firths_estimate_maximises_the_penalised_likelihood_under_separation():
    frame = pbc()[:60].eval("bili = (1 - event) * (clinic < 20)")

    def cox(beta):
        value, _, information = partial_likelihood(data, beta)
        return value, information

    def logistic(beta):
        x = np.column_stack([data.rows.x, np.ones(60)])
        chance = np.exp(log_expit(x @ beta))
        return log_expit(np.where(data.rows.case, 1, -1) * (x @ beta)).sum(), x.T * (
            chance * (1 - chance)
        ) @ x

    for build, surface, size in [(cohort, cox, 5), (unmatched, logistic, 6)]:
        data = build(frame)
        best = minimize(lambda b, f=surface: -f(b)[0] - np.linalg.slogdet(f(b)[1])[1] / 2, np.zeros(size))
        np.testing.assert_allclose(rrjax.fit(data, "firth").values["estimate"], best.x[:5], atol=1e-3)


@slow
def test_splitting_follow_up_changes_neither_the_jackknife_nor_cross_validation():
    whole = pbc().reset_index(names="id").assign(start=0)
    early, late = (
        whole.eval("time = time * (0.1 + id / 400)").assign(event=0),
        whole.eval("start = time * (0.1 + id / 400)"),
    )
    options = {"entry": "start", "id": "id", "scale": "none"}
    both = [cohort(frame, **options) for frame in (whole, pd.concat([early, late], ignore_index=True))]
    pd.testing.assert_frame_equal(*(rrjax.fit(data, "eb2").summary() for data in both), rtol=1e-6)
    first, second = (rrjax.leave_one_set_out(rrjax.fit(data, "ridge", ess=4000)) for data in both)
    assert len(second) == 276 and np.abs(first["elpd"] - second["elpd"]).mean() < 0.005


@slow
@BOTH
def test_cross_validation_agrees_with_a_refit_without_the_person(build):
    from rrjax.matched.results.export import pointwise_log_likelihood

    data = build(scale="none")
    table = rrjax.leave_one_set_out(rrjax.fit(data, "ridge", ess=4000))
    person = table["pareto_k"].idxmax()
    refit = rrjax.fit(build(pbc().drop(person), scale="none"), "ridge", ess=4000)
    if build is cohort:
        held_out = pointwise_log_likelihood(data, refit.working_coefficients())[
            ..., data.set_labels.get_loc(person)
        ]
        wanted = logsumexp(held_out) - np.log(held_out.size)
    else:
        wanted = np.log(np.abs(1 - pbc()["event"] - refit.predict(pbc()))[person])
    assert table.loc[person, "elpd"] == pytest.approx(wanted, abs=0.15)
    assert rrjax.cross_validate(rrjax.compare(data, ["ridge", "full"]))["gain"].iloc[0] > 20


@slow
def test_a_rare_outcomes_intercept_is_not_shrunk():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=20_000), "case": np.arange(20_000) < 12})
    fit = rrjax.fit(UnmatchedData.from_formula("case ~ x", frame), "ridge", ess=10_000, confounder_sd=0.001)
    slope, intercept = np.meshgrid(np.linspace(-1.5, 1.5, 61), np.linspace(-10, -6, 81))
    sign, scale = np.where(frame["case"], 1, -1), fit.data.scale[0]
    log_posterior = np.array(
        [
            log_expit(sign * (a + b * frame["x"].to_numpy())).sum()
            for a, b in zip(intercept.flat, slope.flat, strict=True)
        ]
    )
    log_posterior -= 2.5 * np.log1p(
        (slope.ravel() * scale) ** 2 / 4
    )  # the ridge's marginal prior, t with 4 degrees
    wanted = np.exp(log_posterior - logsumexp(log_posterior)) @ intercept.ravel()
    assert fit.intercept()["estimate"] == pytest.approx(wanted, abs=4 * fit.intercept()["se"] / 100)


@pytest.mark.thorough
def test_a_cohort_is_scanned_as_coxph_fits_each_exposure():
    frame = pbc().assign(flat=1.0, male=lambda frame: frame["sex"] == "m")
    design = {"time": "years", "event": "event", "entry": "entry", "strata": "sex", "confounders": ["age"]}
    with pytest.warns(rrjax.RrjaxWarning, match="No estimate for 2 exposures"):
        table = rrjax.scan(frame, exposures=["gappy", "bili", "flat", "male"], **design)
    wanted = {name: [ANSWERS["gappy"][name][0], ANSWERS["strata"][name][1]] for name in ("coef", "se")}
    assert_as_in_r(table[:2], wanted)
    assert table.loc["gappy", ["cases", "controls"]].sum() == 207 and "hazard_ratio" in table
    assert set(table["reason"][2:]) == {"It does not vary within risk sets."}
    assert plots.plot_volcano(table).axes[0].get_xlabel() == "Hazard ratio per unit"


@slow
def test_unmatched_people_are_scanned_as_glm_fits_each_exposure():
    table = rrjax.scan(pbc(), case="event", exposures=["gappy", "bili"], confounders=["age"])
    assert_as_in_r(table[:1], {name: ANSWERS["gappy_logistic"][name][1:2] for name in ("coef", "se")})
    assert "no matching" in table.attrs["notes"][0]


@slow
@pytest.mark.parametrize(
    ("kind", "design"), [(UnmatchedData, {"case": "event"}), (CohortData, {"time": "time", "event": "event"})]
)
def test_a_robust_scan_by_quantiles_is_the_fit_of_those_groups(kind, design):
    frame = pbc().assign(group=lambda frame: np.where(frame["gappy"].isna(), "c", frame["sex"]))
    design = design | {"confounders": ["age", "group"], "weights": "w", "cluster": "clinic"}
    table = rrjax.scan(frame, exposures=["gappy"], quantiles=3, **design).loc["gappy"]
    frame = frame.dropna()
    cuts = (frame if kind is CohortData else frame.query("event == 0"))["gappy"].quantile([1 / 3, 2 / 3])
    thirds = frame.assign(third=pd.cut(frame["gappy"], [-np.inf, *cuts, np.inf]))
    wanted = rrjax.fit(kind.from_frame(thirds, exposures=["third"], **design), "full").summary()
    columns = ["estimate", "se", "lower", "p_value"]
    np.testing.assert_allclose(table[columns][1:], wanted[columns][:2], rtol=1e-6)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({}, "Name the outcome"),
        ({"event": "event"}, "Name the outcome"),
        ({"case": "event", "time": "time"}, "case= is for a case-control study"),
        ({"case": "event", "entry": "entry"}, "entry= is for a cohort"),
    ],
)
def test_a_scan_of_no_clear_kind_is_refused(design, message):
    with pytest.raises(SettingsError, match=message):
        rrjax.scan(pbc(), exposures=MODEL["exposures"], **design)


@slow
def test_a_wild_value_does_not_reach_the_slopes_through_the_intercepts_prior():
    frame = pbc()
    frame.loc[0, "bili"] = 1e6  # a case, whom any positive slope fits
    with pytest.warns(rrjax.RrjaxWarning, match="far from all its other values"):
        wild = rrjax.fit(unmatched(frame), "ridge", ess=4000)
    clean = rrjax.fit(unmatched(frame[1:]), "ridge", ess=4000)
    for found, wanted in [(wild.summary(), clean.summary()), (wild.intercept(), clean.intercept())]:
        assert np.max(np.abs(found["estimate"] - wanted["estimate"]) / wanted["se"]) < 0.1


@slow
def test_a_cohorts_robust_intervals_cover_with_few_clusters():
    rng, clinic = np.random.default_rng(0), np.arange(240) // 24

    def with_frailty():
        time = rng.exponential(size=240) * np.exp(0.5 * rng.normal(size=10)[clinic])
        frame = {"x": rng.normal(size=10)[clinic] + rng.normal(size=240), "time": time, "clinic": clinic}
        frame["event"] = time < np.median(time)
        return CohortData.from_formula("Surv(time, event) ~ x + cluster(clinic)", frame)

    fits = rrjax.fit_many([with_frailty() for _ in range(1000)], "full")
    covered = np.mean([fit.values["lower"] < 0 < fit.values["upper"] for fit in fits])
    by_normal_limits = np.mean([abs(fit.values["estimate"]) < 1.96 * fit.values["se"] for fit in fits])
    print(covered, by_normal_limits)
    assert by_normal_limits < 0.91 < covered < 0.975
