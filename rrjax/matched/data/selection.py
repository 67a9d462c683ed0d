"""Which rows and sets can be analysed, and an account of those that cannot."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rrjax.core.text import counted, listed
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.kinds.follow_up import FollowUp
from rrjax.matched.data.kinds.words import COHORT, MATCHED, Kind
from rrjax.matched.data.outcomes import read_cases

Ties = Literal["efron", "breslow"]
MAX_MANY_CASES_SIZE = 50_000  # members of a set that has several cases and several controls


class Roles(NamedTuple):
    """The columns that describe the study's design."""

    case: Hashable
    strata: Sequence[Hashable]
    case_value: object
    weights: Hashable
    counts: Hashable
    cluster: Sequence[Hashable]
    kind: Kind = MATCHED
    time: Hashable = None  # this and the rest are a cohort's, whose `case` is the event
    entry: Hashable = None
    id: Sequence[Hashable] = ()
    ties: Ties = "efron"

    @property
    def names(self) -> list[Hashable]:
        given = [name for name in (self.weights, self.counts, self.time, self.entry) if name is not None]
        return [self.case, *self.strata, *given, *self.cluster, *self.id]

    @property
    def identifiers(self) -> dict[str, Sequence[Hashable]]:
        """The columns that group rows, by their role."""
        return {"strata": self.strata, "cluster": self.cluster, "id": self.id}

    @property
    def weighting(self) -> Hashable:
        """The column of counts or of sampling weights, if there is one."""
        return self.weights if self.counts is None else self.counts


class LeftOut(NamedTuple):
    """Rows left out for one reason, and the whole sets that went with them."""

    rows: int
    sets: int


class Usage(NamedTuple):
    """How much of the table was analysed. Under `counts=`, a set and its rows count that many times.

    Attributes:
        rows: The people analysed.
        sets: The sets analysed.
        cases: The cases among those people.
        left_out: The rows and whole sets left out, by reason. No row appears under two reasons.
    """

    rows: int
    sets: int
    cases: int
    left_out: Mapping[str, LeftOut]

    @property
    def size(self) -> str:
        """Such as "400 people in 200 sets"."""
        return f"{counted(self.rows, 'person')} in {counted(self.sets, 'set')}"

    def _used(self) -> str:
        rows, sets, cases = map(counted, self[:3], ("row", "set", "case"))
        return f"{rows} in {sets} used ({cases})."

    def __str__(self) -> str:
        used = self._used()
        return f"{used} Left out: {_reasons(self.left_out)}." if self.left_out else used


class Selection(NamedTuple):
    """The analysed rows. `weight`, `cluster` and `labels` have an entry for each set."""

    positions: np.ndarray
    case: np.ndarray
    set_index: np.ndarray
    labels: pd.Index
    weight: np.ndarray | None
    cluster: np.ndarray | None
    usage: Usage
    block: np.ndarray | None = None  # of rows that are compared with one another, where that is not the set
    follow_up: FollowUp | None = None


def _reasons(left_out: Mapping[str, LeftOut]) -> str:
    return "; ".join(
        counted(rows, "row") + (f" and {counted(sets, 'set')}" if sets else "") + f" ({reason})"
        for reason, (rows, sets) in left_out.items()
    )


