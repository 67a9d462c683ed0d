"""The Bayesian methods against importance sampling from their priors, the paper's sampler, and each other."""

import itertools
import re

import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import expit, logsumexp

import rrjax
from rrjax import BayesLasso, BayesRidge, MatchedData, PartialFactorPrior, Status, TwoStageLasso
from rrjax.batching import fit_block
from rrjax.errors import ConvergenceError, SettingsError
from rrjax.matched.analyses.fitting import stack
from rrjax.matched.likelihood import conditional as likelihood
from rrjax.matched.likelihood import many_points as chains
from rrjax.matched.priors.exposure_factors import find_factors, within_set_covariance
from rrjax.reference.matched_gibbs import gibbs
from rrjax.reference.matched_mle import reduced_mle
from rrjax.sampling.adaptive import Effort
from tests.matched.support import reference_sets

THEMES = np.array([[1.0], [0.5], [0.0]])
MIXED = [(1, 2)] * 6 + [(1, 4), (3, 4), (2, 5), (3, 6)]
PAIRS = [(1, 2)] * 16
CHANCES = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
slow = pytest.mark.slow


def small_study(shapes, separated=False, seed=0):
    rng = np.random.default_rng(seed)
    strata = np.repeat(np.arange(len(shapes)), [size for _, size in shapes])
    case = np.concatenate([np.arange(size) < cases for cases, size in shapes])
    x = 0.4 * rng.normal(size=(len(case), 4)) + 0.4 * rng.normal(size=(len(case), 1)) + 0.2 * case[:, None]
    if separated:
        x[:, 2] = case * rng.uniform(0.3, 1, len(case))
    offset = 0.3 * rng.normal(size=len(case))
    return MatchedData.from_arrays(
        x[:, :3], case, strata, confounders=x[:, 3:], themes=THEMES, offset=offset, scale="none"
    )


def prior_draws(method, data, count, rng):
    """Written from the definitions, with the lasso's local scales left in."""
    if isinstance(method, PartialFactorPrior):
        with jax.enable_x64(True):
            directions = np.asarray(jax.jit(find_factors, static_argnums=1)(data.arrays, 1).directions)
        sigma, tau, omega = rng.exponential([0.5, 1, 1], (count, 3)).T[..., None]
        kappa = rng.uniform(0, method.max_kappa, (count, 1))
        johnson = 2 * sigma * np.sinh(kappa * rng.normal(size=(count, 3))) / np.sinh(2 * kappa)
        gamma = omega * rng.normal(size=(count, 1))
        centre = gamma @ THEMES.T + tau * rng.normal(size=(count, 2)) @ directions.T
        beta = centre + 2.5 * np.arcsinh(johnson / 2.5)
    else:
        sigma, tau = rng.gamma(method.c1, 1 / method.c2, (count, 1)) ** -0.5, 1
        if method.name != "ridge":
            tau = np.sqrt(rng.exponential(2 / rng.gamma(method.a, 1 / method.b, (count, 1)), (count, 3)))
        gamma = sigma * rng.normal(size=(count, 1))
        centre = gamma @ THEMES.T
        if method.name == "two_stage":
            centre = THEMES @ reduced_mle(reference_sets(data), THEMES).coefficients[:1]
        beta = centre + sigma * tau * rng.normal(size=(count, 3))
    alpha = method.confounder_sd * rng.normal(size=(count, 1))
    return {"coefficients": np.hstack([beta, alpha]), "gamma": gamma, "sigma": sigma}


def importance_weights(data, coefficients):
    total = 0
    for x, case, offset in reference_sets(data):
        predictor = x @ coefficients.T + offset[:, None]
        subsets = np.array(list(itertools.combinations(range(len(case)), case.sum())))
        total += predictor[case].sum(axis=0) - logsumexp(predictor[subsets].sum(axis=1), axis=0)
    return np.exp(total - logsumexp(total))


def assert_posterior_is_right(method, data):
    fit = rrjax.fit(data, method, seed=1)
    prior = prior_draws(method, data, 300_000, np.random.default_rng(0))
    weights = importance_weights(data, prior["coefficients"])
    for name in prior.keys() & {"coefficients", *fit.draw_names}:
        draws = fit.draws(name).reshape(*fit.draws(name).shape[:2], -1)
        cuts = np.quantile(draws, CHANCES, axis=(0, 1))
        ess = array_stats.ess(1.0 * (draws[:, :, None] < cuts), chain_axis=0, draw_axis=1, method="mean")
        below = prior[name][:, None] < cuts
        truth = np.tensordot(weights, below, 1)
        variance = (
            np.tensordot(weights**2, (below - truth) ** 2, 1) + (CHANCES * (1 - CHANCES))[:, None] / ess
        )
        assert np.abs((truth - CHANCES[:, None]) / np.sqrt(variance)).max() < 4.5, name
    assert fit.summary().ess.min() >= method.ess
    assert fit.summary().rhat.max() <= method.rhat


