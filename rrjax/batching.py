"""The one batching core: a method of one data set, run over many."""

from __future__ import annotations

import inspect
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from rrjax.core.accelerator import BlockProgram, Progress, one_row, power_of_two_above, power_of_two_below
from rrjax.core.compiling import compiled
from rrjax.core.devices import Devices, accelerator_bytes, devices_of, over_rows
from rrjax.core.method import Estimates, Method, MethodLike, name_of
from rrjax.core.status import Status
from rrjax.core.threads import cpu_cores, map_on_threads
from rrjax.core.user_code.tracing import as_it_is_now
from rrjax.errors import SettingsError

CPU_BLOCK_VALUES = 2**16  # of data: with their working copies, a block should stay near the cache
CPU_BLOCK_LIMIT = 32
# Calling a program costs about a tenth of a small Bayesian fit, so a long batch of them shares its calls.
SHARED_CALL, SHARED_CALL_FROM, SMALL_DATA_VALUES = 16, 128, 2**15
ACCELERATOR_BLOCK_LEAST = 256  # few widths mean few compilations, and a card has lanes to spare


class Batch(NamedTuple):
    """What `run_batch` returns: NumPy arrays, in the order of the data sets.

    Attributes:
        status: How each fit ended, as the value of a `Status`.
        values: The method's values, stacked. Those of a failed fit are NaN, if they are floating-point.
        draws: Each fit's draws, which are empty unless they were kept. A rerun may have more than the rest.
        passes: How many attempts each fit took.
    """

    status: np.ndarray
    values: dict[str, np.ndarray]
    draws: list[dict[str, np.ndarray]]
    passes: np.ndarray


class Job(NamedTuple):
    """What is done to each data set. Draws that are not kept never leave the device."""

    method: Method
    keep_draws: bool = False
    brief: bool = False


def run_batch(
    method: MethodLike,
    keys: PRNGKeyArray | np.ndarray,
    data: PyTree,
    *,
    keep_draws: bool = False,
    brief: bool = False,
    threads: int | None = None,
    on_block: Progress = lambda fits: None,
) -> Batch:
    """Fit many data sets of one shape, and rerun those that fall short with the method's `retry`.

    Args:
        method: A `Method`, or a function of a key and one data set that returns `Estimates`.
        keys: A JAX key for each data set, or a NumPy array of the keys' raw data.
        data: The data sets, stacked along the first axis of every array. Rows beyond the last key are not
            fitted. Arrays on devices are fitted there, and NumPy arrays are shared among the local devices.
        keep_draws: Whether to return the draws, in place of the values that the method leaves to them.
        brief: Whether a CPU should compile the first attempt quickly, at some cost in its speed.
        threads: How many fits a CPU runs at once. By default, one for each core.
        on_block: Called, perhaps from another thread, with how many more fits have had their first attempt.

    Returns:
        The results. A fit that fails raises nothing: see its status.

    Raises:
        SettingsError: If the method cannot fit such data or does not return `Estimates` with a `Status`, or
            if an accelerator has no room for even one fit.
    """
    key_data = np.asarray(keys if isinstance(keys, np.ndarray) else jax.random.key_data(keys))
    method, devices = as_it_is_now(method, one_row(data)), devices_of(data)
    if len(jax.tree.leaves(data)[0]) == 1:
        devices = devices[:1]
    if not accelerator_bytes(devices[0]):
        data = jax.tree.map(np.asarray, data)  # a view, and much quicker to slice

    pending, attempt = np.arange(len(key_data)), 0
    batch = _run_pass(
        Job(method, keep_draws, brief), attempt, (key_data, data), pending, devices, threads, on_block
    )
    while (pending := pending[batch.status[pending] == Status.NOT_CONVERGED]).size:
        with jax.default_device(devices[0]):
            stronger = method.retry()
        if stronger is None:
            break
        method, attempt = as_it_is_now(stronger, one_row(data)), attempt + 1
        rerun = _run_pass(Job(method, keep_draws), attempt, (key_data, data), pending, devices, threads)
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