def select_rows(frame: pd.DataFrame, roles: Roles, gaps: Mapping[Hashable, np.ndarray]) -> Selection:
    """Leave out rows with a missing value, then sets without both a case and a control."""
    codes, labels = columns.identifiers(frame, roles.strata)
    outcome = read_cases(frame[roles.case], roles.case_value)
    missing = {roles.case: np.isnan(outcome), **gaps}
    weight = cluster = None
    weighting, noun = roles.weighting, "weight" if roles.counts is None else "count"
    if weighting is not None:
        weight = read_weights(frame[weighting], roles)
        missing[weighting] = np.isnan(weight)
    copies = np.ones(len(frame)) if weight is None or roles.counts is None else np.fmax(weight, 1)
    if roles.cluster:
        cluster, _ = columns.identifiers(frame, roles.cluster)
        missing[roles.cluster[0]] = missing.get(roles.cluster[0], False) | (cluster < 0)

    lacking = check_not_empty(missing)
    kept = np.ones(len(frame), bool)
    left_out: dict[str, LeftOut] = {}

    def count_by_set(rows: np.ndarray) -> np.ndarray:
        return np.bincount(codes[rows & (codes >= 0)], minlength=len(labels) + 1)

    def total_sets(rows: np.ndarray) -> int:
        by_set = np.zeros(len(labels))
        by_set[codes[rows]] = copies[rows]
        return int(by_set.sum())

    def leave_out(reason: str, rows: np.ndarray) -> None:
        if (rows := rows & kept).any():
            kept[rows] = False
            emptied = rows & (codes >= 0) & (count_by_set(kept)[codes] == 0)
            left_out[reason] = LeftOut(int(copies[rows].sum()), total_sets(emptied))

    leave_out("missing set id", codes < 0)
    if lacking.any():
        incomplete = compress(missing, (lacking & kept).any(axis=1))
        leave_out(f"missing value in {listed(incomplete)}", np.any(lacking, axis=0))
    if weight is not None:
        weight = _one_per_set(weight, codes, kept, labels, [weighting], f"A {noun} applies to a whole set")
        leave_out(f"zero {noun}", weight[codes] == 0)
    if cluster is not None:
        cluster = _one_per_set(
            cluster, codes, kept, labels, roles.cluster, "Each set must lie in one cluster"
        )
    leave_out("no case in the set", count_by_set(kept & (outcome == 1))[codes] == 0)
    leave_out("no control in the set", count_by_set(kept & (outcome == 0))[codes] == 0)
    if not kept.any():
        cause = f"Left out: {_reasons(left_out)}" if left_out else "The table has no rows"
        raise DataError(f"No set of {listed(roles.strata)} has both a case and a control. {cause}.")

    analysed = count_by_set(kept) > 0
    sets, set_index = np.flatnonzero(analysed), (np.cumsum(analysed) - 1)[codes[kept]]
    case, analysed_labels = outcome[kept] == 1, labels if len(sets) == len(labels) else labels[sets]
    _check_sizes(case, set_index, analysed_labels)
    weight = None if weight is None else weight[sets]
    if cluster is not None:
        cluster = np.unique(cluster[sets], return_inverse=True)[1]
    elif roles.weights is not None:
        cluster = np.arange(len(sets))  # sampling weights need robust standard errors
    if cluster is not None and cluster.max() == 0:
        source = listed(roles.cluster or roles.strata)
        raise DataError(f"Column {source} has one cluster; robust standard errors need many.")
    usage = Usage(int(copies[kept].sum()), total_sets(kept), int(copies[kept] @ case), left_out)
    return Selection(np.flatnonzero(kept), case, set_index, analysed_labels, weight, cluster, usage)


def check_not_empty(missing: Mapping[Hashable, np.ndarray]) -> np.ndarray:
    """Refuse a column that is missing in every row. Returns the masks, stacked."""
    lacking = np.array(list(missing.values()))
    if lacking.size and (empty := list(compress(missing, np.all(lacking, axis=1)))):
        raise DataError(f"Column {listed(empty)} has no values. Fill it in, or leave it out of the model.")
    return lacking


def read_weights(column: pd.Series, roles: Roles) -> np.ndarray:
    """The counts or the sampling weights. The two give very different standard errors, so none is guessed."""
    if roles.weights is not None and roles.counts is not None:
        raise DataError(
            f"Give counts or weights, not both. To use both, repeat each {roles.kind.unit} as its count says."
        )
    values = columns.numbers(column)
    if (values < 0).any():
        raise DataError(f"Column {column.name!r} has a negative weight or count, {values[values < 0][0]:g}.")
    fractions = values[values % 1 > 0]
    if roles.counts is not None and len(fractions):
        raise DataError(
            f"Counts are whole numbers, but column {column.name!r} has {fractions[0]:g}. For sampling "
            "weights use weights= (--weights on the command line)."
        )
    if roles.counts is None and not (roles.cluster or roles.id or len(fractions)):
        units, sampled = "people", "'id'"
        if roles.kind == MATCHED:
            units, sampled = "sets", repr(roles.strata[0] if len(roles.strata) == 1 else list(roles.strata))
        counting = f"pass counts={column.name!r} in place of weights"
        options = "--counts, --cluster" if roles.kind != COHORT else "--cluster"
        raise DataError(
            f"The weights in {column.name!r} are whole numbers, which can mean two things. If they count "
            f"identical {units}, {'repeat their rows' if roles.kind == COHORT else counting}. If they are "
            f"sampling weights, also name the sampled unit, as in cluster={sampled}. (On the command line: "
            f"{options}.)"
        )
    return values


def _one_per_set(
    values: np.ndarray,
    codes: np.ndarray,
    kept: np.ndarray,
    labels: pd.Index,
    names: Sequence[Hashable],
    rule: str,
) -> np.ndarray:
    by_set = np.zeros(len(labels) + 1, values.dtype)  # the last entry serves rows with no set
    by_set[codes[kept]] = values[kept]
    if (differs := kept & (by_set[codes] != values)).any():
        raise DataError(
            f"{rule}, but column {listed(names)} varies within set {listed(labels[codes[differs][:1]])}."
        )
    return by_set


def _check_sizes(case: np.ndarray, set_index: np.ndarray, labels: pd.Index) -> None:
    sizes, cases = np.bincount(set_index), np.bincount(set_index, case)
    if (large := (sizes > MAX_MANY_CASES_SIZE) & (cases > 1) & (sizes - cases > 1)).any():
        raise DataError(
            f"Set {listed(labels[large][:1])} has {sizes[large][0]:,} members. The limit for a set with "
            f"several cases and several controls is {MAX_MANY_CASES_SIZE:,}. Split it into finer strata; "
            "with sets this large, ordinary logistic regression with a term for each set gives nearly the "
            "same answer."
        )
