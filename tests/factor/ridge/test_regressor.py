"""The scikit-learn estimator, as its users meet it."""

import json
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from rrjax import ConjugateRidge, PartialFactorRegressor, RrjaxWarning
from rrjax.datasets import load_meats
from rrjax.errors import DataError, SettingsError
from tests.factor.examples import COLUMNS, REAL_DATA, ROWS, factor_data, real_data, split

NAMES = [f"band {index}" for index in range(COLUMNS)]


def fit(X, y, **options):
    return PartialFactorRegressor().fit(X, y, **options)


def frame(X):
    return pd.DataFrame(X, columns=NAMES)


def test_coef_is_the_whole_model_and_jax_is_left_as_found():
    X, y, new, observed = factor_data()
    model = fit(X, y)
    np.testing.assert_allclose(model.predict(new), new @ model.coef_ + model.intercept_)
    assert model.coef_.dtype == np.float64
    assert model.score(new, observed) > 0.8
    assert not jax.config.jax_enable_x64
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.predict_interval(new), model.predict_interval(new))


@pytest.mark.parametrize("seed", range(3))
def test_units_and_column_order_do_not_matter(seed):
    X, y, new, _ = factor_data(seed)
    random = np.random.default_rng(seed)
    units, order = 10 ** random.uniform(-30, 30, COLUMNS), random.permutation(COLUMNS)
    moved = fit(((X + 2000) * units)[:, order], 1e9 * (y - 100))
    bounds = np.array(moved.predict_interval(((new + 2000) * units)[:, order])) / 1e9 + 100
    np.testing.assert_allclose(bounds, fit(X, y).predict_interval(new), atol=1e-5)


def test_intervals_cover_and_widen_away_from_the_data():
    covered = []
    for seed in range(60):
        X, y, new, observed = factor_data(seed)
        model = fit(X, y)
        lower, upper = model.predict_interval(new)
        covered.append(np.mean((lower < observed) & (observed < upper)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.01 + 3 * np.std(covered) / np.sqrt(60))
    assert (model.predict(10 * new, return_std=True)[1] > model.predict(new, return_std=True)[1]).all()
    with pytest.raises(SettingsError, match=r"level.*not 90"):
        model.predict_interval(new, 90)


def test_a_sparse_response_moves_the_shares_to_the_reweighted_ridges():
    errors = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        X = random.normal(size=(ROWS + 200, COLUMNS))
        y = X[:, 0] - X[:, 1] + 0.2 * random.normal(size=len(X))
        models = fit(X[:ROWS], y[:ROWS]), RidgeCV(np.logspace(-3, 3)).fit(X[:ROWS], y[:ROWS])
        errors.append([np.mean((model.predict(X[ROWS:]) - y[ROWS:]) ** 2) for model in models])
        assert models[0].shares_[2:].sum() > 0.8
    ours, ridge = np.mean(errors, axis=0)
    assert ours < ridge / 5


def test_several_responses_equal_separate_fits():
    X, y, new, _ = factor_data()
    Y = pd.DataFrame({"fat": y, "water": 100 * X[:, 3] + y[::-1]})
    model = fit(X, Y)
    assert model.coef_.shape == (2, COLUMNS)
    assert list(model.coefficients().columns) == ["fat", "water"]
    for index, name in enumerate(Y):
        together = np.array(model.predict_interval(new))[..., index]
        np.testing.assert_allclose(together, fit(X, Y[name]).predict_interval(new), atol=1e-5)


def test_replicates_do_not_flatter_the_error():
    X, _, _, _ = factor_data()
    groups = np.arange(ROWS) // 3
    X, y = X[groups], np.random.default_rng(0).normal(size=ROWS)[groups]
    grouped = fit(X, y, groups=[f"sample {group}" for group in groups])
    assert fit(X, y).cv_rmse_ > 0.6 * y.std()
    assert grouped.cv_rmse_ > 0.6 * y.std()
    by_splitter = PartialFactorRegressor(cv=GroupKFold(10)).fit(X, y, groups=groups)
    np.testing.assert_allclose(by_splitter.coef_, grouped.coef_, atol=1e-6)
    with pytest.raises(SettingsError, match="groups"):
        PartialFactorRegressor(cv=GroupKFold(10)).fit(X, y)


def test_it_works_in_a_pipeline_and_a_grid_search():
    X, y, new, observed = factor_data(rows=2 * ROWS)
    pipeline = make_pipeline(StandardScaler(), PartialFactorRegressor())
    search = GridSearchCV(pipeline, {"partialfactorregressor__random_state": [0, 1]}, cv=2, refit=False).fit(
        X, y
    )
    first, second = search.cv_results_["mean_test_score"]
    assert first != second
    assert min(first, second) > 0.8
    assert pipeline.fit(X[:ROWS], y[:ROWS]).score(new, observed) > 0.8


@pytest.mark.parametrize("labels", [NAMES, 900 + 2.0 * np.arange(COLUMNS)], ids=["text", "wavelengths"])
def test_names_are_kept_and_checked(labels):
    X, y, _, _ = factor_data()
    table = pd.DataFrame(X, columns=labels)
    model = fit(table, y)
    assert (
        list(model.coefficients().index) == list(model.loadings(3).index) == [str(label) for label in labels]
    )
    with pytest.raises(DataError, match="same order"):
        model.predict(table.iloc[:, ::-1])
    with pytest.raises(DataError, match=str(labels[-1])):
        model.predict(table.iloc[:, :-1])
    with pytest.raises(DataError, match="In unlabelled"):
        fit(table, y, unlabelled=table.iloc[:, ::-1])


def test_polars_frames_give_the_same_fit():
    X, y, _, _ = factor_data()
    model = fit(pl.DataFrame(X, schema=NAMES, orient="row"), pl.Series("fat", y))
    pd.testing.assert_frame_equal(
        model.coefficients(), fit(frame(X), pd.Series(y, name="fat")).coefficients()
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, None, pd.NA])
def test_missing_and_infinite_values_are_refused_by_name(value):
    X, y, _, _ = factor_data()
    model, bad = fit(frame(X), y), frame(X).astype("Float64" if value is pd.NA else object)
    bad.loc[4, "band 7"] = value
    for call in [lambda: model.predict(bad), lambda: fit(bad, y), lambda: fit(frame(X), y, unlabelled=bad)]:
        with pytest.raises(DataError, match="'band 7'; the first is in row 4"):
            call()
    with pytest.raises(DataError, match=r"y has 1 missing.*'band 7'"):
        fit(X, bad["band 7"])


