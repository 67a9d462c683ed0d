"""From checked columns to the arrays that the methods receive."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from rrjax.core.text import listed, repeated
from rrjax.errors import DataError, RrjaxWarning, SettingsError
from rrjax.matched.data.packing import pack_sets
from rrjax.matched.data.scaling import SetLayout, control_medians, within_sets, without_wild_values
from rrjax.matched.data.selection import Roles, Selection, select_rows
from rrjax.matched.data.terms import Terms, Values
from rrjax.matched.data.themes import Themes, build_themes
from rrjax.matched.likelihood.conditional import MatchedArrays

Scale = Literal["auto", "none", "median"]
MAX_TERMS = 5_000


class Rows(NamedTuple):
    """The analysed rows, in the table's order. `x` is on the working scale and centred within sets."""

    x: np.ndarray
    offset: np.ndarray
    case: np.ndarray
    set_index: np.ndarray
    labels: pd.Index


class Recipe(NamedTuple):
    """How the table was read, kept so that new rows are read in the same way."""

    terms: Terms
    roles: Roles
    scale: Scale
    cutoffs: np.ndarray | None


def working_themes(themes: Any, recipe: Recipe, unit: np.ndarray) -> Themes:
    exposures = recipe.terms.exposures
    return build_themes(
        themes, exposures, recipe.terms.members, None if recipe.scale == "none" else unit[: len(exposures)]
    )


def assemble(
    frame: pd.DataFrame,
    roles: Roles,
    values: Values,
    learn_terms: Callable[[Values], Terms],
    themes: Any,
    scale: Scale,
) -> dict[str, Any]:
    """The fields of a `MatchedData`."""
    if not isinstance(scale, str) or scale not in ("auto", "none", "median"):
        raise SettingsError(f"scale must be 'auto', 'none' or 'median', not {scale!r}.")
    if not roles.strata:
        raise DataError("Name the column that identifies the matched sets, as strata.")
    used = select_rows(frame, roles, values)
    if used.usage.left_out:
        values = {name: column[used.positions] for name, column in values.items()}
    terms = learn_terms(values)
    names = _term_names(terms)
    x, offset = terms.evaluate(values)

    cutoffs, described = None, names
    if scale == "median":
        count = len(terms.exposures)
        row_weight = None if used.weight is None else used.weight[used.set_index]
        cutoffs = control_medians(x[:, :count], used.case, row_weight)
        x[:, :count] = x[:, :count] > cutoffs
        described = [f"{name} > {cutoff:g}" for name, cutoff in zip(names, cutoffs, strict=False)] + names[
            count:
        ]
    layout = SetLayout(used.set_index)
    plain = within_sets(x, layout, used.weight)
    if constant := [name for name, size in zip(described, plain.unit, strict=True) if size == 0]:
        raise DataError(
            f"Column {listed(constant)} does not vary within sets, so the matching has already removed its "
            "effect and none can be estimated. Leave it out, or use its interaction with an exposure."
        )
    unit, _ = without_wild_values(x, plain, layout, used.weight)
    x = plain.centred / unit
    offset = np.zeros(len(x)) if offset is None else layout.centre(offset)
    used, order = _in_content_order(used, x, offset)
    if scale == "none":
        x *= unit
        unit = np.ones(len(names))

    recipe = Recipe(terms, roles, scale, cutoffs)
    built = working_themes(themes, recipe, unit)
    groups, slots = pack_sets(x[order], used.case[order], used.set_index[order], offset[order], used.weight)
    matrix: Any = built.matrix
    if used.usage.left_out:
        warnings.warn(str(used.usage), RrjaxWarning, stacklevel=3)
    return {
        "exposures": tuple(terms.exposures),
        "confounders": tuple(terms.confounders),
        "scale": unit,
        "themes": built,
        "usage": used.usage,
        "set_labels": used.labels,
        "arrays": MatchedArrays(groups, matrix, None if used.cluster is None else used.cluster[slots]),
        "slots": slots,
        "rows": Rows(x, offset, used.case, used.set_index, frame.index[used.positions]),
        "recipe": recipe,
    }


def _term_names(terms: Terms) -> list[str]:
    names = [*terms.exposures, *terms.confounders]
    if not terms.exposures:
        raise DataError("Name at least one exposure.")
    if len(names) > MAX_TERMS:
        raise DataError(f"The model has {len(names):,} terms; the limit is {MAX_TERMS:,}.")
    if twice := repeated(names):
        raise DataError(f"More than one term is named {listed(twice)}. Rename a column.")
    return names


def _in_content_order(used: Selection, x: np.ndarray, offset: np.ndarray) -> tuple[Selection, np.ndarray]:
    """Number the sets, and order the rows, by what they hold.

    A seed then draws the same resamples whatever the set labels and the order of the table.
    """
    blend = np.cos(np.arange(1, x.shape[1] + 1))  # no two different rows get the same sum in practice
    content = np.arctan(x @ blend + offset + 0.3)
    sets = np.argsort(np.bincount(used.set_index, content * (1 + used.case)))
    renumbered = used._replace(
        set_index=np.argsort(sets)[used.set_index],
        labels=used.labels[sets],
        weight=None if used.weight is None else used.weight[sets],
        cluster=None if used.cluster is None else used.cluster[sets],
    )
    return renumbered, np.argsort(content + 4 * used.case)
