"""The Likelihood interface: all that any method needs to know about how outcomes depend on the terms."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from typing import NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

ByRow = Float[Array, "*rows"]
ByUnit = Float[Array, " units"]


class Scatter(NamedTuple):
    """The terms' sums of squares and products about the means that the likelihood conditions on."""

    products: Float[Array, "terms terms"]
    degrees_of_freedom: Float[Array, ""]


@dataclass_transform(frozen_default=True, eq_default=False)
class Likelihood(ABC):
    """A log likelihood that is concave in the linear predictor, `x @ coefficients + offset`.

    The predictor has a value for each *row*, and rows may be laid out on any number of axes. They belong to
    *units*, which are what is weighted, resampled and left out: matched sets, or people. Units that are only
    padding add exactly zero to the likelihood and its derivatives, and their `x` is zero.

    A subclass lists its arrays as fields, the three below among them, and is made a frozen dataclass and a
    pytree. The defaults suit a likelihood in which each row is a unit.

    Attributes:
        x: The terms, on the last axis.
        offset: What each row's predictor is when the coefficients are zero.
        weight: How many times each unit counts, or None for once.
    """

    x: Float[Array, "*rows terms"]
    offset: ByRow
    weight: ByUnit | None

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))

    @abstractmethod
    def log_likelihood(self, predictor: ByRow) -> ByUnit:
        """Each unit's part of the log likelihood, before it is multiplied by the unit's weight.

        Args:
            predictor: Each row's linear predictor.

        Returns:
            A value for each unit, with zero for padding.
        """

    @abstractmethod
    def residual(self, predictor: ByRow) -> ByRow:
        """The derivative of the whole log likelihood by each row's predictor, per unit of its weight.

        Args:
            predictor: Each row's linear predictor.

        Returns:
            A value for each row. JAX must be able to differentiate it.
        """

    @abstractmethod
    def information(self, predictor: ByRow) -> Float[Array, "terms terms"]:
        """Minus the second derivative of the whole, weighted log likelihood by the coefficients.

        Args:
            predictor: Each row's linear predictor.

        Returns:
            A row and a column for each term. JAX must be able to differentiate it.
        """

    @abstractmethod
    def occupied(self) -> Bool[Array, " units"]:
        """Which units are real, and not padding."""

    @property
    def n_units(self) -> int:
        """The number of units, padding included. Like every property here, it reads only shapes."""
        return self.offset.shape[-1]

    @property
    def suits_float32(self) -> bool:
        """Whether single precision gives each unit's log likelihood to about five decimals."""
        return True

    @property
    def is_costly(self) -> bool:
        """Whether a sampler should go out of its way to evaluate it less often."""
        return False

    @property
    def can_be_padded(self) -> bool:
        """Whether `padded` serves, so that data sets of different sizes can be fitted in one batch."""
        return True

    def sum_by_unit(self, values: Float[Array, "*rows_and_more"]) -> Float[Array, "units *more"]:
        """Add up, within each unit, values that are laid out like `offset` or like `x`."""
        return values

    def spread_over_rows(self, values: Array) -> Array:
        """A value for each unit, in a shape that broadcasts against `offset`."""
        return values

    def unit_scores(self, predictor: ByRow) -> Float[Array, "units terms"]:
        """The derivative of the whole score by each unit's weight: what robust variances are made from."""
        return self.sum_by_unit(self.residual(predictor)[..., None] * self.x)

    def scatter(self) -> Scatter:
        """How the terms vary among the rows that are compared, whatever the outcomes. Weights are counts."""
        rows = self.weighted(self.occupied().astype(self.x.dtype)).sum()
        total = self.weighted(self.x.T).sum(axis=1)
        return Scatter(self._products() - jnp.outer(total, total) / rows, rows - 1)

    def _products(self) -> Float[Array, "terms terms"]:
        """The terms' weighted sums of squares and products about zero."""
        counted = self.x if self.weight is None else self.x * self.spread_over_rows(self.weight)[..., None]
        return counted.reshape(-1, self.x.shape[-1]).T @ self.x.reshape(-1, self.x.shape[-1])

    def without_offset(self) -> Self:
        """The same data, with a predictor of zero in every real row when the coefficients are zero."""
        return self.replace(offset=jnp.zeros_like(self.offset))

    def padded(self, shape: tuple[int, ...]) -> Self:
        """In NumPy, the same data with an `x` of this larger shape. By default, padding is all zeros."""

        def grown(values: Array, shape: tuple[int, ...]) -> np.ndarray:
            return np.pad(values, [(0, new - old) for old, new in zip(values.shape, shape, strict=False)])

        wider = self.replace(
            **{name: grown(each, shape) for name, each in vars(self).items() if name != "weight"}
        )
        return wider if self.weight is None else wider.replace(weight=grown(self.weight, (wider.n_units,)))

    def keeping(self, kept: Bool[ArrayLike, " units"]) -> Self:
        """The same shapes, where the units that are not kept say nothing about the coefficients."""
        return self.replace(x=self.x * self.spread_over_rows(kept)[..., None])  # type: ignore[arg-type]

    def value_and_residual(
        self, predictors: Float[Array, "*rows chains"]
    ) -> tuple[Float[Array, " chains"], Float[Array, "*rows chains"]]:
        """For many chains at once, the whole log likelihood and its derivative by each row's predictor.

        Args:
            predictors: The linear predictors, with the chains on the last axis.

        Returns:
            Each chain's weighted log likelihood, and the derivatives, laid out like `predictors`.
        """

        def one_chain(predictor: ByRow) -> tuple[ByUnit, ByRow]:
            return self.weighted(self.log_likelihood(predictor)), self.weighted_residual(predictor)

        by_unit, residual = jax.vmap(one_chain, -1, -1)(predictors)
        return by_unit.sum(axis=0), residual

    def predictor(self, coefficients: Float[Array, " terms"]) -> ByRow:
        """Each row's linear predictor."""
        return self.x @ coefficients + self.offset

    def weighted(self, values: Float[Array, "... units"]) -> Float[Array, "... units"]:
        """Each unit's value times its weight."""
        return values if self.weight is None else values * self.weight

    def weighted_residual(self, predictor: ByRow) -> ByRow:
        """The derivative of the whole, weighted log likelihood by each row's predictor."""
        residual = self.residual(predictor)
        return residual if self.weight is None else residual * self.spread_over_rows(self.weight)

    def replace(self, **arrays: ArrayLike | None) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **arrays)  # type: ignore[type-var]
