"""The folder of `rrjax study`'s results. The command replaces only files that are as it wrote them."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from rrjax.core.files import write_atomically
from rrjax.errors import StoreError

STORE = "fits"
RECORD = ".rrjax-wrote"  # a line for each file that the command wrote: its checksum and its name
ALWAYS_WRITTEN = ("table.csv", "summary.csv", "failures.csv")
WAY_OUT = "The fits are safe; put that right and run the study again."


def check_replaceable(folder: Path, names: Iterable[str]) -> list[str]:
    """Refuse to go on if any of these files is somebody else's. Returns the record's lines for the others."""
    try:
        record = (
            (folder / RECORD).read_text(errors="replace").splitlines() if (folder / RECORD).exists() else []
        )
        present = {name: _line_of(folder / name) for name in names if os.path.lexists(folder / name)}
    except OSError as error:
        raise StoreError(f"Cannot read {error.filename}: {error.strerror}. Choose another --out.") from error
    others = [name for name, line in present.items() if line not in record]
    if others and not _is_unrecorded(folder):
        raise StoreError(
            f"{folder / others[0]} was not written by this command, or has been changed since, so it will "
            "not be overwritten. Move it, or choose another folder with --out."
        )
    return record


def write_results(folder: Path, files: Mapping[str, bytes]) -> Path | None:
    """Write these files, by name. Returns the folder to which earlier results were moved, if any were."""
    record, earlier = check_replaceable(folder, files), None
    try:
        if _is_unrecorded(folder):
            outdated = [name for name in files if os.path.lexists(folder / name)]
        else:  # those of an earlier run that this one has no new version of
            others = (file for file in folder.iterdir() if file.name not in files)
            names = {line.partition("  ")[2] for line in record}
            outdated = [file.name for file in others if file.name in names and _line_of(file) in record]
        if outdated:
            earlier = folder / Path(tempfile.mkdtemp(prefix="earlier-", dir=folder)).name
            for name in outdated:
                (folder / name).rename(earlier / name)
    except OSError as error:
        raise StoreError(f"Cannot write to {folder}: {error.strerror}. {WAY_OUT}") from error
    # The record goes first and keeps its old lines, so that a crash leaves no file of ours unlisted.
    lines = dict.fromkeys([*record, *(_line(name, content) for name, content in files.items())])
    write_atomically(folder / RECORD, "\n".join(lines).encode(), WAY_OUT)
    for name, content in files.items():
        write_atomically(folder / name, content, WAY_OUT)
    return earlier


def _is_unrecorded(folder: Path) -> bool:
    """Whether it has a study's fits and tables but no record, as after release 0.1.0 or `cp results/*`."""
    expected = [f"{STORE}/_study.json", *ALWAYS_WRITTEN]
    return not (folder / RECORD).exists() and all((folder / name).is_file() for name in expected)


def _line_of(file: Path) -> str | None:
    return _line(file.name, file.read_bytes()) if file.is_file() and not file.is_symlink() else None


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"
