"""`rrjax spectra`: train a calibration from a table, and predict new spectra with it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from rrjax.cli import options as shared
from rrjax.cli.options import Names, option, split
from rrjax.core.checks import number_between, whole_number
from rrjax.errors import RrjaxWarning, SettingsError

app = typer.Typer(help="Train a calibration on spectra, or predict with one.", no_args_is_help=True)

Id = Annotated[
    str | None, option("Columns", "The samples' names.", "--id", show_default="id, sample or name")
]
Output = Annotated[Path | None, option("Files", "Write a line for each row as .csv.", "--output", "-o")]
OutlierMap = Annotated[Path | None, option("Files", "Draw the outlier map as .png, .pdf or .svg.")]


@app.command()
def train(
    file: shared.File,
    response: Annotated[list[str], option("Columns", "The reference values: columns, with commas between.")],
    columns: Annotated[
        Names,
        option("Columns", "The predictors: names, or ranges as FIRST:LAST.", show_default="the spectrum"),
    ] = None,
    ignore: Annotated[Names, option("Columns", "Names or ranges to leave out.")] = None,
    id_column: Id = None,
    covariates: Annotated[Names, option("Columns", "Columns that are adjusted for and not shrunk.")] = None,
    categorical: Annotated[Names, option("Columns", "Covariates whose numbers are labels of groups.")] = None,
    groups: Annotated[
        str | None, option("Columns", "Rows with one label here are held out together.")
    ] = None,
    weights: Annotated[str | None, option("Columns", "A column of weights for the rows.")] = None,
    preprocess: Annotated[
        Names, option("Model", "Any of snv, msc, smooth, derivative, derivative2, in order.")
    ] = None,
    window: Annotated[int, option("Model", "The columns that smoothing or a derivative spans.")] = 11,
    nonlinear: Annotated[bool, option("Model", "Allow a curved response.", "--nonlinear")] = False,
    outer_folds: Annotated[
        int, option("Model", "Refits that measure the error. With 0, only the tuning folds do.")
    ] = 10,
    seed: Annotated[int, option("Model", "Fixes the folds.")] = 0,
    save: Annotated[Path | None, option("Files", "Save the model, without its rows, as .npz.")] = None,
    with_data: Annotated[bool, option("Files", "Save what gives the rows away too.", "--with-data")] = False,
    output: Output = None,
    plot: Annotated[Path | None, option("Files", "Draw the coefficients as .png, .pdf or .svg.")] = None,
    outlier_map: OutlierMap = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
) -> None:
    """Fit partial factor regression to a table of spectra, and print its held-out error."""
    import rrjax
    from rrjax.cli.files import writing
    from rrjax.cli.files.reading import Reading
    from rrjax.cli.spectra import report, table, training

    _check_destinations([file], output, [plot, outlier_map])
    if save:
        writing.check_destination(save, [".npz"], [file])
    if whole_number("--outer-folds", outer_folds, 0, 10) == 1:
        raise SettingsError("--outer-folds must be 0, or from 2 to 10.")
    steps = training.steps(split(preprocess), window)
    adjusted = list(dict.fromkeys([*split(covariates), *split(categorical)]))
    roles = table.Roles(split(response), adjusted, id_column, groups, weights, split(categorical))
    data = table.read_training(file, Reading(encoding, decimal, sheet), roles, split(columns), split(ignore))
    typer.echo("\n".join(data.notes))

    model = rrjax.PartialFactorRegressor(
        nonlinear=nonlinear, covariates=roles.covariates or None, preprocess=steps or None, random_state=seed
    )
    with _warnings_as_notes():
        training.fit(model, data)
    if save:
        model.save(save, with_data=with_data)
    held_out = {"tuning folds": model.cv_predictions_}
    if outer_folds:
        held_out = {"nested": training.nested_predictions(model, data, outer_folds)} | held_out
    report.show_training(model, data, held_out)
    if output:
        writing.write_frame(report.training_rows(model, data, next(iter(held_out.values()))), output)
    if plot:
        writing.write_figure(rrjax.plots.plot_coefficients(model), plot)
    if outlier_map:
        writing.write_figure(rrjax.plots.plot_outliers(model), outlier_map)


@app.command()
def predict(
    model_file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="From train --save.")],
    file: shared.File,
    id_column: Id = None,
    level: Annotated[float, option("Model", "The coverage of the intervals.")] = 0.9,
    output: Output = None,
    outlier_map: OutlierMap = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
) -> None:
    """Predict each row of a table, with an interval, and flag those that are unlike the training data."""
    import rrjax
    from rrjax.cli.files import writing
    from rrjax.cli.files.reading import Reading
    from rrjax.cli.spectra import report, table

    _check_destinations([file, model_file], output, [outlier_map])
    number_between("--level", level, 0, 1)
    model = rrjax.PartialFactorRegressor.load(model_file)
    data = table.read_new(file, Reading(encoding, decimal, sheet), model, id_column)
    with _warnings_as_notes():
        rows = report.predicted_rows(model, data, level)
    report.show_predictions(rows, data, level, every_row=output is None)
    if output:
        writing.write_frame(rows, output)
    if outlier_map:
        writing.write_figure(
            rrjax.plots.plot_outliers(model, table.of_known_categories(model, data.X)), outlier_map
        )


def _check_destinations(inputs: list[Path], output: Path | None, figures: list[Path | None]) -> None:
    from rrjax.cli.files import writing

    if output:
        writing.check_destination(output, [".csv"], inputs)
    paths = [path for path in figures if path]
    for path in paths:
        writing.check_destination(path, writing.FIGURE_SUFFIXES, inputs)
    if len({path.resolve() for path in paths}) < len(paths):
        raise SettingsError(
            f"Both figures would be written to {str(paths[0])!r}. Give each a name of its own."
        )


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    """Print each warning once, as a sentence. The report has its own lists of rows."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RrjaxWarning)
        warnings.filterwarnings("ignore", ".* (cannot be trusted|misplaced decimal point)")
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        typer.echo(f"Warning: {message}", err=True)
