"""Users' code is known by what it computes now, and never by its name or its address.

JAX keeps compiled code for as long as a function is the same object, though a global, a helper or an array
that the function reads may have changed. So a user's code is traced afresh at every call, and compiled code
is kept under a digest of the trace.
"""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import FunctionType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import PRNGKeyArray, PyTree

from rrjax.core.method import Estimates, Method, MethodLike, as_method, name_of
from rrjax.core.user_code.marking import python_mark
from rrjax.core.user_code.namespaces import is_library
from rrjax.core.user_code.outside_draws import GeneratorStates, always_draws
from rrjax.core.user_code.python_state import PythonState, python_state
from rrjax.core.user_code.tracer_errors import explaining_tracer_errors
from rrjax.errors import SettingsError

# JAX also keeps the traces of a user's own `jit` helpers and loop bodies. Its caches follow this value.
_PYTHON_STATE = jax.make_user_context()
_REPEATABLE: set[str] = set()  # the digests of the programs that have been seen to trace the same twice


@dataclass(frozen=True)
class Program:
    """A function as a static argument. Programs that have the same digest share their compiled code."""

    function: Callable[..., PyTree] = field(compare=False)
    digest: str
    python_state: str | None = field(default=None, compare=False)

    def __call__(self, *arguments: PyTree) -> PyTree:
        with _PYTHON_STATE(self.python_state):
            return self.function(*arguments)


class Trace(NamedTuple):
    """What tracing a user's function showed.

    Attributes:
        program: The function, with a digest of all that it computes. That holds for one version of JAX.
        result: The shapes of its result.
        used: The arguments, with a flag in place of each array: whether the result depends on it.
        state: What the user's Python code refers to.
    """

    program: Program
    result: PyTree
    used: PyTree
    state: PythonState


def trace(function: Callable[..., PyTree], arguments: PyTree, source: object, owner: str) -> Trace:
    """Trace `function`, which runs the user's code in `source`, on arguments of these shapes.

    Raises:
        SettingsError: If the code draws random numbers outside JAX. The message opens with `owner`.
    """
    state = python_state(source)

    def read(occasion: str = "") -> tuple[ClosedJaxpr, PyTree, str]:
        with jax.enable_x64(True), _PYTHON_STATE(state.digest + occasion):
            traced, result = jax.make_jaxpr(partial(function), return_shape=True)(*arguments)
        return traced, result, _hashed(f"{jax.tree.structure((arguments, result))} {_digest(traced, {})}")

    before = GeneratorStates.now(state.generators)
    traced, result, digest = read()
    between = GeneratorStates.now(state.generators)
    if between != before or digest not in _REPEATABLE:
        *_, second_digest = read(" again")
        after = GeneratorStates.now(state.generators)
        if second_digest != digest or always_draws(partial(read, " watched"), (before, between, after)):
            raise SettingsError(
                f"{owner} draws random numbers from NumPy or Python, or in some other way differs each time "
                "that it is read. It is read once and compiled, so every data set would get the same "
                "numbers. Draw them from its key, as in jax.random.normal(key, shape), or in a study mark it "
                "with @rrjax.in_python."
            )
        _REPEATABLE.add(digest)
    used = jax.tree.unflatten(jax.tree.structure(arguments), _used_inputs(traced.jaxpr))
    return Trace(Program(function, digest, state.digest), result, used, state)


def abstract_key() -> jax.ShapeDtypeStruct:
    """The shape of a key, to trace with."""
    return jax.ShapeDtypeStruct((), jax.random.key_dtype("threefry2x32"))


def is_built_in(item: object) -> bool:
    """Whether an object, and all the code among its settings, comes with rrjax or BlackJAX."""
    if isinstance(item, list | tuple | Mapping):
        return all(map(is_built_in, item.values() if isinstance(item, Mapping) else item))
    if not (callable(item) or dataclasses.is_dataclass(item)):
        return is_library(type(item).__module__)  # a user's prior may be an object of any class
    home = item.__module__ if isinstance(item, FunctionType | type) else type(item).__module__
    fields = dataclasses.fields(item) if dataclasses.is_dataclass(type(item)) else ()  # type: ignore[arg-type]
    return home.startswith(("rrjax.", "blackjax.")) and is_built_in([getattr(item, f.name) for f in fields])


