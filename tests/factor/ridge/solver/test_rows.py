"""A weight is a number of copies."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

from rrjax import SNV, PartialFactorRegressor
from rrjax.errors import DataError
from rrjax.factor.ridge.solver.rows import Distinct
from tests.factor.examples import ROWS, factor_data


@pytest.mark.parametrize("seed", range(3))
def test_whole_weights_in_any_unit_act_as_copies_of_the_rows(seed):
    X, y, new, _ = factor_data(seed)
    counts = np.random.default_rng(seed).integers(0, 4, ROWS)
    weighted = PartialFactorRegressor().fit(X, y, 1e-9 * counts)
    repeated = PartialFactorRegressor().fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(weighted.predict_interval(new), repeated.predict_interval(new), atol=1e-7)
    np.testing.assert_allclose(weighted.cv_predictions_.repeat(counts), repeated.cv_predictions_, atol=1e-7)
    np.testing.assert_array_equal(np.isnan(weighted.cv_predictions_), counts == 0)


def test_a_row_of_no_weight_has_no_effect_however_wrong():
    X, y, new, _ = factor_data()
    X[0], y[0] = 0, 1e9
    model = PartialFactorRegressor(preprocess=SNV()).fit(X, y, np.arange(ROWS) > 0)
    without = PartialFactorRegressor(preprocess=SNV()).fit(X[1:], y[1:])
    np.testing.assert_array_equal(model.predict_interval(new), without.predict_interval(new))
    assert len(model.diagnose()) == ROWS


def test_copies_in_different_folds_are_tested_once_and_never_trained_on_there():
    X, y, _, _ = factor_data()
    rows = np.tile(range(ROWS), 2)
    distinct = Distinct.of(X[rows], y[rows], None, None, list(KFold(4).split(rows)))
    assert distinct.weights.tolist() == [2] * ROWS
    assert sorted(np.concatenate([test for _, test in distinct.cv])) == list(range(ROWS))
    assert all(sorted([*train, *test]) == list(range(ROWS)) for train, test in distinct.cv)


def test_rows_that_are_alike_by_chance_stay_apart():
    random = np.random.default_rng(0)
    markers = random.binomial(2, 0.3, (200, 3)).astype(float)
    y = np.round(markers.sum(axis=1) + random.normal(size=200))
    assert len(Distinct.of(markers, y, None, None, 10).kept) == 200


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.r_[1, -1, np.ones(ROWS - 2)], "is -1.0 in row 1"),
        (np.r_[np.nan, np.ones(ROWS - 1)], "is nan in row 0"),
        (np.ones(ROWS - 1), "each of the 30 rows"),
        (np.arange(ROWS) < 2, "above zero in 2 samples"),
        (["heavy"] * ROWS, "must hold numbers"),
        (pd.Series(np.ones(ROWS))[::-1], "different orders"),
    ],
)
def test_bad_weights_are_named(weights, message):
    X, y, _, _ = factor_data()
    with pytest.raises(DataError, match=f"sample_weight.*{message}"):
        PartialFactorRegressor().fit(pd.DataFrame(X), y, weights)
