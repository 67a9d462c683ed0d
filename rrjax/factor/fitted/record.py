"""What cross-validation found out about each training row, and which responses look wrong."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

FEWEST_VALUES = 10  # a response with fewer distinct values has no spread of errors to judge by
SUSPECT = 5.0  # robust standard errors between a response and its held-out prediction
PLAINLY_WRONG = 7.5
FITTING = 3.0  # the most that are left once its decimal point is moved
FAR_OUT = 10  # from the median response, in the range of the middle 80%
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

    def judge(self) -> tuple[np.ndarray, np.ndarray]:
        """(rows, responses): each error in robust standard errors, and the likely value of a slip, or NaN."""
        z, likely = np.full((2, *self.observed.reshape(len(self.labels), -1).shape), np.nan)
        parts = (part.reshape(z.shape).T for part in (self.observed, self.predicted, self.errors))
        for index, (observed, predicted, errors) in enumerate(zip(*parts, strict=True)):
            known = np.isfinite(observed - predicted) & (errors > 0)
            if len(np.unique(observed[known])) >= FEWEST_VALUES:
                z[known, index], likely[known, index] = _judge(
                    observed[known], predicted[known], errors[known]
                )
        return z, likely

    def suspects(self, responses: list[str]) -> pd.DataFrame:
        """The table that `suspect_responses` documents."""
        z, likely = self.judge()
        rows, places = np.nonzero((np.abs(z) > SUSPECT) | ~np.isnan(likely))
        figures = {"recorded": self.observed, "predicted": self.predicted, "z": z, "likely": likely}
        columns = {name: values.reshape(z.shape)[rows, places] for name, values in figures.items()}
        index = pd.Index(self.labels[rows], name="row")
        table = pd.DataFrame({"response": np.array(responses)[places], **columns}, index)
        return table.sort_values("z", key=np.abs, ascending=False)


def _judge(observed: np.ndarray, predicted: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
    misses[np.abs(moved) < np.sort(np.abs(observed))[1] / 3] = np.inf  # far below any other response
    nearest = moved[np.arange(len(moved)), misses.argmin(axis=1)]
    # Where a value near zero would fit, moving the point explains any large error, so ask for more.
    needed = np.where(np.abs(predicted) > FITTING * scale, SUSPECT, PLAINLY_WRONG)
    likely = np.where((np.abs(z) > needed) & (misses.min(axis=1) < FITTING * scale), nearest, np.nan)

    # Several slips spoil each other's predictions. They still lie far beyond the other responses.
    low, middle, high = np.quantile(observed, [0.1, 0.5, 0.9], method="nearest")
    central = moved[np.arange(len(moved)), np.abs(moved - middle).argmin(axis=1)]
    far, near = (np.abs(each - middle) / max(high - low, 1e-300) for each in (observed, central))
    return z, np.where(
        np.isnan(likely) & (np.abs(z) > FITTING) & (far > FAR_OUT) & (near < 1), central, likely
    )
