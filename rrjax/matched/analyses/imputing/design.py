"""What an imputation must respect: the outcome, the groups of rows, and a cohort's follow-up."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from rrjax.errors import DataError
from rrjax.matched.analyses.imputing.hazards import Hazards
from rrjax.matched.analyses.imputing.variables import Categories, Numbers
from rrjax.matched.data import columns
from rrjax.matched.data.kinds.follow_up import FollowUp, read_times
from rrjax.matched.data.kinds.words import COHORT
from rrjax.matched.data.outcomes import read_cases, read_events
from rrjax.matched.data.selection import Roles

# Strata that are this few and this large each get a mean of their own, in place of a random effect.
FEW_STRATA, LARGE_STRATUM = 100, 20


class Design(NamedTuple):
    """The rows whose outcome and place in the design are known.

    Attributes:
        rows: Their positions in the table. A cohort's are in the order of their times.
        case: True for a case, or an event.
        outcome: What the columns must keep their association with: being a case, or a martingale residual.
        predictors: The part of the design on which the columns are regressed.
        stratum: Each row's matched set or stratum, if there are any.
        person: Whose row it is, where people have several.
        group: What shares a random effect, if anything does.
        hazards: A cohort's risk sets, where its outcome enters by Cox's model.
    """

    rows: np.ndarray
    case: np.ndarray
    outcome: np.ndarray
    predictors: np.ndarray
    stratum: np.ndarray | None
    person: np.ndarray | None
    group: np.ndarray | None
    hazards: Hazards | None


def read_design(frame: pd.DataFrame, roles: Roles, rng: np.random.Generator) -> Design:
    is_cohort = roles.kind == COHORT
    outcome = (read_events if is_cohort else read_cases)(frame[roles.case], roles.case_value)
    ids = {role: columns.identifiers(frame, names)[0] for role, names in roles.identifiers.items() if names}
    time, entry = read_times(frame, roles.time, roles.entry) if is_cohort else np.zeros((2, len(frame)))
    weight = np.ones(len(frame)) if roles.weights is None else columns.numbers(frame[roles.weights])
    known = [~np.isnan(outcome + time), ~np.isnan(entry), weight > 0, *(codes >= 0 for codes in ids.values())]
    rows = np.flatnonzero(np.all(known, axis=0))
    rows = rows[np.argsort(time[rows], kind="stable")]
    case, time, entry, weight = (outcome[rows] == 1), time[rows], entry[rows], weight[rows]
    if is_cohort:
        case &= entry < time
    if not case.any() or (case.all() and not is_cohort):
        lacks = "events" if is_cohort else "controls" if case.any() else "cases"
        raise DataError(f"Column {roles.case!r} has no {lacks} in the rows whose design is known.")

    ids = {role: np.unique(codes[rows], return_inverse=True)[1] for role, codes in ids.items()}
    stratum, person, group = ids.get("strata"), ids.get("id"), ids.get("id")
    predictors, residual, hazards = [np.empty((len(rows), 0))], case - case.mean(), None
    if stratum is not None:
        count = stratum.max() + 1
        if count <= FEW_STRATA and len(rows) >= LARGE_STRATUM * count:
            predictors.append(Categories("strata", stratum).terms())
        elif group is None:
            group = stratum
    if roles.weights is not None:
        predictors.append(_standardised(np.log(weight)))
    if roles.entry is not None:
        predictors.append(_standardised(entry))
    if is_cohort:
        follow_up = FollowUp(time, entry, np.zeros(len(rows), int) if stratum is None else stratum, rows)
        hazards = Hazards(follow_up, case, rng)
        at_risk = hazards.cumulative(weight, weight[hazards.events])
        residual = case - at_risk
    if is_cohort and roles.weights is not None:
        # Cox's model does not hold in a sample that was chosen by its outcome. A regression on the event and
        # the cumulative hazard does, nearly (White and Royston, 2009).
        totals = [each if person is None else np.bincount(person, each)[person] for each in (case, at_risk)]
        predictors, hazards = [*predictors, *map(_standardised, totals)], None
    elif not is_cohort:
        predictors.append(1.0 * case[:, None])
    return Design(rows, case, residual, np.hstack(predictors), stratum, person, group, hazards)


def _standardised(values: np.ndarray) -> np.ndarray:
    return Numbers("", 1.0 * values, np.full(len(values), np.inf), False).terms()
