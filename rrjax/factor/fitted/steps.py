"""The usual corrections of spectra, as scikit-learn transformers that can be saved with a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

from rrjax.core.checks import whole_number
from rrjax.errors import SettingsError
from rrjax.factor.fitted.wavelengths import find_axis
from rrjax.factor.inputs import check_new_rows, check_rows, column_names

FLAT = 1e-12  # a spectrum whose spread is below this share of its size has no shape to rescale


class Step(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """A correction that keeps the columns, and treats each spectrum on its own."""

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn what the correction needs.

        Args:
            X: A spectrum in each row.
            y: Not used.

        Returns:
            The step itself.

        Raises:
            DataError: If a value is missing or not a number.
            SettingsError: If an option is out of range.
        """
        self._learn(check_rows(self, X, "X", reset=True))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Correct spectra.

        Args:
            X: Rows with the columns that `fit` saw.

        Returns:
            The corrected spectra.

        Raises:
            DataError: If the columns differ from those, or a value is missing.
        """
        return self.correct(check_new_rows(self, X))

    @abstractmethod
    def correct(self, spectra: np.ndarray) -> np.ndarray:
        """`transform` without its checks.

        Args:
            spectra: A finite array, with a spectrum in each row.

        Returns:
            The corrected spectra.
        """

    def _learn(self, spectra: np.ndarray) -> None:
        """Set any fitted attributes. They must be arrays, since they are saved."""


class SNV(Step):
    """The standard normal variate: each spectrum less its mean, over its sample standard deviation.

    A flat spectrum becomes zeros.
    """

    def correct(self, spectra: np.ndarray) -> np.ndarray:
        centred = _centred(spectra)
        spread = np.linalg.norm(centred, axis=1) / np.sqrt(max(spectra.shape[1] - 1, 1))
        return _divided(centred, spread, spectra)


class MSC(Step):
    """Multiplicative scatter correction: undo each spectrum's offset and slope against the mean spectrum.

    A flat spectrum stays flat.

    Attributes:
        reference_: The mean of the spectra that `fit` saw.
    """

    def _learn(self, spectra: np.ndarray) -> None:
        self.reference_ = spectra.mean(axis=0)

    def correct(self, spectra: np.ndarray) -> np.ndarray:
        centred, shape = _centred(spectra), _centred(self.reference_)
        slopes = centred @ shape / (shape @ shape or 1.0)
        return self.reference_.mean() + _divided(centred, slopes, spectra)


class SavitzkyGolay(Step):
    """Smooth or differentiate each spectrum, by a polynomial fitted in a moving window.

    If the columns' names show gaps in the wavelengths, no window crosses one. A stretch that is shorter
    than the window gets a single polynomial.

    Args:
        window: An odd number of columns.
        degree: Of the polynomial, below `window`.
        derivative: 0 to smooth, or the order of the derivative, which is per column. At most `degree`.

    Attributes:
        starts_: The positions of the columns that follow a gap.
    """

    def __init__(self, window: int = 11, degree: int = 2, derivative: int = 1) -> None:
        self.window = window
        self.degree = degree
        self.derivative = derivative

    def _learn(self, spectra: np.ndarray) -> None:
        if whole_number("window", self.window, 3) % 2 == 0:
            raise SettingsError(f"window must be odd, so that it has a middle column, not {self.window}.")
        whole_number(
            "derivative", self.derivative, 0, whole_number("degree", self.degree, 0, self.window - 1)
        )
        axis = find_axis(list(column_names(self)))
        self.starts_ = np.zeros(0, int) if axis is None else axis.starts

    def correct(self, spectra: np.ndarray) -> np.ndarray:
        from scipy.signal import savgol_filter

        def filtered(stretch: np.ndarray) -> np.ndarray:
            window = min(self.window, stretch.shape[1])
            return savgol_filter(stretch, window, min(self.degree, window - 1), self.derivative)

        return np.hstack(
            [filtered(stretch) for stretch in np.split(spectra, self.starts_.astype(int), axis=1)]
        )


SAVED_STEPS: dict[str, type[Step]] = {kind.__name__: kind for kind in (SNV, MSC, SavitzkyGolay)}


def _centred(spectra: np.ndarray) -> np.ndarray:
    return spectra - spectra.mean(axis=-1, keepdims=True)


def _divided(centred: np.ndarray, by: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """Each row over its divisor, or zeros where the spectrum is flat."""
    flat = (np.abs(centred).max(axis=1) <= FLAT * np.abs(spectra).max(axis=1)) | (by == 0)
    return centred / np.where(flat, np.inf, by)[:, None]
