"""What makes a design or a method the same one: its settings, as JSON, and the keys that come from them."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import json
import math
import uuid
import weakref
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from rrjax.core.seeds import digest
from rrjax.errors import SettingsError

LISTED_CELLS = 400  # a larger array is described by its shape and a digest
_CODE_TOKENS: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def settings_of(item: Any) -> dict[str, Any]:
    """The fields that the user gave a dataclass, or the attributes of any other object."""
    if dataclasses.is_dataclass(item):
        fields = [field for field in dataclasses.fields(item) if field.init or field.metadata.get("setting")]
        if type(item).__module__.startswith("rrjax."):  # a hidden field at its default is no setting
            fields = [field for field in fields if field.repr or getattr(item, field.name) != field.default]
        return {field.name: _as_annotated(field, getattr(item, field.name)) for field in fields}
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    return dict(getattr(item, "__dict__", {}))


def _as_annotated(field: dataclasses.Field[Any], value: Any) -> Any:
    """`psi=2` and `psi=2.0` are one design."""
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return float(value) if whole and takes_float(field) else value


def takes_float(field: dataclasses.Field[Any]) -> bool:
    annotation = "float" if field.type is float else str(field.type)
    choices = annotation.replace("typing.Optional[", "").rstrip("]").replace(" ", "").split("|")
    return "float" in choices and "int" not in choices


def describe(item: Any, name_code: Callable[[Any], str] = lambda code: code.__name__) -> Any:
    """An object's type and settings as JSON values, equal for equal objects in any process."""
    inner = partial(describe, name_code=name_code)
    if isinstance(item, Enum):
        return item.name
    if item is None or isinstance(item, bool | int | str):
        return item
    if isinstance(item, float):
        return float(item) + 0.0 if math.isfinite(item) else str(item)
    if isinstance(item, Mapping):
        return {str(name): inner(value) for name, value in item.items()}
    if isinstance(item, list | tuple | range) and not hasattr(item, "_asdict"):
        return [inner(value) for value in item]
    if isinstance(item, set | frozenset):
        return sorted(map(inner, item), key=json.dumps)
    if isinstance(item, partial):
        return inner([item.func, item.args, item.keywords])
    if inspect.ismethod(item):
        return inner([item.__func__, item.__self__])
    if callable(item) and hasattr(item, "__name__"):
        return {"function": name_code(item)}
    if hasattr(item, "columns") and hasattr(item, "index"):
        return inner({"index": list(item.index), "columns": list(item.columns), "values": item.to_numpy()})
    if hasattr(item, "__array__"):
        array = np.asarray(item)
        if array.size <= LISTED_CELLS or array.dtype.kind not in "biuf":
            return inner(array.tolist())
        return {"shape": list(array.shape), "sha256": array_digest(array)}
    if not (dataclasses.is_dataclass(item) or hasattr(item, "__dict__") or hasattr(item, "_asdict")):
        raise SettingsError(
            f"A study cannot record {item!r}. Use numbers, text, arrays, functions or dataclasses."
        )
    return {"type": name_code(type(item)), "settings": inner(settings_of(item))}


def signature(item: Any) -> str:
    """Like a digest of `describe`, but a function or class that is redefined gets a new signature."""

    def token(code: Any) -> str:
        try:
            return _CODE_TOKENS.setdefault(code, uuid.uuid4().hex)
        except TypeError:  # a built-in, which is never redefined
            return repr(code)

    return digest(describe(item, token))


def is_built_in(item: Any) -> bool:
    """Whether an object, and all the code in its settings, comes with rrjax."""
    ours = type(item).__module__.startswith("rrjax.")
    return ours and all(is_built_in(value) for value in settings_of(item).values() if callable(value))


def array_digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array, "<f8").tobytes()).hexdigest()
