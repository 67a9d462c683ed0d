"""The file of a fitted model: a NumPy .npz archive of named arrays, with a JSON header and no pickle."""

from __future__ import annotations

import inspect
import io
import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeVar, cast
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from rrjax.core.files import write_atomically
from rrjax.errors import RrjaxError, StoreError

Part = TypeVar("Part")
Arrays = Mapping[str, np.ndarray]


def write(
    path: str | PathLike[str], format_name: str, version: int, header: Mapping[str, object], arrays: Arrays
) -> None:
    """Replace `path` in one step, so that a failure leaves an earlier file whole."""
    about = {"format": format_name, "version": version, **header}
    text = json.dumps(about, default=lambda value: np.asarray(value).tolist())
    content = io.BytesIO()
    np.savez(content, **{"header": np.array(text), **arrays})  # type: ignore[arg-type]
    write_atomically(Path(path), content.getvalue(), "Give a file in a writable folder.")


@contextmanager
def opened(path: str | PathLike[str], format_name: str, version: int) -> Iterator[tuple[dict, Arrays]]:
    """The header and arrays of a file up to `version`. A part that the caller misses is a `StoreError`."""
    try:
        with Path(path).open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(str(archive["header"]))
            if header["format"] != format_name:
                raise StoreError(f"{path} holds {header['format']!r}, not {format_name!r}. Check the path.")
            if header["version"] > version:
                raise StoreError(
                    f"{path} has format version {header['version']}, and this release reads up to "
                    f"{version}. Upgrade rrjax."
                )
            yield header, archive
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (BadZipFile, EOFError, LookupError, RrjaxError, TypeError, ValueError, zlib.error) as error:
        raise StoreError(
            f"{path} is damaged, or was not written by a model's `save`. Save the model again."
        ) from error


def flatten(tree: NamedTuple, prefix: str = "") -> dict[str, np.ndarray]:
    """The arrays of nested named tuples, under their fields' names: renaming a field changes the format."""
    arrays: dict[str, np.ndarray] = {}
    for name, field in tree._asdict().items():
        if isinstance(field, tuple):
            arrays |= flatten(cast("NamedTuple", field), f"{prefix}{name}.")
        elif field is not None:
            arrays[prefix + name] = np.asarray(field)
    return arrays


def build(
    kind: type[Part], arrays: Arrays, nested: Mapping[str, type] | None = None, prefix: str = ""
) -> Part:
    """Undo `flatten`. `nested` has the inner tuples' classes, by field. Absent fields take defaults."""
    fields: dict[str, object] = {}
    for name in inspect.signature(kind).parameters:
        place = prefix + name
        if place in arrays:
            fields[name] = arrays[place]
        elif nested and any(key.startswith(f"{place}.") for key in arrays):
            fields[name] = build(nested[name], arrays, nested, f"{place}.")
    return kind(**fields)
