"""`in_python`: the mark on a design or a method that is run as it is, and never traced."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial, update_wrapper
from types import FunctionType, MethodType
from typing import Literal, TypeVar, overload

from rrjax.errors import SettingsError

Code = TypeVar("Code", bound=Callable[..., object])
Takes = Literal["data", "frame"]

MARK = "_in_python"


@overload
def in_python(code: Code, /, *, frame: bool = False) -> Code: ...
@overload
def in_python(*, frame: bool = False) -> Callable[[Code], Code]: ...
def in_python(code: Code | None = None, /, *, frame: bool = False) -> Code | Callable[[Code], Code]:
    """Mark a design or a method for `simulate` as ordinary Python, which may use any library.

    It gets a NumPy `Generator` in place of a JAX key, and runs in worker processes. A method is called with
    `(rng, data)` and returns a dict of values, or `Estimates`. A design is called with `rng`, and returns
    the data and their truth.

    Args:
        code: A function, a class or an object that can be called. Leave it out to give `frame` to a
            decorator.
        frame: Whether a method gets the design's data as a pandas frame, and not as arrays. It then returns
            its estimates in the units of the frame's columns.

    Returns:
        The class itself, or a marked copy of the function or object.

    Raises:
        SettingsError: If `code` cannot be called, or cannot be marked.
    """
    if not isinstance(frame, bool):
        raise SettingsError(f"frame must be True or False, not {frame!r}.")
    if code is None:
        return partial(in_python, frame=frame)
    if not callable(code):
        raise SettingsError(f"in_python marks a function, a class or an object that is called, not {code!r}.")
    if isinstance(code, type):
        setattr(code, MARK, "frame" if frame else "data")
        return code
    marked = _copy(code)
    try:
        object.__setattr__(marked, MARK, "frame" if frame else "data")
    except AttributeError:
        raise SettingsError(f"{code!r} takes no mark. Mark its class, or a function that calls it.") from None
    return marked  # type: ignore[return-value]


def _copy(code: Callable[..., object]) -> Callable[..., object]:
    """The original stays as it was, so that it can still be used in JAX."""
    if isinstance(code, FunctionType):
        twin = FunctionType(code.__code__, code.__globals__, None, code.__defaults__, code.__closure__)
        twin.__kwdefaults__ = code.__kwdefaults__
        return update_wrapper(twin, code)
    if isinstance(code, partial):
        return partial(code.func, *code.args, **code.keywords)  # a plain copy would share its attributes
    return update_wrapper(partial(code), code) if isinstance(code, MethodType) else copy.copy(code)


def python_mark(item: object) -> Takes | None:
    """What marked code asked to be given, or None if `item` is not marked."""
    inner = item.func if isinstance(item, partial) else getattr(item, "__call__", None)  # noqa: B004
    return getattr(item, MARK, None) or getattr(inner, MARK, None)
