"""Each column with gaps as normal variables: numbers as they are, categories as the largest of several."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from rrjax.matched.analyses.imputing.variables import Categories, Numbers, Variable


class Unknown(NamedTuple):
    """The people for whom one normal variable is drawn. `side` times it stays under `bound`."""

    people: np.ndarray
    side: np.ndarray | float
    bound: np.ndarray

    def draw(self, mean: np.ndarray | float, sd: float, rng: np.random.Generator) -> np.ndarray:
        """By inversion on the log scale, which holds however far out the bound lies."""
        log_share = log_ndtr((self.bound - self.side * mean) / sd) - rng.exponential(size=len(self.people))
        return mean + self.side * sd * ndtri_exp(log_share)


class Latent(ABC):
    """One column's normal variables. Its methods take their values, with a row for each.

    Attributes:
        gaps: The people whose values are imputed.
        width: How many variables there are.
        scatter: What the prior adds to each one's sum of squares.
        has_scale: Whether the data set their scale.
    """

    width: int
    scatter: ClassVar[float]
    has_scale: ClassVar[bool]

    def __init__(self, variable: Variable) -> None:
        self.name, self.gaps = variable.name, np.flatnonzero(variable.gaps)

    @abstractmethod
    def start(self, rng: np.random.Generator) -> np.ndarray:
        """Values that suit the column's own distribution."""

    @abstractmethod
    def unknowns(self, values: np.ndarray) -> Iterator[Unknown]:
        """What is free in each variable in turn, given the latest values of the others."""

    @abstractmethod
    def terms(self, values: np.ndarray) -> np.ndarray:
        """How the column enters a regression."""

    @abstractmethod
    def imputed(self, values: np.ndarray) -> np.ndarray:
        """What the column holds in its gaps."""


class LatentNumbers(Latent):
    width, scatter, has_scale = 1, 0.01, True

    def __init__(self, variable: Numbers) -> None:
        super().__init__(variable)
        self._variable, (self._mean, self._sd, _) = variable, variable.normal_fit()
        self._measured, limit = (np.array(variable.modelled) - self._mean) / self._sd
        self._unknown = Unknown(self.gaps, 1.0, limit[self.gaps])

    def start(self, rng: np.random.Generator) -> np.ndarray:
        values = self._measured.copy()
        values[self.gaps] = self._unknown.draw(0.0, 1.0, rng)
        return values[None]

    def unknowns(self, values: np.ndarray) -> Iterator[Unknown]:
        yield self._unknown

    def terms(self, values: np.ndarray) -> np.ndarray:
        return values

    def imputed(self, values: np.ndarray) -> np.ndarray:
        drawn = self._mean + self._sd * values[0, self.gaps]
        under = np.nextafter(self._variable.limit[self.gaps], -np.inf)  # whatever rounding does
        return np.minimum(np.exp(drawn) if self._variable.log else drawn, under)


class LatentCategories(Latent):
    """A multinomial probit model. The commonest category's variable is zero, and is not stored."""

    scatter, has_scale = 5.0, False  # the data say little about how the variables are correlated

    def __init__(self, variable: Categories) -> None:
        super().__init__(variable)
        self._own = variable.terms().T.astype(bool)
        self._everyone, self.width = np.arange(len(variable.values)), len(self._own)
        self._reference = variable.values == 0
        self._sides = np.where(self._own, -1.0, 1.0)

    def start(self, rng: np.random.Generator) -> np.ndarray:
        values, counts = 2.0 * self._own - 1, self._own.sum(axis=1)
        means = ndtri(counts / (counts + self._reference.sum()))
        for row, unknown in enumerate(self.unknowns(values)):
            values[row] = unknown.draw(means[row], 1.0, rng)
        return values

    def unknowns(self, values: np.ndarray) -> Iterator[Unknown]:
        for row, (own, side) in enumerate(zip(self._own, self._sides, strict=True)):
            # A person's own category stays above the largest of the others, and the others stay under that.
            bound = np.delete(values, row, axis=0).max(axis=0, initial=0)
            bound[own] *= -1
            bound[self.gaps] = np.inf
            yield Unknown(self._everyone, side, bound)

    def terms(self, values: np.ndarray) -> np.ndarray:
        return 1.0 * (values == values.max(axis=0, initial=0))

    def imputed(self, values: np.ndarray) -> np.ndarray:
        return np.arange(1, self.width + 1) @ self.terms(values[:, self.gaps])


def as_latent(variable: Variable) -> Latent:
    return LatentNumbers(variable) if isinstance(variable, Numbers) else LatentCategories(variable)
