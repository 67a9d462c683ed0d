"""The shortcut for held-out errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rrjax.factor import spectral
from rrjax.factor.ridge import two_penalties
from rrjax.factor.ridge.folds import make_folds
from tests.factor.examples import factor_data


@pytest.mark.usefixtures("float64")
def test_the_shortcut_equals_refitting_on_large_uneven_folds():
    X, y, _, _ = factor_data(rows=53, columns=60)
    folds = jax.tree.map(jnp.asarray, make_folds(3, None, 53))
    assert folds.held.shape[1] > two_penalties.SMALL_SYSTEM

    @jax.jit
    def both(F, R, y, tau):
        problem = two_penalties.Problem.of(spectral.decompose(R), F, y)
        return two_penalties.errors_by_deletion(problem, folds, tau, tau), two_penalties.errors_by_refitting(
            F, R, y, folds, tau, tau
        )

    np.testing.assert_allclose(*both(X[:, :2], X[:, 2:], y, np.array([0.01, 1, 100])), atol=1e-8)
