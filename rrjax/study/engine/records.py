"""What a study keeps of its fits, and the outline that says what they are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from rrjax.study.engine.design import Measure

KEPT_VALUES = ("estimate", "se", "lower", "upper", "p_positive")
IN_UNITS = ("estimate", "se", "lower", "upper")


class Fits(NamedTuple):
    """One method on the rows of a chunk. `values` are (rows, terms), and `scores` (rows, measures)."""

    status: np.ndarray
    passes: np.ndarray
    values: dict[str, np.ndarray]
    measures: tuple[Measure, ...]
    scores: np.ndarray

    def take(self, rows: Any) -> Fits:
        values = {name: value[rows] for name, value in self.values.items()}
        return Fits(self.status[rows], self.passes[rows], values, self.measures, self.scores[rows])


class Records(NamedTuple):
    """A finished chunk. A row is one replicate of one design, and each design's rows are together."""

    design: np.ndarray
    replicate: np.ndarray
    truth: np.ndarray  # (rows, terms), with no columns unless the truth is coefficients
    fits: dict[str, Fits]
    versions: Mapping[str, str]

    def take(self, rows: Any) -> Records:
        fits = {label: each.take(rows) for label, each in self.fits.items()}
        return Records(self.design[rows], self.replicate[rows], self.truth[rows], fits, self.versions)

    def load(self) -> Records:
        return self

    @property
    def start(self) -> tuple[int, int]:
        return int(self.design[0]), int(self.replicate[0])

    @property
    def nbytes(self) -> int:
        arrays = [array for fits in self.fits.values() for array in (fits.scores, *fits.values.values())]
        return sum(array.nbytes for array in (self.design, self.replicate, self.truth, *arrays))


class Finished(Protocol):
    """A finished chunk, in memory or on disk."""

    @property
    def start(self) -> tuple[int, int]: ...

    def load(self) -> Records: ...


class Outline(NamedTuple):
    """A study's settings as JSON values: all that its tables need besides the records.

    Each design has its `type`, `settings`, `terms`, `groups` (as indices of terms) and `methods` (by label).
    `programs` holds digests of the user's own code.
    """

    seed: int
    replicates: int
    labels: list[str]
    designs: list[dict[str, Any]]
    programs: dict[str, list[str]]


def software_versions() -> dict[str, str]:
    import jax

    import rrjax

    return {"rrjax": rrjax.__version__, "jax": jax.__version__, "numpy": np.__version__}
