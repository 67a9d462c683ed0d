"""The paper's comparators as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from rrjax.core.status import Status
from rrjax.errors import EstimationError, SettingsError
from rrjax.factor import comparators
from rrjax.factor.inputs import check_new_rows, check_training, key_from, without_wild_values


class _Comparator(RegressorMixin, BaseEstimator):
    def _fit(self, solve: Callable[..., comparators.Linear], X: Any, y: Any, unlabelled: Any = None) -> Self:
        if hasattr(self, "coef_"):
            delattr(self, "coef_")
        data = check_training(self, X, y, unlabelled)
        with jax.enable_x64(True):
            coef, intercept = jax.tree.map(np.array, solve(data.X, data.y, data.unlabelled))
        if not np.isfinite(intercept):
            raise EstimationError(f"No fit: {Status.NUMERICAL_FAILURE.message}. Rescale extreme values.")
        self.coef_, self.intercept_ = coef, float(intercept)
        self._usual = data.scaling.mean, data.scaling.scale, data.y.std()
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def predict(self, X: Any) -> np.ndarray:
        """The posterior mean of each row's response."""
        return without_wild_values(self, check_new_rows(self, X), *self._usual) @ self.coef_ + self.intercept_


class ConjugateRidge(_Comparator):
    """Bayesian ridge regression on standardised columns, averaged over its unknown penalty."""

    def fit(self, X: Any, y: Any) -> Self:
        """Set `coef_` and `intercept_`, in the units of X and y."""
        return self._fit(lambda X, y, _: comparators.conjugate_ridge(X, y), X, y)


class GPriorRegressor(_Comparator):
    """Regression under Zellner's g-prior: least squares, shrunk by g / (1 + g).

    Args:
        g: a positive number, or None to average over it under the hyper-g/n prior. With more columns than
            rows the data say nothing about g, and the prior decides.
    """

    def __init__(self, g: float | None = None) -> None:
        self.g = g

    def fit(self, X: Any, y: Any) -> Self:
        """Set `coef_` and `intercept_`, in the units of X and y."""
        if self.g is not None and not (isinstance(self.g, Real) and 0 < self.g < np.inf):
            raise SettingsError(f"g={self.g!r} is not understood. Use a positive number, or None.")
        return self._fit(lambda X, y, _: comparators.g_prior(X, y, self.g), X, y)


class BayesianFactorRegressor(_Comparator):
    """Bayesian factor regression, in which y depends on x only through the factors.

    Args:
        n_factors: a number, or "90%" for the principal axes that hold 90% of the variance.
        random_state: seeds the Gibbs sampler.
    """

    def __init__(self, n_factors: Any = "90%", *, random_state: Any = 0) -> None:
        self.n_factors = n_factors
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, unlabelled: Any = None) -> Self:
        """Set `coef_` and `intercept_`. Rows in `unlabelled` help to estimate the factor model."""
        key = key_from(self.random_state)
        count = self.n_factors.item() if isinstance(self.n_factors, np.generic) else self.n_factors
        return self._fit(
            lambda *data: comparators.factor_regression(key, *data, n_factors=count), X, y, unlabelled
        )
