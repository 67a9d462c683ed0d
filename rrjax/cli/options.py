"""The options that the commands on a study's data share."""

import csv
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from rrjax.errors import SettingsError

if TYPE_CHECKING:
    from rrjax.matched.results.increments import Per

Names = list[str] | None


def option(panel: str, text: str, *flags: str, show_default: bool | str = True) -> typer.models.OptionInfo:
    return typer.Option(*flags, help=text, rich_help_panel=panel, show_default=show_default)


File = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="CSV, Excel, Parquet, Stata, SPSS or SAS.")
]
Case = Annotated[str | None, option("Model", "The outcome column.", show_default="case")]
Strata = Annotated[
    Names, option("Model", "The columns that identify a set, or a cohort's strata.", show_default="set")
]
Themes = Annotated[Path | None, option("Model", "A table with the columns exposure and theme.")]
CaseValue = Annotated[str | None, option("Model", "The value that marks a case.")]
Reference = Annotated[Names, option("Model", "COLUMN=LEVEL; repeat it for each column.")]
Offset = Annotated[str | None, option("Model", "A column added to the log odds or log hazard.")]
Weights = Annotated[str | None, option("Model", "A column of sampling weights.")]
Counts = Annotated[str | None, option("Model", "A column that counts identical sets, or unmatched people.")]
Cluster = Annotated[Names, option("Model", "Columns for cluster-robust standard errors.")]
Unmatched = Annotated[bool, option("Model", "There are no sets: use logistic regression.", "--unmatched")]
Time = Annotated[str | None, option("Cohort", "The time of the event or of censoring, for Cox regression.")]
Event = Annotated[str | None, option("Cohort", "The column that says which it was.", show_default="event")]
Entry = Annotated[str | None, option("Cohort", "The time after which each row is at risk.")]
EventValue = Annotated[str | None, option("Cohort", "The value that marks an event.")]
Ties = Annotated[str | None, option("Cohort", "efron or breslow.", show_default="efron")]
Id = Annotated[Names, option("Cohort", "The columns that say whose row it is, where people have several.")]
Level = Annotated[float, option("Fitting", "The coverage of the intervals.")]
Increments = Annotated[
    Names, option("Tables", "unit, sd, iqr, or COLUMN=INCREMENT; repeat that for each column.")
]
Labels = Annotated[Path | None, option("Tables", "A table with the columns name and label.")]
Sheet = Annotated[str | None, option("Files", "The Excel sheet to read.")]
Encoding = Annotated[str | None, option("Files", "Of the file's text.", show_default="its own, or UTF-8")]
Decimal = Annotated[str | None, option("Files", "The decimal mark, where the file leaves it in doubt.")]


def split(values: Names) -> list[str]:
    """Names with commas between. One that holds a comma goes in double quotes, as in a CSV file."""
    rows = csv.reader([line for value in values or [] for line in value.splitlines()], skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def assignments(flag: str, form: str, pairs: Names) -> dict[str, str]:
    """The values of an option that is written as COLUMN=VALUE."""
    if wrong := [pair for pair in pairs or [] if "=" not in pair]:
        raise SettingsError(f"Write {flag} as {form}, not {wrong[0]!r}.")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs or [])}


def references(pairs: Names) -> dict[str, str]:
    return assignments("--reference", "COLUMN=LEVEL", pairs)


def increments(values: Names) -> "Per | None":
    if not values or (len(values) == 1 and "=" not in values[0]):
        return cast("Per", values[0].strip().lower()) if values else None
    sizes: dict[str, object] = {}
    # A comma ends a pair only after its increment, since a term such as pmin(x, 5) has commas of its own.
    for pair in (pair for value in values for pair in re.findall(r".+?=[^=,()]+(?:,|$)|.+", value)):
        name, _, size = pair.removesuffix(",").rpartition("=")
        if not name:
            raise SettingsError(f"Write --per as unit, sd or iqr, or as COLUMN=INCREMENT, not {pair!r}.")
        try:
            sizes[name.strip()] = float(size)
        except ValueError:
            sizes[name.strip()] = size.strip().lower()
    return cast("Per", sizes)
