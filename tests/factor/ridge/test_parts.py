"""Folds, the guard, the held-out shortcut and the reweighted ridges, each on its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rrjax.factor import spectral
from rrjax.factor.ridge import two_penalties
from rrjax.factor.ridge.adaptive import blend, reweighted_ridges
from rrjax.factor.ridge.folds import make_folds
from rrjax.factor.scaling import find_scaling
from rrjax.reference import factor_ridge as reference
from tests.factor.examples import factor_data, interleaved_folds, standardised


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from("abcdefg"), min_size=3, max_size=30), st.integers(2, 12))
def test_each_group_is_held_out_once_and_whole(groups, count):
    groups = np.array([*groups, "y", "z"])
    folds, complementary = make_folds(count, groups, len(groups), None)
    train, held, real = map(np.asarray, folds)
    assert complementary
    assert sorted(held[real]) == list(range(len(groups)))
    for fold in range(len(held)):
        assert set(groups[train[fold]]) == set(groups) - set(groups[held[fold][real[fold]]])


@pytest.mark.parametrize("rows", [4, 23])
def test_shuffled_folds_partition_the_rows(rows):
    train, held, real = map(np.asarray, make_folds(10, None, rows, jax.random.key(1))[0])
    assert len(held) == min(rows, 10)
    assert sorted(held[real]) == list(range(rows))
    for fold in range(len(held)):
        assert set(np.flatnonzero(~train[fold])) == set(held[fold][real[fold]])


def test_the_guard_tells_kinds_of_column_apart():
    random = np.random.default_rng(0)
    columns = {name: np.zeros(100) for name in ["spikes", "indicator", "constant", "sparse"]}
    columns["spikes"][[3, 50, 70]] = [1e-3, 2e-3, 5e-3]
    columns["indicator"][[1, 2, 60]] = 1
    columns["constant"] += 0.1
    columns["sparse"][:15] = np.geomspace(0.01, 1, 15)
    columns["jitter"] = 5 + 1e-8 * random.normal(size=100)
    columns["tiny units"] = 1e-200 * random.normal(size=100)
    columns["skewed"] = random.lognormal(size=100)
    columns["shifted"] = 1e6 + random.normal(size=100)
    scaling = find_scaling(np.column_stack(list(columns.values())))
    used, trust = (dict(zip(columns, field, strict=True)) for field in (scaling.used, scaling.reliability))
    assert [name for name in columns if not used[name]] == ["spikes", "constant", "jitter"]
    assert [name for name in columns if used[name] and trust[name] < 0.9] == ["sparse"]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(3, 120), st.floats(-100, 100))
def test_the_guard_is_free_of_units_and_row_order(seed, rows, power):
    random = np.random.default_rng(seed)
    X = random.standard_t(2, (rows, 8)) * (random.random((rows, 8)) < np.linspace(0.02, 1, 8))
    order = random.permutation(rows)
    first, second = find_scaling(X), find_scaling(X[order] * 10**power)
    np.testing.assert_allclose(
        (first.apply(X) * first.reliability)[order],
        second.apply(X[order] * 10**power) * second.reliability,
        atol=1e-9,
    )


@pytest.mark.usefixtures("float64")
def test_the_shortcut_equals_refitting_on_large_uneven_folds():
    X, y, _, _ = factor_data(rows=53, columns=60)
    folds, _ = make_folds(3, None, 53, None)
    assert folds.held.shape[1] > two_penalties.SMALL_SYSTEM

    @jax.jit
    def both(F, R, y, tau):
        problem = two_penalties.Problem.of(spectral.decompose(R), F, y)
        return two_penalties.errors_by_deletion(problem, folds, tau, tau), two_penalties.errors_by_refitting(
            F, R, y, folds, tau, tau
        )

    np.testing.assert_allclose(*both(X[:, :2], X[:, 2:], y, np.array([0.01, 1, 100])), atol=1e-8)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("columns", [8, 40])
def test_reweighted_ridges_equal_a_plain_loop(columns):
    X, y, _, _ = factor_data(columns=columns)
    (X,) = standardised(X)
    start = np.linspace(0.5, 2, columns)
    coefficients, errors = jax.jit(reweighted_ridges)(X, y, start, make_folds(10, None, len(y), None)[0])

    folds = interleaved_folds(len(y))
    training = [*(train for train, _ in folds), np.arange(len(y))]
    weights, probes = [start] * 11, np.vstack([np.zeros(columns), np.eye(columns), X])
    for stage in range(3):
        paths = []
        for train, weight in zip(training, weights, strict=True):
            Z = X[train] * weight
            grid = Z.var(axis=0).sum() * len(train) / len(y) / np.geomspace(0.03 / len(y), 1e8, 23)
            paths.append(
                [reference.ridge(Z, y[train], np.full(columns, tau), probes * weight) for tau in grid]
            )
        paths = np.array(paths)
        held_out = np.stack(
            [y[test] - paths[fold][:, columns + 1 + test] for fold, (_, test) in enumerate(folds)], 1
        )
        shares = np.sum(held_out**2, axis=(1, 2)) ** (-len(y) / 2)
        shares /= shares.sum()
        slopes = shares @ (paths[..., 1 : columns + 1] - paths[..., :1])
        np.testing.assert_allclose(coefficients[stage], slopes[-1], atol=1e-6)
        np.testing.assert_allclose(errors[stage], np.tensordot(shares, held_out, 1), atol=1e-6)
        weights = list(np.abs(slopes))


@pytest.mark.usefixtures("float64")
def test_the_blend_finds_the_best_mixture():
    folds, _ = make_folds(10, None, 2000, None)
    errors = np.random.default_rng(0).normal(size=(4, 10, 200)) * np.array([1, 1, 30, 30])[:, None, None]
    np.testing.assert_allclose(jax.jit(blend)(jnp.array(errors), folds), [0.5, 0.5, 0, 0], atol=0.05)
