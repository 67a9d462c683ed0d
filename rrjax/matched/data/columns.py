"""Single columns of the user's table, checked and converted. A missing value stays missing."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from rrjax.core.text import listed, repeated, suggestion
from rrjax.errors import DataError

CASE_LABELS = [("case", "control"), ("yes", "no"), ("1", "0")]
LOOKS_LIKE_A_NUMBER = "[-+]?[\\d.,' \u00a0\u202f]*\\d[\\d.,]*(?:[eE][-+]?\\d+)?"


def as_names(names: Any) -> list[Any]:
    """One name, several or none, as a list."""
    if isinstance(names, set | frozenset):
        return sorted(names, key=str)
    return [] if names is None else list(names) if types.is_list_like(names) else [names]


def as_pandas(frame: Any) -> pd.DataFrame:
    """A pandas or Polars frame, or a mapping of columns, as a pandas frame."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if type(frame).__module__.startswith("polars") and hasattr(frame, "lazy"):
        converted = frame.lazy().collect().to_arrow().to_pandas(integer_object_nulls=True)
        for name, column in converted.items():
            # Polars lists categories as it meets them, which would let row order choose the reference.
            if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
                converted[name] = column.cat.reorder_categories(sorted(column.cat.categories))
        return converted
    if isinstance(frame, Mapping):
        try:
            return pd.DataFrame(frame)
        except ValueError as error:
            raise DataError(f"The columns do not form a table: {error}.") from None
    raise DataError(
        f"Expected a pandas or Polars frame, not {type(frame).__name__}. "
        "For plain arrays, use MatchedData.from_arrays."
    )


def require_columns(frame: pd.DataFrame, names: Sequence[Any]) -> None:
    if not all(types.is_hashable(name) for name in names):
        raise DataError("Give columns by name, not by their values. For arrays, use MatchedData.from_arrays.")
    if unknown := [name for name in names if name not in frame.columns]:
        raise DataError(f"There is no column {listed(unknown)}. {suggestion(unknown[0], frame.columns)}")
    if twice := [name for name in repeated(frame.columns) if name in names]:
        raise DataError(f"More than one column is named {listed(twice)}. Rename or remove the extra ones.")


def _is_numeric(column: pd.Series) -> bool:
    return types.is_numeric_dtype(column.dtype) and not types.is_complex_dtype(column.dtype)


def _text(value: str) -> str:
    return unicodedata.normalize("NFC", value.strip())  # an accent may be typed as one character or two


def tidy(column: pd.Series) -> pd.Series:
    """Text without surrounding spaces, and blank text as missing."""
    if _is_numeric(column) or types.is_datetime64_any_dtype(column.dtype):
        return column
    values = [(_text(value) or None) if isinstance(value, str) else value for value in column.to_list()]
    return pd.Series(values, index=column.index, name=column.name, dtype=object)


def numbers(column: pd.Series, way_out: str = "") -> np.ndarray:
    """A column as finite float64, with NaN where it is missing."""
    if _is_numeric(column):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        column = tidy(column)
        parsed = pd.to_numeric(column.astype(object), errors="coerce")
        wrong = column.notna() if types.is_complex_dtype(parsed.dtype) else parsed.isna() & column.notna()
        if wrong.any():
            texts = column[wrong].astype(str)
            advice = f"Correct such values or leave them empty.{way_out}"
            if texts.str.fullmatch(LOOKS_LIKE_A_NUMBER).all():
                advice = "Write numbers with a decimal point and no thousands separators."
            raise DataError(
                f"Column {column.name!r} must hold numbers, but has {listed(texts.unique(), 4)} "
                f"(first in row {listed(texts.index[:1])}). {advice}"
            )
        values = parsed.to_numpy(float, na_value=np.nan)
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f"Column {column.name!r} has an infinite value in row {listed(column.index[infinite], 4)}. "
            "Correct it, or make it missing to leave the row out."
        )
    return values


def holds_categories(column: pd.Series) -> bool:
    """Whether a column is plainly words. A number among them suggests a numeric column with a slip in it."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if _is_numeric(column):
        return False
    values = tidy(column).dropna()
    if types.infer_dtype(values) != "string":
        return False
    return not pd.Series(values.unique()).str.fullmatch(LOOKS_LIKE_A_NUMBER).any()


def label(value: Any) -> str:
    """A category or a case label as text, so that 2, 2.0 and "2" are one value."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return _text(str(value))


def categories(column: pd.Series) -> pd.Categorical:
    """A column as text categories, in their declared order or else sorted."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, values = pd.factorize(tidy(column), sort=True)
    labels = [label(value) for value in values]
    levels = pd.Index([level for level in dict.fromkeys(labels) if level], dtype=object)
    if clashes := set(repeated(level.casefold() for level in levels)):
        raise DataError(
            f"Column {column.name!r} has categories that differ only in letter case: "
            f"{listed(level for level in levels if level.casefold() in clashes)}. Spell each in one way."
        )
    return pd.Categorical.from_codes(np.append(levels.get_indexer(labels), -1)[codes], levels)


def outcome(column: pd.Series, case_value: Any = None) -> np.ndarray:
    """1 for a case, 0 for a control and NaN where the outcome is missing."""
    codes, values = pd.factorize(tidy(column))
    labels = [_outcome_label(value) for value in values]
    found = listed(sorted(values, key=str))
    if len(set(labels)) > 2:
        raise DataError(
            f"Column {column.name!r} must tell cases from controls with two values, but has {found}. "
            "Recode it, and leave unknown outcomes empty."
        )
    if case_value is not None:
        wanted = _outcome_label(case_value)
        if wanted not in labels:
            raise DataError(f"Column {column.name!r} has {found}, but not the case value {case_value!r}.")
    else:
        pair = next((pair for pair in CASE_LABELS if set(labels) <= set(pair)), None)
        if pair is None:
            raise DataError(
                f"Column {column.name!r} has the values {found}. Say which one marks a case with "
                "case_value= (--case-value on the command line)."
            )
        wanted = pair[0]
    return np.array([*(text == wanted for text in labels), np.nan], float)[codes]


def _outcome_label(value: Any) -> str:
    text = label(value).casefold().removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text, text)


def identifiers(frame: pd.DataFrame, names: Sequence[Any]) -> tuple[np.ndarray, pd.Index]:
    """A code for each row (-1 where any part of its id is missing), and the id for each code."""
    try:
        parts = [pd.factorize(tidy(frame[name])) for name in names]
    except TypeError as error:
        raise DataError(f"The values of {listed(names)} cannot serve as ids: {error}.") from None
    if len(parts) == 1:
        return parts[0][0], pd.Index(parts[0][1], name=names[0], tupleize_cols=False)
    stacked = np.column_stack([codes for codes, _ in parts])
    known = (stacked >= 0).all(axis=1)
    distinct, inverse = np.unique(stacked[known], axis=0, return_inverse=True)
    codes = np.full(len(frame), -1)
    codes[known] = inverse.ravel()
    levels = [values[column] for (_, values), column in zip(parts, distinct.T, strict=True)]
    return codes, pd.MultiIndex.from_arrays(levels, names=names)


def array_columns(values: Any, prefix: str) -> dict[str, np.ndarray]:
    matrix = as_array(values)
    if matrix.ndim not in (1, 2) or matrix.size == 0:
        raise DataError(f"Expected an array with a row for each person, not one of shape {matrix.shape}.")
    return {f"{prefix}{index}": column for index, column in enumerate(matrix.reshape(len(matrix), -1).T, 1)}


def as_array(values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    return np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
