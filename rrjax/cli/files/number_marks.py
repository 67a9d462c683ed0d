"""Numbers that a file writes with decimal commas or thousands separators."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from rrjax.errors import DataError

SPACERS = " '\u2019\u00a0\u202f"
UNDER = "(?:(?:<=?|\u2264) ?)"  # before a detection limit
OTHER = {".": ",", ",": "."}


def _number(mark: str) -> str:
    """The pattern of a number that has this decimal mark."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{OTHER[mark]}{SPACERS}]\d{{3}})+"
    return rf"{UNDER}?[-+]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"


def text_cells(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "O":
        return pd.Series([], dtype="string")
    return column[[isinstance(cell, str) for cell in column]].astype("string").str.strip()


def has_marks(cells: pd.Series) -> bool:
    """Whether some cell is a number, but not in the plain form."""
    marked = cells[cells.str.contains(rf"[,{SPACERS}]|\..*\.")]
    return bool(marked.str.fullmatch(f"{_number('.')}|{_number(',')}").any())


def decimal_mark(texts: Mapping[str, pd.Series], stated: str | None) -> str:
    """The one mark that fits every number in these columns. `1,250` fits both, and `0,25` only the comma."""
    proof: dict[str, str] = {} if stated is None else {stated: f"--decimal is {stated!r}"}
    doubt = None
    for name, cells in texts.items():
        fits = {mark: cells.str.fullmatch(_number(mark)) for mark in OTHER}
        for mark, other in OTHER.items():
            if len(only := cells[fits[mark] & ~fits[other]]):
                proof.setdefault(mark, _example(name, only))
        either = cells[fits["."] & fits[","]]
        commas, points = (either[either.str.contains(mark, regex=False)] for mark in ",.")
        if len(commas):
            doubt = _example(name, commas)
            if len(points) and stated is None:  # more likely a slip than values a thousand times apart
                proof |= {",": doubt, ".": _example(name, points)}
    if len(proof) == 2:
        raise DataError(f"The decimal marks disagree: {proof[',']}, but {proof['.']}. Use one decimal mark.")
    if doubt and not proof:
        raise DataError(
            f"The comma may mark decimals or thousands where {doubt}. For decimals pass --decimal , and for "
            "thousands --decimal ."
        )
    return next(iter(proof), ".")


def _example(name: str, cells: pd.Series) -> str:
    return f"column {name!r} has {cells.iloc[0]!r} in row {cells.index[0]}"


def in_plain_form(column: pd.Series, cells: pd.Series, mark: str) -> pd.Series:
    """The column, with those of its text cells that are numbers read as such."""
    written = cells[cells.str.fullmatch(_number(mark))]
    if not written.str.contains(f"[.,{SPACERS}]").any():
        return column
    plain = written.str.replace(f"[{OTHER[mark]}{SPACERS}]", "", regex=True).str.replace(",", ".")
    column = column.astype(object)
    under = plain.str.match(UNDER)
    column.loc[plain.index[under]] = plain[under].astype(object)
    column.loc[plain.index[~under]] = plain[~under].astype(float)
    return column.infer_objects()
