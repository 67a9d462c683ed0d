"""From checked columns to the working scale, with notes on whatever needed a decision on the way."""

from __future__ import annotations

from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from rrjax.core.checks import choice
from rrjax.core.text import counted, listed
from rrjax.errors import DataError
from rrjax.matched.data.aliasing import Aliased, find_aliased
from rrjax.matched.data.scaling import SetLayout, control_medians, within_sets
from rrjax.matched.data.selection import Roles, Selection, select_rows
from rrjax.matched.data.terms import Model, Terms, Values, used_levels
from rrjax.matched.data.wild_values import without_wild_values

Scale = Literal["auto", "none", "median"]
FEW_CLUSTERS = 30
CELLS_AT_ONCE = 2**21  # scaling makes several copies, so it takes a few columns at a time


class Rows(NamedTuple):
    """The analysed rows, in the table's order.

    Attributes:
        x: The terms, on the working scale and centred within sets.
        offset: Centred within sets, and zero if there is none.
        case: True for a case.
        set_index: Each row's place in `MatchedData.set_labels`.
        labels: Each row's label in the table.
        columns: The columns from which the terms are made, in their own units.
    """

    x: np.ndarray
    offset: np.ndarray
    case: np.ndarray
    set_index: np.ndarray
    labels: pd.Index
    columns: Values


class Sets(NamedTuple):
    """What is known of the analysed sets besides their rows.

    Attributes:
        weight: Each set's count or sampling weight, if there are any.
        cluster: Each set's cluster, numbered from 0, if standard errors are to be robust.
        order: The rows, sorted by what they hold.
    """

    weight: np.ndarray | None
    cluster: np.ndarray | None
    order: np.ndarray


class Recipe(NamedTuple):
    """How the table was read, kept so that new rows are read in the same way."""

    terms: Terms
    roles: Roles
    scale: Scale
    cutoffs: np.ndarray | None  # under scale="median", for each of the exposures' columns
    aliased: Aliased

    @property
    def members(self) -> dict[str, list[str]]:
        """The columns that stand for each exposure: one for each level but the first, if it has levels."""
        kept = self.aliased.kept
        return {
            ":".join(map(str, term)): [self.terms.names[at] for at in self.terms.spans[term] if kept[at]]
            for term in self.terms.model.exposures
        }


class Assembled(NamedTuple):
    rows: Rows
    unit: np.ndarray
    selection: Selection
    order: np.ndarray  # of the rows, by their content
    recipe: Recipe
    cautions: list[str]  # on wild values, and on levels without an estimate


def assemble(frame: pd.DataFrame, roles: Roles, model: Model, scale: Scale) -> Assembled:
    """Select the rows that can be analysed, and put their terms on the working scale."""
    choice("scale", scale, get_args(Scale))
    if not roles.strata:
        raise DataError("Name the column that identifies the matched sets, as strata.")
    table = model.read(frame)
    everyone, missing = model.compute(table, len(frame))
    used = select_rows(frame, roles, missing)
    values, labels = everyone, frame.index
    if used.usage.left_out:
        values = {name: column[used.positions] for name, column in everyone.items()}
        table = values if table is everyone else {name: table[name][used.positions] for name in table}
        labels = labels[used.positions]
    terms = Terms(model, values, len(labels))
    x, offset = terms.evaluate(values, labels)

    cutoffs, names = None, list(terms.names)
    count = sum(len(terms.spans[term]) for term in model.exposures)
    if scale == "median":
        row_weight = None if used.weight is None else used.weight[used.set_index]
        cutoffs = control_medians(x[:, :count], used.case, row_weight)
        x[:, :count] = x[:, :count] > cutoffs
        names[:count] = [f"{name} > {cutoff:g}" for name, cutoff in zip(names, cutoffs, strict=False)]
    x, unit, wild_notes = _standardise(x, used, names, labels)
    if model.offsets:
        offset = SetLayout(used.set_index).centre(offset)
    aliased = find_aliased(terms, x, names)
    if names and not aliased.kept[: count or None].any():
        raise DataError("Name at least one exposure that varies within sets.")
    if not aliased.kept.all():
        x, unit = x[:, aliased.kept], unit[aliased.kept]
    used, order = _in_content_order(used, x, offset)
    if scale == "none":
        x *= unit
        unit = np.ones(len(unit))
    cautions = [*_left_out_notes(terms, everyone, aliased), *wild_notes]
    rows = Rows(x, offset, used.case, used.set_index, labels, table)
    return Assembled(rows, unit, used, order, Recipe(terms, roles, scale, cutoffs, aliased), cautions)


