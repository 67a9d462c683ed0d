"""From the user's columns to the model's matrix, in a way that can be repeated on new rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from rrjax.core.text import listed, repeated, suggestion
from rrjax.errors import DataError
from rrjax.matched.data import columns

MAX_CATEGORIES = 200
MAX_TERMS = 5_000
MAX_CELLS = 50_000_000  # rows times terms, unless the table itself is about that large

Variable: TypeAlias = np.ndarray | pd.Categorical  # numbers, a basis such as a spline's, or categories
Values = dict[Hashable, Variable]
Term = tuple[Hashable, ...]  # the variables that are multiplied together
Contrasts = Callable[[list[str]], tuple[np.ndarray, list[str]]]  # levels -> a row for each, and suffixes


def check_size(rows: int, terms: int, source_columns: int = 0) -> None:
    """Refuse a matrix before it is made."""
    way_out = "Use fewer categories, interactions or degrees of freedom."
    if terms > MAX_TERMS:
        raise DataError(f"The model has {terms:,} terms or more; the limit is {MAX_TERMS:,}. {way_out}")
    if rows * terms > MAX_CELLS and terms > 4 * source_columns:
        raise DataError(
            f"The model expands to {terms:,} terms or more on {rows:,} rows; the limit is {MAX_CELLS:,} "
            f"values. {way_out}"
        )


@dataclass
class Model:
    """The terms that the user asked for. Here each is one column; a formula's may be more."""

    exposures: list[Term]
    confounders: list[Term]
    offsets: list[Hashable]
    categorical: dict[Hashable, bool]  # every column that is read, and whether it holds categories
    reference: Mapping[Hashable, object]  # by variable
    optional: list[Term] = field(default_factory=list)  # terms that the user did not name one by one
    contrasts: dict[Hashable, Contrasts] = field(default_factory=dict)  # where not against a reference
    seen_levels: dict[Hashable, list[str]] = field(default_factory=dict)  # in the first table that was read

    contrast_suffix: ClassVar[str] = "[{}]"

    def read(self, frame: pd.DataFrame) -> Values:
        """A copy of each column that the model uses, as numbers or categories."""
        # One call for all the plain numbers is many times quicker than a call for each column.
        numeric = [name for name, words in self.categorical.items() if not words]
        plain, block = columns.number_block(frame, numeric)
        values: Values = dict.fromkeys(self.categorical) | dict(zip(plain, block, strict=True))
        infinite = np.isinf(block).any()
        for name, categorical in self.categorical.items():
            if categorical:
                found = columns.categories(frame[name])
                known = self.seen_levels.setdefault(name, list(found.categories))
                values[name] = columns.with_levels(name, found, known)
            elif values[name] is None or (infinite and np.isinf(values[name]).any()):
                way_out = (
                    f" If they are categories, name the reference level: reference={{{name!r}: LEVEL}} "
                    f"(--reference {name}=LEVEL on the command line)."
                )
                values[name] = columns.numbers(frame[name], way_out).copy()
        return values

    def compute(self, table: Values, rows: int) -> tuple[Values, dict[Hashable, np.ndarray]]:
        """Each variable's values, and the rows that lack one, by the column to blame."""
        return table, {
            name: np.isnan(column) if isinstance(column, np.ndarray) else column.isna()
            for name, column in table.items()
        }

    def sources(self, term: Term) -> set[Hashable]:
        """The columns from which a term is made."""
        return set(term)


def column_model(
    frame: pd.DataFrame,
    case: Hashable,
    exposures: list[Hashable],
    confounders: list[Hashable],
    offset: Hashable,
    reference: Mapping[str, object],
) -> Model:
    """A term for each column. Words count as categories in a confounder, and as a mistake in an exposure."""
    offsets = [] if offset is None else [offset]
    columns.require_columns(frame, [case, *exposures, *confounders, *offsets])
    if twice := repeated([case, *exposures, *confounders]):
        raise DataError(f"Column {listed(twice)} is named more than once as outcome, exposure or confounder.")
    plain = columns.plain_numbers(frame, [*exposures, *confounders])
    categorical = {
        name: name in reference or (name not in plain and is_categorical(frame[name]))
        for side, is_categorical in [
            (exposures, columns.declares_categories),
            (confounders, columns.holds_categories),
        ]
        for name in side
    }
    categorical |= dict.fromkeys(offsets, False)
    terms: list[Term] = [(name,) for name in [*exposures, *confounders]]
    return Model(
        terms[: len(exposures)], terms[len(exposures) :], offsets, categorical, dict(reference.items())
    )


class _Coding(NamedTuple):
    """How one variable enters one term."""

    variable: Hashable
    by_level: np.ndarray | None  # a row for each level, or None for numbers
    suffixes: list[str]


