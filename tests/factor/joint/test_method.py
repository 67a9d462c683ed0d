"""Many data sets through the batching core."""

import jax
import numpy as np
import pytest

from rrjax import Status
from rrjax.batching import run_batch
from rrjax.factor.joint.method import BayesianPartialFactorMethod
from tests.factor.examples import sparse_factor_data


@pytest.mark.slow
def test_a_batch_agrees_with_the_estimator_and_keeps_each_status(direct_fit, direct_data):
    X, y = direct_data[0][:50].to_numpy(), direct_data[1][:50]
    twice = np.r_[:48, :2]
    pure = sparse_factor_data(0, used=1)
    data = (
        np.stack([X, pure[0], X, X[twice]]),
        np.stack([y, pure[1], np.ones(50), y[twice]]),
        np.zeros((4, 0, 80)),
    )
    method = BayesianPartialFactorMethod(ess=200, rhat=1.03)
    batch = run_batch(method, jax.random.split(jax.random.key(0), 4), data)

    assert list(batch.status) == [Status.OK, Status.OK, Status.NOT_IDENTIFIED, Status.NOT_IDENTIFIED]
    assert batch.values["ess"][:2].min() >= 200
    gap = np.abs(batch.values["estimate"][0] - direct_fit.coef_)
    assert (gap < 4.5 * np.sqrt(1 / 200 + 1 / 1000) * direct_fit.summary()["se"]).all()
    assert batch.values["intercept"][0] == pytest.approx(direct_fit.intercept_, abs=0.02)
    assert batch.values["p_pure_factor"][0] < 0.01 < 0.6 < batch.values["p_pure_factor"][1]
    assert np.isnan(batch.values["estimate"][2]).all()


@pytest.mark.slow
def test_a_fit_that_falls_short_is_run_again_with_jumps_and_never_reported():
    X, y, _ = sparse_factor_data(0, n=20, p=12, k=2)
    method = BayesianPartialFactorMethod(n_factors=2, ess=400, rhat=1.0001, max_sweeps=5000)
    batch = run_batch(method, jax.random.split(jax.random.key(0), 1), (X[None], y[None], X[None, :0]))
    assert (batch.status[0], batch.passes[0]) == (Status.NOT_CONVERGED, 2)
    assert np.isnan(batch.values["p_pure_factor"][0])
