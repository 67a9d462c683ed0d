"""From checked columns to the working scale, with notes on whatever needed a decision on the way."""

from __future__ import annotations

from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from rrjax.core.checks import choice
from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.data.aliasing import Aliased, find_aliased
from rrjax.matched.data.kinds.follow_up import FollowUp
from rrjax.matched.data.kinds.people import select_people
from rrjax.matched.data.kinds.words import COHORT, MATCHED, UNMATCHED, Kind
from rrjax.matched.data.scaling import SetLayout, control_medians, within_sets
from rrjax.matched.data.selection import Roles, Selection, select_rows
from rrjax.matched.data.terms import Model, Terms, Values, used_levels
from rrjax.matched.data.wild_values import without_wild_values

Scale = Literal["auto", "none", "median"]
CELLS_AT_ONCE = 2**21  # scaling makes several copies, so it takes a few columns at a time


class Rows(NamedTuple):
    """The analysed rows, in the table's order.

    Attributes:
        x: The terms, on the working scale and centred within `blocks`.
        offset: Centred likewise, and zero if there is none. For unmatched people, plus the overall log odds.
        case: True for a case, or for an event.
        set_index: Each row's place in `StudyData.set_labels`.
        labels: Each row's label in the table.
        columns: The columns from which the terms are made, in their own units.
        block: Each row's place among the `blocks`, where they are not the sets.
        follow_up: When each row of a cohort is at risk.
    """

    x: np.ndarray
    offset: np.ndarray
    case: np.ndarray
    set_index: np.ndarray
    labels: pd.Index
    columns: Values
    block: np.ndarray | None = None
    follow_up: FollowUp | None = None

    @property
    def blocks(self) -> np.ndarray:
        """Numbers the groups of rows that are compared: a set, linked risk sets, or all unmatched people."""
        return self.set_index if self.block is None else self.block


class Origin(NamedTuple):
    """Without matching, the point from which a new row's predictor is measured.

    Attributes:
        terms: Their means, in their own units. For unmatched people with wild values, their middles.
        offset: What is taken off a row's offset.
    """

    terms: np.ndarray
    offset: float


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
    origin: Origin | None


def assemble(frame: pd.DataFrame, roles: Roles, model: Model, scale: Scale) -> Assembled:
    """Select the rows that can be analysed, and put their terms on the working scale."""
    choice("scale", scale, get_args(Scale))
    kind = roles.kind
    if kind == MATCHED and not roles.strata:
        raise DataError(
            "Name the column that identifies the matched sets, as strata. If there are none, use "
            "UnmatchedData (--unmatched on the command line)."
        )
    table = model.read(frame)
    everyone, missing = model.compute(table, len(frame))
    used = (select_rows if kind == MATCHED else select_people)(frame, roles, missing)
    values, labels = everyone, frame.index
    if used.usage.left_out:
        values = {name: column[used.positions] for name, column in everyone.items()}
        table = values if table is everyone else {name: table[name][used.positions] for name in table}
        labels = labels[used.positions]
    terms = Terms(model, values, len(labels))
    x, offset = terms.evaluate(values, labels)

    cutoffs, names = None, list(terms.names)
    count = sum(len(terms.spans[term]) for term in model.exposures)
    row_weight = None if used.weight is None else used.weight[used.set_index]
    if scale == "median":
        cutoffs = control_medians(x[:, :count], used.case & (kind != COHORT), row_weight)
        x[:, :count] = x[:, :count] > cutoffs
        names[:count] = [f"{name} > {cutoff:g}" for name, cutoff in zip(names, cutoffs, strict=False)]
    raw, raw_offset = x, offset
    x, unit, wild_notes = _standardise(x, used, names, labels, roles.counts is not None)
    if model.offsets:
        offset = SetLayout(used.set_index if used.block is None else used.block).centre(offset)
    aliased, origin = find_aliased(terms, x, names, kind), None
    if kind == UNMATCHED:
        share = np.average(used.case, weights=row_weight)
        offset = offset + np.log(share / (1 - share))
    if kind != MATCHED:
        counted_as = np.ones(len(raw)) if row_weight is None else row_weight
        means = counted_as @ raw / counted_as.sum()  # `np.average` fails on a scan with no confounders
        if kind == UNMATCHED and wild_notes:  # they would drag the intercept far from where its prior is
            shift = x.clip(*np.quantile(x, [0.4, 0.6], axis=0)).mean(axis=0)
            x, means = x - shift, means + shift * unit
        origin = Origin(means[aliased.kept], float(np.mean(raw_offset - offset)))
    if names and not aliased.kept[: count or None].any():
        raise DataError(f"Name at least one exposure that varies {kind.within}.")
    if not aliased.kept.all():
        x, unit = x[:, aliased.kept], unit[aliased.kept]
    used, order = _in_content_order(used, x, offset)
    if scale == "none":
        x *= unit
        unit = np.ones(len(unit))
    cautions = [*_left_out_notes(terms, everyone, aliased, kind), *wild_notes]
    rows = Rows(x, offset, used.case, used.set_index, labels, table, used.block, used.follow_up)
    return Assembled(rows, unit, used, order, Recipe(terms, roles, scale, cutoffs, aliased), cautions, origin)


