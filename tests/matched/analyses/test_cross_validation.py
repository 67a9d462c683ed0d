"""Leaving out one set at a time, against ArviZ and against refits."""

import arviz_stats
import numpy as np
import pytest

import rrjax
from rrjax import RrjaxWarning
from rrjax.errors import DataError, SettingsError
from rrjax.matched.analyses import cross_validation
from rrjax.matched.analyses.cross_validation import cross_validate, leave_one_set_out
from tests.matched.support import EXPOSURES, TERMS, bdendo, log_chances, study, tiered


@pytest.fixture(scope="module")
def ridge():
    return rrjax.fit(study(), "ridge")


@pytest.mark.thorough
def test_arviz_reads_the_datatree_and_agrees_on_cross_validation(ridge):
    tree = ridge.to_datatree()
    summary = arviz_stats.summary(tree, var_names=["beta"], round_to="none")
    np.testing.assert_allclose(summary["mean"], ridge.summary()["estimate"][:5], atol=1e-5)
    assert list(tree["posterior"]["gamma"]["theme"]) == ["condition", "drug"]
    wanted = log_chances(bdendo(), ridge.draws("coefficients"))
    np.testing.assert_allclose(
        tree["log_likelihood"]["case"].sel(set="7").values.ravel(), wanted[7], atol=1e-6
    )

    theirs, ours = arviz_stats.loo(tree, pointwise=True), leave_one_set_out(ridge)
    np.testing.assert_allclose(ours["elpd"], theirs.elpd_i, atol=0.01)
    assert cross_validate(ridge).loc["ridge", "se"] == pytest.approx(theirs.se, rel=0.02)


@pytest.mark.parametrize("method", tiered(["ridge", "two_stage"]))
def test_reweighting_agrees_with_refitting(method, monkeypatch):
    fit = rrjax.fit(study(), method)
    reweighted = leave_one_set_out(fit)
    monkeypatch.setattr(cross_validation, "RELIABLE_K", -np.inf)
    refitted = leave_one_set_out(fit)
    assert refitted["refitted"].all()
    # The total's Monte Carlo error is about 0.1. Without the two-stage prior's correction the gap is over 1.
    assert reweighted["elpd"].sum() == pytest.approx(refitted["elpd"].sum(), abs=0.4)

    worst, frame = refitted["elpd"].idxmin(), bdendo()
    same = frame.copy()
    same.loc[same["set"] == worst, TERMS] = 0
    draws = rrjax.fit(study(same), method).draws("coefficients")
    assert np.log(np.exp(log_chances(frame, draws)[worst]).mean()) == pytest.approx(
        refitted["elpd"][worst], abs=0.15
    )
    with pytest.warns(RrjaxWarning, match="unreliable for 55 sets"):
        assert cross_validate(fit, max_refits=2).loc[method, "unreliable"] == 55


@pytest.mark.parametrize("method", tiered(["ridge", "two_stage"]))
def test_a_set_of_identical_members_scores_a_guess(method):
    frame = bdendo()
    frame.loc[frame["set"] == 7, TERMS] = 1
    row = leave_one_set_out(rrjax.fit(study(frame), method)).loc[7]
    assert row["elpd"] == pytest.approx(-np.log((frame["set"] == 7).sum())) == row["guess"]
    assert row["reliable"] and not row["refitted"]


@pytest.mark.thorough
def test_cross_validation_prefers_the_true_themes_and_needs_the_same_sets():
    frame, rng = bdendo(), np.random.default_rng(0)
    frame[EXPOSURES] = rng.normal(size=(len(frame), 5))
    utility = frame[EXPOSURES] @ [1, 1, 1, -1, -1] + rng.gumbel(size=len(frame))
    frame["case"] = utility == utility.groupby(frame["set"]).transform("max")
    wrong = {"a": ["gall", "est"], "b": ["hyp", "ob", "non"]}
    fits = {
        "wrong": rrjax.fit(study(frame[::-1], themes=wrong), "lasso"),
        "true": rrjax.fit(study(frame), "lasso"),
    }
    table = cross_validate(fits)
    assert list(table.index) == ["true", "wrong"] and table["gain"].min() > 20
    assert -table.loc["wrong", "difference"] > table.loc["wrong", "difference_se"] > 0

    fewer = rrjax.fit(study(frame[frame["set"] != 7]), "lasso")
    with pytest.raises(DataError, match="other rows or sets"):
        cross_validate(fits | {"fewer": fewer})
    with pytest.raises(SettingsError, match="needs a Bayesian fit"):
        cross_validate(rrjax.fit(study(), "full"))