@pytest.mark.parametrize(
    ("method", "shapes", "separated"),
    [
        (BayesRidge(ess=4000, c1=4, c2=1, confounder_sd=1), MIXED, False),
        (BayesLasso(ess=4000, a=3, b=2, c1=3), PAIRS, False),
        (TwoStageLasso(ess=4000), PAIRS, False),
        (BayesRidge(ess=4000), PAIRS, True),
        (PartialFactorPrior(ess=4000, factors=1), PAIRS, False),
        (BayesLasso(sampler="nuts", a=3, b=2, c1=3), PAIRS, False),
        pytest.param(BayesLasso(ess=20_000), MIXED, True, marks=slow),
        pytest.param(BayesRidge(ess=20_000), MIXED, True, marks=slow),
        pytest.param(TwoStageLasso(ess=20_000), MIXED, True, marks=slow),
        pytest.param(PartialFactorPrior(ess=10_000, factors=1), MIXED, True, marks=slow),
        pytest.param(BayesRidge(sampler="nuts", c1=4), MIXED, True, marks=slow),
        pytest.param(TwoStageLasso(sampler="nuts"), PAIRS, False, marks=slow),
        pytest.param(PartialFactorPrior(sampler="nuts", factors=1), PAIRS, False, marks=slow),
    ],
    ids=lambda value: getattr(value, "name", "") + getattr(value, "sampler", ""),
)
def test_posteriors_match_importance_sampling(method, shapes, separated):
    assert_posterior_is_right(method, small_study(shapes, separated))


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
            return super().schedule(data, 16, Effort.ONCE)

        def retry(self):
            return None

    data = small_study(PAIRS)
    (fit,) = rrjax.fit_many([data], Impatient())
    assert fit.status == Status.NOT_CONVERGED
    for ask in (fit.summary, fit.draws):
        with pytest.raises(ConvergenceError):
            ask()


@pytest.mark.parametrize("method", [BayesRidge(), TwoStageLasso(ess=200), PartialFactorPrior()])
def test_the_last_resort_is_nuts_with_the_same_settings(method):
    last = method
    while following := last.retry():
        last = following
    assert (last.sampler, last.ess, type(last)) == ("nuts", method.ess, type(method))


