"""Any one replicate's data, made again for inspection."""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import PyTree

from rrjax.core.checks import whole_number
from rrjax.core.user_code.marking import python_mark
from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.design import DesignLike, as_design
from rrjax.study.engine.python import fitting, workers
from rrjax.study.engine.python.functions import design_object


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
        The data set, in NumPy arrays, or as it comes from a design in Python.

    Raises:
        SettingsError: If `design` is not a design, or its random numbers do not come from its key.
    """
    replicate, seed = whole_number("replicate", replicate), whole_number("seed", seed)
    return dataset_of_study(design_object(design), replicate, seed, None)


def dataset_of_study(design: DesignLike, replicate: int, seed: int, data_digest: str | None) -> Dataset:
    """Refuses a design whose code no longer has the digest that a study recorded."""
    frame_of, key = as_design(design).frame, programs.design_key(design, seed)

    def check(found: str) -> None:
        if data_digest not in (None, found):
            raise SettingsError(
                f"The code of the design {type(design).__name__}, or a value that it uses, has changed since "
                "the study was run, so it would draw other data. Put it back, or run the study again."
            )

    def in_jax(parts: programs.Parts) -> Dataset:
        draw = parts.draw_program()
        check(parts.data_digest(draw))
        row = jax.tree.map(lambda leaf: leaf[None], (parts.own, key, np.uint32(replicate)))
        data, truth = jax.tree.map(
            lambda leaf: np.asarray(leaf)[0], programs.generate(draw, parts.shared, row)[:2]
        )
        return Dataset(data, truth, frame_of(programs.data_key(key, np.uint32(replicate))))

    with jax.enable_x64(True):
        if not python_mark(design):
            return programs.with_either_numbers(design, in_jax)
        check(programs.python_data_digest(design))
        with workers.in_this_process():
            data, truth = fitting.draw(design, key, replicate)
            return Dataset(data, truth, fitting.draw_frame(design, key, replicate, data))
