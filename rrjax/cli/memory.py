"""`rrjax memory`: compile a study's programs as for a GPU, and say how they would fit on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from rrjax.cli.study import NAMED, chosen_methods, read_plan
from rrjax.errors import SettingsError

if TYPE_CHECKING:
    from rrjax.core.accelerator import BlockProgram
    from rrjax.study.engine.design import Plan

CARDS = (24, 80)  # in GB
JAX_SHARE = 0.75  # of a card, by default


def memory(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[STUDY]",
            help=f"A TOML file, or one of: {', '.join(NAMED)}. By default, every built-in method.",
        ),
    ] = None,
    methods: Annotated[
        str | None, typer.Option(help="Other methods than the study's own, with commas between.")
    ] = None,
    cards: Annotated[
        list[float] | None,
        typer.Option("--card", min=0.001, metavar="GB", help="A card's memory. By default 24, and 80."),
    ] = None,
) -> None:
    """Check that methods fit in a GPU's memory. It compiles them and fits nothing, so it needs no GPU."""
    import jax

    from rrjax.core.accelerator import MAX_WIDTH
    from rrjax.core.devices import ASSUMED_BYTES, local_devices, on_cpu, pretend_accelerator

    if methods and not name:
        raise SettingsError("--methods needs a study, as in `rrjax memory matched --methods ridge`.")
    plans = [read_plan(name, {})] if name else _every_method()
    if methods:
        plans = [dataclasses.replace(plan, methods=chosen_methods(methods, plan.methods)) for plan in plans]
    sizes = cards or CARDS
    caveat = " Its figures are only a guide to a GPU's." if on_cpu() else ""
    kind = local_devices()[0].device_kind
    typer.echo(f"Data sets in a block, and their memory, by the compiler for {kind}.{caveat}")
    typer.echo(" " * 44 + "".join(f"{f'{size:g} GB card':>24}" for size in sizes))
    too_large = False
    with jax.enable_x64(True), pretend_accelerator(ASSUMED_BYTES) if on_cpu() else nullcontext():
        for label, program in (each for plan in plans for each in _programs(plan)):
            cells = []
            for usable in (int(JAX_SHARE * size * 1e9) for size in sizes):
                needed = program.bytes_at(width := program.widest(MAX_WIDTH, usable))
                too_large |= needed > usable
                cells.append(f"{'no room' if needed > usable else f'{width:,}'} {needed / 1e9:8.2f} GB")
            typer.echo(f"{label:44}" + "".join(f"{cell:>24}" for cell in cells))
    raise typer.Exit(int(too_large))


def _every_method() -> list[Plan]:
    """On the designs of the two papers."""
    from rrjax.factor.joint.method import BayesianPartialFactorMethod
    from rrjax.matched.methods.registry import NAMES
    from rrjax.study.engine.design import Plan
    from rrjax.study.regression import FactorRegressionDesign
    from rrjax.study.regression_methods import METHODS
    from rrjax.study.threshold import ThresholdDesign

    return [
        Plan([ThresholdDesign()], NAMES),
        Plan([FactorRegressionDesign()], [*METHODS, BayesianPartialFactorMethod()]),
    ]


def _programs(plan: Plan) -> Iterator[tuple[str, BlockProgram]]:
    """Each design's draws, and each attempt of each method, under a label."""
    import numpy as np

    from rrjax.batching import Job, fit_block
    from rrjax.core.accelerator import BlockProgram
    from rrjax.core.devices import local_devices
    from rrjax.core.method import Method
    from rrjax.core.user_code.tracing import as_it_is_now
    from rrjax.study.engine.planning import TRACED_RETRIES, plan_study
    from rrjax.study.engine.programs import generate
    from rrjax.study.simulation import labelled, resolve

    chosen, device, number = labelled(plan.designs[0], plan.methods), local_devices()[:1], np.uint32(0)
    methods = [{label: resolve(design, each) for label, each in chosen.items()} for design in plan.designs]
    for family in plan_study(plan.designs, methods, plan.replicates, plan.seed, stored=False)[1]:
        own, key, _ = next(iter(family.designs.values()))
        if family.draw:
            yield (
                family.name,
                BlockProgram.of(generate, family.draw, family.shared, (own, key, number), device),
            )
        for label, first in family.methods.items():
            method: Method | None = first
            for attempt in range(1 + TRACED_RETRIES):
                if method is None:
                    break
                job = Job(as_it_is_now(method, family.data_shapes))
                title = f"  {label}, attempt {attempt + 1}" if attempt else f"  {label}"
                yield title, BlockProgram.of(fit_block, job, number, (key, family.data_shapes), device)
                method = job.method.retry()
