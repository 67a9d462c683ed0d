"""What a fitted `PartialFactorRegressor` can do: predict, describe itself, and be saved."""

from __future__ import annotations

from numbers import Integral
from os import PathLike
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from rrjax.errors import SettingsError, StoreError
from rrjax.factor.estimator import LinearEstimator, RandomState, tails
from rrjax.factor.inputs import check_new_rows, column_names
from rrjax.factor.ridge import saving
from rrjax.factor.ridge.module import PartialFactorRidge


class FittedRegressor(LinearEstimator):
    """The methods of `PartialFactorRegressor` that follow `fit`."""

    cv: object
    random_state: RandomState

    def _adopt(self, model: PartialFactorRidge, responses: list[str]) -> Self:
        self.model_, self.response_names_, self._fitted = model, responses, True
        self.coef_, self.intercept_ = np.asarray(model.coef), np.asarray(model.intercept)[()]
        self.n_factors_ = model.members.n_factors
        self.tau_f_, self.tau_r_ = model.members.tau_f, model.members.tau_r
        self.shares_, self.cv_rmse_ = model.shares, model.cv_rmse[()]
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict `X @ coef_.T + intercept_`. A lone value that is wildly out of range gets a warning.

        Args:
            X: Rows with the columns that the model was fitted on.
            return_std: Whether to return the standard error of each new response too.

        Returns:
            The predictions, or the predictions and their standard errors.

        Raises:
            DataError: If the columns differ from the training data's, or a value is missing.
        """
        rows = check_new_rows(self, X)
        prediction = self._predict(rows, self.model_.uncertainty.mean, self.model_.x_scale, self.cv_rmse_)
        return (prediction, np.asarray(self.model_.uncertainty(rows))) if return_std else prediction

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Intervals for new responses.

        Args:
            X: Rows with the columns that the model was fitted on.
            level: The probability that an interval holds its response.

        Returns:
            The lower ends and the upper ends.

        Raises:
            DataError: As `predict` does.
            SettingsError: If `level` is not between 0 and 1.
        """
        prediction, error = self.predict(X, return_std=True)
        margin = stats.t.ppf(tails(level)[1], self.model_.uncertainty.degrees) * error
        return prediction - margin, prediction + margin

    def coefficients(self) -> pd.DataFrame:
        """`coef_` by name.

        Returns:
            A row for each column of X, and a column for each response.
        """
        check_is_fitted(self)
        return pd.DataFrame(np.atleast_2d(self.coef_).T, column_names(self), self.response_names_)

    def loadings(self, n_factors: int | None = None) -> pd.DataFrame:
        """The loadings of the standardised columns in one of the fits.

        Args:
            n_factors: Which fit. By default, that with most factors.

        Returns:
            A row for each column of X, and a column for each factor.

        Raises:
            SettingsError: If no fit has that many factors.
        """
        member = self.member_index(n_factors)
        count = int(self.n_factors_[member])
        values = np.asarray(self.model_.members.loadings[member, :, :count])
        # A factor's sign is arbitrary; make its largest loading positive.
        values = values * np.sign(values[np.abs(values).argmax(axis=0), np.arange(count)])
        return pd.DataFrame(values, column_names(self), [f"factor{index + 1}" for index in range(count)])

    def member_index(self, n_factors: int | None = None) -> int:
        """Where the fit with `n_factors` factors lies in `n_factors_`, `tau_f_` and `model_.members`.

        Args:
            n_factors: Which fit. By default, that with most factors.

        Returns:
            Its index.

        Raises:
            SettingsError: If no fit has that many factors.
        """
        check_is_fitted(self)
        counts = self.n_factors_.tolist()
        if n_factors is not None and n_factors not in counts:
            raise SettingsError(f"No fit has n_factors={n_factors!r}. Choose from {counts}.")
        return counts.index(max(counts) if n_factors is None else n_factors)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to one file, which later releases can read. It holds no code.

        Args:
            path: The file. One that exists is replaced in a single step.

        Raises:
            StoreError: If the file cannot be written.
        """
        check_is_fitted(self)
        parameters = self.get_params(deep=False)
        if not isinstance(self.cv, Integral):
            del parameters["cv"]  # the user's folds belong to the training rows
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        columns = list(self.feature_names_in_) if "feature_names_in_" in vars(self) else None
        about = saving.About(parameters=parameters, columns=columns, responses=self.response_names_)
        saving.write(path, self.model_, about)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a model that `save` wrote.

        Args:
            path: The file.

        Returns:
            The fitted estimator.

        Raises:
            StoreError: If the file is missing, damaged, or from a later release.
        """
        model, about = saving.read(path)
        try:
            estimator = cls().set_params(**about["parameters"])._adopt(model, about["responses"])
            if about["columns"] is not None:
                estimator.feature_names_in_ = np.array(about["columns"], dtype=object)
        except (KeyError, TypeError, ValueError) as error:
            raise StoreError(f"{path} is damaged ({error!r}). Save the model again.") from error
        estimator.n_features_in_ = len(model.x_scale)
        return estimator
