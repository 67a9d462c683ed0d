"""Partial factor ridge regression as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from typing import Protocol, Self, runtime_checkable

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin

from rrjax.errors import SettingsError
from rrjax.factor.estimator import RandomState, key_words
from rrjax.factor.inputs import check_training
from rrjax.factor.ridge.module import PartialFactorRidge
from rrjax.factor.ridge.solver.folds import Splits
from rrjax.factor.ridge.solver.tuning import Penalties
from rrjax.factor.ridge.using import FittedRegressor
from rrjax.factor.settings import FactorCounts


@runtime_checkable
class Splitter(Protocol):
    """A scikit-learn cross-validator, such as `GroupKFold`."""

    def split(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Splits: ...

    def get_n_splits(self) -> int: ...


class PartialFactorRegressor(MultiOutputMixin, FittedRegressor):
    """Linear regression for many correlated predictors, with shrinkage learned from their factor structure.

    Columns may be in any units, and every penalty is tuned inside `fit`.

    Args:
        n_factors: A number; a list, whose fits are averaged; "average", for 1, 2, 3, 5, 8, 12 and 20 as far
            as the rank allows; or "90%", for the principal axes that hold 90% of the variance.
        penalties: Choose tau_f and tau_r by cross-validation ("cv") or by marginal likelihood ("evidence"),
            or give them as a pair.
        estimate: The factor model's "mode", or its posterior mean by "gibbs" sampling.
        adaptive: Whether to blend in reweighted ridges, which help when few columns matter. By default they
            are used when `n_factors` is "average" and the penalties are not given.
        cv: A number of shuffled folds, a scikit-learn splitter, or a list of (train, test) row numbers.
        random_state: Seeds the shuffle and the Gibbs sampler.

    Attributes:
        coef_: (columns,) or (responses, columns), in the units of X and y.
        intercept_: With `coef_`, the whole predictor.
        n_factors_: The numbers of factors that were averaged.
        tau_f_: The penalty on the factors for each of those, and for each response if y has two axes.
        tau_r_: Likewise, the penalty on the residuals.
        shares_: The weights of the partial factor average and of the three reweighted ridges.
        cv_rmse_: The root mean squared held-out error. It also tuned the model, so it is a little low.
        response_names_: The names of y.
        model_: The fitted `PartialFactorRidge`, holding NumPy arrays.
    """

    def __init__(
        self,
        n_factors: FactorCounts = "average",
        *,
        penalties: Penalties = "cv",
        estimate: str = "mode",
        adaptive: bool | None = None,
        cv: int | Splitter | Splits = 10,
        random_state: RandomState = 0,
    ) -> None:
        self.n_factors = n_factors
        self.penalties = penalties
        self.estimate = estimate
        self.adaptive = adaptive
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        unlabelled: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit one response or several.

        Args:
            X: The predictors, as an array or a frame.
            y: One response, or a column for each of several.
            unlabelled: Rows with no response, which help to estimate the factor model.
            groups: A label for each row. Rows with one label stay in one fold, as scans of one sample do
                unasked.

        Returns:
            The estimator itself.

        Raises:
            DataError: If a value is missing or not a number, or the tables do not match or are too large.
            SettingsError: If an option is not understood, or `cv` would split a group.
            EstimationError: If the calculation overflows.
        """
        self._fitted = False
        data = check_training(self, X, y, unlabelled, several=True)
        cv = self.cv
        if isinstance(cv, Splitter):
            try:
                with warnings.catch_warnings():  # the folds are checked against the groups in any case
                    warnings.filterwarnings("ignore", "The groups parameter is ignored")
                    cv = list(cv.split(data.X, data.y, groups))
            except ValueError as error:
                raise SettingsError(f"cv cannot split these rows: {error}") from error
        with jax.enable_x64(True):
            model = PartialFactorRidge.fit(
                data.X,
                data.y,
                key=key_words(self.random_state),
                n_factors=self.n_factors,
                penalties=self.penalties,
                estimate=self.estimate,
                adaptive=self.adaptive,
                cv=cv,
                groups=groups,
                unlabelled=data.unlabelled,
            )
        return self._adopt(jax.tree.map(np.array, model), data.responses)
