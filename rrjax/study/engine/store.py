"""A study's folder: its settings in `_study.json`, and a Parquet file for each finished chunk.

Everything but the chunks starts with `_` or `.`, which `pandas.read_parquet(folder)` skips.
"""

from __future__ import annotations

import json
import os
import re
import uuid
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from rrjax.core.seeds import digest
from rrjax.errors import RrjaxWarning, StoreError
from rrjax.study.engine.chunk_files import from_parquet, to_parquet
from rrjax.study.engine.records import Finished, Outline, Records, software_versions
from rrjax.study.result import StudyResult

FORMAT = 1
SETTINGS = "_study.json"
CHUNK_NAME = re.compile(r"chunk-\d+-\d+-([0-9a-f]{8})\.parquet")
HELD_BYTES = 2**23  # results beyond this stay on disk until a table reads them
ANOTHER_FOLDER = "Use another folder, or delete this one to start again."


def load_study(folder: str | os.PathLike[str]) -> StudyResult:
    """Open a study's folder, finished or not, without running or changing anything."""
    path = Path(folder).expanduser().absolute()
    if not (path / SETTINGS).is_file():
        raise StoreError(f"{path} is not a study's folder: it has no {SETTINGS}.")
    saved = _read_settings(path)
    outline = _outline(saved)
    done = np.zeros((len(outline.designs), outline.replicates), bool)
    finished = Folder(path, saved, np.arange(len(done))).read(done, repair=False)
    if not done.all():
        warnings.warn(
            f"{path} holds {done.sum():,} of the study's {done.size:,} data sets, and its tables cover only "
            "those. Run the study again to finish it.",
            RrjaxWarning,
            stacklevel=2,
        )
    return StudyResult(outline, finished)


@contextmanager
def open_for_writing(folder: str | os.PathLike[str], outline: Outline) -> Iterator[Folder]:
    """Take a folder for one run of a study. The system frees the lock if the process dies."""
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
            for abandoned in path.glob(".writing-*"):
                abandoned.unlink()
        except Timeout:
            raise StoreError(
                f"Another run is writing to {path}. Wait for it, or read its results so far with load_study."
            ) from None
        except OSError as error:
            raise StoreError(f"Cannot use {path} as a study's folder: {error.strerror or error}.") from error
        yield _claim(path, outline)


def _claim(path: Path, outline: Outline) -> Folder:
    wanted = {"format": FORMAT, "versions": software_versions(), **outline._asdict()}
    # Until a chunk is finished there is nothing to lose, as after a run that stopped at a mistake.
    saved = _read_settings(path) if any(path.glob("chunk-*.parquet")) else wanted
    if difference := _difference(saved, wanted):
        raise StoreError(f"{path} holds a study with other settings: {difference}. {ANOTHER_FOLDER}")
    # Code can be compared only under one release of rrjax and JAX, so each release gets its own record.
    unchecked = bool(outline.programs) and _recorded_programs(saved, wanted) is None
    if unchecked:
        saved.setdefault("later_programs", {})[_release(wanted)] = outline.programs
        warnings.warn(
            f"{path} was made with {_release(saved)}, so rrjax cannot tell whether the code of your own "
            "designs"
            "and methods is the same. If you have edited it, use another folder.",
            RrjaxWarning,
            stacklevel=2,
        )
    if saved is wanted or unchecked or outline.replicates > saved["replicates"]:
        saved["replicates"] = max(outline.replicates, saved["replicates"])
        _write_atomically(path / SETTINGS, json.dumps(saved, indent=1).encode())
    stored_places = {_design_digest(design): place for place, design in enumerate(saved["designs"])}
    return Folder(path, saved, np.array([stored_places[_design_digest(each)] for each in outline.designs]))


def _outline(saved: dict[str, Any]) -> Outline:
    return Outline(*(saved[name] for name in Outline._fields))


def _design_digest(design: dict[str, Any]) -> str:
    return digest([design["type"], design["settings"]])


