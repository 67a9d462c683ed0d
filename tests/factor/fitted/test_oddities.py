"""Rows that no distance finds, and covariates whose effects the training rows cannot show."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from rrjax import OutsideWarning, PartialFactorRegressor, RrjaxWarning, SavitzkyGolay
from rrjax.errors import DataError
from tests.factor.examples import real_data

X, y = real_data("gasoline")
FRAME = pd.DataFrame(X[:, ::4]).assign(batch=np.resize(["a", "b", "c"], len(X)), site=0.0)
IN_A = (FRAME["batch"] == "a").to_numpy()


def adjusted():
    return PartialFactorRegressor(3, covariates=["batch", "site"])


def assert_batch_a_is_outside(table):
    assert table["outside"][IN_A].all() and table["outside"][~IN_A].mean() < 0.1


def test_raw_spectra_are_outside_a_model_of_smoothed_ones(tmp_path):
    rng = np.random.default_rng(0)
    spectra = rng.normal(size=(80, 30)) @ np.cos(np.outer(np.arange(30), np.linspace(0, 1, 200)))
    spectra += 1e-3 * rng.normal(size=spectra.shape)
    pipeline = make_pipeline(SavitzkyGolay(derivative=0), PartialFactorRegressor(3))
    pipeline.fit(spectra[:60], spectra[:60, 0])[-1].save(tmp_path / "model.npz")
    model = PartialFactorRegressor.load(tmp_path / "model.npz")
    assert model.diagnose(pipeline[0].transform(spectra[60:]))["outside"].mean() <= 0.1
    with pytest.warns(OutsideWarning, match="20 of 20"):
        model.predict(spectra[60:])


def test_failed_scans_are_named_and_do_not_become_ordinary():
    failed = X * (np.arange(len(X)) >= 5)[:, None]
    with pytest.warns(RrjaxWarning, match="5 blank rows, with one value throughout: 0, 1, 2, 3"):
        model = PartialFactorRegressor(3).fit(failed, y)
    assert model.diagnose()["outside"][:5].all() and model.diagnose(failed[:1])["outside"].all()
    assert model.diagnose(X[5:] * 1.2)["outside"].all()


def test_a_few_rows_of_zeros_in_sparse_data_and_rounding_of_interpolated_spectra_are_ordinary():
    sparse = 1.0 * (np.random.default_rng(3).random((60, 12)) < 0.25)
    assert not PartialFactorRegressor(3).fit(sparse, y).diagnose(0 * sparse[:1])["outside"].item()
    lines = np.array([np.interp(np.linspace(0, 10, 100), range(11), row) for row in X[:, ::40]])
    assert PartialFactorRegressor(3).fit(lines, y).diagnose(lines.round(7))["outside"].mean() < 0.1


def test_a_level_with_no_weight_and_a_new_value_of_a_constant_are_outside():
    model = adjusted().fit(FRAME, y, sample_weight=1.0 * ~IN_A)
    assert_batch_a_is_outside(model.diagnose(FRAME))
    assert model.diagnose(FRAME.assign(site=1.0))["outside"].all()


def test_a_response_that_one_batch_lacks_is_refused():
    responses = pd.DataFrame({"octane": y, "density": np.where(FRAME["batch"] == "b", np.nan, y)})
    with pytest.raises(DataError, match=r"'density' is not measured in any of 20 rows .*\('batch\[b\]'\)"):
        adjusted().fit(FRAME, responses)
    responses.loc[1, "density"] = y[1]
    assert np.isfinite(adjusted().fit(FRAME, responses).cv_rmse_).all()


def test_numbers_as_text_are_levels_and_unlabelled_rows_may_have_new_ones():
    numbered = FRAME.assign(batch=np.resize(["1", "2", "10"], len(X))).set_axis(range(FRAME.shape[1]), axis=1)
    place = FRAME.shape[1] - 2
    model = PartialFactorRegressor(3, covariates=[place])
    model.fit(numbered[~IN_A], y[~IN_A], unlabelled=numbered[IN_A])
    assert model.categories_ == {f"x{place}": ["10", "2"]}
    with pytest.raises(DataError, match=r"has '1' \(first in row 0\)"):
        model.predict(numbered)
    with pytest.raises(DataError, match="'site' has 60 categories in 60 rows"):
        adjusted().fit(FRAME.assign(site=np.linspace(0, 1, 60).astype(str)), y)
    with pytest.raises(DataError, match="has 102 features"):
        model.predict(numbered.iloc[:, 1:].set_axis(range(place + 1), axis=1))


def test_version_2_keeps_what_the_training_rows_had_in_common():
    """The model is of `smoothed`, without batch a."""
    model = PartialFactorRegressor.load(Path(__file__).parents[1] / "data" / "smoothed_v2.npz")
    assert_batch_a_is_outside(model.diagnose(smoothed()))
    assert model._state.predictor.oddities(*model._prepared(FRAME)[:1], model._state.predictor.x_mean).all()


def smoothed():
    frame = FRAME.copy()
    frame.iloc[:, :-2] = SavitzkyGolay(derivative=0).fit_transform(X[:, ::4])
    return frame
