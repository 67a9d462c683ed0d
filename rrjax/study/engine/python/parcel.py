"""A user's Python code, packed so that another process runs it exactly as it is now in this one.

Pickle sends a module's functions by name, and a worker would import whatever the file says, without the
globals that have been set since. So all the user's own code goes by value.
"""

from __future__ import annotations

import io
import pickle
import random
import sys
import threading
import uuid
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import cloudpickle
import numpy as np

from rrjax.errors import SettingsError

if TYPE_CHECKING:
    from rrjax.study.engine.design import DesignLike

CACHED_FUNCTION = type(cache(print))
_REGISTERING = threading.Lock()  # cloudpickle has one list of modules for the whole process


class Code(NamedTuple):
    """The design, if it is in Python, and the methods that are."""

    design: DesignLike | None
    methods: dict[str, Callable[..., object]]


class Opened(NamedTuple):
    """The code, the random generators and the user's classes that it can reach, and `PythonState.quoted`."""

    contents: Code
    generators: list[object]
    classes: list[type]
    quoted: Sequence[object]


class Parcel:
    """Opens to the very objects in the process that made it, and to copies in any other.

    Raises:
        SettingsError: If the code uses something that cannot be sent, such as an open file.
    """

    def __init__(self, opened: Opened, modules: list[str]) -> None:
        self.opened: Opened | None = opened
        self.modules, self.token = modules, uuid.uuid4().hex
        self.packed = self.pack(opened)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"opened": None}

    def open(self) -> Opened:
        return self.opened or _unpacked(self.token, self.packed)

    def pack(self, item: object) -> bytes:
        """Anything that goes to a worker."""
        with _REGISTERING:
            already = cloudpickle.list_registry_pickle_by_value()
            modules = [sys.modules[name] for name in set(self.modules) - already if name in sys.modules]
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            try:
                return _dumps(_Outward, item)
            finally:
                for module in modules:
                    cloudpickle.unregister_pickle_by_value(module)

    def pack_reply(self, item: object) -> bytes:
        """The user's classes go back by number: a copy would replace the original's methods with its own."""
        numbers = {id(kind): number for number, kind in enumerate(self.open().classes)}

        class Homeward(cloudpickle.Pickler):
            def persistent_id(self, item: object) -> int | None:
                return numbers.get(id(item))

        return _dumps(Homeward, item)

    def open_reply(self, packed: bytes) -> object:
        classes = self.open().classes

        class Arriving(pickle.Unpickler):
            def persistent_load(self, number: int) -> type:
                return classes[number]

        return Arriving(io.BytesIO(packed)).load()


class _Outward(cloudpickle.Pickler):
    def reducer_override(self, item: object) -> object:
        # A cached function would go by name, which a script's or a notebook's cannot.
        if isinstance(item, CACHED_FUNCTION):
            return _cached, (item.__wrapped__, *item.cache_parameters().values())
        # A frozen SciPy distribution holds NumPy's global generator, and must get the worker's seeded one.
        if isinstance(item, np.random.RandomState | random.Random):
            for place, generator in enumerate(global_generators()):
                if item is generator:
                    return _global_generator, (place,)
        return super().reducer_override(item)


def global_generators() -> list[object]:
    return [np.random.normal.__self__, random.random.__self__]  # type: ignore[attr-defined]


def _global_generator(place: int) -> object:
    return global_generators()[place]


def _cached(function: Callable[..., object], size: int | None, typed: Literal[True, False]) -> object:
    return lru_cache(size, typed)(function)


def _dumps(pickler: type[pickle.Pickler], item: object) -> bytes:
    try:
        pickler(file := io.BytesIO()).dump(item)
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise SettingsError(
            f"Code that is marked in_python uses or returns something that cannot be sent to another process "
            f"({error}). Open files and connections inside the function that uses them."
        ) from None
    return file.getvalue()


@lru_cache(maxsize=8)
def _unpacked(token: str, packed: bytes) -> Opened:
    """Once for each study, so that what the code caches lasts from chunk to chunk, and no longer."""
    return pickle.loads(packed)
