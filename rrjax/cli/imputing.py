"""What `rrjax fit` does with `--impute`: from a file with gaps to the data of its completed copies."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from rrjax.cli.files.formats import Wanted
from rrjax.cli.files.reading import Options, Reading, Source, read_table
from rrjax.cli.options import Names, assignments, split
from rrjax.core.text import listed, repeated
from rrjax.errors import DataError, SettingsError
from rrjax.matched.analyses.imputing.impute import impute
from rrjax.matched.analyses.imputing.variables import MOST_CODES
from rrjax.matched.data.columns import declares_categories, is_numeric, label, numbers, require_columns, tidy
from rrjax.matched.data.formula.model import FACTORS
from rrjax.matched.data.formula.syntax import Node, parse
from rrjax.matched.data.kinds.base import StudyData

ROLES = ("case", "strata", "time", "event", "entry", "id", "weights", "case_value", "event_value")
LOGS = ("log", "log2", "log10", "np.log", "np.log2", "np.log10")
# Their arguments are most often positive, and a draw below zero would then have no value.
OF_POSITIVES = (*LOGS, "log1p", "sqrt", "cut", "np.log1p", "np.sqrt")


class Imputing(NamedTuple):
    """What the options ask for. A limit is a number, or the name of a column."""

    copies: int
    limits: dict[str, float | str]
    log: list[str]
    helpers: list[str]

    @property
    def names(self) -> list[str]:
        """The columns to read, besides the model's."""
        of_limits = [each for each in self.limits.values() if isinstance(each, str)]
        return [*self.limits, *of_limits, *self.log, *self.helpers]

    def completed(self, source: Source, formula: str | None, seed: int) -> list[StudyData]:
        """The data of each copy."""
        frame, options = source.frame, source.options
        if options.get("counts"):
            raise SettingsError("--impute cannot be used with --counts. Give the file a row for each person.")
        log: dict[Hashable, bool] = dict.fromkeys(self.log, True)
        referenced, coded = list(options.get("reference", {})), []
        if formula:
            options = _with_formula(options, formula)
            positive = [name for name in _inside(formula, OF_POSITIVES) if _is_positive(frame.get(name))]
            log |= {name: True for name in [*_given_to(formula, LOGS), *positive] if name in source.columns}
            coded = [name for name in _given_to(formula, (*FACTORS, "relevel")) if name in source.columns]
        # The formula may use a factor's codes as numbers too, so the copies get them back.
        numeric = {name: float for name in coded if is_numeric(frame[name]) and name not in referenced}
        for name in [*referenced, *coded]:
            if name in source.columns and name in frame and not declares_categories(frame[name]):
                frame[name] = tidy(frame[name]).astype("category")
        # A laboratory's table of limits may list many columns that this model does not use.
        require_columns(frame, list(self.limits))
        names = [*source.columns, *self.helpers]
        copies = impute(
            frame,
            columns=names,
            limits={name: limit for name, limit in self.limits.items() if name in names},
            log=log,
            copies=self.copies,
            seed=seed,
            **{role: options.get(role) for role in ROLES},  # type: ignore[arg-type]
        )
        return [source.build(copy.astype(numeric)) for copy in copies]


def imputing_of(
    copies: int | None, pairs: Names, file: Path | None, log: Names, helpers: Names, reading: Reading
) -> Imputing | None:
    """Any of the options asks for an imputation."""
    if copies is None and not (pairs or file or log or helpers):
        return None
    limits = _read_limits(file, reading) if file else {}
    for name, text in assignments("--limit", "COLUMN=LIMIT", pairs).items():
        try:
            limits[name] = float(text)
        except ValueError:
            if "," in text:
                raise SettingsError(
                    f"Give --limit once for each column, with a decimal point, and not as {name}={text}."
                ) from None
            limits[name] = text.strip()
    return Imputing(20 if copies is None else copies, limits, split(log), split(helpers))


def _read_limits(path: Path, reading: Reading) -> dict[str, float | str]:
    table = read_table(path, Wanted(["name", "limit"], ["name"]), reading._replace(sheet=None))
    require_columns(table, ["name", "limit"])
    table = table.assign(name=tidy(table["name"]), limit=numbers(table["limit"])).dropna(subset="limit")
    if table["name"].isna().any():
        raise DataError(f"{path.name!r} has a limit with no name in row {table['name'].isna().idxmax()}.")
    names = list(map(label, table["name"]))
    if twice := repeated(names):
        raise DataError(f"{path.name!r} has more than one limit for {listed(twice)}.")
    return dict(zip(names, table["limit"], strict=True))


def _with_formula(options: Options, formula: str) -> Options:
    """The options, with the roles that the formula gives to columns."""
    parsed = parse(formula)
    options = options | Options(strata=parsed.role("strata", []) or options.get("strata"))
    if parsed.time is None:
        return options | Options(case=parsed.case)
    options |= Options(time=parsed.time, event=parsed.case)
    if parsed.entry is not None:
        options["entry"] = parsed.entry
    return options if parsed.event_value is None else options | Options(event_value=parsed.event_value)


def _given_to(formula: str, functions: tuple[str, ...]) -> list[str]:
    """The columns that are themselves the argument of one of these functions."""
    return [node.value for node in _arguments(formula, functions) if node.kind == "name"]


def _inside(formula: str, functions: tuple[str, ...]) -> list[str]:
    """The columns from which such an argument is computed."""
    return [
        part.value for node in _arguments(formula, functions) for part in node.walk() if part.kind == "name"
    ]


def _arguments(formula: str, functions: tuple[str, ...]) -> list[Node]:
    calls = [node for node in parse(formula).walk() if node.kind == "call" and node.value in functions]
    return [call.arguments[0] for call in calls if call.arguments]


def _is_positive(column: pd.Series | None) -> bool:
    """Few distinct values are codes, which are imputed as they are."""
    if column is None:
        return False
    values = pd.to_numeric(column.astype(object), errors="coerce").dropna()
    return bool((values > 0).all()) and values.nunique() > MOST_CODES
