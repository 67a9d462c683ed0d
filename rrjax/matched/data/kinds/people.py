"""Which rows of a cohort or of an unmatched study can be analysed. Each person is a unit."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import compress

import numpy as np
import pandas as pd

from rrjax.core.text import counted, listed
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.kinds.follow_up import FollowUp, find_overlap, read_times
from rrjax.matched.data.kinds.words import COHORT, MATCHED, UNMATCHED
from rrjax.matched.data.outcomes import read_cases, read_events
from rrjax.matched.data.selection import LeftOut, Roles, Selection, Usage, check_not_empty, read_weights


class UnmatchedUsage(Usage):
    """`sets` is the number of people."""

    @property
    def size(self) -> str:
        return counted(self.rows, "person")

    def _used(self) -> str:
        return f"{self.size} used ({counted(self.cases, 'case')})."


class CohortUsage(Usage):
    """`sets` is the number of people, and `cases` the number of events."""

    @property
    def size(self) -> str:
        people = counted(self.sets, "person")
        return people if self.sets == self.rows else f"{self.rows:,} rows of {people}"

    def _used(self) -> str:
        return f"{self.size} used ({counted(self.cases, 'event')})."


USAGES = {MATCHED: Usage, UNMATCHED: UnmatchedUsage, COHORT: CohortUsage}


def select_people(frame: pd.DataFrame, roles: Roles, gaps: Mapping[Hashable, np.ndarray]) -> Selection:
    """Leave out the rows that have a missing value, no weight or no follow-up."""
    is_cohort = roles.kind == COHORT
    read_outcome = read_events if is_cohort else read_cases
    outcome = read_outcome(frame[roles.case], roles.case_value)
    missing, unusable = {roles.case: np.isnan(outcome), **gaps}, {}

    def note_missing(name: Hashable, rows: np.ndarray) -> None:
        missing[name] = missing.get(name, False) | rows

    ids = {role: columns.identifiers(frame, names) for role, names in roles.identifiers.items() if names}
    for role, (codes, _) in ids.items():
        note_missing(roles.identifiers[role][0], codes < 0)
    if is_cohort:
        time, entry = read_times(frame, roles.time, roles.entry)
        note_missing(roles.time, np.isnan(time))
        if roles.entry is not None:
            note_missing(roles.entry, np.isnan(entry))
            unusable[f"no follow-up: {roles.entry!r} equals {roles.time!r}"] = entry == time
    weight = None
    if roles.weighting is not None:
        weight = read_weights(frame[roles.weighting], roles)
        note_missing(roles.weighting, np.isnan(weight))
        unusable["zero weight" if roles.counts is None else "zero count"] = weight == 0
    copies = np.ones(len(frame)) if weight is None or roles.counts is None else np.fmax(weight, 1)

    lacking = check_not_empty(missing)
    incomplete = f"missing value in {listed(compress(missing, np.any(lacking, axis=1)))}"
    kept, left_out = np.ones(len(frame), bool), {}
    for reason, rows in {incomplete: lacking.any(axis=0), **unusable}.items():
        if (rows := rows & kept).any():
            kept[rows], left_out[reason] = False, LeftOut(int(copies[rows].sum()), 0)
    case, rows = outcome[kept] == 1, int(copies[kept].sum())
    usage = USAGES[roles.kind](rows, rows, int(copies[kept] @ case), left_out)
    _check_outcomes(roles, case, usage)

    numbered = {role: np.unique(codes[kept], return_inverse=True)[1] for role, (codes, _) in ids.items()}
    unit, blocks = np.arange(len(case)), numbered.get("strata", np.zeros(len(case), int))
    weight, cluster = None if weight is None else weight[kept], numbered.get("cluster")
    used = Selection(np.flatnonzero(kept), case, unit, frame.index[kept], weight, cluster, usage, blocks)
    if is_cohort:
        follow_up = FollowUp(time[kept], entry[kept], blocks, numbered.get("id", unit))
        used = used._replace(block=_linked_rows(roles, follow_up, case), follow_up=follow_up)
        if roles.id:
            codes, labels = ids["id"]
            used = _by_person(roles, used, follow_up, labels[np.unique(codes[kept])])
    if used.cluster is None and roles.weights is not None:
        used = used._replace(cluster=unit)  # sampling weights need robust standard errors
    if used.cluster is not None and used.cluster.max() == 0:
        source = listed(roles.cluster or roles.id)
        raise DataError(f"Column {source} has one cluster; robust standard errors need many.")
    return used


def _linked_rows(roles: Roles, follow_up: FollowUp, event: np.ndarray) -> np.ndarray:
    blocks = follow_up.blocks(event)
    if blocks.max() + 1 == len(blocks):
        raise DataError(
            f"Nobody else is at risk at any event in {roles.case!r}, so there is nothing to compare. "
            "Check the times, and use fewer strata."
        )
    return blocks


def _by_person(roles: Roles, used: Selection, follow_up: FollowUp, people: pd.Index) -> Selection:
    """Make each person's rows one unit. Weights may change over time, so with them the rows stay apart."""
    person, cluster = follow_up.person, used.cluster
    _check_people(roles, follow_up, people, cluster)
    # As in R, one person's several events are not taken to be independent.
    if cluster is None and (used.weight is not None or np.bincount(person, used.case).max() > 1):
        cluster = person
    used = used._replace(usage=used.usage._replace(sets=len(people)), cluster=cluster)
    if used.weight is not None:
        return used
    first_rows = np.unique(person, return_index=True)[1]
    return used._replace(
        set_index=person, labels=people, cluster=None if cluster is None else cluster[first_rows]
    )


def _check_outcomes(roles: Roles, case: np.ndarray, usage: Usage) -> None:
    if not len(case) and not usage.left_out:
        raise DataError("The table has no rows.")
    if roles.kind == COHORT and not case.any():
        raise DataError(f"Column {roles.case!r} has no events, so no hazard ratio can be estimated. {usage}")
    if roles.kind == UNMATCHED and (case.all() or not case.any()):
        lacks = "controls" if case.any() else "cases"
        raise DataError(f"Column {roles.case!r} has no {lacks}, so no odds ratio can be estimated. {usage}")


def _check_people(roles: Roles, follow_up: FollowUp, people: pd.Index, cluster: np.ndarray | None) -> None:
    person = follow_up.person
    if (row := find_overlap(follow_up)) is not None:
        raise DataError(
            f"{listed(people[person[[row]]])} in column {listed(roles.id)} has rows that overlap in time. "
            "Give each row's start as entry=. If they are different people, use cluster= and not id=."
        )
    if cluster is not None:
        of_person = np.zeros(len(people), int)
        of_person[person] = cluster
        if (differs := of_person[person] != cluster).any():
            raise DataError(
                f"Each person must lie in one cluster, but column {listed(roles.cluster)} varies for "
                f"{listed(people[person[differs][:1]])} in column {listed(roles.id)}."
            )
