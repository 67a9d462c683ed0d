"""Run a function of many rows on accelerators, in blocks as wide as its compiled program has room for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jax.stages import Compiled, Lowered
from jax.tree_util import PyTreeDef
from jaxtyping import Array, PyTree

from rrjax.core.compiling import compiled
from rrjax.core.devices import Devices, accelerator_bytes, sharded_by_rows
from rrjax.errors import SettingsError

MAX_WIDTH = 8192  # rows on each device
MEMORY_SHARE = 0.75  # the rest is for the data that wait their turn, and for the libraries' own scratch
# Atomic sums of floats, and kernels chosen by timing them, round differently from one run to the next.
REPEATABLE = {"xla_gpu_exclude_nondeterministic_ops": True, "xla_gpu_autotune_level": 0}

# Its arguments are a constant, arrays that all rows share, the rows, and the devices to shard them over.
RowFunction = Callable[..., PyTree]
Progress = Callable[[int], object]  # hears how many more rows are done


def power_of_two_below(count: float) -> int:
    return 1 << (max(int(count), 1).bit_length() - 1)


def power_of_two_above(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


def one_row(rows: PyTree) -> PyTree:
    """The shapes of one row."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), rows)


@dataclass
class BlockProgram:
    """A `RowFunction` for arguments of one shape, compiled for each width of block. Needs float64."""

    function: RowFunction
    constant: Hashable
    shared: PyTree  # shapes, like `row`
    row: PyTree
    devices: Devices
    limit: int = MAX_WIDTH  # lowered for good when memory runs out, so that later chunks do not try again
    by_width: dict[int, Compiled] = field(default_factory=dict)

    @staticmethod
    def of(
        function: RowFunction, constant: Hashable, shared: PyTree, row: PyTree, devices: Devices
    ) -> BlockProgram:
        """The one program for these shapes, with all that it has compiled so far."""
        leaves, structure = jax.tree.flatten((shared, row))
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        return _block_program(function, constant, structure, shapes, devices)

    def lowered(self, width: int) -> Lowered:
        count, over = width * len(self.devices), self.devices if len(self.devices) > 1 else ()
        rows = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape), leaf.dtype), self.row)
        function = partial(inspect.unwrap(self.function), self.constant, devices=over)
        with jax.default_device(self.devices[0]):
            return jax.jit(function, in_shardings=self._shardings()).lower(self.shared, rows)

    def bytes_at(self, width: int) -> int:
        """What the compiler says that a block needs on each device, or 0 if it does not say."""
        if width not in self.by_width:
            self.by_width[width] = self.lowered(width).compile(REPEATABLE)  # type: ignore[arg-type]
        if (needs := self.by_width[width].memory_analysis()) is None:
            return 0
        return needs.argument_size_in_bytes + needs.temp_size_in_bytes + needs.output_size_in_bytes

    def widest(self, wanted: int, memory: int) -> int:
        """The most rows, up to `wanted`, for a device with this memory. One is always worth a try."""
        width, budget = min(wanted, self.limit), MEMORY_SHARE * memory
        while (needed := self.bytes_at(width)) > budget and width > 1:
            width = power_of_two_below(width * budget / needed)
        return width

    def run(
        self,
        shared: PyTree,
        rows: PyTree,
        indices: np.ndarray,
        wanted: int,
        owner: str,
        to_host: bool = True,
        on_block: Progress = lambda rows: None,
    ) -> PyTree:
        """The results for the rows at `indices`, from blocks of at most `wanted` rows on each device.

        Raises:
            SettingsError: If memory runs out even for one row. The message opens with `owner`.
        """
        memory, blocks, done = accelerator_bytes(self.devices[0]) or 0, [], 0
        while done < len(indices):
            width = min(wanted, self.limit)
            try:
                width = self.widest(width, memory)
                at = np.resize(indices[done:], width * len(self.devices))
                blocks.append(self._run_block(width, shared, rows, at, to_host))
                on_block(min(len(at), len(indices) - done))
                done += len(at)
            except (RuntimeError, ValueError) as error:  # JAX reports exhaustion as either
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                if width == 1:
                    raise SettingsError(
                        f"{owner} ran out of the accelerator's {memory / 1e9:.3g} GB on a single data set. "
                        "Stop other programs that use the card, make the data or a study's `chunk_size` "
                        "smaller, or set JAX_PLATFORMS=cpu to use the host's memory."
                    ) from error
                self.limit = width // 2
        join = np.concatenate if to_host else jnp.concatenate
        return jax.tree.map(lambda *leaves: join(leaves)[: len(indices)], *blocks)

    def _run_block(self, width: int, shared: PyTree, rows: PyTree, at: np.ndarray, to_host: bool) -> PyTree:
        block = jax.tree.map(lambda leaf: leaf[at] if isinstance(leaf, np.ndarray) else _take(leaf, at), rows)
        result = self.by_width[width](*jax.device_put((shared, block), self._shardings()))
        # Either way it waits, since that is when running out of memory shows.
        return jax.device_get(result) if to_host else jax.block_until_ready(result)

    def _shardings(self) -> tuple[Sharding, Sharding]:
        """Of what is shared, and of the rows."""
        by_rows = sharded_by_rows(self.devices)
        return NamedSharding(by_rows.mesh, PartitionSpec()), by_rows


@lru_cache(maxsize=256)
def _block_program(
    function: RowFunction,
    constant: Hashable,
    structure: PyTreeDef,
    shapes: tuple[jax.ShapeDtypeStruct, ...],
    devices: Devices,
) -> BlockProgram:
    shared, row = jax.tree.unflatten(structure, shapes)
    return BlockProgram(function, constant, shared, row, devices)


@compiled()
def _take(leaf: Array, at: Array) -> Array:
    return leaf[at]
