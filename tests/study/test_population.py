"""The designs for cohorts, nested case-control studies and unmatched people."""

import dataclasses
from collections import Counter

import jax
import numpy as np
import pytest
from scipy import stats

import rrjax
from rrjax import CohortDesign, NestedCaseControlDesign, PriorDesign, UnmatchedDesign
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import within_set_covariance
from rrjax.study import make_dataset
from rrjax.study.population import _without_replacement

slow = pytest.mark.slow
TERMS = {
    "effects": [0.4, 0, -0.5],
    "correlation": 0.4,
    "prevalence": [None, None, 0.3],
    "themes": {"a": [0, 1]},
}


@slow
@pytest.mark.parametrize(
    "design",
    [
        CohortDesign(people=600, dropout=0.3, **TERMS),
        NestedCaseControlDesign(people=600, sets=300, controls=3, **TERMS),
        UnmatchedDesign(people=800, risk=0.3, **TERMS),
    ],
    ids=["cohort", "nested", "unmatched"],
)
def test_maximum_likelihood_finds_the_truth_and_is_the_fit_of_the_frame(design):
    result = rrjax.simulate(design, ["full"], 1000)
    table = result.table(by="term").set_index(["measure", "group"])
    assert (table.loc["bias", "value"].abs() < 4 * table.loc["bias", "mcse"] + 0.01).all()
    assert (np.abs(table.loc["coverage", "value"] - 0.95) < 4 * np.sqrt(0.05 * 0.95 / 1000)).all()

    kind, left = {
        CohortDesign: (rrjax.CohortData, "Surv(time, event) ~"),
        NestedCaseControlDesign: (rrjax.MatchedData, "case ~ strata(set) +"),
        UnmatchedDesign: (rrjax.UnmatchedData, "case ~"),
    }[type(design)]
    summary = rrjax.fit(
        kind.from_formula(f"{left} x1 + x2 + x3", result.dataset(0, 0).frame), "full"
    ).summary()
    columns = ["estimate", "se"]
    np.testing.assert_allclose(result.estimates()[columns][:3], summary[columns], rtol=1e-5)


@slow
def test_risk_and_dropout_are_as_stated():
    frame = make_dataset(CohortDesign([0.0], 100_000, risk=0.2, dropout=0.4)).frame
    assert (frame["time"] == 1).mean() == pytest.approx(0.8 * 0.6, abs=0.006)
    assert frame["event"].sum() / frame["time"].sum() == pytest.approx(-np.log(0.8), rel=0.03)


@slow
def test_the_factors_of_unmatched_people_come_from_their_covariance(float64):
    arrays, truth, frame = make_dataset(UnmatchedDesign(people=50, **TERMS))
    wanted = (frame[["x1", "x2", "x3", "intercept"]] / truth.divisor).cov()
    np.testing.assert_allclose(within_set_covariance(arrays.groups)[0], wanted, atol=1e-12)


@slow
def test_every_choice_of_controls_is_as_likely():
    chosen = _without_replacement(jax.random.key(0), jax.numpy.full(5000, 5), 3)
    counts = Counter(map(frozenset, chosen.tolist()))
    assert len(counts) == 10 and stats.chisquare(list(counts.values())).pvalue > 0.001


def test_the_intercept_is_a_term_apart():
    design = dataclasses.replace(UnmatchedDesign([1, 0, 0], confounders=1), people=50)
    assert design.terms == ("x1", "x2", "x3", "intercept")
    groups = {name: list(places) for name, places in design.default_groups.items()}
    assert groups == {"all": [0, 1], "x1": [0], "x2": [1], "confounders": [2], "intercept": [3]}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CohortDesign([1], risk=1), "risk must be"),
        (lambda: CohortDesign([1], dropout=-0.1), "dropout must be"),
        (lambda: NestedCaseControlDesign([1], 100), "Set people to 101 or more"),
        (lambda: UnmatchedDesign({"intercept": 1}), "follows from risk"),
        (lambda: PriorDesign(kind="cohort", controls=2), "controls is for matched sets"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(SettingsError, match=message):
        make()


@slow
@pytest.mark.parametrize(("kind", "replicates"), [("unmatched", 1000), ("cohort", 300)])
@pytest.mark.parametrize("method", ["ridge", "lasso"])
def test_cox_and_logistic_fits_are_calibrated(kind, replicates, method):
    calibration = rrjax.calibrate(method, PriorDesign(method, sets=100, kind=kind), replicates)
    print(calibration.table())
    assert calibration.p_value > 0.001 and calibration.n_failed <= replicates / 100
