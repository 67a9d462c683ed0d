"""A chunk whose design, or whose methods, are in ordinary Python."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from numbers import Real

import jax
import numpy as np
import pandas as pd
from jaxtyping import PyTree

from rrjax import batching
from rrjax.batching import Batch
from rrjax.core.status import Status
from rrjax.core.user_code.marking import python_mark
from rrjax.errors import SettingsError
from rrjax.study.engine import programs
from rrjax.study.engine.chunks.chunk import (
    Chunk,
    as_records,
    check_orientation,
    check_values,
    fail_unless_finite,
)
from rrjax.study.engine.chunks.launch import Launch, having_the_devices
from rrjax.study.engine.design import DesignLike, Measure, Truth, as_design, given_terms, has_own
from rrjax.study.engine.framed import FramedDesign, drawing_program
from rrjax.study.engine.python import fitting, workers
from rrjax.study.engine.python.data_sets import Separate, Stacked
from rrjax.study.engine.python.fitting import Done, Job
from rrjax.study.engine.records import KEPT_VALUES, Records
from rrjax.study.engine.scoring import MissingValueError, Scored, score_fit


def run_mixed(chunk: Chunk) -> Records:
    """Only the user's Python goes to the worker processes. All that is compiled stays in this one."""
    family = chunk.family
    assert family.parcel is not None
    code, member = family.parcel.open().contents, family.designs[chunk.design[0]]
    design = code.design or member.given
    assert design is not None
    in_python = {label: family.method_keys[label] for label in chunk.labels if label not in family.methods}
    framed = [label for label in in_python if python_mark(code.methods[label]) == "frame"]
    job = Job(member.key, chunk.replicate, in_python, given_terms(design))
    if family.draw:
        with having_the_devices():
            job, truth = _with_data(job, chunk, design, len(framed))
    done = workers.call(fitting.run_job, family.parcel, job, chunk.workers)
    if not family.draw:
        truth = _stacked_truth(done.truths, family.truth_shape, family.name)
    if in_python:
        batches = {label: _checked(chunk, design, label, done.fits[label]) for label in in_python}
    else:
        with having_the_devices():
            batches = _fit_in_jax(chunk, done)
    scores = {}
    for label, batch in batches.items():
        if has_own(design, "score") and (batch.status == Status.OK).any():
            try:
                scores[label] = (
                    programs.score_on_host(design, "score", (batch.status, batch.values), truth)
                    if family.draw
                    else _score_in_python(design, batch, done.truths)
                )
            except MissingValueError as error:
                raise error.naming(label) from error.__cause__
    records = as_records(chunk, truth, batches, scores, framed)
    for label, fitted in done.fits.items():
        records.fits[label] = records.fits[label]._replace(messages=fitted.messages)
    return records


def as_arrays(data: object, name: str) -> PyTree:
    """A data set that was drawn in Python, for a method in JAX. A frame becomes a dict of its columns."""

    def convert(part: object) -> PyTree:
        if isinstance(part, pd.DataFrame):
            return {str(column): convert(values) for column, values in part.items()}
        if (array := np.asarray(part)).dtype.kind not in "biufc":
            raise SettingsError(
                f"The data of {name} hold {part!r:.40}, and a method in JAX takes only numbers. Return "
                "arrays, and give the design a `frame(rng)` for the methods in Python that need more."
            )
        return array

    return jax.tree.map(convert, data)


def as_truth(truth: object) -> Truth | None:
    """A truth that was drawn in Python as coefficients, if that is what it is."""
    if isinstance(truth, Truth):
        return Truth(np.asarray(truth.coefficients, float), np.asarray(truth.divisor, float))
    listed = isinstance(truth, list | tuple) and all(isinstance(each, Real) for each in truth)
    if (listed and type(truth) in (list, tuple)) or isinstance(
        truth, Real | np.ndarray | jax.Array | pd.Series
    ):
        return Truth(np.asarray(truth, float))
    return None


