"""Run a study's missing fits on threads, processes, devices or an executor, and keep each chunk that ends."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager

import jax
import numpy as np

from rrjax.core.devices import accelerator_bytes, local_devices
from rrjax.core.progress import Report, progress_bar
from rrjax.core.threads import cpu_cores, thread_pool
from rrjax.study.engine.blocks import Blocks, measures_in
from rrjax.study.engine.chunks.chunk import Chunk, Family
from rrjax.study.engine.chunks.comparing import compare_block
from rrjax.study.engine.chunks.scheduling import Pace, Work, chunk_rows, even_chunks, missing_work, run_chunk
from rrjax.study.engine.design import has_own
from rrjax.study.engine.executors import Task, explaining_lost_workers, run_tasks
from rrjax.study.engine.python.workers import local_workers
from rrjax.study.engine.records import Outline, Piece, Records
from rrjax.study.engine.store.folder import REFITTED, Folder, open_for_writing

SUBMITTED_LIMIT = 4096  # chunks that an executor holds at once: more than its workers, whoever they are
SUBMITTED_BYTES = 2**28
DATA_BYTES_AT_ONCE = 2**28  # over all threads. Drawing and fitting a data set take several times its size.
GUESSED_WORKERS = 32  # an executor does not say how many it has


@contextmanager
def open_run(
    outline: Outline,
    families: list[Family],
    store: str | os.PathLike[str] | None,
    executor: Executor | None,
    chunk_size: int | None,
    progress: bool | None,
) -> Iterator[Run]:
    """Take the store, and find out what it already has of a planned study."""
    with ExitStack() as stack:
        folder = None if store is None else stack.enter_context(open_for_writing(store, outline.seed))
        if executor:
            stack.enter_context(explaining_lost_workers())
        run = Run(outline, families, folder, executor, chunk_size)
        if folder:
            run.add(folder.take_on(outline, run.refit))
        run.report = stack.enter_context(progress_bar("fits", progress))
        yield run


class Run:
    """A study under way."""

    def __init__(
        self,
        outline: Outline,
        families: list[Family],
        folder: Folder | None,
        executor: Executor | None,
        chunk_size: int | None,
    ) -> None:
        self.outline, self.families, self.folder = outline, families, folder
        self.executor, self.chunk_size = executor, chunk_size
        self.family_of = {place: family for family in families for place in family.designs}
        self.pieces: dict[int, list[Piece]] = defaultdict(list)
        self.report: Report = lambda task, done, planned: None
        self.fits_done = self.fits_planned = 0

    def add(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            self.pieces[piece.design].append(piece)

    def complete(self, replicates: list[int]) -> tuple[Outline, list[Piece]]:
        """Run whatever is missing for each design to have so many data sets, and return all the results."""
        outline = self.outline._replace(replicates=replicates, designs=list(self.outline.designs))
        works = [work for family in self.families for work in missing_work(family, self.pieces, replicates)]
        if self.folder and works:
            self.folder.ask_for(outline)
            self.folder.warn_of_other_versions()
        self.fits_planned = sum(replicates) * len(outline.labels)
        self.fits_done = self.fits_planned - sum(work.rows * len(work.labels) for work in works)
        self.report("Simulating", self.fits_done, self.fits_planned)
        if in_jax := [work for work in works if not work.in_python]:
            self._run_in_jax(in_jax)
        if in_python := [work for work in works if work.in_python]:
            self._run_in_python(in_python)
        results = [piece for pieces in self.pieces.values() for piece in pieces]
        for place in range(len(replicates)):
            if compared := self._compare(outline, place):
                outline.designs[place] = outline.designs[place] | {"compared": measures_in(compared)}
                results += compared
        if self.folder:
            self.folder.write_settings()
        return outline, results

    def refit(self, place: int, label: str, replicates: np.ndarray) -> Records:
        """The first few of these, again. A worker makes them, since its kind of processor may matter."""
        family = self.family_of[place]
        with ExitStack() as stack:
            chunk = Chunk(family, np.full(len(replicates), place), replicates, (label,), REFITTED).trimmed()
            if not self.executor and family.needs_python(label):
                chunk = chunk._replace(workers=stack.enter_context(local_workers(cpu_cores())))
            task = Task(_run_as_many_as_fit, chunk)
            return (self.executor.submit(task).result() if self.executor else task())[0]

    def _run_in_jax(self, works: list[Work]) -> None:
        with ExitStack() as stack:
            if self.executor:
                pool, window = self.executor, _window(works)
            else:
                devices = local_devices()
                threads = 1 if accelerator_bytes(devices[0]) else max(_threads(works) // len(devices), 1)
                pool, window = stack.enter_context(thread_pool(threads)), 2 * threads
            sizes = [self.chunk_size or 0] * len(works)
            if not self.chunk_size:
                # A worker is asked, since its devices may not be like this machine's.
                families = [work.family._replace(designs={}, parcel=None) for work in works]
                asked = [
                    Task(chunk_rows, at, work.labels, work.rows)
                    for at, work in zip(families, works, strict=True)
                ]
                sizes = [answer.result()[0] for answer in [pool.submit(question) for question in asked]]
            chunks = (
                chunk for work, size in zip(works, sizes, strict=True) for chunk in even_chunks(work, size)
            )
            self._run(chunks, pool, lambda finished: window)

    def _run_in_python(self, works: list[Work]) -> None:
        """Each local thread makes a chunk's data, and waits for a process to fit them."""
        if self.executor:
            pace, most = Pace(GUESSED_WORKERS, self.chunk_size), _window(works)
            # Few at first, so that the rest are sized by what those took.
            return self._run(
                pace.chunks(works), self.executor, lambda done: min(GUESSED_WORKERS + 2 * done, most), pace
            )
        pace = Pace(threads := _threads(works), self.chunk_size)
        threads += threads == cpu_cores()  # a spare one has a chunk ready for the next process that is free
        # The processes are ended first, or a second Ctrl-C would leave the threads waiting for them.
        with thread_pool(threads) as pool, local_workers(cpu_cores()) as processes:
            chunks = (chunk._replace(workers=processes) for chunk in pace.chunks(works))
            return self._run(chunks, pool, lambda finished: threads, pace)

    def _run(
        self, chunks: Iterator[Chunk], pool: Executor, window: Callable[[int], int], pace: Pace | None = None
    ) -> None:
        def keep(task: Task[Records], records: Records, seconds: float) -> None:
            self.add(self.folder.add(records) if self.folder else list(records.pieces()))
            if pace:
                pace.note(*task.arguments, seconds)  # type: ignore[call-arg, arg-type]
            self.fits_done += len(records.design) * len(records.fits)
            self.report("Simulating", self.fits_done, self.fits_planned)

        finish_running = bool(self.folder and not self.executor)
        run_tasks((Task(run_chunk, chunk) for chunk in chunks), pool, window, keep, finish_running)

    def _compare(self, outline: Outline, place: int) -> list[Piece]:
        family = self.family_of[place]
        design = family.designs[place].given
        if design is None or not has_own(design, "compare"):
            return []
        blocks = Blocks(
            outline, place, [each for each in self.pieces[place] if each.start < outline.replicates[place]]
        )
        if has_own(design, "score") and not any(layout.measures for layout in blocks.layouts.values()):
            return []  # every fit failed
        with jax.enable_x64(True):
            compared = (compare_block(design, block, family.own_measures) for block in blocks)
            if self.folder:
                source = outline.recipes[place][outline.labels[0]].code.get("design source", "")
                pieces = self.folder.add_comparison(compared, place, outline.labels, source)
            else:
                pieces = [piece for block in compared for piece in block.pieces()]
        return [piece._replace(compared=True) for piece in pieces]


def _run_as_many_as_fit(chunk: Chunk) -> Records:
    family, count = chunk.family, len(chunk.design)
    if not family.needs_python(chunk.labels[0]):
        count = chunk_rows(family, chunk.labels, count)
    count = min(count, max(DATA_BYTES_AT_ONCE // family.row_bytes, 1))
    return run_chunk(chunk._replace(design=chunk.design[:count], replicate=chunk.replicate[:count]))


def _threads(works: list[Work]) -> int:
    affordable = DATA_BYTES_AT_ONCE // max(work.family.row_bytes for work in works)
    return max(min(cpu_cores(), affordable), 1)


def _window(works: list[Work]) -> int:
    """Every submitted chunk carries its own copy of a design's large arrays, and of its code in Python."""
    arrays = max(sum(array.nbytes for array in work.family.shared.values()) for work in works)
    code = max(len(work.family.parcel.packed) if work.family.parcel else 0 for work in works)
    return int(np.clip(SUBMITTED_BYTES // max(arrays + code, 1), 64, SUBMITTED_LIMIT))
