"""The file format of a fitted model: a NumPy .npz archive of named arrays, with a JSON header."""

from __future__ import annotations

import dataclasses
import json
import uuid
import zlib
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import jax
import numpy as np
from numpy.lib.npyio import NpzFile

from rrjax.errors import StoreError
from rrjax.factor.ridge.module import Members, PartialFactorRidge
from rrjax.factor.ridge.tuning import Surface
from rrjax.factor.ridge.uncertainty import Uncertainty

FORMAT = "rrjax partial factor regression"
VERSION = 1
NESTED = {"members": Members, "surface": Surface, "uncertainty": Uncertainty}


def write(path: str | PathLike[str], model: PartialFactorRidge, about: dict[str, Any]) -> None:
    """Replace `path` in one step, so that a failure leaves an earlier file whole."""
    header = {"format": FORMAT, "version": VERSION, **about}
    arrays = {".".join(step.name for step in place): leaf for place, leaf in jax.tree.leaves_with_path(model)}
    arrays["header"] = np.array(json.dumps(header, default=lambda value: np.asarray(value).tolist()))
    target = Path(path)
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("wb") as file:
            np.savez(file, **arrays)
        partial.replace(target)
    except OSError as error:
        raise StoreError(
            f"Cannot write {path}: {error.strerror}. Give a file in a writable folder."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()


def read(path: str | PathLike[str]) -> tuple[PartialFactorRidge, dict[str, Any]]:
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


def _build(kind: Any, archive: NpzFile, prefix: str) -> Any:
    names = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
    return kind(
        **{
            name: _build(NESTED[name], archive, f"{prefix}{name}.")
            if name in NESTED
            else archive[prefix + name]
            for name in names
        }
    )
