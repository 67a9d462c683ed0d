"""What a study keeps of its fits, and the outline that says what they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, NotRequired, Protocol, TypedDict

import jax
import numpy as np

import rrjax
from rrjax.core.seeds import digest
from rrjax.core.status import Status
from rrjax.study.engine.design import Measure
from rrjax.study.engine.identity import Json

KEPT_VALUES = ("estimate", "se", "lower", "upper", "p_positive", "p_value")
IN_UNITS = ("estimate", "se", "lower", "upper")
STATUS_NAMES = [status.name.lower() for status in Status]
ABSENT = -1  # in place of a status, where a method has not been run on a data set
MESSAGES = ("error", "warnings")


class Layout(NamedTuple):
    """What a method's fits hold."""

    values: tuple[str, ...]
    measures: tuple[Measure, ...]


class Fits(NamedTuple):
    """One method on the rows of a chunk. `values` are (rows, terms), and `scores` (rows, measures).

    A method in Python has `messages`, with a column of text or None for each of MESSAGES. Each warning has a
    line of its own.
    """

    status: np.ndarray
    passes: np.ndarray
    values: dict[str, np.ndarray]
    measures: tuple[Measure, ...]
    scores: np.ndarray
    messages: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> Fits:
        values = {name: value[rows] for name, value in self.values.items()}
        messages = None if self.messages is None else self.messages[rows]
        return Fits(self.status[rows], self.passes[rows], values, self.measures, self.scores[rows], messages)

    @property
    def layout(self) -> Layout:
        return _layout(tuple(self.values), self.measures)


_layout = lru_cache(maxsize=256)(Layout)  # one object for all the chunks of a large study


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

    def fitted_by(self, labels: Sequence[str]) -> np.ndarray:
        """A mask of the rows that all of these methods fitted."""
        return sum((self.fits[label].status != Status.OK for label in labels), 0 * self.design) == 0

    def pieces(self, source: Source | None = None) -> Iterator[Piece]:
        """Its runs of consecutive replicates. They are loaded from `source`, or else stay in memory."""
        breaks = np.flatnonzero((np.diff(self.design) != 0) | (np.diff(self.replicate) != 1)) + 1
        layouts = {label: each.layout for label, each in self.fits.items()}
        for first, end in pairwise([0, *breaks.tolist(), len(self.design)]):
            start = int(self.replicate[first])
            yield Piece(int(self.design[first]), start, start + end - first, layouts, source or self, first)

    def load(self) -> Records:
        return self


class Source(Protocol):
    """A finished chunk, in memory or on disk."""

    def load(self) -> Records: ...


class Piece(NamedTuple):
    """Some methods' fits to replicates `start` to `stop` of a design, which begin at `row` of their source.

    A piece that is `compared` has only the scores of the design's `compare`.
    """

    design: int
    start: int
    stop: int
    layouts: dict[str, Layout]
    source: Source
    row: int
    compared: bool = False

    def load(self, start: int, stop: int) -> Records:
        """Its rows among these replicates."""
        shift, whole = self.row - self.start, self.source.load()
        rows = slice(max(start, self.start) + shift, min(stop, self.stop) + shift)
        return whole._replace(fits={label: whole.fits[label] for label in self.layouts}).take(rows)


class DesignEntry(TypedDict):
    """What the tables need of a design. `groups` has places in `terms`."""

    type: str
    settings: dict[str, Json]
    terms: list[str]
    groups: dict[str, list[int]]
    added: NotRequired[dict[str, Json]]  # later settings that change nothing
    compared: NotRequired[list[Measure]]  # the measures that only `compared` pieces may give


class Recipe(NamedTuple):
    """How one method's fits to one design are made.

    Attributes:
        method: The method's settings.
        code: Digests of the user's own code. `data`, `scores` and `method` decide the fits. `libraries` has
            the versions that code in Python calls. `design source` and `method source` change with any edit.
    """

    method: Json
    code: dict[str, str]


class Outline(NamedTuple):
    """All that a study's tables need besides its pieces. The lists have an entry for each design."""

    seed: int
    replicates: list[int]
    labels: list[str]
    designs: list[DesignEntry]
    recipes: list[dict[str, Recipe]]


def design_id(design: DesignEntry) -> str:
    return digest([design["type"], design["settings"]])


def software_versions() -> dict[str, str]:
    return {"rrjax": rrjax.__version__, "jax": jax.__version__, "numpy": np.__version__}
