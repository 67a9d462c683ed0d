"""`jax.jit` with a bound on how many compiled programs stay in memory.

A program maps hundreds of regions of memory, and Linux ends a process that has 65,530 of them. JAX's own
caches hold thousands of programs, so a script that met a few hundred shapes of data would abort.
"""

from __future__ import annotations

import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cache, wraps
from typing import TypeVar

import jax
import numpy as np

Result = TypeVar("Result")

MAX_PROGRAMS = 40  # the largest, a partial factor ridge, maps about 950
QUICK_OPTIONS: dict[str, int | str] = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_parallel_codegen_split_count": 2,
}


class _Programs:
    """The programs that were used last. JAX keeps what it compiled only while the function lives."""

    def __init__(self) -> None:
        self.kept: OrderedDict[Hashable, Callable] = OrderedDict()
        self.reserved = 0
        self.lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Callable[..., Result]]) -> Callable[..., Result]:
        with self.lock:
            program = self.kept[key] = self.kept.pop(key) if key in self.kept else make()
            while len(self.kept) > max(MAX_PROGRAMS, self.reserved):
                self.kept.popitem(last=False)
            return program


_PROGRAMS = _Programs()


def reserve_programs(count: int) -> None:
    """Make room, until the next call, for a job that uses `count` programs in turn."""
    _PROGRAMS.reserved = count


def compiled(*static: str, quickly: bool = False) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Like `jax.jit(static_argnames=static)`, but the programs that were used longest ago are let go.

    With `quickly`, a CPU's compiler does little to make them fast.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(function)

        @wraps(function)
        def call(*args: object, **kwargs: object) -> Result:
            given = signature.bind(*args, **kwargs).arguments
            constants = tuple((name, given.pop(name)) for name in static if name in given)
            leaves, structure = jax.tree.flatten(given)
            key = (function, quickly, constants, structure, *map(np.shape, leaves))
            return _PROGRAMS.get(key, lambda: _program(function, dict(constants), quickly))(given)

        return call

    return decorate


def _program(
    function: Callable[..., Result], constants: dict[str, Hashable], quickly: bool
) -> Callable[..., Result]:
    def program(given: dict[str, object]) -> Result:
        return function(**given, **constants)

    program.__name__ = function.__name__
    return jax.jit(program, compiler_options=_quick_options() if quickly else None)


@cache
def _quick_options() -> dict[str, int | str]:
    """Those of QUICK_OPTIONS that this version of XLA has. It names any that it does not."""
    options, trivial = dict(QUICK_OPTIONS), jax.jit(lambda: ()).lower()
    while True:
        try:
            trivial.compile(options)  # type: ignore[arg-type]
        except jax.errors.JaxRuntimeError as error:
            if not (unknown := [name for name in options if name in str(error)]):
                return {}
            del options[unknown[0]]
        else:
            return options
