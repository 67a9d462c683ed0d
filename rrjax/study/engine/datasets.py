"""Any one replicate's data, made again for inspection."""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import PyTree

from rrjax.core.checks import whole_number
from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.design import DesignLike, as_design


class Dataset(NamedTuple):
    """One replicate of a design.

    Attributes:
        data: The arrays that the methods get.
        truth: Its truth.
        frame: The same data as a frame, if the design makes one.
    """

    data: PyTree
    truth: PyTree
    frame: pd.DataFrame | None


def make_dataset(design: DesignLike, replicate: int = 0, seed: int = 0) -> Dataset:
    """Make the data set that any study with this seed draws as this replicate of this design.

    Args:
        design: The design.
        replicate: The data set's number, from 0.
        seed: The study's seed.

    Returns:
        The data set, in NumPy arrays.

    Raises:
        SettingsError: If `design` is not a design, or its random numbers do not come from its key.
    """
    return dataset_of_study(design, whole_number("replicate", replicate), whole_number("seed", seed), None)


def dataset_of_study(design: DesignLike, replicate: int, seed: int, data_digest: str | None) -> Dataset:
    """Refuses a design whose code no longer has the digest that a study recorded."""
    frame_of, key = as_design(design).frame, programs.design_key(design, seed)
    with jax.enable_x64(True):
        for trace_numbers in (True, False):
            parts = programs.split_design(design, trace_numbers)
            try:
                draw = parts.draw_program()
            except programs.NEEDS_CONSTANTS:
                if trace_numbers:
                    continue
                raise
            if data_digest is None or data_digest == parts.data_digest(draw):
                row = jax.tree.map(lambda leaf: leaf[None], (parts.own, key, np.uint32(replicate)))
                made = programs.generate(draw, parts.shared, row)[:2]
                data, truth = jax.tree.map(lambda leaf: np.asarray(leaf)[0], made)
                return Dataset(data, truth, frame_of(programs.replicate_keys(key, np.uint32(replicate))[0]))
    raise SettingsError(
        f"The code of the design {type(design).__name__}, or a value that it uses, has changed since the "
        "study was run, so it would draw other data. Put it back, or run the study again."
    )
