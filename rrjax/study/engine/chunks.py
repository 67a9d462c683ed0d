"""A chunk of replicates, as a task that any worker can run: make the data, fit them and score the fits."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from rrjax import batching
from rrjax.batching import Batch
from rrjax.core.accelerator import (
    MAX_WIDTH,
    BlockProgram,
    RowFunction,
    one_row,
    power_of_two_above,
    power_of_two_below,
)
from rrjax.core.compiling import reserve_programs
from rrjax.core.devices import Devices, accelerator_bytes, local_devices, sharded_by_rows
from rrjax.core.method import Method
from rrjax.core.status import Status
from rrjax.core.user_code.tracing import Program
from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.design import Truth
from rrjax.study.engine.programs import Numbers
from rrjax.study.engine.records import IN_UNITS, KEPT_VALUES, Fits, Records, software_versions

CPU_CHUNK_BYTES = 32 * 2**20
CPU_CHUNK_BLOCKS = (16, 128)  # enough work to hide a write; little enough to lose to a crash
CHUNKS_WANTED = 64  # so that a small study still spreads over the cores
CPU_DRAW_WIDTH, CPU_DRAW_BYTES = 16, 4 * 2**20
ACCELERATOR_DATA_SHARE = 0.05
PROGRAMS_PER_METHOD = 4  # its retries included
CAN_SHARD_PHILOX = jax.__version_info__ >= (0, 12)  # before that, data are drawn on one device and dealt out
_ACCELERATOR = threading.Lock()  # a chunk is sized to have the accelerators to itself


class Family(NamedTuple):
    """Designs that can share a launch, and what they have in common.

    `designs` has each one's own numbers and key, under its place in the study. `row_bytes` is the size of one
    data set.
    """

    name: str
    draw: Program
    score: Program | None
    shared: Numbers
    methods: dict[str, Method]
    method_keys: dict[str, np.ndarray]
    data_shapes: PyTree
    row_bytes: int
    n_terms: int
    designs: dict[int, tuple[Numbers, np.ndarray]]


class Chunk(NamedTuple):
    """Replicates of some of a family's designs."""

    family: Family
    design: np.ndarray
    replicate: np.ndarray
    size: int  # of a full chunk, to which an accelerator pads this one


def missing_chunks(family: Family, done: np.ndarray, size: int) -> Iterator[Chunk]:
    """The replicates that are not done, in order, so that a resumed study repeats the chunks it lost."""
    places = np.array(list(family.designs))
    missing = np.flatnonzero(~done[places])
    for start in range(0, len(missing), size):
        member, replicate = np.divmod(missing[start : start + size], done.shape[1])
        needed = {place: family.designs[place] for place in np.unique(places[member])}
        yield Chunk(family._replace(designs=needed), places[member], replicate, size)


