"""Fitting the command's model, and fitting it again to measure its error."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone

from rrjax.cli.spectra.table import Spectra, of_known_categories
from rrjax.core.checks import choice
from rrjax.errors import DataError, RrjaxWarning
from rrjax.factor.fitted.steps import MSC, SNV, SavitzkyGolay, Step
from rrjax.factor.ridge.regressor import PartialFactorRegressor


def steps(names: list[str], window: int) -> list[Step]:
    known: dict[str, Step] = {"snv": SNV(), "msc": MSC()}
    for order, name in enumerate(["smooth", "derivative", "derivative2"]):
        known[name] = SavitzkyGolay(window, derivative=order)
    return [known[choice("--preprocess", name.lower(), list(known))] for name in names]


def fit(model: PartialFactorRegressor, data: Spectra, rows: np.ndarray | slice = slice(None)) -> None:
    def part(column: pd.Series | None) -> np.ndarray | None:
        return None if column is None else column.to_numpy()[rows]

    y = data.y.iloc[rows]
    model.fit(
        data.X.iloc[rows],
        y.iloc[:, 0] if y.shape[1] == 1 else y,
        sample_weight=part(data.weights),
        groups=part(data.groups),
        unlabelled=data.unlabelled,
    )


def nested_predictions(model: PartialFactorRegressor, data: Spectra, count: int) -> np.ndarray:
    """Each row's prediction by a model that was tuned without it, its other scans and its group."""
    folds = model.cv_folds_
    folds = np.where(folds < 0, -1, folds % count)
    predictions = np.full(model.cv_predictions_.shape, np.nan)
    for fold in np.unique(folds[folds >= 0]):
        held, refitted = folds == fold, clone(model)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RrjaxWarning)  # the fit to all rows has given them
            try:
                fit(refitted, data, _in_measured_categories(model, data, ~held))
                held &= data.X.index.isin(of_known_categories(refitted, data.X).index)
                if held.any():
                    predictions[held] = refitted.predict(data.X[held])
            except DataError as error:
                raise DataError(
                    f"The error cannot be measured by refitting without some rows: {error} To use only the "
                    "tuning folds, pass --outer-folds 0."
                ) from error
    return predictions


def _in_measured_categories(model: PartialFactorRegressor, data: Spectra, rows: np.ndarray) -> np.ndarray:
    """Leave out a category whose only values of some response are held out."""
    for name in model.categories_:
        counts = data.y[rows].groupby(data.X[name][rows]).count().min(axis=1)
        rows = rows & data.X[name].isin(counts.index[counts > 0]).to_numpy()
    return rows