def _standardise(
    x: np.ndarray, used: Selection, names: list[str], labels: pd.Index, counted: bool
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """`x` centred within blocks and scaled, the working units, and notes on wild values."""
    blocks, weight, copies = used.set_index, used.weight, None
    if used.block is not None:
        blocks, weight = used.block, None
        if used.weight is not None:  # sampling weights may be on any scale, so the lightest counts once
            copies = used.weight[used.set_index] / (1 if counted else used.weight.min())
    order = np.argsort(blocks, kind="stable")  # sums over blocks are quickest with their rows together
    layout = SetLayout(blocks[order], None if copies is None else copies[order])
    working, unit, notes = np.empty(x.shape), np.ones(len(names)), []
    step = max(CELLS_AT_ONCE // len(x), 1)
    for start in range(0, len(names), step):
        part = slice(start, start + step)
        block = x[:, part].take(order, axis=0)
        plain = within_sets(block, layout, weight)
        sizes, wild = without_wild_values(block, plain, layout, weight)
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


def _left_out_notes(terms: Terms, everyone: Values, aliased: Aliased, kind: Kind) -> list[str]:
    names, notes = np.array(terms.names, object), []
    for name, levels in terms.levels.items():
        if lost := [level for level in used_levels(everyone[name]) if level not in levels]:
            notes.append(f"No estimate for level {listed(lost)} of {name!r}: it is in no analysed row.")
    if aliased.constant.any():
        where = "within a set" if kind == MATCHED else kind.within
        notes.append(f"No estimate for {listed(names[aliased.constant], 20)}: it never differs {where}.")
    if aliased.dependent.any():
        notes.append(
            f"No estimate for {listed(names[aliased.dependent], 20)}: {kind.within} it follows from the "
            "other levels. It is held at zero, so the levels that share its sets are compared with it."
        )
    return notes


def _in_content_order(used: Selection, x: np.ndarray, offset: np.ndarray) -> tuple[Selection, np.ndarray]:
    """Number the sets, and order the rows, by what they hold.

    A seed then draws the same resamples whatever the set labels and the order of the table.
    """
    blend = np.cos(np.arange(1, x.shape[1] + 1))  # no two different rows get the same sum in practice
    content = x @ blend + offset + 0.3
    if used.follow_up is not None:
        content += np.cos(used.follow_up.time) + np.arctan(used.follow_up.entry)
    content = np.arctan(content)
    sets = np.argsort(np.bincount(used.set_index, content * (1 + used.case)))
    renumbered = used._replace(
        set_index=np.argsort(sets)[used.set_index],
        labels=used.labels[sets],
        weight=None if used.weight is None else used.weight[sets],
        cluster=None if used.cluster is None else used.cluster[sets],
    )
    return renumbered, np.argsort(content + 4 * used.case)
