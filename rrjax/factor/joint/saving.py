"""The file of a fitted `BayesianPartialFactor`."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from os import PathLike
from typing import NamedTuple

import numpy as np

from rrjax.factor.fitted import archive
from rrjax.factor.fitted.domain import Domain
from rrjax.factor.fitted.subspace import Subspace
from rrjax.factor.joint.results import Means, Results, Units

FORMAT = "rrjax Bayesian partial factor model"
VERSION = 1
NESTED: dict[str, type] = {"units": Units, "means": Means, "domain": Domain, "subspace": Subspace}


class Saved(NamedTuple):
    """What the file holds."""

    parameters: Mapping[str, object]
    columns: list[str] | None  # the user's names, if there were any
    results: Results
    draws: Mapping[str, np.ndarray] | None


def write(path: str | PathLike[str], saved: Saved) -> None:
    """Replace `path` in one step."""
    seed = saved.parameters["random_state"]
    parameters = {**saved.parameters, "random_state": seed if isinstance(seed, Integral) else None}
    draws = {f"draws.{name}": values for name, values in (saved.draws or {}).items()}
    header = {"parameters": parameters, "columns": saved.columns}
    archive.write(path, FORMAT, VERSION, header, archive.flatten(saved.results) | draws)


def read(path: str | PathLike[str]) -> Saved:
    """Raise `StoreError` unless the file is whole."""
    with archive.opened(path, FORMAT, VERSION) as (header, arrays):
        draws = {name: arrays[f"draws.{name}"] for name in Means._fields} if "draws.coef" in arrays else None
        return Saved(header["parameters"], header["columns"], archive.build(Results, arrays, NESTED), draws)
