"""Many data sets in one long frame, which is made and sent far sooner than a frame for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


class Frames(Sequence["pd.DataFrame"]):
    """Each data set's frame, cut from `long` when it is asked for. `lengths` are their numbers of rows."""

    def __init__(self, long: pd.DataFrame, lengths: np.ndarray) -> None:
        self.long, self.edges = long, np.concatenate([[0], np.cumsum(lengths)]).tolist()

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, place: int) -> pd.DataFrame:  # type: ignore[override]
        return self.long.iloc[self.edges[place] : self.edges[place + 1]].reset_index(drop=True)
