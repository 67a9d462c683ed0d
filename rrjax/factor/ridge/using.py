"""What a fitted `PartialFactorRegressor` can do: predict, describe itself, and be saved."""

from __future__ import annotations

from os import PathLike
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from rrjax.core.checks import flag
from rrjax.errors import SettingsError, StoreError
from rrjax.factor.estimator import tails
from rrjax.factor.fitted import archive
from rrjax.factor.fitted.domain import MEASURES
from rrjax.factor.inputs import observed_responses, row_labels
from rrjax.factor.ridge import saving
from rrjax.factor.ridge.diagnosing import Diagnosable, left_out
from rrjax.factor.ridge.predictor import Fitted


class FittedRegressor(Diagnosable):
    """The methods of `PartialFactorRegressor` that follow `fit`. None of them imports JAX."""

    def _adopt(self, state: Fitted) -> Self:
        predictor = state.predictor
        self._state, self.response_names_, self._fitted = state, state.responses, True
        self.coef_, self.intercept_ = predictor.coef, predictor.intercept[()]
        self.n_factors_, self.tau_f_, self.tau_r_ = predictor.tuning[:3]
        self.shares_, self.cv_rmse_ = predictor.shares, predictor.cv_rmse[()]
        self.covariates_ = state.preparation.covariates
        self.x_scale_, self.surfaces_ = predictor.x_scale, predictor.tuning[3:]
        self.categories_ = {
            state.columns[place] if state.columns else f"x{place}": known
            for place, known in state.preparation.levels.items()
        }
        self.curve_share_ = (0 * predictor.cv_rmse if predictor.curve is None else predictor.curve.share)[()]
        if predictor.importances is not None:
            self.feature_importances_ = np.atleast_2d(predictor.importances).mean(axis=0)
        if predictor.domain is not None:
            self.limits_ = pd.Series(predictor.domain.limits, list(MEASURES), name="limit")
        if state.record is not None:
            self.cv_predictions_, self.cv_folds_ = state.record.predicted, state.record.folds
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict the responses. Rows that `diagnose` finds outside get an `OutsideWarning`.

        Args:
            X: Rows with the columns that the model was fitted on, before any preprocessing.
            return_std: Whether to return the standard error of each new response too.

        Returns:
            The predictions, or the predictions and their standard errors.

        Raises:
            DataError: If the columns differ from the training data's, or a value is missing.
        """
        (rows, blank), predictor = self._prepared(X), self._state.predictor
        names = self._state.preparation.names
        summaries = predictor.x_mean, predictor.x_scale, predictor.cv_rmse
        tamed, warned = self._tamed(rows, row_labels(X, len(rows)), names, *summaries)
        self._warn_of(predictor.outside(rows, blank) & ~warned, X)
        prediction = predictor(tamed)
        return (prediction, predictor.standard_errors(rows, prediction)) if return_std else prediction

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Intervals for new responses. They warn as `predict` does.

        Args:
            X: Rows with the columns that the model was fitted on, before any preprocessing.
            level: The probability that an interval holds its response.

        Returns:
            The lower ends and the upper ends.

        Raises:
            DataError: As `predict` does.
            SettingsError: If `level` is not between 0 and 1.
        """
        prediction, error = self.predict(X, return_std=True)
        margin = special.stdtrit(self._state.predictor.noise.degrees, tails(level)[1]) * error
        return prediction - margin, prediction + margin

    def coefficients(self) -> pd.DataFrame:
        """`coef_` by name.

        Returns:
            A row for each column of X, and a column for each response.
        """
        check_is_fitted(self)
        return pd.DataFrame(np.atleast_2d(self.coef_).T, self._state.preparation.names, self.response_names_)

    def importances(self) -> pd.DataFrame:
        """Each column's share of the variance of the linear predictions, by Johnson's relative weights.

        Correlated columns share the credit, so these change far less between samples than coefficients do.

        Returns:
            A row for each column of X, and a column for each response, which sums to 1. A covariate has 0.

        Raises:
            StoreError: If the model came from a version 1 file.
        """
        check_is_fitted(self)
        if (shares := self._state.predictor.importances) is None:
            raise StoreError("This model came from a version 1 file, which has no importances. Fit it again.")
        return pd.DataFrame(np.atleast_2d(shares).T, self._state.preparation.names, self.response_names_)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², averaged over the responses. Each of several is scored on the rows where it is not NaN.

        Args:
            X: Rows with the columns that the model was fitted on, before any preprocessing.
            y: Their responses. The columns of a frame are found by name, if it has those names.
            sample_weight: A weight for each row.

        Returns:
            The mean R² of the responses that have at least two values.

        Raises:
            DataError: As `predict` does.
        """
        predicted, observed = np.asarray(self.predict(X)), observed_responses(y, self.response_names_)
        if len(self.response_names_) == 1 or observed.shape != predicted.shape:
            return r2_score(observed, predicted, sample_weight=sample_weight)
        weights = np.ones(len(observed)) if sample_weight is None else np.asarray(sample_weight)
        scores = [
            r2_score(observed[known, index], predicted[known, index], sample_weight=weights[known])
            for index, known in enumerate(~np.isnan(observed.T))
            if known.sum() >= 2
        ]
        return float(np.mean(scores)) if scores else np.nan

    def loadings(self, n_factors: int | None = None) -> pd.DataFrame:
        """The loadings of the standardised columns in one of the fits.

        Args:
            n_factors: Which fit. By default, that with most factors.

        Returns:
            A row for each column of X, and a column for each factor.

        Raises:
            SettingsError: If no fit has that many factors.
            StoreError: If the model was loaded from a file that was saved without `with_data`.
        """
        member = self.member_index(n_factors)
        count = int(self.n_factors_[member])
        if (loadings := self._state.predictor.loadings) is None:
            raise left_out("The loadings")
        values = loadings[member, :, :count]
        # A factor's sign is arbitrary; make its largest loading positive.
        values = values * np.sign(values[np.abs(values).argmax(axis=0), np.arange(count)])
        return pd.DataFrame(
            values, self._state.preparation.names, [f"factor{index + 1}" for index in range(count)]
        )

    def member_index(self, n_factors: int | None = None) -> int:
        """Where the fit with `n_factors` factors lies in `n_factors_`, `tau_f_` and `tau_r_`.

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

    def save(self, path: str | PathLike[str], *, with_data: bool = False) -> None:
        """Write the model and its preprocessing to one file, which holds no code. Later releases read it.

        Args:
            path: The file. One that exists is replaced in a single step.
            with_data: Keep the loadings and each training row's held-out results too. The file then says
                exactly which rows the model was fitted on.

        Raises:
            StoreError: If the file cannot be written, a step of `preprocess` is not one of rrjax's, or
                `with_data` is needed because the model cannot predict without giving its rows away.
        """
        check_is_fitted(self)
        packed = saving.pack(self._state, self.get_params(deep=False), flag("with_data", with_data))
        archive.write(path, saving.FORMAT, saving.VERSION, *packed)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a model that `save` wrote. Neither this nor predicting imports JAX.

        Args:
            path: The file.

        Returns:
            The fitted estimator, without `model_`.

        Raises:
            StoreError: If the file is missing, damaged, or from a later release.
        """
        with archive.opened(path, saving.FORMAT, saving.VERSION) as (header, arrays):
            return cls._unpacked(header, arrays)

    @classmethod
    def _unpacked(cls, header: dict, arrays: archive.Arrays) -> Self:
        state, parameters = saving.unpack(header, arrays)
        estimator = cls().set_params(**parameters)._adopt(state)
        estimator.n_features_in_ = len(state.preparation.bypass)
        if state.columns is not None:
            estimator.feature_names_in_ = np.array(state.columns, dtype=object)
        return estimator
