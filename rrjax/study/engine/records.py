"""What a study keeps of its fits, and the outline that says what they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple, NotRequired, Protocol, TypedDict

import jax
import numpy as np

import rrjax
from rrjax.core.seeds import digest
from rrjax.core.status import Status
from rrjax.study.engine.design import Measure
from rrjax.study.engine.identity import Json

KEPT_VALUES = ("estimate", "se", "lower", "upper", "p_positive")
IN_UNITS = ("estimate", "se", "lower", "upper")
STATUS_NAMES = [status.name.lower() for status in Status]


class Fits(NamedTuple):
    """One method on the rows of a chunk. `values` are (rows, terms), and `scores` (rows, measures)."""

    status: np.ndarray
    passes: np.ndarray
    values: dict[str, np.ndarray]
    measures: tuple[Measure, ...]
    scores: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Fits:
        values = {name: value[rows] for name, value in self.values.items()}
        return Fits(self.status[rows], self.passes[rows], values, self.measures, self.scores[rows])


class Records(NamedTuple):
    """A finished chunk. A row is one replicate of one design, and each design's rows are together."""

    design: np.ndarray
    replicate: np.ndarray
    truth: np.ndarray  # (rows, terms), with no columns unless the truth is coefficients
    fits: dict[str, Fits]
    versions: Mapping[str, str]

    def take(self, rows: np.ndarray | slice) -> Records:
        fits = {label: each.take(rows) for label, each in self.fits.items()}
        return Records(self.design[rows], self.replicate[rows], self.truth[rows], fits, self.versions)

    def fitted_by(self, labels: list[str]) -> np.ndarray:
        """A mask of the rows on which none of these methods failed."""
        return sum((self.fits[label].status != Status.OK for label in labels), 0 * self.design) == 0

    def by_design(self) -> Iterator[tuple[int, Records]]:
        """Each design's place in the study, and its rows."""
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(self.design)) + 1), len(self.design)]):
            yield int(self.design[start]), self.take(slice(start, stop))

    def load(self) -> Records:
        return self

    @property
    def start(self) -> tuple[int, int]:
        return int(self.design[0]), int(self.replicate[0])


class Finished(Protocol):
    """A finished chunk, in memory or on disk."""

    @property
    def start(self) -> tuple[int, int]: ...

    def load(self) -> Records: ...


class DesignEntry(TypedDict):
    """A design, as `_study.json` has it. `groups` has places in `terms`, and `methods` is by label."""

    type: str
    settings: dict[str, Json]
    terms: list[str]
    groups: dict[str, list[int]]
    methods: dict[str, Json]
    added: NotRequired[dict[str, Json]]  # later settings that change nothing: for tables alone


Digests = dict[str, dict[str, str]]  # of the user's own code: by `design_id`, then by whose code it is


class Outline(NamedTuple):
    """A study's settings as JSON values: all that its tables need besides the records."""

    seed: int
    replicates: int
    labels: list[str]
    designs: list[DesignEntry]
    programs: Digests


def design_id(design: DesignEntry) -> str:
    return digest([design["type"], design["settings"]])


def software_versions() -> dict[str, str]:
    return {"rrjax": rrjax.__version__, "jax": jax.__version__, "numpy": np.__version__}
