"""Each column's importance."""

import numpy as np
import pytest
from scipy import stats

from rrjax import PartialFactorRegressor
from tests.factor.examples import factor_data, real_data, standardised


@pytest.mark.parametrize("columns", [8, 40])
def test_importances_are_johnsons_relative_weights(columns):
    X, y, _, _ = factor_data(columns=columns)
    model = PartialFactorRegressor().fit(X, y)
    values, vectors = np.linalg.eigh(np.corrcoef(X.T))
    root = vectors * np.sqrt(values.clip(0)) @ vectors.T
    coef = model.coef_ * X.std(axis=0)
    expected = root**2 @ (root @ coef) ** 2 / np.var(standardised(X)[0] @ coef)
    np.testing.assert_allclose(model.importances()["y"], expected, atol=1e-7)
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_importances_find_the_columns_that_matter():
    random = np.random.default_rng(0)
    X = random.normal(size=(80, 100))
    model = PartialFactorRegressor().fit(X, X[:, :3].sum(axis=1) + 0.3 * random.normal(size=80))
    assert set(np.argsort(-model.feature_importances_)[:3]) == {0, 1, 2}


def test_two_halves_of_real_spectra_agree_on_importances_and_not_on_coefficients():
    X, y = real_data("gasoline")
    halves = [PartialFactorRegressor().fit(X[start::2], y[start::2]) for start in (0, 1)]
    assert stats.spearmanr(*(model.feature_importances_ for model in halves))[0] > 0.9
    assert stats.spearmanr(*(np.abs(model.coef_) * model.x_scale_ for model in halves))[0] < 0.6
