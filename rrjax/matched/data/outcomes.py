"""The column that says who is a case, or who had the event."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.data.columns import categories, find_level, is_plain, label, levels_of, tidy, value_labels

CASE_LABELS = [("case", "control"), ("yes", "no"), ("1", "0")]


def read_cases(column: pd.Series, case_value: object = None) -> np.ndarray:
    """1 for a case, 0 for a control and NaN where the outcome is missing."""
    if case_value is None and is_plain(column.dtype) and not value_labels(column):
        marks = column.to_numpy().astype(float)
        if ((marks == 0) | (marks == 1)).all():
            return marks
    codes, values = pd.factorize(tidy(column))
    words, plain = ([_outcome_label(each) for each in texts] for texts in (levels_of(column, values), values))
    found = listed(sorted(values, key=str))
    if words != plain:
        found = listed(sorted(f"{code}: {word}" for code, word in zip(plain, words, strict=True)))
    if len(set(plain)) > 2:
        raise DataError(
            f"Column {column.name!r} must tell cases from controls with two values, but has {found}. "
            "Recode it, and leave unknown outcomes empty."
        )
    # Value labels come first, since a file may well code its controls as 1.
    one_is_control = "1" in plain and "control" in words[plain.index("1")]
    for labels in [words] if one_is_control and case_value is None else [words, plain]:
        if case_value is not None:
            wanted = _outcome_label(case_value) if _outcome_label(case_value) in labels else None
        else:
            wanted = next((pair[0] for pair in CASE_LABELS if set(labels) <= set(pair)), None)
        if wanted is not None:
            return np.array([*(text == wanted for text in labels), np.nan], float)[codes]
    if case_value is not None:
        raise DataError(f"Column {column.name!r} has {found}, but not the case value {case_value!r}.")
    raise DataError(
        f"Column {column.name!r} has the values {found}. Say which one marks a case with "
        "case_value= (--case-value on the command line)."
    )


def read_events(column: pd.Series, event_value: object) -> np.ndarray:
    """With an `event_value` there may be several other values, such as other causes: they are censored."""
    if event_value is not None and tidy(column).nunique() > 2:
        found = categories(column)
        in_any_case = {_outcome_label(level): level for level in found.categories}.get(
            _outcome_label(event_value)
        )
        if (level := find_level(event_value, found.categories) or in_any_case) is not None:
            return np.where(found.isna(), np.nan, found == level)
    try:
        return read_cases(column, event_value)
    except DataError:
        if not len(values := tidy(column).dropna().unique()):
            return np.full(len(column), np.nan)
        has = f"Column {column.name!r} has the values {listed(sorted(values, key=str))}"
        if event_value is not None:
            raise DataError(f"{has}, but no event: none is the event value {event_value!r}.") from None
        raise DataError(
            f"{has}, where 1 for an event and 0 for censoring are expected. Say which one marks an event "
            "with event_value= (--event-value on the command line); the others count as censored."
        ) from None


def _outcome_label(value: object) -> str:
    text = label(value).casefold().removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text, text)
