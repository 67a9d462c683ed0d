"""Writing a file so that a crash leaves the old one or the new one, and never half of either."""

from __future__ import annotations

import os
import uuid
from contextlib import suppress
from pathlib import Path, PurePath

from rrjax.errors import StoreError


def write_atomically(path: Path, content: bytes, way_out: str = "Put that right and try again.") -> None:
    """Raises a `StoreError` that ends with `way_out` if the file cannot be written."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror or error}. {way_out}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


class WrittenPath(type(Path())):  # type: ignore[misc]
    """A path from a study's file. It opens from that file's folder, but is known by the text that it had."""

    written: str

    @classmethod
    def of(cls, folder: Path, text: str) -> WrittenPath:
        path = cls(folder.absolute() / Path(text).expanduser())
        path.written = Path(text).as_posix()
        return path

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self),), vars(self)


def known_as(path: PurePath) -> str:
    """What stands for a path among a design's settings."""
    return getattr(path, "written", path.as_posix())