@pytest.mark.parametrize(
    "setting",
    [{"ess": 5}, {"rhat": 1}, {"c1": -1}, {"b": np.nan}, {"level": 95}, {"sampler": "gibbs"}, {"a": "5"}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(SettingsError, match=f"{next(iter(setting))}="):
        BayesLasso(**setting)


def linear_study(sets, exposures, members=2, size=0.3, seed=0, loadings=None, cases=1):
    rng = np.random.default_rng(seed)
    loadings = np.full((exposures, 1), 0.6) if loadings is None else loadings
    x = rng.normal(size=(sets, members, loadings.shape[1])) @ loadings.T
    x += rng.normal(size=x.shape) * np.sqrt(1 - (loadings**2).sum(axis=1))
    utility = x @ (size * rng.normal(size=exposures)) + rng.gumbel(size=(sets, members))
    case = utility >= np.sort(utility, axis=1)[:, [-cases]]
    themes = np.eye(2)[np.arange(exposures) % 2]
    return MatchedData.from_arrays(
        x.reshape(-1, exposures), case.ravel(), np.repeat(np.arange(sets), members), themes=themes
    )


@pytest.mark.parametrize(("sets", "members", "cases"), [(49_000, 2, 1), (12_000, 5, 1), (90, 500, 200)])
def test_float32_keeps_the_differences_that_the_metropolis_test_sees(float64, sets, members, cases):
    groups = linear_study(sets, 6, members, cases=cases).arrays.groups
    assert chains.sampling_dtype(groups) == "float32"
    points = (0.3 + np.random.default_rng(0).normal(size=(6, 8)) * 0.02).astype("float32")
    single = np.asarray(jax.jit(lambda g, x: chains.likelihood(g)(x)[0])(groups, points), float)
    double = jax.jit(jax.vmap(likelihood.log_likelihood, (None, 1)))(groups, points.astype(float))
    assert np.ptp(single - double) < 0.03


def test_factors_are_found_within_sets(float64):
    place = np.arange(24)
    loadings = np.column_stack([0.8 * (place < 12), 0.5 * (place >= 12)])
    data = linear_study(1500, 24, members=3, loadings=loadings)
    found = jax.device_get(jax.jit(find_factors, static_argnums=1)(data.arrays, None))
    assert found.loadings.any(axis=0).sum() in (2, 3)
    common = (found.loadings @ found.loadings.T) * np.outer(data.scale, data.scale)
    np.testing.assert_allclose(common, loadings @ loadings.T, atol=0.1)


def test_the_pooled_covariance_covers_every_kind_of_set(float64):
    data = small_study(MIXED)
    covariance, degrees = jax.jit(within_set_covariance)(data.arrays.groups)
    centred = np.vstack([each.x for each in reference_sets(data)])
    assert degrees == len(centred) - len(MIXED)
    np.testing.assert_allclose(covariance, centred.T @ centred / int(degrees))


@pytest.mark.parametrize("method", [rrjax.FullMLE(), BayesRidge(), TwoStageLasso(attempt=2)])
def test_programs_lower_for_cuda_with_full_precision_and_no_host_calls(float64, monkeypatch, method):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    block = stack([small_study(MIXED).arrays] * 3)
    traced = jax.jit(fit_block, static_argnums=(0, 4)).trace(
        method, np.zeros((3, 2), "uint32"), np.uint32(0), block, False
    )
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in text


def test_no_lapack_call_is_batched_on_a_cpu_where_it_could_deadlock(float64):
    block = stack([small_study(MIXED).arrays] * 5)  # not the shape that was traced for CUDA above
    text = (
        jax.jit(fit_block, static_argnums=(0, 4))
        .lower(rrjax.FullMLE(), np.zeros((5, 2), "uint32"), np.uint32(0), block, False)
        .as_text()
    )
    shapes = re.findall(r"@lapack_.*? : \(tensor<([\dx]+)f64>", text)
    assert shapes
    assert all(shape.count("x") == 2 for shape in shapes)


def assert_agree(first, second):
    """By quantiles, since on separable data the standard deviation is unstable."""
    a, b = first.draws("coefficients"), second.draws("coefficients")
    cuts = np.quantile(a, CHANCES, axis=(0, 1))
    below = [1.0 * (draws[:, :, None] < cuts) for draws in (a, b)]
    inverse_ess = sum(1 / array_stats.ess(each, chain_axis=0, draw_axis=1, method="mean") for each in below)
    error = np.sqrt((CHANCES * (1 - CHANCES))[:, None] * inverse_ess)
    z = (below[1].mean(axis=(0, 1)) - CHANCES[:, None]) / error
    assert np.abs(z).max() < 5.5
    assert np.mean(z**2) < 2


@slow
@pytest.mark.parametrize("method", ["ridge", "lasso", "two_stage", "partial_factor"])
@pytest.mark.parametrize(
    ("sets", "exposures", "size"), [(60, 200, 0.05), (40, 20, 1.5)], ids=["wide", "separated"]
)
def test_hard_cases_keep_the_promise(method, sets, exposures, size):
    datasets = [
        linear_study(sets, exposures, size=size, seed=seed) for seed in range(2 if exposures > sets else 8)
    ]
    fits = rrjax.fit_many(datasets, method)
    for fit in fits:
        draws = fit.draws("beta")
        assert array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk").min() > 900
        assert array_stats.rhat(draws, chain_axis=0, draw_axis=1).max() < 1.012
    if exposures < sets and method in ("ridge", "lasso"):
        assert_agree(fits[0], rrjax.fit(datasets[0], method, sampler="nuts"))


@slow
def test_float32_draws_agree_with_float64_at_large_n(monkeypatch):
    data = linear_study(49_000, 6)
    single = rrjax.fit(data, "lasso")
    monkeypatch.setattr(chains, "FLOAT32_ROWS", 0)
    double = rrjax.fit(data, BayesLasso(ess=1001), seed=1)
    assert (single._kept["sigma"].dtype, double._kept["sigma"].dtype) == ("float32", "float64")
    assert_agree(single, double)
