"""The one batching core: a method of one data set, run over many."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial
from importlib import import_module
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from rrjax.core.status import Status

Item = TypeVar("Item")
Result = TypeVar("Result")

CPU_BLOCK_BYTES = 4 * 2**20  # a block should stay near the cache
CPU_BLOCK_LIMIT = 32
ACCELERATOR_BLOCK_LIMIT = 8192
ACCELERATOR_BLOCK_LEAST = 256  # a handful of fits costs an accelerator no less than this many
ACCELERATOR_MEMORY_SHARE = 0.4
WORKSPACE_PER_DATA_BYTE = 8
BY_ROWS = PartitionSpec("rows")

Devices = tuple[Any, ...]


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
    - `left_to_draws`: the names of `values` that are not worth computing for a caller who keeps the draws.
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


def one_blas_thread() -> AbstractContextManager[Any]:
    """While our threads fill the cores, BLAS's own only spin, which can make LAPACK 30 times slower."""
    return _blas_controller().limit(limits=1, user_api="blas")


@cache
def _blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    import_module("scipy.linalg")  # loads the BLAS that JAX calls
    return ThreadpoolController()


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
        with one_blas_thread():
            return [first, *pool.map(in_float64, items[1:])]
    finally:
        pool.shutdown(cancel_futures=True)


def local_devices() -> Devices:
    """Every device of the default backend, unless the user has chosen one with `jax.default_device`."""
    chosen = jax.default_device.value
    return (
        tuple(jax.local_devices(backend=chosen)) if chosen is None or isinstance(chosen, str) else (chosen,)
    )


def accelerator_bytes(device: Any) -> int | None:
    """The memory that JAX may use on an accelerator, or None for a CPU."""
    return None if device.platform == "cpu" else device.memory_stats()["bytes_limit"]


def power_of_two_below(count: float) -> int:
    return 1 << (max(int(count), 1).bit_length() - 1)


