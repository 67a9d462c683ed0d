"""A user's file as a frame. The header is the first row that holds a column name we were told to expect."""

from __future__ import annotations

import csv
import io
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from rrjax.core.text import listed
from rrjax.errors import DataError, RrjaxError, SettingsError

# pandas would also take "None" for missing, which is a common category.
MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "."]
SEPARATORS = ",;\t| "
HEADER_WITHIN = 50
TEXT, EXCEL, SAS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".xls"), (".sas7bdat", ".xpt")
SUFFIXES = (*TEXT, *EXCEL, ".parquet", ".dta", *SAS)
XPORT_ZERO = 2.0**-260  # what pandas reads for a zero in a SAS transport file
DECIMAL_COMMA = r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?"
GROUPED_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


class Layout(NamedTuple):
    """What is known about a file before it is read."""

    anchors: Sequence[str]  # names by which the header is known
    names: Sequence[str] | None = None  # the columns that will be used, if not all
    ids: Sequence[str] = ()  # kept as text, since 1.1 and 1.10 are different ids
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    sheet: str | None = None


def read_table(path: Path, layout: Layout) -> pd.DataFrame:
    """The file's rows, labelled by their line numbers in text files and spreadsheets."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise DataError(
            f"Cannot tell the format of {path.name!r}. Its name must end in {', '.join(SUFFIXES)}."
        )
    if layout.sheet is not None and suffix not in EXCEL:
        raise SettingsError(f"--sheet applies to Excel files, and {path.name!r} is not one.")
    try:
        frame = _read(path, suffix, layout)
    except RrjaxError:
        raise
    except UnicodeError as error:
        raise DataError(
            f"{path.name!r} is not {layout.encoding.removesuffix('-sig')} text ({error}). Save it as UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except Exception as error:  # each format's library has errors of its own for a damaged file
        raise DataError(f"Cannot read {path.name!r} as a {suffix} file: {str(error).strip()}") from None
    frame.columns = _spelled(frame.columns, layout.names or layout.anchors)
    frame = frame.dropna(how="all")
    used = [
        name not in layout.ids and (layout.names is None or name in layout.names) for name in frame.columns
    ]
    return _with_decimal_points(
        frame, [index for index, is_used in enumerate(used) if is_used], layout.decimal
    )


def _read(path: Path, suffix: str, layout: Layout) -> pd.DataFrame:
    if suffix in TEXT:
        return _read_text(path, layout)
    if suffix in EXCEL:
        return _read_excel(path, layout)
    if suffix == ".parquet":
        frame = pd.read_parquet(path)
        return frame.reset_index() if any(frame.index.names) else frame
    if suffix in SAS:
        return pd.read_sas(path, encoding=layout.encoding).replace(XPORT_ZERO, 0.0)
    frame = pd.read_stata(path)
    # A number with a label or two, such as 99 for "refused", is not a set of categories.
    labelled = frame.select_dtypes("category")
    return frame.astype(
        {name: object for name in labelled if labelled[name].cat.categories.inferred_type != "string"}
    )


def _key(name: Any) -> str:
    return str(name).strip().casefold()


def _spelled(header: Iterable[Any], names: Sequence[str]) -> list[str]:
    """The header, with a name that differs from a wanted one only in letter case spelled as it is wanted."""
    cells = [str(cell).strip() for cell in header]
    absent = {_key(name): name for name in names if name not in cells}
    return [cell if cell in names else absent.get(_key(cell), cell) for cell in cells]


def _matches(cells: Iterable[Any], layout: Layout) -> int:
    return len(
        {_key(cell) for cell in cells} & {_key(name) for name in [*layout.anchors, *(layout.names or ())]}
    )


def _no_header(path: Path, layout: Layout, first: str) -> DataError:
    return DataError(
        f"Found no header in {path.name!r}: none of its first {HEADER_WITHIN} rows names the column "
        f"{listed(layout.anchors)}. It begins {first[:120]!r}."
    )


def _read_text(path: Path, layout: Layout) -> pd.DataFrame:
    lines = path.read_text(encoding=layout.encoding).split("\n", HEADER_WITHIN)
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for separator in SEPARATORS
        for number, line in enumerate(lines[:HEADER_WITHIN])
    ]
    number, separator, header = max(candidates, key=lambda candidate: _matches(candidate[2], layout))
    if not _matches(header, layout):
        raise _no_header(path, layout, lines[0])
    ids = {_key(name) for name in layout.ids}
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # a row longer than the header
        frame = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=separator,
            skiprows=number + 1,
            names=range(len(header)),
            index_col=False,
            dtype={index: str for index, name in enumerate(header) if _key(name) in ids},
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    return frame.set_axis(header, axis=1).set_axis(frame.index + number + 2)


def _read_excel(path: Path, layout: Layout) -> pd.DataFrame:
    chosen = None if layout.sheet is None else [layout.sheet]
    sheets = pd.read_excel(path, chosen, header=None, dtype=object, na_values=MISSING, keep_default_na=False)
    matches = {
        name: [_matches(row, layout) for row in sheet.head(HEADER_WITHIN).to_numpy()]
        for name, sheet in sheets.items()
    }
    most = max(max(counts, default=0) for counts in matches.values())
    if most == 0:
        raise _no_header(
            path, layout, ",".join(map(str, next(iter(sheets.values())).head(1).to_numpy().ravel()))
        )
    found = [name for name, counts in matches.items() if most in counts]
    if len(found) > 1:
        raise DataError(
            f"The sheets {listed(found)} of {path.name!r} all have these columns. Choose with --sheet."
        )
    sheet, row = sheets[found[0]], matches[found[0]].index(most)
    frame = sheet.iloc[row + 1 :].infer_objects()
    return frame.set_axis(sheet.iloc[row].fillna(""), axis=1).set_axis(frame.index + 1)


def _with_decimal_points(frame: pd.DataFrame, positions: Sequence[int], decimal: str | None) -> pd.DataFrame:
    """Turn decimal commas into points, unless the commas could mean something else."""
    if decimal not in (None, ".", ","):
        raise SettingsError(f"--decimal must be '.' or ',', not {decimal!r}.")
    worded = [index for index in positions if frame.dtypes.iloc[index] in (object, "str", "string")]
    texts = {index: frame.iloc[:, index].astype(str).str.strip() for index in worded}
    commas = {index: text[text.str.fullmatch(DECIMAL_COMMA, na=False)] for index, text in texts.items()}
    commas = {index: values for index, values in commas.items() if len(values)}
    if not commas or decimal == ".":
        return frame

    index, values = next(iter(commas.items()))
    example = f"Column {frame.columns[index]!r} has {values.iloc[0]!r} in row {values.index[0]}"
    if decimal is None and all(values.str.fullmatch(GROUPED_THOUSANDS).all() for values in commas.values()):
        raise DataError(
            f"{example}, where the comma may mark decimals or thousands. For decimals pass --decimal , and "
            "otherwise save the file without thousands separators."
        )
    for index in positions:
        if (
            fractions := pd.to_numeric(frame.iloc[:, index].astype(object), errors="coerce").astype(float) % 1
            > 0
        ).any():
            raise DataError(
                f"{example}, but column {frame.columns[index]!r} has a decimal point in row "
                f"{fractions.idxmax()}. Save the file with one decimal mark and no thousands separators."
            )
    for index, values in commas.items():
        column = frame.iloc[:, index].astype(object)
        column[values.index] = values.str.replace(",", ".")
        frame.isetitem(index, column)
    return frame
