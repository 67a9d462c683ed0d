"""Partial factor ridge regression as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin

from rrjax.errors import RrjaxWarning, SettingsError
from rrjax.factor.estimator import RandomState, key_words
from rrjax.factor.fitted.preparation import Preparation, Preprocess, check_covariates_cover_gaps, prepare
from rrjax.factor.fitted.record import Record
from rrjax.factor.inputs import Tables, Training, check_same_order, row_labels, with_scaling
from rrjax.factor.ridge.predictor import Fitted, conclude
from rrjax.factor.ridge.using import FittedRegressor

if TYPE_CHECKING:  # these import JAX, which a saved model does without
    from rrjax.factor.ridge.module import PartialFactorRidge
    from rrjax.factor.ridge.solver.folds import Splits
    from rrjax.factor.ridge.solver.rows import Distinct
    from rrjax.factor.ridge.solver.tuning import Penalties
    from rrjax.factor.settings import FactorCounts

FOREIGN = 10  # times a limit: unlabelled rows whose median is this far out are of another kind


@runtime_checkable
class Splitter(Protocol):
    """A scikit-learn cross-validator, such as `GroupKFold`."""

    def split(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Splits: ...

    def get_n_splits(self) -> int: ...


class PartialFactorRegressor(MultiOutputMixin, FittedRegressor):
    """Regression for many correlated predictors, with shrinkage learned from their factor structure.

    Columns may be in any units, and every penalty is tuned inside `fit`.

    Args:
        n_factors: A number; a list, whose fits are averaged; "average", for 3, 5, 12 and 20, or fewer if
            the rank is low; or "90%", for the principal axes that hold 90% of the variance.
        penalties: Choose tau_f and tau_r by cross-validation ("cv") or by marginal likelihood ("evidence"),
            or give them as a pair.
        estimate: The factor model's "mode", or its posterior mean by "gibbs" sampling.
        adaptive: Whether to blend in reweighted ridges, which help when few columns matter. By default they
            are used when `n_factors` is "average" and the penalties are not given.
        nonlinear: Whether to add a smooth function of the factors and residuals, if held-out errors show that
            it helps. Far from the training rows the prediction is still the linear one.
        covariates: The names or positions of columns of X that go unpenalised and stay out of the factor
            model, such as sex or batch. Text and categorical ones get an indicator for each further level.
        preprocess: A transformer or a list of them, such as `SNV()` and `SavitzkyGolay()`. Every row that the
            model is given passes through them, unlabelled rows too, and they are saved with it.
        cv: A number of shuffled folds, a scikit-learn splitter, or a list of (train, test) row numbers.
        random_state: Seeds the shuffle and the Gibbs sampler.

    Attributes:
        coef_: (columns,) or (responses, columns), in the units of y and of X after any preprocessing.
        intercept_: With `coef_`, the linear predictor, which is the whole one unless there is a curve.
        curve_share_: The weight that the nonlinear fit earned for each response, from 0 to 1.
        feature_importances_: `importances()`, averaged over the responses.
        n_factors_: The numbers of factors that were averaged.
        tau_f_: The penalty on the factors for each of those, and for each response if y has two axes.
        tau_r_: Likewise, the penalty on the residuals.
        shares_: The weights of the partial factor average and of the three reweighted ridges.
        cv_rmse_: The root mean squared held-out error. It also tuned the model, so it is a little low.
        cv_predictions_: Each training row's prediction when it was held out, or NaN if it never was.
        cv_folds_: The fold that held each training row out, or -1.
        limits_: The limits of `diagnose`'s `t2`, `q` and `leverage`, set from held-out rows.
        surfaces_: For each number of factors, the grids of tau_f and tau_r, and the held-out error on them.
        x_scale_: The standard deviation of each column of `coef_`.
        covariates_: True for the covariates among those columns.
        categories_: The levels of each covariate that holds categories. The first is the reference.
        response_names_: The names of y.
        model_: The fitted `PartialFactorRidge`, holding NumPy arrays. It is not saved.
    """

    def __init__(
        self,
        n_factors: FactorCounts = "average",
        *,
        penalties: Penalties = "cv",
        estimate: str = "mode",
        adaptive: bool | None = None,
        nonlinear: bool = False,
        covariates: Sequence[int | str] | None = None,
        preprocess: Preprocess = None,
        cv: int | Splitter | Splits = 10,
        random_state: RandomState = 0,
    ) -> None:
        self.n_factors = n_factors
        self.penalties = penalties
        self.estimate = estimate
        self.adaptive = adaptive
        self.nonlinear = nonlinear
        self.covariates = covariates
        self.preprocess = preprocess
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        unlabelled: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit one response or several. A response that seems to have a misplaced decimal gets a warning.

        Args:
            X: The predictors, as an array or a frame.
            y: One response, or a column for each of several. With several, NaN marks one that was not
                measured in that row.
            sample_weight: Each row's relative weight. A weight of 2 acts as the row given twice, and 0 as the
                row left out.
            unlabelled: Rows with no response, which help to estimate the factor model.
            groups: A label for each row. Rows with one label stay in one fold, as scans of one sample do
                unasked.

        Returns:
            The estimator itself.

        Raises:
            DataError: If a value is missing or not a number, the tables do not match or are too large, or
                a response has no value in some level of a covariate.
            SettingsError: If an option is not understood, or `cv` would split a group.
            EstimationError: If the calculation overflows.
        """
        self._fit_quietly(X, y, sample_weight, unlabelled, groups)._warn_of_decimals()
        return self

    def _fit_quietly(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        unlabelled: ArrayLike | None,
        groups: ArrayLike | None,
        strata: np.ndarray | None = None,
    ) -> Self:
        """`fit` without the search for slips in y. A splitter is given any `strata` in place of y."""
        from rrjax.factor.ridge.solver.rows import Distinct

        self._fitted = False
        check_same_order(X, sample_weight, "sample_weight")
        check_same_order(X, groups, "groups")
        tables, fit_preparation = prepare(self, X, y, unlabelled, self.preprocess, self.covariates)
        cv = self._splits(tables.X, tables.y if strata is None else strata, groups)
        distinct = Distinct.of(tables.X, tables.y, sample_weight, groups, cv)
        preparation, labels = fit_preparation(tables.X[distinct.kept]), row_labels(X, len(tables.X))
        state = self._fit(tables, distinct, preparation, labels)
        if state.predictor.excess(preparation(tables.unlabelled)) > FOREIGN:
            warnings.warn(
                "The unlabelled rows were left out, since most lie far outside the labelled ones. Check that "
                "they come from the same instrument. A Pipeline's steps do not transform them: give the "
                "steps as preprocess=, or transform the rows yourself.",
                RrjaxWarning,
                stacklevel=3,
            )
            state = self._fit(tables._replace(unlabelled=tables.X[:0]), distinct, preparation, labels)
        outside = distinct.kept[self._adopt(state)._record().outside[distinct.kept]]  # blanks are among them
        self._warn_of_blanks(tables.X[outside], labels[outside])
        return self

    def _splits(self, X: np.ndarray, y: np.ndarray, groups: ArrayLike | None) -> int | Splits:
        if not isinstance(self.cv, Splitter):
            return list(self.cv) if isinstance(self.cv, Iterable) else self.cv
        try:
            with warnings.catch_warnings():  # the folds are checked against the groups in any case
                warnings.filterwarnings("ignore", "The groups parameter is ignored")
                return list(self.cv.split(X, y, groups))
        except ValueError as error:
            raise SettingsError(f"cv cannot split these rows: {error}") from error

    def _fit(
        self, tables: Tables, distinct: Distinct, preparation: Preparation, labels: np.ndarray
    ) -> Fitted:
        raw, y = tables.X[distinct.kept], tables.y[distinct.kept]
        prepared = Tables(preparation(raw), y, preparation(tables.unlabelled), tables.responses)
        check_covariates_cover_gaps(prepared, preparation)
        data = with_scaling(prepared, preparation.names, preparation.covariates)
        self.model_ = self._solve(data, distinct, np.flatnonzero(preparation.covariates).tolist())
        predictor, kept = conclude(self.model_, data, raw, preparation, labels[distinct.kept])
        record = Record(
            labels,
            tables.y,
            distinct.spread(kept.predicted),
            distinct.spread(kept.errors),
            distinct.spread(kept.measures),
            distinct.spread(kept.outside, False),
            distinct.spread(kept.folds, -1),
        )
        columns = list(self.feature_names_in_) if "feature_names_in_" in vars(self) else None
        return Fitted(predictor, preparation, record, columns, data.responses)

    def _solve(self, data: Training, distinct: Distinct, covariates: list[int]) -> PartialFactorRidge:
        import jax

        from rrjax.factor.ridge.module import PartialFactorRidge

        with jax.enable_x64(True):
            model = PartialFactorRidge.fit(
                data.X,
                data.y,
                key=key_words(self.random_state),
                n_factors=self.n_factors,
                penalties=self.penalties,
                estimate=self.estimate,
                adaptive=self.adaptive,
                nonlinear=self.nonlinear,
                covariates=covariates,
                cv=distinct.cv,
                sample_weight=distinct.weights,
                groups=distinct.groups,
                unlabelled=data.unlabelled,
            )
        return jax.tree.map(np.array, model)
