"""The one batching core: a method of one data set, run over many."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from rrjax.core.compiling import compiled
from rrjax.core.devices import Devices, accelerator_bytes, devices_of, over_rows, sharded_by_rows
from rrjax.core.method import Estimates, Method, MethodLike
from rrjax.core.status import Status
from rrjax.core.threads import cpu_cores, map_on_threads
from rrjax.core.tracing import as_it_is_now
from rrjax.errors import SettingsError

CPU_BLOCK_BYTES = 4 * 2**20  # a block should stay near the cache
CPU_BLOCK_LIMIT = 32
# Calling a program costs about a tenth of a small Bayesian fit, so a long batch of them shares its calls.
SHARED_CALL, SHARED_CALL_FROM, SMALL_FIT_BYTES = 16, 128, 2**25
ACCELERATOR_BLOCK_LIMIT = 8192
ACCELERATOR_BLOCK_LEAST = 256  # a handful of fits costs an accelerator no less than this many
ACCELERATOR_MEMORY_SHARE = 0.4


class Batch(NamedTuple):
    """NumPy results for many data sets. Draws are listed, since a second pass may keep more of them."""

    status: np.ndarray
    values: dict[str, np.ndarray]
    draws: list[dict[str, np.ndarray]]
    passes: np.ndarray


def power_of_two_below(count: float) -> int:
    return 1 << (max(int(count), 1).bit_length() - 1)


def power_of_two_above(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


def block_width(method: Method, data: Any, device: Any) -> int:
    """How many data sets one compiled call fits on one device. `data` has the shapes of one data set."""
    workspace = max(method.workspace(data), 1)
    if memory := accelerator_bytes(device):
        fitting = min(ACCELERATOR_BLOCK_LIMIT, ACCELERATOR_MEMORY_SHARE * memory // workspace)
    elif method.sequential:
        fitting = 1
    else:
        fitting = min(CPU_BLOCK_LIMIT, CPU_BLOCK_BYTES // workspace)
    return power_of_two_below(fitting)


@compiled("method", "keep_draws", "devices")
def fit_block(
    method: Method, key_data: Array, attempt: Array, data: Any, keep_draws: bool, devices: Devices = ()
) -> Estimates:
    """Fit a block of data sets in one program. Draws that are not kept never leave the device."""

    def fit_one(key_data: Array, data: Any) -> Estimates:
        key = jax.random.fold_in(jax.random.wrap_key_data(key_data), attempt)
        status, values, draws = method(key, data)
        if keep_draws:
            values = {name: values[name] for name in values.keys() - set(method.left_to_draws)}
        return Estimates(jax.numpy.asarray(status, "int32"), values, dict(draws) if keep_draws else {})

    return over_rows(fit_one, (key_data, data), devices)


@compiled("devices")
def _take_rows(data: Any, rows: Array, devices: Devices) -> Any:
    block = jax.tree.map(lambda leaf: leaf[rows], data)
    if len(devices) < 2:
        return block
    return jax.lax.with_sharding_constraint(block, sharded_by_rows(devices))


def run_batch(
    method: MethodLike,
    keys: Any,
    data: Any,
    *,
    keep_draws: bool = False,
    threads: int | None = None,
    on_block: Callable[[int], object] = lambda fits: None,
) -> Batch:
    """Fit data sets stacked along the first axis of `data`, a key for each, and rerun those that fall short.

    `keys` are JAX keys or their raw data. Rows of `data` beyond the last key are padding, and are not fitted.
    Arrays on devices are fitted there, and NumPy arrays are shared among all the local devices. Failed fits
    get NaN for every floating-point value. `on_block` hears how many more fits have had their first attempt.
    """
    key_data = np.asarray(keys if isinstance(keys, np.ndarray) else jax.random.key_data(keys))
    method, devices = as_it_is_now(method, _one_data_set(data)), devices_of(data)
    if len(jax.tree.leaves(data)[0]) == 1:
        devices = devices[:1]
    if accelerator_bytes(devices[0]):
        threads = 1
    else:
        data = jax.tree.map(np.asarray, data)  # a view, and much quicker to slice
        threads = threads or max(cpu_cores() // len(devices), 1)

    pending, attempt = np.arange(len(key_data)), 0
    batch = _run_pass(method, key_data, attempt, data, pending, devices, keep_draws, threads, on_block)
    while (pending := pending[batch.status[pending] == Status.NOT_CONVERGED]).size:
        with jax.default_device(devices[0]):
            stronger = method.retry()
        if stronger is None:
            break
        method, attempt = as_it_is_now(stronger, _one_data_set(data)), attempt + 1
        rerun = _run_pass(
            method, key_data, attempt, data, pending, devices, keep_draws, threads, lambda fits: None
        )
        batch.status[pending], batch.passes[pending] = rerun.status, rerun.passes
        for name, value in batch.values.items():
            value[pending] = rerun.values[name]
        for index, draws in zip(pending, rerun.draws, strict=True):
            batch.draws[index] = draws

    if unknown := set(batch.status.tolist()) - set(Status):
        raise SettingsError(
            f"The method {method.name!r} returned the status {min(unknown)}, which is not an rrjax.Status."
        )
    failed = batch.status != Status.OK
    for value in batch.values.values():
        if np.issubdtype(value.dtype, np.floating):
            value[failed] = np.nan
    return batch


def _one_data_set(data: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), data)


def _run_pass(
    method: Method,
    key_data: np.ndarray,
    attempt: int,
    data: Any,
    indices: np.ndarray,
    devices: Devices,
    keep_draws: bool,
    threads: int,
    on_block: Callable[[int], object],
) -> Batch:
    first_leaf, shapes = jax.tree.leaves(data)[0], _one_data_set(data)
    width = 1 if len(first_leaf) == 1 else block_width(method, shapes, devices[0])
    if accelerator_bytes(devices[0]):
        # Few widths, so few compilations. Padding counts at first, so a study's last chunk is like the rest.
        share = -(-(len(indices) if attempt else len(first_leaf)) // len(devices))
        width = min(width, max(ACCELERATOR_BLOCK_LEAST, power_of_two_above(share)))
    elif width == 1 and len(indices) >= SHARED_CALL_FROM and method.workspace(shapes) < SMALL_FIT_BYTES:
        width = SHARED_CALL
    width *= len(devices)
    sharded_over = devices if len(devices) > 1 else ()

    def fit_rows(rows: np.ndarray) -> Any:
        padded = rows if len(rows) == width else np.resize(rows, width)
        if attempt == 0 and width == len(first_leaf):
            block = data
        elif isinstance(first_leaf, np.ndarray):
            block = jax.tree.map(lambda leaf: leaf[padded], data)
        else:
            block = _take_rows(data, padded, sharded_over)
        with jax.default_device(devices[0]):
            fitted = fit_block(method, key_data[padded], np.uint32(attempt), block, keep_draws, sharded_over)
        # A copy lets XLA use its buffers again, where fresh ones would have to be faulted in.
        fitted = jax.tree.map(lambda leaf: np.asarray(leaf)[: len(rows)].copy(), fitted)
        on_block(len(rows))
        return fitted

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
