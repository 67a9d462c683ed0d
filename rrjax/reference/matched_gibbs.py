"""The first paper's Metropolis-within-Gibbs sampler, with its misprints corrected.

It keeps the local scales tau that the fast sampler integrates out, and updates one coefficient at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rrjax.reference.matched_mle import MatchedSet, derivatives, reduced_mle


class Chain(NamedTuple):
    coefficients: np.ndarray  # draws by terms: the exposures, then the confounders
    gamma: np.ndarray
    sigma: np.ndarray
    theta: np.ndarray


def stacked_likelihood(
    sets: Sequence[MatchedSet],
) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], float]]:
    """The rows of all sets, their offsets, and the log likelihood as a function of the rows' predictors."""
    x, case, offset = (np.concatenate(parts) for parts in zip(*sets, strict=True))
    sizes = np.array([len(each.case) for each in sets])
    starts = np.cumsum(sizes) - sizes
    cases = np.add.reduceat(case.astype(int), starts)

    def one_case_each(predictor: np.ndarray) -> float:
        return predictor[case].sum() - np.logaddexp.reduceat(predictor, starts).sum()

    def any_cases(predictor: np.ndarray) -> float:
        # Entry k is the log of the sum over subsets of size k, among the members seen so far.
        log_totals = np.full((len(sets), cases.max() + 1), -np.inf)
        log_totals[:, 0] = 0
        for member in range(sizes.max()):
            has = sizes > member
            joined = log_totals[has, :-1] + predictor[starts[has] + member, None]
            log_totals[has, 1:] = np.logaddexp(log_totals[has, 1:], joined)
        return predictor[case].sum() - log_totals[np.arange(len(sets)), cases].sum()

    return x, offset, one_case_each if cases.max() == 1 else any_cases


def gibbs(
    sets: Sequence[MatchedSet],
    themes: np.ndarray,
    method: str,
    rng: np.random.Generator,
    *,
    draws: int = 50_000,
    burn_in: int = 4_000,
    c1: float = 2.0,
    c2: float = 2.0,
    a: float = 5.0,
    b: float = 1.0,
    confounder_sd: float = 2.5,
) -> Chain:
    """One chain for "ridge", "lasso" or "two_stage". `themes` is W, with a row for each exposure."""
    x, predictor, log_likelihood = stacked_likelihood(sets)
    (p, k), terms = themes.shape, x.shape[1]
    centre = np.zeros(terms)
    if method == "two_stage":
        centre[:p], k = themes @ reduced_mle(sets, themes).coefficients[:k], 0
    curvature = np.diag(derivatives(sets, np.zeros(terms))[2])

    beta, gamma, current = np.zeros(terms), np.zeros(k), log_likelihood(predictor)
    sigma2, tau2, theta2 = c2 / c1, np.ones(p), a / b
    kept = []
    for _ in range(burn_in + draws):
        variance = np.concatenate([sigma2 * tau2, np.full(terms - p, confounder_sd**2)])
        # A random walk of 2.4 conditional standard deviations is the best in one dimension.
        steps = 2.4 * rng.normal(size=terms) / np.sqrt(curvature + 1 / variance)
        log_prior_ratio = -steps * (2 * (beta - centre) + steps) / (2 * variance)
        log_uniform = np.log(rng.uniform(size=len(beta)))
        for s in range(terms):
            moved = predictor + steps[s] * x[:, s]
            proposed = log_likelihood(moved)
            if log_uniform[s] < proposed - current + log_prior_ratio[s]:
                beta[s], predictor, current = beta[s] + steps[s], moved, proposed

        if k:
            covariance = np.linalg.inv(np.eye(k) + themes.T / tau2 @ themes)
            noise = np.linalg.cholesky(sigma2 * covariance) @ rng.normal(size=k)
            gamma = covariance @ themes.T @ (beta[:p] / tau2) + noise
            centre[:p] = themes @ gamma
        departure = beta[:p] - centre[:p]
        if method != "ridge":
            # Printed as sqrt(theta sigma / d^2) and as sum(tau^2) + b.
            tau2 = 1 / rng.wald(np.sqrt(theta2 * sigma2) / np.maximum(np.abs(departure), 1e-6), theta2)
            theta2 = rng.gamma(a + p) / (b + tau2.sum() / 2)
        sigma2 = (c2 + (gamma @ gamma + departure @ (departure / tau2)) / 2) / rng.gamma(c1 + (p + k) / 2)
        kept.append((beta.copy(), gamma, np.sqrt(sigma2), np.sqrt(theta2)))
    return Chain(*map(np.array, zip(*kept[burn_in:], strict=True)))
