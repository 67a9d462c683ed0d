"""A study's folder: its settings in `_study.json`, and a Parquet file for each finished chunk.

Everything but the chunks starts with `_` or `.`, which `pandas.read_parquet(folder)` skips.
"""

from __future__ import annotations

import json
import os
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
from filelock import FileLock, Timeout

from rrjax.core.files import write_atomically
from rrjax.core.seeds import digest
from rrjax.errors import RrjaxWarning, StoreError
from rrjax.study.engine.records import (
    DesignEntry,
    Digests,
    Finished,
    Outline,
    Records,
    design_id,
    software_versions,
)
from rrjax.study.engine.store.chunk_files import from_parquet, to_parquet
from rrjax.study.engine.store.editions import check_same_study

FORMAT = 1
SETTINGS = "_study.json"
CHUNK_NAMES = f"chunk-*-*-{'[0-9a-f]' * 8}.parquet"  # the first design, its first replicate, and a checksum
HELD_BYTES = 2**23  # results beyond this stay on disk until a table reads them
WAY_OUT = "The chunks already there are safe; put that right and run the study again to resume."


class Saved(TypedDict):
    """What `_study.json` holds: an `Outline`, and the software that made it."""

    format: int
    versions: dict[str, str]
    seed: int
    replicates: int
    labels: list[str]
    designs: list[DesignEntry]
    programs: Digests
    programs_by_release: NotRequired[dict[str, Digests]]


def open_for_reading(folder: str | os.PathLike[str]) -> tuple[Outline, list[Finished]]:
    """A folder's study and its finished chunks. Nothing is changed, and no lock is needed."""
    path = Path(folder).expanduser().absolute()
    if not (path / SETTINGS).is_file():
        raise StoreError(f"{path} is not a study's folder: it has no {SETTINGS}.")
    opened = Folder(path, _read_settings(path))
    done = np.zeros((len(opened.outline.designs), opened.outline.replicates), bool)
    finished = opened.read(done, repair=False)
    if not done.all():
        warnings.warn(
            f"{path} holds {done.sum():,} of the study's {done.size:,} data sets, and its tables cover only "
            "those. Run the study again to finish it.",
            RrjaxWarning,
            stacklevel=3,
        )
    return opened.outline, finished


@contextmanager
def open_for_writing(folder: str | os.PathLike[str], outline: Outline) -> Iterator[Folder]:
    """Take a folder for one run of a study, unless it holds another."""
    path = Path(folder).expanduser().absolute()
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            visible = [each.name for each in path.iterdir() if not each.name.startswith(".")]
            if visible and not (path / SETTINGS).exists():
                raise StoreError(
                    f"{path} holds other files ({min(visible)}) and no {SETTINGS}. Give an empty folder."
                )
            stack.enter_context(FileLock(path / ".lock", timeout=0))
            for abandoned in path.glob(".chunk-*.parquet.*.tmp"):
                abandoned.unlink()
        except Timeout:
            raise StoreError(
                f"Another run is writing to {path}. Wait for it, or read its results so far with load_study. "
                "Some network file systems keep the lock of a run that was killed: if you are sure that none "
                f"is going, delete {path / '.lock'}."
            ) from None
        except OSError as error:
            raise StoreError(f"Cannot use {path} as a study's folder: {error.strerror or error}.") from error
        saved = _read_settings(path) if (path / SETTINGS).exists() else None
        # Until a chunk is finished there is nothing to lose, as after a run that stopped at a mistake.
        if saved is None or not any(path.glob(CHUNK_NAMES)):
            saved = Saved(format=FORMAT, versions=software_versions(), **outline._asdict())  # type: ignore[typeddict-item]
            saved["programs_by_release"] = {_release(): outline.programs}
        opened = Folder(path, saved)
        check_same_study(path, opened.outline, outline)
        opened.follow_order(outline.designs)
        yield opened


def _release() -> str:
    """Digests of code can be compared only under one release of each of these."""
    return "rrjax {rrjax}, JAX {jax}, Python {}.{}".format(*sys.version_info[:2], **software_versions())


def _read_settings(path: Path) -> Saved:
    try:
        saved = json.loads((path / SETTINGS).read_bytes())
        if saved["format"] > FORMAT:
            raise StoreError(
                f"{path} has format {saved['format']}, and this rrjax reads up to {FORMAT}. Upgrade it."
            )
        _outline(saved)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"Cannot read {path / SETTINGS} ({error!r}). Restore it from a copy, or use another folder."
        ) from error
    return saved


