"""Weights, covariates and gaps, against ridges that are written out in full."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

from rrjax import PartialFactorRegressor, PartialFactorRidge, Status
from rrjax.errors import DataError, SettingsError
from rrjax.factor.ridge.solver import adaptive
from rrjax.factor.ridge.solver.folds import make_folds
from rrjax.factor.ridge.solver.responses import Response
from rrjax.reference import factor_ridge as reference
from tests.factor.examples import COLUMNS, ROWS, factor_data, interleaved_folds, standardised


def weighted_ridge(features, y, weights, penalties, new):
    """The normal equations, with an intercept. A penalty of 0 leaves its column free."""
    design, new = (np.column_stack([np.ones(len(table)), table]) for table in (features, new))
    gram = design.T * weights @ design + np.diag(np.append(0, penalties))
    return new @ np.linalg.solve(gram, design.T @ (weights * y))


@pytest.mark.parametrize(
    ("rows", "columns", "count"),
    [(30, 40, 10), (120, 6, 10), (60, 36, 5)],
    ids=["wide", "tall", "large folds"],
)
def test_weights_and_covariates_give_the_explicit_ridge(rows, columns, count):
    X, y, new, _ = factor_data(1, rows, columns)
    random = np.random.default_rng(0)
    weights, C = random.lognormal(size=rows), random.normal(size=(rows + len(new), 2)) * [1, 1000]
    y, folds = y + C[:rows] @ [2, 0.001], interleaved_folds(rows, count)
    model = PartialFactorRegressor(3, penalties=(0.5, 7.0), covariates=[0, 1], cv=folds)
    model.fit(np.hstack([C[:rows], X]), y, weights)

    Z, Z_new = standardised(X, new)
    factor_model, weights = reference.factor_mode(Z, 3), weights / weights.mean()
    features = np.hstack([C, factor_model.features(np.vstack([Z, Z_new]))])
    seen, penalties = features[:rows], np.append([0, 0], reference.two_penalties(3, columns, 0.5, 7.0))
    expected = weighted_ridge(seen, y, weights, penalties, features[rows:])
    np.testing.assert_allclose(model.predict(np.hstack([C[rows:], new])), expected, atol=1e-7)
    for train, test in folds:
        held_out = weighted_ridge(seen[train], y[train], weights[train], penalties, seen[test])
        np.testing.assert_allclose(model.cv_predictions_[test], held_out, atol=1e-7)
    assert model.cv_rmse_**2 == pytest.approx(np.average((y - model.cv_predictions_) ** 2, weights=weights))


def test_lanczos_steps_honour_weights_and_covariates(monkeypatch):
    X, y, _, _ = factor_data(rows=200, columns=120)
    random = np.random.default_rng(0)
    design = np.column_stack([np.ones(200), random.normal(size=(200, 3))])
    weights = random.lognormal(size=200) * (random.random(200) < 0.8)
    response = Response.of(y, weights, design, make_folds(10, None, 200), np.arange(200))
    arguments = response.adjust(standardised(X)[0]), response, np.ones(120)
    _, errors = adaptive.reweighted_ridges(*arguments)
    monkeypatch.setattr(adaptive, "MOST_STEPS", 10**6)
    _, exact = adaptive.reweighted_ridges(*arguments)
    assert (errors - exact).std() < 0.01 * exact.std()


@pytest.mark.parametrize("whole_batches", [False, True], ids=["shuffled", "folds of whole batches"])
def test_a_batch_effect_of_any_size_is_taken_out_exactly(whole_batches):
    X, y, new, observed = factor_data(rows=48)
    batch, effects = np.arange(248) % 6, 50.0 * np.arange(6) ** 2
    table = pd.DataFrame(np.vstack([X, new])).add_prefix("x").assign(batch=np.array(list("abcdef"))[batch])
    plain, shifted = (
        PartialFactorRegressor(covariates=["batch"]).fit(
            table[:48], response, groups=batch[:48] if whole_batches else None
        )
        for response in (y, y + effects[batch[:48]])
    )
    np.testing.assert_allclose(
        shifted.predict(table[48:]) - effects[batch[48:]], plain.predict(table[48:]), atol=1e-6
    )
    np.testing.assert_allclose(shifted.coef_[COLUMNS:] - plain.coef_[COLUMNS:], effects[1:], atol=1e-6)
    assert shifted.cv_rmse_ == pytest.approx(plain.cv_rmse_)
    assert plain.score(table[48:], observed) > 0.8
    assert not shifted.importances()[COLUMNS:].to_numpy().any()


def test_intervals_cover_when_each_fold_holds_whole_small_batches():
    covered = []
    for seed in range(12):
        X, y, new, observed = factor_data(seed, rows=45, noise=1)
        batch = np.arange(245) % 15
        table, effect = np.hstack([np.vstack([X, new]), batch[:, None] == range(1, 15)]), 3.0 * batch
        model = PartialFactorRegressor(covariates=range(COLUMNS, COLUMNS + 14))
        lower, upper = model.fit(table[:45], y + effect[:45], groups=batch[:45]).predict_interval(table[45:])
        covered.append(np.mean((lower < observed + effect[45:]) & (observed + effect[45:] < upper)))
    assert np.mean(covered) == pytest.approx(0.9, abs=3 * np.std(covered) / 12**0.5)


def test_covariates_that_are_rare_constant_or_repeated_do_no_harm():
    X, y, new, observed = factor_data()
    sex = np.arange(ROWS + len(new)) % 2
    C = np.column_stack([sex, 1 - sex, np.full(len(sex), 7), 0.5 * (np.arange(len(sex)) == 3)])
    table, y = np.hstack([C, np.vstack([X, new])]), y + 4 * sex[:ROWS]
    model = PartialFactorRegressor(covariates=range(4)).fit(table[:ROWS], y)
    assert model.coef_[0] - model.coef_[1] == pytest.approx(4, abs=0.5)
    assert model.coef_[2] == pytest.approx(0, abs=1e-12)
    assert model.predict(table[3:4]) == pytest.approx(y[3])
    assert model.score(table[ROWS:], observed + 4 * sex[ROWS:]) > 0.9


def test_weights_help_where_some_responses_are_noisy():
    ratios = []
    for seed in range(5):
        X, y, new, observed = factor_data(seed, rows=60)
        spread = np.where(np.arange(60) % 2, 3, 0.3)
        y = y + spread * np.random.default_rng(seed).normal(size=60)
        models = (PartialFactorRegressor().fit(X, y, weights) for weights in (spread**-2, None))
        weighted, plain = (np.mean((model.predict(new) - observed) ** 2) for model in models)
        ratios.append(weighted / plain)
    assert np.mean(ratios) < 0.6


def with_gaps(seed, rows=60):
    X, y, new, observed = factor_data(seed, rows=rows)
    Y, truth = (
        pd.DataFrame({"fat": each, "water": 100 * (each + part[:, 3])})
        for each, part in [(y, X), (observed, new)]
    )
    Y.iloc[::3, 0], Y.iloc[: rows // 2, 1] = np.nan, np.nan
    return X, Y, new, truth


@pytest.mark.usefixtures("float64")
def test_a_response_with_gaps_is_fitted_on_its_own_rows_with_the_others_unlabelled():
    X, Y, _, _ = with_gaps(0)
    options = {"n_factors": [1, 3], "penalties": (0.5, 7.0)}
    together = PartialFactorRidge.fit(X, Y.to_numpy(), **options)
    for index, y in enumerate(Y.to_numpy().T):
        known = ~np.isnan(y)
        alone = PartialFactorRidge.fit(X[known], y[known], unlabelled=X[~known], **options)
        np.testing.assert_allclose(together.coef[index], alone.coef, rtol=1e-6)
        assert float(together.intercept[index]) == pytest.approx(float(alone.intercept))
        assert together.uncertainty.noise.rows[index] == known.sum()
        np.testing.assert_array_equal(np.isnan(together.held_out.prediction[:, index]), ~known)


def test_intervals_cover_each_response_that_has_gaps():
    covered = []
    for seed in range(15):
        X, Y, new, truth = with_gaps(seed)
        lower, upper = PartialFactorRegressor().fit(X, Y).predict_interval(new)
        covered.append(((lower < truth) & (truth < upper)).mean())
    assert (np.abs(np.mean(covered, axis=0) - 0.9) < 3 * np.std(covered, axis=0) / 15**0.5).all()


def test_gaps_can_be_cross_validated_and_too_many_are_named():
    X, Y, _, _ = with_gaps(0)
    folds = interleaved_folds(len(X), 2)
    assert cross_val_score(PartialFactorRegressor(), X, Y, cv=folds, error_score="raise").min() > 0.3
    Y.iloc[:-2, 1] = np.nan
    with pytest.raises(DataError, match="fewer than 3 values in 'water'"):
        PartialFactorRegressor().fit(X, Y)


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ([COLUMNS], "position"),
        (["age"], "no column 'age'"),
        (range(COLUMNS), "Every column"),
        (range(28), "one more for each"),
    ],
)
def test_bad_covariates_are_named(covariates, message):
    with pytest.raises((SettingsError, DataError), match=message):
        PartialFactorRegressor(covariates=covariates).fit(*factor_data()[:2])


@pytest.mark.thorough
@pytest.mark.usefixtures("float64")
def test_every_option_at_once_gives_the_same_model_under_jit():
    X, Y, new, _ = with_gaps(0, rows=90)
    X, new, Y = X[:, :8], new[:20, :8], Y.to_numpy() + [2, 0] * X[:, 1:2] ** 2
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))

    def fit(X, weights):
        return PartialFactorRidge.fit(
            X, Y, n_factors=2, nonlinear=True, covariates=[7], sample_weight=weights
        )

    plain, compiled = fit(X, weights), jax.jit(fit)
    traced = compiled(X, weights)
    assert plain.curve.share[0] > 0.5
    np.testing.assert_allclose(jax.vmap(traced)(new), jax.vmap(plain)(new), rtol=1e-5)
    np.testing.assert_allclose(
        jax.vmap(traced.standard_error)(new), jax.vmap(plain.standard_error)(new), rtol=1e-5
    )
    assert compiled(X, -weights).status == Status.NUMERICAL_FAILURE
