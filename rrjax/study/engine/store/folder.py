"""A study's folder, open for one run.

Its chunks hold all the current fits and no others, so `pandas.read_parquet(folder)` gives the study. All
else starts with `_` or `.`, which pandas skips. No chunk is ever deleted or changed: one that has stale fits
moves to `_stale/`, once the rest of its fits have been written again.
"""

from __future__ import annotations

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from rrjax.core.files import write_atomically
from rrjax.core.seeds import digest
from rrjax.core.text import listed
from rrjax.errors import RrjaxWarning, StoreError
from rrjax.study.engine.blocks import coverage_of, measures_in
from rrjax.study.engine.design import Measure
from rrjax.study.engine.records import Outline, Piece, Records, software_versions
from rrjax.study.engine.store.chunk_files import COMPARED, STALE, WAY_OUT, write_chunk
from rrjax.study.engine.store.editions import Revision, agree
from rrjax.study.engine.store.reading import Shelf, Stored, check_own, chunk_files, revision_file
from rrjax.study.engine.store.settings import (
    AMONG_THE_SCORES,
    SETTINGS,
    Saved,
    new_settings,
    read_settings,
    release,
)

# Runs a few replicates again, given a design's place in the study, a label and their numbers.
Refit = Callable[[int, str, np.ndarray], Records]

REFITTED = 8  # data sets of each design


@contextmanager
def open_for_writing(folder: str | os.PathLike[str], seed: int) -> Iterator[Folder]:
    """Take a folder for one run of a study, unless it holds one with another seed."""
    path = Path(folder).expanduser().absolute()
    with ExitStack() as stack:
        with _explaining(f"Cannot use {path} as a study's folder"):
            path.mkdir(parents=True, exist_ok=True)
            visible = [each.name for each in path.iterdir() if not each.name.startswith(".")]
            if visible and not (path / SETTINGS).exists():
                raise StoreError(
                    f"{path} holds other files ({min(visible)}) and no {SETTINGS}. Give an empty folder."
                )
            try:
                stack.enter_context(FileLock(path / ".lock", timeout=0))
            except Timeout:
                raise StoreError(
                    f"Another run is writing to {path}. Wait for it, or read its results so far with "
                    "load_study. Some network file systems keep the lock of a run that was killed: if you "
                    f"are sure that none is going, delete {path / '.lock'}."
                ) from None
            for abandoned in path.glob(".chunk-*.parquet.*.tmp"):
                abandoned.unlink()
        saved = read_settings(path / SETTINGS) if (path / SETTINGS).exists() else None
        files = chunk_files(path) + chunk_files(path / STALE)
        # Until a chunk is finished there is nothing to lose, as after a run that stopped at a mistake.
        if saved and files and saved["seed"] != seed:
            raise StoreError(
                f"{path} holds a study whose seed is {saved['seed']}, not {seed}. Give that seed, or use "
                "another folder."
            )
        yield Folder(path, saved if saved and files else new_settings(seed), files)


@contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{what}: {error.strerror or error}.") from error


