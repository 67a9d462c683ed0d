"""`scan`: from a table of people to a table of exposures."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from typing import Literal

import numpy as np
import pandas as pd

from rrjax.core.checks import choice, whole_number
from rrjax.core.progress import progress_bar
from rrjax.core.status import Status
from rrjax.core.text import counted, listed, repeated
from rrjax.errors import DataError, RrjaxWarning, SettingsError
from rrjax.matched.analyses.scanning import exposures as block
from rrjax.matched.analyses.scanning.models import Fits, Models
from rrjax.matched.data import columns
from rrjax.matched.data.assembly import assemble
from rrjax.matched.data.columns import Names, Table, as_names
from rrjax.matched.data.kinds.cohort import cohort_roles
from rrjax.matched.data.kinds.notes import design_notes
from rrjax.matched.data.kinds.words import MATCHED, UNMATCHED
from rrjax.matched.data.selection import Roles, Ties
from rrjax.matched.data.terms import column_model
from rrjax.matched.data.themes import GivenThemes, build_themes, named_exposures
from rrjax.matched.methods.registry import resolve
from rrjax.matched.results.increments import Choice, Per, Spread, check_per
from rrjax.matched.results.tables import effect_table

CELLS_AT_ONCE = 2**18  # rows times exposures
MOST_QUANTILES = 10
STATUSES = np.array([status.name.lower() for status in Status], object)
UNREADABLE = "unreadable"


def scan(
    frame: Table,
    *,
    case: Hashable = None,
    strata: Names = None,
    exposures: Names = None,
    confounders: Names = (),
    per: Per = "unit",
    quantiles: int | None = None,
    trend: Literal["median", "rank"] = "median",
    method: Literal["full", "firth"] = "full",
    level: float = 0.95,
    interval: Literal["wald", "profile"] | None = None,
    themes: GivenThemes = None,
    case_value: object = None,
    reference: Mapping[str, object] | None = None,
    offset: Hashable = None,
    weights: Hashable = None,
    counts: Hashable = None,
    cluster: Names = None,
    time: Hashable = None,
    event: Hashable = None,
    entry: Hashable = None,
    ties: Ties | None = None,
    event_value: object = None,
    id: Names = None,
) -> pd.DataFrame:
    """Fit one model for each exposure, adjusted for the confounders and for no other exposure.

    Each model uses its own complete rows, and is the one that `fit` gives for that exposure alone.

    Args:
        frame: A pandas or Polars frame with a row for each person.
        case: The outcome column of a case-control study.
        strata: The column, or columns, that identify the matched set or a cohort's strata. A case-control
            study with none is unmatched.
        exposures: Columns of numbers, or of two categories. By default, those that `themes` names.
        confounders: Columns that every model adjusts for.
        per: The increment that effects are given for, as in `Fit.summary`, from each exposure's own rows.
        quantiles: Split each exposure into this many groups at the controls' quantiles, such as 4.
        trend: The score of each group in the test for trend: its controls' median, or its rank.
        method: "full", or "firth", which has an estimate under separation.
        level: The coverage of the intervals.
        interval: "wald" or "profile", if not the method's default.
        themes: They label the rows, and change no estimate.
        case_value: The value of `case` that marks a case.
        reference: The reference level of categorical columns.
        offset: A column that is added to the log odds with a coefficient of one.
        weights: A column of sampling weights, one for each set.
        counts: A column that says how many identical sets each stands for.
        cluster: Columns that group dependent sets, for robust standard errors.
        time: With `event`, in place of `case`, for Cox regression. A cohort's quantiles are of all its rows.
        event: As in `CohortData.from_frame`, like the rest.
        entry: The times after which rows are at risk.
        ties: "efron", the default, or "breslow".
        event_value: The value of `event` that marks an event.
        id: Whose row it is, where people have several.

    Returns:
        A row for each exposure, with the columns of `Fit.summary`; `q_value`, by Benjamini and Hochberg's
            method over the exposures that have a p-value; the `cases` and `controls` used; and `status`,
            which is "ok" unless there is no estimate, when `reason` says why and a warning is given. With
            `quantiles` there is a row for each exposure and group, compared with the lowest group. Its values
            run `from` one number `to` another, and `q_value` is that of the exposure's `p_trend`. In a
            cohort, `cases` counts the rows with an event and `controls` the others.

    Raises:
        DataError: If a column is absent, or the outcome, sets or confounders cannot be used.
        SettingsError: If an option is unknown or out of range, or the method cannot honour clusters.
    """
    options = {"level": level} if interval is None else {"level": level, "interval": interval}
    settings = resolve(choice("method", method, ["full", "firth"]), **options)
    choice("trend", trend, ["median", "rank"])
    frame, confounders = columns.as_pandas(frame), as_names(confounders)
    names = named_exposures(themes) if exposures is None else as_names(exposures)
    if not names:
        raise DataError("Name the columns to scan, as exposures.")
    of_exposures: dict[Hashable, object] = {
        name: at for name, at in (reference or {}).items() if name in names
    }
    of_confounders = {name: at for name, at in (reference or {}).items() if name not in of_exposures}
    roles = Roles(case, as_names(strata), case_value, weights, counts, as_names(cluster))
    if time is None and event is None:
        _refuse("a cohort, with time= and event=", entry=entry, ties=ties, event_value=event_value, id=id)
        roles = roles._replace(kind=UNMATCHED if strata is None else MATCHED)
    else:
        _refuse("a case-control study", case=case, case_value=case_value, counts=counts)
        roles = roles._replace(case=event, case_value=event_value)
    if roles.case is None or (time is None) != (event is None):
        raise SettingsError(
            "Name the outcome: case= for a case-control study, or time= and event= for a cohort."
        )
    model = column_model(frame, roles.case, [], confounders, offset, of_confounders)
    if time is not None:
        roles = cohort_roles(frame, model, roles, time, entry, id, ties or "efron")
    columns.require_columns(frame, [*roles.names, *names, *confounders])
    if twice := repeated([roles.case, *as_names(None if entry else time), *names, *confounders]):
        raise DataError(f"Column {listed(twice)} is named more than once as outcome, exposure or confounder.")
    plain_names = [str(name) for name in names]
    choices, per_unit = check_per(per, dict.fromkeys(plain_names)), isinstance(per, str) and per == "unit"
    if quantiles is not None:
        quantiles = whole_number("quantiles", quantiles, 2, MOST_QUANTILES)
        if not per_unit:
            raise SettingsError("Give per= or quantiles=, not both.")
    theme_of = (
        build_themes(themes, plain_names, {}, None).of_each() if themes is not None else [""] * len(names)
    )

    base = assemble(frame, roles, model, "auto")
    models, parts, faults = Models(base, settings), [], []
    step = max(CELLS_AT_ONCE // len(frame), 1)
    with progress_bar("exposures") as report:
        for start in range(0, len(names), step):
            report("Scanning", start, len(names))
            part = slice(start, start + step)
            values, terms, unreadable = block.read_exposures(frame, names[part], of_exposures)
            values = models.people.in_usable_sets(values[models.people.positions])
            if quantiles is None:
                table = _continuous(models, values, [choices.get(name, "unit") for name in plain_names[part]])
            else:
                table = _by_quantile(models, values, quantiles, trend)
            table["exposure"] = np.array(terms, object)[table.index]
            parts.append(table.set_axis(table.index + start))
            faults += unreadable

    table = _finished(pd.concat(parts), np.array(faults, object), np.array(theme_of, object))
    if per_unit and quantiles is None:
        table = table.drop(columns="per")
    usage = base.selection.usage
    cautions = [f"Before the exposures' own missing values: {usage}"] if usage.left_out else []
    cautions += [*base.cautions, *_failure_notes(table)]
    for message in cautions:
        warnings.warn(message, RrjaxWarning, stacklevel=2)
    notes = [*design_notes(base.recipe, base.selection), *cautions]
    table.attrs = {"level": level, "per": per if isinstance(per, str) else "increment", "notes": notes}
    return table


def _refuse(purpose: str, **arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise SettingsError(f"{given[0]}= is for {purpose}.")


def _continuous(models: Models, values: np.ndarray, choices: list[Choice]) -> pd.DataFrame:
    """A row for each exposure, labelled by its place in the block."""
    people, (low, high, two_valued) = models.people, block.ends(values)
    span = np.where(high > low, high - low, 1)
    fits = models.fit((people.within_sets(values) / span)[..., None])
    amounts = np.ones(len(span))
    if set(choices) != {"unit"}:
        sd = iqr = span * block.standard_deviations((values - low) / span, people.copies)
        if "iqr" in choices:
            iqr = np.diff(block.quantiles(values, people.copies, [0.25, 0.75]), axis=0)[0]
        spreads = map(Spread._make, np.column_stack([sd, iqr, span * two_valued]).tolist())
        for place, (spread, each) in enumerate(zip(spreads, choices, strict=True)):
            amounts[place], label = spread.increment(each)
            if each == "iqr" and label.startswith("SD") and fits.status[place] == Status.OK:
                fits.reason[place] = "Its IQR is zero, so the effect is given per SD."
    found = {name: value[:, 0] for name, value in fits.values.items()}
    table = effect_table(found, span / amounts, pd.RangeIndex(len(span)), people.kind)
    amounts[fits.status != Status.OK] = np.nan
    return table.assign(per=amounts, **people.tally(~np.isnan(values)), **_outcome(fits, table.index))


def _by_quantile(models: Models, values: np.ndarray, count: int, trend: str) -> pd.DataFrame:
    """A row for each group of each exposure, labelled by the exposure's place in the block."""
    people = models.people
    member = block.quantile_groups(values, people, count)
    by_group = np.where(member, values[..., None], np.nan).reshape(len(values), -1)
    low, high = np.fmin.reduce(by_group), np.fmax.reduce(by_group)
    score = np.tile(np.arange(count, dtype=float), values.shape[1])
    if trend == "median":
        median = block.quantiles(by_group[people.baseline], people.copies[people.baseline], [0.5])[0]
        score = np.where(np.isnan(median), low, median)  # a binary exposure may be in cases alone
        score /= np.fmax.reduce(np.abs(values), initial=np.finfo(float).tiny).repeat(count)
    known = np.where(np.isnan(values), np.nan, 1)[..., None]
    scores = (member * np.nan_to_num(score).reshape(-1, count)).sum(axis=2, keepdims=True)
    fits, slope = (models.fit(people.within_sets(x * known)) for x in (member[..., 1:], scores))

    # The lowest group is the reference, so its effect is zero and has no interval.
    found = {name: np.insert(value, 0, np.nan, axis=1) for name, value in fits.values.items()}
    found["estimate"][fits.status == Status.OK, 0] = 0
    place, group = np.divmod(np.arange(len(low)), count)
    table = effect_table(
        {name: value.ravel() for name, value in found.items()}, 1.0, pd.Index(place), people.kind
    )
    more = {"quantile": group + 1, "p_trend": slope.values["p_value"][place, 0], "from": low, "to": high}
    table = table.assign(**more, **people.tally(~np.isnan(by_group)), **_outcome(fits, place))
    return table[(group == 0) | ~np.isnan(low)]


