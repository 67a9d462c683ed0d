"""Small studies, and their posteriors by importance sampling from priors that are written out afresh."""

import itertools

import jax
import numpy as np
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import expit, logsumexp

import rrjax
from rrjax import MatchedData, PartialFactorPrior
from rrjax.matched.priors.exposure_factors import find_factors
from rrjax.reference.matched_mle import reduced_mle
from tests.matched.support import reference_sets

THEMES = np.array([[1.0], [0.5], [0.0]])
MIXED = [(1, 2)] * 6 + [(1, 4), (3, 4), (2, 5), (3, 6)]
PAIRS = [(1, 2)] * 16
FEW_PAIRS = [(1, 2)] * 8  # so few that the lassos are sampled in the prior's own coordinates
CHANCES = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
ONE_CASE = [(1, 2)] * 8 + [(1, 4), (1, 3), (3, 4), (1, 4)]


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
        core, tau, theme_core = (
            np.array([0.07, 0, 0.005]) + [0.01, 0.05, 0.005] * rng.lognormal(0, [1, 0.7, 1], (count, 3))
        ).T[..., None]
        kappa = 0.01 + method.max_kappa * expit(rng.normal(2.2, 1, (count, 1)))
        departures, twice_sigma, gamma = (
            0.4 * np.arcsinh(each * np.sinh(kappa * normal) / (0.4 * kappa))
            for each, normal in [
                (core, rng.normal(size=(count, 3))),
                (core, 2),
                (theme_core, rng.normal(size=(count, 1))),
            ]
        )
        size = np.log(method.odds_ratio) / np.quantile(np.abs(departures), 0.95)
        sigma, tau, gamma = size * twice_sigma / 2, size * tau, size * gamma
        centre = gamma @ THEMES.T + tau * rng.normal(size=(count, 2)) @ directions.T
        beta = centre + size * departures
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
    assert_keeps_the_promise(fit)
    return fit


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


def assert_agree(first, second):
    """By quantiles, since on separable data the standard deviation is unstable."""
    a, b = first.draws("coefficients"), second.draws("coefficients")
    cuts = np.quantile(a, CHANCES, axis=(0, 1))
    below = [1.0 * (draws[:, :, None] < cuts) for draws in (a, b)]
    inverse_ess = sum(1 / array_stats.ess(each, chain_axis=0, draw_axis=1, method="mean") for each in below)
    error = np.sqrt((CHANCES * (1 - CHANCES))[:, None] * inverse_ess)
    z = (below[1].mean(axis=(0, 1)) - CHANCES[:, None]) / error
    assert np.abs(z).max() < 5.5
    # A term's quantiles err together, so with few terms the mean square has few degrees of freedom.
    degrees = z.size**2 / np.sum(np.corrcoef(below[0].reshape(-1, z.size).T) ** 2)
    assert np.mean(z**2) < max(2, stats.chi2.isf(1e-3, degrees) / degrees), np.mean(z**2)


def assert_keeps_the_promise(fit):
    """As ArviZ measures it, for everything that the fit has draws of."""
    axes = {"chain_axis": 0, "draw_axis": 1}
    for name in fit.draw_names:
        draws = fit.draws(name)
        assert np.min(array_stats.ess(draws, method="bulk", **axes)) >= fit.method.ess, name
        assert np.min(array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)) >= fit.method.ess, (
            name
        )
        assert np.max(array_stats.rhat(draws, **axes)) <= fit.method.rhat, name
