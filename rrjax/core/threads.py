"""The one pool of threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def cpu_cores() -> int:
    """The cores that this process may use."""
    try:
        return len(os.sched_getaffinity(0))
    except AttributeError:  # only Linux has it
        return os.cpu_count() or 1


@contextmanager
def thread_pool(threads: int) -> Iterator[Executor]:
    """Threads that work in float64 on the caller's default device. A new thread inherits neither setting."""
    device = jax.default_device.value

    def inherit_settings() -> None:
        # Both hold for this thread alone, and end with it.
        jax.enable_x64(True).__enter__()
        jax.default_device(device).__enter__()

    pool = ThreadPoolExecutor(threads, "rrjax", inherit_settings)
    try:
        # While our threads fill the cores, BLAS's own only spin, which can make LAPACK 30 times slower.
        with _blas().limit(limits=1, user_api="blas"):
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _blas() -> ThreadpoolController:
    import_module("scipy.linalg")  # loads the BLAS that JAX calls
    return ThreadpoolController()


def map_on_threads(task: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Run `task` on each item, in float64. The first runs alone, or each thread would compile the task."""
    alone = len(items) if threads == 1 or len(items) < 3 else 1
    with jax.enable_x64(True):
        results = [task(item) for item in items[:alone]]
    if items[alone:]:
        with thread_pool(threads) as pool:
            results += pool.map(task, items[alone:])
    return results
