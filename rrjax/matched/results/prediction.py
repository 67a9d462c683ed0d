"""Within-set probabilities for new sets."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd

from rrjax.core.text import counted, listed
from rrjax.errors import DataError, RrjaxWarning
from rrjax.matched.data import columns
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.data.scaling import SetLayout
from rrjax.matched.data.terms import read_values

CELLS_AT_ONCE = 2**22


def within_set_probabilities(data: MatchedData, draws: np.ndarray, frame: Any, strata: Any) -> pd.Series:
    """Each row's chance of being its set's one case, averaged over `draws` of the working coefficients."""
    terms, roles, _, cutoffs = data.recipe
    names = list(terms.levels)
    if isinstance(frame, np.ndarray):
        frame, strata = _from_array(frame, names, strata)
    frame, strata = columns.as_pandas(frame), columns.as_names(strata) or roles.strata
    columns.require_columns(frame, [*strata, *names])
    values = read_values(frame, names, [name for name in names if terms.levels[name]])
    codes, _ = columns.identifiers(frame, strata)
    incomplete = np.any([codes < 0, *(pd.isna(column) for column in values.values())], axis=0)
    usable = ~np.isin(codes, codes[incomplete])
    if not usable.all():
        message = (
            f"No probability is given for {counted((~usable).sum(), 'row')} in sets with a missing value."
        )
        warnings.warn(message, RrjaxWarning, stacklevel=3)

    probability = np.full(len(frame), np.nan)
    if usable.any():
        x, offset = terms.evaluate({name: column[usable] for name, column in values.items()})
        if cutoffs is not None:
            x[:, : len(cutoffs)] = x[:, : len(cutoffs)] > cutoffs
        layout = SetLayout(np.unique(codes[usable], return_inverse=True)[1])
        x, total = layout.centre(x) / data.scale, np.zeros(len(x))
        step = max(CELLS_AT_ONCE // len(x), 1)
        for start in range(0, len(draws), step):
            predictor = x @ draws[start : start + step].T + (0 if offset is None else offset[:, None])
            odds = np.exp(predictor - layout.reduce(np.maximum, predictor)[layout.set_index])
            total += (odds / layout.reduce(np.add, odds)[layout.set_index]).sum(axis=1)
        probability[usable] = total / len(draws)
    return pd.Series(probability, frame.index, name="probability")


def _from_array(x: np.ndarray, names: list[Any], strata: Any) -> tuple[dict[Any, Any], str]:
    values = columns.array_columns(x, "x")
    if len(values) != len(names) or np.shape(strata) != (len(x),):
        raise DataError(
            f"An array needs the columns {listed(names)}, in that order, and a set id for each row "
            "in strata=."
        )
    return dict(zip(names, values.values(), strict=True)) | {"set id": np.asarray(strata)}, "set id"