def test_other_bad_tables_are_named():
    X, y, _, _ = factor_data()
    cases = {
        "not numbers: 'id', 'day'": (frame(X).assign(id="a", day=pd.Timestamp("2020-01-01")), y),
        "30 rows and y has 29": (X, y[1:]),
        "needs 3 rows": (X[:2], y[:2]),
        "Every column of X is constant": (0 * X, y),
        "different orders": (frame(X), pd.Series(y)[::-1]),
        "200,000 rows": (np.broadcast_to(0.0, (200_001, 1)), np.zeros(200_001)),
        "500,000 columns": (np.broadcast_to(0.0, (3, 500_001)), np.zeros(3)),
        "50,000,000 values": (np.broadcast_to(0.0, (1000, 50_001)), np.zeros(1000)),
        "limits are": (np.broadcast_to(0.0, (6000, 6000)), np.zeros(6000)),
    }
    for message, data in cases.items():
        with pytest.raises(DataError, match=message):
            fit(*data)


def test_a_failed_refit_leaves_no_stale_model():
    X, y, _, _ = factor_data()
    model = fit(frame(X), y)
    with pytest.raises(DataError):
        model.fit(frame(X).iloc[:, ::-1], y[1:])
    with pytest.raises(NotFittedError):
        model.predict(frame(X).iloc[:, ::-1])


def test_constant_and_duplicated_columns_fit_soundly():
    X, y, new, observed = factor_data()
    for table in (X, new):
        table[:, 10:20], table[:, 20:23] = table[:, :10], 0.1
    new[:, 20] = 1e6
    model = fit(X, y)
    np.testing.assert_allclose(model.coef_[10:20], model.coef_[:10], atol=1e-6)
    assert not model.coef_[20:23].any()
    assert model.score(new, observed) > 0.75