def _with_data(job: Job, chunk: Chunk, design: DesignLike, framed: int) -> tuple[Job, PyTree]:
    """Draw a JAX design's data sets for its methods in Python, of which `framed` take frames."""
    rows, parts = slice(len(chunk.design)), programs.split_design(design)
    at_once = design if framed and parts.built_in and isinstance(design, FramedDesign) else None
    if framed < len(job.methods) or not at_once:
        data, truth, base_keys = Launch(chunk).generate()
        if framed < len(job.methods):
            job = job._replace(data=Stacked(programs.take_rows(jax.device_get(data), rows)))
    if at_once:
        family = chunk.family._replace(draw=drawing_program(parts))
        drawn, truth, base_keys = Launch(chunk._replace(family=family)).generate()
        job = job._replace(frames=at_once._frames(programs.take_rows(jax.device_get(drawn), rows)))
    elif framed:
        keys = (programs.data_key(job.design_key, np.uint32(replicate)) for replicate in chunk.replicate)
        job = job._replace(frames=Separate([*map(as_design(design).frame, keys)]))
    return job._replace(base_keys=base_keys), truth


def _stacked_truth(truths: list[object], shape: tuple[int, ...], name: str) -> Truth | None:
    found = [each for each in map(as_truth, truths) if each is not None]
    if not found:
        return None
    if len(found) < len(truths) or any(np.size(each.coefficients) != np.prod(shape) for each in found):
        raise SettingsError(f"The truth of {name} must have the same shape in every data set: {shape}.")
    coefficients, divisors = (np.empty((len(found), int(np.prod(shape)))) for _ in range(2))
    for row, each in enumerate(found):
        coefficients[row], divisors[row] = np.ravel(each.coefficients), np.ravel(each.divisor)
    return Truth(coefficients, divisors)


def _checked(chunk: Chunk, design: DesignLike, label: str, fitted: fitting.Fitted) -> Batch:
    """What planning checks of a method in JAX, which is known of one in Python only once it has run."""
    status, values, _ = fitted
    for name in values.keys() & set(KEPT_VALUES):
        if values[name].ndim == 1 and np.isnan(values[name]).all():  # each fit gave one NaN for all the terms
            values[name] = np.full((len(status), *chunk.family.truth_shape), np.nan)
    if chunk.family.n_terms and (status == Status.OK).any():
        has_measures = as_design(design).has_measures
        check_values(label, values, values if has_measures else (), has_measures)
        check_orientation(
            label, {name: each.shape[1:] for name, each in values.items()}, chunk.family.truth_shape
        )
    return fail_unless_finite(Batch(status, values, [], np.ones(len(status), int)))


def _fit_in_jax(chunk: Chunk, done: Done) -> dict[str, Batch]:
    """Data sets from Python may differ in shape, so each shape is a batch of its own."""
    data = [as_arrays(each, chunk.family.name) for each in done.data]
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for row, each in enumerate(data):
        leaves, structure = jax.tree.flatten(each)
        alike[structure, *((leaf.shape, leaf.dtype) for leaf in leaves)].append(row)
    parts: dict[str, list[PyTree]] = defaultdict(list)
    for rows in alike.values():
        # A lone data set would be fitted by other code than its fellows, so it is doubled.
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(data[row] for row in [*rows, *rows[:1]]))
        for label in chunk.labels:
            keys = done.base_keys[rows] ^ chunk.family.method_keys[label]
            batch = batching.run_batch(chunk.family.methods[label], keys, stacked, threads=1)
            parts[label].append(batch._replace(draws=[]))
    order = np.argsort(np.concatenate(list(alike.values())))
    joined = {label: programs.take_rows(programs.join_rows(each), order) for label, each in parts.items()}
    return {label: fail_unless_finite(batch) for label, batch in joined.items()}


def _score_in_python(design: DesignLike, batch: Batch, truths: list[object]) -> Scored:
    found = {}
    for row in np.flatnonzero(batch.status == Status.OK).tolist():
        values = {name: value[row] for name, value in batch.values.items()}
        found[row] = score_fit(design, (Status.OK, values), truths[row], np)
    return side_by_side(found, len(truths))


def side_by_side(scored: dict[int, Scored], count: int) -> Scored:
    """Some rows' scores as one matrix. Python may give one row other measures than the next."""
    places: dict[Measure, int] = {}
    for measures in dict.fromkeys(measures for each in scored.values() for measures in each):
        for measure in measures:
            places.setdefault(measure, len(places))
    matrix = np.full((count, len(places)), np.nan)
    for row, each in scored.items():
        [(measures, vector)] = each.items()
        matrix[row, [places[measure] for measure in measures]] = vector
    return {tuple(places): matrix}  # type: ignore[dict-item]