def power_of_two_above(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


def block_width(method: Method, data: Any, device: Any) -> int:
    """How many data sets one compiled call fits on one device. `data` has the shapes of one data set."""
    workspace = max(getattr(method, "workspace", _default_workspace)(data), 1)
    if memory := accelerator_bytes(device):
        fitting = min(ACCELERATOR_BLOCK_LIMIT, ACCELERATOR_MEMORY_SHARE * memory // workspace)
    elif getattr(method, "sequential", False):
        fitting = 1
    else:
        fitting = min(CPU_BLOCK_LIMIT, CPU_BLOCK_BYTES // workspace)
    return power_of_two_below(fitting)


def _default_workspace(data: Any) -> int:
    return WORKSPACE_PER_DATA_BYTE * 8 * max(sum(leaf.size for leaf in jax.tree.leaves(data)), 1)


def map_rows(function: Callable[..., Any], *rows: Any) -> Any:
    """`vmap` on an accelerator, and a compiled loop on a CPU.

    There a batched LAPACK call holds one of XLA's threads while it waits for others, so as many such calls
    as there are cores wait for ever.
    """
    if jax.default_backend() == "cpu":
        return jax.lax.map(lambda row: function(*row), rows)
    return jax.vmap(function)(*rows)


def over_rows(function: Callable[..., Any], rows: tuple[Any, ...], devices: Devices = ()) -> Any:
    """Inside `jit`, map `function` over the first axis of its arguments, with equal shards on `devices`.

    No device waits for another: a loop ends on each as soon as its own rows are done.
    """

    def shard(rows: tuple[Any, ...]) -> Any:
        if len(jax.tree.leaves(rows)[0]) > 1:
            return map_rows(function, *rows)
        alone = function(*jax.tree.map(lambda leaf: leaf[0], rows))
        return jax.tree.map(lambda leaf: jax.numpy.asarray(leaf)[None], alone)

    # Without this an H100 multiplies float32 matrices in TF32.
    with jax.default_matmul_precision("highest"):
        if len(devices) < 2:
            return shard(rows)
        mesh = _mesh(devices)
        return jax.shard_map(shard, mesh=mesh, in_specs=BY_ROWS, out_specs=BY_ROWS, check_vma=False)(rows)


def _mesh(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), tuple(BY_ROWS))


@partial(jax.jit, static_argnames=("method", "keep_draws", "devices"))
def fit_block(
    method: Method, key_data: Array, attempt: Array, data: Any, keep_draws: bool, devices: Devices = ()
) -> Estimates:
    """Fit a block of data sets in one program. Draws that are not kept never leave the device."""

    def fit_one(key_data: Array, data: Any) -> Estimates:
        key = jax.random.fold_in(jax.random.wrap_key_data(key_data), attempt)
        status, values, draws = method(key, data)
        if keep_draws:
            values = {name: values[name] for name in values.keys() - getattr(method, "left_to_draws", ())}
        return Estimates(jax.numpy.asarray(status, "int32"), values, dict(draws) if keep_draws else {})

    return over_rows(fit_one, (key_data, data), devices)


@partial(jax.jit, static_argnames="devices")
def _take_rows(data: Any, rows: Array, devices: Devices) -> Any:
    block = jax.tree.map(lambda leaf: leaf[rows], data)
    if len(devices) < 2:
        return block
    return jax.lax.with_sharding_constraint(block, NamedSharding(_mesh(devices), BY_ROWS))


def run_batch(
    method: Method, keys: Any, data: Any, *, keep_draws: bool = False, threads: int | None = None
) -> Batch:
    """Fit data sets stacked along the first axis of `data`, a key for each, and rerun those that fall short.

    `keys` are JAX keys or their raw data. Rows of `data` beyond the last key are padding, and are not fitted.
    Arrays on devices are fitted there, and NumPy arrays are shared among all the local devices. Failed fits
    get NaN for every floating-point value.
    """
    key_data = np.asarray(keys if isinstance(keys, np.ndarray) else jax.random.key_data(keys))
    first_leaf = jax.tree.leaves(data)[0]
    if isinstance(first_leaf, jax.Array):
        devices = tuple(sorted(first_leaf.devices(), key=lambda device: device.id))
    else:
        devices = local_devices()[: 1 if len(first_leaf) == 1 else None]
    if accelerator_bytes(devices[0]):
        threads = 1
    else:
        data = jax.tree.map(np.asarray, data)  # a view, and much quicker to slice
        threads = threads or max(cpu_cores() // len(devices), 1)

    pending, attempt = np.arange(len(key_data)), 0
    batch = _run_pass(method, key_data, attempt, data, pending, devices, keep_draws, threads)
    while (pending := pending[batch.status[pending] == Status.NOT_CONVERGED]).size:
        stronger = method.retry() if hasattr(method, "retry") else None
        if stronger is None:
            break
        method, attempt = stronger, attempt + 1
        rerun = _run_pass(method, key_data, attempt, data, pending, devices, keep_draws, threads)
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


def _run_pass(
    method: Method,
    key_data: np.ndarray,
    attempt: int,
    data: Any,
    indices: np.ndarray,
    devices: Devices,
    keep_draws: bool,
    threads: int,
) -> Batch:
    first_leaf = jax.tree.leaves(data)[0]
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), data)
    width = 1 if len(first_leaf) == 1 else block_width(method, shapes, devices[0])
    if accelerator_bytes(devices[0]):
        # Few widths, so few compilations. Padding counts at first, so a study's last chunk is like the rest.
        share = -(-(len(indices) if attempt else len(first_leaf)) // len(devices))
        width = min(width, max(ACCELERATOR_BLOCK_LEAST, power_of_two_above(share)))
    width *= len(devices)
    sharded_over = devices if len(devices) > 1 else ()

    def fit_rows(rows: np.ndarray) -> Any:
        padded = rows if len(rows) == width else np.resize(rows, width)
        if isinstance(first_leaf, np.ndarray):
            block = jax.tree.map(lambda leaf: leaf[padded], data)
        elif attempt == 0 and width == len(first_leaf):
            block = data
        else:
            block = _take_rows(data, padded, sharded_over)
        with jax.default_device(devices[0]):
            fitted = fit_block(method, key_data[padded], np.uint32(attempt), block, keep_draws, sharded_over)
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
