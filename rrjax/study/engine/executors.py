"""Handing tasks to an executor and keeping their results, so that a failure loses none that has finished."""

from __future__ import annotations

import itertools
import queue
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import jax

from rrjax.errors import RrjaxError, SettingsError, StoreError

Result = TypeVar("Result")


class Task(Generic[Result]):
    """An opaque callable, since Dask would take apart a dataclass or tuple that it was passed.

    It returns the function's result, and the seconds that it took.
    """

    def __init__(self, function: Callable[..., Result], *arguments: object) -> None:
        self.function, self.arguments = function, arguments
        self.__name__ = function.__name__

    def __call__(self) -> tuple[Result, float]:
        began = time.perf_counter()
        with jax.enable_x64(True):
            return self.function(*self.arguments), time.perf_counter() - began


@contextmanager
def explaining_lost_workers() -> Iterator[None]:
    """Turn the errors of a scheduler or a pool of processes that has died into one that says what to do."""
    try:
        yield
    except Exception as error:
        from_dask = type(error).__module__.startswith("distributed.")
        if not (from_dask or isinstance(error, CancelledError | BrokenExecutor | ConnectionError)):
            raise
        raise RrjaxError(
            f"The study lost its scheduler or its workers ({type(error).__name__}). Start them again, with "
            "more memory if they ran out, and rerun it. A stored study resumes from its finished chunks."
        ) from error


def check_executor(executor: Executor | None) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise SettingsError(
            f"`executor` must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For a Dask client, pass `client.get_executor()`."
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise SettingsError(
            "JAX deadlocks in a forked process. Make the pool with "
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")), or leave `executor` out.'
        )


def run_tasks(
    tasks: Iterator[Task[Result]],
    executor: Executor,
    window: Callable[[int], int],
    keep: Callable[[Task[Result], Result, float], None],
    finish_running: bool,
) -> None:
    """`window` says how many tasks may be under way, given how many have finished."""
    unkept: dict[Future[tuple[Result, float]], Task[Result]] = {}
    arrivals: queue.SimpleQueue[Future[tuple[Result, float]]] = queue.SimpleQueue()
    finished = 0
    try:
        while True:
            for task in itertools.islice(tasks, min(window(finished) - len(unkept), 64)):
                unkept[future := executor.submit(task)] = task
                future.add_done_callback(arrivals.put)
            if not unkept:
                return
            try:
                # Not for ever: a signal that lands on another thread is only noticed once this one wakes.
                future = arrivals.get(timeout=0.2)
            except queue.Empty:
                continue
            keep(unkept[future], *future.result())
            del unkept[future]
            finished += 1
    except BaseException as error:
        # Ctrl-C, or one chunk's error, loses no other chunk. Writing a chunk twice is harmless.
        started = [future for future in unkept if not future.cancel()]
        if isinstance(error, KeyboardInterrupt) and finish_running:
            print("Finishing the chunks in progress. Press Ctrl-C again to give them up.", file=sys.stderr)
        if not isinstance(error, StoreError):
            for future in sorted(started, key=lambda future: not future.done()):
                with suppress(StoreError, CancelledError):
                    if (future.done() or finish_running) and future.exception() is None:
                        keep(unkept[future], *future.result())
        raise
