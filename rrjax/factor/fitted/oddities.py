"""Rows that cannot be trusted although T², Q and leverage pass them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

FEWEST_FOR_BLANK = 10  # columns; with fewer, a row of equal values is nothing strange
SPARSE = 0.25  # the share of the other rows' cells that have a blank's value
FEWEST_FOR_NOISE, ENOUGH_FOR_NOISE = 40, 200  # columns
FOURTH_DIFFERENCE = (1, -4, 6, -4, 1)
NOISIER = 2.5  # times the noisiest training row
ROUNDING = 1e-6  # of a value in single precision, in its fourth differences
DEPENDENT, UNSEEN = 1e-10, 1e-3  # a variance of standardised covariates, and a distance in the same units


class Oddities(NamedTuple):
    """What the training rows had in common, for the columns that the model sees."""

    spectral: np.ndarray  # False for a covariate
    most_noise: np.ndarray  # from column to column. Raw spectra exceed that of smoothed ones.
    fixed: np.ndarray  # (combinations, covariates) that never varied, so that their effects are unknown

    @classmethod
    def of(cls, X: np.ndarray, mean: np.ndarray, covariates: np.ndarray) -> Oddities:
        """`mean` must be that of some of the rows `X`."""
        most = NOISIER * _noise(X, mean, ~covariates).max()
        given = X[:, covariates] - X[0, covariates]
        unit = np.where(given.any(axis=0), given.std(axis=0), np.maximum(np.abs(X[0, covariates]), 1))
        variances, axes = np.linalg.eigh((given / unit).T @ (given / unit) / len(X))
        # Rounded, or it would be one row's own figure. Interpolated spectra have no noise to compare with.
        rounded = float(f"{most:.2g}") if most > ROUNDING * np.median(np.abs(mean[~covariates])) else np.inf
        return cls(~covariates, np.array(rounded), axes.T[variances < DEPENDENT] / unit)

    def __call__(self, rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Whether each row is far noisier than any training row, or has covariates that none had."""
        moves = (rows[:, ~self.spectral] - mean[~self.spectral]) @ self.fixed.T
        return (np.abs(moves) > UNSEEN).any(axis=1) | (_noise(rows, mean, self.spectral) > self.most_noise)


def _noise(rows: np.ndarray, mean: np.ndarray, spectral: np.ndarray) -> np.ndarray:
    """The median size of each row's fourth differences from the mean, at evenly spaced columns."""
    columns = np.flatnonzero(spectral)
    if len(columns) < FEWEST_FOR_NOISE:
        return np.zeros(len(rows))
    starts = np.arange(0, len(columns) - 4, max(len(columns) // ENOUGH_FOR_NOISE, 1))
    windows = [columns[starts + step] for step in range(len(FOURTH_DIFFERENCE))]
    parts = (weight * (rows[:, at] - mean[at]) for weight, at in zip(FOURTH_DIFFERENCE, windows, strict=True))
    return np.median(np.abs(sum(parts)), axis=1)


def find_blanks(spectra: np.ndarray) -> np.ndarray:
    """Rows with one value throughout. In centred data they lie at the mean, where no distance finds them."""
    return (spectra == spectra[:, :1]).all(axis=1) & (spectra.shape[1] >= FEWEST_FOR_BLANK)


def blanks_are_usual(spectra: np.ndarray) -> bool:
    """Whether flat rows come of sparse data, as counts can be, and not of scans that failed."""
    blank = find_blanks(spectra)
    if not blank.any():
        return False
    return bool(blank.all() or np.isin(spectra[~blank], spectra[blank, 0]).mean() > SPARSE)
