"""Scans of one sample: finding them, and what each model then does."""

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, LeaveOneGroupOut, ShuffleSplit

from rrjax import (
    BayesianPartialFactor,
    ConjugateRidge,
    GPriorRegressor,
    PartialFactorRegressor,
    PartialFactorRidge,
)
from rrjax.datasets import load_meats
from rrjax.errors import SettingsError
from rrjax.factor.replicates import find_samples
from tests.factor.examples import ROWS, factor_data, real_data, sparse_factor_data

PAIRS = np.repeat(range(ROWS // 2), 2)


def scans(seed, rows, noise):
    """Noisy scans of the samples that `rows` lists, shuffled; their samples; and single scans of new ones."""
    random, (X, y, new, observed) = np.random.default_rng(seed), factor_data(seed, rows=max(rows) + 1)
    rows = random.permutation(rows)
    X, new = (part + noise * random.normal(size=part.shape) for part in (X[rows], new))
    return X, y[rows], rows, new, observed


def together(labels):
    return labels[:, None] == labels


@pytest.mark.parametrize("noise", [0, 1e-6, 0.01, 0.5])
@pytest.mark.parametrize(("samples", "each"), [(15, 2), (30, 3), (12, 25)])
def test_scans_are_found_in_any_order(noise, samples, each):
    X, y, rows, _, _ = scans(0, np.repeat(range(samples), each), noise)
    np.testing.assert_array_equal(together(find_samples(X, y)), together(rows))


@pytest.mark.parametrize(
    "rows", [np.r_[:43, :2], np.r_[:30, [0] * 20], np.repeat(range(4), 9), np.repeat(range(40), 150)], ids=len
)
def test_few_repeats_few_samples_and_tall_data(rows):
    X, y, rows, _, _ = scans(1, rows, 0.01)
    found = find_samples(X, y)
    assert len(set(found)) == len(set(rows)) == len(set(zip(found, rows, strict=True)))


def test_a_discrete_response_or_several_do_not_hide_scans():
    X, y, rows, _, _ = scans(2, np.repeat(range(30), 3), 0.05)
    for response in (1.0 * (y > 5), np.column_stack([y > 5, y])):
        np.testing.assert_array_equal(together(find_samples(X, response)), together(rows))
    assert len(set(find_samples(X, np.column_stack([y, range(90)])))) == 90


@pytest.mark.parametrize("columns", [1, 2, 5, 10, 100])
def test_markers_and_discrete_responses_are_not_scans(columns):
    random = np.random.default_rng(columns)
    markers = random.binomial(2, 0.3, (300, columns)).astype(float)
    score, noise = markers.sum(axis=1), random.normal(size=300)
    for y in (score, score > score.mean(), score + noise > score.mean(), np.round(score + noise)):
        assert len(set(find_samples(markers, 1.0 * y))) == 300


@pytest.mark.parametrize("separation", [1, 2, 3, 30])
def test_classes_are_not_samples(separation):
    random, classes = np.random.default_rng(0), np.arange(90) % 3
    X = separation * random.normal(size=(3, 50))[classes] + random.normal(size=(90, 50))
    assert len(set(find_samples(X, 1.0 * classes))) == 90


def test_real_spectra_have_only_their_true_repeats():
    meats = load_meats()
    assert len(set(find_samples(meats.drop(columns="fat").to_numpy(), meats["fat"].to_numpy()))) == len(
        meats.drop_duplicates()
    )
    X, y = real_data("gasoline")  # 60 samples, with 42 distinct responses
    assert len(set(find_samples(X, y))) == len(set(find_samples(X, np.round(y)))) == 60


def assert_calibrated(intervals, rows, noise, sets=30):
    """90% intervals cover, and are not much wider than the real errors call for."""
    covered, widths, errors = [], [], []
    for seed in range(sets):
        X, y, samples, new, observed = scans(seed, rows, noise)
        lower, upper = intervals(X, y, samples, new)
        covered.append(np.mean((lower < observed) & (observed < upper)))
        widths.append(np.mean(upper - lower))
        errors.append(np.mean(((lower + upper) / 2 - observed) ** 2))
    assert np.mean(covered) > 0.9 - 3 * stats.sem(covered)
    assert np.mean(widths) < 1.5 * 2 * stats.norm.ppf(0.95) * np.sqrt(np.mean(errors))


def by_regressor(groups=lambda samples: None, **options):
    def intervals(X, y, samples, new):
        return PartialFactorRegressor(**options).fit(X, y, groups=groups(samples)).predict_interval(new)

    return intervals


@pytest.mark.parametrize(("rows", "noise"), [(np.r_[:28, :2], 0), (PAIRS, 0), (PAIRS, 0.01), (PAIRS, 0.3)])
def test_intervals_are_right_unasked(rows, noise):
    assert_calibrated(by_regressor(), rows, noise)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "intervals",
    [
        by_regressor(lambda samples: samples),
        by_regressor(lambda samples: samples // 3, cv=GroupKFold(10)),
        by_regressor(lambda samples: samples // 3, cv=LeaveOneGroupOut()),
        by_regressor(lambda samples: samples, cv=GroupShuffleSplit(10, test_size=3, random_state=0)),
        by_regressor(cv=KFold(10)),
        by_regressor(cv=ShuffleSplit(20, test_size=0.2, random_state=0)),
        by_regressor(n_factors=3, penalties="evidence"),
    ],
    ids=["groups", "batches", "one batch out", "random groups", "KFold", "ShuffleSplit", "evidence"],
)
def test_intervals_are_right_under_any_folds(intervals):
    assert_calibrated(intervals, np.repeat(range(30), 3), 0.001, sets=15)


def test_groups_serve_where_each_scan_has_a_response_of_its_own():
    def intervals(X, y, samples, new):
        measured = y + 0.01 * np.random.default_rng(0).normal(size=len(y))
        return PartialFactorRegressor().fit(X, measured, groups=samples).predict_interval(new)

    assert_calibrated(intervals, np.repeat(range(30), 3), 0.001, sets=15)


@pytest.mark.parametrize(
    "cv", [KFold(5), ShuffleSplit(random_state=0), [(range(15), range(15, 30))]], ids=repr
)
def test_folds_that_would_split_a_group_are_refused(cv):
    with pytest.raises(SettingsError, match=r"rows of one group.*GroupKFold"):
        PartialFactorRegressor(cv=cv).fit(*factor_data()[:2], groups=np.arange(ROWS) % 10)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_the_module_finds_scans_under_jit():
    fit = jax.jit(PartialFactorRidge.fit)
    for rows in (PAIRS, np.arange(ROWS)):
        X, y, _, new, _ = scans(0, rows, 0.01)
        traced, plain = fit(X, y, key=jax.random.key(0)), PartialFactorRegressor().fit(X, y)
        assert traced.uncertainty.noise.rows == len(set(rows))
        np.testing.assert_allclose(traced.coef, plain.coef_, atol=1e-6)
        errors = [jax.vmap(module.standard_error)(new) for module in (traced, plain.model_)]
        np.testing.assert_allclose(*errors, rtol=1e-5)


@pytest.mark.parametrize("estimator", [ConjugateRidge, GPriorRegressor])
def test_repeating_rows_does_not_change_a_comparator(estimator):
    (X, y, _, _), rows = factor_data(), np.r_[:ROWS, :5]
    np.testing.assert_allclose(
        estimator().fit(X[rows], y[rows]).coef_, estimator().fit(X, y).coef_, atol=1e-8
    )


@pytest.mark.slow
def test_the_bayesian_model_counts_each_sample_once():
    X, y, _ = sparse_factor_data(0, n=1050, direct=1)
    random, rows = np.random.default_rng(0), np.tile(range(50), 4)
    seen, new = (part + 0.4 * random.normal(size=part.shape) for part in (X[rows], X[50:]))
    lower, upper = BayesianPartialFactor(ess=100, rhat=1.05).fit(seen, y[rows]).predict_interval(new)
    # One training set of 50 samples fixes the noise's SD to about 10%, which is 0.04 in coverage.
    assert np.mean((lower < y[50:]) & (y[50:] < upper)) == pytest.approx(0.9, abs=0.08)
