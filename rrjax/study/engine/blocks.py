"""A design's fits in blocks of replicates, with the methods side by side.

The blocks are the same however the study was chunked, stopped or grown, so its tables are too, to the bit.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rrjax.study.engine.design import Measure
from rrjax.study.engine.records import ABSENT, KEPT_VALUES, MESSAGES, Fits, Layout, Outline, Piece, Records

BLOCK_VALUES, BLOCK_LIMIT = 2**16, 4096


def by_design(outline: Outline, pieces: Iterable[Piece]) -> Iterator[Blocks]:
    """The blocks of each design that has any fits."""
    sorted_out: dict[int, list[Piece]] = defaultdict(list)
    for piece in pieces:
        if piece.start < outline.replicates[piece.design]:
            sorted_out[piece.design].append(piece)
    for design in sorted(sorted_out):
        yield Blocks(outline, design, sorted_out[design])


def coverage_of(pieces: Iterable[Piece], labels: Sequence[str], count: int) -> np.ndarray:
    """A (labels, replicates) mask of the fits that these pieces of one design have."""
    done = np.zeros((len(labels), count), bool)
    for piece in pieces:
        done[[label in piece.layouts for label in labels], piece.start : piece.stop] = True
    return done


def measures_in(pieces: Iterable[Piece]) -> list[Measure]:
    layouts = dict.fromkeys(layout for piece in pieces for layout in piece.layouts.values())
    return list(dict.fromkeys(measure for layout in layouts for measure in layout.measures))


class Blocks:
    """Can be read any number of times, and holds one block at once. Every block has the same layout.

    Attributes:
        design: The design's place in the study.
        entry: Its terms and groups.
        labels: The methods that have any fits. Where one has none, its status is ABSENT.
    """

    def __init__(self, outline: Outline, design: int, pieces: list[Piece]) -> None:
        self.design, self.entry, self.count = design, outline.designs[design], outline.replicates[design]
        self.rows = int(np.clip(BLOCK_VALUES // max(len(self.entry["terms"]), 1), 1, BLOCK_LIMIT))
        # Format 1 keeps a comparison among the fit's own scores, where it may be one with other methods.
        self.outdated = {tuple(measure) for measure in self.entry.get("compared", [])}
        pieces = sorted(pieces, key=lambda piece: (piece.compared, piece.start))
        self.labels = [label for label in outline.labels if any(label in each.layouts for each in pieces)]
        self.layouts = {label: self._layout(label, pieces) for label in self.labels}
        self.pieces: dict[int, list[Piece]] = defaultdict(list)
        for piece in pieces:
            for start in range(piece.start // self.rows * self.rows, min(piece.stop, self.count), self.rows):
                self.pieces[start].append(piece)
        self.last: tuple[int, Records] | None = None

    def _layout(self, label: str, pieces: list[Piece]) -> Layout:
        """A method in Python may return more for one data set than for another, and nothing if it fails."""
        found = dict.fromkeys(
            (each.layouts[label], each.compared) for each in pieces if label in each.layouts
        )
        names = {name for layout, _ in found for name in layout.values}
        measures = dict.fromkeys(
            measure
            for layout, compared in found
            for measure in layout.measures
            if compared or measure not in self.outdated
        )
        return Layout(tuple(name for name in KEPT_VALUES if name in names), tuple(measures))

    def __iter__(self) -> Iterator[Records]:
        for start in sorted(self.pieces):
            if self.last is None or self.last[0] != start:
                self.last = start, self._join(start, min(start + self.rows, self.count))
            yield self.last[1]

    def _join(self, start: int, stop: int) -> Records:
        count, terms = stop - start, len(self.entry["terms"])
        truth, present = np.empty((count, 0)), np.zeros(count, bool)
        fits = {label: _absent(layout, count, terms) for label, layout in self.layouts.items()}
        for piece in self.pieces[start]:
            part = piece.load(start, stop)
            rows = slice(part.replicate[0] - start, part.replicate[-1] - start + 1)
            if not piece.compared:
                truth = truth if truth.size else np.empty((count, part.truth.shape[1]))
                truth[rows], present[rows] = part.truth, True
            for label, each in part.fits.items():
                fits[label] = self._fill(fits[label], rows, each, piece.compared)
        block = Records(np.full(count, self.design), np.arange(start, stop), truth, fits, {})
        return block if present.all() else block.take(present)

    def _fill(self, whole: Fits, rows: slice, part: Fits, compared: bool) -> Fits:
        places = {measure: place for place, measure in enumerate(whole.measures)}
        kept = [at for at, measure in enumerate(part.measures) if compared or measure not in self.outdated]
        whole.scores[rows, [places[part.measures[at]] for at in kept]] = part.scores[:, kept]
        if compared:
            return whole
        whole.status[rows], whole.passes[rows] = part.status, part.passes
        for name, value in part.values.items():
            whole.values[name][rows] = value
        if part.messages is None:
            return whole
        messages = (
            np.full((len(whole.status), len(MESSAGES)), None) if whole.messages is None else whole.messages
        )
        messages[rows] = part.messages
        return whole._replace(messages=messages)


def _absent(layout: Layout, count: int, terms: int) -> Fits:
    values = {name: np.full((count, terms), np.nan) for name in layout.values}
    scores = np.full((count, len(layout.measures)), np.nan)
    return Fits(np.full(count, ABSENT, "int8"), np.zeros(count, "int8"), values, layout.measures, scores)
