"""What `rrjax fit` prints, and writes to files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
import typer

from rrjax.cli.files import writing
from rrjax.cli.files.formats import Wanted
from rrjax.cli.files.reading import Reading, read_table
from rrjax.matched.analyses.fitting import OneStudy
from rrjax.matched.analyses.sensitivity import ODDS_RATIOS, prior_sensitivity
from rrjax.matched.data.columns import label, require_columns, tidy
from rrjax.matched.results.codebook import Codebook, increments
from rrjax.matched.results.comparison import Comparison
from rrjax.matched.results.increments import Per
from rrjax.matched.results.journal.descriptive import describe
from rrjax.matched.results.journal.odds_ratios import journal_table, mixture_table, shares_table
from rrjax.matched.results.journal.side_by_side import titled
from rrjax.matched.results.journal.table import JournalTable


def read_labels(path: Path | None, reading: Reading) -> dict[str, str]:
    if path is None:
        return {}
    heads = ["name", "label"]
    table = read_table(path, Wanted(heads, heads), reading._replace(sheet=None))
    require_columns(table, heads)
    return {label(name): label(text) for name, text in table[heads].apply(tidy).dropna().to_numpy()}


class FitReport:
    """Prints each table as it is made, and keeps it for the files. Each has its own default for `per`."""

    def __init__(self, study: OneStudy, per: Per | None, labels: Mapping[str, str], p_values: bool) -> None:
        self.study, self.data = study, study[0] if isinstance(study, Sequence) else study
        self.per, self.labels, self.p_values = per, labels, p_values
        self.tables: list[JournalTable] = []
        self.figures: dict[str, pd.DataFrame] = {}
        increments(Codebook.of(self.data), per or "unit")  # refused before any time is spent on fitting

    def _show(self, table: JournalTable, printed: object = None) -> None:
        typer.echo("\n" * bool(self.tables) + repr(table if printed is None else printed))
        self.tables.append(table)

    def _odds_ratios(self, fits: Comparison) -> JournalTable:
        table = journal_table(
            fits, self.per or "unit", labels=self.labels, confounders=True, p_values=self.p_values
        )
        table.notes += map(str, fits.failures.values())
        return table

    def describe(self, file: Path, reading: Reading, also: Sequence[str]) -> None:
        frame = None
        if also:
            # The model's columns help to tell a decimal mark from a thousands separator, and ids do not.
            roles = self.data.recipe.roles
            names = [*roles.names, *self.data.rows.columns, *also]
            ids = [*roles.strata, *roles.cluster, *roles.id]
            frame = read_table(file, Wanted(list(map(str, names)), list(map(str, ids))), reading)
            require_columns(frame, also)
        self._show(describe(self.data, None if frame is None else frame[also], labels=self.labels))

    def estimates(self, fits: Comparison) -> None:
        """One method alone is printed in full, with its log odds."""
        alone = len(fits) == 1 and not fits.failures
        self._show(
            self._odds_ratios(fits), next(iter(fits.values())).report(self.per or "unit") if alone else None
        )

    def mixture(self, fits: Comparison, exposures: Sequence[str] | None) -> None:
        per = self.per or "iqr"
        self._show(mixture_table(fits, per, exposures=exposures, labels=self.labels, p_values=self.p_values))
        able = {name: fit for name, fit in fits.items() if fit.has_contrasts}
        effects = {name: fit.mixture_effect(per, exposures=exposures) for name, fit in able.items()}
        shares = {name: fit.mixture_shares(per, exposures=exposures) for name, fit in able.items()}
        self._show(shares_table(dict(zip(titled(able), shares.values(), strict=True)), self.labels))
        self.figures["mixture"] = pd.concat(effects, names=["method"])
        self.figures["mixture_shares"] = pd.concat(shares, names=["method"])

    def sensitivity(self, options: Mapping[str, float | str], seed: int) -> None:
        widths = sorted({*ODDS_RATIOS, *([float(options["odds_ratio"])] if "odds_ratio" in options else [])})
        shared = {name: options[name] for name in ("level", "ess") if name in options}
        fits = prior_sensitivity(self.study, widths, seed=seed, **shared)
        table = self._odds_ratios(fits)
        table.name, table.caption = "Sensitivity", f"Sensitivity to the prior. {table.caption}"
        self._show(table)
        self.figures["sensitivity"] = fits.summary(self.per or "unit")

    def write(
        self, fits: Comparison, outputs: Sequence[Path], plots: Sequence[Path], save: Path | None
    ) -> None:
        for path in outputs:
            if path.suffix.lower() == ".csv":
                writing.write_csv(fits, self.per or "unit", path)
            elif path.suffix.lower() == ".json":
                writing.write_json(fits, self.per or "unit", self.figures, path)
            else:
                self.tables[0].save(path, *self.tables[1:])
        if save:
            for name, fit in fits.items():
                path = save if len(fits) + len(fits.failures) == 1 else save.with_stem(f"{save.stem}-{name}")
                fit.save(path)
                typer.echo(f"Saved {name} as {path}.")
        for path in plots:
            from rrjax.plots.forest import plot_forest

            writing.write_figure(plot_forest(fits, self.per, labels=self.labels), path)
