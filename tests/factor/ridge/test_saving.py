"""Saved models. data/model_v1.npz must open in every later release: never write it again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rrjax import PartialFactorRegressor
from rrjax.errors import DataError, StoreError
from tests.factor.examples import factor_data, interleaved_folds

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


def test_version_1_still_opens():
    model = PartialFactorRegressor.load(DATA / "model_v1.npz")
    expected = json.loads((DATA / "model_v1.json").read_text(encoding="utf-8"))
    np.testing.assert_allclose(model.predict_interval(pd.DataFrame(expected["X"])), expected["interval"])
    assert model.response_names_ == ["fat", "water"]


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
