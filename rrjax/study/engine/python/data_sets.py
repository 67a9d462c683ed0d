"""A chunk's data sets on their way from JAX to a worker. Each method gets a copy of its own.

They travel stacked, which is far quicker than an object for each.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


class DataSets(Protocol):
    """Gives a copy of the data set at a place in the chunk."""

    def __getitem__(self, place: int) -> object: ...


class Stacked:
    """A pytree of NumPy arrays, whose first axis runs over the data sets."""

    def __init__(self, tree: object) -> None:
        self.tree = tree

    def __getitem__(self, place: int) -> object:
        if isinstance(self.tree, np.ndarray):  # so that the worker need not import JAX
            return self.tree[place].copy()
        from jax.tree_util import tree_map

        return tree_map(lambda leaf: leaf[place].copy(), self.tree)


class Frames:
    """One long frame, which has `lengths` rows for the data sets in turn."""

    def __init__(self, long: pd.DataFrame, lengths: np.ndarray) -> None:
        self.long, self.edges = long, np.concatenate([[0], np.cumsum(lengths)]).tolist()

    def __getitem__(self, place: int) -> pd.DataFrame:
        return self.long.iloc[self.edges[place] : self.edges[place + 1]].reset_index(drop=True)


class Separate:
    """Data sets that were made one by one."""

    def __init__(self, made: Sequence[object]) -> None:
        self.made = made

    def __getitem__(self, place: int) -> object:
        return copy.deepcopy(self.made[place])
