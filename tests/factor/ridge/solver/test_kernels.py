"""The nonlinear form."""

import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

from rrjax import PartialFactorRegressor, PartialFactorRidge
from rrjax.errors import DataError
from rrjax.factor.ridge.solver.kernels import draw_frequencies
from tests.factor.examples import factor_data, real_data, split

ROWS, NOISE = 150, 0.3


def curved(seed, rows=ROWS, columns=30, new=400):
    """y = g(f) + h(r) + noise: the factors bend and interact, and one residual acts directly."""
    random = np.random.default_rng(seed)
    factors, own = random.normal(size=(rows + new, 3)), 0.3 * random.normal(size=(rows + new, columns))
    X = factors @ random.normal(size=(3, columns)) + own
    y = (
        factors[:, 0] ** 2
        + factors[:, 1] * factors[:, 2]
        + 2 * own[:, 0]
        + NOISE * random.normal(size=len(X))
    )
    return X[:rows], y[:rows], X[rows:], y[rows:]


@pytest.fixture(scope="module")
def model():
    return PartialFactorRegressor(nonlinear=True).fit(*curved(0)[:2])


def test_the_waves_make_a_gaussian_kernel():
    scores, frequencies = np.random.default_rng(1).normal(size=(30, 5)) / 2, draw_frequencies(5, 100)
    kernel = np.cos((scores[:, None] - scores) @ frequencies).mean(axis=-1)
    np.testing.assert_allclose(
        kernel, rbf_kernel(scores, gamma=0.5), atol=4 / np.sqrt(2 * frequencies.shape[1])
    )


@pytest.mark.filterwarnings("ignore:.*misplaced decimal")  # the straight fit misses the curve's far end
def test_it_learns_the_curve_and_the_direct_effect_and_keeps_the_linear_fit(model):
    X, y, new, observed = curved(0)
    linear = PartialFactorRegressor().fit(X, y)
    np.testing.assert_array_equal(model.coef_, linear.coef_)
    assert (model.curve_share_, linear.curve_share_) == (pytest.approx(1, abs=0.1), 0)
    # The direct effect alone has a variance of 0.36, and the curve one of 3.
    assert np.mean((model.predict(new) - observed) ** 2) < NOISE**2 + 0.2
    assert model.cv_rmse_ == pytest.approx(np.sqrt(np.mean((y - model.cv_predictions_) ** 2)))


def test_it_bends_the_residuals_too_where_there_are_no_factors():
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (400, 6))
    y = np.sin(X[:, 0]) * X[:, 1] + X[:, 5] ** 2 + 0.1 * random.normal(size=400)
    assert PartialFactorRegressor(nonlinear=True).fit(X[:ROWS], y[:ROWS]).score(X[ROWS:], y[ROWS:]) > 0.85


def test_a_straight_response_stays_straight():
    ratios = []
    for seed in range(8):
        X, y, new, observed = factor_data(seed)
        model = PartialFactorRegressor(nonlinear=True).fit(X, y)
        predictions = model.predict(new), new @ model.coef_ + model.intercept_
        ratios.append(np.divide(*(np.mean((each - observed) ** 2) for each in predictions)))
    assert np.mean(ratios) < 1.02


@pytest.mark.usefixtures("float64")
def test_in_wide_data_it_keeps_no_axis_of_noise_that_would_single_out_the_training_rows():
    X, y, _, _ = curved(0, rows=60, columns=1000)
    noise = np.random.default_rng(0).normal(size=X.shape)
    curve, idle = (PartialFactorRidge.fit(rows, y, n_factors=5, nonlinear=True).curve for rows in (X, noise))
    assert np.count_nonzero(np.asarray(curve.projection).any(axis=0)) == 3
    assert float(idle.share) == 0


def test_far_rows_get_the_linear_prediction(model):
    far = 50 * curved(0)[2][:20]
    np.testing.assert_allclose(model.model_.curve(far), 0, atol=0.05)


def test_units_do_not_matter(model):
    X, y, new, _ = curved(0)
    units = 10 ** np.random.default_rng(0).uniform(-6, 6, X.shape[1])
    moved = PartialFactorRegressor(nonlinear=True).fit((X + 100) * units, 1e3 * y - 5)
    bounds = (np.array(moved.predict_interval((new + 100) * units)) + 5) / 1e3
    np.testing.assert_allclose(bounds, model.predict_interval(new), atol=1e-5)


def test_a_saved_curve_predicts_the_same_and_has_no_axis_for_the_training_rows(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, new = PartialFactorRegressor.load(tmp_path / "model"), curved(0)[2]
    np.testing.assert_array_equal(loaded.predict_interval(new), model.predict_interval(new))
    with np.load(tmp_path / "model") as arrays:
        assert not [name for name in arrays if ROWS in arrays[name].shape]


@pytest.mark.usefixtures("float64")
def test_the_curve_has_a_gradient(model):
    row, step = curved(0)[2][:2] * [[1], [1e-5]]
    module = model.model_
    slope = (module.curve(row + step) - module.curve(row - step)) / 2 + module.coef @ step
    assert jax.jit(jax.grad(lambda x: module(x)))(row) @ step == pytest.approx(slope, rel=1e-4)


def test_too_many_rows_are_refused():
    x = np.arange(50_001.0)
    with pytest.raises(DataError, match="limited to 50,000"):
        PartialFactorRegressor(nonlinear=True).fit(x[:, None], x)


@pytest.mark.thorough
def test_on_meats_it_cuts_the_error_and_its_intervals_cover():
    X, y = real_data("meats")
    errors, covered = [], []
    for train, test in (split(len(y), seed) for seed in range(4)):
        model = PartialFactorRegressor(nonlinear=True).fit(X[train], y[train])
        lower, upper = model.predict_interval(X[test])
        predictions = (lower + upper) / 2, X[test] @ model.coef_ + model.intercept_
        errors.append([np.mean((each - y[test]) ** 2) for each in predictions])
        covered.extend((lower < y[test]) & (y[test] < upper))
    assert np.divide(*np.mean(errors, axis=0)) < 0.4
    assert np.mean(covered) == pytest.approx(0.9, abs=3 * 0.3 / np.sqrt(len(covered)))


@pytest.mark.slow
def test_tall_data_are_fitted_whole():
    X, y, new, observed = curved(0, rows=4000)
    model = PartialFactorRegressor(nonlinear=True).fit(X, y)
    lower, upper = model.predict_interval(new)
    assert np.mean(((lower + upper) / 2 - observed) ** 2) < NOISE**2 + 0.06
    assert np.mean((lower < observed) & (observed < upper)) == pytest.approx(0.9, abs=0.045)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_estimator_checks():
    check_estimator(PartialFactorRegressor(nonlinear=True))