def _outline(saved: Saved) -> Outline:
    return Outline(*(saved[name] for name in Outline._fields))  # type: ignore[literal-required]


class Folder:
    """An open folder. `programs` has its digests of the user's code, if this release has recorded any."""

    def __init__(self, path: Path, saved: Saved) -> None:
        self.path, self.saved = path, saved
        self.programs = saved.get("programs_by_release", {}).get(_release())
        self.outline = _outline(saved)._replace(programs=self.programs or {})
        self.study = digest([saved["seed"], saved["designs"], saved["programs"]])
        self.versions: set[tuple[str, str]] = set()
        self.held_bytes = 0
        self.follow_order(saved["designs"])

    def follow_order(self, designs: list[DesignEntry]) -> None:
        """Number the designs as this list does, whatever their order in the folder."""
        stored = {design_id(design): place for place, design in enumerate(self.saved["designs"])}
        self.stored_places = np.array([stored[design_id(design)] for design in designs])
        self.places = np.argsort(self.stored_places)

    def record(self, outline: Outline) -> None:
        """Write the settings, once `outline` is known to be this study."""
        self.saved["replicates"] = max(outline.replicates, self.saved["replicates"])
        if outline.programs:
            self.saved.setdefault("programs_by_release", {})[_release()] = outline.programs
        file, content = self.path / SETTINGS, json.dumps(self.saved, indent=1).encode()
        if not (file.exists() and file.read_bytes() == content):
            write_atomically(file, content, WAY_OUT)

    def add(self, records: Records) -> Finished:
        stored = records._replace(design=self.stored_places[records.design])
        content = to_parquet(stored, self.study)
        design, replicate = stored.start
        file = self.path / f"chunk-{design:05}-{replicate:08}-{zlib.crc32(content):08x}.parquet"
        write_atomically(file, content, WAY_OUT)
        return self._held_or_left(records, file, None)

    def read(self, done: np.ndarray, repair: bool) -> list[Finished]:
        """The chunks on disk, cut to the replicates that `done` has room for, which it then marks."""
        finished = []
        for file in sorted(self.path.glob(CHUNK_NAMES)):
            if (records := self.read_chunk(file)) is None:
                outcome = "its replicates will be run again" if repair else "it is left out"
                warnings.warn(f"{file} is damaged, so {outcome}.", RrjaxWarning, stacklevel=3)
                if repair:
                    with suppress(OSError):
                        file.replace(file.with_name(f"_damaged-{file.name}"))
                continue
            rows = np.flatnonzero(records.replicate < done.shape[1])
            rows = rows[~done[records.design[rows], records.replicate[rows]]]
            if rows.size:
                done[records.design[rows], records.replicate[rows]] = True
                subset = None if len(rows) == len(records.design) else rows
                finished.append(self._held_or_left(records.take(rows), file, subset))
            self.versions.update(records.versions.items())
        return finished

    def read_chunk(self, file: Path) -> Records | None:
        """None if the file's content does not match the checksum in its name."""
        try:
            content = file.read_bytes()
        except OSError as error:
            raise StoreError(f"Cannot read {file}: {error.strerror or error}.") from error
        if not file.name.endswith(f"-{zlib.crc32(content):08x}.parquet"):
            return None
        records, study = from_parquet(content)
        if study != self.study:
            raise StoreError(f"{file} belongs to a study with other settings. Move it out of the folder.")
        return records._replace(design=self.places[records.design])

    def warn_of_other_versions(self) -> None:
        others = sorted(self.versions - software_versions().items())
        if releases := [f"{name} {version}" for name, version in others if name != "numpy"]:
            warnings.warn(
                f"{self.path} has results from {', '.join(releases)}, and the rest will come from "
                f"{_release()}. Each chunk records which made it.",
                RrjaxWarning,
                stacklevel=4,
            )

    def _held_or_left(self, records: Records, file: Path, rows: np.ndarray | None) -> Finished:
        self.held_bytes += file.stat().st_size
        return records if self.held_bytes <= HELD_BYTES else _OnDisk(self, file, rows, records.start)


@dataclass(frozen=True)
class _OnDisk:
    folder: Folder
    file: Path
    rows: np.ndarray | None
    start: tuple[int, int]

    def load(self) -> Records:
        if (records := self.folder.read_chunk(self.file)) is None:
            raise StoreError(f"{self.file} has been damaged. Run the study again to replace it.")
        return records if self.rows is None else records.take(self.rows)