def _read_settings(path: Path) -> dict[str, Any]:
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


def _difference(saved: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """The first way in which two studies differ. The order of their designs and methods does not count."""
    if saved["seed"] != wanted["seed"]:
        return f"its seed is {saved['seed']}, not {wanted['seed']}"
    if set(saved["labels"]) != set(wanted["labels"]):
        return f"its methods are {saved['labels']}, not {wanted['labels']}"
    if len(saved["designs"]) != len(wanted["designs"]):
        return f"it has {len(saved['designs'])} designs, not {len(wanted['designs'])}"
    stored = {_design_digest(design): design for design in saved["designs"]}
    asked = set(map(_design_digest, wanted["designs"]))
    spare = next((design for name, design in stored.items() if name not in asked), None)
    for design in wanted["designs"]:
        if (match := stored.get(_design_digest(design), spare)) != design or spare is match:
            return _first_change(match, design, design["type"])
    if (programs := _recorded_programs(saved, wanted)) is not None:
        for name in programs | wanted["programs"]:
            if programs.get(name) != wanted["programs"].get(name):
                return f"the code of {name}, or a value that it uses, has changed"
    return None


def _release(settings: dict[str, Any]) -> str:
    return "rrjax {rrjax} and JAX {jax}".format(**settings["versions"])


def _recorded_programs(saved: dict[str, Any], wanted: dict[str, Any]) -> dict[str, str] | None:
    return ({_release(saved): saved["programs"]} | saved.get("later_programs", {})).get(_release(wanted))


def _first_change(old: Any, new: Any, name: str) -> str:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if old.get(key) != new.get(key):
                hidden = key in ("settings", "methods", "sha256")
                return _first_change(old.get(key), new.get(key), name if hidden else f"{name}.{key}")
    return f"its {name} is {json.dumps(old):.60}, not {json.dumps(new):.60}"


def _write_atomically(path: Path, content: Any) -> None:
    temporary = path.with_name(f".writing-{uuid.uuid4().hex}")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise StoreError(
            f"Cannot write to {path.parent}: {error.strerror or error}. The chunks already there are safe; "
            "put that right and run the study again to resume."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


class Folder:
    """An open folder. `stored_places` has each design's place in the folder's list, which may differ."""

    def __init__(self, path: Path, saved: dict[str, Any], stored_places: np.ndarray) -> None:
        self.path, self.stored_places, self.places = path, stored_places, np.argsort(stored_places)
        self.study = digest([saved["seed"], saved["designs"], saved["programs"]])
        self.versions: list[dict[str, str]] = []
        self.held_bytes = 0

    def add(self, records: Records) -> Finished:
        stored = records._replace(design=self.stored_places[records.design])
        content = to_parquet(stored, self.study)
        design, replicate = stored.start
        file = self.path / f"chunk-{design:05}-{replicate:08}-{zlib.crc32(content):08x}.parquet"
        _write_atomically(file, content)
        return self._held_or_left(records, file, None)

    def read(self, done: np.ndarray, repair: bool) -> list[Finished]:
        """The chunks on disk, cut to the replicates that `done` has room for, which it then marks."""
        finished = []
        for file in sorted(self.path.glob("chunk-*.parquet")):
            if not CHUNK_NAME.fullmatch(file.name):
                continue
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
            if records.versions not in self.versions:
                self.versions.append(dict(records.versions))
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
        now = software_versions()
        for name in ("rrjax", "jax"):
            if others := sorted({each[name] for each in self.versions} - {now[name]}):
                warnings.warn(
                    f"{self.path} has results from {name} {', '.join(others)}, and the rest will come from "
                    f"{now[name]}. Each chunk records which made it.",
                    RrjaxWarning,
                    stacklevel=3,
                )

    def _held_or_left(self, records: Records, file: Path, rows: np.ndarray | None) -> Finished:
        self.held_bytes += records.nbytes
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
