"""Single columns of the user's table, checked and converted. A missing value stays missing."""

from __future__ import annotations

import sys
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api import types

from rrjax.core.text import listed, repeated, suggestion
from rrjax.errors import DataError

if TYPE_CHECKING:
    import polars

Table: TypeAlias = "pd.DataFrame | polars.DataFrame | polars.LazyFrame | Mapping[str, ArrayLike]"
Names = Hashable | Iterable[Hashable]

LOOKS_LIKE_A_NUMBER = "[-+]?[\\d.,' \u00a0\u202f]*\\d[\\d.,]*(?:[eE][-+]?\\d+)?"
UNDER_A_LIMIT = "(?i:[<\u2264].*|n[.]?d[.]?|b(?:dl|lo?[dq]|elow .*)|lo[dq]|(?:un|non.?|not )detect.*)"
MOST_NUMBERED = 20  # categories, beside one that says that nothing was detected
VALUE_LABELS = "value_labels"  # where a frame's `attrs` keep {column: {code: label}}, from Stata or SPSS


class Labelled(str):
    """A category from a file with value labels. It reads as its label, and answers to its code as well."""

    code: object


def as_names(names: object) -> list[Hashable]:
    """One name, several or none, as a list."""
    if isinstance(names, set | frozenset):
        return sorted(names, key=str)
    if isinstance(names, Iterable) and types.is_list_like(names):
        return list(names)
    return [] if names is None else [names]


def is_frame(table: object) -> bool:
    polars = sys.modules.get("polars")
    return isinstance(table, (pd.DataFrame, polars.DataFrame, polars.LazyFrame) if polars else pd.DataFrame)


def as_pandas(frame: Table) -> pd.DataFrame:
    """A pandas or Polars frame, or a mapping of columns, as a pandas frame."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if isinstance(frame, Mapping):
        try:
            return pd.DataFrame(frame)
        except ValueError as error:
            raise DataError(f"The columns do not form a table: {error}.") from None
    if not is_frame(frame):
        raise DataError(
            f"Expected a pandas or Polars frame, not {type(frame).__name__}. "
            "For plain arrays, use MatchedData.from_arrays."
        )
    return with_sorted_categories(frame.lazy().collect().to_arrow().to_pandas(integer_object_nulls=True))


def with_sorted_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """Polars and Arrow list categories as they meet them, which would let row order choose the reference."""
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
            frame[name] = column.cat.reorder_categories(sorted(column.cat.categories))
    return frame


def require_columns(frame: pd.DataFrame, names: Sequence[Hashable]) -> None:
    if not types.is_hashable(tuple(names)):
        raise DataError("Give columns by name, not by their values. For arrays, use MatchedData.from_arrays.")
    header = set(frame.columns.to_list())
    if unknown := [name for name in names if name not in header and name not in frame.columns]:
        raise DataError(f"There is no column {listed(unknown)}. {suggestion(unknown[0], frame.columns)}")
    if len(header) < frame.shape[1] and (
        twice := [name for name in repeated(frame.columns) if name in names]
    ):
        raise DataError(f"More than one column is named {listed(twice)}. Rename or remove the extra ones.")


def is_numeric(column: pd.Series) -> bool:
    return types.is_numeric_dtype(column.dtype) and not types.is_complex_dtype(column.dtype)


def is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _places(frame: pd.DataFrame) -> dict[Hashable, int]:
    """Of all the columns that hold NumPy's numbers, with no value labels."""
    labelled, header = frame.attrs.get(VALUE_LABELS, ()), frame.columns.to_list()
    plain = enumerate(map(is_plain, frame.dtypes.to_list()))
    return {header[at]: at for at, numeric in plain if numeric and header[at] not in labelled}


def plain_numbers(frame: pd.DataFrame, names: Iterable[Hashable]) -> set[Hashable]:
    return _places(frame).keys() & names


def number_block(frame: pd.DataFrame, names: Iterable[Hashable]) -> tuple[list[Hashable], np.ndarray]:
    """Those of the columns that are `plain_numbers`, and a copy of them with a row for each."""
    places = _places(frame)
    found = [name for name in names if name in places]
    wanted = np.array([places[name] for name in found], int)
    if len(places) == frame.shape[1] < 2 * len(found):  # choosing is much quicker in NumPy than in pandas
        return found, frame.to_numpy(float).T[wanted]
    return found, frame.take(wanted, axis=1).to_numpy(float, copy=True).T


def _text(value: str) -> str:
    """Fixed-width exports pad with NUL, and an accent may be typed as one character or two."""
    return unicodedata.normalize("NFC", value.strip("\0").strip())


def tidy(column: pd.Series) -> pd.Series:
    """Text without surrounding spaces, and blank text as missing."""
    if is_numeric(column) or types.is_datetime64_any_dtype(column.dtype):
        return column
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"Column {column.name!r} must hold one value in each row: {error}.") from None
    values = [(_text(value) or None) if isinstance(value, str) else value for value in distinct.to_list()]
    return pd.Series(np.fromiter([*values, None], object)[codes], column.index, object, column.name)


