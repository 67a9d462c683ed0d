"""The paper's experiments on the study runner."""

import jax
import numpy as np
import pytest

from rrjax import simulate
from rrjax.errors import SettingsError
from rrjax.factor.comparator_estimators import ConjugateRidge
from rrjax.study.regression import FactorRegressionDesign, table1, table1_layout
from rrjax.study.regression_example import ONE_FACTOR, TWO_FACTORS, WeakFactorDesign, example2_layout

SMALL = {"labelled": 12, "unlabelled": 4, "columns": 20}


@pytest.mark.thorough
@pytest.mark.usefixtures("float64")
def test_the_two_cases_pair_effects_with_strengths_in_opposite_orders():
    keys = jax.random.split(jax.random.key(0), 200)
    first, second = (
        jax.jit(jax.vmap(lambda key, case=case: FactorRegressionDesign(case, **SMALL)(key)[1]))(keys)
        for case in (1, 2)
    )
    counts = np.count_nonzero(first["strengths"], axis=1)
    assert set(counts) == set(range(1, 16))
    assert (np.diff(first["strengths"]) <= 0).all()
    assert (np.diff(np.abs(first["effects"])) <= 0).all()
    for count, forward, backward in zip(
        counts, np.array(first["effects"]), np.array(second["effects"]), strict=True
    ):
        np.testing.assert_array_equal(forward[:count], backward[:count][::-1])
        assert not backward[count:].any()


@pytest.mark.thorough
def test_a_study_scores_what_the_estimator_predicts():
    result = simulate([FactorRegressionDesign(2, **SMALL)], ["nig", "g_prior"], replicates=8, seed=0)
    errors = result.replicates("test_mse").pivot_table(index="replicate", columns="method", values="score")
    data, truth, _ = result.dataset(0, 5)
    predicted = ConjugateRidge().fit(data.X, data.y).predict(truth["X"])
    assert errors.loc[5, "nig"] == pytest.approx(np.mean((predicted - truth["y"]) ** 2), rel=1e-6)
    row, least = table1_layout(result).loc[2, "nig"], errors.min(axis=1)
    assert row["% best"] == pytest.approx(100 * np.mean(errors["nig"] == least))
    assert row["mean relative error"] == pytest.approx(np.mean(errors["nig"] / least) - 1, abs=1e-6)
    assert row["scaled MSE"] == pytest.approx(errors["nig"].mean() / errors.mean().min(), rel=1e-6)


def test_example_2_matches_its_closed_forms():
    result = simulate([WeakFactorDesign(10)], ["two_factor", "one_factor"], replicates=2000, seed=0)
    table, error = example2_layout(result).loc[10], 4 * np.sqrt(2 / 20_000)
    np.testing.assert_allclose(table[["MSE, true", "MSE, one factor"]], [0.248, 1.2], rtol=error)
    ratio = np.linalg.solve(ONE_FACTOR.covariance(), TWO_FACTORS.covariance())
    divergence = (np.trace(ratio) - 10 - np.linalg.slogdet(ratio)[1]) / 2
    assert table["nats apart"] == pytest.approx(divergence, abs=0.1)
    assert table["% by likelihood"] > 99.5
    assert 42 < table["% without determinant"] < 54


def test_bad_designs_and_methods_are_named():
    with pytest.raises(SettingsError, match="case must be"):
        FactorRegressionDesign(3)
    with pytest.raises(SettingsError, match="unlabelled must be"):
        FactorRegressionDesign(unlabelled=0)
    with pytest.raises(SettingsError, match="Choose from pfr"):
        simulate([FactorRegressionDesign()], ["lasso"], replicates=2)


@pytest.mark.slow
def test_table_1_runs_with_the_papers_methods():
    result = simulate([FactorRegressionDesign(1, **SMALL)], table1().methods, replicates=20, seed=0)
    assert not result.table()["n_failed"].any()
    assert table1_layout(result)["% best"].sum() == pytest.approx(100)
