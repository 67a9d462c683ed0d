"""The completed frames, with an account of what was imputed."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from rrjax.matched.analyses.imputing.filling import Filled
from rrjax.matched.analyses.imputing.variables import Categories, Numbers, Variable
from rrjax.matched.data.columns import is_numeric
from rrjax.matched.data.kinds.base import IMPUTED, ONE_COPY
from rrjax.matched.data.kinds.words import Kind

Column: TypeAlias = "np.ndarray | pd.Series"


class Copies(list[pd.DataFrame]):
    """A list of completed frames. Build the data from each, and pass the list of them to `fit`.

    Attributes:
        imputed: A row for each column that had gaps: how many values were `missing` and `censored`, and
            whether its `model` was "normal", "lognormal" or "categories".
        spacing: The sampler's sweeps between two copies.
    """

    def __init__(self, frames: Iterable[pd.DataFrame], imputed: pd.DataFrame, spacing: int) -> None:
        super().__init__(frames)
        self.imputed, self.spacing = imputed, spacing

    def __repr__(self) -> str:
        return f"{len(self)} completed copies. {_note(self.imputed)}"


def completed(
    frame: pd.DataFrame,
    variables: Sequence[Variable],
    rows: np.ndarray,
    filled: Iterable[Filled],
    kind: Kind,
    spacing: int,
) -> Copies:
    """`filled` has the values of these `rows` of the frame."""
    # Text that holds numbers becomes numbers, and a value under its limit never passes for a measured one.
    changed = [each for each in variables if isinstance(each, Numbers) and not is_numeric(frame[each.name])]
    base = _with_columns(frame, {each.name: each.values for each in changed})
    unknown = [each for each in variables if each.gaps[rows].any()]
    frames = [
        _with_columns(
            base, {each.name: _column(frame[each.name], each, rows, values[each.name]) for each in unknown}
        )
        for values in filled
    ]
    account = [_account(each.take(rows)) for each in unknown]
    names = pd.Index([each.name for each in unknown], name="column", tupleize_cols=False)
    table = pd.DataFrame(account, names, ["missing", "censored", "model"])
    if unknown:
        content = pd.util.hash_pandas_object(frames[0][list(names)], index=False).to_numpy()
        digest, note = hashlib.sha256(content).hexdigest()[:16], _note(table, kind)
        for number, copy in enumerate(frames):
            copy.attrs[IMPUTED] = [digest, number, list(map(str, names)), note, ONE_COPY]
    return Copies(frames, table, spacing)


def _with_columns(frame: pd.DataFrame, columns: Mapping[Hashable, Column]) -> pd.DataFrame:
    copy = frame.copy()
    for name, values in columns.items():
        copy[name] = values
    return copy


def _column(given: pd.Series, variable: Variable, rows: np.ndarray, values: np.ndarray) -> Column:
    if isinstance(variable, Numbers):
        column = variable.values.copy()
        column[rows] = values
        return column
    # A gap gets the very cell of someone in that category, so the column keeps its type and its spelling.
    known, gaps = variable.take(rows).values, variable.gaps[rows]
    example = rows[np.unique(known, return_index=True)[1]]
    source = np.arange(len(given))
    source[rows[gaps]] = example[values[gaps].astype(int)]
    return given.take(source).set_axis(given.index)


def _account(variable: Variable) -> tuple[int, int, str]:
    gaps = int(variable.gaps.sum())
    if isinstance(variable, Categories):
        return gaps, 0, "categories"
    censored = int(np.isfinite(variable.limit).sum())
    return gaps - censored, censored, "lognormal" if variable.log else "normal"


def _note(imputed: pd.DataFrame, kind: Kind | None = None) -> str:
    parts = []
    for name, missing, censored, model in imputed.itertuples():
        counts = {"under a limit": censored, "missing": missing}
        gaps = ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
        parts.append(f"{name} ({gaps}; {model})")
    design = f" as {kind.name} data" if kind else ""
    return f"Imputed{design}: {', '.join(parts)}." if parts else "Nothing was missing or under a limit."
