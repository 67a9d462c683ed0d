"""The size of the intervals: by the level of the response, and on very few samples."""

import numpy as np
import pytest
from scipy import stats

from rrjax import PartialFactorRegressor
from tests.factor.examples import factor_data


def test_intervals_follow_the_level_when_the_errors_do():
    covered = []
    for seed in range(8):
        X, y, new, observed = factor_data(seed, rows=200, columns=20, new=600, noise=0)
        random, third = np.random.default_rng(seed), np.argsort(observed).reshape(3, -1)
        y, observed = (part + 0.2 * part * random.normal(size=len(part)) for part in (y, observed))
        lower, upper = PartialFactorRegressor().fit(X, y).predict_interval(new)
        covered.append(((lower < observed) & (observed < upper))[third].mean(axis=1))
    # One width for all would cover 0.98 of the lowest third and 0.80 of the highest.
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.9, atol=0.01 + 3 * stats.sem(covered).max())


def test_errors_of_one_size_get_next_to_no_slope():
    models = (PartialFactorRegressor(3).fit(*factor_data(seed, rows=60)[:2]) for seed in range(30))
    # Unshrunk, the slopes would average 0.08 in size.
    assert np.mean([abs(model.model_.uncertainty.noise.slope) for model in models]) < 0.02


@pytest.mark.parametrize(
    ("samples", "scans", "widest"), [(6, 5, 2.2), (8, 3, 1.6), (8, 1, 1.6), (12, 3, 1.3)]
)
def test_very_few_samples_give_intervals_that_cover_and_are_not_far_too_wide(samples, scans, widest):
    covered, widths = [], []
    for seed in range(30):
        X, y, new, observed = factor_data(seed, rows=samples, noise=1)
        X = X.repeat(scans, axis=0) + 0.01 * np.random.default_rng(seed).normal(size=(samples * scans, 40))
        lower, upper = PartialFactorRegressor().fit(X, y.repeat(scans)).predict_interval(new)
        covered.append(np.mean((lower < observed) & (observed < upper)))
        widths.append(np.median(upper - lower) / np.quantile(np.abs(lower + upper - 2 * observed), 0.9))
    assert np.mean(covered) > 0.9 - 3 * stats.sem(covered)
    # Student's t on 3 degrees of freedom is already 1.4 times as wide as a known noise would need.
    assert np.mean(widths) < widest


def test_every_scan_has_a_held_out_prediction():
    X, y, _, _ = factor_data(rows=23)
    X = X.repeat(3, axis=0) + 0.01 * np.random.default_rng(0).normal(size=(69, 40))
    model = PartialFactorRegressor().fit(X, y.repeat(3))
    assert np.ptp(model.cv_predictions_.reshape(23, 3), axis=1).max() < 0.05
    assert not np.ptp(model.cv_folds_.reshape(23, 3), axis=1).any()
