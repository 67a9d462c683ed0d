"""`rrjax fit`: from a file of a study's data to tables and a forest plot."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from rrjax.cli import options as shared
from rrjax.cli.options import Names, option, split
from rrjax.errors import RrjaxWarning, SettingsError
from rrjax.matched.methods.registry import DEFAULT, NAMES

if TYPE_CHECKING:
    from rrjax.matched.data.assembly import Scale


def fit(
    file: shared.File,
    case: shared.Case = None,
    strata: shared.Strata = None,
    exposures: Annotated[
        Names, option("Model", "Columns, with commas between.", show_default="the themes'")
    ] = None,
    confounders: Annotated[Names, option("Model", "Columns that are adjusted for and not shrunk.")] = None,
    themes: shared.Themes = None,
    formula: Annotated[str | None, option("Model", "Such as 'case ~ a + b + strata(set) | smoking'.")] = None,
    case_value: shared.CaseValue = None,
    reference: shared.Reference = None,
    scale: Annotated[str, option("Model", "auto, none, or median (above the controls' median).")] = "auto",
    offset: shared.Offset = None,
    weights: shared.Weights = None,
    counts: shared.Counts = None,
    cluster: shared.Cluster = None,
    unmatched: shared.Unmatched = False,
    time: shared.Time = None,
    event: shared.Event = None,
    entry: shared.Entry = None,
    event_value: shared.EventValue = None,
    ties: shared.Ties = None,
    id: shared.Id = None,
    impute: Annotated[int | None, option("Gaps", "Impute this many copies, and pool their fits.")] = None,
    limit: Annotated[Names, option("Gaps", "COLUMN=LIMIT, a detection limit or a column of them.")] = None,
    limits: Annotated[Path | None, option("Gaps", "A table with the columns name and limit.")] = None,
    log: Annotated[Names, option("Gaps", "Columns that are imputed as logs.")] = None,
    impute_with: Annotated[Names, option("Gaps", "Columns outside the model that predict the gaps.")] = None,
    method: Annotated[
        Names,
        option(
            "Fitting",
            f"Any of {', '.join(NAMES)}, with commas between; or paper, for the paper's seven.",
            show_default=f"{DEFAULT},full",
        ),
    ] = None,
    prior_odds_ratio: Annotated[
        float | None, option("Fitting", f"The upper end of the 95% range of {DEFAULT}'s prior.")
    ] = None,
    level: shared.Level = 0.95,
    interval: Annotated[
        str | None, option("Fitting", "wald or profile (full, reduced, firth), or bca (eb1, eb2).")
    ] = None,
    ess: Annotated[int | None, option("Fitting", "The effective sample size of Bayesian fits.")] = None,
    resamples: Annotated[int | None, option("Fitting", "For --interval bca.")] = None,
    seed: Annotated[int, option("Fitting", "Fixes the draws, resamples and imputations.")] = 0,
    per: shared.Increments = None,
    labels: shared.Labels = None,
    p_values: Annotated[bool, option("Tables", "Add p-values to journal tables.", "--p-values")] = False,
    describe: Annotated[bool, option("Tables", "Describe the people, by outcome.", "--describe")] = False,
    describe_also: Annotated[Names, option("Tables", "The same, with columns outside the model.")] = None,
    mixture: Annotated[bool, option("Tables", "Raise all the exposures together.", "--mixture")] = False,
    mixture_of: Annotated[Names, option("Tables", "The same, for only these exposures.")] = None,
    sensitivity: Annotated[
        bool, option("Tables", f"Fit {DEFAULT} under narrow and wide priors.", "--sensitivity")
    ] = False,
    output: Annotated[
        list[Path] | None,
        option("Files", "Figures as .csv or .json, or tables as .xlsx, .html or .tex.", "--output", "-o"),
    ] = None,
    plot: Annotated[
        list[Path] | None, option("Files", "Write the forest plot as .png, .pdf or .svg.")
    ] = None,
    save: Annotated[Path | None, option("Files", "Save each fit, without its rows, as .npz.")] = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
) -> None:
    """Analyse a case-control study, matched or not, or a cohort."""
    from rrjax.cli import fit_report
    from rrjax.cli.files import writing
    from rrjax.cli.files.reading import Options, Reading, read_by_columns, read_by_formula
    from rrjax.cli.imputing import imputing_of
    from rrjax.cli.study_options import study_of
    from rrjax.matched.analyses.comparison import compare, fit_each

    inputs = [path for path in (file, themes, labels, limits) if path]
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
    levels = shared.references(reference)
    kind, roles = study_of(
        formula,
        Options(scale=cast("Scale", scale), reference=levels, weights=weights, cluster=split(cluster)),
        case=case,
        strata=strata,
        case_value=case_value,
        counts=counts,
        unmatched=unmatched,
        time=time,
        event=event,
        entry=entry,
        event_value=event_value,
        ties=ties,
        id=id,
    )
    imputing = imputing_of(impute, limit, limits, log, impute_with, reading)
    also = imputing.names if imputing else []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RrjaxWarning)  # the report repeats each of them
        if formula:
            source = read_by_formula(file, reading, formula, kind, themes=themes, also=also, **roles)
        else:
            source = read_by_columns(
                file,
                reading,
                kind,
                exposures=split(exposures),
                confounders=split(confounders),
                offset=offset,
                themes=themes,
                also=also,
                **roles,
            )
        data = imputing.completed(source, formula, seed) if imputing else source.data()
    warnings.filterwarnings("ignore", "The IQR of", RrjaxWarning)  # each table says what took its place
    report = fit_report.FitReport(
        data, shared.increments(per), fit_report.read_labels(labels, reading), p_values
    )
    if describe or describe_also:
        report.describe(file, reading, split(describe_also))

    given = {"level": level, "interval": interval, "ess": ess, "resamples": resamples}
    options = {
        name: value for name, value in (given | {"odds_ratio": prior_odds_ratio}).items() if value is not None
    }
    if names := split(method):
        comparison = compare(data, names, seed=seed, **options)
    else:
        comparison = fit_each(
            data, [DEFAULT, "full"] if report.data.exposures else ["full"], seed, options, all_needed=False
        )
    report.estimates(comparison)
    if mixture or mixture_of:
        report.mixture(comparison, split(mixture_of) or None)
    if sensitivity:
        report.sensitivity(options, seed)
    report.write(comparison, output or [], plot or [], save)
