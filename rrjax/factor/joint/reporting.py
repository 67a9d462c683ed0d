"""What a person sees of a run: a progress bar, a table of diagnostics, and why it fell short."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from rrjax.errors import ConvergenceError
from rrjax.factor.joint.chains import Posterior
from rrjax.factor.joint.precision import shortfalls
from rrjax.factor.joint.settings import JointSettings

BY_COLUMN = ("coef", "direct", "loads", "loads_on_used")


@contextmanager
def progress_bar(show: bool | None) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of (task, sweeps done, sweeps planned). By default terminals and notebooks see it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if show is None else show):
        yield lambda task, done, planned: None
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), "sweeps", console=console) as bar:
        line = bar.add_task("Compiling")

        def report(task: str, done: int, planned: int) -> None:
            (bar.update if done else bar.reset)(line, description=task, completed=done, total=planned)

        yield report


def axis_of(name: str, columns: Sequence[str], k: int) -> tuple[str, list] | None:
    """The name and the labels of a quantity's own axis, if it has one."""
    if name in BY_COLUMN:
        return "predictor", list(columns)
    if name == "factor_used":
        return "rank", list(range(1, k + 1))
    return ("count", list(range(k + 1))) if name in ("n_factors_used", "dimension") else None


def diagnostics_table(posterior: Posterior, columns: Sequence[str], k: int) -> pd.DataFrame:
    """A row for every quantity that must reach the targets."""
    tables = {}
    for name, found in posterior.diagnostics.items():
        axis = axis_of(name, columns, k)
        tables[name] = pd.DataFrame(found._asdict(), map(str, axis[1]) if axis else [""], dtype=float)
    return pd.concat(tables, names=["quantity", "element"])


def convergence_error(
    posterior: Posterior, settings: JointSettings, columns: Sequence[str], k: int
) -> ConvergenceError:
    short = {name: shortfalls(found, settings.target) for name, found in posterior.diagnostics.items()}
    name = max(short, key=lambda name: float(short[name].max()))
    index, axis = int(short[name].argmax()), axis_of(name, columns, k)
    found, draws = posterior.diagnostics[name], posterior.draws[name]
    by_chain = np.mean(draws[..., index] if axis else draws, axis=1)
    enough = int(min(posterior.shortfall, 1e3) * 2 + 1) * posterior.sweeps
    ways = [f"raise max_sweeps (about {max(enough, 2 * settings.max_sweeps):,} may do)"]
    if settings.sparse_loadings and k > 1:
        ways.append("set sparse_loadings=False, as zeros among the loadings often make separate modes")
    ways.append(f"change n_factors from {k}, as too few can make separate modes")
    label = f"{name}[{axis[1][index]!r}]" if axis else name
    return ConvergenceError(
        f"After {posterior.sweeps:,} sweeps of each chain, {label} has an effective sample size of "
        f"{found.ess[index]:.0f} and an R-hat of {found.rhat[index]:.3f}, against targets of "
        f"{settings.ess:g} and {settings.rhat:g}. "
        f"The chains put it at {', '.join(f'{mean:.3g}' for mean in by_chain)}. "
        f"Short of the targets: {', '.join(name for name in short if short[name].max() > 1)}. "
        f"You can {'; '.join(ways)}; or, for prediction alone, use PartialFactorRegressor."
    )