def _outcome(fits: Fits, places: np.ndarray | pd.Index) -> dict[str, np.ndarray]:
    return {"status": STATUSES[fits.status[places]], "reason": fits.reason[places]}


def _finished(table: pd.DataFrame, faults: np.ndarray, themes: np.ndarray) -> pd.DataFrame:
    """Add what depends on all the exposures. The rows come labelled by their exposures' places."""
    places, tested = table.index.to_numpy(), "p_trend" if "quantile" in table else "p_value"
    q_values = benjamini_hochberg(table[tested].to_numpy()[~table.index.duplicated()])
    table.insert(list(table).index(tested) + 1, "q_value", q_values[places])
    unreadable = faults[places] != ""
    table.loc[unreadable, "status"], table.loc[unreadable, "reason"] = UNREADABLE, faults[places][unreadable]
    table.insert(list(table).index("status"), "theme", themes[places])
    return table.set_index(["exposure", "quantile"] if "quantile" in table else "exposure")


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """R's `p.adjust(p, "BH")`, for which NaN is no test."""
    tests = np.count_nonzero(~np.isnan(p_values))
    order, adjusted = np.argsort(p_values)[:tests][::-1], np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum.accumulate(p_values[order] * tests / np.arange(tests, 0, -1))
    return adjusted


def _failure_notes(table: pd.DataFrame) -> list[str]:
    failed = table.index[table["status"] != "ok"].get_level_values("exposure").unique()
    if failed.empty:
        return []
    return [
        f"No estimate for {counted(len(failed), 'exposure')}: {listed(failed, 4)}. See `status` and `reason`."
    ]
