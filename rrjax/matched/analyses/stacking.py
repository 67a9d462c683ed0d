"""Data sets gathered into stacks of one shape, so that few programs have to be compiled."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.likelihood.conditional import MatchedArrays

# Another program costs as much as thousands of small fits. So a data set may be padded to this many times its
# size, or to this many cells.
MOST_PADDING, SMALL_CELLS = 2.5, 4000

Shapes = list[tuple[int, ...]]  # of each group's x


@dataclass
class _Stack:
    indices: list[int]
    shapes: Shapes
    most_cells: float


def stacks(datasets: Sequence[StudyData]) -> Iterator[tuple[list[int], MatchedArrays]]:
    """The places in the list of each stack's data sets, and the stack."""
    same_shape = defaultdict(list)
    for index, data in enumerate(datasets):
        same_shape[data.shape_key].append(index)
    by_kind: dict[Hashable, list[_Stack]] = defaultdict(list)
    for indices in sorted(same_shape.values(), key=lambda each: _cells(_shapes(datasets[each[0]]))):
        data = datasets[indices[0]]
        arrays, shapes = data.arrays, _shapes(data)
        # Clusters are listed slot by slot, so padding would move them.
        grows = arrays.cluster is None and all(group.can_be_padded for group in arrays.groups)
        fixed = (arrays.themes.shape, arrays.n_terms) if grows else data.shape_key
        open_stacks = by_kind[jax.tree.structure(arrays), fixed]
        for each in open_stacks:
            wider = [tuple(map(max, *pair)) for pair in zip(each.shapes, shapes, strict=True)]
            if _cells(wider) <= each.most_cells:
                each.indices, each.shapes = each.indices + indices, wider
                break
        else:
            open_stacks.append(_Stack(indices, shapes, max(MOST_PADDING * _cells(shapes), SMALL_CELLS)))
    for each in (each for found in by_kind.values() for each in found):
        yield each.indices, stack([_padded(datasets[index].arrays, each.shapes) for index in each.indices])


def stack(arrays: Sequence[MatchedArrays]) -> MatchedArrays:
    """Data sets of one shape, along a new first axis. A single one is not copied."""
    if len(arrays) == 1:
        return jax.tree.map(lambda leaf: leaf[None], arrays[0])
    return jax.tree.map(lambda *leaves: np.array(leaves), *arrays)


def _shapes(data: StudyData) -> Shapes:
    return [group.x.shape for group in data.arrays.groups]


def _cells(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))


def _padded(arrays: MatchedArrays, shapes: Shapes) -> MatchedArrays:
    if all(group.x.shape == shape for group, shape in zip(arrays.groups, shapes, strict=True)):
        return arrays
    pairs = zip(arrays.groups, shapes, strict=True)
    return arrays._replace(groups=tuple(group.padded(shape) for group, shape in pairs))
