"""The compiled programs of a design, which make data sets, score their fits and compare the scores."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from rrjax.core.compiling import compiled
from rrjax.core.devices import Devices, matmul_precision, over_rows
from rrjax.core.seeds import key_data
from rrjax.core.user_code.python_state import python_state
from rrjax.core.user_code.tracer_errors import NEEDS_CONSTANTS, explaining_tracer_errors
from rrjax.core.user_code.tracing import Program, Trace, abstract_key, is_built_in, trace
from rrjax.errors import SettingsError
from rrjax.study.engine.design import DesignLike, Truth, assign
from rrjax.study.engine.identity import describe, fields_of, file_digests, settings_of
from rrjax.study.engine.scoring import Fitted, Judged, Scored, compare_fits, score_fit

Result = TypeVar("Result")
Numbers = dict[str, np.ndarray]

ROW_CELLS = 256  # a larger array is passed once for a launch, and not once for each replicate
SCORING_WIDTH = 64
RANDOM_NAMES = {"random", "default_rng", "RandomState", "Random", "rvs"}


@dataclass(frozen=True, eq=False)
class Template:
    """A design without its numbers, which its functions take as arguments."""

    kind: type
    constants: dict[str, object]

    def fill(self, shared: Numbers, own: Numbers) -> DesignLike:
        design: DesignLike = object.__new__(self.kind)  # __post_init__ cannot check numbers that are traced
        assign(design, **self.constants, **shared, **own)
        return design

    def draw(self, shared: Numbers, own: Numbers, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        made = self.fill(shared, own)(key)
        if not (type(made) is tuple and len(made) == 2 and jax.tree.leaves(made[0])):
            raise SettingsError(
                f"{self.kind.__name__}.__call__ must return a pair: (data, truth), of arrays."
            )
        data, truth = made
        if type(truth) in (list, tuple) and all(isinstance(value, int | float) for value in truth):
            truth = jnp.asarray(truth, float)
        return data, truth

    def score(self, shared: Numbers, own: Numbers, fit: Fitted, truth: PyTree) -> Scored:
        return score_fit(self.fill(shared, own), fit, truth, jnp)

    def compare(self, shared: Numbers, own: Numbers, fits: dict[str, Judged]) -> dict[str, Scored]:
        return compare_fits(self.fill(shared, own), fits, jnp)


class Parts(NamedTuple):
    """A design taken apart. Designs that differ only in their `own` numbers share compiled code.

    Attributes:
        template: Its class and constants.
        shared: Its large arrays.
        own: The numbers that each replicate carries.
        built_in: Whether all its code comes with rrjax, and so cannot have changed.
    """

    template: Template
    shared: Numbers
    own: Numbers
    built_in: bool

    def program(self, function: Callable[..., PyTree], *arguments: PyTree) -> Program:
        """A function of the design's numbers and these arguments, as it is now."""
        if self.built_in:
            identity = [function.__name__, self.template.kind, self.template.constants]
            return Program(function, python_state(identity).digest)
        return self.trace(function, *arguments).program

    def trace(self, function: Callable[..., PyTree], *arguments: PyTree) -> Trace:
        owner = f"The design {self.template.kind.__name__}"
        return trace(function, (self.shared, self.own, *arguments), self.template, owner)

    def draw_program(self) -> Program:
        """The program that draws a data set. A user's is refused if its random numbers ignore the key."""
        if self.built_in:
            return self.program(self.template.draw)
        traced = self.trace(self.template.draw, abstract_key())
        if not traced.used[-1] and traced.state.names & RANDOM_NAMES:
            raise SettingsError(
                f"The design {self.template.kind.__name__} makes random numbers without its key, so every "
                "data set would be the same. Draw them from the key, as in jax.random.normal(key, shape), or "
                "mark the design with @rrjax.in_python."
            )
        return traced.program

    def data_digest(self, draw: Program) -> str:
        """Stands for all that decides the data sets, what `__post_init__` worked out included."""
        files = file_digests(self.template.constants)
        return python_state([draw.digest, self.shared, self.own, files]).digest


def split_design(design: DesignLike, trace_numbers: bool = True) -> Parts:
    """With `trace_numbers=False` the numbers are constants too, and each value compiles its own code."""
    fields = {field.name: getattr(design, field.name) for field in fields_of(design)}
    constants, shared, own = {}, Numbers(), Numbers()
    for name, value in {**getattr(design, "__dict__", {}), **fields, **settings_of(design)}.items():
        numeric = isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "biuf"
        if trace_numbers and (numeric or isinstance(value, float | np.floating)):
            (own if np.size(value) <= ROW_CELLS else shared)[name] = np.asarray(value)
        else:
            constants[name] = value
    return Parts(Template(type(design), constants), shared, own, is_built_in(design))


def with_either_numbers(design: DesignLike, attempt: Callable[[Parts], Result]) -> Result:
    """Try a design with its numbers traced, and then as constants if its code needs their values."""
    with explaining_tracer_errors(f"The design {type(design).__name__}"):
        with suppress(*NEEDS_CONSTANTS):
            return attempt(split_design(design))
        return attempt(split_design(design, False))


