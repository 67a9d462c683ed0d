"""What a chunk is made of, and how its fits become records."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from rrjax.batching import Batch
from rrjax.core.method import Method
from rrjax.core.status import Status
from rrjax.core.text import listed
from rrjax.core.user_code.tracing import Program
from rrjax.errors import SettingsError
from rrjax.study.engine.design import DesignLike, Measure, Truth
from rrjax.study.engine.programs import Numbers, as_coefficients
from rrjax.study.engine.python.parcel import Parcel
from rrjax.study.engine.records import IN_UNITS, KEPT_VALUES, Fits, Records, software_versions
from rrjax.study.engine.scoring import Scored

HARMLESS_VALUES = ("intercept",)  # conventional, and no misspelling of a value that a study keeps


class Member(NamedTuple):
    """One design of a family: its own numbers, its key, and the design as it was given."""

    own: Numbers
    key: np.ndarray
    given: DesignLike | None


class Family(NamedTuple):
    """Designs that can share a launch, and what they have in common. A design in Python is alone in its own.

    Attributes:
        name: The name of their class.
        draw: Makes a data set, unless the design is in Python.
        shared: Their large arrays.
        methods: The methods in JAX.
        scores: The program that scores each of those, if the design is in JAX and has measures of its own.
        own_measures: What each of those programs gives, if the design is a user's.
        parcel: The code in Python, if there is any.
        method_keys: A key for every method, in JAX or in Python.
        data_shapes: The shapes of one data set, if a method in JAX gets it.
        row_bytes: The size of one data set.
        truth_shape: The shape of the true coefficients, or of the terms if the truth is something else.
        designs: The designs, by their places in the study.
    """

    name: str
    draw: Program | None
    shared: Numbers
    methods: dict[str, Method]
    scores: dict[str, Program]
    own_measures: dict[str, tuple[Measure, ...]]
    parcel: Parcel | None
    method_keys: dict[str, np.ndarray]
    data_shapes: PyTree
    row_bytes: int
    truth_shape: tuple[int, ...]
    designs: dict[int, Member]

    @property
    def n_terms(self) -> int:
        return int(np.prod(self.truth_shape))

    def needs_python(self, label: str) -> bool:
        return self.draw is None or label not in self.methods


class Chunk(NamedTuple):
    """Replicates of some of a family's designs, for methods that are either all in JAX or all in Python.

    One that runs any Python has one design. That code goes to `workers`, or else runs where the chunk does.
    """

    family: Family
    design: np.ndarray
    replicate: np.ndarray
    labels: tuple[str, ...]
    size: int  # of a full chunk, to which an accelerator pads this one
    workers: Executor | None = None

    def trimmed(self) -> Chunk:
        """Without the parts of the family that it has no use for, since it may cross a network."""
        family, in_python = self.family, self.family.needs_python(self.labels[0])
        members = {place: family.designs[place] for place in np.unique(self.design).tolist()}
        if not (in_python and family.draw):
            members = {place: member._replace(given=None) for place, member in members.items()}
        return self._replace(
            family=family._replace(designs=members, parcel=family.parcel if in_python else None)
        )


def check_values(label: str, values: Collection[str], read: Collection[str], has_measures: bool) -> None:
    """Refuse a value that nothing reads, if it may be meant for one that the measures need."""
    missing = [name for name in KEPT_VALUES if name not in values]
    complete = not set(missing) & set(IN_UNITS)
    for name in values:
        unread = name not in (*KEPT_VALUES, *HARMLESS_VALUES, *read)
        if unread and (
            not complete or difflib.get_close_matches(name.lower(), set(missing) - {"p_value"}, cutoff=0.5)
        ):
            raise SettingsError(
                f"The method {label!r} returned {name!r}, which no measure reads. The standard measures need "
                f"an 'estimate', and may have {listed(KEPT_VALUES[1:])}. Rename it, leave it out, or read it "
                "in a `score` of the design's own."
            )
    if ("lower" in missing) != ("upper" in missing):
        raise SettingsError(f"The method {label!r} must return both 'lower' and 'upper', or neither.")
    if {"estimate", "p_value"} <= set(missing) and not has_measures:
        raise SettingsError(
            f"The method {label!r} returned {sorted(values)}, but the standard measures need an 'estimate' "
            "or a 'p_value'. Return one, or give the design a `score` of its own."
        )


def check_orientation(label: str, shapes: Mapping[str, tuple[int, ...]], wanted: tuple[int, ...]) -> None:
    """Matrices are compared entry by entry, so a transposed one would be scored against the wrong truth."""
    for name in shapes.keys() & KEPT_VALUES:
        both_matrices = all(sum(length > 1 for length in shape) > 1 for shape in (shapes[name], wanted))
        if both_matrices and shapes[name] != wanted:
            raise SettingsError(
                f"The method {label!r} returned {name!r} in the shape {shapes[name]}, not {wanted}."
            )


def fail_unless_finite(batch: Batch) -> Batch:
    """A user's method may call anything OK. An estimate that is not finite, or a lone NaN p, is a failure."""
    if (main := batch.values.get("estimate", batch.values.get("p_value"))) is not None:
        finite = np.isfinite(main.reshape(len(main), -1)).all(axis=1)
        batch.status[~finite & (batch.status == Status.OK)] = Status.NUMERICAL_FAILURE
    return batch


def as_records(
    chunk: Chunk,
    truth: PyTree,
    batches: dict[str, Batch],
    scores: dict[str, Scored],
    in_own_units: Collection[str] = (),
) -> Records:
    """`truth` has a row for each data set. Estimates go to its units, unless they are `in_own_units`."""
    count = len(chunk.design)
    coefficients, divisor = np.empty((count, 0)), np.ones((count, 1))
    if (found := as_coefficients(truth)) is not None:
        coefficients = np.asarray(found.coefficients, float).reshape(count, -1)
        divisor = np.asarray(found.divisor, float).reshape(count, -1) if isinstance(truth, Truth) else divisor
    fits = {}
    for label in chunk.labels:
        batch, values = batches[label], _term_values(chunk.family, label, batches[label])
        if label not in in_own_units:
            values |= {name: values[name] / divisor for name in IN_UNITS if name in values}
        [(measures, matrix)] = scores.get(label, {(): np.empty((count, 0))}).items()
        status, passes = batch.status.astype("int8"), batch.passes.astype("int8")
        fits[label] = Fits(status, passes, values, measures, np.asarray(matrix)[:count])
    return Records(chunk.design, chunk.replicate, coefficients, fits, software_versions())


def _term_values(family: Family, label: str, batch: Batch) -> dict[str, np.ndarray]:
    if not family.n_terms:
        return {}
    failed = (batch.status != Status.OK)[:, None]
    values = {
        name: np.where(failed, np.nan, batch.values[name].reshape(len(failed), -1).astype(float))
        for name in KEPT_VALUES
        if name in batch.values
    }
    # One p-value for a whole model is about no term. A design's `score` may still read it.
    if "estimate" in values and "p_value" in values and values["p_value"].shape[1] != family.n_terms:
        del values["p_value"]
    for name, value in values.items():
        if value.shape[1] != family.n_terms:
            raise SettingsError(
                f"The method {label!r} returned {value.shape[1]} values of {name!r}, but "
                f"{family.name} has {family.n_terms} terms."
            )
    return values
