"""`rrjax fit`: from a file of matched data to tables and a forest plot."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from rrjax.errors import RrjaxWarning, SettingsError
from rrjax.matched.methods.registry import DEFAULT, NAMES

if TYPE_CHECKING:
    from rrjax.matched.data.assembly import Scale
    from rrjax.matched.results.increments import Per

Names = list[str] | None


def _option(panel: str, text: str, *flags: str, show_default: bool | str = True) -> typer.models.OptionInfo:
    return typer.Option(*flags, help=text, rich_help_panel=panel, show_default=show_default)


def fit(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="CSV, Excel, Parquet, Stata, SPSS or SAS.")
    ],
    case: Annotated[str | None, _option("Model", "The outcome column.", show_default="case")] = None,
    strata: Annotated[Names, _option("Model", "The columns that identify a set.", show_default="set")] = None,
    exposures: Annotated[
        Names, _option("Model", "Columns, with commas between.", show_default="the themes'")
    ] = None,
    confounders: Annotated[Names, _option("Model", "Columns that are adjusted for and not shrunk.")] = None,
    themes: Annotated[
        Path | None,
        _option("Model", "A table with the columns exposure and theme."),
    ] = None,
    formula: Annotated[
        str | None, _option("Model", "Such as 'case ~ a + b + strata(set) | smoking'.")
    ] = None,
    case_value: Annotated[str | None, _option("Model", "The value that marks a case.")] = None,
    reference: Annotated[Names, _option("Model", "COLUMN=LEVEL; repeat it for each column.")] = None,
    scale: Annotated[str, _option("Model", "auto, none, or median (above the controls' median).")] = "auto",
    offset: Annotated[str | None, _option("Model", "A column added to the log odds.")] = None,
    weights: Annotated[str | None, _option("Model", "A column of sampling weights.")] = None,
    counts: Annotated[str | None, _option("Model", "A column that counts identical sets.")] = None,
    cluster: Annotated[Names, _option("Model", "Columns for cluster-robust standard errors.")] = None,
    method: Annotated[
        Names,
        _option(
            "Fitting",
            f"Any of {', '.join(NAMES)}, with commas between; or paper, for the paper's seven.",
            show_default=f"{DEFAULT},full",
        ),
    ] = None,
    prior_odds_ratio: Annotated[
        float | None, _option("Fitting", f"The upper end of the 95% range of {DEFAULT}'s prior.")
    ] = None,
    level: Annotated[float, _option("Fitting", "The coverage of the intervals.")] = 0.95,
    interval: Annotated[
        str | None, _option("Fitting", "wald or profile (full, reduced, firth), or bca (eb1, eb2).")
    ] = None,
    ess: Annotated[int | None, _option("Fitting", "The effective sample size of Bayesian fits.")] = None,
    resamples: Annotated[int | None, _option("Fitting", "For --interval bca.")] = None,
    seed: Annotated[int, _option("Fitting", "Fixes the draws and the resamples.")] = 0,
    per: Annotated[
        Names, _option("Tables", "unit, sd, iqr, or COLUMN=INCREMENT; repeat that for each column.")
    ] = None,
    labels: Annotated[Path | None, _option("Tables", "A table with the columns name and label.")] = None,
    p_values: Annotated[bool, _option("Tables", "Add p-values to journal tables.", "--p-values")] = False,
    describe: Annotated[bool, _option("Tables", "Describe the cases and controls.", "--describe")] = False,
    describe_also: Annotated[Names, _option("Tables", "The same, with columns outside the model.")] = None,
    mixture: Annotated[bool, _option("Tables", "Raise all the exposures together.", "--mixture")] = False,
    mixture_of: Annotated[Names, _option("Tables", "The same, for only these exposures.")] = None,
    sensitivity: Annotated[
        bool, _option("Tables", f"Fit {DEFAULT} under narrow and wide priors.", "--sensitivity")
    ] = False,
    output: Annotated[
        list[Path] | None,
        _option("Files", "Figures as .csv or .json, or tables as .xlsx, .html or .tex.", "--output", "-o"),
    ] = None,
    plot: Annotated[
        list[Path] | None, _option("Files", "Write the forest plot as .png, .pdf or .svg.")
    ] = None,
    save: Annotated[Path | None, _option("Files", "Save each fit, without its rows, as .npz.")] = None,
    sheet: Annotated[str | None, _option("Files", "The Excel sheet to read.")] = None,
    encoding: Annotated[
        str | None, _option("Files", "Of the file's text.", show_default="its own, or UTF-8")
    ] = None,
    decimal: Annotated[
        str | None, _option("Files", "The decimal mark, where the file leaves it in doubt.")
    ] = None,
) -> None:
    """Analyse a matched case-control study."""
    from rrjax.cli import fit_report, writing
    from rrjax.cli.reading import Options, Reading, read_by_formula, read_matched
    from rrjax.matched.analyses.comparison import compare, fit_each

    inputs = [path for path in (file, themes, labels) if path]
    destinations = [
        (output, writing.TABLE_SUFFIXES),
        (plot, writing.FIGURE_SUFFIXES),
        (save and [save], [".npz"]),
    ]
    for paths, suffixes in destinations:
        for path in paths or []:
            writing.check_destination(path, suffixes, inputs)
    if formula and (case or exposures or confounders or offset):
        raise SettingsError("--formula takes the place of --case, --exposures, --confounders and --offset.")
    if not (formula or exposures or themes or confounders):
        raise SettingsError("Name the exposures with --exposures, --themes or --formula.")

    reading = Reading(encoding, decimal, sheet)
    shared = Options(
        scale=cast("Scale", scale),
        case_value=case_value,
        reference=_references(reference),
        weights=weights,
        counts=counts,
        cluster=_split(cluster),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RrjaxWarning)  # the report repeats each of them
        if formula:
            data = read_by_formula(file, reading, formula, _split(strata), themes, **shared)
        else:
            data = read_matched(
                file,
                reading,
                case=case or "case",
                strata=_split(strata) or ["set"],
                exposures=_split(exposures),
                confounders=_split(confounders),
                offset=offset,
                themes=themes,
                **shared,
            )
    warnings.filterwarnings("ignore", "The IQR of", RrjaxWarning)  # each table says what took its place
    report = fit_report.FitReport(data, _increments(per), fit_report.read_labels(labels, reading), p_values)
    if describe or describe_also:
        report.describe(file, reading, _split(describe_also))

    given = {"level": level, "interval": interval, "ess": ess, "resamples": resamples}
    options = {
        name: value for name, value in (given | {"odds_ratio": prior_odds_ratio}).items() if value is not None
    }
    if names := _split(method):
        comparison = compare(data, names, seed=seed, **options)
    else:
        comparison = fit_each(
            data, [DEFAULT, "full"] if data.exposures else ["full"], seed, options, all_needed=False
        )
    report.estimates(comparison)
    if mixture or mixture_of:
        report.mixture(comparison, _split(mixture_of) or None)
    if sensitivity:
        report.sensitivity(options, seed)
    report.write(comparison, output or [], plot or [], save)


def _increments(values: Names) -> "Per | None":
    if not values or (len(values) == 1 and "=" not in values[0]):
        return cast("Per", values[0].strip().lower()) if values else None
    increments: dict[str, object] = {}
    # A comma ends a pair only after its increment, since a term such as pmin(x, 5) has commas of its own.
    for pair in (pair for value in values for pair in re.findall(r".+?=[^=,()]+(?:,|$)|.+", value)):
        name, _, size = pair.removesuffix(",").rpartition("=")
        if not name:
            raise SettingsError(f"Write --per as unit, sd or iqr, or as COLUMN=INCREMENT, not {pair!r}.")
        try:
            increments[name.strip()] = float(size)
        except ValueError:
            increments[name.strip()] = size.strip().lower()
    return cast("Per", increments)


def _split(values: Names) -> list[str]:
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


def _references(pairs: Names) -> dict[str, str]:
    if wrong := [pair for pair in pairs or [] if "=" not in pair]:
        raise SettingsError(f"Write --reference as COLUMN=LEVEL, not {wrong[0]!r}.")
    return {name.strip(): level for name, _, level in (pair.partition("=") for pair in pairs or [])}