def _standardise(
    x: np.ndarray, used: Selection, names: list[str], labels: pd.Index
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """`x` centred within sets and scaled, the working units, and notes on wild values."""
    order = np.argsort(used.set_index, kind="stable")  # sums over sets are quickest with their rows together
    layout = SetLayout(used.set_index[order])
    working, unit, notes = np.empty(x.shape), np.ones(len(names)), []
    step = max(CELLS_AT_ONCE // len(x), 1)
    for start in range(0, len(names), step):
        part = slice(start, start + step)
        block = x[:, part].take(order, axis=0)
        plain = within_sets(block, layout, used.weight)
        sizes, wild = without_wild_values(block, plain, layout, used.weight)
        for column in np.flatnonzero(wild.any(axis=0)):
            rows = _to_blame(block[:, column], wild[:, column], layout)
            notes.append(
                f"{names[start + column]!r} is {listed(block[rows, column], 4)} in row "
                f"{listed(labels[order[rows]], 4)}, far from all its other values. That is analysed as it "
                "stands, but has no say in the working scale. Correct it if it is a slip or a code for "
                "missing."
            )
        unit[part] = np.where(sizes > 0, sizes, 1)
        working[order, part] = plain.centred / unit[part]
    return working, unit, notes


def _to_blame(values: np.ndarray, wild: np.ndarray, layout: SetLayout) -> np.ndarray:
    """The wild values themselves, from a mask that may cover their whole sets."""
    distance = np.abs(values - np.median(values[~wild]))
    farthest_in_set = 2 * distance > layout.spread(layout.reduce(np.maximum, distance))
    return wild & (farthest_in_set | (distance > 2 * distance[~wild].max()))


def design_notes(recipe: Recipe, used: Selection) -> list[str]:
    """The user's own choices, restated for whoever reads the results."""
    notes, terms, roles = [], recipe.terms, recipe.roles
    if references := [f"{name} = {level}" for name, level in terms.references.items()]:
        notes.append(f"Reference levels: {', '.join(references)}.")
    if matched_on := [terms.names[column] for column in np.flatnonzero(recipe.aliased.matched_on)]:
        notes.append(f"No estimate for {listed(matched_on)} alone: it is constant within sets.")
    if terms.model.offsets:
        notes.append("The model has an offset.")
    if roles.counts is not None:
        distinct = counted(len(used.labels), "set")
        notes.append(f"The totals count each of {distinct} as many times as {roles.counts!r} says.")
    if roles.weights is not None:
        notes.append(f"Sets are weighted by {roles.weights!r}, read as sampling weights.")
    if used.cluster is not None:
        count = int(used.cluster.max()) + 1
        notes.append(f"Standard errors are robust to dependence within {counted(count, 'cluster')}.")
        if count < FEW_CLUSTERS:
            notes[-1] += " With so few they are too small, which the limits and p-values allow for."
    return notes


def _left_out_notes(terms: Terms, everyone: Values, aliased: Aliased) -> list[str]:
    names, notes = np.array(terms.names, object), []
    for name, levels in terms.levels.items():
        if lost := [level for level in used_levels(everyone[name]) if level not in levels]:
            notes.append(f"No estimate for level {listed(lost)} of {name!r}: it is in no analysed row.")
    if aliased.constant.any():
        notes.append(f"No estimate for {listed(names[aliased.constant], 20)}: it never differs within a set.")
    if aliased.dependent.any():
        notes.append(
            f"No estimate for {listed(names[aliased.dependent], 20)}: within sets it follows from the other "
            "levels. It is held at zero, so the levels that share its sets are compared with it."
        )
    return notes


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