def chunk_rows(family: Family, replicates: int) -> int:
    """How many of a family's replicates go in one chunk, on the devices of the worker that is asked."""
    devices = local_devices()
    if memory := accelerator_bytes(devices[0]):
        affordable = ACCELERATOR_DATA_SHARE * memory / len(devices) / family.row_bytes
        wanted = power_of_two_above(-(-replicates // len(devices)))
        return len(devices) * min(wanted, power_of_two_below(affordable), MAX_WIDTH)
    methods = family.methods.values()
    width = min(batching.cpu_width(method, family.data_shapes) for method in methods)
    blocks = np.clip(replicates / CHUNKS_WANTED / width, *CPU_CHUNK_BLOCKS)
    return len(devices) * power_of_two_below(min(width * blocks, CPU_CHUNK_BYTES / family.row_bytes))


def run_chunk(chunk: Chunk) -> Records:
    """Data stay on the devices that made them. Only summaries come back."""
    devices = local_devices()
    on_accelerator = bool(accelerator_bytes(devices[0]))
    reserve_programs(PROGRAMS_PER_METHOD * (len(chunk.family.methods) + 1))
    with _ACCELERATOR if on_accelerator else nullcontext():
        return _Launch(chunk, devices, on_accelerator).run()


class _Launch:
    def __init__(self, chunk: Chunk, devices: Devices, on_accelerator: bool) -> None:
        self.chunk, self.family, self.count = chunk, chunk.family, len(chunk.design)
        self.devices, self.on_accelerator = devices, on_accelerator
        if on_accelerator:
            self.width = -(-max(chunk.size, 2) // len(devices)) * len(devices)
        else:
            # One width whatever the chunk's size, so that a CPU's data sets agree to the last bit.
            each = min(CPU_DRAW_WIDTH, power_of_two_below(CPU_DRAW_BYTES / self.family.row_bytes))
            self.width = each * len(devices)
        # A lone data set is fitted by other code than its fellows, so it is doubled, unless all come alone.
        least = 1 if 2 * self.family.row_bytes > CPU_CHUNK_BYTES else 2
        self.padded = np.resize(np.arange(self.count), -(-max(self.count, least) // self.width) * self.width)
        places, slot = np.unique(chunk.design, return_inverse=True)
        designs = [self.family.designs[place] for place in places]
        self.own, self.keys = jax.tree.map(lambda *leaves: np.stack(leaves)[slot], *designs)
        self.shared = jax.device_put(self.family.shared)

    def run(self) -> Records:
        data, truth, base_keys = self.generate()
        labels, keys = list(self.family.methods), self.family.method_keys
        # Chunks start on different methods, so that the first few compile them side by side.
        turn = int(self.chunk.replicate[0] // self.chunk.size + self.chunk.design[0]) % len(labels)
        in_turn = labels[turn:] + labels[:turn]
        batches = {label: self.fit(label, base_keys ^ keys[label], data) for label in in_turn}
        del data
        scores = self.score(batches, truth)
        coefficients, divisor = self.true_coefficients(truth)
        fits = {}
        for label in labels:
            batch, values = batches[label], self.term_values(label, batches[label])
            values |= {name: values[name] / divisor for name in IN_UNITS if name in values}
            [(measures, matrix)] = scores[label].items()
            status, passes = batch.status.astype("int8"), batch.passes.astype("int8")
            fits[label] = Fits(status, passes, values, measures, matrix[: self.count])
        return Records(self.chunk.design, self.chunk.replicate, coefficients, fits, software_versions())

    def map(self, function: RowFunction, program: Program, rows: PyTree, devices: Devices) -> PyTree:
        """One of the design's programs on every row, padding included. Results stay on accelerators."""
        if self.on_accelerator:
            blocks = BlockProgram.of(function, program, self.shared, one_row(rows), devices)
            wanted, owner = power_of_two_above(self.width // len(devices)), f"The design {self.family.name}"
            return blocks.run(self.shared, rows, self.padded, wanted, owner, to_host=False)
        over, by_block = devices if len(devices) > 1 else (), self.padded.reshape(-1, self.width)
        made = [function(program, self.shared, _take(rows, at), over) for at in by_block]
        return made[0] if len(made) == 1 else _joined(made)

    def generate(self) -> tuple[PyTree, PyTree, np.ndarray]:
        """The data, their truth, and the keys that the methods' keys come from."""
        rows = (self.own, self.keys, self.chunk.replicate.astype("uint32"))
        devices = self.devices if CAN_SHARD_PHILOX else self.devices[:1]
        data, truth, base_keys = self.map(programs.generate, self.family.draw, rows, devices)
        if len(self.devices) > 1:
            data = jax.device_put(data, sharded_by_rows(self.devices))
        return data, *_take(jax.device_get((truth, base_keys)), slice(self.count))

    def fit(self, label: str, keys: np.ndarray, data: PyTree) -> Batch:
        batch = batching.run_batch(self.family.methods[label], keys, data, threads=1)
        if "estimate" in batch.values:
            # A user's method may call anything OK. An estimate that is not finite is a failure.
            finite = np.isfinite(batch.values["estimate"].reshape(self.count, -1)).all(axis=1)
            batch.status[~finite & (batch.status == Status.OK)] = Status.NUMERICAL_FAILURE
        return batch

    def score(self, batches: dict[str, Batch], truth: PyTree) -> programs.Scored:
        if (score := self.family.score) is None:
            return {label: {(): np.empty((self.count, 0))} for label in batches}
        fits = {label: (batch.status, batch.values) for label, batch in batches.items()}
        return jax.device_get(self.map(programs.score_fits, score, (self.own, fits, truth), self.devices))

    def true_coefficients(self, truth: PyTree) -> tuple[np.ndarray, np.ndarray | float]:
        """The coefficients and their divisors, with a row for each data set."""
        if programs.as_coefficients(truth) is None:
            return np.empty((self.count, 0)), 1.0
        truth = jax.tree.map(lambda rows: rows.reshape(self.count, -1).astype(float), truth)
        return truth if isinstance(truth, Truth) else (truth, 1.0)  # type: ignore[return-value]

    def term_values(self, label: str, batch: Batch) -> dict[str, np.ndarray]:
        if not self.family.n_terms:
            return {}
        failed = (batch.status != Status.OK)[:, None]
        values = {
            name: np.where(failed, np.nan, batch.values[name].reshape(self.count, -1).astype(float))
            for name in KEPT_VALUES
            if name in batch.values
        }
        for name, value in values.items():
            if value.shape[1] != self.family.n_terms:
                raise SettingsError(
                    f"The method {label!r} returned {value.shape[1]} values of {name!r}, but "
                    f"{self.family.name} has {self.family.n_terms} terms."
                )
        return values


def _take(tree: PyTree, rows: np.ndarray | slice) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _joined(blocks: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.concatenate([np.asarray(leaf) for leaf in leaves]), *blocks)
