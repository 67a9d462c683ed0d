"""Saved models. data/bayesian_v1*.npz must open in every later release: never write them again."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rrjax import BayesianPartialFactor
from rrjax.errors import DataError, StoreError

DATA = Path(__file__).parents[1] / "data"


def reloaded(model, folder, **options):
    model.save(folder / "model", **options)
    return BayesianPartialFactor.load(folder / "model")


def test_a_loaded_model_reports_and_predicts_the_same(direct_fit, direct_data, tmp_path):
    loaded, X, y = reloaded(direct_fit, tmp_path), direct_data[0][50:], direct_data[1][50:]
    assert loaded.get_params() == direct_fit.get_params()
    for name in [name for name in vars(direct_fit) if name.endswith("_")]:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(direct_fit, name), name)
    pd.testing.assert_frame_equal(loaded.summary(0.9), direct_fit.summary(0.9))
    pd.testing.assert_frame_equal(loaded.factors_used(), direct_fit.factors_used())
    np.testing.assert_array_equal(loaded.predict(X), direct_fit.predict(X))
    with pytest.raises(DataError, match="same order"):
        loaded.predict(X.iloc[:, ::-1])

    (lower, upper), exact = loaded.predict_interval(X), direct_fit.predict_interval(X)
    assert np.median((upper - lower) / (exact[1] - exact[0])) == pytest.approx(1, abs=0.05)
    covered = [np.mean((low < y) & (y < high)) for low, high in [(lower, upper), exact]]
    assert covered[0] == pytest.approx(covered[1], abs=0.03)


def test_the_draws_are_kept_only_on_request(direct_fit, direct_data, tmp_path):
    X, bare = direct_data[0][50:55], reloaded(direct_fit, tmp_path)
    for request in (bare.draws, bare.to_datatree, lambda: bare.save(tmp_path / "more", with_data=True)):
        with pytest.raises(StoreError, match="with_data=True"):
            request()
    whole = reloaded(direct_fit, tmp_path, with_data=True)
    assert whole.to_datatree().equals(direct_fit.to_datatree())
    np.testing.assert_array_equal(whole.predict_interval(X), direct_fit.predict_interval(X))
    with pytest.raises(StoreError, match="Fit the model again"):
        whole.slab_sensitivity()


@pytest.mark.thorough
def test_the_default_file_does_not_tell_who_was_in_wide_data(direct_data, tmp_path):
    X, y = direct_data[0].to_numpy(), direct_data[1]
    # A dense part fits each training row closely, so its draws vary little along those rows.
    model = BayesianPartialFactor(sparse_direct_effects=False, ess=100, rhat=1.05).fit(X[:50], y[:50])

    def telling(measure):
        """The chance that a stranger measures more than a member."""
        return stats.mannwhitneyu(measure[50:], measure[:50]).statistic / (50 * 1000)

    assert telling(reloaded(model, tmp_path, with_data=True).predict(X, return_std=True)[1]) > 0.95
    assert telling(reloaded(model, tmp_path).predict(X, return_std=True)[1]) < 0.85
    with np.load(tmp_path / "model") as file:
        assert not any(size in (49, 50) for part in file.values() for size in part.shape)
        assert len(file["domain.subspace.axes"]) <= 50 // 3


@pytest.mark.parametrize("name", ["bayesian_v1", "bayesian_v1_with_data"])
def test_version_1_still_opens(name):
    model = BayesianPartialFactor.load(DATA / f"{name}.npz")
    expected = json.loads((DATA / "bayesian_v1.json").read_text(encoding="utf-8"))
    np.testing.assert_allclose(model.predict(pd.DataFrame(expected["X"])), expected["prediction"])
    np.testing.assert_allclose(model.predict_interval(pd.DataFrame(expected["X"])), expected[name], atol=1e-4)
    np.testing.assert_allclose(model.summary(), expected["summary"])


def test_another_models_file_is_refused():
    with pytest.raises(StoreError, match="holds 'rrjax partial factor regression'"):
        BayesianPartialFactor.load(DATA / "model_v1.npz")


@pytest.mark.thorough
def test_loading_and_predicting_import_no_jax():
    script = (
        "import sys, pandas, rrjax; model = rrjax.BayesianPartialFactor.load(sys.argv[1]); model.summary();"
        "model.predict_interval(pandas.DataFrame(0.0, [0], model.feature_names_in_));"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, DATA / "bayesian_v1.npz"], check=True)
