"""The shortcut for held-out errors."""

import numpy as np
import pytest

from rrjax.factor import spectral
from rrjax.factor.ridge.solver import two_penalties
from rrjax.factor.ridge.solver.folds import make_folds
from tests.factor.examples import factor_data


@pytest.mark.parametrize("count", [3, 13, 53], ids=["large folds", "small folds", "leave one out"])
@pytest.mark.parametrize("columns", [12, 60])
@pytest.mark.parametrize("scans", [1, 2])
def test_the_shortcut_equals_refitting_on_uneven_folds(count, columns, scans):
    X, y, _, _ = factor_data(rows=53, columns=columns)
    # With two scans of a sample, folds leave out rows that they do not score.
    folds = make_folds(count, None, 53).keeping_whole(np.arange(53) // scans * scans)
    F, R, tau = X[:, :2], X[:, 2:], np.array([0.01, 1, 100])
    problem, size = two_penalties.Problem.of(spectral.decompose(R), F, y), (~folds.train).sum(axis=1).max()
    np.testing.assert_allclose(
        two_penalties.errors_by_deletion(problem, folds, size, tau, tau),
        two_penalties.errors_by_refitting(F, R, y, np.ones((len(y), 1)), folds, tau, tau),
        atol=1e-8,
    )
