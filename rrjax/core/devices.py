"""The one place that asks where work runs, and the maps over rows that depend on the answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

Result = TypeVar("Result")
Devices = tuple[jax.Device, ...]

BY_ROWS = PartitionSpec("rows")
ASSUMED_BYTES = 16 * 10**9  # for an accelerator that does not say; blocks are halved if it has less

_pretended_bytes: int | None = None


def local_devices() -> Devices:
    """Every device of the default backend, unless the user has chosen one with `jax.default_device`."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def devices_of(data: PyTree) -> Devices:
    """The devices that hold the data. NumPy arrays may go to any of the local ones."""
    leaf = jax.tree.leaves(data)[0]
    if isinstance(leaf, jax.Array):
        return tuple(sorted(leaf.devices(), key=lambda device: device.id))
    return local_devices()


def on_cpu() -> bool:
    """Whether the code being traced is for a CPU.

    Traced arrays have no device, so whoever calls `jit` makes the data's device the default first.
    """
    return local_devices()[0].platform == "cpu" and _pretended_bytes is None


def accelerator_bytes(device: jax.Device) -> int | None:
    """The memory that JAX may use on an accelerator, or None for a CPU."""
    if device.platform == "cpu":
        return _pretended_bytes
    return (device.memory_stats() or {}).get("bytes_limit") or ASSUMED_BYTES


@contextmanager
def pretend_accelerator(memory: int) -> Iterator[None]:
    """Make every thread take a CPU for an accelerator with this many bytes, to check that path."""
    global _pretended_bytes
    before, _pretended_bytes = _pretended_bytes, memory
    try:
        yield
    finally:
        _pretended_bytes = before


def prefer_cpu() -> AbstractContextManager[object]:
    """Work on the CPU, unless the user has chosen a device or left the CPU out of JAX's platforms."""
    if jax.default_device.value is None and not on_cpu():
        with suppress(RuntimeError):
            return jax.default_device(jax.local_devices(backend="cpu")[0])
    return nullcontext()


def matmul_precision() -> AbstractContextManager[None]:
    """Full float32 products. A GPU would use TF32; on a CPU asking for more only costs time."""
    return jax.default_matmul_precision(None if on_cpu() else "highest")


def map_rows(function: Callable[..., Result], *rows: PyTree) -> Result:
    """`vmap` on an accelerator, and a compiled loop on a CPU.

    There a batched LAPACK call holds one of XLA's threads while it waits for others, so as many such calls
    as there are cores wait for ever.
    """
    if on_cpu():
        return jax.lax.map(lambda row: function(*row), rows)
    return jax.vmap(function)(*rows)


def over_rows(function: Callable[..., Result], rows: tuple[PyTree, ...], devices: Devices = ()) -> Result:
    """Inside `jit`, map `function` over the first axis of its arguments, with equal shards on `devices`.

    No device waits for another: a loop ends on each as soon as its own rows are done.
    """

    def shard(rows: tuple[PyTree, ...]) -> Result:
        if len(jax.tree.leaves(rows)[0]) > 1:
            return map_rows(function, *rows)
        alone = function(*jax.tree.map(lambda leaf: leaf[0], rows))
        return jax.tree.map(lambda leaf: jax.numpy.asarray(leaf)[None], alone)

    with matmul_precision():
        if len(devices) < 2:
            return shard(rows)
        mesh = sharded_by_rows(devices).mesh
        return jax.shard_map(shard, mesh=mesh, in_specs=BY_ROWS, out_specs=BY_ROWS, check_vma=False)(rows)


def sharded_by_rows(devices: Devices) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), tuple(BY_ROWS)), BY_ROWS)
