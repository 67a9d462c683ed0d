"""The progress bar of any long job."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[str, int, int], None]  # hears the task's name, the work done and the work planned


@contextmanager
def progress_bar(unit: str, show: bool | None = None) -> Iterator[Report]:
    """A bar on standard error. By default it shows in a terminal or a notebook, and nowhere else."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, ProgressColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if show is None else show):
        yield lambda task, done, planned: None
        return
    columns: list[ProgressColumn | str] = [
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        unit,
        TimeElapsedColumn(),
    ]
    with Progress(*columns, console=console, refresh_per_second=2, speed_estimate_period=300) as bar:
        line = bar.add_task("Compiling", total=None)

        def report(task: str, done: int, planned: int) -> None:
            # A new task starts the estimate of speed afresh.
            change = bar.update if task == bar.tasks[0].description and done else bar.reset
            change(line, description=task, completed=done, total=planned)

        yield report
