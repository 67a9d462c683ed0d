"""A cohort study, for Cox regression."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import get_args

from rrjax.core.checks import choice
from rrjax.core.text import listed, repeated
from rrjax.errors import DataError
from rrjax.matched.data.assembly import Scale
from rrjax.matched.data.columns import Names, Table, as_names, as_pandas, require_columns
from rrjax.matched.data.formula.model import formula_model
from rrjax.matched.data.formula.syntax import SURVIVAL, parse
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.words import COHORT
from rrjax.matched.data.selection import Roles, Ties
from rrjax.matched.data.terms import Model, column_model
from rrjax.matched.data.themes import GivenThemes, named_exposures


class CohortData(StudyData):
    """Times to an event, ready for Cox regression. Build it with `from_frame` or `from_formula`.

    Its attributes are those of `StudyData`. Effects are log hazard ratios.
    """

    @classmethod
    def from_frame(
        cls,
        frame: Table,
        *,
        time: Hashable,
        event: Hashable,
        entry: Hashable = None,
        strata: Names = None,
        ties: Ties = "efron",
        exposures: Names = None,
        confounders: Names = (),
        themes: GivenThemes = None,
        scale: Scale = "auto",
        event_value: object = None,
        reference: Mapping[str, object] | None = None,
        offset: Hashable = None,
        weights: Hashable = None,
        cluster: Names = None,
        id: Names = None,
    ) -> CohortData:
        """Read a table that has a row for each person, or for each stretch of a person's follow-up.

        The arguments that are not listed here are those of `MatchedData.from_frame`.

        Args:
            time: The column of times at which the event happened, or follow-up ended.
            event: The column that says which it was: 0/1, boolean or yes/no, or see `event_value`.
            entry: A column of times after which each row is at risk, for late entry or (start, stop] rows.
            strata: Columns whose values each get a baseline hazard of their own.
            ties: How events at one time are handled: "efron" or "breslow".
            scale: As for `MatchedData`, but "median" splits each exposure at the whole cohort's median.
            event_value: The value of `event` that marks an event. All others are censored.
            offset: A column that is added to the log hazard with a coefficient of one.
            weights: A column of sampling weights, as in a case-cohort study. They bring robust standard
                errors. If they are whole numbers, name the sampled unit as `cluster` or `id` too.
            cluster: The column, or columns, that group dependent rows, for cluster-robust standard errors.
            id: The column, or columns, that say whose row it is, where people have several. A person's rows
                are resampled and left out together. With weights, or with several events for one person,
                standard errors are robust by person.

        Returns:
            The rows that have no missing value and some follow-up. A warning counts the others.

        Raises:
            DataError: Names the column or value that cannot be used, and the way out.
            SettingsError: `ties` or `scale` is unknown.
        """
        frame = as_pandas(frame)
        exposures = named_exposures(themes) if exposures is None else as_names(exposures)
        model = column_model(frame, event, exposures, as_names(confounders), offset, reference or {})
        roles = Roles(event, as_names(strata), event_value, weights, None, as_names(cluster))
        return cls._build(
            frame, cohort_roles(frame, model, roles, time, entry, id, ties), model, themes, scale
        )

    @classmethod
    def from_formula(
        cls,
        formula: str,
        frame: Table,
        *,
        strata: Names = None,
        ties: Ties = "efron",
        themes: GivenThemes = None,
        scale: Scale = "auto",
        event_value: object = None,
        reference: Mapping[str, object] | None = None,
        weights: Hashable = None,
        cluster: Names = None,
        id: Names = None,
    ) -> CohortData:
        """Read a table through a formula, written as for R's `coxph`.

        The arguments that are not listed here are those of `from_frame`.

        Args:
            formula: Such as `"Surv(time, event) ~ log(lead) + bmi + strata(sex) | age"`. Exposures come
                before the bar and confounders after it. `Surv(entry, time, status == 2)` serves too.
            strata: The strata's columns, if the formula has no `strata()`.
            cluster: The cluster's columns, if the formula has no `cluster()`.

        Returns:
            The data, with terms named as the formula writes them.

        Raises:
            DataError: The formula cannot be read or evaluated, or `from_frame` would refuse the table.
        """
        frame, parsed = as_pandas(frame), parse(formula)
        if parsed.time is None:
            raise DataError(f"A cohort's formula begins with {SURVIVAL}, and not with {parsed.case!r}.")
        if parsed.event_value is not None and event_value is not None:
            raise DataError("Give the event's value in the formula or as an argument, not both.")
        groups, clusters = parsed.role("strata", as_names(strata)), parsed.role("cluster", as_names(cluster))
        value = event_value if parsed.event_value is None else parsed.event_value
        roles = Roles(parsed.case, groups, value, weights, None, clusters)
        model = formula_model(parsed, frame, [*roles.names, *parsed.outcomes, *as_names(id)], reference or {})
        roles = cohort_roles(frame, model, roles, parsed.time, parsed.entry, id, ties)
        return cls._build(frame, roles, model, themes, scale)


def cohort_roles(
    frame: Table, model: Model, roles: Roles, time: Hashable, entry: Hashable, id: Names, ties: Ties
) -> Roles:
    """The roles with a cohort's own added, and checked."""
    require_columns(as_pandas(frame), [time])
    roles = roles._replace(
        kind=COHORT, time=time, entry=entry, id=as_names(id), ties=choice("ties", ties, get_args(Ties))
    )
    if twice := repeated([roles.case, time, *as_names(entry)]):
        raise DataError(f"Column {listed(twice)} is named more than once as time, entry or event.")
    # In (start, stop] rows a term may well be made from the times, to let an effect change.
    if entry is None and time in model.categorical:
        raise DataError(
            f"Column {time!r} is the outcome, and cannot be in the model too. For an effect that changes "
            "over time, split follow-up into (start, stop] rows."
        )
    return roles
