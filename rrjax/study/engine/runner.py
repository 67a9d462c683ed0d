"""Run a study's chunks on threads, devices or an executor, and keep each as it finishes."""

from __future__ import annotations

import itertools
import os
import queue
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Generic, TypeVar

import jax
import numpy as np

from rrjax.core.devices import accelerator_bytes, local_devices
from rrjax.core.progress import progress_bar
from rrjax.core.threads import cpu_cores, thread_pool
from rrjax.errors import RrjaxError, SettingsError, StoreError
from rrjax.study.engine.chunks import Family, chunk_rows, missing_chunks, run_chunk
from rrjax.study.engine.records import Finished, Outline, Records
from rrjax.study.engine.store.editions import check_by_refitting, refit
from rrjax.study.engine.store.folder import open_for_writing

Result = TypeVar("Result")

SUBMITTED_LIMIT = 4096  # chunks that an executor holds at once: more than its workers, whoever they are
SUBMITTED_BYTES = 2**28
DATA_BYTES_AT_ONCE = 2**28  # over all threads. Drawing and fitting a data set take several times its size.


class Task(Generic[Result]):
    """An opaque callable, since Dask would take apart a dataclass or tuple that it was passed."""

    def __init__(self, function: Callable[..., Result], *arguments: object) -> None:
        self.function, self.arguments = function, arguments
        self.__name__ = function.__name__

    def __call__(self) -> Result:
        with jax.enable_x64(True):
            return self.function(*self.arguments)


def run_study(
    outline: Outline,
    families: list[Family],
    store: str | os.PathLike[str] | None,
    executor: Executor | None,
    chunk_size: int | None,
    progress: bool | None,
) -> list[Finished]:
    """Every chunk of a planned study: those that the store has, and the rest, which are run."""
    done = np.zeros((len(outline.designs), outline.replicates), bool)
    with ExitStack() as stack:
        folder = None if store is None else stack.enter_context(open_for_writing(store, outline))
        if executor:
            stack.enter_context(explaining_lost_workers())

        def run_again(family: Family, stored: Records) -> Records:
            task = Task(refit, family, stored)
            return executor.submit(task).result() if executor else task()

        finished = folder.read(done, repair=True) if folder else []
        if folder:
            if outline.programs and folder.programs is None:
                check_by_refitting(folder.path, outline, families, finished, run_again)
            folder.record(outline)
            if not done.all():
                folder.warn_of_other_versions()
        report = stack.enter_context(progress_bar("fits", progress))
        rows_done, methods = int(done.sum()), len(outline.labels)
        report("Simulating", rows_done * methods, done.size * methods)

        def keep(records: Records) -> None:
            nonlocal rows_done
            finished.append(folder.add(records) if folder else records)
            rows_done += len(records.design)
            report("Simulating", rows_done * methods, done.size * methods)

        pending = [family for family in families if not done[list(family.designs)].all()]
        if executor:
            pool, window = executor, _window(families)
        else:
            threads = _local_threads(families)
            pool, window = stack.enter_context(thread_pool(threads)), 2 * threads
        finish_running = bool(folder and not executor)
        _run(_tasks(pending, done, chunk_size, pool), pool, window, keep, finish_running)
    return finished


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


def _local_threads(families: list[Family]) -> int:
    devices = local_devices()
    if accelerator_bytes(devices[0]):
        return 1
    affordable = DATA_BYTES_AT_ONCE // max(family.row_bytes for family in families)
    return max(min(cpu_cores(), affordable) // len(devices), 1)


def _window(families: list[Family]) -> int:
    """Every submitted chunk carries its own copy of a design's large arrays."""
    largest = max(sum(array.nbytes for array in family.shared.values()) for family in families)
    return int(np.clip(SUBMITTED_BYTES // max(largest, 1), 64, SUBMITTED_LIMIT))


def _tasks(
    families: list[Family], done: np.ndarray, size: int | None, executor: Executor
) -> Iterator[Task[Records]]:
    if size is None:
        # A worker is asked, since its devices may not be like this machine's.
        questions = [Task(chunk_rows, each, len(each.designs) * done.shape[1]) for each in families]
        sizes = [answer.result() for answer in [executor.submit(question) for question in questions]]
    else:
        sizes = [size] * len(families)
    for family, rows in zip(families, sizes, strict=True):
        yield from (Task(run_chunk, chunk) for chunk in missing_chunks(family, done, rows))


def _run(
    tasks: Iterator[Task[Records]],
    executor: Executor,
    window: int,
    keep: Callable[[Records], None],
    finish_running: bool,
) -> None:
    unkept: set[Future[Records]] = set()
    arrivals: queue.SimpleQueue[Future[Records]] = queue.SimpleQueue()
    try:
        while True:
            for task in itertools.islice(tasks, min(window - len(unkept), 64)):
                unkept.add(future := executor.submit(task))
                future.add_done_callback(arrivals.put)
            if not unkept:
                return
            try:
                # Not for ever: a signal that lands on another thread is only noticed once this one wakes.
                future = arrivals.get(timeout=0.2)
            except queue.Empty:
                continue
            keep(future.result())
            unkept.remove(future)
    except BaseException as error:
        # Ctrl-C, or one chunk's error, loses no other chunk. Writing a chunk twice is harmless.
        started = [future for future in unkept if not future.cancel()]
        if isinstance(error, KeyboardInterrupt) and finish_running:
            print("Finishing the chunks in progress. Press Ctrl-C again to give them up.", file=sys.stderr)
        if not isinstance(error, StoreError):
            for future in sorted(started, key=lambda future: not future.done()):
                with suppress(StoreError, CancelledError):
                    if (future.done() or finish_running) and future.exception() is None:
                        keep(future.result())
        raise
