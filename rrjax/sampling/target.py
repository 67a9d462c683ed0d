"""What a sampler needs to know of a density. Chains lie along the last axis of every array."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

Position = Float[Array, "dimension chain"]
ByChain = Float[Array, " chain"]
Force = Callable[[Position, ByChain], Position]  # its second argument is the step size


class NativeForm(NamedTuple):
    """A target as the native loop takes it: the name of a handler, and its arguments in order."""

    handler: str
    arguments: list[ArrayLike]


class Target(ABC):
    """A density, in coordinates in which it is roughly a standard normal.

    Attributes:
        dimension: The length of one chain's position.
        quantities: The number of rows that `observe` gives.
        dtype: The precision in which it is sampled.
    """

    dimension: int
    quantities: int
    dtype: str

    @abstractmethod
    def log_density(self, position: Position) -> ByChain:
        """Up to a constant."""

    @abstractmethod
    def observe(self, position: Position) -> Float[Array, "quantity chain"]:
        """The quantities whose draws are kept."""

    def forces(self) -> list[Force]:
        """What stands in for the gradient over each part of a step, the same backward as forward.

        They may smooth over a step, or be right only on average: only the density has to be exact.
        """
        return [lambda position, _: jax.grad(lambda at: self.log_density(at).sum())(position)]

    def slide(self, position: Position, distance: ByChain) -> tuple[Position, ByChain]:
        """Add `distance` to the first coordinate, and carry the others along where the density stays high.

        Returns the log Jacobian too. Sliding back must undo it.
        """
        return position.at[0].add(distance), jnp.zeros_like(distance)

    def native(self) -> NativeForm | None:
        """The same target for the native loop, if that has it."""
        return None


class Rescaled(Target):
    """A target in coordinates x, for its own `shift + scale * x`."""

    def __init__(self, target: Target, shift: Float[Array, "dimension 1"], scale: Array) -> None:
        self.target, self.shift, self.scale = target, shift, scale
        self.dimension, self.quantities, self.dtype = target.dimension, target.quantities, target.dtype

    def log_density(self, position: Position) -> ByChain:
        return self.target.log_density(self.shift + self.scale * position)

    def observe(self, position: Position) -> Array:
        return self.target.observe(self.shift + self.scale * position)

    def forces(self) -> list[Force]:
        def rescaled(force: Force) -> Force:
            return lambda position, step_size: (
                self.scale * force(self.shift + self.scale * position, step_size)
            )

        return list(map(rescaled, self.target.forces()))

    def slide(self, position: Position, distance: ByChain) -> tuple[Position, ByChain]:
        moved, log_jacobian = self.target.slide(self.shift + self.scale * position, self.scale[0] * distance)
        return (moved - self.shift) / self.scale, log_jacobian
