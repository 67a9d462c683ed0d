"""Trying a design out with its methods, and making the family that runs them."""

from __future__ import annotations

import sys

import jax
import numpy as np
from jaxtyping import PyTree

from rrjax.core.method import Method, MethodLike
from rrjax.core.seeds import key_data
from rrjax.core.threads import cpu_cores
from rrjax.core.user_code.marking import python_mark
from rrjax.core.user_code.namespaces import is_library
from rrjax.core.user_code.python_state import python_state
from rrjax.core.user_code.tracing import Program, Trace, TracedMethod, abstract_key, as_it_is_now
from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.chunks.chunk import Family, check_orientation, check_values
from rrjax.study.engine.chunks.mixed import as_arrays, as_truth
from rrjax.study.engine.design import DesignLike, as_design, given_terms, has_own
from rrjax.study.engine.identity import describe
from rrjax.study.engine.programs import Parts
from rrjax.study.engine.python import fitting, workers
from rrjax.study.engine.python.parcel import Code, Opened, Parcel, global_generators
from rrjax.study.engine.scoring import MissingValueError

Labelled = dict[str, MethodLike]

MAX_DATA_SET_BYTES = 2**29


def jax_family(design: DesignLike, parts: Parts, draw: Program, labelled: Labelled) -> Family:
    """Raises one of NEEDS_CONSTANTS if the design's measures need the values of numbers that are traced."""
    data, truth = programs.traced_once.eval_shape(draw, (parts.shared, parts.own, abstract_key()))
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((data, truth)))
    for label, method in labelled.items():
        if python_mark(method) == "frame" and not has_own(design, "frame"):
            raise fitting.no_frame(label, type(design).__name__)
    family = _family(design, labelled, _parcel(None, labelled), data, truth, row_bytes)
    traces = {}
    for label, method in family.methods.items() if has_own(design, "score") else ():
        if parts.built_in:
            family.scores[label] = parts.program(parts.template.score)
        else:
            traces[label] = traced = _trace_score(parts, label, method, data, truth)
            family.scores[label], [family.own_measures[label]] = traced.program, traced.result
    for label, method in family.methods.items():
        used = traces[label].used[-2][1] if label in traces else {}
        _check_method(design, family, label, method, set(filter(used.get, used)))
    if traces.keys() == labelled.keys() and has_own(design, "compare"):
        # A mistake in `compare` should not wait until every fit is made.
        own = family.own_measures
        ok = np.zeros(1, "int8")
        programs.score_on_host(
            design, "compare", {at: (ok, {own[at]: np.ones((1, len(own[at])))}) for at in own}
        )
    return family._replace(draw=draw, shared=parts.shared)


def python_family(design: DesignLike, key: np.ndarray, labelled: Labelled) -> tuple[Family, str]:
    """The family, and a digest of its first data set. That is drawn by a worker, so nothing here changes."""
    parcel, in_jax = _parcel(design, labelled), not all(map(python_mark, labelled.values()))
    assert parcel is not None
    with workers.local_workers(cpu_cores()) as pool:
        sample = workers.call(fitting.sample, parcel, (key, in_jax), pool)
    arrays = as_arrays(sample.data, type(design).__name__) if in_jax else None
    data = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arrays)
    family = _family(design, labelled, parcel, data, as_truth(sample.truth), sample.size)
    for label, method in family.methods.items():
        read = method.values if isinstance(method, TracedMethod) and has_own(design, "score") else ()
        _check_method(design, family, label, method, set(read))
    return family, sample.digest


def _family(
    design: DesignLike, labelled: Labelled, parcel: Parcel | None, data: PyTree, truth: PyTree, row_bytes: int
) -> Family:
    name = type(design).__name__
    if row_bytes > MAX_DATA_SET_BYTES:
        raise SettingsError(
            f"One data set of {name} takes {row_bytes / 2**30:.2f} GiB, and the limit is "
            f"{MAX_DATA_SET_BYTES / 2**30:g}. Make it smaller."
        )
    methods = {label: as_it_is_now(each, data) for label, each in labelled.items() if not python_mark(each)}
    keys = {label: key_data("method", describe(method)) for label, method in labelled.items()}
    return Family(
        name,
        None,
        {},
        methods,
        {},
        {},
        parcel,
        keys,
        data,
        max(row_bytes, 1),
        _truth_shape(design, truth),
        {},
    )


def _parcel(design: DesignLike | None, labelled: Labelled) -> Parcel | None:
    code = Code(design, {label: method for label, method in labelled.items() if python_mark(method)})
    if design is None and not code.methods:
        return None
    state = python_state([*code])
    files = {
        name: getattr(sys.modules.get(name), "__file__", None) or "" for name in state.modules - {"__main__"}
    }
    own = [name for name, file in files.items() if file.endswith(".py") and not is_library(name)]
    unseeded = [each for each in state.generators if each not in global_generators()]
    return Parcel(Opened(code, unseeded, state.classes, state.quoted), own)


def _trace_score(parts: Parts, label: str, method: Method, data: PyTree, truth: PyTree) -> Trace:
    if isinstance(method, TracedMethod):
        values = method.values
    else:
        values = jax.eval_shape(lambda key, data: method(key, data).values, abstract_key(), data)
    try:
        return parts.trace(parts.template.score, (jax.ShapeDtypeStruct((), "int32"), values), truth)
    except MissingValueError as error:
        raise error.naming(label) from error.__cause__


def _check_method(design: DesignLike, family: Family, label: str, method: Method, read: set[str]) -> None:
    if family.n_terms and isinstance(method, TracedMethod):
        check_values(label, method.values, read, as_design(design).has_measures)
        check_orientation(
            label, {name: each.shape for name, each in method.values.items()}, family.truth_shape
        )


def _truth_shape(design: DesignLike, truth: PyTree) -> tuple[int, ...]:
    name = type(design).__name__
    if (found := programs.as_coefficients(truth)) is None:
        if not as_design(design).has_measures:
            raise SettingsError(
                f"Nothing scores {name}: return an array of true coefficients as its truth, or give it a "
                "`score(values, truth)`."
            )
        return (len(given_terms(design)),)
    count, divisors = (sum(map(np.size, jax.tree.leaves(part))) for part in found)
    if divisors not in (1, count):
        raise SettingsError(f"{name} has {count} coefficients and {divisors} divisors. Give one for each.")
    return getattr(found.coefficients, "shape", (count,))
