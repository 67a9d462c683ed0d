"""What the scikit-learn estimators share: their state, their seeds, and how they predict."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state

from rrjax.core.checks import number_between, whole_number
from rrjax.core.text import counted, listed
from rrjax.errors import OutsideWarning
from rrjax.factor.inputs import column_names

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

RandomState = int | np.random.RandomState | None

WILD = 100  # standard deviations from the training mean
HARMFUL_ERRORS = 3  # a wild value matters if it moves a prediction by this many typical errors


class LinearEstimator(RegressorMixin, BaseEstimator):
    """A regressor whose prediction is `X @ coef_.T + intercept_`."""

    coef_: np.ndarray
    intercept_: np.ndarray | float
    # `fit` clears this first, so that after a failure the last model does not answer to the new columns.
    _fitted = False

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted

    def _predict(self, rows: np.ndarray, mean: ArrayLike, scale: ArrayLike, error: ArrayLike) -> np.ndarray:
        """Predict, given each column's mean and scale and each response's typical prediction error."""
        tamed, _ = self._tamed(rows, np.arange(len(rows)), column_names(self), mean, scale, error)
        return tamed @ self.coef_.T + self.intercept_

    def _tamed(
        self,
        rows: np.ndarray,
        labels: np.ndarray,
        names: np.ndarray,
        mean: ArrayLike,
        scale: ArrayLike,
        error: ArrayLike,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows to predict from, and which of them have had a warning.

        A column that was only noise in training gets a coefficient that is only noise, which a value far
        outside that range would multiply. Such a value is read as the training mean. One in a column that
        plainly matters is kept. Both get a warning.
        """
        distance = np.abs(rows - mean) / scale
        error = np.reshape(error, (-1, 1)) + np.finfo(float).tiny ** 0.5
        strength = (np.abs(np.atleast_2d(self.coef_)) * scale / error).max(axis=0)
        wild = (distance > WILD) & (distance * strength > HARMFUL_ERRORS)
        if wild.any():
            # A row that is far out in most columns, such as a row of zeros, is plain extrapolation.
            wild &= np.median(distance, axis=1, keepdims=True) < WILD / 10
        replaced = wild & (strength < 1)
        for found, outcome in [(replaced, "used the training mean in place of"), (wild & ~replaced, "used")]:
            if found.any():
                warnings.warn(
                    f"{counted(found.any(axis=1).sum(), 'prediction')} {outcome} values over {WILD} standard "
                    f"deviations from the training data, in {listed(names[found.any(axis=0)])}. "
                    f"Check those values, in row {listed(labels[found.any(axis=1)])}, or fit again without "
                    "the columns.",
                    OutsideWarning,
                    stacklevel=4,
                )
        return np.where(replaced, mean, rows), wild.any(axis=1)


def key_from(random_state: RandomState) -> PRNGKeyArray:
    """The key for a `random_state`. For a number it is the key that users of the JAX interface would make."""
    import jax

    return jax.random.wrap_key_data(jax.device_put(key_words(random_state)), impl="threefry2x32")


def key_words(random_state: RandomState) -> np.ndarray:
    """That key as its two words, which JAX accepts too, and which take no compiling to make."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = check_random_state(random_state).randint(2**31)
    return np.array(divmod(whole_number("random_state", random_state, 0, 2**63 - 1), 2**32), np.uint32)


def tails(level: float) -> tuple[float, float]:
    """The probabilities at the two ends of a central interval."""
    level = number_between("level", level, 0, 1)
    return (1 - level) / 2, (1 + level) / 2
