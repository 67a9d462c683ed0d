"""What a folder holds: its chunks, checked and cut into pieces, and the study that they make up."""

from __future__ import annotations

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rrjax.errors import RrjaxWarning, StoreError
from rrjax.study.engine.blocks import coverage_of
from rrjax.study.engine.records import Outline, Piece, Records, Source
from rrjax.study.engine.store.chunk_files import CHUNK_NAMES, COMPARED, STALE, ChunkFile
from rrjax.study.engine.store.settings import SETTINGS, Saved, outline_of, read_settings

HELD_BYTES = 2**23  # results beyond this stay on disk until a table reads them


class Stored(NamedTuple):
    """A piece of a file, with the edition of each of its labels, and the releases that made it."""

    piece: Piece
    editions: dict[str, str]
    file: Path
    versions: Mapping[str, str]

    def only(self, editions: Mapping[str, str]) -> Piece:
        """The piece with those of its labels that are of these editions."""
        layouts = self.piece.layouts
        return self.piece._replace(
            layouts={at: layouts[at] for at in layouts if editions.get(at) == self.editions[at]}
        )


class Shelf:
    """Reads chunks, and holds the first few in memory."""

    def __init__(self) -> None:
        self.held_bytes = 0

    def source(self, records: Records, file: ChunkFile, size: int) -> Source:
        self.held_bytes += size
        return records if self.held_bytes <= HELD_BYTES else file

    def read(self, files: Iterable[Path], repair: bool) -> list[Stored]:
        found = []
        for path in files:
            if (read := ChunkFile(path).read()) is None:
                outcome = "its fits will be run again" if repair else "it is left out"
                warnings.warn(f"{path} is damaged, so {outcome}.", RrjaxWarning, stacklevel=4)
                if repair:
                    with suppress(OSError):
                        path.replace(path.with_name(f"_damaged-{path.name}"))
                continue
            records, editions = read
            size = sum(
                each.scores.nbytes + (len(each.values) + 1) * records.truth.nbytes
                for each in records.fits.values()
            )
            for piece in records.pieces(self.source(records, ChunkFile(path), size)):
                found.append(Stored(piece, editions[piece.design], path, records.versions))
        return found


def chunk_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(CHUNK_NAMES))


def revision_file(folder: Path, revision: int) -> Path:
    return folder / STALE / f"_study-{revision}.json"


def check_own(stored: list[Stored], saved: Saved) -> None:
    """Refuse a chunk that was copied in from another study."""
    designs = saved["designs"]
    for piece, editions, file, _ in stored:
        if piece.design >= len(designs) or not designs[piece.design]["editions"].keys() >= set(
            editions.values()
        ):
            raise StoreError(f"{file} belongs to a study with other settings. Move it out of the folder.")


def open_for_reading(folder: str | os.PathLike[str], revision: int | None) -> tuple[Outline, list[Piece]]:
    """A folder's study, or one of its earlier revisions. Nothing is changed, and no lock is needed."""
    path = Path(folder).expanduser().absolute()
    if not (path / SETTINGS).is_file():
        raise StoreError(f"{path} is not a study's folder: it has no {SETTINGS}.")
    # A run writes its settings before its chunks, so these are listed first.
    files, shelf = chunk_files(path), Shelf()
    saved = latest = read_settings(path / SETTINGS)
    if revision not in (None, latest["revision"]):
        if revision is None or not revision_file(path, revision).is_file():
            raise StoreError(f"{path} is at revision {latest['revision']}, and has no revision {revision}.")
        saved, files = read_settings(revision_file(path, revision)), files + chunk_files(path / STALE)
    check_own(stored := shelf.read(files, repair=False), latest)
    current = dict(enumerate(design["current"] for design in saved["designs"]))
    pieces = [piece for each in stored if (piece := each.only(current.get(each.piece.design, {}))).layouts]
    if not _warn_if_unfinished(path, saved, pieces):
        pieces += _comparisons(path, saved, shelf)
    return outline_of(saved), pieces


def _warn_if_unfinished(path: Path, saved: Saved, pieces: list[Piece]) -> bool:
    by_design, made, wanted = defaultdict(list), 0, 0
    for piece in pieces:
        by_design[piece.design].append(piece)
    for place, design in enumerate(saved["designs"]):
        for label in design["current"]:
            done = coverage_of(by_design[place], [label], design["replicates"][label])
            made, wanted = made + int(done.sum()), wanted + done.size
    if made < wanted:
        warnings.warn(
            f"{path} holds {made:,} of the study's {wanted:,} fits, and its tables cover only those. Run the "
            "study again to finish it.",
            RrjaxWarning,
            stacklevel=4,
        )
    return made < wanted


def _comparisons(path: Path, saved: Saved, shelf: Shelf) -> list[Piece]:
    """Those that were made among the very fits that are current."""
    names = {
        place: dict.fromkeys(design["current"], design["comparison"]["name"])
        for place, design in enumerate(saved["designs"])
        if "comparison" in design and design["comparison"]["among"] == design["current"]
    }
    if any(
        design.get("compared") and design["current"] and at not in names
        for at, design in enumerate(saved["designs"])
    ):
        warnings.warn(
            f"The methods in {path} have not all been run together, so the measures that set them against "
            "one another are left out. Run the study with all of them, which fits nothing twice.",
            RrjaxWarning,
            stacklevel=4,
        )
    stored = shelf.read(chunk_files(path / COMPARED), repair=False) if names else []
    pieces = [each.only(names.get(each.piece.design, {})) for each in stored]
    return [piece._replace(compared=True) for piece in pieces if piece.layouts]
