"""The checks at the door of the scikit-learn estimators: frames in, plain float64 arrays out."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from rrjax.core.text import counted, listed
from rrjax.errors import DataError, RrjaxWarning
from rrjax.factor.limits import MIN_ROWS, check_size

if TYPE_CHECKING:
    from rrjax.factor.scaling import Scaling


@runtime_checkable
class Frame(Protocol):
    """A table with named columns, from pandas or Polars."""

    columns: Sequence[str]

    def __getitem__(self, name: str) -> ArrayLike: ...


class DataTypeError(DataError, TypeError):
    """Input of the wrong type. scikit-learn's conventions ask for a TypeError here."""


Levels = dict[int, list[str]]  # for each column of categories, by position, their names in order


class Tables(NamedTuple):
    """What `fit` was given, as checked arrays."""

    X: np.ndarray
    y: np.ndarray
    unlabelled: np.ndarray
    responses: list[str]


class Training(NamedTuple):
    """Checked training data, in the user's units."""

    X: np.ndarray  # (rows, columns)
    y: np.ndarray  # (rows,), or (rows, responses) where that is allowed and was given
    unlabelled: np.ndarray  # (rows, columns), with no rows if none were given
    scaling: Scaling[np.ndarray]  # from the labelled and unlabelled rows together
    responses: list[str]


def check_training(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, unlabelled: ArrayLike | None, several: bool = False
) -> Training:
    """Check what `fit` was given, and set the estimator's `n_features_in_` and `feature_names_in_`.

    `several` says whether y may have more than one column.
    """
    return with_scaling(check_tables(estimator, X, y, unlabelled, several), column_names(estimator))


def check_tables(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    unlabelled: ArrayLike | None,
    several: bool,
    levels: Levels | None = None,
) -> Tables:
    """The first half of `check_training`, which comes before any preprocessing."""
    if y is None:
        raise DataError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    check_same_order(X, y, "y")
    if isinstance(X, np.ndarray | Frame) and len(np.shape(X)) == 2 and min(np.shape(X)) > 0:
        check_size(*np.shape(X))  # before the copy
    values = check_rows(estimator, X, "X", reset=True, levels=levels)
    response, responses = _check_response(y, several)
    if len(response) != len(values):
        raise DataError(
            f"X has {len(values)} rows and y has {len(response)}. Give one response for each row."
        )
    check_size(*values.shape)

    if unlabelled is None or np.shape(unlabelled)[:1] == (0,):
        return Tables(values, response, values[:0], responses)
    extra = check_rows(estimator, unlabelled, "unlabelled", reset=False, levels=levels)
    return Tables(values, response, extra, responses)


def with_scaling(tables: Tables, columns: np.ndarray, covariates: np.ndarray | None = None) -> Training:
    """The second half: find the scales of the columns that the model will see, which have these names."""
    from rrjax.factor.scaling import find_scaling  # imports JAX, which prediction does without

    values, response, extra, responses = tables
    check_size(len(values) + len(extra), values.shape[1])
    everything = np.vstack([values, extra]) if len(extra) else values
    if covariates is not None and covariates.any():
        everything = everything * ~covariates  # they get a coefficient however rare they are
    scaling = find_scaling(everything, response)
    if not scaling.used.any():
        raise DataError(
            f"Every column of X is constant or nearly so ({listed(columns)}). Add a column that varies."
        )
    if scaling.nearly_constant.any():
        warnings.warn(
            f"Too nearly constant to estimate an effect, and given a coefficient of 0: "
            f"{listed(columns[scaling.nearly_constant])}.",
            RrjaxWarning,
            stacklevel=4,
        )
    return Training(values, response, extra, scaling, responses)


def check_new_rows(estimator: BaseEstimator, X: ArrayLike, levels: Levels | None = None) -> np.ndarray:
    """Check rows to predict against the columns that the estimator was fitted on."""
    check_is_fitted(estimator)
    return check_rows(estimator, X, "X", reset=False, levels=levels)


def column_names(estimator: BaseEstimator) -> np.ndarray:
    """The fitted columns' names, or x0, x1, ... if they had none."""
    names = vars(estimator).get("feature_names_in_")  # scikit-learn leaves it unset for a plain array
    return np.array([f"x{index}" for index in range(estimator.n_features_in_)]) if names is None else names


def row_labels(X: ArrayLike, rows: int) -> np.ndarray:
    """A frame's index, or else positions from 0."""
    return X.index.to_numpy() if isinstance(X, pd.DataFrame) else np.arange(rows)


def check_rows(
    estimator: BaseEstimator, X: ArrayLike, role: str, *, reset: bool, levels: Levels | None = None
) -> np.ndarray:
    """A finite array, in which a category is the number of its level. `role` names the table in errors."""
    prefix = "" if role == "X" else f"In {role}: "
    X = as_frame(X) if levels else X
    if isinstance(X, pd.DataFrame) and not X.columns.equals(pd.RangeIndex(X.shape[1])):
        # scikit-learn keeps only names that are strings, and wavelengths are often numbers.
        X = X.set_axis([str(label) for label in X.columns], axis=1)
    if levels:
        with as_data_error(prefix):  # the columns first, since levels are found by position
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        X = _with_levels_numbered(as_frame(X), levels, role)
    _check_numeric(X, role)
    with as_data_error(prefix):
        values = validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
    if not np.isfinite(values).all():
        raise _not_finite(values, column_names(estimator), role, "Drop or impute them first.")
    return values


def as_frame(table: ArrayLike) -> pd.DataFrame:
    """Any table, with each column's type kept."""
    if isinstance(table, Frame) and not isinstance(table, pd.DataFrame):
        return pd.DataFrame({name: np.asarray(table[name]) for name in table.columns})
    return pd.DataFrame(table)


