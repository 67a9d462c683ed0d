"""`rrjax examine`: tests, a dose-response curve and the sets' influence, for one model."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from rrjax.cli import options as shared
from rrjax.cli.options import Names, option, split
from rrjax.errors import RrjaxWarning, SettingsError

SHOWN_QUANTILES = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]


def examine(
    file: shared.File,
    formula: Annotated[str, option("Model", "Such as 'case ~ ns(lead, df=3) + strata(set) | smoking'.")],
    strata: shared.Strata = None,
    case_value: shared.CaseValue = None,
    reference: shared.Reference = None,
    weights: shared.Weights = None,
    counts: shared.Counts = None,
    cluster: shared.Cluster = None,
    unmatched: shared.Unmatched = False,
    event_value: shared.EventValue = None,
    ties: shared.Ties = None,
    id: shared.Id = None,
    method: Annotated[str, option("Fitting", "Any of fit's methods that needs no themes.")] = "full",
    level: shared.Level = 0.95,
    seed: Annotated[int, option("Fitting", "Fixes the draws of a Bayesian method.")] = 0,
    against: Annotated[
        Names, option("Tests", "A smaller model's formula, which is fitted to the same rows.")
    ] = None,
    test: Annotated[
        Names, option("Tests", "Terms to test together, with ; between. Repeat it for each test.")
    ] = None,
    nonlinear: Annotated[
        Names, option("Tests", "Columns whose curves are tested against straight lines.")
    ] = None,
    hazards: Annotated[
        bool, option("Tests", "Test whether a cohort's hazards are proportional.", "--proportional-hazards")
    ] = False,
    curve: Annotated[str | None, option("Curve", "The column whose dose-response curve is wanted.")] = None,
    relative_to: Annotated[
        float | None, option("Curve", "Where the ratio is 1.", show_default="the median")
    ] = None,
    at: Annotated[Names, option("Curve", "COLUMN=VALUE, for each column that it interacts with.")] = None,
    output: Annotated[Path | None, option("Curve", "Write the curve as .csv.", "--output", "-o")] = None,
    plot: Annotated[list[Path] | None, option("Curve", "Draw the curve as .png, .pdf or .svg.")] = None,
    influence: Annotated[Path | None, option("Files", "Write each set's or person's dfbeta as .csv.")] = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
) -> None:
    """Test the terms of one model, draw a dose-response curve, or find the influential sets."""
    import numpy as np

    import rrjax
    from rrjax.cli.files import writing
    from rrjax.cli.files.reading import Options, Reading, read_by_formula
    from rrjax.cli.study_options import study_of
    from rrjax.matched.analyses.dose_response import against_text, observed_values
    from rrjax.matched.data.formula.syntax import parse
    from rrjax.matched.results.journal.odds_ratios import ratio_text

    for path in filter(None, [output, influence]):
        writing.check_destination(path, [".csv"], [file])
    for path in plot or []:
        writing.check_destination(path, writing.FIGURE_SUFFIXES, [file])
    if curve is None and (output or plot or at or relative_to is not None):
        raise SettingsError(
            "--output, --plot, --at and --relative-to are for a curve. Name its column with --curve."
        )
    reading, levels = Reading(encoding, decimal, sheet), shared.references(reference)

    def read(text: str, rows_of: rrjax.StudyData | None = None) -> rrjax.StudyData:
        # A smaller model takes the reference levels of only the columns that it has.
        named = {node.value: levels[node.value] for node in parse(text).walk() if node.value in levels}
        kind, options = study_of(
            text,
            Options(reference=named if rows_of else levels, weights=weights, cluster=split(cluster)),
            strata=strata,
            case_value=case_value,
            counts=counts,
            unmatched=unmatched,
            event_value=event_value,
            ties=ties,
            id=id,
        )
        return read_by_formula(file, reading, text, kind, rows_of=rows_of, **options).data()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RrjaxWarning)  # the printed fit repeats each of them
        data = read(formula)
        smaller = {text: read(text, data) for text in against or []}

    fit = rrjax.fit(data, method, seed=seed, level=level)
    typer.echo(f"{fit!r}\n")
    if method == "full" and data.sets.cluster is None:
        typer.echo(f"Log likelihood {fit.log_likelihood:.2f}, AIC {fit.aic:.2f}.")
    for text, other in smaller.items():
        nested = rrjax.fit(other, "full")
        result = rrjax.likelihood_ratio_test(nested, fit)
        typer.echo(f"Against {text}, with AIC {nested.aic:.2f}. {result}")
    for terms in test or []:
        typer.echo(rrjax.joint_test(fit, [name.strip() for name in terms.split(";")]))
    for column in split(nonlinear):
        typer.echo(rrjax.joint_test(fit, column, nonlinear=True))
    if hazards:
        drifts = rrjax.proportional_hazards_test(fit).rename_axis(None)
        typer.echo("Test of proportional hazards, where a small p says that a hazard ratio drifts over time:")
        typer.echo(drifts.to_string(float_format="{:.3g}".format))

    if influence:
        sizes = rrjax.influence(fit, standardised=True).abs()
        writing.write_frame(rrjax.influence(fit), influence)
        term = sizes.max().idxmax()
        typer.echo(
            f"{data.kind.unit.capitalize()} {sizes[term].idxmax()} has the most influence: "
            f"{sizes[term].max():.2f} SE on {term}."
        )
    if curve is not None:
        held = shared.assignments("--at", "COLUMN=VALUE", at)
        usual = np.unique(np.quantile(observed_values(data, curve), SHOWN_QUANTILES, method="lower"))
        points = rrjax.dose_response(fit, curve, values=usual, reference=relative_to, at=held)
        typer.echo(
            f"\n{data.kind.ratios} {against_text(points)}, at its percentiles from the 5th to the 95th:"
        )
        for value, *limits in points[["estimate", "lower", "upper"]].itertuples():
            typer.echo(f"{value:>12.4g}  {ratio_text(*limits)}")
        if output:
            writing.write_frame(rrjax.dose_response(fit, curve, reference=relative_to, at=held), output)
        for path in plot or []:
            writing.write_figure(
                rrjax.plots.plot_dose_response(fit, curve, reference=relative_to, at=held), path
            )
