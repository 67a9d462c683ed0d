"""`jax.jit` with a bound on how many compiled programs stay in memory.

A program maps hundreds of regions of memory, and Linux ends a process that has 65,530 of them. JAX's own
caches hold thousands of programs, so a script that met a few hundred shapes of data would abort.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

import jax
import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MAX_PROGRAMS = 64


def compiled(*static: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Like `jax.jit(static_argnames=static)`, but the programs that were used longest ago are let go."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)

        @wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            given = signature.bind(*args, **kwargs).arguments
            constants = tuple((name, given.pop(name)) for name in static if name in given)
            leaves, structure = jax.tree.flatten(given)
            return _program(function, constants, (structure, *map(np.shape, leaves)))(given)

        return call

    return decorate


@lru_cache(MAX_PROGRAMS)
def _program(
    function: Callable[..., Result], constants: tuple[tuple[str, Hashable], ...], shapes: Hashable
) -> Callable[..., Result]:
    """A new function for each set of shapes. JAX keeps what it compiled only while that function lives."""

    def program(given: dict[str, object]) -> Result:
        return function(**given, **dict(constants))

    program.__name__ = function.__name__
    return jax.jit(program)
