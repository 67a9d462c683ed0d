"""The paper's comparators, against their definitions."""

import numpy as np
import pytest
from scipy import integrate, special
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import check_estimator

from rrjax.errors import SettingsError
from rrjax.factor.comparator_estimators import BayesianFactorRegressor, ConjugateRidge, GPriorRegressor
from rrjax.reference import factor_ridge as reference
from tests.factor.examples import COLUMNS, factor_data, standardised


def test_conjugate_ridge_integrates_over_its_penalty():
    X, y, new, _ = factor_data(noise=1)
    Z, Z_new = standardised(X, new)
    ratios = np.tan(np.pi / 2 * (np.arange(2000) + 0.5) / 2000)  # quantiles of the half-Cauchy
    penalties = [np.full(COLUMNS, COLUMNS / ratio**2) for ratio in ratios]
    posterior = special.softmax([reference.log_evidence(Z, y, penalty) for penalty in penalties])
    expected = posterior @ [reference.ridge(Z, y, penalty, Z_new) for penalty in penalties]
    np.testing.assert_allclose(ConjugateRidge().fit(X, y).predict(new), expected, atol=1e-3)


def test_the_g_prior_shrinks_the_shortest_least_squares_solution():
    X, y, _, _ = factor_data()
    shortest = np.linalg.pinv(standardised(X)[0], rtol=1e-10) @ y / X.std(axis=0)
    np.testing.assert_allclose(GPriorRegressor(3.0).fit(X, y).coef_, 0.75 * shortest, atol=1e-9)
    with pytest.raises(SettingsError, match=r"g must.*not -1"):
        GPriorRegressor(-1).fit(X, y)


def test_the_g_prior_integrates_over_g():
    X, y, _, _ = factor_data(columns=5, noise=2)
    plain = LinearRegression().fit(X, y)
    n, unexplained = len(y), 1 - plain.score(X, y)

    def density(g):
        return (1 + g) ** ((n - 6) / 2) * (1 + g * unexplained) ** (-(n - 1) / 2) * (1 + g / n) ** -1.5

    mean = integrate.quad(lambda g: density(g) * g / (1 + g), 0, 1e4, points=[1, 10, 100])[0]
    total = integrate.quad(density, 0, 1e4, points=[1, 10, 100])[0]
    np.testing.assert_allclose(GPriorRegressor().fit(X, y).coef_, plain.coef_ * mean / total, rtol=1e-4)


@pytest.mark.thorough
def test_factor_regression_finds_the_true_coefficients_with_half_the_responses_missing():
    random = np.random.default_rng(0)
    B, psi, effects = random.normal(size=(8, 2)), random.uniform(0.3, 1, 8), np.array([1.0, -0.5])
    factors = random.normal(size=(1000, 2))
    X = factors @ B.T + np.sqrt(psi) * random.normal(size=(1000, 8))
    y = factors @ effects + 0.5 * random.normal(size=1000)
    model = BayesianFactorRegressor(2).fit(X[:500], y[:500], unlabelled=X[500:])
    truth = np.linalg.solve(B @ B.T + np.diag(psi), B @ effects)
    assert np.std(X @ (model.coef_ - truth)) < 0.08 * np.std(X @ truth)
    with pytest.raises(SettingsError, match="one number of factors"):
        BayesianFactorRegressor("average").fit(X, y)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_estimator_checks():
    results = check_estimator(ConjugateRidge(), on_fail=None)
    assert [
        (result["check_name"], result["exception"]) for result in results if result["status"] == "failed"
    ] == []
