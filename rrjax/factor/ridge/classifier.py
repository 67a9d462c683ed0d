"""Partial factor classification: a regression on the classes' indicators, then calibrated probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from rrjax.core.checks import flag
from rrjax.core.text import counted, listed
from rrjax.errors import DataError, SettingsError
from rrjax.factor.estimator import RandomState
from rrjax.factor.fitted import archive
from rrjax.factor.fitted.preparation import Preprocess
from rrjax.factor.inputs import as_data_error, check_same_order
from rrjax.factor.ridge import saving
from rrjax.factor.ridge.regressor import PartialFactorRegressor, Splitter

if TYPE_CHECKING:  # these import JAX
    from rrjax.factor.ridge.solver.folds import Splits
    from rrjax.factor.settings import FactorCounts

FORMAT = "rrjax partial factor classification"  # it holds a regressor, and shares that format's version
MAX_CLASSES = 100  # each costs a regression
SLOPE_VARIANCE = 20.0  # of the prior on the log odds' slopes; it keeps separated classes short of certainty


class PartialFactorClassifier(ClassifierMixin, BaseEstimator):
    """Classification from many correlated predictors, with calibrated probabilities.

    A `PartialFactorRegressor` predicts each class's indicator. A logistic regression, fitted to its held-out
    predictions, turns those into probabilities.

    Args:
        n_factors: As in `PartialFactorRegressor`.
        nonlinear: As in `PartialFactorRegressor`.
        covariates: As in `PartialFactorRegressor`.
        preprocess: As in `PartialFactorRegressor`.
        cv: As in `PartialFactorRegressor`. A stratified splitter is given the classes.
        random_state: Seeds the shuffle into folds.

    Attributes:
        classes_: The labels, sorted.
        regressor_: The fitted regressor. With two classes, its one response is the second's indicator.
        slopes_: (classes, responses): each class's log odds, per unit of the regressor's predictions.
        offsets_: Each class's log odds where those predictions are 0.
        cv_probabilities_: (rows, classes): the training rows' probabilities from their held-out predictions.
        feature_importances_: The regressor's.
    """

    _fitted = False

    def __init__(
        self,
        n_factors: FactorCounts = "average",
        *,
        nonlinear: bool = False,
        covariates: Sequence[int | str] | None = None,
        preprocess: Preprocess = None,
        cv: int | Splitter | Splits = 10,
        random_state: RandomState = 0,
    ) -> None:
        self.n_factors = n_factors
        self.nonlinear = nonlinear
        self.covariates = covariates
        self.preprocess = preprocess
        self.cv = cv
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        unlabelled: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit two classes or more.

        Args:
            X: The predictors, as an array or a frame.
            y: Each row's class, as text or whole numbers.
            sample_weight: Each row's relative weight. The probabilities are for the weighted population.
            unlabelled: Rows with no class, which help to estimate the factor model.
            groups: A label for each row. Rows with one label stay in one fold.

        Returns:
            The estimator itself.

        Raises:
            DataError: As the regressor's `fit` does; or if y is continuous, has a gap, or has one class.
            SettingsError: If an option is not understood, or `cv` would split a group or omits a class.
            EstimationError: If the calculation overflows.
        """
        from rrjax.factor.settings import checked_weights

        self._fitted = False
        check_same_order(X, y, "y")
        check_same_order(X, sample_weight, "sample_weight")
        labels = _checked_labels(y)
        weights = np.asarray(checked_weights(sample_weight, len(labels)))
        classes = _checked_classes(labels[weights > 0])
        indicators = pd.DataFrame(labels[:, None] == classes, columns=classes.astype(str), dtype=float)
        regressor = PartialFactorRegressor(**self.get_params(deep=False))
        responses = indicators.iloc[:, 1:] if len(classes) == 2 else indicators
        if isinstance(X, pd.DataFrame) and len(X) == len(responses):
            responses.index = X.index
        regressor._fit_quietly(X, responses, weights, unlabelled, groups, strata=labels)

        known = np.isfinite(regressor.cv_predictions_).all(axis=1)
        codes = indicators.to_numpy().argmax(axis=1)[known]
        if len(absent := np.delete(classes, codes)):
            raise SettingsError(f"No fold of cv tests a row of class {listed(absent)}. Use other folds.")
        samples = np.mean(regressor._state.predictor.noise.rows)
        self.slopes_, self.offsets_ = _calibrate(
            regressor.cv_predictions_[known], codes, weights[known] * samples / weights.sum()
        )
        return self._adopt(regressor, classes)

    def _adopt(self, regressor: PartialFactorRegressor, classes: np.ndarray) -> Self:
        self.regressor_, self.classes_, self._fitted = regressor, classes, True
        self.feature_importances_, self.n_features_in_ = (
            regressor.feature_importances_,
            regressor.n_features_in_,
        )
        if regressor._state.record is not None:
            self.cv_probabilities_ = special.softmax(self._log_odds(regressor.cv_predictions_), axis=1)
        self.__dict__.pop("feature_names_in_", None)
        if "feature_names_in_" in vars(regressor):
            self.feature_names_in_ = regressor.feature_names_in_
        return self

    def _log_odds(self, predictions: np.ndarray) -> np.ndarray:
        return predictions @ self.slopes_.T + self.offsets_

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class. Rows outside the training data get an `OutsideWarning`.

        Args:
            X: Rows with the columns that the model was fitted on, before any preprocessing.

        Returns:
            A column for each of `classes_`.

        Raises:
            DataError: If the columns differ from the training data's, or a value is missing.
        """
        check_is_fitted(self)
        return special.softmax(self._log_odds(np.asarray(self.regressor_.predict(X))), axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class.

        Args:
            X: Rows with the columns that the model was fitted on, before any preprocessing.

        Returns:
            A label for each row.

        Raises:
            DataError: As `predict_proba` does.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def importances(self) -> pd.DataFrame:
        """The regressor's `importances`.

        Returns:
            A row for each column of X, and a column for each class, or for the second of two.
        """
        check_is_fitted(self)
        return self.regressor_.importances()

    def diagnose(self, X: ArrayLike | None = None) -> pd.DataFrame:
        """How unlike the training data each row is, as `PartialFactorRegressor.diagnose` gives it.

        Args:
            X: New rows. By default the training rows, each judged with its fold held out.

        Returns:
            For each row: `t2`, `q`, `leverage` and `outside`.

        Raises:
            DataError: As `predict_proba` does.
        """
        check_is_fitted(self)
        return self.regressor_.diagnose(X)

    def save(self, path: str | PathLike[str], *, with_data: bool = False) -> None:
        """Write the model to one file, as `PartialFactorRegressor.save` does.

        Args:
            path: The file. One that exists is replaced in a single step.
            with_data: Keep what gives the training rows away too.

        Raises:
            StoreError: As the regressor's `save` does.
        """
        check_is_fitted(self)
        state, parameters = self.regressor_._state, self.regressor_.get_params(deep=False)
        header, arrays = saving.pack(state, parameters, flag("with_data", with_data))
        own = {"classes": self.classes_.tolist(), "slopes": self.slopes_, "offsets": self.offsets_}
        archive.write(path, FORMAT, saving.VERSION, header | own, arrays)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a model that `save` wrote. Neither this nor predicting imports JAX.

        Args:
            path: The file.

        Returns:
            The fitted estimator.

        Raises:
            StoreError: If the file is missing, damaged, or from a later release.
        """
        with archive.opened(path, FORMAT, saving.VERSION) as (header, arrays):
            regressor = PartialFactorRegressor._unpacked(header, arrays)
            model = cls(**{name: getattr(regressor, name) for name in cls().get_params()})
            model.slopes_, model.offsets_ = np.array(header["slopes"]), np.array(header["offsets"])
            return model._adopt(regressor, np.array(header["classes"]))


