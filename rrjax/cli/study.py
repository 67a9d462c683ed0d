"""`rrjax study`: run a simulation study, and write its tables and figures."""

from __future__ import annotations

import dataclasses
import pkgutil
import re
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rrjax.cli.study_folder import ALWAYS_WRITTEN, STORE, check_replaceable
from rrjax.errors import SettingsError

if TYPE_CHECKING:
    from rrjax.study.engine.design import Methods, Plan

RESULTS = Path("results")
MATCHED = "matched"
# Each name's plan, and the function that lays its results out as its paper does.
NAMED: dict[str, tuple[str, str | None]] = {
    MATCHED: ("rrjax.study.threshold:paper_study", None),
    "table1": ("rrjax.study.regression:table1", "rrjax.study.regression:table1_layout"),
    "example2": ("rrjax.study.regression_example:example2", "rrjax.study.regression_example:example2_layout"),
}
VARIANTS = "Variants of the matched study"


def study(
    name: Annotated[
        str, typer.Argument(metavar="STUDY", help=f"A TOML file, or one of: {', '.join(NAMED)}.")
    ] = MATCHED,
    replicates: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Data sets for each design. The matched study has 100."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="By default the study's own, or 0.")
    ] = None,
    until_mcse: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MEASURE=SIZE", help="Add data sets until this measure's Monte Carlo error is so small."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "--output",
            "-o",
            help="The folder for results. By default results, or a folder in it for any other study.",
        ),
    ] = None,
    methods: Annotated[
        str | None, typer.Option(help="Other methods than the study's own, with commas between.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask scheduler at this address.")
    ] = None,
    correlated: Annotated[
        bool | None,
        typer.Option(
            "--correlated/--independent", help="How the true exposures are related.", rich_help_panel=VARIANTS
        ),
    ] = None,
    wrong_themes: Annotated[
        bool,
        typer.Option(
            "--wrong-themes",
            help="Analyse with one theme of all the exposures. As in the paper, they are then correlated.",
            rich_help_panel=VARIANTS,
        ),
    ] = False,
    noise: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Exposures with no effect. The paper has 10, and tries 40 and 50.",
            rich_help_panel=VARIANTS,
        ),
    ] = None,
) -> None:
    """Run a simulation study, by default the reduced-rank paper's. Run it again to resume or extend it."""
    from rrjax.cli.study_report import report
    from rrjax.study.simulation import simulate

    switches = {
        "correlated": wrong_themes if correlated is None else correlated,
        "wrong_themes": wrong_themes,
    }
    variants: dict[str, int] = {option: True for option, chosen in switches.items() if chosen}
    if noise is not None:
        variants["noise"] = noise
    own = read_plan(name, variants)
    plan = dataclasses.replace(
        own,
        methods=own.methods if methods is None else chosen_methods(methods, own.methods),
        replicates=own.replicates if replicates is None else replicates,
        seed=own.seed if seed is None else seed,
        until_mcse=dict(map(_target, until_mcse)) if until_mcse else own.until_mcse,
    )
    folder = out.expanduser() if out else _default_folder(name, variants, own, plan)
    check_replaceable(folder, ALWAYS_WRITTEN)
    try:
        with _executor(scheduler, [] if name in NAMED else _modules_beside(Path(name))) as executor:
            result = simulate(
                plan.designs,
                plan.methods,
                plan.replicates,
                plan.seed,
                until_mcse=plan.until_mcse,
                max_replicates=plan.max_replicates,
                store=folder / STORE,
                executor=executor,
                progress=True,
            )
    except KeyboardInterrupt:
        typer.echo(f"Stopped. Finished chunks are in {folder / STORE}; the same command resumes.", err=True)
        raise typer.Exit(130) from None
    layout = NAMED[name][1] if name in NAMED and methods is None else None
    report(result, plan, folder, pkgutil.resolve_name(layout) if layout else None)


def read_plan(name: str, variants: dict[str, int]) -> Plan:
    from rrjax.cli.study_file import read_study

    if variants and name != MATCHED:
        raise SettingsError(f"--{next(iter(variants)).replace('_', '-')} is only for the study {MATCHED!r}.")
    if name in NAMED:
        return pkgutil.resolve_name(NAMED[name][0])(**variants)
    if not Path(name).is_file():
        raise SettingsError(f"{name!r} is neither a file nor one of the studies: {', '.join(NAMED)}.")
    return read_study(Path(name))


def chosen_methods(option: str, own: Methods) -> Methods:
    """`--methods` may pick among the labels of a study's file."""
    names = option.replace(",", " ").split()
    return {name: own.get(name, name) for name in names} if isinstance(own, Mapping) else names


def _target(option: str) -> tuple[str, float]:
    measure, _, size = option.rpartition("=")
    try:
        return measure.strip(), float(size)
    except ValueError:
        raise SettingsError(
            f"--until-mcse takes a measure and a size, as in bias=0.005, not {option!r}."
        ) from None


def _default_folder(name: str, variants: dict[str, int], own: Plan, plan: Plan) -> Path:
    """Each variant has a folder of its own, so that one's tables do not replace another's."""
    parts = [] if name == MATCHED else [Path(name).stem]
    parts += [option if value is True else f"{option}{value}" for option, value in variants.items()]
    if plan.methods is not own.methods:
        parts += map(str, plan.methods)
    if plan.seed != own.seed:
        parts.append(f"seed{plan.seed}")
    subfolder = re.sub(r"[^\w.-]", "_", "-".join(parts))
    return RESULTS / (f"{subfolder}-study" if subfolder == STORE else subfolder)


def _modules_beside(study_file: Path) -> list[str]:
    """The user's own modules that a study's file has loaded."""
    files = [
        vars(module).get("__file__")
        for name, module in sys.modules.copy().items()
        if name.isidentifier() and name[0] != "_" and module
    ]
    folder = study_file.absolute().parent
    return [file for file in files if file and file.endswith(".py") and Path(file).parent == folder]


@contextmanager
def _executor(address: str | None, modules: list[str]) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    from rrjax.study.engine.executors import explaining_lost_workers

    try:
        from distributed import Client
    except ImportError:
        raise SettingsError("--scheduler needs Dask: pip install 'rrjax[dask]'.") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. Start one with `dask scheduler`, and "
            "give the address that it prints."
        ) from None
    with explaining_lost_workers(), client:
        for module in modules:
            client.upload_file(module)  # workers share no disk with this machine
        if not client.nthreads():
            typer.echo(f"Waiting for a worker to join {address}.", err=True)
        yield client.get_executor()
