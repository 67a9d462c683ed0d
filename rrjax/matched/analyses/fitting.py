"""Fit one data set or many, on the batching core."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias, TypeVar, cast

import numpy as np

from rrjax.batching import run_batch
from rrjax.core.method import MethodLike
from rrjax.core.progress import progress_bar
from rrjax.core.seeds import numbered_keys
from rrjax.core.text import listed, repeated
from rrjax.errors import DataError, RrjaxWarning, SettingsError
from rrjax.matched.analyses.pooling import pool
from rrjax.matched.analyses.stacking import stacks
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.copies import on_one_scale, with_copies_alike
from rrjax.matched.methods.base import MatchedMethod
from rrjax.matched.methods.registry import DEFAULT, resolve
from rrjax.matched.results.fit import Fit
from rrjax.sampling import native

Item = TypeVar("Item")
OneStudy: TypeAlias = StudyData | Sequence[StudyData]
QUICK_FIT_CELLS = 50_000
FEW_FITS = 8


def fit(data: OneStudy, method: str | MethodLike = DEFAULT, *, seed: int = 0, **options: object) -> Fit:
    """Fit one study.

    Args:
        data: The study, or a list of its completed copies. Those are put on the first's working scale, fitted
            as one batch, and combined by `pool`.
        method: A method's name, such as "partial_factor" (the default), "full" or "ridge"; a settings
            object, such as `BayesRidge(ess=4000)`; or a method of your own.
        seed: Fixes the draws of the Bayesian methods and the resamples of the bootstrap.
        **options: Fields of the method's settings object, such as `level=0.9` or `interval="profile"`.

    Returns:
        The fit. If its intervals are withheld, a warning says why.

    Raises:
        DataError: If `data` is not `MatchedData`, `CohortData` or `UnmatchedData`, or a list of copies
            that have one model.
        SettingsError: If the method or an option is unknown, or the method cannot honour the data.
        EstimationError: If there is no estimate. The message names the cause.
    """
    result = combined(fit_many(as_copies(data), method, seed=seed, **options))
    if result.withheld:
        warnings.warn(result.withheld, RrjaxWarning, stacklevel=2)
    return result


def fit_many(
    datasets: Iterable[StudyData], method: str | MethodLike = DEFAULT, *, seed: int = 0, **options: object
) -> list[Fit]:
    """Fit many data sets, in a few batched runs. Those of like size are padded to one shape.

    Args:
        datasets: The studies. Copies from one call of `impute` that have one model share a working scale.
        method: As for `fit`.
        seed: As for `fit`. Each data set gets random numbers of its own.
        **options: As for `fit`.

    Returns:
        The fits, in order. One that failed has a `status` other than OK, and raises its `error` when it is
            asked for estimates.

    Raises:
        DataError: If an item is not `MatchedData`, `CohortData` or `UnmatchedData`.
        SettingsError: If the method or an option is unknown, or the method cannot honour some of the data.
    """
    settings = resolve(method, **options)
    if isinstance(datasets, StudyData):
        raise DataError("fit_many takes a list of data sets. For one, use fit.")
    datasets = list(datasets)
    for data in datasets:
        check_is_data(data)
        settings.check(data.arrays)

    datasets, keys = with_copies_alike(datasets), numbered_keys(seed, len(datasets))
    fits = {}
    blocks: list[int] = []
    with _progress(settings, datasets, blocks):
        for indices, arrays in stacks(datasets):
            first, arrays = settings.prepared(datasets[indices[0]].arrays), settings.prepared(arrays)
            brief = len(indices) <= FEW_FITS and settings.runs_briefly(first)
            batch = run_batch(
                settings, keys[indices], arrays, keep_draws=True, brief=brief, on_block=blocks.append
            )
            for row, index in enumerate(indices):
                values = {name: value[row] for name, value in batch.values.items()}
                fits[index] = Fit(datasets[index], settings, batch.status[row], values, batch.draws[row])
    return [fits[index] for index in range(len(datasets))]


def as_copies(data: OneStudy) -> list[StudyData]:
    """A study's completed copies on one working scale, or a list of the one data set."""
    if not isinstance(data, list | tuple):
        check_is_data(data)
        return [cast(StudyData, data)]
    for each in data:
        check_is_data(each)
    if len(data) < 2:
        raise DataError("A list is taken for the completed copies of one study, and needs two or more.")
    return on_one_scale(data)


def combined(fits: Sequence[Fit]) -> Fit:
    """The one result from the fits of `as_copies`, or its error."""
    if len(fits) > 1:
        return pool(fits)
    fits[0].raise_for_status()
    return fits[0]


def _progress(method: MatchedMethod, datasets: list[StudyData], blocks: list[int]) -> AbstractContextManager:
    """Counts the fits in `blocks`, or for a single data set, the sampler's transitions."""
    task = f"Fitting {method.name}"
    if len(datasets) != 1:
        return progress_bar("data sets", poll=lambda: (task, sum(blocks), len(datasets)))
    if not method.sequential and datasets[0].rows.x.size < QUICK_FIT_CELLS:
        return nullcontext()  # a watching thread would cost a good part of the fit
    before = native.transitions()[0]

    def poll() -> tuple[str, int, int]:
        done, planned = native.transitions()
        return task, done - before, planned - before

    return progress_bar("transitions", poll=poll)


def check_is_data(data: object) -> None:
    if not isinstance(data, StudyData):
        raise DataError(
            f"Expected MatchedData, CohortData or UnmatchedData, not {type(data).__name__}. Build it with "
            "from_frame, as in MatchedData.from_frame."
        )


def check_is_fit(result: object) -> None:
    if not isinstance(result, Fit):
        raise SettingsError(f"Expected the result of fit, not {type(result).__name__}.")
    result.raise_for_status()


def free_directions(result: Fit, purpose: str) -> np.ndarray:
    """The map from a maximum likelihood fit's free coefficients to those of its terms and any intercept."""
    check_is_fit(result)
    if result.method.name not in ("full", "reduced"):
        raise SettingsError(
            f"{purpose} needs a fit by maximum likelihood, such as 'full', not {result.method.name!r}."
        )
    data = result.data
    terms, count = np.eye(data.arrays.n_terms), len(data.exposures)
    if result.method.name == "full":
        return terms
    return np.column_stack([terms[:, :count] @ data.themes.matrix, terms[:, count:]])


def by_name(items: Sequence[Item], methods: Sequence[MatchedMethod]) -> dict[str, Item]:
    """Each item under the name of its method."""
    names = [method.name for method in methods]
    if twice := repeated(names):
        raise SettingsError(f"Method {listed(twice)} appears twice. Pass a dict that gives each a label.")
    return dict(zip(names, items, strict=True))
