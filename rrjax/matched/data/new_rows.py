"""New rows, read as the analysed ones were."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.core.text import counted, listed
from rrjax.errors import DataError, RrjaxWarning, SettingsError
from rrjax.matched.data import columns
from rrjax.matched.data.arrays import array_columns
from rrjax.matched.data.assembly import Origin, Recipe
from rrjax.matched.data.kinds.words import COHORT
from rrjax.matched.data.scaling import SetLayout, within_sets


class NewRows(NamedTuple):
    """`x`, `offset` and `layout` describe the usable rows: those in sets with no missing value."""

    x: np.ndarray  # on the working scale, and centred within sets or at the origin
    offset: np.ndarray
    layout: SetLayout
    usable: np.ndarray
    labels: pd.Index


def read_new_rows(
    recipe: Recipe,
    scale: np.ndarray,
    table: columns.Table | np.ndarray,
    strata: columns.Names | ArrayLike,
    origin: Origin | None = None,
) -> NewRows:
    """`strata` names the columns of set ids, or for an array holds the ids themselves.

    With an `origin` there are no sets, and each row is read on its own.
    """
    terms, roles, _, cutoffs, aliased = recipe
    names = list(terms.model.categorical)
    if origin is not None and strata is not None:
        raise SettingsError("strata= is for matched sets. These rows are predicted one by one.")
    if isinstance(table, np.ndarray):
        ids = np.asarray(strata) if origin is None else np.arange(len(table))
        table, strata = _from_array(table, names, ids), "set id"
    frame, sets = columns.as_pandas(table), [] if origin else columns.as_names(strata) or roles.strata
    columns.require_columns(frame, [*sets, *names])
    values, missing = terms.model.compute(terms.model.read(frame), len(frame))
    codes = columns.identifiers(frame, sets)[0] if sets else np.arange(len(frame))
    usable = ~np.isin(codes, codes[np.any([codes < 0, *missing.values()], axis=0)])
    if not usable.all():
        what = "relative hazard" if roles.kind == COHORT else "probability"
        rows = counted((~usable).sum(), "row") + (" in sets" if sets else "")
        warnings.warn(f"No {what} is given for {rows} with a missing value.", RrjaxWarning, 4)
    layout = SetLayout(np.unique(codes[usable], return_inverse=True)[1])
    if not usable.any():
        return NewRows(np.empty((0, len(scale))), np.empty(0), layout, usable, frame.index)

    x, offset = terms.evaluate({name: column[usable] for name, column in values.items()}, frame.index[usable])
    if cutoffs is not None:
        x[:, : len(cutoffs)] = x[:, : len(cutoffs)] > cutoffs
    if origin is not None:
        return NewRows(
            (x[:, aliased.kept] - origin.terms) / scale, offset - origin.offset, layout, usable, frame.index
        )
    unknown = np.flatnonzero(aliased.matched_on | aliased.constant)
    if len(unknown) and (varies := within_sets(x[:, unknown], layout).spans.any(axis=0)).any():
        raise DataError(
            f"{listed(terms.names[column] for column in unknown[varies])} differs within a new set, but "
            "within none of the analysed sets, so the fit cannot say what that does. Leave such sets out."
        )
    return NewRows(layout.centre(x[:, aliased.kept]) / scale, offset, layout, usable, frame.index)


def _from_array(x: np.ndarray, names: list[Hashable], ids: np.ndarray) -> dict[Hashable, np.ndarray]:
    values = array_columns(x, "x")
    if len(values) != len(names) or ids.shape != (len(x),):
        raise DataError(
            f"An array needs the columns {listed(names)}, in that order, and a set id for each row "
            "in strata=."
        )
    return dict(zip([*names, "set id"], [*values.values(), ids], strict=True))
