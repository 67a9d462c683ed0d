"""The checks at the door of the scikit-learn estimators: frames in, plain float64 arrays out."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from rrjax.errors import DataError, RrjaxWarning, SettingsError
from rrjax.factor.limits import check_size
from rrjax.factor.scaling import Scaling, find_scaling

NAMES_SHOWN = 5
WILD = 100
HARMFUL_ERRORS = 3  # a wild value matters if it moves a prediction by this many typical errors


class DataTypeError(DataError, TypeError):
    """Input of the wrong type. scikit-learn's conventions ask for a TypeError here."""


class Training(NamedTuple):
    """Checked training data, in the user's units."""

    X: np.ndarray  # (rows, columns)
    y: np.ndarray  # (rows,), or (rows, responses) where that is allowed and was given
    unlabelled: np.ndarray  # (rows, columns), with no rows if none were given
    scaling: Scaling  # from the labelled and unlabelled rows together
    columns: list[str]
    responses: list[str]


def check_training(
    estimator: Any, X: Any, y: Any, unlabelled: Any = None, *, several_responses: bool = False
) -> Training:
    """Check what `fit` was given, and set the estimator's `n_features_in_` and `feature_names_in_`."""
    if y is None:
        raise DataError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    _check_same_order(X, y)
    values = _check_rows(estimator, X, "X", reset=True)
    response, responses = _check_response(y, several_responses)
    if len(response) != len(values):
        raise DataError(
            f"X has {len(values)} rows and y has {len(response)}. Give one response for each row."
        )
    check_size(*values.shape)

    if unlabelled is None or np.shape(unlabelled)[:1] == (0,):
        extra, together = values[:0], values
    else:
        extra = _check_rows(estimator, unlabelled, "unlabelled", reset=False)
        together = np.vstack([values, extra])
    check_size(*together.shape)

    scaling, columns = find_scaling(together), column_names(estimator)
    if not scaling.used.any():
        raise DataError(
            f"Every column of X is constant or nearly so ({_listed(columns)}). Add a column that varies."
        )
    if scaling.nearly_constant.any():
        rare = [columns[index] for index in np.flatnonzero(scaling.nearly_constant)]
        warnings.warn(
            f"{len(rare)} column(s) are too nearly constant to estimate an effect, and get a coefficient "
            f"of 0: "
            f"{_listed(rare)}.",
            RrjaxWarning,
            stacklevel=3,
        )
    return Training(values, response, extra, scaling, columns, responses)


def without_wild_values(estimator: Any, rows: np.ndarray, mean: Any, scale: Any, error: Any) -> np.ndarray:
    """The rows to predict from. `error` is the typical prediction error of each response.

    A column that was only noise in training gets a coefficient that is only noise, which a value far outside
    that range would multiply. Such a value is read as the training mean. One in a column that plainly matters
    is kept. Both get a warning.
    """
    distance = np.abs(rows - mean) / scale
    error = np.reshape(error, (-1, 1)) + np.finfo(float).tiny ** 0.5
    strength = (np.abs(np.atleast_2d(estimator.coef_)) * scale / error).max(axis=0)
    wild = (distance > WILD) & (distance * strength > HARMFUL_ERRORS)
    if wild.any():
        # A row that is far out in most columns, such as a row of zeros, is plain extrapolation.
        wild &= np.median(distance, axis=1, keepdims=True) < WILD / 10
    names, weak = np.array(column_names(estimator)), strength < 1
    for found, outcome in [
        (wild & weak, "were made with the training mean in place of"),
        (wild & ~weak, "rest on"),
    ]:
        if found.any():
            warnings.warn(
                f"{found.any(axis=1).sum()} prediction(s) {outcome} values over {WILD} standard deviations "
                f"from the training data, in {_listed(names[found.any(axis=0)].tolist())}. Check those "
                "values, or fit"
                "again without the columns.",
                RrjaxWarning,
                stacklevel=3,
            )
    return np.where(wild & weak, mean, rows)


