"""A posterior in the form that other tools read."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import numpy as np

from rrjax import __version__
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.likelihood.held_out import held_out
from rrjax.matched.methods.base import MatchedMethod, Outputs

if TYPE_CHECKING:
    from xarray import DataTree


def pointwise_log_likelihood(data: StudyData, coefficients: np.ndarray) -> np.ndarray:
    """What each set adds, in the order of `data.set_labels`, at working coefficients (..., terms)."""
    slots = np.argsort(data.slots)[-len(data.set_labels) :]
    draws = coefficients.reshape(-1, data.arrays.n_terms).astype(float)
    with jax.enable_x64(True):
        return held_out(data.arrays.groups, draws, slots).reshape(*coefficients.shape[:-1], -1)


def to_datatree(data: StudyData, method: MatchedMethod, coefficients: np.ndarray, named: Outputs) -> DataTree:
    """`coefficients` are the draws on the working scale, and `named` holds those that the user sees."""
    import xarray

    log_likelihood = pointwise_log_likelihood(data, coefficients)
    axes = {
        "beta": ("exposure", data.exposures),
        "confounders": ("confounder", data.confounders),
        "gamma": ("theme", data.themes.names),
    }
    sampled = {"chain": np.arange(len(log_likelihood)), "draw": np.arange(log_likelihood.shape[1])}
    posterior = {}
    for name, draws in named.items():
        extra = {axes[name][0]: list(axes[name][1])} if name in axes else {}
        dims = [*sampled, *(extra or [f"{name}_dim_{axis}" for axis in range(draws.ndim - 2)])]
        posterior[name] = xarray.DataArray(draws, sampled | extra, dims)

    # Ids of mixed types, or from several columns, could not be saved as netCDF.
    order = np.argsort(np.unique(data.rows.set_index, return_index=True)[1])
    sets = [
        ", ".join(map(str, id_)) if isinstance(id_, tuple) else str(id_) for id_ in data.set_labels[order]
    ]
    unit = data.kind.unit
    by_set = xarray.DataArray(log_likelihood[..., order], sampled | {unit: sets}, [*sampled, unit])
    attributes = {
        "inference_library": "rrjax",
        "inference_library_version": __version__,
        "method": repr(method),
    }
    groups = {"posterior": posterior}
    if not data.has_counts:  # ArviZ would take each set for one observation
        groups["log_likelihood"] = {"case": by_set}
    return xarray.DataTree.from_dict(
        {name: xarray.Dataset(each, attrs=attributes) for name, each in groups.items()}
    )