@dataclass(frozen=True)
class TracedMethod(Method):
    """A user's method as it stood when it was traced, for data of one shape.

    Attributes:
        method: The user's method.
        data: The shapes of one data set.
        values: The shapes of the method's values.
        program: Runs the method. It alone says which compiled code serves.
    """

    method: Method = field(compare=False)
    data: PyTree = field(compare=False)
    values: dict[str, jax.ShapeDtypeStruct] = field(compare=False)
    program: Program
    left_to_draws: tuple[str, ...]  # type: ignore[misc]

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", name_of(self.method))
        object.__setattr__(self, "sequential", self.method.sequential)

    def __call__(self, key: PRNGKeyArray, data: PyTree) -> Estimates:
        return self.program(key, data)

    def retry(self) -> Method | None:
        return self._stronger

    @cached_property
    def _stronger(self) -> Method | None:
        if (given := self.method.retry()) is None:
            return None
        stronger = as_it_is_now(given, self.data)
        theirs = stronger.values if isinstance(stronger, TracedMethod) else self.values
        for name, value in self.values.items():
            if name not in theirs or theirs[name].shape != value.shape:
                raise SettingsError(
                    f"The retry of the method {self.name!r} returned no {name!r} of shape {value.shape}. It "
                    "must return the same values as the method."
                )
        return stronger


def as_it_is_now(given: MethodLike, data: PyTree) -> Method:
    """The door for any method that is about to be compiled for data of these shapes. A user's is traced.

    Raises:
        SettingsError: If the method cannot be traced or fit such data, draws random numbers outside JAX, or
            does not return `Estimates` with one `Status`.
    """
    if isinstance(given, TracedMethod):
        return given
    method = as_method(given)
    if python_mark(given) or python_mark(getattr(method, "given", None)):
        raise SettingsError(
            f"The method {name_of(method)!r} is marked in_python, so only `simulate` runs it."
        )
    method.check(data)
    if is_built_in(method):
        return method
    owner = f"The method {name_of(method)!r}"
    with explaining_tracer_errors(owner):
        traced = trace(partial(checked_fit, method), (abstract_key(), data), given, owner)
    return TracedMethod(method, data, traced.result.values, traced.program, tuple(method.left_to_draws))


def checked_fit(method: Method, key: PRNGKeyArray, data: PyTree) -> Estimates:
    """Fit one data set, and refuse a result that is not `Estimates` with one `Status`."""
    fitted, owner = method(key, data), f"The method {name_of(method)!r}"
    if not (isinstance(fitted, Estimates) and isinstance(fitted.values, Mapping)):
        raise SettingsError(
            f"{owner} returned a {type(fitted).__name__}. It must return "
            'rrjax.Estimates(status, {"estimate": ..., ...}), unless it is marked with @rrjax.in_python.'
        )
    status = fitted.status if isinstance(fitted.status, jax.Array) else np.asarray(fitted.status)
    if status.dtype.kind not in "iu" or status.size != 1:
        raise SettingsError(
            f"{owner} returned a status of type {status.dtype} and shape {status.shape}. It must be one "
            "rrjax.Status, as in jnp.where(converged, Status.OK, Status.NOT_CONVERGED)."
        )
    values = {name: jnp.asarray(value) for name, value in fitted.values.items()}
    return Estimates(jnp.asarray(status, "int32").reshape(()), values, dict(fitted.draws))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _digest(part: object, known: dict[int, str]) -> str:
    """Stands for a traced program, or a parameter of one of its steps. `known` has those met so far."""
    if isinstance(part, list | tuple):
        return str([_digest(each, known) for each in part])
    if isinstance(part, np.ndarray | jax.Array):
        return python_state(part).digest
    if not isinstance(part, ClosedJaxpr | Jaxpr):
        return re.sub(r"0x[0-9a-f]+| at \S+:\d+", "", repr(part))
    if id(part) not in known:
        jaxpr, constants = (part.jaxpr, part.consts) if isinstance(part, ClosedJaxpr) else (part, [])
        places: dict[object, int] = {}

        def named(variables: list) -> list[str]:
            return [
                f"{each.aval} {np.asarray(each.val).tobytes().hex()}"
                if isinstance(each, Literal)
                else f"{each.aval} {places.setdefault(each, len(places))}"
                for each in variables
            ]

        values = [each if isinstance(each, jax.Array) else np.asarray(each) for each in constants]
        lines = [_digest(values, known), named([*jaxpr.constvars, *jaxpr.invars])]
        for step in jaxpr.eqns:
            settings = {
                # A callback runs Python at every fit, and the trace does not look inside it.
                name: python_state(value).digest if name == "callback" else _digest(value, known)
                for name, value in step.params.items()
            }
            lines += [step.primitive.name, str(settings), named(step.invars), named(step.outvars)]
        known[id(part)] = _hashed(str([*lines, named(jaxpr.outvars)]))
    return known[id(part)]


def _used_inputs(jaxpr: Jaxpr) -> list[bool]:
    needed = set(map(id, jaxpr.outvars))
    for step in reversed(jaxpr.eqns):
        if not needed.isdisjoint(map(id, step.outvars)):
            needed.update(map(id, step.invars))
    return [id(each) in needed for each in jaxpr.invars]
