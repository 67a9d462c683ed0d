"""What is done with a Bayesian fit's draws."""

import itertools

import arviz_stats
import jax
import numpy as np
import numpyro
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import rrjax
from rrjax import MatchedData, RrjaxWarning
from rrjax.errors import DataError, SettingsError
from rrjax.matched.analyses import cross_validation
from rrjax.matched.analyses.cross_validation import cross_validate, leave_one_set_out
from rrjax.matched.distribution import ConditionalLogistic
from rrjax.matched.results.rotation import varimax
from tests.matched.support import EXPOSURES, THEMES, bdendo, study

TERMS = [*EXPOSURES, "age"]


@pytest.fixture(scope="module")
def ridge():
    return rrjax.fit(study(), "ridge")


def log_chances(frame, draws):
    """Each set's log likelihood at each draw, straight from the frame."""
    predictor = frame[TERMS].to_numpy() @ draws.reshape(-1, 6).T
    sets = frame.groupby("set").indices
    case = frame["case"].to_numpy() == 1
    return {
        name: predictor[rows[case[rows]][0]] - logsumexp(predictor[rows], axis=0)
        for name, rows in sets.items()
    }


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


def test_predictions_average_over_the_posterior(ridge):
    frame = bdendo()
    wanted = [np.exp(values).mean() for values in log_chances(frame, ridge.draws("coefficients")).values()]
    np.testing.assert_allclose(ridge.predict(frame)[frame["case"] == 1], wanted, rtol=1e-6)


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


@pytest.mark.parametrize("method", ["ridge", "two_stage"])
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


@pytest.mark.parametrize("method", ["ridge", "two_stage"])
def test_a_set_of_identical_members_scores_a_guess(method):
    frame = bdendo()
    frame.loc[frame["set"] == 7, TERMS] = 1
    row = leave_one_set_out(rrjax.fit(study(frame), method)).loc[7]
    assert row["elpd"] == pytest.approx(-np.log((frame["set"] == 7).sum())) == row["guess"]
    assert row["reliable"] and not row["refitted"]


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


def test_the_distribution_scores_and_samples_every_choice_of_cases(float64):
    rng, strata = np.random.default_rng(0), np.array([0, 1, 0, 1, 1, 1, 2, 2, 2])
    x, offset, beta = rng.normal(size=(9, 2)) * [1, 10], rng.normal(size=9) / 2, np.array([0.5, -0.05])
    data = MatchedData.from_arrays(x, [1, 1, 0, 0, 1, 0, 0, 1, 0], strata, offset=offset)
    every = np.array(list(itertools.product([0, 1], repeat=9)))
    possible = (every @ np.eye(3)[strata] == [1, 2, 1]).all(axis=1)
    chances = softmax(every[possible] @ (x @ beta + offset))

    distribution = ConditionalLogistic(data, beta)
    scores = np.asarray(jax.jit(lambda d, value: d.log_prob(value))(distribution, every))
    np.testing.assert_allclose(np.exp(scores[possible]), chances)
    assert (scores[~possible] == -np.inf).all()
    draws = np.asarray(jax.jit(lambda key: distribution.sample(key, (5000,)))(jax.random.key(0)))
    counts = np.bincount(draws @ 2 ** np.arange(8, -1, -1), minlength=512)[possible]
    assert counts.sum() == 5000 and stats.chisquare(counts, 5000 * chances).pvalue > 1e-3
    with pytest.raises(SettingsError, match="weights"):
        ConditionalLogistic(study(counts="count"), np.zeros(6))


def test_a_numpyro_model_has_the_mle_as_its_flat_prior_mode():
    data = study()
    fit = rrjax.fit(data, "full")

    def model(beta):
        numpyro.sample("case", ConditionalLogistic(data, beta), obs=data.rows.case)

    density = jax.jit(
        jax.value_and_grad(lambda beta: numpyro.infer.util.log_density(model, (beta,), {}, {})[0])
    )
    value, gradient = density(fit.summary()["estimate"].to_numpy())  # in JAX's default single precision
    assert value == pytest.approx(fit.log_likelihood, abs=1e-3)
    np.testing.assert_allclose(gradient, 0, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_varimax_recovers_groups_from_any_rotation(seed):
    groups = np.repeat(np.diag([0.9, 0.7, 0.5]), [4, 3, 3], axis=0)
    np.testing.assert_allclose(
        varimax(groups @ stats.ortho_group.rvs(3, random_state=seed)), groups, atol=1e-7
    )


@pytest.mark.slow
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
