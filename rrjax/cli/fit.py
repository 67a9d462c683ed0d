"""`rrjax fit`: from a file of matched data to tables and a forest plot."""

import re
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from rrjax.errors import RrjaxWarning, SettingsError

Names = list[str] | None


def _option(panel: str, text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel=panel, **settings)


def fit(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="CSV, Excel, Parquet, Stata or SAS.")
    ],
    case: Annotated[str | None, _option("Model", "The outcome column.", show_default="case")] = None,
    strata: Annotated[Names, _option("Model", "The columns that identify a set.", show_default="set")] = None,
    exposures: Annotated[
        Names, _option("Model", "Columns, with commas between.", show_default="the themes'")
    ] = None,
    confounders: Annotated[Names, _option("Model", "Columns that are adjusted for and not shrunk.")] = None,
    themes: Annotated[
        Path | None,
        _option("Model", "A table with the columns exposure and theme.", exists=True, dir_okay=False),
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
    cluster: Annotated[str | None, _option("Model", "A column for cluster-robust standard errors.")] = None,
    method: Annotated[
        Names,
        _option(
            "Fitting",
            "full, reduced, eb1, eb2, two_stage, lasso, ridge, firth or partial_factor, with commas between.",
            show_default="the first seven",
        ),
    ] = None,
    level: Annotated[float, _option("Fitting", "The coverage of the intervals.")] = 0.95,
    interval: Annotated[
        str | None, _option("Fitting", "wald or profile, for full, reduced and firth.")
    ] = None,
    ess: Annotated[int | None, _option("Fitting", "The effective sample size of Bayesian fits.")] = None,
    resamples: Annotated[int | None, _option("Fitting", "Bootstrap resamples for eb1 and eb2.")] = None,
    seed: Annotated[int, _option("Fitting", "Fixes the draws and the resamples.")] = 0,
    output: Annotated[
        list[Path] | None, _option("Files", "Write the table as .csv or .json.", "--output", "-o")
    ] = None,
    plot: Annotated[
        list[Path] | None, _option("Files", "Write the forest plot as .png, .pdf or .svg.")
    ] = None,
    sheet: Annotated[str | None, _option("Files", "The Excel sheet to read.")] = None,
    encoding: Annotated[str, _option("Files", "Of text and SAS files.", show_default="UTF-8")] = "utf-8-sig",
    decimal: Annotated[
        str | None, _option("Files", "The decimal mark, where the file leaves it in doubt.")
    ] = None,
) -> None:
    """Analyse a matched case-control study."""
    from rrjax.cli import writing
    from rrjax.cli.reading import Layout, read_table
    from rrjax.matched.analyses.comparison import compare
    from rrjax.matched.data.columns import label
    from rrjax.matched.data.matched_data import MatchedData
    from rrjax.matched.data.themes import named_exposures

    for paths, suffixes in [(output, writing.TABLE_SUFFIXES), (plot, writing.FIGURE_SUFFIXES)]:
        for path in paths or []:
            writing.check_destination(path, suffixes, [file] if themes is None else [file, themes])
    if formula and (case or exposures or confounders or offset):
        raise SettingsError("--formula takes the place of --case, --exposures, --confounders and --offset.")
    if not (formula or exposures or themes):
        raise SettingsError("Name the exposures with --exposures, --themes or --formula.")

    themes_layout = Layout(["exposure", "exposures", "theme", "themes"], encoding=encoding, decimal=decimal)
    table = None if themes is None else read_table(themes, themes_layout)
    common: dict[str, Any] = {"themes": table, "scale": scale, "case_value": case_value, "weights": weights}
    common |= {"reference": _references(reference), "cluster": cluster, "counts": counts}
    sets = _split(strata) or ([] if formula and "strata(" in formula else ["set"])
    if formula:
        names = _words(formula)
        ids = [*sets, *_words(" ".join(re.findall(r"(?:strata|cluster)\((.*?)\)", formula)))]
    else:
        case, exposures = case or "case", _split(exposures) or list(map(label, named_exposures(table)))
        names, ids = [case, *exposures, *_split(confounders), *filter(None, [offset])], sets
    ids = [*ids, *filter(None, [cluster])]
    frame = read_table(
        file,
        Layout(names[:1], [*names, *ids, *filter(None, [weights, counts])], ids, encoding, decimal, sheet),
    )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RrjaxWarning)  # the report says what was left out
        if formula:
            data = MatchedData.from_formula(formula, frame, strata=sets or None, **common)
        else:
            columns: dict[str, Any] = {
                "exposures": exposures,
                "confounders": _split(confounders),
                "offset": offset,
            }
            data = MatchedData.from_frame(frame, case=case, strata=sets, **columns, **common)
    options: dict[str, Any] = {"level": level, "interval": interval, "ess": ess, "resamples": resamples}
    options = {name: value for name, value in options.items() if value is not None}
    comparison = compare(data, _split(method) or None, seed=seed, **options)
    alone = len(comparison) == 1 and not comparison.failures
    typer.echo(repr(next(iter(comparison.values())) if alone else comparison))

    try:
        for path in output or []:
            writing.write_table(comparison, path)
        for path in plot or []:
            from rrjax.plots.forest import plot_forest

            plot_forest(comparison).savefig(path, dpi=300)
    except OSError as error:
        raise SettingsError(f"Cannot write {str(path)!r}: {error.strerror}.") from None


def _split(values: Names) -> list[str]:
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


def _words(formula: str) -> list[str]:
    """Whatever in a formula could be a column's name."""
    return [quoted or plain for quoted, plain in re.findall(r"`(.*?)`|([^\W\d][\w.]*+)(?!\()", formula)]


def _references(pairs: Names) -> dict[str, str]:
    if wrong := [pair for pair in pairs or [] if "=" not in pair]:
        raise SettingsError(f"Write --reference as COLUMN=LEVEL, not {wrong[0]!r}.")
    return {name.strip(): level for name, _, level in (pair.partition("=") for pair in pairs or [])}
