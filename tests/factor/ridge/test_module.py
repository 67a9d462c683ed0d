"""The Equinox module: against the explicit ridge on [f, r], and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

from rrjax import PartialFactorRegressor, PartialFactorRidge, Status
from rrjax.errors import DataError, SettingsError
from rrjax.reference import factor_ridge as reference
from tests.factor.examples import ROWS, factor_data, interleaved_folds, real_data, standardised

pytestmark = pytest.mark.usefixtures("float64")


def predict(model, X):
    return X @ np.asarray(model.coef).T + np.asarray(model.intercept)


@pytest.mark.parametrize(
    ("rows", "columns", "extra"),
    [(24, 40, 6), (120, 6, 0), (180, 36, 0)],
    ids=["wide", "tall", "large folds"],
)
def test_tuned_fit_equals_the_explicit_ridge(rows, columns, extra):
    X, y, new, _ = factor_data(1, rows + extra, columns)
    model = PartialFactorRidge.fit(X[:rows], y[:rows], n_factors=[1, 3], unlabelled=X[rows:])
    Z, Z_new = standardised(X, new)
    members, expected = jax.tree.map(np.asarray, model.members), []
    for member, k in enumerate([1, 3]):
        factor_model = reference.factor_mode(Z, k)
        np.testing.assert_allclose(members.psi[member], factor_model.psi, rtol=1e-8)
        B = members.loadings[member]
        np.testing.assert_allclose(B @ B.T, factor_model.B @ factor_model.B.T, atol=1e-8)

        features, target = factor_model.features(Z[:rows]), y[:rows]
        tau_f, tau_r, error = (field[member] for field in members.surface)
        explicit = np.array(
            [
                reference.cv_error(
                    features, target, reference.two_penalties(k, columns, f, r), interleaved_folds(rows)
                )
                for f in tau_f
                for r in tau_r
            ]
        )
        np.testing.assert_allclose(error.ravel() * target.var(), explicit, rtol=1e-5)
        penalties = reference.two_penalties(k, columns, members.tau_f[member], members.tau_r[member])
        chosen = reference.cv_error(features, target, penalties, interleaved_folds(rows))
        assert chosen == pytest.approx(explicit.min(), rel=1e-6)
        expected.append(reference.ridge(features, target, penalties, factor_model.features(Z_new)))
    np.testing.assert_allclose(predict(model, new), np.mean(expected, axis=0), rtol=0, atol=1e-8)


def test_given_penalties_and_folds_that_leave_rows_unused():
    X, y, new, _ = factor_data(2)
    Z, Z_new = standardised(X, new)
    factor_model = reference.factor_mode(Z, 3)
    features = factor_model.features(Z)
    forward = [(np.arange(end), np.arange(end, end + end // 4)) for end in (12, 18, 24)]
    for tau_f, tau_r in 10 ** np.random.default_rng(0).uniform(-3, 3, (10, 2)):
        model = PartialFactorRidge.fit(X, y, n_factors=3, penalties=(tau_f, tau_r), cv=forward)
        penalties = reference.two_penalties(3, X.shape[1], tau_f, tau_r)
        expected = reference.ridge(features, y, penalties, factor_model.features(Z_new))
        np.testing.assert_allclose(predict(model, new), expected, rtol=0, atol=1e-8)
        assert model.cv_rmse**2 == pytest.approx(
            reference.cv_error(features, y, penalties, forward), rel=1e-8
        )


@pytest.mark.slow
def test_evidence_is_maximised_at_the_90_percent_rule():
    X, y, _, _ = factor_data(3, noise=0.6)
    (Z,) = standardised(X)
    model = PartialFactorRidge.fit(X, y, n_factors="90%", penalties="evidence")
    variances = np.linalg.svd(Z, compute_uv=False) ** 2
    k = int(model.members.n_factors[0])
    assert variances[: k - 1].sum() < 0.9 * variances.sum() <= variances[:k].sum()

    features = reference.factor_mode(Z, k).features(Z)

    def loss(logs):
        return -reference.log_evidence(features, y, reference.two_penalties(k, X.shape[1], *np.exp(logs)))

    best = min(minimize(loss, start, bounds=[(-12, 11)] * 2).fun for start in [(0, 0), (-3, 6), (3, -3)])
    assert loss(np.log([model.members.tau_f[0], model.members.tau_r[0]])) < best + 1e-3


@pytest.mark.thorough
def test_fit_works_under_jit_and_vmap_and_flags_bad_data():
    X, y = (np.stack(part) for part in zip(*(factor_data(seed)[:2] for seed in range(3)), strict=True))
    X[2, 4, 7] = np.nan
    keys = jax.random.split(jax.random.key(0), 3)
    models = jax.jit(jax.vmap(lambda X, y, key: PartialFactorRidge.fit(X, y, key=key)))(X, y, keys)
    assert models.status.tolist() == [Status.OK, Status.OK, Status.NUMERICAL_FAILURE]
    assert np.isnan(models.coef[2]).all()
    predictions = jax.vmap(lambda model, x: model(x))(models, X[:, 0])
    for index in range(2):
        alone = PartialFactorRidge.fit(X[index], y[index], key=keys[index])
        np.testing.assert_allclose(models.coef[index], alone.coef, atol=1e-7)
        assert predictions[index] == pytest.approx(float(alone(X[index, 0])))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("rows", "columns", "repeats"),
    [(30, 40, 3), pytest.param(220, 100, 0, marks=pytest.mark.slow)],
    ids=["small", "large"],
)
def test_numpy_and_jax_give_the_same_model(rows, columns, repeats):
    X, y, _, _ = factor_data(rows=rows, columns=columns)
    X[10 : 10 + repeats], y[10 : 10 + repeats] = X[:repeats], y[:repeats]
    plain = PartialFactorRidge.fit(X, y, key=jax.random.key(5))
    traced = jax.jit(lambda X: PartialFactorRidge.fit(X, y, key=jax.random.key(5)))(X)

    def sign_free(model):
        surface = model.members.surface
        return (
            model.coef,
            model.shares,
            model.members.psi,
            *surface,
            jax.tree.map(np.asarray, model.uncertainty)(X, y),
        )

    for ours, theirs in zip(sign_free(plain), sign_free(traced), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)


def test_a_stack_of_predictors_may_share_one_response():
    X, y, _, _ = factor_data()
    models = jax.eval_shape(jax.vmap(lambda X: PartialFactorRidge.fit(X, y)), np.stack([X, X, X]))
    assert models.coef.shape == (3, X.shape[1])


def test_the_estimator_compiles_nothing(caplog):
    X, y, new, _ = factor_data(rows=31, columns=37)
    with jax.log_compiles():
        PartialFactorRegressor().fit(X, y).predict_interval(new)
        assert not caplog.records
        jax.jit(lambda X: X + 1)(X)
    assert "Compiling" in caplog.text


@pytest.mark.parametrize("name", ["gasoline", "meats"])
def test_tracking_the_leading_axes_finds_the_mode(name):
    X, y = real_data(name)
    model = PartialFactorRidge.fit(X, y, n_factors=[1, 3, 12])
    for psi, k in zip(model.members.psi, [1, 3, 12], strict=True):
        exact = reference.factor_mode(standardised(X)[0], k).psi
        assert np.abs(np.log(np.asarray(psi) / exact)).mean() < 0.02


def test_the_short_search_does_about_as_well_as_the_whole_grid(monkeypatch):
    X, y = real_data("meats")
    short = PartialFactorRidge.fit(X, y, adaptive=False)
    monkeypatch.setattr("rrjax.factor.ridge.solver.tuning.WHOLE_GRID", len(y))
    whole = PartialFactorRidge.fit(X, y, adaptive=False)
    assert [model.members.surface.error.shape[-1] for model in (short, whole)] == [10, 23]
    found, best = (np.min(np.asarray(model.members.surface.error), axis=(1, 2)) for model in (short, whole))
    # One of the four surfaces has a second, narrow dip, which the search passes over.
    assert np.isclose(found, best).sum() >= 3
    assert found.mean() < 1.02 * best.mean()


def test_predictions_are_differentiable():
    X, y, new, _ = factor_data()
    model = PartialFactorRidge.fit(X, y, key=jax.random.key(0))
    np.testing.assert_allclose(jax.grad(model)(new[0]), model.coef)
    step = 1e-5 * new[1]
    slope = (model.standard_error(new[0] + step) - model.standard_error(new[0] - step)) / 2
    assert jax.grad(model.standard_error)(new[0]) @ step == pytest.approx(float(slope), rel=1e-4)
    with pytest.raises(DataError, match="vmap"):
        model(new)


@pytest.mark.parametrize("shape", [(50, 7001), (7001, 50)])
@pytest.mark.parametrize("estimate", ["mode", pytest.param("gibbs", marks=pytest.mark.thorough)])
def test_no_square_matrix_on_the_long_side(shape, estimate):
    def fit(X, y):
        return PartialFactorRidge.fit(X, y, key=jax.random.key(0), estimate=estimate)

    program = str(jax.make_jaxpr(fit)(jnp.zeros(shape), jnp.zeros(shape[0])))
    assert "7001,50" in program or "50,7001" in program
    assert "7001,7001" not in program
    assert "701,701" not in program  # nor one the size of a fold


def test_float32_is_refused_with_the_way_out():
    with jax.enable_x64(False), pytest.raises(SettingsError, match="enable_x64"):
        PartialFactorRidge.fit(*factor_data()[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_factors": 30}, "above the rank.*at most 29"),
        ({"n_factors": 0}, "n_factors.*not 0"),
        ({"n_factors": 2.5}, "n_factors.*not 2.5"),
        ({"n_factors": "many"}, "n_factors.*not 'many'"),
        ({"penalties": "loo"}, "penalties.*not 'loo'"),
        ({"penalties": (1, 0)}, "two positive numbers"),
        ({"penalties": 1.0}, "two positive numbers"),
        ({"estimate": "em"}, "estimate.*not 'em'"),
        ({"estimate": "gibbs"}, "key="),
        ({"adaptive": "no"}, "adaptive.*not 'no'"),
        ({"cv": 1}, "cv.*not 1"),
        ({"cv": "ten"}, "pairs of row numbers"),
        ({"cv": [([0, 1], [1, 2])]}, "none in both"),
        ({"cv": [([0, 1], [ROWS])]}, "below 30"),
        ({"groups": [1] * ROWS}, "at least 2 groups"),
        ({"groups": [1, 2]}, "each of the 30 rows"),
        ({"groups": [None, *range(ROWS - 1)]}, "missing in row 0"),
        ({"unlabelled": np.zeros((2, 3))}, "40 columns"),
        ({"unlabelled": np.full((2, 40), np.inf)}, "unlabelled is missing or infinite in row 0, column 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((SettingsError, DataError), match=message):
        PartialFactorRidge.fit(*factor_data()[:2], **options)
