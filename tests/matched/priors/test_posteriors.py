"""The Bayesian methods against importance sampling from their priors, the paper's sampler, and each other."""

from functools import partial

import blackjax
import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import expit

import rrjax
from rrjax import BayesLasso, BayesRidge, MatchedData, PartialFactorPrior, Status, TwoStageLasso
from rrjax.errors import ConvergenceError, SettingsError
from rrjax.matched.likelihood import conditional as likelihood
from rrjax.matched.likelihood import many_points as chains
from rrjax.reference.matched_gibbs import gibbs
from rrjax.sampling import rounds
from tests.matched.priors.studies import (
    CHANCES,
    FEW_PAIRS,
    MIXED,
    ONE_CASE,
    PAIRS,
    THEMES,
    assert_agree,
    assert_keeps_the_promise,
    assert_posterior_is_right,
    importance_weights,
    linear_study,
    prior_draws,
    small_study,
)
from tests.matched.support import reference_sets

slow, thorough = pytest.mark.slow, pytest.mark.thorough


def label(value):
    return getattr(value, "name", "")


@pytest.mark.parametrize(
    ("method", "shapes", "separated"),
    [
        (BayesRidge(ess=4000, c1=4, c2=1, confounder_sd=1), PAIRS, False),
        pytest.param(BayesLasso(ess=4000, a=3, b=2, c1=3), ONE_CASE, False, marks=thorough),
        pytest.param(BayesLasso(ess=4000, a=3, b=2, c1=3), FEW_PAIRS, True, marks=thorough),
        pytest.param(TwoStageLasso(ess=10_000), PAIRS[:9], False, marks=slow),
        pytest.param(BayesRidge(ess=4000), PAIRS, True, marks=slow),
        pytest.param(PartialFactorPrior(ess=4000, factors=1), PAIRS, False, marks=thorough),
        pytest.param(TwoStageLasso(ess=4000), PAIRS, False, marks=slow),
        pytest.param(BayesLasso(ess=20_000), ONE_CASE, True, marks=slow),
        pytest.param(PartialFactorPrior(ess=10_000, factors=1), ONE_CASE, True, marks=slow),
    ],
    ids=label,
)
def test_both_loops_match_importance_sampling(loop, method, shapes, separated):
    assert loop in assert_posterior_is_right(method, small_study(shapes, separated)).sampler


@pytest.mark.parametrize(
    ("method", "shapes", "separated", "sampler"),
    [
        (TwoStageLasso(ess=4000), PAIRS, False, "split HMC"),
        pytest.param(BayesRidge(ess=4000, c1=4), MIXED, False, "split HMC (JAX)", marks=thorough),
        pytest.param(BayesLasso(sampler="nuts", a=3, b=2, c1=3), PAIRS, False, "NUTS", marks=thorough),
        pytest.param(BayesRidge(sampler=blackjax.hmc, c1=4), PAIRS, False, "kernel", marks=thorough),
        pytest.param(BayesLasso(sampler=blackjax.nuts), PAIRS, False, "kernel", marks=slow),
        pytest.param(
            BayesLasso(sampler=partial(blackjax.mala, step_size=0.2)), PAIRS, False, "kernel", marks=slow
        ),
        pytest.param(BayesLasso(ess=20_000), MIXED, True, "JAX", marks=slow),
        pytest.param(BayesRidge(ess=20_000), MIXED, True, "JAX", marks=slow),
        pytest.param(TwoStageLasso(ess=20_000), MIXED, True, "JAX", marks=slow),
        pytest.param(BayesRidge(sampler="nuts", c1=4), MIXED, True, "NUTS", marks=slow),
        pytest.param(TwoStageLasso(sampler="nuts"), PAIRS, False, "NUTS", marks=slow),
        pytest.param(PartialFactorPrior(sampler="nuts", factors=1), PAIRS, False, "NUTS", marks=slow),
    ],
    ids=label,
)
def test_other_samplers_and_sets_match_importance_sampling(method, shapes, separated, sampler):
    fit = assert_posterior_is_right(method, small_study(shapes, separated))
    assert sampler in fit.sampler
    assert fit.sampler in " ".join(str(fit).split())


@pytest.mark.parametrize(
    ("method", "shapes"), [(BayesRidge(), MIXED), (BayesLasso(), PAIRS), (TwoStageLasso(), PAIRS)]
)
def test_the_papers_sampler_matches_importance_sampling(method, shapes):
    data, rng = small_study(shapes), np.random.default_rng(0)
    chain = gibbs(reference_sets(data), THEMES, method.name, rng, draws=4000, burn_in=200)
    prior = prior_draws(method, data, 100_000, rng)
    weights = importance_weights(data, prior["coefficients"])
    draws = np.column_stack([chain.coefficients, np.log(chain.sigma)])
    values = np.column_stack([prior["coefficients"], np.log(prior["sigma"])])
    mean = weights @ values
    ess = array_stats.ess(draws[None], chain_axis=0, draw_axis=1, method="mean")
    error = np.sqrt(draws.var(axis=0) / ess + weights**2 @ (values - mean) ** 2)
    assert np.abs((draws.mean(axis=0) - mean) / error).max() < 4


