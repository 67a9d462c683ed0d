"""How a fitted `PartialFactorRegressor` says when not to trust it: scores, distances and suspect rows."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rrjax.core.text import counted, listed
from rrjax.errors import OutsideWarning, RrjaxWarning, StoreError
from rrjax.factor.estimator import LinearEstimator
from rrjax.factor.fitted.domain import MEASURES, Domain
from rrjax.factor.fitted.oddities import find_blanks
from rrjax.factor.fitted.record import Record
from rrjax.factor.inputs import check_new_rows, row_labels
from rrjax.factor.ridge.predictor import Fitted

SUSPECTS_NAMED = 5


class Diagnosable(TransformerMixin, LinearEstimator):
    """The methods of `PartialFactorRegressor` that compare rows with the training data."""

    _state: Fitted

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Scores on the leading principal axes, each with variance 1 in the training rows.

        Args:
            X: Rows with the columns that the model was fitted on, before any preprocessing.

        Returns:
            A column for each axis. A row's sum of squares is its T².

        Raises:
            DataError: If the columns differ from the training data's, or a value is missing.
            StoreError: If the model came from a version 1 file.
        """
        rows, subspace = self._prepared(X)[0], self._domain().subspace
        return subspace.scores(rows) / np.sqrt(subspace.variances)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of `transform`'s columns.

        Args:
            input_features: Not used.

        Returns:
            score1, score2, and so on.
        """
        return np.array([f"score{axis + 1}" for axis in range(len(self._domain().subspace.axes))], object)

    def diagnose(self, X: ArrayLike | None = None) -> pd.DataFrame:
        """How unlike the training data each row is. `limits_` has the limits.

        Args:
            X: New rows. By default the training rows, each judged with its fold held out.

        Returns:
            For each row: `t2`, Hotelling's distance along the axes; `q`, the squared distance from them;
            `leverage`, the variance of its fitted value over that of the noise; and `outside`, which is True
            if any is over its limit, or the row is blank, is far noisier than any training row, or has
            covariates whose effects the training rows could not show.

        Raises:
            DataError: If the columns differ from the training data's, or a value is missing.
            StoreError: If the model came from a version 1 file, or X is needed since the file lacks the rows.
        """
        self._domain()
        if X is not None:
            return self._judged(X)
        record = self._record()
        return pd.DataFrame(record.measures, record.labels, list(MEASURES)).assign(outside=record.outside)

    def _judged(self, X: ArrayLike) -> pd.DataFrame:
        """`diagnose` for new rows. A model from a version 1 file has no measures, only a coarse flag."""
        (rows, blank), predictor = self._prepared(X), self._state.predictor
        measures = np.nan if predictor.domain is None else predictor.domain.measures(rows)
        table = pd.DataFrame(
            measures, X.index if isinstance(X, pd.DataFrame) else range(len(rows)), list(MEASURES)
        )
        return table.assign(outside=predictor.outside(rows, blank))

    def suspect_responses(self) -> pd.DataFrame:
        """Training responses far from their held-out predictions: over 5 standard errors, as a rule.

        Returns:
            A line for each, worst first, indexed by row: the `response`'s name, its `recorded` and
            `predicted` values, `z`, and `likely`, which is the recorded value with its decimal point moved
            if that fits the prediction, or else NaN.

        Raises:
            StoreError: If the model was loaded from a file that was saved without `with_data`.
        """
        return self._record().suspects(self._state.responses)

    def _domain(self) -> Domain:
        check_is_fitted(self)
        if (domain := self._state.predictor.domain) is None:
            raise StoreError("This model came from a version 1 file, which has no diagnostics. Fit it again.")
        return domain

    def _record(self) -> Record:
        check_is_fitted(self)
        if self._state.record is None:
            raise left_out("The training rows' held-out results")
        return self._state.record

    def _prepared(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The model's columns, and which rows are blank."""
        check_is_fitted(self)
        preparation = self._state.preparation
        rows = check_new_rows(self, X, preparation.levels)
        return preparation(rows), find_blanks(rows[:, ~preparation.bypass])

    def _warn_of(self, outside: np.ndarray, X: ArrayLike) -> None:
        if not outside.any():
            return
        advice = "`diagnose` shows how far."
        if outside.mean() > 0.5 and self._state.preparation.steps:
            advice += " Check the instrument, and give raw spectra: the model does its own preprocessing."
        elif outside.mean() > 0.5:
            advice += " Check the instrument, and that the rows were preprocessed as the training rows were."
        warnings.warn(
            f"{outside.sum():,} of {counted(len(outside), 'prediction')} cannot be trusted, for rows outside "
            f"the training data: {listed(row_labels(X, len(outside))[outside])}. {advice}",
            OutsideWarning,
            stacklevel=3,
        )

    def _warn_of_blanks(self, raw: np.ndarray, labels: np.ndarray) -> None:
        blank = find_blanks(raw[:, ~self._state.preparation.bypass])
        if blank.any() and not self._state.predictor.blanks_are_usual:
            warnings.warn(
                f"X has {counted(blank.sum(), 'blank row')}, with one value throughout: "
                f"{listed(labels[blank])}. The fit used them. If they are scans that failed, drop them.",
                RrjaxWarning,
                stacklevel=4,
            )

    def _warn_of_decimals(self) -> None:
        if np.isnan(self._record().judge()[1]).all():
            return
        slips = self.suspect_responses().dropna(subset="likely")
        lines = [
            f"{name} is {recorded:.6g} in row {listed([row])}, where {predicted:.3g} is predicted and "
            f"{likely:.6g} would fit"
            for row, name, recorded, predicted, _, likely in slips.head(SUSPECTS_NAMED).itertuples()
        ]
        warnings.warn(
            f"{counted(len(slips), 'response')} may have a misplaced decimal point: {'; '.join(lines)}. "
            "The fit used the recorded values. Check them, and see `suspect_responses`.",
            RrjaxWarning,
            stacklevel=3,
        )


def left_out(what: str) -> StoreError:
    return StoreError(
        f"{what} were left out of this model's file, since they give the training rows away. Use the model "
        "that was fitted, or save it with with_data=True."
    )