def find_levels(X: ArrayLike, covariates: Sequence[int | str]) -> Levels:
    """The categories of those covariates that hold text, or that pandas calls categorical."""
    if not (len(covariates) and isinstance(X, Frame)):
        return {}
    levels = {}
    for place, (name, column) in enumerate(as_frame(X).items()):
        named = place in covariates or str(name) in covariates
        if named and (column.dtype == "category" or _holds_text(column)):
            levels[place] = sorted(set(map(str, column.dropna())))
            if len(levels[place]) > max(0.75 * len(column), MIN_ROWS):
                raise DataError(
                    f"The covariate {name!r} has {len(levels[place]):,} categories in {len(column):,} rows. "
                    "If it is a quantity, convert it from text to numbers; otherwise merge its categories."
                )
    return levels


def _with_levels_numbered(frame: pd.DataFrame, levels: Levels, role: str) -> pd.DataFrame:
    frame = frame.copy()
    for place, known in levels.items():
        column = frame.iloc[:, place]
        codes = pd.Index(known).get_indexer(list(map(str, column)))
        if role == "unlabelled":  # covariates take no part in the factor model, so any level will do
            codes = np.maximum(codes, 0)
        if (unknown := (codes < 0) & column.notna().to_numpy()).any():
            raise DataError(
                f"In {role}, column {column.name!r} has {listed(column[unknown].unique())} (first in row "
                f"{listed(frame.index[unknown][:1])}), where the training rows had only {listed(known)}. Fit "
                "again with rows of that kind."
            )
        frame.isetitem(place, np.where(codes < 0, np.nan, codes))
    return frame


def observed_responses(y: ArrayLike, names: list[str]) -> np.ndarray:
    """The responses of new rows, with NaN for a gap. Those in a frame are found by name if they can be."""
    if isinstance(y, Frame) and set(names) <= set(map(str, y.columns)):
        y = as_frame(y).rename(columns=str)[names]
    with as_data_error("In y: "):
        return (
            y.to_numpy(float, na_value=np.nan)
            if isinstance(y, pd.DataFrame | pd.Series)
            else np.asarray(y, float)
        )


def _check_response(y: ArrayLike, several: bool) -> tuple[np.ndarray, list[str]]:
    _check_numeric(y, "y")
    with as_data_error("In y: "):
        values = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name="y")
        if not several:
            values = column_or_1d(values, warn=True)
    if isinstance(y, Frame):
        names = [str(label) for label in y.columns]
    elif values.ndim == 1:
        names = [str(getattr(y, "name", None) or "y")]
    else:
        names = [f"y{index}" for index in range(values.shape[1])]
    table = values.reshape(len(values), -1)
    gaps = np.isnan(table) & (len(names) > 1)  # one of several responses need not be measured in every row
    if not np.isfinite(table[~gaps]).all():
        advice = "Drop those rows, or pass them as unlabelled rows."
        raise _not_finite(np.where(gaps, 0, table), names, "y", advice)
    if (scarce := gaps.any(axis=0) & ((~gaps).sum(axis=0) < MIN_ROWS)).any():
        raise DataError(
            f"y has fewer than {MIN_ROWS} values in {listed(np.array(names)[scarce])}. Drop such responses."
        )
    return values, names


def _check_numeric(table: ArrayLike, role: str) -> None:
    """Name the columns of a frame that hold text or dates, which NumPy's own message does not."""
    if not isinstance(table, Frame):
        return
    if isinstance(table, pd.DataFrame):
        suspects = table.select_dtypes(exclude=["number", "bool"]).items()
    else:
        suspects = ((name, table[name]) for name in table.columns)
    text = [str(name) for name, column in suspects if not _holds_numbers(np.asarray(column))]
    if text:
        raise DataError(
            f"{role} has columns that are not numbers: {listed(text)}. Drop them or encode them as numbers."
        )


def _holds_text(column: pd.Series) -> bool:
    """Text counts even if it spells numbers, as batches often do."""
    return pd.api.types.infer_dtype(column) == "string" or not _holds_numbers(np.asarray(column))


def _holds_numbers(column: np.ndarray) -> bool:
    try:
        column[~pd.isna(column)].astype(float)
    except (TypeError, ValueError):
        return False
    return column.dtype.kind not in "mM"


def check_same_order(X: ArrayLike, y: ArrayLike | None, role: str) -> None:
    """Refuse a pandas object that has the rows of X in another order."""
    if not (isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame)):
        return
    if len(X) == len(y) and not X.index.equals(y.index) and set(X.index) == set(y.index):
        raise DataError(
            f"X and {role} have the same row labels in different orders. Pass {role}.loc[X.index] to pair "
            f"them by label, or {role}.to_numpy() to pair them by position."
        )


def _not_finite(values: np.ndarray, names: ArrayLike, role: str, advice: str) -> DataError:
    bad = ~np.isfinite(values)
    columns = np.asarray(names)[bad.any(axis=0)]
    return DataError(
        f"{role} has {counted(bad.sum(), 'missing (NaN) or infinite value')}, in {listed(columns)}; the "
        f"first is in row {bad.any(axis=1).argmax()}, counting from 0. {advice}"
    )


@contextmanager
def as_data_error(prefix: str) -> Iterator[None]:
    """Raise scikit-learn's complaints about a table as rrjax's."""
    try:
        yield
    except ValueError as error:
        raise DataError(f"{prefix}{error}") from error
    except TypeError as error:
        raise DataTypeError(f"{prefix}{error}") from error
