"""From the user's columns to the model's: spectra go through the preprocessing, covariates round it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from rrjax.core.checks import whole_number
from rrjax.core.text import counted, listed, suggestion
from rrjax.errors import DataError, SettingsError
from rrjax.factor.fitted.steps import Step
from rrjax.factor.inputs import Levels, Tables, check_tables, column_names, find_levels


@runtime_checkable
class Transformer(Protocol):
    """A scikit-learn transformer."""

    def fit(self, X: ArrayLike) -> object: ...

    def transform(self, X: ArrayLike) -> ArrayLike: ...


Preprocess = Transformer | Sequence[Transformer] | None


class Preparation(NamedTuple):
    """Fitted steps, and the layout of the columns before and after them."""

    steps: list[Transformer]
    levels: Levels
    bypass: np.ndarray  # True for the covariates among the user's columns
    order: np.ndarray  # that puts [spectra, covariates] back in the user's order
    names: np.ndarray  # of the model's columns
    covariates: np.ndarray  # True for the covariates among those

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The model's columns, from checked rows in which a category is the number of its level."""
        if not len(rows):
            return np.zeros((0, len(self.names)))
        if not (self.steps or self.levels):
            return rows
        spectra = rows[:, ~self.bypass]
        for step in self.steps:
            spectra = _apply(step, spectra)
        covariates = [
            rows[:, [place]] == np.arange(1, len(self.levels[place]))
            if place in self.levels
            else rows[:, [place]]
            for place in np.flatnonzero(self.bypass).tolist()
        ]
        return np.hstack([spectra, *covariates])[:, self.order]

    @classmethod
    def fit(
        cls, preprocess: Preprocess, rows: np.ndarray, names: np.ndarray, bypass: np.ndarray, levels: Levels
    ) -> Preparation:
        """Fit copies of the steps. They never see the response, which would flatter the held-out errors."""
        steps = [clone(step, safe=False) for step in _listed(preprocess)]
        spectra, labels, places = rows[:, ~bypass], list(names[~bypass]), np.flatnonzero(~bypass).tolist()
        for step in steps:
            try:
                step.fit(pd.DataFrame(spectra, columns=labels) if isinstance(step, Step) else spectra)
            except (TypeError, ValueError) as error:
                raise SettingsError(
                    f"The step {step!r} cannot be fitted: {error} Steps of preprocess get an array and no "
                    "response. Put one that needs more in a Pipeline, before the model."
                ) from error
            spectra = _apply(step, spectra)
            if spectra.shape[1] != len(labels):
                labels, places = [f"x{index}" for index in range(spectra.shape[1])], [-1] * spectra.shape[1]
        for place in np.flatnonzero(bypass).tolist():
            name = names[place]
            added = [f"{name}[{level}]" for level in levels[place][1:]] if place in levels else [name]
            labels, places = labels + added, places + [place] * len(added)
        order = np.argsort(places, stable=True)
        return cls(steps, levels, bypass, order, np.array(labels, object)[order], order >= spectra.shape[1])


def prepare(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    unlabelled: ArrayLike | None,
    preprocess: Preprocess,
    covariates: Sequence[int | str] | None,
) -> tuple[Tables, Callable[[np.ndarray], Preparation]]:
    """The checked tables, still in the user's columns, and a function that fits the preparation to rows."""
    chosen = [] if covariates is None else np.atleast_1d(np.array(covariates, object)).tolist()
    levels = find_levels(X, chosen)
    tables = check_tables(estimator, X, y, unlabelled, True, levels)
    names = column_names(estimator)
    bypass = np.zeros(len(names), bool)
    for covariate in chosen:
        if not isinstance(covariate, str):
            bypass[whole_number("A covariate's position", covariate, 0, len(names) - 1)] = True
        elif covariate in names:
            bypass |= names == covariate
        else:
            raise SettingsError(
                f"X has no column {covariate!r} for a covariate. {suggestion(covariate, names)}"
            )
    if bypass.all():
        raise SettingsError("Every column of X is a covariate. Leave at least one for the factor model.")
    return tables, lambda rows: Preparation.fit(preprocess, rows, names, bypass, levels)


def check_covariates_cover_gaps(prepared: Tables, preparation: Preparation) -> None:
    """Refuse a response that was never measured in some batch, since that batch's effect would be made up."""
    gaps = np.isnan(prepared.y).reshape(len(prepared.y), -1)
    if not (gaps.any() and preparation.covariates.any()):
        return
    given = prepared.X[:, preparation.covariates]
    given = (given - given[0]) / np.where(np.ptp(given, axis=0) > 0, np.ptp(given, axis=0), 1)
    for name, gap in zip(prepared.responses, gaps.T, strict=True):
        moves = given - given[~gap][0]
        lost = moves @ linalg.null_space(np.linalg.qr(moves[~gap], "r"), 1e-9)
        if (beyond := (np.abs(lost) > 1e-6).any(axis=1)).any():
            columns = preparation.names[preparation.covariates][
                (np.abs(moves[beyond].T @ lost[beyond]) > 1e-6).any(axis=1)
            ]
            raise DataError(
                f"{name!r} is not measured in any of {counted(beyond.sum(), 'row')} that differ from the "
                f"rest in their covariates ({listed(columns)}), so it cannot be adjusted for those. Fit it "
                "on its own, without those rows, or merge the levels."
            )


def _listed(preprocess: object) -> list[Transformer]:
    if preprocess is None or preprocess == "passthrough":
        return []
    if isinstance(preprocess, Pipeline):
        return _listed([step for _, step in preprocess.steps])
    if isinstance(preprocess, list | tuple):
        return [step for part in preprocess for step in _listed(part)]
    if not isinstance(preprocess, Transformer) or isinstance(preprocess, type):
        raise SettingsError(
            f"preprocess must be a transformer, such as rrjax.SNV(), or a list of them, not {preprocess!r}. "
            "Wrap a function in scikit-learn's FunctionTransformer."
        )
    return [preprocess]


def _apply(step: Transformer, spectra: np.ndarray) -> np.ndarray:
    # A step may work in place, and the rows may be the user's own array.
    result = step.correct(spectra) if isinstance(step, Step) else step.transform(spectra.copy())
    values = np.asarray(result, float)
    if values.ndim != 2 or len(values) != len(spectra):
        raise SettingsError(f"The step {step!r} gave the shape {values.shape}. It must keep every row.")
    if (bad := ~np.isfinite(values).all(axis=1)).any():
        raise DataError(
            f"The step {step!r} gave a missing or infinite value for row {bad.argmax()}, counting from 0. "
            "Check whether that spectrum is blank."
        )
    return values
