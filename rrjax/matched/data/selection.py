"""Which rows and sets can be analysed, and an account of those that cannot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrjax.core.text import counted, listed
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.packing import MAX_MANY_CASES_SIZE
from rrjax.matched.data.terms import Values


class Roles(NamedTuple):
    """The columns that describe the study's design."""

    case: Any
    strata: Sequence[Any]
    case_value: Any = None
    weights: Any = None
    cluster: Any = None

    @property
    def names(self) -> list[Any]:
        return [self.case, *self.strata, *columns.as_names(self.weights), *columns.as_names(self.cluster)]


class LeftOut(NamedTuple):
    """Rows left out for one reason, and the whole sets that went with them."""

    rows: int
    sets: int


class Usage(NamedTuple):
    """How much of the table was analysed. `left_out` is keyed by reason, and counts no row twice."""

    rows: int
    sets: int
    cases: int
    left_out: Mapping[str, LeftOut]

    def __str__(self) -> str:
        rows, sets, cases = map(counted, self[:3], ("row", "set", "case"))
        used = f"{rows} in {sets} used ({cases})."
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


def _reasons(left_out: Mapping[str, LeftOut]) -> str:
    return "; ".join(
        counted(rows, "row") + (f" and {counted(sets, 'set')}" if sets else "") + f" ({reason})"
        for reason, (rows, sets) in left_out.items()
    )


def select_rows(frame: pd.DataFrame, roles: Roles, values: Values) -> Selection:
    """Leave out rows with a missing value, then sets without both a case and a control."""
    codes, labels = columns.identifiers(frame, roles.strata)
    outcome = columns.outcome(frame[roles.case], roles.case_value)
    missing = {name: pd.isna(column) for name, column in {roles.case: outcome, **values}.items()}
    weight = cluster = None
    if roles.weights is not None:
        weight = columns.numbers(frame[roles.weights])
        missing[roles.weights] = np.isnan(weight)
        if (weight < 0).any():
            raise DataError(f"Column {roles.weights!r} has a negative weight, {weight[weight < 0][0]:g}.")
    if roles.cluster is not None:
        cluster, _ = columns.identifiers(frame, columns.as_names(roles.cluster))
        missing[columns.as_names(roles.cluster)[0]] = cluster < 0

    if len(frame) and (empty := [name for name, rows in missing.items() if rows.all()]):
        raise DataError(f"Column {listed(empty)} has no values. Fill it in, or leave it out of the model.")

    kept = np.ones(len(frame), bool)
    left_out: dict[str, LeftOut] = {}

    def count_by_set(rows: np.ndarray) -> np.ndarray:
        return np.bincount(codes[rows & (codes >= 0)], minlength=len(labels) + 1)

    def leave_out(reason: str, rows: np.ndarray) -> None:
        if (rows := rows & kept).any():
            before = np.count_nonzero(count_by_set(kept))
            kept[rows] = False
            left_out[reason] = LeftOut(int(rows.sum()), int(before - np.count_nonzero(count_by_set(kept))))

    leave_out("missing set id", codes < 0)
    incomplete = [name for name, rows in missing.items() if (rows & kept).any()]
    leave_out(f"missing value in {listed(incomplete)}", np.any(list(missing.values()), axis=0))
    if weight is not None:
        weight = _one_per_set(weight, codes, kept, labels, roles.weights, "A weight applies to a whole set")
        leave_out("zero weight", weight[codes] == 0)
    if cluster is not None:
        cluster = _one_per_set(
            cluster, codes, kept, labels, roles.cluster, "Each set must lie in one cluster"
        )
    leave_out("no case in the set", count_by_set(kept & (outcome == 1))[codes] == 0)
    leave_out("no control in the set", count_by_set(kept & (outcome == 0))[codes] == 0)
    if not kept.any():
        cause = f"Left out: {_reasons(left_out)}" if left_out else "The table has no rows"
        raise DataError(f"No set of {listed(roles.strata)} has both a case and a control. {cause}.")

    sets, set_index = np.unique(codes[kept], return_inverse=True)
    case = outcome[kept] == 1
    _check_sizes(case, set_index, labels[sets])
    weight = None if weight is None else weight[sets]
    if cluster is not None:
        cluster = np.unique(cluster[sets], return_inverse=True)[1]
    elif weight is not None and (weight % 1).any():
        cluster = np.arange(len(sets))  # sampling weights need robust standard errors
    if cluster is not None and cluster.max() == 0:
        source = listed(columns.as_names(roles.cluster) or roles.strata)
        raise DataError(f"Column {source} has one cluster; robust standard errors need many.")
    usage = Usage(len(case), len(sets), int(case.sum()), left_out)
    return Selection(np.flatnonzero(kept), case, set_index, labels[sets], weight, cluster, usage)


def _one_per_set(
    values: np.ndarray, codes: np.ndarray, kept: np.ndarray, labels: pd.Index, name: Any, rule: str
) -> np.ndarray:
    by_set = np.zeros(len(labels) + 1, values.dtype)  # the last entry serves rows with no set
    by_set[codes[kept]] = values[kept]
    if (differs := kept & (by_set[codes] != values)).any():
        raise DataError(
            f"{rule}, but column {name!r} varies within set {listed(labels[codes[differs][:1]])}."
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
