"""The two compiled programs of a design: one makes data sets, and one scores their fits."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rrjax.core.devices import Devices, over_rows
from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.study.engine.design import Design, Measure, Truth
from rrjax.study.engine.identity import settings_of, signature

Numbers = dict[str, Any]
ROW_CELLS = 256  # a larger array is passed once for a launch, and not once for each replicate
KINDS = ("mean", "proportion", "root")
NEEDS_CONSTANTS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


@dataclass(frozen=True)
class Template:
    """A design without its numbers. Designs with equal templates and shapes share compiled code."""

    kind: type = field(compare=False)
    signature: str
    constants: Mapping[str, Any] = field(compare=False)

    def fill(self, *numbers: Numbers) -> Any:
        design: Any = object.__new__(self.kind)  # __post_init__ cannot check numbers that are being traced
        for fields in (self.constants, *numbers):
            for name, value in fields.items():
                object.__setattr__(design, name, value)
        return design


def split_design(design: Design, trace_numbers: bool = True) -> tuple[Template, Numbers, Numbers]:
    """A design's template, the numbers that each replicate carries, and its large arrays."""
    if not (dataclasses.is_dataclass(design) and callable(design)) or isinstance(design, type):
        raise SettingsError(
            f"{design!r} is not a design. Give an instance of a dataclass that has `__call__(self, key)`, "
            "such as ThresholdDesign(rho2=0.1)."
        )
    fields = {field.name: getattr(design, field.name) for field in dataclasses.fields(design)}
    fields = {**getattr(design, "__dict__", {}), **fields, **settings_of(design)}
    constants, own, shared = {}, {}, {}
    for name, value in fields.items():
        numeric = isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "biuf"
        if trace_numbers and (numeric or isinstance(value, float | np.floating)):
            (own if np.size(value) <= ROW_CELLS else shared)[name] = np.asarray(value)
        else:
            constants[name] = value
    return Template(type(design), signature([type(design), constants]), constants), own, shared


def replicate_keys(design_key: Any, replicate: Any) -> tuple[Array, Array]:
    """The key of a replicate's data, and the raw key that its methods' keys come from."""
    key = jax.random.fold_in(jax.random.wrap_key_data(design_key, impl="threefry2x32"), replicate)
    return jax.random.fold_in(key, 0), jax.random.key_data(jax.random.fold_in(key, 1))


@partial(jax.jit, static_argnames=("template", "devices"))
def generate(
    template: Template, shared: Numbers, own: Numbers, keys: Array, replicates: Array, devices: Devices = ()
) -> tuple[Any, Any, Array]:
    """Data, truth and the methods' key for each row."""

    def one(own: Numbers, design_key: Array, replicate: Array) -> tuple[Any, Any, Array]:
        data_key, methods_key = replicate_keys(design_key, replicate)
        made = template.fill(shared, own)(data_key)
        if not (type(made) is tuple and len(made) == 2):
            raise SettingsError(f"{template.kind.__name__}.__call__ must return a pair: (data, truth).")
        return made[0], _as_truth(made[1]), methods_key

    return over_rows(one, (own, keys, replicates), devices)


def call_compiled(design: Design, method: str, key: Array) -> Any:
    """One of a design's own functions of a key, compiled once for all designs like it."""
    return _call(method, *split_design(design), key)


@partial(jax.jit, static_argnames=("method", "template"))
def _call(method: str, template: Template, own: Numbers, shared: Numbers, key: Array) -> Any:
    return getattr(template.fill(shared, own), method)(key)


def _as_truth(truth: Any) -> Any:
    numbers = isinstance(truth, list | tuple) and all(isinstance(value, int | float) for value in truth)
    if numbers and not hasattr(truth, "_fields"):
        return jnp.asarray(truth, float)
    return truth


def as_coefficients(truth: Any) -> Truth | None:
    """The truth as coefficients, if that is what it is."""
    if isinstance(truth, Truth):
        return truth
    return Truth(truth) if hasattr(truth, "shape") else None


@partial(jax.jit, static_argnames=("template", "devices"))
def score(
    template: Template,
    shared: Numbers,
    own: Numbers,
    fits: dict[str, tuple[Array, dict[str, Array]]],
    truth: Any,
    devices: Devices = (),
) -> dict[str, dict[tuple[Measure, ...], Array]]:
    """The design's own measures of each method's fits. Their names come back as the key of one matrix."""

    def one(own: Numbers, fits: dict[str, Any], truth: Any) -> dict[str, Any]:
        design = template.fill(shared, own)

        def unless_failed(label: str, scores: Mapping[Any, Any]) -> dict[Measure, Array]:
            fitted = fits[label][0] == Status.OK
            return {
                _as_measure(name): jnp.where(fitted, _as_number(name, value), jnp.nan)
                for name, value in scores.items()
            }

        scores = {label: unless_failed(label, design.score(fit[1], truth)) for label, fit in fits.items()}
        if hasattr(design, "compare"):
            for label, extra in design.compare({label: dict(each) for label, each in scores.items()}).items():
                scores[label] |= unless_failed(label, extra)
        return {label: {tuple(each): jnp.array(list(each.values()), float)} for label, each in scores.items()}

    return over_rows(one, (own, fits, truth), devices)


def _as_measure(name: Measure | str) -> Measure:
    measure = name if isinstance(name, Measure) else Measure(name)
    if measure.kind not in KINDS:
        raise SettingsError(f"The kind of measure {measure.name!r} is {measure.kind!r}; use one of {KINDS}.")
    return measure._replace(cutoff=None if measure.cutoff is None else float(measure.cutoff))


def _as_number(name: Measure | str, value: Any) -> Array:
    if jnp.size(value) != 1:
        raise SettingsError(
            f"The score {_as_measure(name).name!r} has shape {jnp.shape(value)}. Give one number for each "
            "measure, with a group of its own for each part."
        )
    return jnp.asarray(value, float).reshape(())


def program_digest(function: Callable[..., Any], *arguments: Any) -> str:
    """A digest of what a function computes, constants included. It holds for one version of JAX."""
    program = jax.make_jaxpr(function)(*arguments)
    text = re.sub(r"0x[0-9a-f]+| at \S+:\d+", "", str(program))
    total = hashlib.sha256(text.encode())
    pending: list[Any] = [program]
    while pending:
        part = pending.pop()
        literals = [
            variable.val
            for variable in [*part.jaxpr.outvars, *(v for step in part.eqns for v in step.invars)]
            if hasattr(variable, "val")
        ]
        for constant in [*part.consts, *literals]:
            is_key = jax.dtypes.issubdtype(jnp.result_type(constant), jax.dtypes.prng_key)
            total.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
        inner = jax.tree.leaves([list(step.params.values()) for step in part.eqns])
        pending += [value for value in inner if hasattr(value, "consts") and hasattr(value, "jaxpr")]
    return total.hexdigest()[:16]
