"""All the random numbers of a sweep from one call of the generator, which is slow to call often."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

Result = TypeVar("Result")

BELOW_ONE = 1 - 2.0**-24  # in float32
GAMMA_TRIES = 8  # all fail with probability below 1e-10


class _Stock(NamedTuple):
    uniform: Array
    normal: Array


class Noise:
    """Hands out each of a stock of random numbers once, while a function is traced.

    With no stock it only counts what is asked for.
    """

    def __init__(self, stock: _Stock | None) -> None:
        self.stock = stock
        self.used = dict.fromkeys(_Stock._fields, 0)

    def _take(self, kind: str, shape: tuple[int, ...]) -> Array:
        start = self.used[kind]
        self.used[kind] += math.prod(shape)
        if self.stock is None:
            return jnp.zeros(shape)
        return getattr(self.stock, kind)[start : self.used[kind]].reshape(shape)

    def uniform(self, *shape: int) -> Array:
        """Uniform on the open interval (0, 1)."""
        return self._take("uniform", shape)

    def normal(self, *shape: int) -> Array:
        return self._take("normal", shape)

    def repeat(self, move: Callable[[Noise, Result], Result], start: Result, times: int) -> Result:
        """Apply a move several times in a compiled loop, each time with new numbers."""
        counts = _count(lambda noise: move(noise, start))
        stocks = _Stock(*(self._take(kind, (times, count)) for kind, count in counts.items()))
        if self.stock is None:
            return start
        return jax.lax.scan(lambda carry, stock: (move(Noise(stock), carry), None), start, stocks)[0]

    def gumbel(self, *shape: int) -> Array:
        return -quick_log(-jnp.log1p(-self.uniform(*shape).astype("float32").clip(max=BELOW_ONE)))

    def gamma_attempt(self, shape: Array | np.ndarray) -> tuple[Array, Array]:
        """One try of Marsaglia and Tsang's method (shapes from 1): a value, and whether it is a draw."""
        normal, centre = self.normal(*shape.shape), shape - 1 / 3
        root = 1 + normal / jnp.sqrt(9 * centre)
        cube = jnp.where(root > 0, root, 1.0) ** 3
        log_chance = normal**2 / 2 + centre * (1 - cube + jnp.log(cube))
        return centre * cube, (root > 0) & (self.uniform(*shape.shape) < jnp.exp(log_chance))

    def gamma(self, shape: ArrayLike) -> Array:
        """Gamma with rate 1, for shapes of 1 or more."""
        values, valid = self.gamma_attempt(jnp.broadcast_to(shape, (GAMMA_TRIES, *jnp.shape(shape))))
        return jnp.take_along_axis(values, valid.argmax(0)[None], 0)[0]


def with_noise(key: PRNGKeyArray, move: Callable[[Noise], Result]) -> Result:
    """Call `move` with just as many random numbers as it takes."""
    counts = _count(move)
    words = jax.random.bits(key, (sum(counts.values()) // 2 + 1,), "uint64")
    uniform = (jax.lax.bitcast_convert_type(words, jnp.uint32).ravel().astype(float) + 0.5) * 2.0**-32
    # The normal quantile function is several times quicker in float32, and its error is near 1e-7.
    signed = (2 * uniform[counts["uniform"] :] - 1).astype("float32").clip(-BELOW_ONE, BELOW_ONE)
    return move(Noise(_Stock(uniform, math.sqrt(2) * jax.lax.erf_inv(signed).astype(float))))


def _count(move: Callable[[Noise], Result]) -> dict[str, int]:
    counter = Noise(None)
    jax.eval_shape(lambda: move(counter))
    return counter.used


def quick_log(value: Array) -> Array:
    """A logarithm with an error near 1e-7. XLA vectorises it only in float32."""
    return jnp.log(value.astype("float32")).astype(float)


def choose(accept: Array, proposed: Result, current: Result) -> Result:
    """The outcome of a Metropolis step, for any pytree."""
    return jax.tree.map(lambda new, old: jnp.where(accept, new, old), proposed, current)
