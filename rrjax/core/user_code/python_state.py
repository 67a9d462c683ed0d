"""A digest of a user's Python object: its code, and every value that the code can reach."""

from __future__ import annotations

import copyreg
import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import NamedTuple

import jax
import numpy as np

from rrjax.core.files import known_as
from rrjax.core.user_code.marking import MARK
from rrjax.core.user_code.namespaces import QUOTED, globals_used, is_library, package_digest, quoted_names

PLAIN = (type(None), int, float, complex, str, bytes, np.generic)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class PythonState(NamedTuple):
    """What a walk from an object through its attributes, globals and closures found.

    Attributes:
        digest: Equal for equal code and values, in any process under one version of Python.
        generators: The random generators that it met. Their states are no part of the digest.
        names: The global and attribute names in the user's code.
        classes: The user's own classes.
        modules: The names of the modules that its code comes from, the user's and the libraries'.
        marked: Those of them that define code which is marked `in_python`.
        quoted: Functions that refer to the globals which the code names only in formulas.
    """

    digest: str
    generators: list[object]
    names: set[str]
    classes: list[type]
    modules: set[str]
    marked: set[str]
    quoted: list[FunctionType]

    def libraries(self) -> dict[str, str]:
        """The versions of the installed packages that the code calls."""
        packages = {module.partition(".")[0] for module in self.modules if is_library(module)}
        packages -= {"rrjax", *sys.stdlib_module_names}
        versions = {name: str(getattr(sys.modules.get(name), "__version__", "")) for name in packages}
        # Users install their own methods again and again under one version.
        for name in packages & {module.partition(".")[0] for module in self.marked}:
            versions[name] += f"+{package_digest(name)}"
        return versions


def python_state(root: object) -> PythonState:
    """Walk from `root`. Functions and classes of installed libraries are known by their names alone."""
    total, pending = hashlib.sha256(), [root]
    met: list[object] = []  # holds on to each object, so that its id is not used again
    places: dict[int, int] = {}
    while pending:
        item = pending.pop()
        if isinstance(item, PLAIN):
            total.update(f"{item!r},".encode())
        elif id(item) in places:
            total.update(f"@{places[id(item)]},".encode())
        else:
            if not isinstance(item, tuple):  # Python shares equal tuples in some runs and not in others
                places[id(item)] = len(met)
                met.append(item)
            parts = _parts(item)
            total.update(f"{type(item).__name__}({len(parts)}),".encode())
            pending += parts
    generators = [item for item in met if type(item) in GENERATORS]
    names = {name for item in met if isinstance(item, CodeType) for name in item.co_names}
    classes = [item for item in met if isinstance(item, type) and not is_library(item.__module__)]
    modules = {item.__name__ for item in met if isinstance(item, ModuleType)}
    defined = [item for item in met if isinstance(item, type | FunctionType) and item.__module__]
    modules |= {item.__module__ for item in defined}
    marked = {item.__module__ for item in defined if MARK in vars(item)}
    quoted = [item for item in met if isinstance(item, FunctionType) and item.__code__.co_filename == QUOTED]
    return PythonState(total.hexdigest()[:16], generators, names, classes, modules, marked, quoted)


def _parts(item: object) -> list[object]:
    """The values that make up `item`."""
    match item:
        case list() | tuple():
            return [type(item), *item]
        case dict() | MappingProxyType():
            return list(item.items())
        case set() | frozenset():
            return sorted(item, key=repr)
        case np.random.Generator() | np.random.RandomState() | random.Random() | jax.core.Tracer():
            return []
        case jax.Array() if jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key):
            return [jax.random.key_data(item)]
        case np.ndarray() if item.dtype.hasobject:
            return [item.tolist()]
        case np.ndarray() | jax.Array():
            content = np.ravel(np.asarray(item)).view("uint8")
            return [str(item.dtype), item.shape, hashlib.sha256(content.data).digest()]
        case PurePath():
            return [known_as(item)]
        case CodeType():
            return [item.co_code, item.co_consts, item.co_names]
        case FunctionType():
            return _parts_of_function(item)
        case MethodType():
            return [item.__func__, item.__self__]
        case property():
            return [item.fget]
        case ModuleType():
            return [item.__name__] if is_library(item.__name__) else _members(item)
        case type():
            return [item.__name__] if is_library(item.__module__) else [item.__bases__, *_members(item)]
    # Whatever would be pickled of any other object. jit, cache and staticmethod keep a function inside.
    with suppress(Exception):
        return [item.__wrapped__]  # type: ignore[attr-defined]
    with suppress(Exception):
        reduce = copyreg.dispatch_table.get(type(item), lambda each: each.__reduce_ex__(4))
        return [list(part) if isinstance(part, Iterator) else part for part in reduce(item)]
    return [type(item), getattr(item, "__dict__", None)]


def _members(owner: type | ModuleType) -> list[object]:
    """Leaves out Python's own bookkeeping, such as `__doc__` and `__file__`."""
    return [
        (name, value)
        for name, value in vars(owner).items()
        if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
    ]


def _parts_of_function(function: FunctionType) -> list[object]:
    closure = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            closure.append(cell.cell_contents)
    if is_library(function.__globals__.get("__name__", "__main__")):
        return [function.__module__, function.__qualname__, closure]
    used, defaults = list(globals_used(function.__code__, function.__globals__)), function.__defaults__
    used += quoted_names(function, [*used, *closure, *(defaults or ())])
    return [function.__code__, defaults, function.__kwdefaults__, vars(function), closure, used]
