"""The paper's comparators as scikit-learn estimators."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from rrjax.core.checks import number_between
from rrjax.core.status import Status
from rrjax.errors import EstimationError
from rrjax.factor import comparators
from rrjax.factor.estimator import LinearEstimator, RandomState, key_from
from rrjax.factor.inputs import check_new_rows, check_training
from rrjax.factor.replicates import average_scans


class _Comparator(LinearEstimator, ABC):
    @abstractmethod
    def _solve(self, X: Array, y: Array, unlabelled: Array) -> comparators.Linear: ...

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Set `coef_` and `intercept_`, in the units of X and y. Scans of one sample are averaged.

        Args:
            X: The predictors, as an array or a frame.
            y: One response.

        Returns:
            The estimator itself.

        Raises:
            DataError: If a value is missing or not a number, or the tables do not match or are too large.
            SettingsError: If an option is not understood.
            EstimationError: If the calculation overflows.
        """
        return self._fit(X, y, None)

    def _fit(self, X: ArrayLike, y: ArrayLike, unlabelled: ArrayLike | None) -> Self:
        self._fitted = False
        data = check_training(self, X, y, unlabelled)
        X, y, _ = average_scans(data.X, data.y)
        with jax.enable_x64(True):
            coef, intercept = jax.tree.map(np.array, self._solve(*jax.device_put((X, y, data.unlabelled))))
        if not np.isfinite(intercept):
            raise EstimationError(f"No fit: {Status.NUMERICAL_FAILURE.message}. Rescale extreme values.")
        self.coef_, self.intercept_, self._fitted = coef, float(intercept), True
        self._scaling, self._y_scale = data.scaling, data.y.std()
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict `X @ coef_ + intercept_`. A lone value that is wildly out of range gets a warning.

        Args:
            X: Rows with the columns that the model was fitted on.

        Returns:
            The posterior mean of each row's response.

        Raises:
            DataError: If the columns differ from the training data's, or a value is missing.
        """
        return self._predict(check_new_rows(self, X), self._scaling.mean, self._scaling.scale, self._y_scale)


class ConjugateRidge(_Comparator):
    """Bayesian ridge regression on standardised columns, averaged over its unknown penalty.

    Attributes:
        coef_: The posterior mean, in the units of X and y.
        intercept_: With `coef_`, the whole predictor.
    """

    def _solve(self, X: Array, y: Array, unlabelled: Array) -> comparators.Linear:
        return comparators.conjugate_ridge(X, y)


class GPriorRegressor(_Comparator):
    """Regression under Zellner's g-prior: least squares, shrunk by g / (1 + g).

    Args:
        g: A positive number, or None to average over it under the hyper-g/n prior. With more columns than
            rows the data say nothing about g, and the prior decides.

    Attributes:
        coef_: The posterior mean, in the units of X and y.
        intercept_: With `coef_`, the whole predictor.
    """

    def __init__(self, g: float | None = None) -> None:
        self.g = g

    def _solve(self, X: Array, y: Array, unlabelled: Array) -> comparators.Linear:
        return comparators.g_prior(X, y, None if self.g is None else number_between("g", self.g, 0))


class BayesianFactorRegressor(_Comparator):
    """Bayesian factor regression, in which y depends on x only through the factors.

    Args:
        n_factors: A number, or "90%" for the principal axes that hold 90% of the variance.
        random_state: Seeds the Gibbs sampler.

    Attributes:
        coef_: The posterior mean, in the units of X and y.
        intercept_: With `coef_`, the whole predictor.
    """

    def __init__(self, n_factors: int | str = "90%", *, random_state: RandomState = 0) -> None:
        self.n_factors = n_factors
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, *, unlabelled: ArrayLike | None = None) -> Self:
        """Set `coef_` and `intercept_`, in the units of X and y. Scans of one sample are averaged.

        Args:
            X: The predictors, as an array or a frame.
            y: One response.
            unlabelled: Rows with no response, which help to estimate the factor model.

        Returns:
            The estimator itself.

        Raises:
            DataError: If a value is missing or not a number, or the tables do not match or are too large.
            SettingsError: If an option is not understood.
            EstimationError: If the calculation overflows.
        """
        return self._fit(X, y, unlabelled)

    def _solve(self, X: Array, y: Array, unlabelled: Array) -> comparators.Linear:
        return comparators.factor_regression(
            key_from(self.random_state), X, y, unlabelled, n_factors=self.n_factors
        )
