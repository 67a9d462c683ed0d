"""The likelihood as a NumPyro distribution."""

import itertools

import jax
import numpy as np
import numpyro
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import softmax

import rrjax
from rrjax import MatchedData
from rrjax.errors import SettingsError
from rrjax.matched.distribution import ConditionalLogistic
from tests.matched.support import study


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

    density = jax.jit(jax.value_and_grad(lambda beta: log_density(model, (beta,), {}, {})[0]))
    value, gradient = density(fit.summary()["estimate"].to_numpy())  # in JAX's default single precision
    assert value == pytest.approx(fit.log_likelihood, abs=1e-3)
    np.testing.assert_allclose(gradient, 0, atol=1e-3)
