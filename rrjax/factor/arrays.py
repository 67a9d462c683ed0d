"""Loops and updates that work on NumPy's arrays, which need no compiling, and on JAX's, which transform.

With these and `namespace`, the linear algebra of the partial factor ridge is written once for both.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

Item = TypeVar("Item")
Result = TypeVar("Result")

CACHED_VALUES = 2**17  # NumPy works on a stack at once while it fits in a core's cache
BATCH_VALUES = 2**19  # items run together while their arrays stay this small


def namespace(*trees: object) -> ModuleType:
    """NumPy, unless an array is JAX's."""
    if len(trees) == 1 and type(trees[0]) is np.ndarray:
        return np
    for leaf in jax.tree.leaves(trees):
        if type(leaf) is not np.ndarray and isinstance(leaf, jax.Array):  # the first test is far quicker
            return jnp
    return np


def map_over(function: Callable[[Item], Result], items: Item, values_each: float = math.inf) -> Result:
    """Stack the results for each item. JAX runs all at once if they are small, or else one at a time."""
    count = len(jax.tree.leaves(items)[0])
    if namespace(items) is jnp:
        return jax.lax.map(function, items, batch_size=count if count * values_each <= BATCH_VALUES else None)
    leaves, structure = jax.tree.flatten(items)
    results = [function(jax.tree.unflatten(structure, item)) for item in zip(*leaves, strict=True)]
    return jax.tree.map(lambda *parts: np.array(parts), *results)


def repeat(count: int, step: Callable[[int, Item], Item], state: Item) -> Item:
    """Run `step(index, state)` for each index below `count`."""
    if namespace(state) is jnp:
        return jax.lax.fori_loop(0, count, step, state)
    for index in range(count):
        state = step(index, state)
    return state


def repeat_while(going: Callable[[Item], ArrayLike], step: Callable[[Item], Item], state: Item) -> Item:
    if namespace(state) is jnp:
        return jax.lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def either(condition: ArrayLike, if_true: Callable[[], Result], if_false: Callable[[], Result]) -> Result:
    if isinstance(condition, jax.Array):
        return jax.lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def put(array: Array, index: object, value: ArrayLike) -> Array:
    """`array` with `value` at `index`. NumPy's is changed in place."""
    if isinstance(array, jax.Array):
        return array.at[index].set(value)
    array[index] = value
    return array


def known_size(size: int | Array, bound: int) -> int:
    """How much of a padded axis to work on: JAX fixes shapes before it knows `size`, so it takes them all."""
    return bound if isinstance(size, jax.Array) else int(size)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues, smallest first, and eigenvectors, from the lower triangle."""
    if isinstance(matrix, jax.Array):
        return jnp.linalg.eigh(matrix, symmetrize_input=False)
    return np.linalg.eigh(matrix)


def permutation(key: PRNGKeyArray, size: int) -> Array:
    """`jax.random.permutation`, which compiles for each size. A key's two words in NumPy give the same."""
    if isinstance(key, jax.Array):
        return jax.random.permutation(key, size)
    order = np.arange(size)
    for _ in range(math.ceil(3 * math.log(size) / math.log(2**32 - 1))):
        key, drawn = _threefry(key, 2).T
        order = order[np.argsort(np.bitwise_xor(*_threefry(drawn, size)), stable=True)]
    return order


def _threefry(key: np.ndarray, count: int) -> np.ndarray:
    """Two random words for each counter below `count`, by Threefry-2x32 with 20 rounds, as in JAX."""
    words = [key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)]
    left, right = np.full(count, words[0]), np.arange(count, dtype=np.uint32) + words[1]
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            left = left + right
            right = (right << turn | right >> (32 - turn)) ^ left
        left, right = left + words[block % 3], right + words[(block + 1) % 3] + block
    return np.array([left, right])
