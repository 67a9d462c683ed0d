"""A chunk of replicates, as a task that any worker can run: make the data, fit them and score the fits."""

from __future__ import annotations

import threading
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from rrjax import batching
from rrjax.batching import Batch, power_of_two_above, power_of_two_below
from rrjax.core.devices import Devices, accelerator_bytes, local_devices
from rrjax.core.method import Method, as_method
from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.design import Truth
from rrjax.study.engine.programs import Numbers, Template
from rrjax.study.engine.records import IN_UNITS, KEPT_VALUES, Fits, Records, software_versions

CPU_CHUNK_BYTES = 32 * 2**20
CPU_CHUNK_BLOCKS = (16, 128)  # enough work to hide a write; little enough to lose to a crash
CHUNKS_WANTED = 64  # so that a small study still spreads over the cores
CPU_DRAW_WIDTH = 16
ACCELERATOR_DATA_SHARE = 0.05
_ACCELERATOR = threading.Lock()  # a chunk is sized to have the accelerators to itself


class Family(NamedTuple):
    """What the designs that can share a launch have in common."""

    template: Template
    shared: Numbers
    methods: dict[str, Method]
    method_keys: dict[str, np.ndarray]
    data_shapes: Any
    row_bytes: int
    n_terms: int


class Task:
    """An opaque callable, since Dask would take apart a dataclass or tuple that it was passed."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments
        self.__name__ = function.__name__

    def __call__(self) -> Any:
        with jax.enable_x64(True):
            return self.function(*self.arguments)


def chunk_rows(family: Family, replicates: int) -> int:
    """How many of a family's replicates go in one chunk, on the devices of the worker that is asked."""
    devices = local_devices()
    if memory := accelerator_bytes(devices[0]):
        affordable = ACCELERATOR_DATA_SHARE * memory / len(devices) / family.row_bytes
        wanted = power_of_two_above(-(-replicates // len(devices)))
        return len(devices) * min(wanted, power_of_two_below(affordable), batching.ACCELERATOR_BLOCK_LIMIT)
    width = min(
        batching.block_width(as_method(each), family.data_shapes, devices[0])
        for each in family.methods.values()
    )
    blocks = np.clip(replicates / CHUNKS_WANTED / width, *CPU_CHUNK_BLOCKS)
    return len(devices) * power_of_two_below(min(width * blocks, CPU_CHUNK_BYTES / family.row_bytes))


@dataclass(frozen=True)
class Chunk:
    """Replicates of some of a family's designs. `numbers` and `keys` have a row for each design in it."""

    family: Family
    numbers: Numbers
    keys: np.ndarray
    design: np.ndarray
    replicate: np.ndarray
    size: int  # of a full chunk, to which an accelerator pads this one


def run_chunk(chunk: Chunk) -> Records:
    """Data stay on the devices that made them. Only summaries come back."""
    devices = local_devices()
    on_accelerator = bool(accelerator_bytes(devices[0]))
    with _ACCELERATOR if on_accelerator else nullcontext():
        return _Launch(chunk, devices, on_accelerator).run()


class _Launch:
    def __init__(self, chunk: Chunk, devices: Devices, on_accelerator: bool) -> None:
        self.chunk, self.family, self.count = chunk, chunk.family, len(chunk.design)
        self.devices = devices if len(devices) > 1 else ()
        if on_accelerator:
            each = -(-max(chunk.size, 2) // len(devices))
        else:
            # One width whatever the chunk's size, so that a CPU's data sets agree to the last bit.
            each = min(CPU_DRAW_WIDTH, power_of_two_below(batching.CPU_BLOCK_BYTES / self.family.row_bytes))
        self.width = each * len(devices)
        # A lone data set would be fitted by other code than its fellows, so there are always two.
        self.rows = np.resize(np.arange(self.count), -(-max(self.count, 2) // self.width) * self.width)
        self.slot = np.unique(chunk.design, return_inverse=True)[1][self.rows]
        self.shared = jax.device_put(self.family.shared)

    def blocks(self) -> list[slice]:
        return [slice(start, start + self.width) for start in range(0, len(self.rows), self.width)]

    def numbers(self, block: slice) -> Numbers:
        return {name: value[self.slot[block]] for name, value in self.chunk.numbers.items()}

    def run(self) -> Records:
        data, truths, base_keys = self.generate()
        labels = list(self.family.methods)
        # Chunks start on different methods, so that the first few compile them side by side.
        turn = int(self.chunk.replicate[0] // self.chunk.size + self.chunk.design[0]) % len(labels)
        batches = {
            label: self.fit(label, base_keys ^ self.family.method_keys[label], data)
            for label in labels[turn:] + labels[:turn]
        }
        del data
        scores = self.score(batches, truths)
        coefficients, divisor = self.true_coefficients(truths)
        fits = {}
        for label in labels:
            batch, values = batches[label], self.term_values(label, batches[label])
            values |= {name: values[name] / divisor for name in IN_UNITS if name in values}
            fits[label] = Fits(
                batch.status.astype("int8"), batch.passes.astype("int8"), values, *scores[label]
            )
        return Records(self.chunk.design, self.chunk.replicate, coefficients, fits, software_versions())

    def generate(self) -> tuple[Any, list[Any], np.ndarray]:
        keys, replicate = self.chunk.keys[self.slot], self.chunk.replicate[self.rows].astype("uint32")
        made = [
            programs.generate(
                self.family.template, self.shared, self.numbers(at), keys[at], replicate[at], self.devices
            )
            for at in self.blocks()
        ]
        data, truths, base_keys = zip(*made, strict=True)
        return data[0] if len(data) == 1 else _joined(data), list(truths), _joined(base_keys)[: self.count]

    def fit(self, label: str, keys: np.ndarray, data: Any) -> Batch:
        batch = batching.run_batch(self.family.methods[label], keys, data, threads=1)
        if "estimate" in batch.values:
            # A user's method may call anything OK. An estimate that is not finite is a failure.
            finite = np.isfinite(batch.values["estimate"].reshape(self.count, -1)).all(axis=1)
            batch.status[~finite & (batch.status == Status.OK)] = Status.NUMERICAL_FAILURE
        if not np.isin(batch.status, list(Status)).all():
            raise SettingsError(f"The method {label!r} returned a status that is not an rrjax.Status.")
        return batch

    def score(self, batches: dict[str, Batch], truths: list[Any]) -> dict[str, tuple[Any, np.ndarray]]:
        if not hasattr(self.family.template.kind, "score"):
            return {label: ((), np.empty((self.count, 0))) for label in batches}
        fits = {label: (batch.status, batch.values) for label, batch in batches.items()}
        padded = jax.tree.map(lambda leaf: leaf[self.rows], fits)
        scored = []
        for at, truth in zip(self.blocks(), truths, strict=True):
            block = jax.tree.map(lambda leaf, at=at: leaf[at], padded)
            scored.append(
                programs.score(
                    self.family.template, self.shared, self.numbers(at), block, truth, self.devices
                )
            )
        return {
            label: (measures, scores[: self.count])
            for label, named in _joined(scored).items()
            for measures, scores in named.items()
        }

    def true_coefficients(self, truths: list[Any]) -> tuple[Any, Any]:
        if programs.as_coefficients(truths[0]) is None:
            return np.empty((self.count, 0)), 1.0
        truth = jax.tree.map(
            lambda rows: rows[: self.count].reshape(self.count, -1).astype(float), _joined(truths)
        )
        return truth if isinstance(truth, Truth) else (truth, 1.0)

    def term_values(self, label: str, batch: Batch) -> dict[str, np.ndarray]:
        if not self.family.n_terms:
            return {}
        failed = (batch.status != Status.OK)[:, None]
        values = {
            name: np.where(failed, np.nan, batch.values[name].reshape(self.count, -1).astype(float))
            for name in KEPT_VALUES
            if name in batch.values
        }
        if not values and not hasattr(self.family.template.kind, "score"):
            raise SettingsError(
                f"The method {label!r} returned {sorted(batch.values)}, but the standard measures need an "
                "'estimate'. Return one, or give the design a `score` of its own."
            )
        for name, value in values.items():
            if value.shape[1] != self.family.n_terms:
                raise SettingsError(
                    f"The method {label!r} returned {value.shape[1]} values of {name!r}, but "
                    f"{self.family.template.kind.__name__} has {self.family.n_terms} terms."
                )
        return values


def _joined(blocks: Any) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate([np.asarray(leaf) for leaf in leaves]), *blocks)
