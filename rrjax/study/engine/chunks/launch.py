"""A chunk of a design in JAX. Its data stay on the devices that made them, and only summaries come back."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import jax
import numpy as np
from jaxtyping import PyTree

from rrjax import batching
from rrjax.batching import Batch
from rrjax.core.accelerator import BlockProgram, RowFunction, one_row, power_of_two_above, power_of_two_below
from rrjax.core.devices import Devices, accelerator_bytes, local_devices, sharded_by_rows
from rrjax.core.user_code.tracing import Program
from rrjax.study.engine import programs
from rrjax.study.engine.chunks.chunk import Chunk, as_records, fail_unless_finite
from rrjax.study.engine.records import Records
from rrjax.study.engine.scoring import Scored

CPU_CHUNK_BYTES = 32 * 2**20
CPU_DRAW_WIDTH, CPU_DRAW_BYTES = 16, 4 * 2**20
CAN_SHARD_PHILOX = jax.__version_info__ >= (0, 12)  # before that, data are drawn on one device and dealt out
_ACCELERATOR = threading.Lock()  # a chunk is sized to have the accelerators to itself
_BUSY, _CHOOSING = Counter[str](), threading.Lock()


def having_the_devices() -> AbstractContextManager[object]:
    return _ACCELERATOR if accelerator_bytes(local_devices()[0]) else nullcontext()


@contextmanager
def _least_busy(labels: list[str]) -> Iterator[str]:
    """The method that the fewest threads are on, so that none waits while another compiles."""
    with _CHOOSING:
        _BUSY[label := min(labels, key=_BUSY.__getitem__)] += 1
    try:
        yield label
    finally:
        with _CHOOSING:
            _BUSY[label] -= 1


class Launch:
    """The compiled programs of one chunk."""

    def __init__(self, chunk: Chunk) -> None:
        self.chunk, self.family, self.count = chunk, chunk.family, len(chunk.design)
        self.devices = devices = local_devices()
        self.on_accelerator = bool(accelerator_bytes(devices[0]))
        if self.on_accelerator:
            self.width = -(-max(chunk.size, 2) // len(devices)) * len(devices)
        else:
            # One width whatever the chunk's size, so that a CPU's data sets agree to the last bit.
            each = min(CPU_DRAW_WIDTH, power_of_two_below(CPU_DRAW_BYTES / self.family.row_bytes))
            self.width = each * len(devices)
        # A lone data set is fitted by other code than its fellows, so it is doubled, unless all come alone.
        least = 1 if 2 * self.family.row_bytes > CPU_CHUNK_BYTES else 2
        self.padded = np.resize(np.arange(self.count), -(-max(self.count, least) // self.width) * self.width)
        places, slot = np.unique(chunk.design, return_inverse=True)
        designs = [self.family.designs[place][:2] for place in places]
        self.own, self.keys = jax.tree.map(lambda *leaves: np.stack(leaves)[slot], *designs)
        self.shared = jax.device_put(self.family.shared)

    def run(self) -> Records:
        data, truth, base_keys = self.generate()
        left, batches = list(self.chunk.labels), {}
        while left:
            with _least_busy(left) as label:
                batches[label] = self.fit(label, base_keys ^ self.family.method_keys[label], data)
            left.remove(label)
        del data
        return as_records(self.chunk, truth, batches, self.score(batches, truth))

    def map(self, function: RowFunction, program: Program, rows: PyTree, devices: Devices) -> PyTree:
        """One of the design's programs on every row, padding included. Results stay on accelerators."""
        if self.on_accelerator:
            blocks = BlockProgram.of(function, program, self.shared, one_row(rows), devices)
            wanted, owner = power_of_two_above(self.width // len(devices)), f"The design {self.family.name}"
            return blocks.run(self.shared, rows, self.padded, wanted, owner, to_host=False)
        over, by_block = devices if len(devices) > 1 else (), self.padded.reshape(-1, self.width)
        made = [function(program, self.shared, programs.take_rows(rows, at), over) for at in by_block]
        return made[0] if len(made) == 1 else programs.join_rows(made)

    def generate(self) -> tuple[PyTree, PyTree, np.ndarray]:
        """The data, their truth, and the keys that the methods' keys come from."""
        assert self.family.draw is not None
        rows = (self.own, self.keys, self.chunk.replicate.astype("uint32"))
        devices = self.devices if CAN_SHARD_PHILOX else self.devices[:1]
        data, truth, base_keys = self.map(programs.generate, self.family.draw, rows, devices)
        if len(self.devices) > 1:
            data = jax.device_put(data, sharded_by_rows(self.devices))
        return data, *programs.take_rows(jax.device_get((truth, base_keys)), slice(self.count))

    def fit(self, label: str, keys: np.ndarray, data: PyTree) -> Batch:
        return fail_unless_finite(batching.run_batch(self.family.methods[label], keys, data, threads=1))

    def score(self, batches: dict[str, Batch], truth: PyTree) -> dict[str, Scored]:
        if not self.family.scores:
            return {}
        score = programs.score_each({label: self.family.scores[label] for label in self.chunk.labels})
        fits = {label: (batch.status, batch.values) for label, batch in batches.items()}
        return jax.device_get(self.map(programs.score_rows, score, (self.own, fits, truth), self.devices))
