"""The kind of study that a command's options describe."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, cast

from rrjax.cli.files.reading import Options
from rrjax.cli.options import Names, split
from rrjax.errors import SettingsError
from rrjax.matched.data.formula.syntax import parse
from rrjax.matched.data.kinds.words import COHORT, MATCHED, UNMATCHED, Kind

# The options that each kind of study takes, besides those that all do.
TAKES = {
    MATCHED: ("case", "case_value", "counts", "strata"),
    UNMATCHED: ("case", "case_value", "counts", "unmatched"),
    COHORT: ("time", "event", "entry", "event_value", "ties", "id", "strata"),
}
OTHERWISE = {
    MATCHED: "is for a cohort. Name its outcome with --time and --event, or with Surv() in a formula.",
    UNMATCHED: "cannot be used with --unmatched.",
    COHORT: "is not for a cohort, which takes --event, --event-value and --weights.",
}


class Study(NamedTuple):
    """A kind of study, and the arguments that describe it to that kind's `from_frame` or `from_formula`."""

    kind: Kind
    options: Options


def study_of(formula: str | None, shared: Options, **given: str | Names | bool) -> Study:
    """`given` has the options of `TAKES`, as the command got them."""
    named = {
        name: split(value) if isinstance(value, list) else value for name, value in given.items() if value
    }
    if formula and (replaced := named.keys() & {"case", "time", "event", "entry"}):
        raise SettingsError(f"--formula takes the place of --{min(replaced)}.")
    has_times = parse(formula).time is not None if formula else "time" in named or "event" in named
    kind = COHORT if has_times else UNMATCHED if "unmatched" in named else MATCHED
    if foreign := [name for name in named if name not in TAKES[kind]]:
        raise SettingsError(f"--{foreign[0].replace('_', '-')} {OTHERWISE[kind]}")
    named.pop("unmatched", None)
    defaults: Mapping[str, object] = (
        {"time": "time", "event": "event"} if kind == COHORT else {"case": "case"}
    )
    return Study(kind, cast(Options, {**shared, **({} if formula else defaults), **named}))
