"""Saved models. data/model_v*.npz must open in every later release: never write them again."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rrjax import MSC, SNV, OutsideWarning, PartialFactorClassifier, PartialFactorRegressor, SavitzkyGolay
from rrjax.errors import DataError, StoreError
from tests.factor.examples import factor_data, interleaved_folds, real_data

DATA = Path(__file__).parents[1] / "data"


def test_a_saved_model_comes_back_whole(tmp_path):
    X, y, new, _ = factor_data()
    names = [f"é {index}" for index in range(X.shape[1])]
    X, new = pd.DataFrame(X, columns=names), pd.DataFrame(new, columns=names)
    model = PartialFactorRegressor(cv=interleaved_folds(len(y)), random_state=np.int64(3)).fit(X, y)
    model.save(tmp_path / "model")
    loaded = PartialFactorRegressor.load(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert loaded.random_state == 3
    np.testing.assert_array_equal(loaded.predict_interval(new), model.predict_interval(new))
    pd.testing.assert_frame_equal(loaded.diagnose(new), model.diagnose(new))
    with pytest.raises(DataError, match="same order"):
        loaded.predict(new.iloc[:, ::-1])
    with pytest.raises(StoreError, match="Cannot write"):
        model.save(tmp_path / "absent" / "model")


def reloaded(model, folder, **options):
    model.save(folder / "model.npz", **options)
    return type(model).load(folder / "model.npz")


@pytest.mark.parametrize("shape", [(12, 300), (40, 1000)], ids=str)
def test_the_file_does_not_span_the_training_rows(tmp_path, shape):
    X, y, new, _ = factor_data(0, *shape)
    loaded = reloaded(PartialFactorRegressor().fit(X, y), tmp_path)
    with np.load(tmp_path / "model.npz") as file:
        arrays = [file[name] for name in file]
        mean, weights = file["domain.subspace.mean"], file["domain.subspace.weights"]
    # Every vector in the file, in every unit that the file suggests, explains no training row.
    vectors = np.vstack(
        [
            np.moveaxis(a, a.shape.index(shape[1]), -1).reshape(-1, shape[1])
            for a in arrays
            if shape[1] in a.shape
        ]
    )
    units = [1, 1 / weights, weights**-2, loaded.x_scale_, loaded.x_scale_**2]
    basis = np.linalg.qr(np.vstack([vectors[vectors.any(axis=1)] * unit for unit in units]).T)[0]
    left = (X - mean) - (X - mean) @ basis @ basis.T
    assert ((left**2).sum(axis=1) / ((X - mean) ** 2).sum(axis=1)).min() > 0.005
    is_new = np.arange(len(X) + len(new)) >= len(X)
    assert roc_auc_score(is_new, loaded.diagnose(np.vstack([X, new]))["q"]) < 0.92


def test_a_curve_is_saved_unless_it_picks_out_the_training_rows(tmp_path):
    X, y, new, _ = factor_data(rows=60, columns=10)
    model = PartialFactorRegressor(3, nonlinear=True).fit(X, (y - 5) ** 2, unlabelled=new[:1])
    assert model.curve_share_ > 0.5
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict_interval(new), model.predict_interval(new))
    np.testing.assert_allclose(
        loaded.predict(new), new @ model.coef_ + model.intercept_ + model.model_.curve(new)
    )
    X, y, _, _ = factor_data(rows=60, columns=600)
    model.fit(X, (y - 5) ** 2)
    with pytest.raises(StoreError, match=r"nonlinear part.*with_data=True"):
        reloaded(model, tmp_path)
    np.testing.assert_array_equal(reloaded(model, tmp_path, with_data=True).predict(X), model.predict(X))


@pytest.mark.parametrize("classes", [["low", "high"], [7, 3, 5], [True, False]], ids=str)
def test_a_classifier_comes_back_whole(tmp_path, classes):
    X, y, new, _ = factor_data()
    labels = np.array(classes)[y.argsort().argsort() * len(classes) // len(y)]
    model = PartialFactorClassifier(3, preprocess=SNV()).fit(X, labels)
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(new), model.predict_proba(new))
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new), strict=True)
    assert loaded.diagnose(0 * new)["outside"].all()
    with pytest.raises(StoreError, match="holds 'rrjax partial factor classification'"):
        PartialFactorRegressor.load(tmp_path / "model.npz")


def test_axes_that_are_only_noise_are_not_kept():
    X = np.random.default_rng(0).normal(size=(30, 2000))
    axes = PartialFactorRegressor(1).fit(X, X[:, 0])._state.predictor.domain.subspace.axes
    np.testing.assert_allclose(axes, np.full((1, 2000), 2000**-0.5))


def test_what_reveals_rows_is_kept_only_on_request(tmp_path):
    X, y, _, _ = factor_data()
    model = PartialFactorRegressor(3).fit(pd.DataFrame(X, [f"patient {row}" for row in range(len(y))]), y)
    private = reloaded(model, tmp_path)
    assert "patient".encode("utf-32-le") not in (tmp_path / "model.npz").read_bytes()
    for method in private.loadings, private.diagnose, private.suspect_responses:
        with pytest.raises(StoreError, match="with_data=True"):
            method()
    whole = reloaded(model, tmp_path, with_data=True)
    pd.testing.assert_frame_equal(whole.loadings(), model.loadings())
    pd.testing.assert_frame_equal(whole.diagnose(), model.diagnose())
    np.testing.assert_array_equal(whole.cv_predictions_, model.cv_predictions_)


def test_a_reloaded_model_never_takes_raw_spectra_for_corrected_ones(tmp_path):
    X, y = real_data("gasoline")
    X = pd.DataFrame(X[:, :80], columns=np.r_[900:980:2, 1200:1280:2])
    model = PartialFactorRegressor(3, preprocess=[MSC(), SavitzkyGolay(7), SNV()]).fit(X, y)
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    np.testing.assert_allclose(loaded.fit(X, y).coef_, model.coef_)
    with pytest.raises(StoreError, match=r"StandardScaler.*cannot be saved"):
        PartialFactorRegressor(3, preprocess=StandardScaler()).fit(X, y).save(tmp_path / "other")
    last = reloaded(make_pipeline(SNV(), PartialFactorRegressor(3)).fit(X, y)[-1], tmp_path)
    with pytest.warns(OutsideWarning, match=r"60 of 60.*preprocessed as the training rows"):
        last.predict(X.to_numpy())


def test_version_2_opens_and_predicts_without_jax():
    code = """