def numbers(column: pd.Series, way_out: str = "") -> np.ndarray:
    """A column as finite float64, with NaN where it is missing."""
    if is_numeric(column):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        column = tidy(column)
        parsed = pd.to_numeric(column.astype(object), errors="coerce")
        wrong = column.notna() if types.is_complex_dtype(parsed.dtype) else parsed.isna() & column.notna()
        if wrong.any():
            texts = column[wrong].astype(str)
            advice = f"Correct such values, or leave them empty if they are unknown.{way_out}"
            if texts.str.fullmatch(LOOKS_LIKE_A_NUMBER).all():
                advice = "Write numbers with a decimal point and no thousands separators."
            elif texts.str.fullmatch(UNDER_A_LIMIT).any():
                advice = "For values under a detection limit, use rrjax.impute (rrjax fit --impute 20)."
                advice += " Treating them as missing would drop the least exposed people."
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


def value_labels(column: pd.Series) -> Mapping[object, str]:
    return column.attrs.get(VALUE_LABELS, {}).get(column.name, {})


def declares_categories(column: pd.Series) -> bool:
    """Whether a column is of a categorical type, or has a value label for every value in it."""
    if labels := value_labels(column):
        return bool(column.dropna().isin(list(labels)).all())
    return isinstance(column.dtype, pd.CategoricalDtype)


def holds_categories(column: pd.Series) -> bool:
    """Whether a column is plainly words. A number among them suggests a numeric column with a slip in it."""
    if declares_categories(column):
        return True
    if is_numeric(column):
        return False
    values = pd.Series(tidy(column).dropna().unique())
    return types.infer_dtype(values) == "string" and not values.str.fullmatch(LOOKS_LIKE_A_NUMBER).any()


def label(value: object) -> str:
    """A category or a case label as text, so that 2, 2.0 and "2" are one value."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return _text(str(value))


def levels_of(column: pd.Series, values: Iterable[object]) -> list[str]:
    """Each value as text: its value label if it has one, with its code if another value has that label."""
    labels = value_labels(column)
    shared, levels = repeated(labels.values()), []
    for value in values:
        level = label(labels.get(value, value))
        if labels:
            level = Labelled(f"{level} ({label(value)})" if labels.get(value) in shared else level)
            level.code = value
        levels.append(level)
    return levels


def spellings(level: str) -> set[str]:
    """The names that a level answers to."""
    return {level, label(level.code)} if isinstance(level, Labelled) else {level}


def find_level(wanted: object, levels: Iterable[str]) -> str | None:
    """The level that the user means by a label or a code, if there is one."""
    found = [level for level in levels if label(wanted) in spellings(level)]
    if len(found) > 1:
        raise DataError(f"{wanted!r} is the label of one value and the code of another. Relabel the file.")
    return found[0] if found else None


def categories(column: pd.Series) -> pd.Categorical:
    """A column as text categories, in their declared order or else sorted."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, values = pd.factorize(tidy(column), sort=True)
    labels = levels_of(column, values)
    levels = pd.Index([level for level in dict.fromkeys(labels) if level], dtype=object)
    _check_not_measurements(column.name, levels)
    stems = {level: level.casefold().removesuffix(".") for level in levels}
    if clashes := set(repeated(stems.values())):
        raise DataError(
            f"Column {column.name!r} has categories that differ only in letter case or a full stop: "
            f"{listed(level for level in levels if stems[level] in clashes)}. Spell each in one way."
        )
    return pd.Categorical.from_codes(np.append(levels.get_indexer(labels), -1)[codes], levels)


def _check_not_measurements(name: Hashable, levels: pd.Index) -> None:
    many = len(levels) > MOST_NUMBERED and levels.str.fullmatch(LOOKS_LIKE_A_NUMBER).sum() > MOST_NUMBERED
    if many and len(under := levels[levels.str.fullmatch(UNDER_A_LIMIT)]):
        raise DataError(
            f"Column {name!r} is taken for categories, but holds measurements and {listed(under, 4)}. "
            "Convert it to text, and use rrjax.impute (rrjax fit --impute 20)."
        )


def with_levels(name: Hashable, values: pd.Categorical, known: Sequence[str]) -> pd.Categorical:
    """The same values, with the categories that the model knows."""
    ordered = values.set_categories(pd.Index(known, dtype=object))
    if (new := ordered.isna() & ~values.isna()).any():
        unknown = listed(values[new].unique())
        raise DataError(f"Column {name!r} has {unknown}, but the model knows only {listed(known)}.")
    return ordered


def identifiers(frame: pd.DataFrame, names: Sequence[Hashable]) -> tuple[np.ndarray, pd.Index]:
    """A code for each row (-1 where any part of its id is missing), and the id for each code."""
    given = (tidy(frame[name]) for name in names)
    parts = [pd.factorize(each.to_numpy() if is_plain(each.dtype) else each) for each in given]
    for name, (_, ids) in zip(names, parts, strict=True):
        if ids.dtype.kind == "f" and np.abs(np.asarray(ids, float)).max(initial=0) > 2**53:
            raise DataError(
                f"The ids in column {name!r} are too long for floating-point numbers, so different ones may "
                "have become equal. Read or store them as text or as integers."
            )
    if len(parts) == 1:
        return parts[0][0], pd.Index(parts[0][1], name=names[0], tupleize_cols=False)
    stacked = np.column_stack([codes for codes, _ in parts])
    known = (stacked >= 0).all(axis=1)
    distinct, inverse = np.unique(stacked[known], axis=0, return_inverse=True)
    codes = np.full(len(frame), -1)
    codes[known] = inverse.ravel()
    levels = [values[column] for (_, values), column in zip(parts, distinct.T, strict=True)]
    return codes, pd.MultiIndex.from_arrays(levels, names=names)
