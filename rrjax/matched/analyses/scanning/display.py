"""The words and figures that a scan's printed table and its plots share."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rrjax.errors import SettingsError
from rrjax.matched.data.kinds.words import COHORT, MATCHED, Kind
from rrjax.matched.results.journal.odds_ratios import ratio_text

UNITS = {"unit": "per unit", "sd": "per SD", "iqr": "per IQR", "increment": "per increment"}


def by_exposure(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each exposure, its highest group's if there are groups, with the p-value tested as `p`."""
    if not isinstance(table, pd.DataFrame) or "q_value" not in table or table.index.names[0] != "exposure":
        raise SettingsError("Give the table that scan returns, indexed by exposure.")
    names = table.index.get_level_values(0)
    rows = table.set_axis(names)[~names.duplicated(keep="last")]
    return rows.assign(p=rows["p_trend" if "p_trend" in rows else "p_value"], theme=rows["theme"].fillna(""))


def words(table: pd.DataFrame) -> Kind:
    """A kind of study that has this table's ratios."""
    return COHORT if COHORT.ratio_columns[0] in table else MATCHED


def units(table: pd.DataFrame) -> str:
    """What the ratios are for. A table that was read back from a file knows less."""
    if "p_trend" in table:
        return "against the lowest group"
    per = table.attrs.get("per", "increment" if "per" in table else "unit")
    some_binary = per in ("sd", "iqr") and (table["per"] == 1).any()
    return f"{UNITS[per]} (or level, if binary)" if some_binary else UNITS[per]


def figures(rows: pd.DataFrame) -> list[str]:
    """Each row's odds ratio and interval, or else why it has none."""
    texts = []
    for status, estimate, lower, upper in rows[["status", "estimate", "lower", "upper"]].to_numpy():
        if status != "ok":
            texts.append(status.replace("_", " "))
        else:
            texts.append(
                "reference" if estimate == 0 and np.isnan(lower) else ratio_text(estimate, lower, upper)
            )
    return texts


def group_names(rows: pd.DataFrame) -> list[str]:
    """Each quantile group's number and range."""
    names = []
    for group, low, high in zip(
        rows.index.get_level_values("quantile"), rows["from"], rows["to"], strict=True
    ):
        ends = dict.fromkeys(f"{float(f'{end:.3g}'):g}" for end in (low, high))
        names.append(f"Q{group}" if np.isnan(low) else f"Q{group}: {' to '.join(ends)}")
    return names
