"""Fit one matched data set or many, on the batching core."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from rrjax.batching import run_batch
from rrjax.core.method import Method
from rrjax.core.seeds import numbered_keys
from rrjax.errors import DataError, RrjaxWarning
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.methods.registry import resolve
from rrjax.matched.results.fit import Fit


def fit(data: MatchedData, method: str | Method, *, seed: int = 0, **options: Any) -> Fit:
    """Fit one data set, and raise an `EstimationError` that names the cause if there is no estimate.

    Args:
        method: "full", "reduced", "eb1", "eb2", "two_stage", "lasso", "ridge", "firth" or "partial_factor",
            or a settings object such as `BayesRidge(ess=4000)`.
        seed: Fixes the draws of the Bayesian methods and the resamples of the bootstrap.
        options: Fields of the method's settings object, such as `level=0.9` or `interval="profile"`.
    """
    (result,) = fit_many([data], method, seed=seed, **options)
    result.raise_for_status()
    if result.withheld:
        warnings.warn(result.withheld, RrjaxWarning, stacklevel=2)
    return result


def fit_many(
    datasets: Iterable[MatchedData], method: str | Method, *, seed: int = 0, **options: Any
) -> list[Fit]:
    """Fit many data sets in one batched run for each shape, and return their fits in order.

    A fit that fails does not stop the others: it has a `status` other than OK, and raises its error when it
    is asked for estimates. The arguments are those of `fit`.
    """
    settings = resolve(method, **options)
    if isinstance(datasets, MatchedData):
        raise DataError("fit_many takes a list of data sets. For one, use fit.")
    datasets = list(datasets)
    alike = defaultdict(list)
    for index, data in enumerate(datasets):
        check_is_data(data)
        settings.check(data.arrays)
        alike[data.shape_key].append(index)

    keys = numbered_keys(seed, len(datasets))
    fits = {}
    for indices in alike.values():
        batch = run_batch(
            settings, keys[indices], stack([datasets[i].arrays for i in indices]), keep_draws=True
        )
        for row, index in enumerate(indices):
            fits[index] = Fit(datasets[index], settings, batch, row)
    return [fits[index] for index in range(len(datasets))]


def stack(arrays: list[Any]) -> Any:
    if len(arrays) == 1:
        return jax.tree.map(lambda leaf: leaf[None], arrays[0])
    return jax.tree.map(lambda *leaves: np.array(leaves), *arrays)


def check_is_data(data: object) -> None:
    if not isinstance(data, MatchedData):
        raise DataError(
            f"Expected MatchedData, not {type(data).__name__}. Build it with MatchedData.from_frame."
        )
