"""A built-in design that makes the frames of a whole chunk at once, for methods in Python."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray, PyTree

from rrjax.core.user_code.tracing import Program
from rrjax.study.engine.design import Design
from rrjax.study.engine.programs import Numbers, Parts, call_compiled
from rrjax.study.engine.python.data_sets import Frames


class FramedDesign(Design):
    """Its `__call__` and its frames both start from `_draw`."""

    @abstractmethod
    def _draw(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        """One data set, before it is arranged for the methods."""

    @abstractmethod
    def _frames(self, drawn: tuple[np.ndarray, ...]) -> Frames:
        """From what `_draw` gave for several data sets, stacked."""

    def frame(self, key: PRNGKeyArray) -> pd.DataFrame:
        return self._frames(tuple(np.asarray(each)[None] for each in call_compiled(self, "_draw", key)))[0]


def drawing_program(parts: Parts) -> Program:
    """Like a built-in design's program that draws a data set and its truth, but with what `_draw` gives."""

    def draw_for_frames(shared: Numbers, own: Numbers, key: PRNGKeyArray) -> PyTree:
        design = parts.template.fill(shared, own)
        return design._draw(key), design(key)[1]  # type: ignore[attr-defined]

    return parts.program(draw_for_frames)