def key_from(random_state: Any) -> PRNGKeyArray:
    """A JAX key from what scikit-learn accepts as a `random_state`."""
    try:
        seed = (
            random_state
            if isinstance(random_state, Integral)
            else check_random_state(random_state).randint(2**31)
        )
        return jax.random.key(int(seed))
    except (ValueError, OverflowError) as error:
        raise SettingsError(f"random_state={random_state!r} is not a seed. Use a whole number.") from error


def check_new_rows(estimator: Any, X: Any) -> np.ndarray:
    """Check rows to predict against the columns that the estimator was fitted on."""
    check_is_fitted(estimator)
    return _check_rows(estimator, X, "X", reset=False)


def column_names(estimator: Any) -> list[str]:
    """The fitted columns' names, or x0, x1, ... if they had none."""
    if hasattr(estimator, "feature_names_in_"):
        return list(estimator.feature_names_in_)
    return [f"x{index}" for index in range(estimator.n_features_in_)]


def _check_rows(estimator: Any, X: Any, role: str, *, reset: bool) -> np.ndarray:
    if isinstance(X, pd.DataFrame) and not X.columns.equals(pd.RangeIndex(X.shape[1])):
        # scikit-learn keeps only names that are strings, and wavelengths are often numbers.
        X = X.set_axis([str(label) for label in X.columns], axis=1)
    if len(getattr(X, "shape", ())) == 2 and reset and min(X.shape) > 0:
        check_size(*X.shape)  # before the copy
    _check_numeric(X, role)
    with _as_data_error("" if role == "X" else f"In {role}: "):
        values = validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
    if not np.isfinite(values).all():
        raise _not_finite(values, column_names(estimator), role, "Drop or impute them first.")
    return values


def _check_response(y: Any, several: bool) -> tuple[np.ndarray, list[str]]:
    _check_numeric(y, "y")
    with _as_data_error("In y: "):
        values = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name="y")
        if not several:
            values = column_or_1d(values, warn=True)
    if hasattr(y, "columns"):
        names = [str(label) for label in y.columns]
    elif values.ndim == 1:
        names = [str(getattr(y, "name", None) or "y")]
    else:
        names = [f"y{index}" for index in range(values.shape[1])]
    if not np.isfinite(values).all():
        advice = "Drop those rows, or pass them as unlabelled rows."
        raise _not_finite(values.reshape(len(values), -1), names, "y", advice)
    return values, names


def _check_numeric(table: Any, role: str) -> None:
    """Name the columns of a frame that hold text or dates, which NumPy's own message does not."""
    if not hasattr(table, "columns"):
        return
    if isinstance(table, pd.DataFrame):
        suspects = table.select_dtypes(exclude=["number", "bool"]).items()
    else:
        suspects = ((name, table[name]) for name in table.columns)
    text = [str(name) for name, column in suspects if not _holds_numbers(np.asarray(column))]
    if text:
        raise DataError(
            f"{role} has columns that are not numbers: {_listed(text)}. Drop them or encode them as numbers."
        )


def _holds_numbers(column: np.ndarray) -> bool:
    try:
        column[~pd.isna(column)].astype(float)
    except (TypeError, ValueError):
        return False
    return column.dtype.kind not in "mM"


def _check_same_order(X: Any, y: Any) -> None:
    if not (isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame)):
        return
    if len(X) == len(y) and not X.index.equals(y.index) and set(X.index) == set(y.index):
        raise DataError(
            "X and y have the same row labels in different orders. Pass y.loc[X.index] to pair them by "
            "label, or y.to_numpy() to pair them by position."
        )


def _not_finite(values: np.ndarray, names: list[str], role: str, advice: str) -> DataError:
    bad = ~np.isfinite(values)
    columns = [names[index] for index in np.flatnonzero(bad.any(axis=0))]
    return DataError(
        f"{role} has {bad.sum()} missing (NaN) or infinite value(s), in {_listed(columns)}; the first is "
        f"in row {bad.any(axis=1).argmax()}, counting from 0. {advice}"
    )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name) for name in names[:NAMES_SHOWN])
    return shown if len(names) <= NAMES_SHOWN else f"{shown} and {len(names) - NAMES_SHOWN} more"


@contextmanager
def _as_data_error(prefix: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DataError(f"{prefix}{error}") from error
    except TypeError as error:
        raise DataTypeError(f"{prefix}{error}") from error