class Folder:
    """Pieces come in and go out with their designs numbered as in the study, and not as in the folder."""

    def __init__(self, path: Path, saved: Saved, files: list[Path]) -> None:
        self.path, self.saved, self.shelf = path, saved, Shelf()
        self.written = json.dumps(saved, indent=1)  # a study that has not changed keeps its file and format
        self.stored: dict[int, list[Stored]] = defaultdict(list)
        check_own(found := self.shelf.read(files, repair=True), saved)
        for each in found:
            self.stored[each.piece.design].append(each)
        self.places: list[int] = []
        self.versions: set[tuple[str, str]] = set()

    def take_on(self, outline: Outline, refit: Refit) -> list[Piece]:
        """Add a study, set aside the fits that it makes stale, and return those that serve it."""
        revision = Revision(self.saved, outline)
        self.places = revision.places

        def still_gives(at: int, label: str, edition: str) -> bool:
            pieces = sorted(self._of_edition(self.places[at], edition), key=lambda piece: piece.start)
            for piece in sorted(pieces, key=lambda piece: piece.stop - piece.start < REFITTED)[:1]:
                stored = piece.load(piece.start, piece.start + REFITTED)
                again = refit(at, label, stored.replicate)
                return agree(stored.take(slice(len(again.design))), again)
            return False

        revision.apply(still_gives)
        stale = {cell: why for cell, why in revision.stale.items() if self._of_edition(cell[0], cell[2])}
        if stale:
            self._begin_revision(stale)
        self._count_replicates(outline)
        self.write_settings()
        # A kill from here on leaves some fits in two files, which count once, and the next run carries on.
        for place, recipes in zip(self.places, outline.recipes, strict=True):
            for label in recipes:
                self._bring_back(place, label)
        self._set_aside()
        pieces = []
        for at, place in enumerate(self.places):
            wanted = {label: self.saved["designs"][place]["current"][label] for label in outline.labels}
            for each in self._on_top(place):
                if (piece := each.only(wanted)).layouts:
                    pieces.append(piece._replace(design=at))
                    self.versions.update(each.versions.items())
        return pieces

    def ask_for(self, outline: Outline) -> None:
        """Record that the study is to have at least these replicates."""
        for place, count in zip(self.places, outline.replicates, strict=True):
            counts = self.saved["designs"][place]["replicates"]
            counts.update({label: max(counts[label], count) for label in outline.labels})
        self.write_settings()

    def add(self, records: Records) -> list[Piece]:
        stored = records._replace(design=np.array(self.places)[records.design])
        current = {
            place: self.saved["designs"][place]["current"] for place in np.unique(stored.design).tolist()
        }
        editions = {place: {label: each[label] for label in records.fits} for place, each in current.items()}
        return list(records.pieces(self.shelf.source(records, *write_chunk(self.path, stored, editions))))

    def add_comparison(self, blocks: Iterator[Records], at: int, labels: list[str], code: str) -> list[Piece]:
        """Keep what `compare` gave for a design. `load_study` uses it if these are all its methods."""
        place, pieces = self.places[at], list[Piece]()
        design = self.saved["designs"][place]
        among = {label: design["current"][label] for label in sorted(labels)}
        name = digest([among, code])
        with _explaining(f"Cannot write to {self.path}"):
            (self.path / COMPARED).mkdir(exist_ok=True)
        for block in blocks:
            stored = block._replace(design=np.full(len(block.design), place))
            file = write_chunk(self.path / COMPARED, stored, {place: dict.fromkeys(labels, name)})
            pieces += block.pieces(self.shelf.source(block, *file))
        if among == design["current"]:
            design["comparison"] = {"name": name, "among": among}
        if design.get("comparison") != {"name": AMONG_THE_SCORES, "among": design["current"]}:
            known = [Measure(*each) for each in design.get("compared", [])]
            design["compared"] = list(dict.fromkeys([*known, *measures_in(pieces)]))
        return pieces

    def warn_of_other_versions(self) -> None:
        others = sorted(self.versions - software_versions().items())
        if releases := [f"{name} {version}" for name, version in others if name != "numpy"]:
            warnings.warn(
                f"{self.path} has results from {', '.join(releases)}, and the rest will come from "
                f"{release()}. Each chunk records which made it.",
                RrjaxWarning,
                stacklevel=4,
            )

    def write_settings(self) -> None:
        if (text := json.dumps(self.saved, indent=1)) != self.written:
            write_atomically(self.path / SETTINGS, text.encode(), WAY_OUT)
            self.written = text

    def _on_top(self, place: int) -> list[Stored]:
        return [each for each in self.stored[place] if each.file.parent == self.path]

    def _of_edition(self, place: int, edition: str) -> list[Piece]:
        """An edition's fits, wherever they lie, each piece under the one label that it was stored with."""
        return [
            each.only({label: edition})
            for each in self.stored[place]
            for label, name in each.editions.items()
            if name == edition
        ]

    def _begin_revision(self, stale: dict[tuple[int, str, str], str]) -> None:
        number, labels = self.saved["revision"], dict.fromkeys(label for _, label, _ in stale)
        reasons = "; ".join([*dict.fromkeys(stale.values())][:3])
        warnings.warn(
            f"Stored fits of {listed(labels)} are stale, because {reasons}. "
            f"They are set aside in {self.path / STALE}, and come back if the change is undone. "
            f"load_study(folder, revision={number}) opens the study as it was.",
            RrjaxWarning,
            stacklevel=6,
        )
        with _explaining(f"Cannot write to {self.path}"):
            (self.path / STALE).mkdir(exist_ok=True)
        write_atomically(revision_file(self.path, number), self.written.encode(), WAY_OUT)
        self.saved["revision"] += 1

    def _count_replicates(self, outline: Outline) -> None:
        """What was asked for in earlier runs and never begun, as after a mistake, is forgotten."""
        asked = dict(zip(self.places, outline.replicates, strict=True))
        for place, design in enumerate(self.saved["designs"]):
            for label, edition in list(design["current"].items()):
                made = max((piece.stop for piece in self._of_edition(place, edition)), default=0)
                if place in asked and label in outline.labels:
                    design["replicates"][label] = max(made, asked[place])
                elif not made:
                    del design["current"][label]

    def _bring_back(self, place: int, label: str) -> None:
        """Copy in the fits that serve this label, and were set aside or stored under another."""
        edition = self.saved["designs"][place]["current"][label]
        on_top = [each.only({label: edition}) for each in self._on_top(place)]
        done = coverage_of(on_top, [label], self.saved["designs"][place]["replicates"][label])[0]
        for piece in self._of_edition(place, edition):
            if (missing := ~done[piece.start : piece.stop]).any():
                records = piece.load(piece.start, piece.stop).take(missing)
                self._write_again(
                    records._replace(fits=dict(zip([label], records.fits.values(), strict=True)))
                )
                done[piece.start : piece.stop] = True

    def _set_aside(self) -> None:
        current = [design["current"] for design in self.saved["designs"]]
        by_file: dict[Path, list[tuple[Stored, Piece]]] = defaultdict(list)
        for place in list(self.stored):
            for each in self._on_top(place):
                by_file[each.file].append((each, each.only(current[place])))
        moved = {}
        for file, pieces in by_file.items():
            if any(len(good.layouts) < len(each.editions) for each, good in pieces):
                for good in (good for _, good in pieces if good.layouts):
                    self._write_again(good.load(good.start, good.stop))
                with _explaining(f"Cannot set {file} aside"):
                    (self.path / STALE).mkdir(exist_ok=True)
                    moved[file] = file.replace(self.path / STALE / file.name)
        for stored in self.stored.values():
            stored[:] = [each._replace(file=moved.get(each.file, each.file)) for each in stored]

    def _write_again(self, records: Records) -> None:
        """Current fits of one design, which is numbered as in the folder."""
        place = int(records.design[0])
        editions = {label: self.saved["designs"][place]["current"][label] for label in records.fits}
        file, size = write_chunk(self.path, records, {place: editions})
        pieces = records.pieces(self.shelf.source(records, file, size))
        self.stored[place] += [Stored(piece, editions, file.path, records.versions) for piece in pieces]
