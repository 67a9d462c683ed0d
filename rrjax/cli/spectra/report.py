"""The tables that `rrjax spectra` prints and writes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
import typer

from rrjax.cli.spectra.table import Spectra, of_known_categories
from rrjax.core.text import counted
from rrjax.factor.ridge.regressor import PartialFactorRegressor

ROWS_SHOWN = 20


def accuracy(observed: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Bias is the mean of predicted less observed, and the slope is that of observed on predicted."""
    known = np.isfinite(observed - predicted)
    observed, predicted = observed[known], predicted[known]
    if not known.any():
        return {"rows": 0}
    errors, centred = predicted - observed, predicted - predicted.mean()
    return {
        "rows": len(errors),
        "RMSE": np.sqrt(np.mean(errors**2)),
        "bias": errors.mean(),
        "slope": centred @ observed / (centred @ centred) if np.ptp(predicted) else np.nan,
        "R2": 1 - np.mean(errors**2) / observed.var() if np.ptp(observed) else np.nan,
    }


def show_training(model: PartialFactorRegressor, data: Spectra, held_out: Mapping[str, np.ndarray]) -> None:
    lines = [
        {"response": name, "held out by": how}
        | accuracy(data.y[name].to_numpy(), predictions.reshape(data.y.shape)[:, place])
        for place, name in enumerate(data.y)
        for how, predictions in held_out.items()
    ]
    _show("Held-out error", pd.DataFrame(lines))
    typer.echo("The tuning folds also chose the penalties, so their error tends to be low.")
    measures = _named(model.diagnose(), data)
    outside = measures[measures.pop("outside")]
    if len(outside):
        limits = ", ".join(f"{name} {limit:.4g}" for name, limit in model.limits_.items())
        _show(f"Spectra unlike the others (limits: {limits})", outside.reset_index(), ROWS_SHOWN)
    if len(suspects := model.suspect_responses()):
        title = "Suspect responses (`likely` has the decimal point moved, where that fits)"
        _show(title, _named(suspects, data).reset_index(), ROWS_SHOWN)


def training_rows(model: PartialFactorRegressor, data: Spectra, held_out: np.ndarray) -> pd.DataFrame:
    predicted = pd.DataFrame(held_out, data.y.index, [f"{name}_predicted" for name in data.y])
    suspect = data.y.index.isin(model.suspect_responses().index)
    return _named(pd.concat([data.y, predicted, model.diagnose().assign(suspect=suspect)], axis=1), data)


def predicted_rows(model: PartialFactorRegressor, data: Spectra, level: float) -> pd.DataFrame:
    """A line for every row. One with a gap, or in a new category, has no prediction."""
    X = of_known_categories(model, data.X)
    X = X if len(X) else data.X.dropna()  # for the model's own message
    parts = dict(
        zip(
            ("predicted", "lower", "upper"),
            (model.predict(X), *model.predict_interval(X, level)),
            strict=True,
        )
    )
    columns = {
        f"{name}_{part}": np.reshape(values, (len(X), -1))[:, place]
        for place, name in enumerate(model.response_names_)
        for part, values in parts.items()
    }
    measures = model._judged(X)
    measures["flag"] = np.where(measures.pop("outside"), "outside", "ok")
    rows = pd.concat([pd.DataFrame(columns, X.index), measures], axis=1).reindex(data.X.index)
    unpredicted = np.where(data.X.isna().any(axis=1), "missing", "new category")
    return _named(rows.assign(flag=rows["flag"].where(rows["flag"].notna(), unpredicted)), data)


def show_predictions(rows: pd.DataFrame, data: Spectra, level: float, every_row: bool) -> None:
    flags = rows["flag"]
    if every_row:
        _show(f"Predictions, with {100 * level:g}% intervals", rows.reset_index())
    elif (flags != "ok").any():
        _show("Flagged rows", rows[flags != "ok"].reset_index(), ROWS_SHOWN)
    lines = []
    for name, observed in data.y.items():
        known = observed.notna() & flags.isin(["ok", "outside"])
        if known.any():
            predicted, lower, upper = (
                rows.loc[known, f"{name}_{part}"] for part in ("predicted", "lower", "upper")
            )
            figures = accuracy(observed[known].to_numpy(), predicted.to_numpy())
            lines.append(
                {"response": name, **figures, "covered": observed[known].between(lower, upper).mean()}
            )
    if lines:
        _show("Error against the file's own responses, flagged rows included", pd.DataFrame(lines))
    ok, outside, missing = ((flags == flag).sum() for flag in ("ok", "outside", "missing"))
    new = f", {count:,} in a new category" if (count := (flags == "new category").sum()) else ""
    typer.echo(
        f"\n{counted(len(rows), 'row')}: {ok:,} ok, {outside:,} outside the training data and not to be "
        f"trusted, {missing:,} with missing values{new}."
    )


def _named(table: pd.DataFrame, data: Spectra) -> pd.DataFrame:
    table = table.rename_axis("row")
    if data.ids is not None:
        table.insert(0, data.ids.name, data.ids[table.index].to_numpy(), allow_duplicates=True)
    return table


def _show(title: str, table: pd.DataFrame, most: int | None = None) -> None:
    text = table.iloc[:most].to_string(index=False, na_rep="", float_format=lambda value: f"{value:.4g}")
    more = f"\nand {len(table) - most:,} more" if most and len(table) > most else ""
    typer.echo(f"\n{title}\n{text}{more}")
