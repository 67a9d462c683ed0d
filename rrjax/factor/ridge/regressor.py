"""Partial factor ridge regression as a scikit-learn estimator."""

from __future__ import annotations

from numbers import Integral, Real
from os import PathLike
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from rrjax.errors import SettingsError, StoreError
from rrjax.factor.inputs import check_new_rows, check_training, column_names, key_from, without_wild_values
from rrjax.factor.ridge import saving
from rrjax.factor.ridge.module import PartialFactorRidge


class PartialFactorRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Linear regression for many correlated predictors, with shrinkage learned from their factor structure.

    Columns may be in any units, and every penalty is tuned inside `fit`.

    Args:
        n_factors: a number; a list, whose fits are averaged; "average", for 1, 2, 3, 5, 8, 12 and 20 as far
            as the rank allows; or "90%", for the principal axes that hold 90% of the variance.
        penalties: choose tau_f and tau_r by cross-validation ("cv") or by marginal likelihood ("evidence"),
            or give them as a pair.
        estimate: the factor model's "mode", or its posterior mean by "gibbs" sampling.
        adaptive: whether to blend in reweighted ridges, which help when few columns matter. By default they
            are used when `n_factors` is "average" and the penalties are not given.
        cv: a number of shuffled folds, a scikit-learn splitter, or a list of (train, test) row numbers.
        random_state: seeds the shuffle and the Gibbs sampler.

    Attributes:
        coef_: (columns,) or (responses, columns), in the units of X and y.
        intercept_: with `coef_`, the whole predictor.
        n_factors_: the numbers of factors that were averaged.
        tau_f_, tau_r_: the penalties for each of those, and for each response if y has two axes.
        shares_: the weights of the partial factor average and of the three reweighted ridges.
        cv_rmse_: the root mean squared held-out error. It also tuned the model, so it is a little low.
        response_names_: the names of y.
        model_: the fitted `PartialFactorRidge`, holding NumPy arrays.
    """

    def __init__(
        self,
        n_factors: Any = "average",
        *,
        penalties: Any = "cv",
        estimate: Any = "mode",
        adaptive: bool | None = None,
        cv: Any = 10,
        random_state: Any = 0,
    ) -> None:
        self.n_factors = n_factors
        self.penalties = penalties
        self.estimate = estimate
        self.adaptive = adaptive
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, unlabelled: Any = None, groups: Any = None) -> PartialFactorRegressor:
        """Fit one response or several.

        `unlabelled` holds rows with no response, which help to estimate the factor model. Rows that share a
        label in `groups`, such as replicate spectra of one sample, stay in one fold.
        """
        if hasattr(self, "model_"):
            delattr(self, "model_")  # if this fit fails, the last must not answer to the new columns
        data = check_training(self, X, y, unlabelled, several_responses=True)
        cv = self.cv
        if hasattr(cv, "get_n_splits"):
            try:
                cv, groups = list(cv.split(data.X, data.y, groups)), None
            except ValueError as error:
                raise SettingsError(f"cv cannot split these rows: {error}") from error
        with jax.enable_x64(True):
            model = PartialFactorRidge.fit(
                data.X,
                data.y,
                key=key_from(self.random_state),
                n_factors=self.n_factors,
                penalties=self.penalties,
                estimate=self.estimate,
                adaptive=self.adaptive,
                cv=cv,
                groups=groups,
                unlabelled=data.unlabelled,
            )
        return self._adopt(jax.tree.map(np.array, model), data.responses)

    def _adopt(self, model: PartialFactorRidge, responses: list[str]) -> PartialFactorRegressor:
        self.model_, self.response_names_ = model, responses
        self.coef_, self.intercept_ = np.asarray(model.coef), model.intercept[()]
        self.n_factors_ = model.members.n_factors
        self.tau_f_, self.tau_r_ = model.members.tau_f, model.members.tau_r
        self.shares_, self.cv_rmse_ = model.shares, model.cv_rmse[()]
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """`X @ coef_.T + intercept_`; with `return_std`, also the standard error of each new response."""
        rows = check_new_rows(self, X)
        trusted = without_wild_values(
            self, rows, self.model_.uncertainty.mean, self.model_.x_scale, self.cv_rmse_
        )
        prediction = trusted @ self.coef_.T + self.intercept_
        if not return_std:
            return prediction
        with jax.enable_x64(True):
            return prediction, np.array(_standard_errors(self.model_.uncertainty, rows))

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of an interval that holds each new response with probability `level`."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise SettingsError(f"level={level!r} must lie between 0 and 1. For a 90% interval use 0.9.")
        prediction, error = self.predict(X, return_std=True)
        margin = stats.t.ppf((1 + level) / 2, self.model_.uncertainty.degrees) * error
        return prediction - margin, prediction + margin

    def coefficients(self) -> pd.DataFrame:
        """`coef_` by name: a row for each column of X, and a column for each response."""
        check_is_fitted(self)
        return pd.DataFrame(np.atleast_2d(self.coef_).T, column_names(self), self.response_names_)

    def loadings(self, n_factors: int | None = None) -> pd.DataFrame:
        """The loadings of the standardised columns in one of the fits, by default that with most factors."""
        member = self.member_index(n_factors)
        count = int(self.n_factors_[member])
        values = np.asarray(self.model_.members.loadings[member, :, :count])
        # A factor's sign is arbitrary; make its largest loading positive.
        values = values * np.sign(values[np.abs(values).argmax(axis=0), np.arange(count)])
        return pd.DataFrame(values, column_names(self), [f"factor{index + 1}" for index in range(count)])

    def member_index(self, n_factors: int | None = None) -> int:
        """Where the fit with `n_factors` factors lies in `n_factors_`, `tau_f_` and `model_.members`."""
        check_is_fitted(self)
        counts = self.n_factors_.tolist()
        if n_factors is not None and n_factors not in counts:
            raise SettingsError(f"No fit has n_factors={n_factors!r}. Choose from {counts}.")
        return counts.index(max(counts) if n_factors is None else n_factors)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to one file, which later releases can read. It holds no code."""
        check_is_fitted(self)
        parameters = self.get_params(deep=False)
        if not isinstance(self.cv, Integral):
            del parameters["cv"]  # the user's folds belong to the training rows
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        columns = column_names(self) if hasattr(self, "feature_names_in_") else None
        about = {"parameters": parameters, "columns": columns, "responses": self.response_names_}
        saving.write(path, self.model_, about)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> PartialFactorRegressor:
        """Read a model that `save` wrote."""
        model, about = saving.read(path)
        try:
            estimator = cls(**about["parameters"])._adopt(model, about["responses"])
            if about["columns"] is not None:
                estimator.feature_names_in_ = np.array(about["columns"], dtype=object)
        except (KeyError, TypeError) as error:
            raise StoreError(f"{path} is damaged ({error!r}). Save the model again.") from error
        estimator.n_features_in_ = len(model.x_scale)
        return estimator


@jax.jit
def _standard_errors(uncertainty: Any, rows: Any) -> Any:
    return jax.vmap(uncertainty)(rows)
