"""The one batching core: a method of one data set, run over many."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from rrjax.status import Status

Item = TypeVar("Item")
Result = TypeVar("Result")

CPU_BLOCK_BYTES = 4 * 2**20  # a block should stay near the cache
CPU_BLOCK_LIMIT = 32
ACCELERATOR_BLOCK_LIMIT = 8192
ACCELERATOR_MEMORY_SHARE = 0.4
WORKSPACE_PER_DATA_BYTE = 8


class Estimates(NamedTuple):
    """What a method returns for one data set.

    `values` holds summaries, by convention `estimate`, `se`, `lower` and `upper`, with `p_positive` from
    Bayesian methods. `draws` holds whatever is too large for a study to keep.
    """

    status: Int[ArrayLike, ""]
    values: dict[str, Array]
    draws: Mapping[str, Array] = MappingProxyType({})


class Method(Protocol):
    """A hashable object, such as a frozen dataclass, that fits one data set in pure JAX.

    It may also define:

    - `retry()`: the method to run on fits that ended `NOT_CONVERGED`, or None. It returns the same `values`.
    - `workspace(data)`: roughly the bytes that one fit needs, given the shapes of one data set.
    - `sequential = True`: on a CPU, fit data sets one by one, because the work in each differs or is
      already a batch.
    """

    @property
    def name(self) -> str: ...

    def __call__(self, key: PRNGKeyArray, data: Any) -> Estimates: ...


class Batch(NamedTuple):
    """NumPy results for many data sets. Draws are listed, since a second pass may keep more of them."""

    status: np.ndarray
    values: dict[str, np.ndarray]
    draws: list[dict[str, np.ndarray]]
    passes: np.ndarray


def cpu_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_on_threads(task: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Run `task` on each item in float64. A new thread does not inherit that setting."""

    def in_float64(item: Item) -> Result:
        with jax.enable_x64(True):
            return task(item)

    if threads == 1 or len(items) < 3:
        return [in_float64(item) for item in items]
    first = in_float64(items[0])  # compiles, which the threads would otherwise each do
    pool = ThreadPoolExecutor(threads)
    try:
        return [first, *pool.map(in_float64, items[1:])]
    finally:
        pool.shutdown(cancel_futures=True)


def block_width(method: Method, data: Any, device: Any) -> int:
    """How many data sets one compiled call fits together. `data` has the shapes of one data set."""
    workspace = getattr(method, "workspace", _default_workspace)(data)
    if device.platform != "cpu":
        memory = ACCELERATOR_MEMORY_SHARE * device.memory_stats()["bytes_limit"]
        fitting = min(ACCELERATOR_BLOCK_LIMIT, memory // workspace)
    elif getattr(method, "sequential", False):
        fitting = 1
    else:
        fitting = min(CPU_BLOCK_LIMIT, CPU_BLOCK_BYTES // workspace)
    return 1 << (max(int(fitting), 1).bit_length() - 1)


def _default_workspace(data: Any) -> int:
    return WORKSPACE_PER_DATA_BYTE * 8 * max(sum(leaf.size for leaf in jax.tree.leaves(data)), 1)


@partial(jax.jit, static_argnames=("method", "keep_draws"))
def fit_block(method: Method, key_data: Array, attempt: Array, data: Any, keep_draws: bool) -> Estimates:
    """Fit a block of data sets in one program. Draws that are not kept never leave the device."""

    def fit_one(key_data: Array, data: Any) -> Estimates:
        key = jax.random.fold_in(jax.random.wrap_key_data(key_data), attempt)
        status, values, draws = method(key, data)
        return Estimates(jax.numpy.asarray(status, "int32"), values, dict(draws) if keep_draws else {})

    # Without this an H100 multiplies float32 matrices in TF32.
    with jax.default_matmul_precision("highest"):
        if len(key_data) > 1:
            return jax.vmap(fit_one)(key_data, data)
        # Under vmap even a block of one would run both sides of every branch.
        alone = fit_one(*jax.tree.map(lambda leaf: leaf[0], (key_data, data)))
        return jax.tree.map(lambda leaf: jax.numpy.asarray(leaf)[None], alone)


def run_batch(
    method: Method, keys: Any, data: Any, *, keep_draws: bool = False, threads: int | None = None
) -> Batch:
    """Fit data sets stacked along the first axis of `data`, one key for each, and rerun those that fall short.

    `keys` are JAX keys or their raw data. Arrays on a device are fitted there. Failed fits get NaN for every
    floating-point value.
    """
    key_data = np.asarray(keys if isinstance(keys, np.ndarray) else jax.random.key_data(keys))
    first_leaf = jax.tree.leaves(data)[0]
    device = next(iter(first_leaf.devices())) if isinstance(first_leaf, jax.Array) else _default_device()
    if device.platform == "cpu":
        data = jax.tree.map(np.asarray, data)  # a view, and much quicker to slice
    threads = (threads or cpu_cores()) if device.platform == "cpu" else 1

    pending, attempt = np.arange(len(key_data)), 0
    batch = _run_pass(method, key_data, attempt, data, pending, device, keep_draws, threads)
    while (pending := pending[batch.status[pending] == Status.NOT_CONVERGED]).size:
        stronger = method.retry() if hasattr(method, "retry") else None
        if stronger is None:
            break
        method, attempt = stronger, attempt + 1
        rerun = _run_pass(method, key_data, attempt, data, pending, device, keep_draws, threads)
        batch.status[pending], batch.passes[pending] = rerun.status, rerun.passes
        for name, value in batch.values.items():
            value[pending] = rerun.values[name]
        for index, draws in zip(pending, rerun.draws, strict=True):
            batch.draws[index] = draws

    failed = batch.status != Status.OK
    for value in batch.values.values():
        if np.issubdtype(value.dtype, np.floating):
            value[failed] = np.nan
    return batch


def _default_device() -> Any:
    chosen = jax.config.jax_default_device
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def _run_pass(
    method: Method,
    key_data: np.ndarray,
    attempt: int,
    data: Any,
    indices: np.ndarray,
    device: Any,
    keep_draws: bool,
    threads: int,
) -> Batch:
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), data)
    width = 1 if len(key_data) == 1 else block_width(method, shapes, device)
    if device.platform != "cpu" and width > 1:
        # Few widths, so few compilations: a handful of reruns costs a GPU no less than 256.
        width = min(width, max(256, 1 << (len(indices) - 1).bit_length()))

    def fit_rows(rows: np.ndarray) -> Estimates:
        padded = np.resize(rows, width)
        block = jax.tree.map(lambda leaf: leaf[padded], data)
        with jax.default_device(device):
            fitted = fit_block(method, key_data[padded], np.uint32(attempt), block, keep_draws)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(rows)], fitted)

    blocks = map_on_threads(fit_rows, np.split(indices, range(width, len(indices), width)), threads)
    return Batch(
        status=np.concatenate([block.status for block in blocks]),
        values={name: np.concatenate([block.values[name] for block in blocks]) for name in blocks[0].values},
        draws=[
            {name: value[row] for name, value in block.draws.items()}
            for block in blocks
            for row in range(np.size(block.status))
        ],
        passes=np.full(len(indices), attempt + 1),
    )