@compiled("job", "devices")
def fit_block(job: Job, attempt: Array, rows: tuple[Array, PyTree], devices: Devices = ()) -> Estimates:
    """Fit a block in one program. Each row is a key's raw data and a data set."""

    def fit_one(key_data: Array, data: PyTree) -> Estimates:
        key = jax.random.fold_in(jax.random.wrap_key_data(key_data), attempt)
        status, values, draws = job.method(key, data)
        if job.keep_draws:
            values = {name: values[name] for name in values.keys() - set(job.method.left_to_draws)}
        return Estimates(jax.numpy.asarray(status, "int32"), values, dict(draws) if job.keep_draws else {})

    return over_rows(fit_one, rows, devices)


_fit_block_briefly = compiled("job", "devices", quickly=True)(inspect.unwrap(fit_block))


def cpu_width(method: Method, data: PyTree) -> int:
    """How many data sets one call fits on a CPU. `data` has the shapes of one."""
    if method.sequential:
        return 1
    return power_of_two_below(min(CPU_BLOCK_LIMIT, CPU_BLOCK_VALUES // _count_values(data)))


def _count_values(data: PyTree) -> int:
    return max(sum(leaf.size for leaf in jax.tree.leaves(data)), 1)


def _fit_on_cpu(
    job: Job,
    attempt: int,
    rows: PyTree,
    indices: np.ndarray,
    devices: Devices,
    threads: int,
    on_block: Progress,
) -> list[Estimates]:
    key_data, data = rows
    stacked, shapes = len(jax.tree.leaves(data)[0]), one_row(data)
    width = 1 if stacked == 1 else cpu_width(job.method, shapes)
    if width == 1 and len(indices) >= SHARED_CALL_FROM and _count_values(shapes) < SMALL_DATA_VALUES:
        width = SHARED_CALL
    width *= len(devices)
    sharded_over = devices if len(devices) > 1 else ()
    program = _fit_block_briefly if job.brief else fit_block

    def fit_rows(at: np.ndarray) -> Estimates:
        padded = at if len(at) == width else np.resize(at, width)
        block = data if attempt == 0 and width == stacked else jax.tree.map(lambda leaf: leaf[padded], data)
        with jax.default_device(devices[0]):
            fitted = program(job, np.uint32(attempt), (key_data[padded], block), sharded_over)
        # A copy lets XLA use its buffers again, where fresh ones would have to be faulted in.
        fitted = jax.tree.map(lambda leaf: np.asarray(leaf)[: len(at)].copy(), fitted)
        on_block(len(at))
        return fitted

    return map_on_threads(fit_rows, np.split(indices, range(width, len(indices), width)), threads)


def _fit_on_accelerators(
    job: Job, attempt: int, rows: PyTree, indices: np.ndarray, devices: Devices, on_block: Progress
) -> Estimates:
    stacked, number = len(jax.tree.leaves(rows[1])[0]), np.uint32(attempt)
    # Padding counts at first, so that a study's last chunk runs the same program as the rest.
    share = -(-(len(indices) if attempt else stacked) // len(devices))
    wanted = 1 if stacked == 1 else max(ACCELERATOR_BLOCK_LEAST, power_of_two_above(share))
    with jax.enable_x64(True):
        program = BlockProgram.of(fit_block, job, number, one_row(rows), devices)
        return program.run(
            number, rows, indices, wanted, f"The method {name_of(job.method)!r}", on_block=on_block
        )


def _run_pass(
    job: Job,
    attempt: int,
    rows: PyTree,
    indices: np.ndarray,
    devices: Devices,
    threads: int | None,
    on_block: Progress = lambda fits: None,
) -> Batch:
    if accelerator_bytes(devices[0]):
        blocks = [_fit_on_accelerators(job, attempt, rows, indices, devices, on_block)]
    else:
        threads = threads or max(cpu_cores() // len(devices), 1)
        blocks = _fit_on_cpu(job, attempt, rows, indices, devices, threads, on_block)
    return Batch(
        status=np.concatenate([block.status for block in blocks]),
        values={name: np.concatenate([block.values[name] for block in blocks]) for name in blocks[0].values},
        draws=[
            {name: np.asarray(value)[row] for name, value in block.draws.items()}
            for block in blocks
            for row in range(np.size(block.status))
        ],
        passes=np.full(len(indices), attempt + 1),
    )