def _checked_labels(y: ArrayLike | None) -> np.ndarray:
    if y is None:
        raise DataError("PartialFactorClassifier requires y to be passed, but the target y is None.")
    with as_data_error("In y: "):
        labels = column_or_1d(y, warn=True)
    if (missing := pd.isna(labels)).any():
        raise DataError(
            f"y is missing (NaN) in row {missing.argmax()}, counting from 0. Drop such rows, or pass them as "
            "unlabelled rows."
        )
    with as_data_error("In y: "), np.errstate(invalid="ignore"):
        check_classification_targets(labels)
    return labels


def _checked_classes(labels: np.ndarray) -> np.ndarray:
    classes = np.unique(labels)
    if len(classes) < 2:
        raise DataError(f"y has one class at most, {listed(classes)}. Add rows of another class.")
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"y has {counted(len(classes), 'label')}, and the limit is {MAX_CLASSES} classes. For a "
            "quantity, use PartialFactorRegressor."
        )
    return classes


def _calibrate(held_out: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and offsets of every class's log odds."""
    from sklearn.linear_model import LogisticRegression

    # With two classes, the one slope is on one indicator, whose complement would carry as much.
    variance = SLOPE_VARIANCE * (2 if held_out.shape[1] == 1 else 1)
    # The weights carry the penalty, whose own argument differs between versions of scikit-learn.
    fit = LogisticRegression(solver="newton-cg", tol=1e-10).fit(held_out, codes, variance * weights)
    if held_out.shape[1] > 1:
        return fit.coef_, fit.intercept_
    return np.vstack([[0.0], fit.coef_]), np.append(0.0, fit.intercept_)
