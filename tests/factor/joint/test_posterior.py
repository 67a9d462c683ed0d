"""What the fitted model says about data whose truth is known, and against independent calculations."""

import numpy as np
import pytest
from scipy import stats

from rrjax import BayesianPartialFactor
from rrjax.factor.joint.summaries import diagnose_in_blocks
from rrjax.reference import joint_factor as reference
from tests.factor.examples import DIRECT, sparse_factor_data


def test_direct_effects_are_found(direct_fit):
    assert direct_fit.p_pure_factor_ < 0.01
    assert direct_fit.direct_inclusion_[list(DIRECT)].min() > 0.95
    assert np.delete(direct_fit.direct_inclusion_, DIRECT).max() < 0.5
    # Direct effects on 50 rows leave a spare factor plausible, but neither true one may be missed.
    assert direct_fit.n_factors_used_[:2].sum() < 0.01 < 0.1 < direct_fit.n_factors_used_[2]


def test_predictors_that_load_are_told_from_those_that_do_not(direct_fit, direct_data):
    loads = direct_data[2]
    for found, truth in [
        (direct_fit.loading_inclusion_, loads.any(0)),
        (direct_fit.via_factor_inclusion_, loads[:2].any(0)),
    ]:
        assert found[truth].mean() > 0.8
        assert found[~truth].mean() < 0.5


@pytest.mark.slow
def test_a_pure_factor_response_is_recognised_and_a_wider_slab_favours_it():
    X, y, _ = sparse_factor_data(0, n=150)  # the first data set of the published simulation
    model = BayesianPartialFactor(ess=400, rhat=1.02).fit(X[:50], y[:50])
    assert model.p_pure_factor_ > 0.6
    assert model.factors_used()["pure"].idxmax() == 2

    table = model.slab_sensitivity([1e-6, 1, 100])["p_pure_factor"]
    assert table[1] == model.p_pure_factor_
    assert table[1e-6] == pytest.approx(0.5, abs=4 * 0.5 / 20)  # effects too small to see leave the prior
    assert table[100] > table[1]


def test_predictive_intervals_cover_new_responses(direct_fit, direct_data):
    X, y = direct_data[0][50:], direct_data[1][50:]
    lower, upper = direct_fit.predict_interval(X, 0.9)
    # One training set of 50 rows fixes the noise's SD to about 10%, which is 0.04 in coverage.
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.1)
    assert direct_fit.score(X, y) > 0.85


def test_intervals_and_errors_are_those_of_the_mixture_of_draws(direct_fit, direct_data):
    X, y = direct_data[0], direct_data[1]
    means = y[:50].mean() + direct_fit.draws("coef") @ (X[50:55] - X[:50].mean()).to_numpy().T
    noise = direct_fit.draws("residual_sd")[..., None] * np.sqrt(1 + 1 / 50)
    for end, level in zip(direct_fit.predict_interval(X[50:55], 0.8), [0.1, 0.9], strict=True):
        np.testing.assert_allclose(stats.norm.cdf(end, means, noise).mean((0, 1)), level, atol=1e-4)
    prediction, sd = direct_fit.predict(X[50:55], return_std=True)
    np.testing.assert_allclose(prediction, means.mean((0, 1)), atol=1e-9)
    np.testing.assert_allclose(sd**2, means.var((0, 1)) + (noise**2).mean(), rtol=1e-4)


@pytest.mark.thorough
def test_the_posterior_matches_the_numpy_reference(direct_fit, direct_data):
    X, y = direct_data[0][:50].to_numpy(), direct_data[1][:50]
    contrasts = np.linalg.svd(np.ones((1, 50)))[2][1:]
    chain, rng = (
        reference.start(contrasts @ X / X.std(0), contrasts @ y / y.std(), 3),
        np.random.default_rng(0),
    )
    reference.sample(rng, chain, 500, turns=3)
    theirs = reference.sample(rng, chain, 2000, turns=1)
    theirs["coef"] *= y.std() / X.std(0)
    theirs["n_factors_used"] = theirs["n_factors_used"][:, None] == np.arange(4)
    for name in ("coef", "direct", "loads", "n_factors_used"):
        ours = direct_fit.draws(name)
        ess = diagnose_in_blocks({name: theirs[name].reshape(2, 1000, -1)}).ess
        spread = np.maximum(ours.std((0, 1)), theirs[name].std(0))
        error = spread * np.sqrt(
            1 / np.minimum(ess, 1000) + 1 / direct_fit.diagnostics_.loc[name, "ess"].to_numpy()
        )
        assert (np.abs(ours.mean((0, 1)) - theirs[name].mean(0)) <= 4.5 * error).all(), name


@pytest.mark.thorough
def test_every_point_mass_can_be_switched_off():
    X, y, _ = sparse_factor_data(0)
    switches = dict.fromkeys(["sparse_loadings", "sparse_factor_effects", "sparse_direct_effects"], False)
    model = BayesianPartialFactor(ess=400, rhat=1.02, **switches).fit(X, y)
    assert (model.summary()[["p_direct", "p_loading", "p_via_factor"]] == 1).all(axis=None)
    assert (model.p_pure_factor_, model.n_factors_used_[3]) == (0, 1)


@pytest.mark.thorough
def test_one_predictor_with_many_rows_gives_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, 2000)
    y = 1 + 0.5 * x + rng.normal(size=2000)
    model, exact = BayesianPartialFactor().fit(x[:, None], y), stats.linregress(x, y)
    row = model.summary().loc["x0"]
    assert row["estimate"] == pytest.approx(exact.slope, abs=0.2 * exact.stderr)
    assert row["se"] == pytest.approx(exact.stderr, rel=0.1)
    assert model.intercept_ == pytest.approx(exact.intercept, abs=0.2 * exact.intercept_stderr)


@pytest.mark.slow
def test_unlabelled_rows_help_to_learn_the_factors():
    X, y, loads = sparse_factor_data(1, n=1000, p=20, k=2, share=0.5)
    options = {"n_factors": 2, "ess": 400, "rhat": 1.02}
    alone = BayesianPartialFactor(**options).fit(X[:15], y[:15])
    helped = BayesianPartialFactor(**options).fit(X[:15], y[:15], unlabelled=X[15:500])
    errors = [np.abs(model.loading_inclusion_ - loads.any(0)).mean() for model in (alone, helped)]
    assert errors[1] < errors[0] / 2
    assert helped.score(X[500:], y[500:]) > alone.score(X[500:], y[500:])