import json, sys, numpy, pandas, rrjax
expected = json.load(open("model_v2.json"))
X = pandas.DataFrame(expected["X"])
for name in "model_v2", "model_v2_with_data":
    model = rrjax.PartialFactorRegressor.load(f"{name}.npz")
    numpy.testing.assert_allclose(model.predict_interval(X), expected["interval"])
    numpy.testing.assert_allclose(model.diagnose(X).to_numpy(float), expected["diagnose"])
numpy.testing.assert_allclose(model.cv_predictions_[:3], expected["cv_predictions"])
classifier = rrjax.PartialFactorClassifier.load("classifier_v2.npz")
numpy.testing.assert_allclose(classifier.predict_proba(X), expected["probabilities"])
assert list(classifier.predict(X)) == expected["classes"]
rrjax.PartialFactorRegressor.load("model_v1.npz").predict_interval(numpy.eye(4))
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", f"import os, rrjax; os.chdir({str(DATA)!r}){code}"], check=True)


def test_version_1_still_opens(tmp_path):
    model = PartialFactorRegressor.load(DATA / "model_v1.npz")
    expected = json.loads((DATA / "model_v1.json").read_text(encoding="utf-8"))
    np.testing.assert_allclose(model.predict_interval(pd.DataFrame(expected["X"])), expected["interval"])
    assert model.response_names_ == ["fat", "water"]
    with np.load(DATA / "model_v1.npz") as file:
        np.testing.assert_allclose(abs(model.loadings(1)["factor1"]), abs(file["members.loadings"][0, :, 0]))
    X = pd.DataFrame(expected["X"])
    with pytest.warns(OutsideWarning):
        model.predict(X + 20)
    with pytest.raises(StoreError, match=r"version 1.*Fit it again"):
        model.diagnose(X)
    with pytest.raises(StoreError, match="give the training rows away"):
        reloaded(model, tmp_path)
    again = reloaded(model, tmp_path, with_data=True)
    np.testing.assert_allclose(again.predict_interval(X), expected["interval"])


def test_unreadable_files_say_why(tmp_path):
    (tmp_path / "cut").write_bytes((DATA / "model_v1.npz").read_bytes()[:500])
    (tmp_path / "empty").touch()
    np.savez(tmp_path / "other.npz", coef=np.ones(3))
    np.savez(
        tmp_path / "newer.npz",
        header=json.dumps({"format": "rrjax partial factor regression", "version": 99}),
    )
    reasons = {"cut": "damaged", "empty": "damaged", "other.npz": "not written by", "newer.npz": "Upgrade"}
    for name, reason in (reasons | {"absent": "Cannot read"}).items():
        with pytest.raises(StoreError, match=reason):
            PartialFactorRegressor.load(tmp_path / name)
