"""The reweighted ridges, and the blend."""

import numpy as np
import pytest

from rrjax.factor.ridge.solver import adaptive
from rrjax.factor.ridge.solver.adaptive import blend, reweighted_ridges
from rrjax.factor.ridge.solver.folds import make_folds
from rrjax.factor.ridge.solver.responses import Response
from rrjax.reference import factor_ridge as reference
from tests.factor.examples import factor_data, interleaved_folds, real_data, standardised


def plain(y):
    rows = len(y)
    return Response.of(y, np.ones(rows), np.ones((rows, 1)), make_folds(10, None, rows), np.arange(rows))


@pytest.mark.parametrize("columns", [8, 40])
def test_reweighted_ridges_equal_a_plain_loop(columns):
    X, y, _, _ = factor_data(columns=columns)
    (X,), (y,) = standardised(X), standardised(y)
    start = np.linspace(0.5, 2, columns)
    coefficients, errors = reweighted_ridges(X, plain(y), start)

    folds = interleaved_folds(len(y))
    training = [*(train for train, _ in folds), np.arange(len(y))]
    weights, probes = [start] * 11, np.vstack([np.zeros(columns), np.eye(columns), X])
    for stage in range(3):
        paths = []
        for train, weight in zip(training, weights, strict=True):
            Z = X[train] * weight
            grid = (Z**2).sum() / len(y) / np.geomspace(0.03 / len(y), 1e8, 23)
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


def hard_data(kind):
    if kind == "descriptors":
        return real_data("pac")
    X, y, _, _ = factor_data(rows=200, columns=120)
    if kind == "low rank":
        return X[:, :5] @ X[:5], y
    if kind == "noise-free":  # it rests on the weakest directions, which Lanczos's method finds last
        left, _, right = np.linalg.svd(X, full_matrices=False)
        return left * np.geomspace(1, 1e-3, 120) @ right, left.sum(axis=1)
    return X, y


@pytest.mark.parametrize("kind", ["factors", "descriptors", "low rank", "noise-free"])
def test_lanczos_steps_give_the_exact_ridges(kind, monkeypatch):
    X, y = hard_data(kind)
    (X,) = standardised(X[:, X.std(axis=0) > 0])
    arguments = X, plain(y), np.ones(X.shape[1])
    coefficients, errors = reweighted_ridges(*arguments)
    monkeypatch.setattr(adaptive, "MOST_STEPS", 10**6)
    exact, exact_errors = reweighted_ridges(*arguments)
    tolerance = 0.01 * exact_errors.std(axis=(1, 2))
    assert ((errors - exact_errors).std(axis=(1, 2)) < tolerance).all()
    assert ((X @ (coefficients - exact).T).std(axis=0) < tolerance).all()


def test_the_blend_finds_the_best_mixture():
    errors = np.random.default_rng(0).normal(size=(4, 10, 200)) * np.array([1, 1, 30, 30])[:, None, None]
    np.testing.assert_allclose(blend(errors, 2000), [0.5, 0.5, 0, 0], atol=0.05)
