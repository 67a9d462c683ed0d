"""`rrjax scan`: from a file of a study's data to a model for each exposure."""

import warnings
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rrjax.cli import options as shared
from rrjax.cli.options import Names, option, split
from rrjax.errors import DataError, RrjaxWarning, SettingsError

if TYPE_CHECKING:
    import pandas as pd

    from rrjax.matched.results.journal.table import JournalTable

Paths = list[Path] | None


def scan(
    file: shared.File,
    case: shared.Case = None,
    strata: shared.Strata = None,
    exposures: Annotated[
        Names,
        option("Model", "Columns, with commas between. * stands for any text.", show_default="the themes'"),
    ] = None,
    confounders: Annotated[Names, option("Model", "Columns that every model is adjusted for.")] = None,
    themes: shared.Themes = None,
    case_value: shared.CaseValue = None,
    reference: shared.Reference = None,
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
    quantiles: Annotated[
        int | None, option("Fitting", "Split at the controls' or the cohort's quantiles: 4 for quartiles.")
    ] = None,
    trend: Annotated[
        Literal["median", "rank"], option("Fitting", "Each group's score for trend.")
    ] = "median",
    method: Annotated[Literal["full", "firth"], option("Fitting", "firth allows separation.")] = "full",
    level: shared.Level = 0.95,
    per: shared.Increments = None,
    labels: shared.Labels = None,
    top: Annotated[
        int, option("Tables", "The most exposures to print, and to draw in the forest plot.")
    ] = 40,
    fdr: Annotated[float, option("Tables", "The false discovery rate at which findings are counted.")] = 0.05,
    output: Annotated[
        Paths,
        option(
            "Files", "Every exposure: figures as .csv, or a table as .xlsx, .html or .tex.", "--output", "-o"
        ),
    ] = None,
    plot: Annotated[Paths, option("Files", "Write the forest plot as .png, .pdf or .svg.")] = None,
    volcano: Annotated[Paths, option("Files", "Write the volcano plot, likewise.")] = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
) -> None:
    """Fit one adjusted model for each of many exposures."""
    from rrjax import plots
    from rrjax.cli.files import writing
    from rrjax.cli.files.formats import Wanted
    from rrjax.cli.files.reading import Options, Reading, design_columns, read_study_table, read_themes
    from rrjax.cli.fit_report import read_labels
    from rrjax.cli.study_options import study_of
    from rrjax.core.checks import number_between, whole_number
    from rrjax.matched.analyses.scanning.scan import scan as scan_frame
    from rrjax.matched.data.columns import label
    from rrjax.matched.data.themes import named_exposures
    from rrjax.matched.results.journal.formats import WRITERS

    inputs = [path for path in (file, themes, labels) if path]
    for path in output or []:
        writing.check_destination(path, (".csv", *WRITERS), inputs)
    for path in [*(plot or []), *(volcano or [])]:
        writing.check_destination(path, writing.FIGURE_SUFFIXES, inputs)
    top, fdr = whole_number("--top", top, 1), number_between("--fdr", fdr, 0, 1)
    reading = Reading(encoding, decimal, sheet)
    given_themes, texts = read_themes(themes, reading), read_labels(labels, reading)
    names = split(exposures) or [label(name) for name in named_exposures(given_themes)]
    if not names:
        raise SettingsError("Name the exposures with --exposures or --themes.")

    kind, roles = study_of(
        None,
        Options(reference=shared.references(reference), weights=weights, cluster=split(cluster)),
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
    adjusted = [*split(confounders), *filter(None, [offset])]
    wanted = Wanted([*adjusted, *names], others_too=any("*" in name for name in names))
    frame, roles = read_study_table(file, wanted, reading, kind, roles)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RrjaxWarning)  # the notes repeat each of them
        table = scan_frame(  # type: ignore[misc]
            frame,
            exposures=_matching(names, list(frame.columns), [*design_columns(roles), *adjusted]),
            confounders=split(confounders),
            per=shared.increments(per) or "unit",
            quantiles=quantiles,
            trend=trend,
            method=method,
            level=level,
            themes=given_themes,
            offset=offset,
            **roles,  # type: ignore[arg-type]
        )
    typer.echo(repr(_as_text(table, texts, fdr, top)))
    for path in output or []:
        if path.suffix.lower() == ".csv":
            writing.write_frame(table, path)
        else:
            _as_text(table, texts, fdr, len(table)).save(path)
    for path in plot or []:
        writing.write_figure(plots.plot_scan(table, top=top, labels=texts), path)
    for path in volcano or []:
        writing.write_figure(plots.plot_volcano(table, fdr=fdr, labels=texts), path)


def _matching(patterns: list[str], header: list[str], design: list[str]) -> list[str]:
    """The columns that the names stand for. A pattern passes over those that have another role."""
    names, present = [], set(header)
    for pattern in patterns:
        if "*" not in pattern or pattern in present:
            names.append(pattern)
            continue
        stars_only = pattern.casefold().replace("[", "[[]").replace("?", "[?]")
        found = [name for name in header if fnmatchcase(name.casefold(), stars_only) and name not in design]
        if not found:
            raise DataError(f"No column that could be an exposure matches {pattern!r}.")
        names += found
    return list(dict.fromkeys(names))


def _as_text(table: "pd.DataFrame", labels: dict[str, str], fdr: float, top: int) -> "JournalTable":
    """The `top` exposures with the smallest p-values."""
    import pandas as pd

    from rrjax.core.text import counted, listed
    from rrjax.matched.analyses.scanning.display import by_exposure, figures, group_names, units, words
    from rrjax.matched.results.journal.table import JournalTable

    tests = by_exposure(table)
    rows = table.loc[tests.sort_values("p", kind="stable").index[:top]]
    cells = pd.DataFrame({name: rows[name].map("{:,}".format) for name in ("cases", "controls")})
    if (kind := words(table)).name == "cohort":
        cells.columns = ["events", "censored"]
    if "per" in rows:
        cells["per"] = rows["per"].map("{:.3g}".format, "ignore")
    cells[f"{kind.short} ({100 * table.attrs['level']:g}% CI)"] = figures(rows)
    for name, head in [
        ("p_trend", "p for trend") if "p_trend" in rows else ("p_value", "p"),
        ("q_value", "q"),
    ]:
        cells[head] = (
            rows[name].mask(rows.index.get_level_values(0).duplicated()).map("{:.2g}".format, "ignore")
        )
    names = [labels.get(name, name) for name in rows.index.get_level_values(0)]
    cells.index = pd.MultiIndex.from_arrays([names, group_names(rows)]) if "from" in rows else pd.Index(names)

    found = f"{(tests['q_value'] <= fdr).sum():,} of {counted(tests['p'].count(), 'tested exposure')}"
    notes = [f"{found} have a q-value (Benjamini-Hochberg) of at most {fdr:g}.", *table.attrs["notes"]]
    if len(tests) > top:
        notes.insert(0, f"These are the {top} smallest p-values. To get every exposure, use --output.")
    for reason, group in islice(tests[tests["reason"] != ""].groupby("reason", sort=False), top):
        notes.append(f"{listed(group.index, 4)}: {reason}")
    caption = f"{kind.ratios} {units(table)}, from a model for each exposure."
    return JournalTable("Scan", caption, cells.fillna(""), notes)
