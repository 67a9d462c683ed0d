"""Themes as users write them, turned into the weight matrix W."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.core.text import listed, repeated, suggestion
from rrjax.errors import DataError
from rrjax.matched.data import columns

Definition = columns.Names | Mapping[str, float]  # a theme's exposures, with or without their weights
GivenThemes: TypeAlias = "Mapping[str, Definition] | columns.Table | ArrayLike | None"


class Themes(NamedTuple):
    """The themes of a data set.

    Attributes:
        names: Their names.
        matrix: W on the working scale, with a row for each exposure and a column for each theme.
        scale: A theme's effect on the working scale, divided by this, is in the units of its weights.
    """

    names: tuple[str, ...]
    matrix: np.ndarray
    scale: np.ndarray

    def of_each(self) -> list[str]:
        """Each exposure's themes, as text."""
        return [", ".join(compress(self.names, row)) for row in self.matrix.tolist()]


def build_themes(
    themes: GivenThemes,
    exposures: Sequence[str],
    members: Mapping[str, Sequence[str]],
    unit: np.ndarray | None,
) -> Themes:
    """`unit` is each exposure's working unit, or None to rescale nothing."""
    if not (definitions := _as_mapping(themes, exposures)):
        return Themes((), np.zeros((len(exposures), 0)), np.ones(0))
    names = tuple(str(name) for name in definitions)
    if twice := repeated(names):
        raise DataError(f"More than one theme is named {listed(twice)}.")
    matrix, scale = np.zeros((len(exposures), len(names))), np.ones(len(names))
    rows = {name: [row] for row, name in enumerate(exposures)}
    rows |= {column: [rows[term][0] for term in terms] for column, terms in members.items()}
    rows = {compact(name): found for name, found in rows.items()} | rows
    for index, (name, definition) in enumerate(zip(names, definitions.values(), strict=True)):
        written = [columns.label(member) for member in columns.as_names(definition)]
        if unknown := [member for member in written if member not in rows and compact(member) not in rows]:
            raise DataError(
                f"Theme {name!r} names {listed(unknown)}, which is not among the exposures. "
                + suggestion(unknown[0], [*members, *exposures])
            )
        given = [member if member in rows else compact(member) for member in written]
        if twice := repeated(exposures[row] for member in given for row in rows[member]):
            raise DataError(f"Theme {name!r} lists {listed(twice)} more than once.")
        weights = _weights(name, definition) if isinstance(definition, Mapping) else np.ones(len(given))
        for member, weight in zip(given, weights, strict=True):
            matrix[rows[member], index] = weight
        if not matrix[:, index].any():
            raise DataError(
                f"Theme {name!r} is empty. Give it an exposure with a non-zero weight, or remove it."
            )
        if isinstance(definition, Mapping) and unit is not None:
            matrix[:, index] *= unit
            scale[index] = np.abs(matrix[:, index]).max()
    return Themes(names, matrix / scale, scale)


def named_exposures(themes: GivenThemes) -> list[Hashable]:
    """Every exposure that the themes mention, in order."""
    definitions = _as_mapping(themes, ()).values()
    return list(dict.fromkeys(member for each in definitions for member in columns.as_names(each)))


def compact(name: str) -> str:
    """A term's name, whatever its spacing and its kind of quotation mark."""
    return columns.label(name).replace(" ", "").replace('"', "'")


def _weights(theme: str, definition: Mapping[Hashable, float]) -> np.ndarray:
    weights = columns.numbers(
        pd.Series(list(definition.values()), list(definition), name=theme, dtype=object)
    )
    if blank := [member for member, weight in zip(definition, weights, strict=True) if np.isnan(weight)]:
        raise DataError(
            f"Theme {theme!r} has no weight for {listed(blank)}. Write 0 to leave an exposure out."
        )
    return weights


def _as_mapping(themes: GivenThemes, exposures: Sequence[str]) -> Mapping[Hashable, object]:
    """Each theme as a list of exposures, or as a mapping from exposure to weight."""
    if themes is None:
        return {}
    if isinstance(themes, Mapping):
        return {
            name: _from_series(name, each) if isinstance(each, pd.Series) else each
            for name, each in themes.items()
        }
    if columns.is_frame(themes):
        return _from_table(columns.as_pandas(themes))
    matrix = np.asarray(themes, object)
    if matrix.ndim != 2 or len(matrix) != len(exposures):
        raise DataError(
            "Give themes as a dict such as {'metals': ['lead', 'cadmium']}, as a table, or as a matrix of "
            f"weights with a row for each exposure; this is a {type(themes).__name__} of shape "
            f"{matrix.shape}."
        )
    return {
        f"theme{index}": dict(zip(exposures, weights, strict=True))
        for index, weights in enumerate(matrix.T, 1)
    }


def _from_series(theme: Hashable, series: pd.Series) -> Definition:
    return _paired(theme, series.index, series) if pd.api.types.is_numeric_dtype(series) else series.to_list()


def _paired(theme: Hashable, exposures: pd.Index, weights: Iterable[float]) -> dict[Hashable, float]:
    if twice := repeated(exposures):
        raise DataError(f"Theme {theme!r} lists {listed(twice)} more than once.")
    return dict(zip(exposures, weights, strict=True))


def _from_table(table: pd.DataFrame) -> Mapping[Hashable, object]:
    if twice := repeated(table.columns):
        raise DataError(f"The themes table has more than one column named {listed(twice)}.")
    heads = {str(name).strip().casefold().removesuffix("s"): name for name in table.columns}
    if "exposure" in heads:
        names = table[heads["exposure"]]
        index = (
            pd.Index(columns.categories(names)) if columns.declares_categories(names) else columns.tidy(names)
        )
        table = table.set_index(index).drop(columns=heads["exposure"])
    if "theme" in heads and ("exposure" in heads or columns.holds_categories(table[heads["theme"]])):
        return _from_long_table(table, heads)
    if any(columns.holds_categories(column) for _, column in table.items()):
        raise DataError(
            "A themes table needs the columns 'exposure' and 'theme' (and 'weight', if any), or else "
            f"'exposure' and a column of weights for each theme. This one has {listed(heads.values())}."
        )
    # An empty cell in a grid of weights means that the exposure is not in that theme.
    return {
        name: _paired(name, table.index, np.nan_to_num(columns.numbers(column)))
        for name, column in table.items()
    }


def _from_long_table(table: pd.DataFrame, heads: Mapping[str, Hashable]) -> Mapping[Hashable, object]:
    extra = [name for head, name in heads.items() if head not in ("exposure", "theme", "weight")]
    numeric = [name for name in extra if pd.to_numeric(table[name], errors="coerce").notna().any()]
    if "weight" not in heads and numeric:
        raise DataError(
            f"The themes table has numbers in {listed(numeric)}. Rename the column 'weight' to use them as "
            "weights, or remove it."
        )
    themes = columns.categories(table[heads["theme"]])
    rows = {theme: table[np.asarray(themes == theme)] for theme in themes.dropna().unique()}
    if "weight" in heads:
        return {theme: _paired(theme, part.index, part[heads["weight"]]) for theme, part in rows.items()}
    return {theme: list(part.index) for theme, part in rows.items()}
