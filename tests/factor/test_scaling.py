"""The guard against nearly constant columns."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rrjax import BayesianPartialFactor, ConjugateRidge, PartialFactorRegressor
from rrjax.factor.scaling import find_scaling
from tests.factor.examples import REAL_DATA, real_data, split

ALLELE_CODINGS = {
    "minor count": lambda count: count,
    "major count": lambda count: 2 - count,
    "centred": lambda count: count - 1,
    "standardised": lambda count: (count - count.mean()) / count.std(),
    "unequal steps": lambda count: np.choose(count.astype(int), [0, 0.25, 1]),
    "imputed": lambda count: np.abs(count - np.random.default_rng(0).uniform(0, 0.05, len(count))),
    "gaps filled with the mean": lambda count: np.r_[count[:-9], np.full(9, count.mean())],
}


def allele(single, double, rows=300):
    return np.repeat([1.0, 2.0, 0.0], [single, double, rows - single - double])


def test_the_guard_tells_kinds_of_column_apart():
    random = np.random.default_rng(0)
    columns = {name: np.zeros(100) for name in ["spikes", "indicator", "constant", "sparse"]}
    columns["spikes"][[3, 50]] = [1e-3, 5e-3]
    columns["indicator"][[1, 2]] = 1
    columns["constant"] += 0.1
    columns["sparse"][:15] = np.geomspace(0.01, 1, 15)
    columns["jitter"] = 5 + 1e-8 * random.normal(size=100)
    columns["tiny units"] = 1e-200 * random.normal(size=100)
    columns["skewed"] = random.lognormal(size=100)
    columns["shifted"] = 1e6 + random.normal(size=100)
    scaling = find_scaling(np.column_stack(list(columns.values())), random.normal(size=100))
    used, trust = (dict(zip(columns, field, strict=True)) for field in (scaling.used, scaling.reliability))
    assert [name for name in columns if not used[name]] == ["spikes", "constant", "jitter"]
    assert [name for name in columns if used[name] and trust[name] < 0.9] == ["indicator", "sparse"]


@pytest.mark.parametrize("coding", ALLELE_CODINGS)
@pytest.mark.parametrize("carriers", [(2, 1), (7, 1), (3, 3), (20, 2)])
def test_a_rare_allele_is_trusted_in_any_coding(coding, carriers):
    column = ALLELE_CODINGS[coding](allele(*carriers))
    scaling = find_scaling(column[:, None], np.random.default_rng(0).normal(size=300))
    assert scaling.used[0]
    assert scaling.reliability[0] > 0.99


def test_a_doubtful_column_is_trusted_if_the_response_plainly_depends_on_it():
    random = np.random.default_rng(0)
    dose, clock = np.r_[0.3, 4.1, np.zeros(198)], 1.7e9 + 50 * random.normal(size=200)
    X, noise = np.column_stack([dose, clock, random.normal(size=200)]), random.normal(size=200)
    assert find_scaling(X, noise).used.tolist() == [False, False, True]
    cleared = find_scaling(X, np.column_stack([2 * dose + noise, clock / 50 + noise]))
    assert cleared.used.all()
    assert (cleared.reliability == 1).all()


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(3, 120), st.floats(-100, 5))
def test_the_guard_is_free_of_units_and_row_order(seed, rows, power):
    random = np.random.default_rng(seed)
    X = random.standard_t(2, (rows, 8)) * (random.random((rows, 8)) < np.linspace(0.02, 1, 8))
    order, y = random.permutation(rows), random.normal(size=rows)
    first, second = find_scaling(X, y), find_scaling(X[order] * 10**power, y[order])
    np.testing.assert_allclose(
        (first.apply(X) * first.reliability)[order],
        second.apply(X[order] * 10**power) * second.reliability,
        atol=1e-9,
    )


@pytest.mark.parametrize(
    "estimator",
    [
        ConjugateRidge(),
        pytest.param(PartialFactorRegressor(), marks=pytest.mark.thorough),
        pytest.param(BayesianPartialFactor(1, ess=100, rhat=1.05), marks=pytest.mark.thorough),
    ],
    ids=repr,
)
def test_a_rare_allele_gets_nearly_its_least_squares_effect(estimator):
    random = np.random.default_rng(3)
    X = np.column_stack([allele(5, 2), random.binomial(2, 0.25, (300, 59))])
    y = 1.5 * X[:, 0] + X[:, 1:5].sum(axis=1) + 0.3 * random.normal(size=300)
    least_squares = np.linalg.lstsq(X - X.mean(axis=0), y)[0][0]
    assert estimator.fit(X, y).coef_[0] == pytest.approx(least_squares, rel=0.1)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::rrjax.RrjaxWarning")
def test_the_guard_keeps_a_linear_predictor_sound_on_pac():
    """Columns that hardly vary in training take test values thousands of standard deviations out."""
    (X, y), errors = real_data("pac"), []
    for train, test in (split(len(y), seed) for seed in range(40)):
        model = ConjugateRidge().fit(X[train], y[train])
        errors.append(np.mean((X[test] @ model.coef_ + model.intercept_ - y[test]) ** 2))
    peers = json.loads((REAL_DATA / "peers.json").read_text(encoding="utf-8"))["datasets"]["pac"]["mean_mse"]
    assert np.mean(errors) < min(peers.values())
