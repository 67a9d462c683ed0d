"""Which fits are missing, and how many of them go in each chunk."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from rrjax import batching
from rrjax.core.accelerator import MAX_WIDTH, power_of_two_above, power_of_two_below
from rrjax.core.compiling import reserve_programs
from rrjax.core.devices import accelerator_bytes, local_devices
from rrjax.core.method import Estimates, Method
from rrjax.core.threads import cpu_cores
from rrjax.core.user_code.tracing import is_built_in
from rrjax.study.engine.blocks import coverage_of
from rrjax.study.engine.chunks import launch
from rrjax.study.engine.chunks.chunk import Chunk, Family
from rrjax.study.engine.chunks.mixed import run_mixed
from rrjax.study.engine.design import assign
from rrjax.study.engine.records import Piece, Records

CPU_CHUNK_BLOCKS = (16, 128)  # enough work to hide a write; little enough to lose to a crash
CHUNKS_WANTED = 32  # so that a small study still spreads over the cores
SHARED_CALLS_FROM = 1024  # data sets, beside which the padding of the last call is little
ACCELERATOR_DATA_SHARE = 0.05
PROGRAMS_PER_METHOD = 4  # its retries included

PYTHON_ROWS = 4096
PYTHON_SECONDS = (0.3, 60.0)  # a chunk takes at least enough to hide its overhead, and at most a minute
PYTHON_SHARE = 0.05  # of the time so far: all that a kill can lose, and few files for a long study
LAST_SECONDS = 0.05  # the last chunks shrink to this, so that the workers finish together
PYTHON_GROWTH = 8  # one quick fit may only have failed at once


class Work(NamedTuple):
    """The replicates of a family's designs that lack just these methods."""

    family: Family
    labels: tuple[str, ...]
    spans: list[tuple[int, range]]

    @property
    def rows(self) -> int:
        return sum(len(span) for _, span in self.spans)

    @property
    def in_python(self) -> bool:
        return self.family.needs_python(self.labels[0])


def missing_work(family: Family, pieces: dict[int, list[Piece]], replicates: list[int]) -> list[Work]:
    """`pieces` has what each design has already."""
    spans: dict[tuple[str, ...], list[tuple[int, range]]] = defaultdict(list)
    in_python = [label for label in family.method_keys if label not in family.methods]
    for labels in filter(None, [list(family.methods), in_python]):
        for place in family.designs:
            done = coverage_of(pieces[place], labels, replicates[place])
            changes = np.flatnonzero((done[:, 1:] != done[:, :-1]).any(axis=0)) + 1
            for start, stop in pairwise([0, *changes.tolist(), replicates[place]]):
                if lacking := tuple(
                    label for label, has in zip(labels, done[:, start], strict=True) if not has
                ):
                    spans[lacking].append((place, range(start, stop)))
    return [Work(family, labels, each) for labels, each in spans.items()]


def chunk_rows(family: Family, labels: tuple[str, ...], replicates: int) -> int:
    """How many replicates go in one chunk of methods in JAX, on the devices of the worker that is asked."""
    devices = local_devices()
    if memory := accelerator_bytes(devices[0]):
        affordable = ACCELERATOR_DATA_SHARE * memory / len(devices) / family.row_bytes
        wanted = power_of_two_above(-(-replicates // len(devices)))
        return len(devices) * min(wanted, power_of_two_below(affordable), MAX_WIDTH)
    width = min(batching.cpu_width(family.methods[label], family.data_shapes) for label in labels)
    blocks = np.clip(replicates / max(CHUNKS_WANTED, 4 * cpu_cores()) / width, *CPU_CHUNK_BLOCKS)
    return len(devices) * power_of_two_below(min(width * blocks, launch.CPU_CHUNK_BYTES / family.row_bytes))


@dataclass(frozen=True)
class _InBlocks(Method):
    """A sequential method, many of whose fits share a call. Its retries are few, and still come alone."""

    method: Method

    def __post_init__(self) -> None:
        assign(self, name=self.method.name)

    def __call__(self, key: PRNGKeyArray, data: PyTree) -> Estimates:
        return self.method(key, data)

    def retry(self) -> Method | None:
        return self.method.retry()


def _sharing_calls(family: Family, size: int) -> Family:
    """A call costs about a tenth of a small Bayesian fit, and gives the same results for one fit or many."""
    methods = dict(family.methods)
    for label, method in family.methods.items():
        fills_blocks = size % batching.cpu_width(_InBlocks(method), family.data_shapes) == 0
        if method.sequential and fills_blocks and is_built_in(method):
            methods[label] = _InBlocks(method)
    return family._replace(methods=methods)


def even_chunks(work: Work, size: int) -> Iterator[Chunk]:
    """In order, so that a resumed study repeats the chunks that it lost. A chunk may span designs."""
    family = _sharing_calls(work.family, size) if work.rows >= SHARED_CALLS_FROM else work.family
    places, starts, lengths = np.array([(place, span.start, len(span)) for place, span in work.spans]).T
    ends = np.cumsum(lengths)
    for first in range(0, ends[-1], size):
        rows = np.arange(first, min(first + size, ends[-1]))
        span = np.searchsorted(ends, rows, side="right")
        replicates = starts[span] + rows - (ends - lengths)[span]
        yield Chunk(family, places[span], replicates, work.labels, size).trimmed()


class Pace:
    """Sizes the chunks that run Python by how long the last one took, since a fit may take any time."""

    def __init__(self, workers: int, fixed: int | None) -> None:
        self.workers, self.fixed, self.began = workers, fixed, time.monotonic()
        self.last: dict[tuple[str, ...], tuple[Chunk, float]] = {}

    def note(self, chunk: Chunk, seconds: float) -> None:
        self.last[chunk.labels] = chunk, seconds

    def chunks(self, works: list[Work]) -> Iterator[Chunk]:
        """Each is sized when it is asked for."""
        left = sum(work.rows for work in works)
        for work in works:
            most = self.fixed or min(PYTHON_ROWS, max(launch.CPU_CHUNK_BYTES // work.family.row_bytes, 1))
            for place, span in work.spans:
                while taken := span[: self.fixed or min(self._rows(work, left), most)]:
                    span, left = span[len(taken) :], left - len(taken)
                    yield Chunk(
                        work.family, np.full(len(taken), place), np.array(taken), work.labels, most
                    ).trimmed()

    def _rows(self, work: Work, left: int) -> int:
        if work.labels not in self.last:
            return 1
        chunk, seconds = self.last[work.labels]
        # Until a larger design has been timed, allow for a cost that grows as the cube of its size.
        rate = (
            len(chunk.design)
            / max(seconds, 1e-6)
            * min(chunk.family.row_bytes / work.family.row_bytes, 1) ** 3
        )
        wanted = np.clip(PYTHON_SHARE * (time.monotonic() - self.began), *PYTHON_SECONDS)
        rows = min(rate * wanted, max(left / (2 * self.workers), rate * LAST_SECONDS))
        return int(np.clip(rows, 1, PYTHON_GROWTH * max(len(chunk.design), 4)))


def run_chunk(chunk: Chunk) -> Records:
    reserve_programs(PROGRAMS_PER_METHOD * (len(chunk.family.method_keys) + 1))
    if chunk.family.needs_python(chunk.labels[0]):
        return run_mixed(chunk)
    with launch.having_the_devices():
        return launch.Launch(chunk).run()
