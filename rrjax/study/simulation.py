"""`simulate` and `load_study`, and the names and labels of a study's methods."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import MISSING
from typing import TypedDict

import jax

from rrjax.core.checks import whole_number
from rrjax.core.method import MethodLike, name_of
from rrjax.core.text import repeated
from rrjax.core.user_code.marking import python_mark
from rrjax.errors import RrjaxWarning, SettingsError
from rrjax.matched.methods import registry
from rrjax.study.engine.design import MAX_REPLICATES, DesignLike, Methods, as_design
from rrjax.study.engine.executors import check_executor
from rrjax.study.engine.identity import describe, fields_of
from rrjax.study.engine.planning import plan_study
from rrjax.study.engine.python.functions import design_object
from rrjax.study.engine.runner import open_run
from rrjax.study.engine.store.reading import open_for_reading
from rrjax.study.results.result import StudyResult
from rrjax.study.results.stopping import checked_targets, next_replicates

MAX_DATA_SETS = 10**8


class RunOptions(TypedDict, total=False):
    """The keywords of `simulate` that say how a study is run, for the functions that pass them on."""

    until_mcse: Mapping[str, float] | None
    max_replicates: int
    store: str | os.PathLike[str] | None
    executor: Executor | None
    chunk_size: int | None
    progress: bool | None


def simulate(
    designs: DesignLike | Iterable[DesignLike],
    methods: Methods,
    replicates: int = 100,
    seed: int = 0,
    *,
    until_mcse: Mapping[str, float] | None = None,
    max_replicates: int = MAX_REPLICATES,
    store: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> StudyResult:
    """Run a simulation study: fit every method to `replicates` data sets from every design.

    A data set depends only on the seed, its design's settings and its number. Failed fits are counted, never
    redrawn.

    Args:
        designs: One design or several, such as `ThresholdDesign(rho2=0.2)`.
        methods: Names, settings objects or functions of `(key, data)`; or a mapping from labels to those.
            Designs and methods that are not written in JAX are marked with `in_python`.
        replicates: Data sets for each design. With `until_mcse`, the number to start from.
        seed: A whole number.
        until_mcse: The largest Monte Carlo error to accept for some measures, as in `{"bias": 0.005}`. Each
            design gets more data sets until every row of those measures in `table()` is within it.
        max_replicates: The most data sets that `until_mcse` may give a design. Falling short is a warning.
        store: A folder that gets each chunk as it finishes. A later run, which may have other designs,
            methods and replicates, makes only the fits that are missing. Fits of code or settings that have
            changed are set aside, with a warning.
        executor: Where the chunks run, such as a Dask client's `get_executor()`. By default they use every
            local GPU, or else every core.
        chunk_size: Data sets in a chunk. By default it suits the device and its memory.
        progress: Whether to show a progress bar. By default a terminal or notebook gets one.

    Returns:
        The results, from which tables are made.

    Raises:
        SettingsError: If a method cannot fit a design's data, or either breaks the rules of its interface.
        StoreError: If `store` cannot be written, is in use, or was made with another seed.
        RrjaxError: If the executor loses its scheduler or its workers, or a worker process dies.
    """
    listed = list(designs) if isinstance(designs, Iterable) and not isinstance(designs, str) else [designs]
    listed = [design_object(design) for design in listed]
    targets, most = checked_targets(until_mcse), whole_number("max_replicates", max_replicates, 1)
    replicates, seed = whole_number("replicates", replicates, 1), whole_number("seed", seed)
    chunk_size = None if chunk_size is None else whole_number("chunk_size", chunk_size, 1)
    if not listed:
        raise SettingsError("A study needs at least one design, such as ThresholdDesign(rho2=0.1).")
    if len(listed) * replicates > MAX_DATA_SETS:
        raise SettingsError(
            f"The study has {len(listed) * replicates:,} data sets, and the limit is {MAX_DATA_SETS:,}. "
            "Lower `replicates`, or split the designs among several studies."
        )
    check_executor(executor)
    chosen = labelled(listed[0], methods)
    resolved = [{label: resolve(design, method) for label, method in chosen.items()} for design in listed]
    with jax.enable_x64(True):
        outline, families = plan_study(listed, resolved, replicates, seed, stored=store is not None)
    counts, most = outline.replicates, min(most, MAX_DATA_SETS // len(listed))
    with open_run(outline, families, store, executor, chunk_size, progress) as run:
        result = StudyResult(*run.complete(counts), listed)
        if any(map(python_mark, resolved[0].values())):
            _warn_of_methods_that_always_raise(result)
        while targets and (more := next_replicates(result.table(), targets, counts, most)) != counts:
            result = StudyResult(*run.complete(counts := more), listed)
    return result


def _warn_of_methods_that_always_raise(result: StudyResult) -> None:
    """Such a method more likely has a mistake in it than fails on all these data."""
    totals = result.failures().groupby("method", sort=False)[["n_ok", "n_failed", "raised"]].sum()
    for label in totals.index[totals["raised"] == totals["n_ok"] + totals["n_failed"]]:
        message = result.messages().groupby("method")["message"].first()[label]
        warnings.warn(
            f"The method {label!r} raised an exception on every data set, such as {message!r}. If it needs "
            "a design's data as a frame, mark it with @rrjax.in_python(frame=True).",
            RrjaxWarning,
            stacklevel=3,
        )


def load_study(folder: str | os.PathLike[str], *, revision: int | None = None) -> StudyResult:
    """Open a stored study, without running or changing anything. It warns if the study is unfinished.

    Args:
        folder: What `simulate` was given as `store`.
        revision: Opens the study as it was before some of its fits went stale. It starts at 1, and gains one
            each time that fits are set aside. By default, the latest.

    Returns:
        The results so far, of every design and method that the folder has been given.

    Raises:
        StoreError: If the folder is not a study's, cannot be read, or has no such revision.
    """
    return StudyResult(
        *open_for_reading(folder, None if revision is None else whole_number("revision", revision, 1))
    )


def resolve(design: DesignLike | None, method: str | MethodLike) -> MethodLike:
    """The object that a name or an object stands for on this design."""
    if isinstance(method, type) or not (isinstance(method, str) or callable(method)):
        raise SettingsError(
            f"{method!r} is not a method. Give a name, a settings object such as BayesRidge(), or a function "
            "of a key and a data set."
        )
    found = method if design is None else as_design(design).method(method)
    return registry.resolve(found) if isinstance(found, str) else found


def labelled(design: DesignLike, methods: Methods) -> dict[str, str | MethodLike]:
    """Each method under its label: the user's, or else its name, with its settings if the name is shared."""
    if isinstance(methods, Mapping):
        chosen = {str(label): method for label, method in methods.items()}
    else:
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        resolved = [resolve(design, method) for method in listed]
        shared = repeated(map(name_of, resolved))
        labels = [_with_settings(each) if name_of(each) in shared else name_of(each) for each in resolved]
        if twice := repeated(labels):
            raise SettingsError(
                f"Two methods are both called {twice[0]!r}. Give each once, or label them: "
                'methods={"first": ..., "second": ...}.'
            )
        chosen = dict(zip(labels, listed, strict=True))
    if not chosen:
        raise SettingsError('A study needs at least one method, as in methods=["full", "ridge"].')
    return chosen


def _with_settings(method: MethodLike) -> str:
    """Its name, and the settings that are not at their defaults."""
    changed = []
    for field in filter(lambda field: field.init, fields_of(method)):
        value = getattr(method, field.name)
        if field.default is MISSING or describe(value) != describe(field.default):
            changed.append(f"{field.name}={value}")
    return f"{name_of(method)}({', '.join(changed)})" if changed else name_of(method)
