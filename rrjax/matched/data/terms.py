"""From the user's columns to the model's terms, in a way that can be repeated on new rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from rrjax.core.text import listed, suggestion
from rrjax.errors import DataError
from rrjax.matched.data import columns

MAX_CATEGORIES = 200

Values = dict[Any, Any]  # each column's checked values: float64, or a pandas Categorical


class Terms(Protocol):
    """What was learnt about the columns from the analysed rows."""

    @property
    def exposures(self) -> Sequence[str]: ...

    @property
    def confounders(self) -> Sequence[str]: ...

    @property
    def members(self) -> Mapping[str, Sequence[str]]:
        """The terms that stand for each exposure column. Categories have one for each level but the first."""

    @property
    def levels(self) -> Mapping[Any, Sequence[str] | None]:
        """Every column that is read, with its categories (the reference first) or None for numbers."""

    @property
    def references(self) -> Mapping[Any, str]:
        """The reference level of each categorical column."""

    def evaluate(self, values: Values) -> tuple[np.ndarray, np.ndarray | None]:
        """The matrix of terms and the offset, for rows with no missing value."""


def read_values(frame: pd.DataFrame, names: Sequence[Any], categorical: Sequence[Any]) -> Values:
    values: Values = {}
    for name in names:
        way_out = (
            f" If they are categories, name the reference level: reference={{{name!r}: LEVEL}} "
            f"(--reference {name}=LEVEL on the command line)."
        )
        column = frame[name]
        values[name] = columns.categories(column) if name in categorical else columns.numbers(column, way_out)
    return values


def find_levels(values: Values, reference: Mapping[Any, Any]) -> dict[Any, list[str] | None]:
    """The categories that occur in each column, with the reference first."""
    if unknown := [name for name in reference if name not in values]:
        raise DataError(f"A reference level is given for {listed(unknown)}, which is not in the model.")
    return {
        name: _levels(name, column, reference.get(name)) if isinstance(column, pd.Categorical) else None
        for name, column in values.items()
    }


def _levels(name: Any, column: pd.Categorical, reference: Any) -> list[str]:
    levels = list(column.remove_unused_categories().categories)
    if len(levels) > MAX_CATEGORIES:
        raise DataError(
            f"Column {name!r} has {len(levels):,} categories ({listed(levels, 3)}); the limit is "
            f"{MAX_CATEGORIES}. Merge them, or convert the column to numbers."
        )
    if len(levels) == 1:
        raise DataError(
            f"Column {name!r} does not vary within sets: it is always {levels[0]!r}. Leave it out."
        )
    first = levels[0] if reference is None else columns.label(reference)
    if first not in levels:
        raise DataError(
            f"The reference level {reference!r} is in no analysed row of column {name!r}. "
            + suggestion(first, levels)
        )
    return [first, *(level for level in levels if level != first)]


def with_levels(values: Values, levels: Mapping[Any, Sequence[str] | None]) -> Values:
    """The same values, with each column's categories in the model's order."""
    ordered = dict(values)
    for name, known in levels.items():
        if known is not None:
            if new := [level for level in values[name].dropna().unique() if level not in known]:
                raise DataError(
                    f"Column {name!r} has {listed(new)}, but the model knows only {listed(known)}."
                )
            ordered[name] = values[name].set_categories(known)
    return ordered


@dataclass(frozen=True)
class ColumnTerms:
    """A term for each numeric column, and an indicator for each category but the reference."""

    exposure_columns: Sequence[Any]
    confounder_columns: Sequence[Any]
    offset: Any
    levels: Mapping[Any, Sequence[str] | None]

    def _names(self, column: Any) -> list[str]:
        levels = self.levels[column]
        return [str(column)] if levels is None else [f"{column}[{level}]" for level in levels[1:]]

    @property
    def references(self) -> dict[Any, str]:
        return {name: levels[0] for name, levels in self.levels.items() if levels}

    @property
    def members(self) -> dict[str, list[str]]:
        return {str(column): self._names(column) for column in self.exposure_columns}

    @property
    def exposures(self) -> list[str]:
        return [name for column in self.exposure_columns for name in self._names(column)]

    @property
    def confounders(self) -> list[str]:
        return [name for column in self.confounder_columns for name in self._names(column)]

    def evaluate(self, values: Values) -> tuple[np.ndarray, np.ndarray | None]:
        values, parts = with_levels(values, self.levels), []
        for name in [*self.exposure_columns, *self.confounder_columns]:
            levels = self.levels[name]
            parts.append(values[name] if levels is None else np.eye(len(levels))[values[name].codes, 1:])
        return np.column_stack(parts), None if self.offset is None else values[self.offset]
