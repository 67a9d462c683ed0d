"""Scores, distances, their limits, and the warnings that follow from them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import PredefinedSplit

from rrjax import SNV, OutsideWarning, PartialFactorRegressor, RrjaxWarning
from tests.factor.examples import factor_data, real_data, split


def shifted(spectra):
    return np.hstack([spectra[:, 1:], spectra[:, -1:]])


def quick(**options):
    return PartialFactorRegressor(3, **options)


@pytest.fixture(scope="module")
def gasoline():
    X, y = real_data("gasoline")
    train, test = split(len(y), 0)
    return quick().fit(X[train], y[train]), X[train], y[train], X[test]


@pytest.mark.parametrize(("rows", "columns", "tolerance"), [(60, 40, 1e-7), (200, 180, 0.05)])
def test_scores_and_distances_match_a_pca_of_the_weighted_columns(rows, columns, tolerance):
    X, y, new, _ = factor_data(rows=rows, columns=columns)
    model = quick().fit(X, y)
    scores, table = model.transform(new), model.diagnose(new)
    weights = model._state.predictor.domain.subspace.weights
    pca = PCA(scores.shape[1], svd_solver="full").fit(X * weights)
    theirs = pca.transform(new * weights)
    spread = np.sqrt(pca.explained_variance_ * (rows - 1) / rows)
    np.testing.assert_allclose(abs(scores[:, :3]), abs(theirs / spread)[:, :3], atol=tolerance / 10)
    np.testing.assert_allclose(table["t2"], (scores**2).sum(axis=1))
    residuals = new * weights - pca.inverse_transform(theirs)
    np.testing.assert_allclose(table["q"], (residuals**2).sum(axis=1), rtol=2 * tolerance)


def test_the_leverage_follows_the_ridges_own():
    X, y, new, _ = factor_data(rows=100, columns=8)
    model = quick().fit(X, y)
    ratio = model.diagnose(new)["leverage"] / (1 / 100 + model.model_.uncertainty.leverage(new))
    assert ratio.median() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("shape", [(30, 40), (100, 5), (60, 1)], ids=str)
def test_ordinary_rows_are_rarely_outside(shape):
    rates = []
    for seed in range(10):
        X, y, new, _ = factor_data(seed, *shape)
        rates.append(PartialFactorRegressor(1).fit(X, y).diagnose(new)["outside"].mean())
    assert np.mean(rates) < 0.02


def test_blank_and_foreign_spectra_are_outside(gasoline):
    model, X, _, new = gasoline
    noise = 1e-3 * np.random.default_rng(0).normal(size=new.shape)
    tilted = new * np.linspace(0.9, 1.1, new.shape[1])
    for rows in [
        0 * new,
        noise,
        0 * new + X.mean(),
        shifted(new),
        tilted,
        SNV().fit_transform(new),
    ]:
        assert model.diagnose(rows)["outside"].all()
        with pytest.warns(OutsideWarning, match="15 of 15 predictions"):
            model.predict_interval(rows)


def test_another_instrument_is_told_from_few_samples():
    X, y = real_data("meats")
    wavy = 0.5 * X.std(axis=0).mean() * np.sin(np.linspace(-3, 3, X.shape[1]))
    rates = []
    for seed in range(5):
        train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [15])
        model = quick().fit(X[train], y[train])
        rates.append([model.diagnose(rows)["outside"].mean() for rows in (X[test], X[test] + wavy)])
    ordinary, foreign = np.mean(rates, axis=0)
    assert ordinary < 1 / 16  # the chance that a new row is the furthest of all
    assert foreign > 0.95


def test_the_warning_names_the_rows_that_diagnose_does():
    X, y, new, _ = factor_data(rows=100, new=5)
    names = [f"band {index}" for index in range(X.shape[1])]
    model, new = quick().fit(pd.DataFrame(X, columns=names), y), pd.DataFrame(new, list("abcde"), names)
    with warnings.catch_warnings(action="error"):
        model.predict(new)
    new.loc["b"], new.loc["d"] = 0.0, 10 * new.loc["d"]  # the blank lies near the mean of these data
    table = model.diagnose(new)
    assert list(table) == ["t2", "q", "leverage", "outside"]
    assert list(table.index[table["outside"]]) == ["b", "d"]
    with pytest.warns(OutsideWarning, match=r"2 of 5 predictions.*: 'b', 'd'"):
        model.predict(new)


def test_rows_of_zeros_are_ordinary_in_sparse_counts():
    random = np.random.default_rng(0)
    X = random.binomial(1, 0.1, (200, 12)).astype(float)
    model = quick().fit(X, X[:, 0] + random.normal(size=200))
    assert not model.diagnose(np.zeros((1, 12)))["outside"].item()


def test_a_bad_training_spectrum_is_found_and_hides_no_other(gasoline):
    _, X, y, new = gasoline
    X = X.copy()
    X[7] = 1e-3 * np.random.default_rng(0).normal(size=X.shape[1])
    model = quick().fit(X, y)
    assert model.diagnose()["q"].idxmax() == 7
    assert model.diagnose(np.vstack([X[7], shifted(new)]))["outside"].all()


def test_limits_are_for_a_new_batch_when_batches_are_held_out():
    X, y, new, _ = factor_data(rows=120)
    offsets = 2 * np.random.default_rng(1).normal(size=(8 + len(new), X.shape[1]))
    batch = np.arange(120) % 8
    X, new = X + offsets[batch], new + offsets[8:]
    assert quick().fit(X, y).diagnose(new)["outside"].mean() > 0.9
    assert quick().fit(X, y, groups=batch).diagnose(new)["outside"].mean() < 0.2


def test_held_out_predictions_are_those_of_least_squares_without_the_fold():
    X, y, _, _ = factor_data(rows=40, columns=4)
    fold = np.where(np.arange(40) < 4, -1, np.arange(40) % 3)
    model = PartialFactorRegressor(1, penalties=(1e-8, 1e-8), cv=PredefinedSplit(fold)).fit(X, y)
    design, expected = np.column_stack([np.ones(40), X]), np.full(40, np.nan)
    for held in fold == np.arange(3)[:, None]:
        expected[held] = design[held] @ np.linalg.lstsq(design[~held], y[~held])[0]
    np.testing.assert_allclose(model.cv_predictions_, expected, atol=1e-4)
    np.testing.assert_array_equal(model.cv_folds_, fold)
    assert np.isfinite(model.diagnose()["q"]).all()


@pytest.mark.parametrize("factor", [10, 0.1, 100])
def test_a_misplaced_decimal_is_pointed_out(gasoline, factor):
    clean, X, y, _ = gasoline
    assert clean.suspect_responses().empty
    mistyped = pd.Series(y, name="octane")
    mistyped[9] *= factor
    with pytest.warns(RrjaxWarning, match=rf"1 response.*octane is {mistyped[9]:g} in row 9.*{y[9]:g} would"):
        suspects = quick().fit(X, mistyped).suspect_responses()
    assert suspects["likely"].iloc[0] == pytest.approx(y[9])


def test_another_wrong_response_is_listed_without_a_guess(gasoline):
    _, X, y, _ = gasoline
    suspects = quick().fit(X, y + 8 * (np.arange(len(y)) == 9)).suspect_responses()
    assert list(suspects.index) == [9]
    assert suspects["likely"].isna().all()


def test_several_misplaced_decimals_do_not_hide_each_other(gasoline):
    _, X, y, _ = gasoline
    with pytest.warns(RrjaxWarning, match="3 responses may have a misplaced decimal"):
        model = quick().fit(X, y * np.where(np.arange(len(y)) < 3, 10, 1))
    np.testing.assert_allclose(model.suspect_responses()["likely"].dropna().sort_index(), y[:3])


def test_one_spectrum_of_another_instrument_does_not_make_its_kind_ordinary(gasoline):
    _, X, y, new = gasoline
    model = quick().fit(np.vstack([shifted(X[:1]), X[1:]]), y)
    assert model.diagnose()["outside"][0] and model.diagnose(shifted(new))["outside"].all()
