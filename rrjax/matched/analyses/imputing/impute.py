"""`impute`: from a table with gaps and undetected values to completed copies of it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from rrjax.core.checks import whole_number
from rrjax.core.seeds import key_data
from rrjax.errors import SettingsError
from rrjax.matched.analyses.imputing.copies import Copies, completed
from rrjax.matched.analyses.imputing.design import read_design
from rrjax.matched.analyses.imputing.filling import fill_gaps
from rrjax.matched.analyses.imputing.variables import read_variable
from rrjax.matched.data.columns import Names, Table, as_names, as_pandas, require_columns
from rrjax.matched.data.kinds.words import COHORT, MATCHED, UNMATCHED
from rrjax.matched.data.selection import Roles

MAX_COPIES = 1000


def impute(
    frame: Table,
    *,
    columns: Names,
    case: Hashable = None,
    strata: Names = None,
    time: Hashable = None,
    event: Hashable = None,
    entry: Hashable = None,
    id: Names = None,
    weights: Hashable = None,
    case_value: object = None,
    event_value: object = None,
    limits: Mapping[Hashable, float | Hashable] | None = None,
    log: Names | Mapping[Hashable, bool] = None,
    copies: int = 20,
    seed: int = 0,
) -> Copies:
    """Draw completed copies of a table, from a joint model of its columns and its outcome.

    Name `case` and `strata` for matched sets, `case` alone for unmatched people, or `time` and `event` for a
    cohort. An empty cell is missing. A number under its limit, or text such as "<LOD" or "<0.05", is
    censored.

    Args:
        frame: A pandas or Polars frame, or a mapping of columns.
        columns: Every exposure and confounder of the analysis, with or without gaps, and any other column
            that helps to predict them. Those in `limits` and `log` are added.
        case: The outcome column, as for `MatchedData`.
        strata: The columns that identify a matched set, or a cohort's strata.
        time: A cohort's column of exit times, as for `CohortData`.
        event: Its column of events.
        entry: Its column of entry times, if any.
        id: The columns that say whose row it is, where people in a cohort have several. What does not vary
            within people is imputed once for each.
        weights: A column of sampling weights. A case-cohort study must give it.
        case_value: Which value of `case` marks a case.
        event_value: Which value of `event` marks an event.
        limits: Each column's detection limit: a number, or the name of a column that has each row's.
        log: The columns that are modelled as logs, which keeps them positive. By default, the censored
            columns that a lognormal distribution fits clearly better than a normal one. A dict of True or
            False by column leaves the others to that default.
        copies: How many to draw, from 2 to 1,000.
        seed: Fixes the draws.

    Returns:
        A list of pandas frames, in the columns' own units. A row whose outcome or design is missing keeps
            its gaps, and every fit leaves it out.

    Raises:
        DataError: Names the column or value that cannot be used, and the way out.
        SettingsError: If the arguments describe no one design, or a number is out of range.
        ConvergenceError: If the draws of some column do not settle.
    """
    frame, limits = as_pandas(frame), {} if limits is None else limits
    copies = whole_number("copies", copies, 2, MAX_COPIES)
    rng = np.random.default_rng(key_data(whole_number("seed", seed), "impute"))
    if case is None and time is not None and event is not None and case_value is None:
        roles = Roles(
            event, as_names(strata), event_value, weights, None, (), COHORT, time, entry, as_names(id)
        )
    elif case is not None and all(each is None for each in (time, event, entry, id, event_value)):
        kind = MATCHED if as_names(strata) else UNMATCHED
        roles = Roles(case, as_names(strata), case_value, weights, None, (), kind)
    else:
        raise SettingsError(
            "Give case= and strata= for matched sets, case= alone for unmatched people, or time= and event= "
            "for a cohort. Only a cohort has entry= and id=."
        )
    if not isinstance(limits, Mapping | pd.Series):
        raise SettingsError("Give limits as a dict from column to limit, such as {'lead': 0.05}.")
    limits, logs = (
        dict(limits.items()),
        dict(log) if isinstance(log, Mapping) else dict.fromkeys(as_names(log), True),
    )
    otherwise = None if log is None or isinstance(log, Mapping) else False
    names = [*dict.fromkeys([*as_names(columns), *limits, *logs])]
    require_columns(frame, [*roles.names, *names])
    if not (names := [name for name in names if name not in roles.names]):
        raise SettingsError("Name the exposures and confounders in columns=.")

    design = read_design(frame, roles, rng)
    variables = [read_variable(frame, name, limits.get(name), logs.get(name, otherwise)) for name in names]
    filled, spacing = fill_gaps([each.take(design.rows) for each in variables], design, roles, copies, rng)
    return completed(frame, variables, design.rows, filled, roles.kind, spacing)