def test_a_constant_response_is_predicted_exactly():
    X, _, new, _ = factor_data()
    np.testing.assert_array_equal(fit(X, np.full(ROWS, 0.1)).predict_interval(new), 0.1)


def test_a_noise_free_response_on_columns_of_low_rank_is_recovered():
    X, _, new, _ = factor_data()
    mixing = np.random.default_rng(0).normal(size=(4, COLUMNS))
    model = fit(X[:, :4] @ mixing, X[:, 0] - X[:, 3])
    np.testing.assert_allclose(model.predict(new[:, :4] @ mixing), new[:, 0] - new[:, 3], atol=1e-4)


def test_one_predictor_and_fewer_rows_than_folds():
    x = np.arange(6.0)[:, None]
    assert fit(x, 1 + 2 * x[:, 0]).predict([[10.0]]) == pytest.approx(21, abs=1e-4)


@pytest.mark.parametrize("kind", ["spikes", "jitter"])
def test_a_nearly_constant_column_does_not_wreck_predictions(kind):
    X, y, new, observed = factor_data()
    X[:, 5] = 1 + (1e-4 * (np.arange(ROWS) < 2) if kind == "spikes" else 1e-9) * X[:, 5]
    with pytest.warns(RrjaxWarning, match=r"nearly constant.*'band 5'"):
        model = fit(frame(X), y)
    assert model.score(frame(new), observed) > 0.8


@pytest.mark.parametrize("estimator", [PartialFactorRegressor, ConjugateRidge])
def test_a_column_of_tiny_noise_that_comes_alive_does_not_wreck_predictions(estimator):
    X, y, new, observed = factor_data()
    X[:, 5] = 1e-8 * np.random.default_rng(0).normal(size=ROWS)
    model = estimator().fit(frame(X), y)
    with pytest.warns(RrjaxWarning, match=r"training mean.*'band 5'"):
        assert model.score(frame(new), observed) > 0.8


def test_a_lone_wild_value_is_named_at_prediction():
    X, y, new, _ = factor_data()
    model = fit(frame(X), y)
    model.predict(frame(1e6 * new))
    new[3, 0] = 1e6
    with pytest.warns(RrjaxWarning, match=r"1 prediction.*'band 0'"):
        model.predict(frame(new))


def test_meats_loads():
    meats = load_meats()
    assert meats.shape == (215, 101)
    assert meats["fat"].mean() == pytest.approx(18.14, abs=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rrjax.RrjaxWarning")
def test_over_all_the_real_data_it_beats_the_best_peer_and_is_never_far_behind():
    peers = json.loads((REAL_DATA / "peers.json").read_text(encoding="utf-8"))["datasets"]
    names = ["meats", *(path.parent.name for path in REAL_DATA.glob("*/data.csv"))]
    tables = {name: real_data(name) for name in names}
    ratios = []
    for name, (X, y) in tables.items():
        splits = [split(len(y), seed) for seed in range(40)]
        errors = [
            np.mean((fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2) for train, test in splits
        ]
        ratios.append(np.mean(errors) / min(peers[name]["mean_mse"].values()))
    assert np.mean(np.log(ratios)) < 0
    assert max(ratios) < 1.2


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_estimator_checks():
    results = check_estimator(PartialFactorRegressor(), on_fail=None)
    assert [
        (result["check_name"], result["exception"]) for result in results if result["status"] == "failed"
    ] == []


def test_responses_and_groups_are_paired_by_their_labels():
    X, y, *_ = factor_data()
    frame, responses = pd.DataFrame(X), pd.DataFrame({"a": y, "b": -y})
    model = PartialFactorRegressor(3).fit(frame, responses)
    gappy = responses.mask(np.eye(len(y), 2, dtype=bool))
    assert model.score(frame, gappy[["b", "a"]].astype("Float64")) == model.score(frame, gappy.to_numpy())
    with pytest.raises(DataError, match="X and groups have the same row labels in different orders"):
        model.fit(frame, y, groups=pd.Series(frame.index // 3)[::-1])
