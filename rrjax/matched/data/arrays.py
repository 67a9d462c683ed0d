"""Plain arrays as a table with named columns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.core.text import counted, listed, repeated
from rrjax.errors import DataError
from rrjax.matched.data.columns import as_names, as_pandas
from rrjax.matched.data.selection import Roles
from rrjax.matched.data.terms import Model, column_model


def read_arrays(
    x: ArrayLike,
    confounders: ArrayLike | None,
    names: Sequence[str] | None,
    given: Mapping[str, ArrayLike | None],
    case_value: object,
) -> tuple[pd.DataFrame, Roles, Model]:
    """`given` holds the outcome, the set ids and the like, each under its name in `from_arrays`."""
    exposures = array_columns(x, "x")
    predictors = exposures | ({} if confounders is None else array_columns(confounders, "c"))
    terms = list(predictors) if names is None else as_names(names)
    if len(terms) != len(predictors):
        raise DataError(f"There are {counted(len(terms), 'name')} for {counted(len(predictors), 'column')}.")
    design = {role: as_array(values) for role, values in given.items() if values is not None}
    if twice := repeated([*terms, *design]):
        raise DataError(f"The name {listed(twice)} is used more than once.")
    table = dict(zip([*terms, *design], [*predictors.values(), *design.values()], strict=True))
    rows = len(table[terms[0]])
    if wrong := [name for name, values in table.items() if values.shape != (rows,)]:
        raise DataError(f"{listed(wrong)} must have one value for each of the {rows:,} rows of x.")
    frame, named, count = as_pandas(table), {role: role for role in design}.get, len(exposures)
    roles = Roles(
        "case", ["strata"], case_value, named("weights"), named("counts"), as_names(named("cluster"))
    )
    return frame, roles, column_model(frame, "case", terms[:count], terms[count:], named("offset"), {})


def array_columns(values: ArrayLike, prefix: str) -> dict[Hashable, np.ndarray]:
    matrix = as_array(values)
    if matrix.ndim not in (1, 2) or matrix.size == 0:
        raise DataError(f"Expected an array with a row for each person, not one of shape {matrix.shape}.")
    return {f"{prefix}{index}": column for index, column in enumerate(matrix.reshape(len(matrix), -1).T, 1)}


def as_array(values: ArrayLike) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    return np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
