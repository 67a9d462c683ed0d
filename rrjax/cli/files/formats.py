"""A file of each format as a frame. A header is the row that holds most of the expected column names."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import string
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.data.columns import VALUE_LABELS, label, with_sorted_categories

# pandas would also take "None" for missing, which is a common category. Stata and SAS write ".a" to ".z".
MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "#NULL!", "."]
MISSING += [f".{letter}" for letter in string.ascii_letters]
SEPARATORS = ",;\t| "
HEADER_WITHIN = 50


class Wanted(NamedTuple):
    """The columns that will be used, as the user spells them."""

    names: Sequence[str]
    ids: Sequence[str] = ()  # of those; they are kept as text, since 1.1 and 1.10 are different ids
    others_too: bool = False
    if_present: Sequence[str] = ()  # names that mean a column only if the file has one spelled just so
    row_names: str = ""  # the name for a first column that has none. Without one it is dropped.

    def uses(self, name: str) -> bool:
        return self.others_too or name in self.names or name in self.if_present


def key(name: object) -> str:
    """What is left of a name when letter case and spaces around it are ignored."""
    return label(name).casefold()


def _matches(cells: Iterable[object], wanted: Wanted) -> int:
    return len(set(map(key, cells)) & set(map(key, wanted.names)))


def _no_header(path: Path, wanted: Wanted, first: str) -> DataError:
    return DataError(
        f"Found no header in {path.name!r}: none of its first {HEADER_WITHIN} rows names any of the columns "
        f"{listed(wanted.names, 4)}. It begins {first[:120]!r}."
    )


def _first_records(lines: io.StringIO, separator: str) -> list[list[str]]:
    """Counted as pandas counts the rows that it skips: a quoted cell may hold a line break."""
    records: list[list[str]] = []
    lines.seek(0)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # under the wrong separator, a long row is one huge cell
        records.extend(itertools.islice(reader, HEADER_WITHIN + 2))
    return records


def read_text(path: Path, wanted: Wanted, encoding: str | None, as_text: bool = False) -> pd.DataFrame:
    """Rows are labelled by their numbers, as a spreadsheet shows them."""
    text = path.read_text(encoding=encoding or "utf-8").removeprefix("\ufeff")
    lines = io.StringIO(text)
    records = {separator: _first_records(lines, separator) for separator in SEPARATORS}

    def cells(number: int, separator: str) -> list[str]:
        return records[separator][number] if number < len(records[separator]) else []

    # A title may name the columns too, and is then most often split by spaces, which come last.
    places = itertools.product(SEPARATORS, range(HEADER_WITHIN + 1))
    separator, number = max(places, key=lambda place: _matches(cells(place[1], place[0]), wanted))
    header, first = cells(number, separator), cells(number + 1, separator)
    if not _matches(header, wanted):
        raise _no_header(path, wanted, text.partition("\n")[0])
    # R's write.table gives no heading to its row names.
    if len(first) == len(header) + 1 and first[-1] and (separator != "," or f'\n"{first[0]}",' in text):
        header.insert(0, "")
    header[0] = header[0] if label(header[0]) else wanted.row_names
    ids = set(map(key, wanted.ids))
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # a row longer than the header
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            skiprows=number + 1,
            names=range(len(header)),
            index_col=False,
            dtype={place: str for place, name in enumerate(header) if as_text or key(name) in ids},
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    return frame.set_axis(header, axis=1).set_axis(frame.index + number + 2)


def read_excel(path: Path, wanted: Wanted, chosen: str | None) -> pd.DataFrame:
    """Rows are labelled by their numbers in the sheet. A cell that is merged downward fills all its rows."""
    old = path.suffix.lower() == ".xls"
    with pd.ExcelFile(path, engine_kwargs={"formatting_info": True} if old else {"read_only": False}) as file:
        sheets = pd.read_excel(
            file,
            None if chosen is None else [chosen],
            header=None,
            dtype=object,
            na_values=MISSING,
            keep_default_na=False,
        )
        matches = {
            name: [_matches(row, wanted) for row in sheet.head(HEADER_WITHIN).to_numpy()]
            for name, sheet in sheets.items()
        }
        most = max(max(counts, default=0) for counts in matches.values())
        if most == 0:
            first = next(iter(sheets.values())).head(1).to_numpy().ravel()
            raise _no_header(path, wanted, ",".join(map(str, first)))
        name, *others = [name for name, counts in matches.items() if most in counts]
        if others:
            raise DataError(
                f"The sheets {listed([name, *others])} of {path.name!r} all have these columns. "
                "Choose with --sheet."
            )
        if old:
            merged = [(top, end, left) for top, end, left, _ in file.book.sheet_by_name(name).merged_cells]
        else:
            merged = [
                (each.min_row - 1, each.max_row, each.min_col - 1) for each in file.book[name].merged_cells
            ]
    cells = sheets[name].to_numpy(object, copy=True)
    for top, end, left in merged:
        cells[top:end, left : left + 1] = cells[top : top + 1, left : left + 1]
    counts = [_matches(row, wanted) for row in cells[:HEADER_WITHIN]]
    row = counts.index(max(counts))
    header = ["" if pd.isna(cell) else label(cell) for cell in cells[row]]
    header[0] = header[0] or wanted.row_names
    frame = pd.DataFrame(cells[row + 1 :], range(row + 2, len(cells) + 1), header, object)
    for place, heading in enumerate(header):
        if key(heading) in map(key, wanted.ids):
            frame.isetitem(place, frame.iloc[:, place].map(_excel_id, na_action="ignore"))
    return frame.infer_objects()


def _excel_id(cell: object) -> str:
    """An id typed as a number in one row and as text in another is one id. Excel keeps only 15 digits."""
    return f"{cell:.14E}" if isinstance(cell, int | float) and abs(cell) >= 1e15 else label(cell)


def read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    table = parquet.read_table(path)
    frame = table.to_pandas(integer_object_nulls=True)  # as floats, long ids would lose digits
    frame = frame.reset_index() if any(frame.index.names) else frame.reset_index(drop=True)
    # Only pandas and R store categories in an order that someone chose.
    return frame if {b"pandas", b"r"} & set(table.schema.metadata or ()) else with_sorted_categories(frame)


def read_labelled(path: Path, reader: str, encoding: str | None) -> pd.DataFrame:
    """A SAS, Stata or SPSS file. Values are its codes, with their labels in the frame's `attrs`."""
    import pyreadstat

    frame, about = getattr(pyreadstat, reader)(str(path), encoding=encoding, disable_datetime_conversion=True)
    frame.attrs[VALUE_LABELS] = about.variable_value_labels
    return frame.set_axis(frame.index + 1)