@slow
@pytest.mark.parametrize(("unit", "shape"), [(1, 0.1), (1, 2), (1000, 2)])
def test_one_separated_exposure_matches_quadrature_under_any_prior_and_unit(unit, shape):
    case = np.arange(48) % 2 == 0
    data = MatchedData.from_arrays(unit * 1.0 * case[:, None], case, np.arange(48) // 2, scale="none")
    fit = rrjax.fit(data, "ridge", c1=shape, c2=shape)
    # The prior is Student's t, and the likelihood is flat far above zero and nil below it.
    beta = np.exp(np.linspace(-15, 120, 200_000))
    weight = beta * stats.t.pdf(beta, 2 * shape) * expit(unit * beta) ** 24
    chances = np.interp(np.quantile(fit.draws(), CHANCES), beta, np.cumsum(weight) / weight.sum())
    assert np.abs((chances - CHANCES) / np.sqrt(CHANCES * (1 - CHANCES) / 1000)).max() < 4


def test_a_precision_that_is_not_reached_is_a_failure():
    class Impatient(BayesRidge):
        def schedule(self, data, draws, effort):
            return super().schedule(data, 16, rounds.ONCE)

        def retry(self):
            return None

    data = small_study(PAIRS)
    (fit,) = rrjax.fit_many([data], Impatient())
    assert fit.status == Status.NOT_CONVERGED
    for ask in (fit.summary, fit.draws):
        with pytest.raises(ConvergenceError):
            ask()


@pytest.mark.parametrize("method", [BayesRidge(), TwoStageLasso(ess=200), PartialFactorPrior()])
def test_the_last_resort_is_nuts_with_the_same_settings(method, monkeypatch):
    monkeypatch.setattr(type(method), "attempt", lambda self, key, data, effort: (self, effort))
    last = method
    while following := last.retry():
        last = following
    assert last(None, None) == (method, None)


@pytest.mark.parametrize(
    "setting",
    [{"ess": 5}, {"rhat": 1}, {"c1": -1}, {"b": np.nan}, {"level": 95}, {"sampler": "gibbs"}, {"a": "5"}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(SettingsError, match=f"^{next(iter(setting))} must"):
        BayesLasso(**setting)


def test_the_number_of_an_attempt_is_no_option():
    with pytest.raises(SettingsError, match="no option 'attempt'"):
        rrjax.fit(small_study(PAIRS), "ridge", attempt=5)


@pytest.mark.parametrize("precision", [{"ess": 10**6}, {"rhat": 1.0001}])
def test_more_draws_than_memory_allows_are_refused_at_once(precision):
    with pytest.raises(SettingsError, match=r"with 200 terms.*less precision"):
        rrjax.fit(linear_study(20, 200), "lasso", **precision)


@pytest.mark.parametrize(("sets", "members", "cases"), [(49_000, 2, 1), (12_000, 5, 1), (90, 500, 200)])
def test_float32_keeps_the_differences_that_the_metropolis_test_sees(float64, sets, members, cases):
    groups = linear_study(sets, 6, members, cases=cases).arrays.groups
    assert chains.sampling_dtype(groups) == "float32"
    points = (0.3 + np.random.default_rng(0).normal(size=(6, 8)) * 0.02).astype("float32")
    single = np.asarray(jax.jit(lambda g, x: chains.likelihood(g)(x)[0])(groups, points), float)
    double = jax.jit(jax.vmap(likelihood.log_likelihood, (None, 1)))(groups, points.astype(float))
    assert np.ptp(single - double) < 0.03


HARD = {"wide": (60, 200, 0.05, 2), "separated": (40, 20, 1.5, 8)}


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize("method", ["ridge", "lasso", "two_stage", "partial_factor"])
@pytest.mark.parametrize(
    "loop", [pytest.param("native loop", marks=thorough), pytest.param("JAX", marks=slow)], indirect=True
)
def test_hard_cases_keep_the_promise(loop, method, case):
    sets, exposures, size, count = HARD[case]
    datasets = [linear_study(sets, exposures, size=size, seed=seed) for seed in range(count)]
    for fit in rrjax.fit_many(datasets, method):
        assert_keeps_the_promise(fit)


@thorough
def test_the_default_follows_the_mle_on_a_precise_study_with_themes():
    pairs = linear_study(200, 6).rows
    counts = np.full(len(pairs.case), 150)
    data = MatchedData.from_arrays(
        pairs.x, pairs.case, pairs.set_index, counts=counts, themes=np.eye(2)[[0, 1] * 3]
    )
    fit, mle = rrjax.fit(data), rrjax.fit(data, "full").summary()
    assert "split HMC" in fit.sampler
    assert_keeps_the_promise(fit)
    assert ((fit.summary()["estimate"] - mle["estimate"]).abs() < 0.25 * mle["se"]).all()
    np.testing.assert_allclose(fit.summary()["se"], mle["se"], rtol=0.1)


@slow
def test_a_precise_study_agrees_with_nuts():
    data = linear_study(2000, 6, size=0.1)
    assert_agree(rrjax.fit(data), rrjax.fit(data, sampler="nuts"))


@slow
@pytest.mark.parametrize("method", ["ridge", "lasso", "partial_factor"])
def test_separated_data_agree_with_nuts(method):
    data = linear_study(40, 20, size=1.5)
    assert_agree(rrjax.fit(data, method), rrjax.fit(data, method, sampler="nuts"))


@slow
def test_float32_draws_agree_with_float64_at_large_n(monkeypatch):
    data = linear_study(49_000, 6)
    single = rrjax.fit(data, "lasso")
    monkeypatch.setattr(chains, "FLOAT32_ROWS", 0)
    double = rrjax.fit(data, BayesLasso(ess=1001), seed=1)
    assert (single._kept["sigma"].dtype, double._kept["sigma"].dtype) == ("float32", "float64")
    assert_agree(single, double)
