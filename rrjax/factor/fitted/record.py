"""What cross-validation found out about each training row, and which responses look wrong."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

FEWEST_ROWS = 10
SUSPECT = 5.0  # robust standard errors between a response and its held-out prediction
PLAINLY_WRONG = 7.5
FITTING = 3.0  # the most that are left once its decimal point is moved
POWERS = 10.0 ** np.array([-3, -2, -1, 1, 2, 3])
EXACT = 1e-3  # errors below this share of the response's spread are rounding


class Record(NamedTuple):
    """A line for each training row. It is private, so it is saved only on request."""

    labels: np.ndarray
    observed: np.ndarray  # (rows, *responses), NaN for a gap
    predicted: np.ndarray  # likewise, with the row held out
    errors: np.ndarray  # the standard errors of those predictions
    measures: np.ndarray  # (rows, 3): T², Q and leverage, with the row held out
    outside: np.ndarray
    folds: np.ndarray  # -1 for a row that was never held out

    def suspects(self, responses: list[str]) -> pd.DataFrame:
        """The table that `suspect_responses` documents."""
        parts = (
            part.reshape(len(self.labels), -1).T for part in (self.observed, self.predicted, self.errors)
        )
        tables = [
            _suspects(self.labels, name, *columns) for name, *columns in zip(responses, *parts, strict=True)
        ]
        return pd.concat(tables).sort_values("z", key=np.abs, ascending=False)


def _suspects(
    labels: np.ndarray, name: str, observed: np.ndarray, predicted: np.ndarray, errors: np.ndarray
) -> pd.DataFrame:
    known = np.isfinite(observed - predicted) & (errors > 0)
    labels, observed, predicted, errors = (part[known] for part in (labels, observed, predicted, errors))
    z, likely = np.zeros(len(observed)), np.full(len(observed), np.nan)
    # A response with a few levels has no spread of errors to judge by.
    if len(np.unique(observed)) >= FEWEST_ROWS:
        # A wrong response shifts every other row's prediction and inflates the noise, so take medians.
        expected = predicted + np.median(observed - predicted)
        # Errors with heavy tails are ordinary, so the 90th percentile has a say too.
        sizes = np.quantile(np.abs(observed - expected) / errors, [0.5, 0.9], method="lower")
        scale = errors * (sizes / special.ndtri([0.75, 0.95])).max()
        scale = np.maximum(scale, EXACT * np.subtract(*np.quantile(observed, [0.9, 0.1])) + 1e-300)
        z = (observed - expected) / scale
        # A wrong response's own prediction is not shifted, unless another is wrong too.
        moved = observed[:, None] * POWERS
        misses = np.minimum(np.abs(moved - predicted[:, None]), np.abs(moved - expected[:, None]))
        nearest = moved[np.arange(len(moved)), misses.argmin(axis=1)]
        # Where a value near zero would fit, moving the point explains any large error, so ask for more.
        convincing = (np.abs(predicted) > FITTING * scale) | (np.abs(z) > PLAINLY_WRONG)
        likely = np.where(convincing & (misses.min(axis=1) < FITTING * scale), nearest, np.nan)
    columns = {"response": name, "recorded": observed, "predicted": predicted, "z": z, "likely": likely}
    return pd.DataFrame(columns, pd.Index(labels, name="row"))[np.abs(z) > SUSPECT]
