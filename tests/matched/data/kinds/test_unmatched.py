"""Unmatched studies: R's answers, the intercept, and what is refused."""

import numpy as np
import pytest

import rrjax
from rrjax import UnmatchedData
from rrjax.errors import DataError, SeparationError, SettingsError
from tests.matched.cohorts import ANSWERS, assert_as_in_r, cohort, pbc, unmatched
from tests.matched.support import answers


def with_intercept_first(fit):
    summary = fit.summary()
    return {name: np.array([fit.intercept()[name], *summary[name]]) for name in ("estimate", "se")}


@pytest.mark.thorough
def test_a_real_study_gives_the_answer_of_glm():
    model = answers("cohort/pbc/reference.json")["models"][-1]
    fit = rrjax.fit(UnmatchedData.from_frame(pbc(), case="event", exposures=model["exposures"]), "full")
    assert_as_in_r(fit.summary(), model)
    assert fit.log_likelihood == pytest.approx(model["log_likelihood"], abs=1e-7)


def test_the_intercept_the_aic_and_the_predictions_are_those_of_glm():
    fit = rrjax.fit(UnmatchedData.from_formula("event ~ age + bili + offset(known)", pbc()), "full")
    wanted = ANSWERS["logistic"]
    assert_as_in_r(with_intercept_first(fit), wanted)
    assert fit.aic == pytest.approx(wanted["aic"][0]) and fit.covariance().shape == (2, 2)
    np.testing.assert_allclose(fit.predict(pbc()[:5]), wanted["chance"])
    assert "276 people used (111 cases)" in repr(fit) and "odds ratio" in repr(fit)


@pytest.mark.slow
def test_weights_and_clusters_give_the_sandwich():
    data = UnmatchedData.from_formula("event ~ age + bili + cluster(clinic)", pbc(), weights="w")
    assert_as_in_r(with_intercept_first(rrjax.fit(data, "full")), ANSWERS["survey"])


def test_counts_give_the_scale_of_repeated_rows():
    frame = pbc().eval("n = 2 + clinic % 3")
    counted, repeated = unmatched(frame, counts="n"), unmatched(frame.loc[frame.index.repeat(frame["n"])])
    assert counted.usage == repeated.usage
    np.testing.assert_allclose(counted.scale, repeated.scale)
    np.testing.assert_allclose(counted.scale, 2 * frame.loc[repeated.rows.labels, list(counted.terms)].std())
    np.testing.assert_allclose(np.hstack(counted.origin), np.hstack(repeated.origin))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("event ~ age - 1", "always has an intercept"),
        ("event ~ 0 + age", "always has an intercept"),
        ("event ~ age + strata(sex)", "no strata"),
        ("event ~ age + one", "'one' does not vary between people"),
        ("one ~ age", "'one' has no controls"),
        ("coded ~ age", "'coded' has the values 1, 2.*case_value="),
    ],
)
def test_bad_input_names_its_cause(formula, message):
    with pytest.raises(DataError, match=message):
        UnmatchedData.from_formula(formula, pbc().assign(one=1).eval("coded = event + 1"))


def test_separation_is_an_error():
    frame = pbc().eval("bili = event * (clinic < 9)")
    with pytest.raises(SeparationError, match="'bili' separates cases from controls"):
        rrjax.fit(UnmatchedData.from_formula("event ~ age + bili", frame), "full")


@pytest.mark.slow
def test_only_unmatched_data_have_an_intercept():
    with pytest.raises(SettingsError, match="these are cohort data"):
        rrjax.fit(cohort(), "full").intercept()
