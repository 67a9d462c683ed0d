"""What a user's function takes from its module: by name, by importing, and through the text of a formula."""

from __future__ import annotations

import dis
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

QUOTED = "<names in text>"  # the file name of the functions that `quoted_names` makes
# In a formula or a pandas query: what is called, what has an attribute taken, and what is given as a value.
USED_IN_TEXT = re.compile(r"(?<![\w.])([^\W\d]\w*)[.(]|[=<>@]\s*([^\W\d]\w*)")


def is_library(module: str) -> bool:
    """Whether a module comes with Python, rrjax or an installed package, and so is not the user's own."""
    if module == "__main__":
        return False
    if module.partition(".")[0] in {"rrjax", *sys.stdlib_module_names}:
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(_file(module).parts)


def globals_used(code: CodeType, namespace: dict[str, object]) -> Iterator[object]:
    """The values of the code's global names, and the modules that it imports."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield namespace.get(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                yield (module := import_module(instruction.argval))
                # A worker imports the files as they are now, though this process has an older copy.
                yield from (_digest([_file(name)]) for name in sorted(_own_modules(module, set())))
        elif isinstance(instruction.argval, CodeType):
            yield from globals_used(instruction.argval, namespace)


def quoted_names(function: FunctionType, values: Iterable[object]) -> list[FunctionType]:
    """A function that refers to the globals which only formulas name, as `"y ~ np.log(x)"` does, if any do.

    Formulas may be in the function's code or among `values`. Pickling the result brings those globals along.
    """
    texts = [each for each in (*_constants(function.__code__), *values) if isinstance(each, str)]
    formulas = [text for text in texts if text is not function.__doc__ and ("~" in text or "@" in text)]
    found = {head or value for text in formulas for head, value in USED_IN_TEXT.findall(text)}
    if not (names := sorted(found & function.__globals__.keys())):
        return []
    return [eval(compile(f"lambda: [{', '.join(names)}]", QUOTED, "eval"), function.__globals__)]


def package_digest(package: str) -> str:
    """Stands for all the Python files of an installed package."""
    file = _file(package)
    return _digest(sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file])


def _constants(code: CodeType) -> Iterator[object]:
    for constant in code.co_consts:
        yield from _constants(constant) if isinstance(constant, CodeType) else [constant]


def _own_modules(module: ModuleType, found: set[str]) -> set[str]:
    """The user's module, and those of theirs from which it took anything."""
    if module.__name__ not in found | {"__main__"} and not is_library(module.__name__):
        found.add(module.__name__)
        for value in list(vars(module).values()):
            home = sys.modules.get(value.__module__) if isinstance(value, FunctionType | type) else value
            if isinstance(home, ModuleType):
                _own_modules(home, found)
    return found


def _file(module: str) -> Path:
    return Path(getattr(sys.modules.get(module), "__file__", None) or "")


def _digest(files: list[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).hexdigest()[:8]
