"""The Bayesian models as NumPyro programs, to read, to run with NUTS, or to copy and change.

Each takes a data set's `MatchedArrays` and records `coefficients` on the working scale. They are written in
non-centred form, with the local scales tau integrated out.
"""

from __future__ import annotations

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from rrjax.matched.likelihood.conditional import MatchedArrays, log_likelihood
from rrjax.matched.priors.partial_factor import PartialFactor


def ridge(data: MatchedArrays, c1: float = 2.0, c2: float = 2.0, confounder_sd: float = 2.5) -> None:
    """beta ~ N(W gamma, sigma^2 I)."""
    sigma = _sigma(c1, c2)
    residual = sigma * numpyro.sample("departure", dist.Normal().expand([data.n_exposures]))
    observe(data, data.themes @ theme_effects(data, sigma) + residual, confounder_sd)


def lasso(
    data: MatchedArrays,
    c1: float = 2.0,
    c2: float = 2.0,
    a: float = 5.0,
    b: float = 1.0,
    confounder_sd: float = 2.5,
) -> None:
    """beta ~ Laplace(W gamma, sigma / theta)."""
    sigma = _sigma(c1, c2)
    observe(data, data.themes @ theme_effects(data, sigma) + _laplace(data, sigma, a, b), confounder_sd)


def two_stage(
    data: MatchedArrays,
    centre: Array,
    c1: float = 2.0,
    c2: float = 2.0,
    a: float = 5.0,
    b: float = 1.0,
    confounder_sd: float = 2.5,
) -> None:
    """beta ~ Laplace(centre, sigma / theta), where the centre is the reduced model's estimate of beta."""
    observe(data, centre + _laplace(data, _sigma(c1, c2), a, b), confounder_sd)


def partial_factor(
    data: MatchedArrays, directions: Array, prior: PartialFactor, confounder_sd: float = 2.5
) -> None:
    """beta = W gamma + directions phi + heavy-tailed departures, where each part has a scale of its own."""
    hyper = {name: numpyro.sample(f"unit_{name}", dist.Normal()) for name in prior.typical()}
    gamma = numpyro.deterministic("gamma", prior.effect("omega", _normals("unit_gamma", prior.themes), hyper))
    phi = prior.scale("tau", hyper) * _normals("unit_phi", prior.factors)
    departures = prior.effect("sigma", _normals("departure", data.n_exposures), hyper)
    observe(data, data.themes @ gamma + directions @ phi + departures, confounder_sd)


def _sigma(c1: float, c2: float) -> Array:
    return numpyro.deterministic("sigma", numpyro.sample("precision", dist.Gamma(c1, c2)) ** -0.5)


def _laplace(data: MatchedArrays, sigma: Array, a: float, b: float) -> Array:
    theta = numpyro.deterministic("theta", numpyro.sample("theta_squared", dist.Gamma(a, b)) ** 0.5)
    return sigma / theta * numpyro.sample("departure", dist.Laplace().expand([data.n_exposures]))


def theme_effects(data: MatchedArrays, sd: Array) -> Array:
    """gamma ~ N(0, sd^2 I)."""
    return numpyro.deterministic("gamma", sd * _normals("unit_gamma", data.themes.shape[1]))


def observe(data: MatchedArrays, beta: Array, confounder_sd: float) -> None:
    """Add the confounders' effects and the conditional likelihood."""
    alpha = confounder_sd * _normals("unit_alpha", data.n_confounders)
    coefficients = numpyro.deterministic("coefficients", jnp.concatenate([beta, alpha]))
    numpyro.factor("sets", log_likelihood(data.groups, coefficients))


def _normals(name: str, count: int) -> Array:
    return numpyro.sample(name, dist.Normal().expand([count])) if count else jnp.zeros(0)
