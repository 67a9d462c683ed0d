"""Reading a spectrum's axis from its columns' names, such as "902 nm", "X902.0" or "902,5"."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

NAME = re.compile(r"(?P<before>\D*)(?P<whole>\d{1,9})(?:[.,](?P<decimals>\d+))?(?P<after>(?:\D.*)?)")
FEWEST_COLUMNS = 5
EVEN_SHARE = 0.7  # of the steps are like the one before; among ids that merely rise, under half are
GAP = 1.5  # usual steps


class Axis(NamedTuple):
    """Where each column lies in the spectrum."""

    positions: np.ndarray
    text: str  # what the names have besides their numbers, such as "nm"
    starts: np.ndarray  # the columns that follow a gap


def find_axis(names: Sequence[str]) -> Axis | None:
    """The axis, if the names differ only in a number that rises or falls in mostly even steps."""
    parts = [match for name in names if (match := NAME.fullmatch(name))]
    affixes = {(part["before"], part["after"]) for part in parts}
    if len(parts) < max(len(names), FEWEST_COLUMNS) or len(affixes) > 1:
        return None
    positions = np.array([float(f"{part['whole']}.{part['decimals'] or 0}") for part in parts])
    steps = np.diff(positions) * np.sign(positions[-1] - positions[0])
    if (steps <= 0).any() or np.mean(np.abs(np.diff(np.log(steps))) < np.log(2.5)) < EVEN_SHARE:
        return None
    # The step may drift along the axis, and names are rounded: 1.6 nm shows as steps of 1 and 2.
    usual = np.median(sliding_window_view(np.pad(steps, 3, mode="reflect"), 7), axis=1)
    rounding = 10.0 ** -max(len(part["decimals"] or "") for part in parts)
    gaps = (steps > GAP * usual) & (steps - usual > 1.01 * rounding)
    return Axis(positions, " ".join(affixes.pop()).strip(" _."), np.flatnonzero(gaps) + 1)
