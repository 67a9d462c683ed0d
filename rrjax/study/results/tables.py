"""The columns of a study's tables, and how they are put together."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.study.engine.design import Measure
from rrjax.study.engine.records import KEPT_VALUES, STATUS_NAMES, DesignEntry, Records

Columns = dict[str, ArrayLike]

MEASURE = ["measure", "group", "cutoff"]
TABLE = ["method", *MEASURE, "value", "mcse", "n_ok", "n_failed"]
DIFFERENCES = ["method", "versus", *TABLE[1:], "lowest", "highest"]
FAILURES = ["method", "n_ok", "n_failed", *STATUS_NAMES[1:], "n_rerun", "n_no_interval", "n_warned"]
MESSAGES = ["method", "kind", "message", "count", "replicate"]
REPLICATES = ["replicate", "method", "status", *MEASURE, "score"]
ESTIMATES = ["replicate", "method", "status", "term", "truth", *KEPT_VALUES]
RESERVED = {"design", "design_type", *DIFFERENCES, *FAILURES, *REPLICATES, *ESTIMATES}


def design_fields(designs: Sequence[DesignEntry]) -> pd.DataFrame:
    columns: dict[str, Sequence[object]] = {"design": range(len(designs))}
    if len({design["type"] for design in designs}) > 1:
        columns["design_type"] = [design["type"] for design in designs]
    settings = [design["settings"] | design.get("added", {}) for design in designs]
    for name in dict.fromkeys(name for each in settings for name in each):
        values = [each.get(name) for each in settings]
        if any(isinstance(value, list | dict) for value in values):
            values = [json.dumps(value, ensure_ascii=False) for value in values]
            if len(set(values)) == 1:
                continue
        if any(value is not None for value in values):
            columns[f"design_{name}" if name in RESERVED else name] = values
    return pd.DataFrame(columns)


def measure_columns(measures: tuple[Measure, ...]) -> Columns:
    return {
        "measure": np.array([each.name for each in measures], object),
        "group": np.array([each.group for each in measures], object),
        "cutoff": np.array([each.cutoff for each in measures], float),
    }


def fit_columns(design: int, records: Records, label: str) -> Columns:
    replicate, status = (
        records.replicate.astype(int),
        np.array(STATUS_NAMES, object)[records.fits[label].status],
    )
    return {"design": design, "replicate": replicate[:, None], "method": label, "status": status[:, None]}


def rows_where(shown: np.ndarray, columns: Columns) -> Columns:
    """Broadcast each column to the shape of the mask `shown`, and keep the entries that it marks."""
    arrays = {name: np.asarray(v, object if isinstance(v, str) else None) for name, v in columns.items()}
    return {name: np.broadcast_to(array, shown.shape)[shown] for name, array in arrays.items()}


def join(parts: list[Columns], names: list[str], designs: Sequence[DesignEntry]) -> pd.DataFrame:
    """One frame, sorted by design and replicate, with the designs' fields in front. It empties `parts`."""
    columns = {name: np.hstack([part.pop(name) for part in parts] or [[]]) for name in ["design", *names]}
    order = ["design", "replicate"] if names[0] == "replicate" else ["design"]
    frame = pd.DataFrame(columns).sort_values(order, kind="stable", ignore_index=True)
    fields = design_fields(designs).take(frame.pop("design").to_numpy(int)).reset_index(drop=True)
    return pd.concat([fields.rename(columns={name: f"design_{name}" for name in names}), frame], axis=1)
