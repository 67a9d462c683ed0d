"""A posterior in the form that other tools read."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Array

from rrjax import __version__
from rrjax.core.compiling import compiled
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.likelihood.conditional import Groups, unit_log_likelihoods
from rrjax.matched.methods.base import MatchedMethod, Outputs

if TYPE_CHECKING:
    from xarray import DataTree


@compiled()
def _at_each_draw(groups: Groups, draws: Array, slots: Array) -> Array:
    return jax.lax.map(lambda coefficients: unit_log_likelihoods(groups, coefficients)[slots], draws)


def pointwise_log_likelihood(data: MatchedData, coefficients: np.ndarray) -> np.ndarray:
    """Each set's log likelihood, in the order of `data.set_labels`, at working coefficients (..., terms)."""
    slots = np.argsort(data.slots)[-len(data.set_labels) :]
    with jax.enable_x64(True):
        values = _at_each_draw(
            data.arrays.groups, coefficients.reshape(-1, len(data.terms)).astype(float), slots
        )
    return np.asarray(values).reshape(*coefficients.shape[:-1], -1)


def to_datatree(
    data: MatchedData, method: MatchedMethod, coefficients: np.ndarray, named: Outputs
) -> DataTree:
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
    by_set = xarray.DataArray(log_likelihood[..., order], sampled | {"set": sets}, [*sampled, "set"])
    attributes = {
        "inference_library": "rrjax",
        "inference_library_version": __version__,
        "method": repr(method),
    }
    groups = {"posterior": posterior, "log_likelihood": {"case": by_set}}
    return xarray.DataTree.from_dict(
        {name: xarray.Dataset(each, attrs=attributes) for name, each in groups.items()}
    )
