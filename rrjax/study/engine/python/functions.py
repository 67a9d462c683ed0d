"""A plain function as a design. Its arguments after the generator are the design's settings."""

from __future__ import annotations

import dataclasses
import inspect
from functools import partial
from types import FunctionType
from typing import TypeVar

import numpy as np

from rrjax.core.user_code.marking import in_python, python_mark
from rrjax.errors import SettingsError

Given = TypeVar("Given")


def design_maker(given: Given) -> Given:
    """The dataclass for a function that is marked `in_python`. Anything else is left as it is."""
    function = given.func if isinstance(given, partial) else given
    if not (isinstance(function, FunctionType) and python_mark(given)):
        return given
    fields = [
        (name, _annotation(each), _field(each.default))
        for name, each in list(inspect.signature(given).parameters.items())[1:]  # type: ignore[arg-type]
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    members = {"_function": staticmethod(given), "__call__": _call}  # type: ignore[arg-type, var-annotated]
    kind = dataclasses.make_dataclass(function.__name__, fields, namespace=members, frozen=True, kw_only=True)
    kind.__module__ = function.__module__
    return in_python(kind)  # type: ignore[return-value]


def design_object(given: Given) -> Given:
    """A design as it was given, or the one that a function stands for with its default arguments."""
    make = design_maker(given)
    try:
        return given if make is given else make()  # type: ignore[operator]
    except TypeError as error:
        raise SettingsError(f"{error}. Give a design's arguments defaults, or values in `grid`.") from None


def _annotation(argument: inspect.Parameter) -> object:
    """Where the default is 1.0, `sigma=1` is the same design."""
    if argument.annotation is not argument.empty:
        return argument.annotation
    return float if isinstance(argument.default, float) else object


def _field(default: object) -> object:
    if default is inspect.Parameter.empty:
        return dataclasses.field()
    return dataclasses.field(default_factory=lambda: default)  # a list or an array may be a default too


def _call(design: object, rng: np.random.Generator) -> object:
    return vars(type(design))["_function"](rng, **vars(design))
