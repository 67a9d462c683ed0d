"""What `rrjax study` writes and prints when a study is done."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rrjax.cli.study_folder import write_results
from rrjax.core.user_code.marking import python_mark
from rrjax.matched.results.journal.formats import as_csv
from rrjax.plots.simulation.curves import varied_fields
from rrjax.plots.simulation.measures import plot_measure, plot_posterior_summaries, plot_selection
from rrjax.plots.simulation.power import plot_power
from rrjax.study.engine.design import Plan
from rrjax.study.results.result import StudyResult
from rrjax.study.threshold import ThresholdDesign

PAPER_PSI = 2.0
PRINTED_ROWS, WIDEST_COLUMN = 60, 30
HEADLINES = ("bias", "mse", "coverage", "power", "false_positive_rate")


def report(
    result: StudyResult, plan: Plan, folder: Path, layout: Callable[[StudyResult], pd.DataFrame] | None
) -> None:
    """Write the tables and figures, and print the summary. `layout` makes it as a paper has it."""
    table, failures, varied = result.table(), result.failures(), varied_fields(result.designs())
    threshold = all(isinstance(design, ThresholdDesign) for design in plan.designs)
    summary = layout(result) if layout else _summary(table, varied, threshold)
    summary = summary.reset_index() if any(summary.index.names) else summary
    methods = plan.methods.values() if isinstance(plan.methods, Mapping) else plan.methods
    tables = {"table": table, "summary": summary, "failures": failures}
    if len(result.methods) > 1:
        pairs = [result.differences(method, result.methods[0]) for method in result.methods[1:]]
        tables["differences"] = pd.concat([pair for pair in pairs if len(pair)] or pairs)
    if any(python_mark(method) for method in methods):
        tables["messages"] = result.messages()
    files = {f"{name}.csv": as_csv(frame) for name, frame in tables.items()}
    for name, figure in _figures(result, table, varied, threshold):
        if (
            layout_engine := figure.get_layout_engine()
        ):  # once, where saving would draw it twice for each file
            layout_engine.execute(figure)
            figure.set_layout_engine(None)
        for kind in ("png", "pdf"):
            figure.savefig(image := io.BytesIO(), format=kind, dpi=200)
            files[f"{name}.{kind}"] = image.getvalue()
    earlier = write_results(folder, files)

    console = Console(markup=False, highlight=False, emoji=False)
    _print(console, summary[summary["psi"] == PAPER_PSI] if _has_paper_psi(summary, threshold) else summary)
    totals = failures.groupby("method", sort=False)[["n_ok", "n_failed"]].sum()
    failed = [f"{label} {lost:,} of {kept + lost:,}" for label, kept, lost in totals.itertuples() if lost]
    console.print(f"Failed fits, left out: {', '.join(failed)}." if failed else "No fit failed.")
    if (warned := failures["n_warned"].sum()) + (raised := failures["raised"].sum()):
        console.print(
            f"In Python, {raised:,} fits raised an exception and {warned:,} warned: see messages.csv."
        )
    written = [name for name in files if not name.endswith(".pdf")]
    console.print(f"Written to {folder}: {', '.join(written)}", soft_wrap=True)
    if earlier:
        console.print(f"Outdated tables and figures from before are in {earlier}.", soft_wrap=True)


def _has_paper_psi(rows: pd.DataFrame, threshold: bool) -> bool:
    return threshold and "psi" in rows and bool((rows["psi"] == PAPER_PSI).any())


def _summary(table: pd.DataFrame, varied: list[str], threshold: bool) -> pd.DataFrame:
    """A column for each of the main measures, as `value (Monte Carlo error)`."""
    if threshold:
        rows = table[table["measure"] != "p_positive"]
        heads = rows["measure"].str.cat(rows["group"], sep=" ").str.removesuffix(" noise")
    else:
        rows = table[table["measure"].isin(HEADLINES)] if table["measure"].isin(HEADLINES).any() else table
        rows = rows[rows["group"] == "all"] if (rows["group"] == "all").any() else rows
        heads = rows["measure"].str.cat(rows["group"], sep=" ").str.removesuffix(" all")
    cell_format = "{:.3f} ({:.3f})" if threshold else "{:.3g} ({:.2g})"
    cells = [
        cell_format.format(value, error).removesuffix(" (nan)") if count else "no fits"
        for value, error, count in zip(rows["value"], rows["mcse"], rows["n_ok"], strict=True)
    ]
    keys = ["design", *varied, "method", *(["cutoff"] if rows["cutoff"].notna().any() else [])]
    wide: dict[tuple[object, ...], dict[str, object]] = {}
    for key, head, cell in zip(rows[keys].itertuples(index=False), heads, cells, strict=True):
        wide.setdefault(tuple(map(str, key)), dict(zip(keys, key, strict=True)))[head] = cell
    return pd.DataFrame(list(wide.values()), columns=[*keys, *heads.unique()]).drop(columns="design")


def _print(console: Console, summary: pd.DataFrame) -> None:
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    columns, total = [], 2
    for name, values in summary.head(PRINTED_ROWS).items():
        head = str(name).replace("_", " ")
        cells = ["" if pd.isna(v) else f"{v:.3g}" if isinstance(v, float) else str(v) for v in values]
        # Headings wrap between words, and a cell only if it is long.
        width = min(max(map(len, [*head.split(), *cells])), WIDEST_COLUMN)
        shown.add_column(Text(head), overflow="fold", width=width)
        columns.append(map(Text, cells))
        total += width + 2
    for row in zip(*columns, strict=True):
        shown.add_row(*row)
    console.width = max(console.width, total)
    console.print(shown)
    if len(summary) > PRINTED_ROWS:
        console.print(f"summary.csv has the other {len(summary) - PRINTED_ROWS:,} rows.")


def _figures(
    result: StudyResult, table: pd.DataFrame, varied: list[str], threshold: bool
) -> Iterator[tuple[str, Figure]]:
    measures = set(table["measure"])
    if threshold and "rho2" in varied and set(varied) <= {"rho2", "psi"}:
        psi = PAPER_PSI if _has_paper_psi(table, threshold) else table["psi"].max()
        yield "figure1", plot_selection(result, psi=psi)
        for name, group in [("figure2", "signal"), ("figure3", "noise")]:
            if ((table["measure"] == "p_positive") & (table["group"] == group)).any():
                yield name, plot_posterior_summaries(result, group, psi=psi)
        return
    if varied == ["sets"] and measures & {"power", "false_positive_rate"}:
        yield "power", plot_power(result)
    x = varied[0] if len(varied) == 1 and table[varied[0]].dtype.kind in "iufb" else "design"
    for measure in ("mse", "coverage", "sensitivity", "specificity"):
        groups = table.loc[table["measure"] == measure, "group"].unique()
        if len(groups):
            yield measure, plot_measure(result, measure, x, groups[-1] if len(groups) > 6 else None)