def check_repeatable(design: DesignLike) -> None:
    """Refuse a user's design that comes out differently each time that it is made from its settings."""
    made = set()
    with suppress(Exception):  # not every dataclass can be made again from its fields
        for _ in range(2):
            again = dataclasses.replace(copy.deepcopy(design))  # type: ignore[type-var]
            made.add(python_state(split_design(again, False).template.constants).digest)
    if len(made) > 1:
        raise SettingsError(
            f"The design {type(design).__name__} draws random numbers when it is made, which every data set "
            "would share and no seed would repeat. Draw them from the key in `__call__`. For values that "
            "should stay fixed, make a generator with its own seed there, or pass them as a setting."
        )


def python_data_digest(design: DesignLike) -> str:
    """A design in Python is known by its code, the values that the code can reach, and its files."""
    assign(twin := copy.copy(design), **settings_of(design))  # so that 1 for 1.0 is no change
    return python_state([twin, file_digests(design)]).digest


def design_key(design: DesignLike, seed: int) -> np.ndarray:
    return key_data("design", seed, describe(design))


def replicate_keys(design_key: PyTree, replicate: ArrayLike) -> tuple[PRNGKeyArray, Array]:
    """The key of a replicate's data, and the raw key that its methods' keys come from."""
    key = jax.random.fold_in(jax.random.wrap_key_data(design_key, impl="threefry2x32"), replicate)
    return jax.random.fold_in(key, 0), jax.random.key_data(jax.random.fold_in(key, 1))


@compiled()
def data_key(design_key: ArrayLike, replicate: ArrayLike) -> PRNGKeyArray:
    return replicate_keys(design_key, replicate)[0]


def _run(program: Program, arguments: tuple[PyTree, ...]) -> PyTree:
    with matmul_precision():
        return program(*arguments)


traced_once = jax.jit(
    _run, static_argnums=0
)  # lets planning and compiling share a trace; never compiled alone
_run_compiled = compiled("program")(_run)


@compiled("draw", "devices")
def generate(draw: Program, shared: Numbers, rows: PyTree, devices: Devices = ()) -> PyTree:
    """Data, truth and the methods' key for each row: a design's own numbers, its key, and a replicate."""

    def one(own: Numbers, design_key: Array, replicate: Array) -> PyTree:
        data_key, methods_key = replicate_keys(design_key, replicate)
        return *traced_once(draw, (shared, own, data_key)), methods_key

    return over_rows(one, rows, devices)


@compiled("score", "devices")
def score_rows(score: Program, shared: Numbers, rows: PyTree, devices: Devices = ()) -> PyTree:
    """The scores for each row: a design's own numbers, and then what is to be scored."""
    return over_rows(partial(score, shared), rows, devices)


def score_each(scores: dict[str, Program]) -> Program:
    """One program for the fits of several methods to a data set."""

    def score(shared: Numbers, own: Numbers, fits: dict[str, Fitted], truth: PyTree) -> dict[str, Scored]:
        return {label: program(shared, own, fits[label], truth) for label, program in scores.items()}

    return Program(score, str({label: program.digest for label, program in scores.items()}))


def score_on_host(design: DesignLike, member: Literal["score", "compare"], *rows: PyTree) -> PyTree:
    """`Template.score` or `compare` on rows of NumPy arrays, whose shapes were not known when planning."""
    count = len(jax.tree.leaves(rows)[0])
    blocks = np.resize(np.arange(count), (-(-count // SCORING_WIDTH), SCORING_WIDTH))

    def attempt(parts: Parts) -> PyTree:
        state = python_state([member, parts.template]).digest
        program = Program(getattr(parts.template, member), state, state)
        own = {name: np.broadcast_to(value, (count, *value.shape)) for name, value in parts.own.items()}
        made = [score_rows(program, parts.shared, take_rows((own, *rows), at)) for at in blocks]
        return take_rows(join_rows(made), slice(count))

    return with_either_numbers(design, attempt)


def take_rows(tree: PyTree, rows: np.ndarray | slice) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def join_rows(blocks: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.concatenate([np.asarray(leaf) for leaf in leaves]), *blocks)


def call_compiled(design: DesignLike, member: str, key: PRNGKeyArray) -> PyTree:
    """One of a design's own functions of a key, compiled once for all designs like it."""
    parts = split_design(design)

    def call(shared: Numbers, own: Numbers, key: PRNGKeyArray) -> PyTree:
        return getattr(parts.template.fill(shared, own), member)(key)

    call.__name__ = member
    return _run_compiled(parts.program(call, key), (parts.shared, parts.own, key))


def as_coefficients(truth: PyTree) -> Truth | None:
    """The truth as coefficients, if that is what it is."""
    if isinstance(truth, np.ndarray | jax.Array | jax.ShapeDtypeStruct):
        return Truth(truth)  # type: ignore[arg-type]
    return truth if isinstance(truth, Truth) else None