class Terms:
    """A model's columns, with the levels that occur in the analysed rows.

    Attributes:
        names: The name of each column, exposures first.
        spans: The columns of each term.
        levels: The categories of each categorical variable, the reference first.
    """

    def __init__(self, model: Model, values: Values, rows: int) -> None:
        self.model = model
        if unknown := [name for name in model.reference if name not in values]:
            raise DataError(f"A reference level is given for {listed(unknown)}, which is not in the model.")
        self.levels = {
            name: _levels(name, column, model.reference.get(name))
            for name, column in values.items()
            if isinstance(column, pd.Categorical)
        }
        self._codings = {
            term: [self._coding(name, term, values[name]) for name in term]
            for term in [*model.exposures, *model.confounders]
        }
        widths = [math.prod(len(part.suffixes) for part in parts) for parts in self._codings.values()]
        check_size(rows, sum(widths), len(model.categorical))
        self.names: list[str] = []
        self.spans: dict[Term, range] = {}
        for (term, parts), width in zip(self._codings.items(), widths, strict=True):
            self.spans[term] = range(len(self.names), len(self.names) + width)
            if len(parts) == 1:
                self.names += [f"{term[0]}{suffix}" for suffix in parts[0].suffixes]
                continue
            # As in R, the first variable's columns change fastest.
            pieces = [[f"{part.variable}{suffix}" for suffix in part.suffixes] for part in reversed(parts)]
            self.names += [":".join(reversed(names)) for names in itertools.product(*pieces)]
        if twice := repeated(self.names):
            raise DataError(f"More than one term is named {listed(twice)}. Rename a column.")

    def _coding(self, name: Hashable, term: Term, values: Variable) -> _Coding:
        if name not in self.levels:
            suffixes = [""] if values.ndim == 1 else [f"[{n + 1}]" for n in range(values.shape[1])]
            return _Coding(name, None, suffixes)
        levels, rest = self.levels[name], set(term) - {name}
        # R's rule: a level is spared only if an earlier term holds the rest of this one.
        by_degree = sorted([*self.model.exposures, *self.model.confounders], key=len)
        if rest and not any(rest <= set(earlier) for earlier in by_degree[: by_degree.index(term)]):
            return _Coding(name, np.eye(len(levels)), [f"[{level}]" for level in levels])
        if name in self.model.contrasts:
            return _Coding(name, *self.model.contrasts[name](levels))
        return _Coding(
            name, np.eye(len(levels))[:, 1:], [*map(self.model.contrast_suffix.format, levels[1:])]
        )

    @property
    def references(self) -> dict[Hashable, str]:
        """The reference level of each variable that has one."""
        return {name: levels[0] for name, levels in self.levels.items() if name not in self.model.contrasts}

    def evaluate(self, values: Values, labels: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the offset, for rows that have these labels and no missing value."""
        codes = {
            name: columns.with_levels(name, values[name], levels).codes
            for name, levels in self.levels.items()
        }
        x = np.empty((len(labels), len(self.names) + 1), order="F")
        with np.errstate(all="ignore"):
            for term, parts in self._codings.items():
                blocks = [
                    values[name].reshape(len(x), -1) if by_level is None else by_level[codes[name]]
                    for name, by_level, _ in parts
                ]
                product = blocks[0]
                for block in blocks[1:]:
                    product = (block[:, :, None] * product[:, None, :]).reshape(len(x), -1)
                x[:, self.spans[term].start : self.spans[term].stop] = product
            x[:, -1] = sum(values[name] for name in self.model.offsets)
        if not np.isfinite(x).all():
            column = np.isfinite(x).all(axis=0).argmin()
            raise DataError(
                f"Term {[*self.names, 'offset'][column]!r} is infinite or undefined in row "
                f"{listed(labels[~np.isfinite(x[:, column])], 4)}, as the log of zero or of a negative "
                "number would be. Change the transform or correct the values. If they were imputed, name "
                "their column in log= (--log on the command line)."
            )
        return x[:, :-1], x[:, -1]


def used_levels(column: pd.Categorical) -> list[str]:
    counts = np.bincount(column.codes + 1, minlength=len(column.categories) + 1)[1:]
    return list(column.categories[counts > 0])


def _levels(name: Hashable, column: pd.Categorical, reference: object) -> list[str]:
    levels = used_levels(column)
    if len(levels) > MAX_CATEGORIES:
        raise DataError(
            f"Column {name!r} has {len(levels):,} categories ({listed(levels, 3)}); the limit is "
            f"{MAX_CATEGORIES}. Merge them, or use the column as numbers."
        )
    if len(levels) == 1:
        raise DataError(
            f"Column {name!r} does not vary: it is {levels[0]!r} in every analysed row. Leave it out."
        )
    first = levels[0] if reference is None else columns.find_level(reference, levels)
    if first is None:
        raise DataError(
            f"The reference level {reference!r} is in no analysed row of column {name!r}. "
            + suggestion(columns.label(reference), levels)
        )
    return [first, *(level for level in levels if level != first)]
