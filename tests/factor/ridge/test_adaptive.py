"""The reweighted ridges, and the blend."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rrjax.factor.ridge.adaptive import blend, reweighted_ridges
from rrjax.factor.ridge.folds import make_folds
from rrjax.reference import factor_ridge as reference
from tests.factor.examples import factor_data, interleaved_folds, standardised


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("columns", [8, 40])
def test_reweighted_ridges_equal_a_plain_loop(columns):
    X, y, _, _ = factor_data(columns=columns)
    (X,) = standardised(X)
    start = np.linspace(0.5, 2, columns)
    coefficients, errors = jax.jit(reweighted_ridges)(X, y, start, make_folds(10, None, len(y)), len(y))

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
    errors = np.random.default_rng(0).normal(size=(4, 10, 200)) * np.array([1, 1, 30, 30])[:, None, None]
    np.testing.assert_allclose(jax.jit(blend)(jnp.array(errors), 2000), [0.5, 0.5, 0, 0], atol=0.05)
