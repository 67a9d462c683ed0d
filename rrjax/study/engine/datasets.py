"""Any one replicate's data, made again for inspection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.design import Design
from rrjax.study.engine.identity import describe
from rrjax.study.engine.planning import design_key
from rrjax.study.engine.records import Outline
from rrjax.study.engine.runner import whole_number


class Dataset(NamedTuple):
    """One replicate: the arrays that the methods get, its truth, and a frame if the design makes one."""

    data: Any
    truth: Any
    frame: pd.DataFrame | None


def make_dataset(design: Design, replicate: int = 0, seed: int = 0) -> Dataset:
    """The data set that any study with this seed draws as this replicate of this design."""
    replicate, seed = whole_number("replicate", replicate, 0), whole_number("seed", seed, 0)

    def generate(trace_numbers: bool) -> Any:
        template, own, shared = programs.split_design(design, trace_numbers)
        row = jax.tree.map(lambda leaf: leaf[None], (own, design_key(design, seed), np.uint32(replicate)))
        return programs.generate(template, shared, *row)[:2]

    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        try:
            made = generate(trace_numbers=True)
        except programs.NEEDS_CONSTANTS:
            made = generate(trace_numbers=False)
        data, truth = jax.tree.map(lambda leaf: np.asarray(leaf)[0], made)
        if not hasattr(design, "frame"):
            return Dataset(data, truth, None)
        key, _ = programs.replicate_keys(design_key(design, seed), np.uint32(replicate))
        return Dataset(data, truth, design.frame(key))


def dataset_of_study(outline: Outline, designs: Sequence[Design], design: Any, replicate: int) -> Dataset:
    if isinstance(design, int | np.integer):
        if not designs:
            raise SettingsError(
                "A folder holds its designs' settings, not their code. Give the design itself, as in "
                "result.dataset(ThresholdDesign(rho2=0.2), 7)."
            )
        if not 0 <= design < len(designs):
            raise SettingsError(f"The study's designs are numbered 0 to {len(designs) - 1}, not {design}.")
        design = designs[int(design)]
    if describe(design) not in [{"type": e["type"], "settings": e["settings"]} for e in outline.designs]:
        raise SettingsError(
            "The study has no design with these settings. `designs()` lists those that it has."
        )
    if whole_number("replicate", replicate, 0) >= outline.replicates:
        raise SettingsError(f"The replicates are numbered 0 to {outline.replicates - 1}, not {replicate}.")
    return make_dataset(design, replicate, outline.seed)
