"""`simulate`: run a study's chunks on threads, devices or an executor, and keep each as it finishes."""

from __future__ import annotations

import itertools
import os
import queue
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import jax
import numpy as np

from rrjax.core.devices import accelerator_bytes, local_devices
from rrjax.core.threads import cpu_cores, thread_pool
from rrjax.errors import SettingsError, StoreError
from rrjax.study.engine.chunks import Task, chunk_rows, run_chunk
from rrjax.study.engine.design import Design
from rrjax.study.engine.planning import Members, plan_study
from rrjax.study.engine.records import Finished, Records
from rrjax.study.methods import Methods
from rrjax.study.result import StudyResult

MAX_DATA_SETS = 10**8
SUBMITTED_LIMIT = 4096  # chunks that an executor holds at once: more than its workers, whoever they are
SUBMITTED_BYTES = 2**28


def simulate(
    designs: Design | Iterable[Design],
    methods: Methods,
    replicates: int = 100,
    seed: int = 0,
    *,
    store: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> StudyResult:
    """Run a simulation study: fit every method to `replicates` data sets from every design.

    A data set depends only on the seed, its design's settings and its number. Failed fits are counted, never
    redrawn.

    Args:
        designs: One design or several, such as `ThresholdDesign(rho2=0.2)`.
        methods: Names, settings objects or functions of `(key, data)`; or a mapping from labels to those.
        replicates: Data sets for each design.
        seed: A whole number.
        store: A folder that gets each chunk as it finishes. A rerun does only what is missing. A folder made
            with other settings is refused.
        executor: Where the chunks run, such as a Dask client's `get_executor()`. By default they use every
            local GPU, or else every core.
        chunk_size: Data sets in a chunk. By default it suits the device and its memory.
        progress: Whether to show a progress bar. By default a terminal or notebook gets one.
    """
    designs = list(designs) if isinstance(designs, Iterable) and not isinstance(designs, str) else [designs]
    replicates, seed = whole_number("replicates", replicates, 1), whole_number("seed", seed, 0)
    chunk_size = None if chunk_size is None else whole_number("chunk_size", chunk_size, 1)
    if not designs:
        raise SettingsError("A study needs at least one design, such as ThresholdDesign(rho2=0.1).")
    if len(designs) * replicates > MAX_DATA_SETS:
        raise SettingsError(
            f"The study has {len(designs) * replicates:,} data sets, and the limit is {MAX_DATA_SETS:,}. "
            "Lower `replicates`, or split the designs among several studies."
        )
    _check_executor(executor)
    with jax.enable_x64(True):
        outline, families = plan_study(designs, methods, replicates, seed, store is not None)

    with ExitStack() as stack:
        done = np.zeros((len(designs), replicates), bool)
        finished: list[Finished] = []
        folder = None
        if store is not None:
            from rrjax.study.engine.store import open_for_writing

            folder = stack.enter_context(open_for_writing(store, outline))
            finished = folder.read(done, repair=True)
            if not done.all():
                folder.warn_of_other_versions()
        advance = stack.enter_context(_progress_bar(done, len(outline.labels), progress))

        def keep(records: Records) -> None:
            finished.append(folder.add(records) if folder else records)
            advance(len(records.design))

        pending = [members for members in families if not done[members.places].all()]
        if pending and executor:
            tasks = _tasks(pending, done, chunk_size, executor)
            _run(tasks, executor, _window(pending), keep, finish_running=False)
        elif pending:
            pool, threads = stack.enter_context(_local_threads())
            _run(
                _tasks(pending, done, chunk_size, pool), pool, 2 * threads, keep, finish_running=bool(folder)
            )
    return StudyResult(outline, finished, designs)


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise SettingsError(f"`{name}` must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def _check_executor(executor: Any) -> None:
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


@contextmanager
def _local_threads() -> Iterator[tuple[Executor, int]]:
    devices = local_devices()
    threads = 1 if accelerator_bytes(devices[0]) else max(cpu_cores() // len(devices), 1)
    with thread_pool(threads) as pool:
        yield pool, threads


def _window(families: list[Members]) -> int:
    """Every submitted chunk carries its own copy of a design's large arrays."""
    largest = max(sum(array.nbytes for array in members.family.shared.values()) for members in families)
    return int(np.clip(SUBMITTED_BYTES // max(largest, 1), 64, SUBMITTED_LIMIT))


def _tasks(families: list[Members], done: np.ndarray, size: int | None, executor: Executor) -> Iterator[Task]:
    if size is None:
        # A worker is asked, since its devices may not be like this machine's.
        questions = [Task(chunk_rows, each.family, len(each.places) * done.shape[1]) for each in families]
        sizes = [answer.result() for answer in [executor.submit(question) for question in questions]]
    else:
        sizes = [size] * len(families)
    for members, rows in zip(families, sizes, strict=True):
        yield from (Task(run_chunk, chunk) for chunk in members.chunks(done, rows))


def _run(
    tasks: Iterator[Task],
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


@contextmanager
def _progress_bar(done: np.ndarray, methods: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if show is None else show):
        yield lambda rows: None
        return
    columns: Any = (*Progress.get_default_columns(), MofNCompleteColumn(), "fits", TimeElapsedColumn())
    with Progress(*columns, console=console, refresh_per_second=2, speed_estimate_period=300) as bar:
        task = bar.add_task("Simulating", total=done.size * methods, completed=int(done.sum()) * methods)
        yield lambda rows: bar.advance(task, rows * methods)
