"""The file format of a fitted model: a NumPy .npz archive of named arrays, with a JSON header."""

from __future__ import annotations

import inspect
import io
import json
import zlib
from os import PathLike
from pathlib import Path
from typing import TypedDict, TypeVar
from zipfile import BadZipFile

import jax
import numpy as np
from numpy.lib.npyio import NpzFile

from rrjax.core.files import write_atomically
from rrjax.errors import StoreError
from rrjax.factor.ridge.module import PartialFactorRidge
from rrjax.factor.ridge.solver.fitting import Members
from rrjax.factor.ridge.solver.tuning import Surface
from rrjax.factor.ridge.uncertainty import Uncertainty

FORMAT = "rrjax partial factor regression"
VERSION = 1
NESTED: dict[str, type] = {"members": Members, "surface": Surface, "uncertainty": Uncertainty}

Part = TypeVar("Part")


class About(TypedDict):
    """What the header says of the estimator."""

    parameters: dict[str, object]
    columns: list[str] | None
    responses: list[str]


def write(path: str | PathLike[str], model: PartialFactorRidge, about: About) -> None:
    """Replace `path` in one step, so that a failure leaves an earlier file whole."""
    header = {"format": FORMAT, "version": VERSION, **about}
    arrays = {".".join(step.name for step in place): leaf for place, leaf in jax.tree.leaves_with_path(model)}
    arrays.pop("held_out", None)
    arrays["header"] = np.array(json.dumps(header, default=lambda value: np.asarray(value).tolist()))
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(Path(path), content.getvalue(), "Give a file in a writable folder.")


def read(path: str | PathLike[str]) -> tuple[PartialFactorRidge, About]:
    """The model, holding NumPy arrays, and the header."""
    try:
        with Path(path).open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(str(archive["header"]))
            if header["format"] != FORMAT:
                raise ValueError(header["format"])
            if header["version"] > VERSION:
                raise StoreError(
                    f"{path} has format version {header['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade rrjax."
                )
            return _build(PartialFactorRidge, archive, ""), header
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError, zlib.error) as error:
        raise StoreError(
            f"{path} is damaged, or was not written by PartialFactorRegressor.save. Save the model again."
        ) from error


def _build(kind: type[Part], archive: NpzFile, prefix: str) -> Part:
    """Arrays are stored under their fields' names, so renaming a field changes the format."""

    def field(name: str) -> object:
        return _build(NESTED[name], archive, f"{prefix}{name}.") if name in NESTED else archive[prefix + name]

    return kind(**{name: field(name) for name in inspect.get_annotations(kind) if name != "held_out"})
