"""The progress of any long job: a bar in a terminal or a notebook, and now and then a line in a log."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[str, int, int], None]  # hears the task's name, the work done and the work planned
Reading = tuple[str, int, int]

QUIET_SECONDS = 4.0  # a job that ends sooner shows nothing
LONGEST_GAP_SECONDS = 300.0  # between lines in a log, which come ever less often


@contextmanager
def progress_bar(
    unit: str, show: bool | None = None, poll: Callable[[], Reading] | None = None
) -> Iterator[Report]:
    """Show progress on standard error, from a thread, since the job may sit in one long compiled call.

    Args:
        unit: What the work is counted in.
        show: True to show it at once, False never, and None once the job has run for a few seconds.
        poll: Gives the latest reading, for a job that cannot report.
    """
    readings, over, start = [("Compiling", 0, 0)], threading.Event(), time.monotonic()

    def report(task: str, done: int, planned: int) -> None:
        readings[0] = (task, done, planned)

    def watch() -> None:
        if show or not over.wait(QUIET_SECONDS):
            _show(poll or (lambda: readings[0]), unit, over, start, as_bar=bool(show))

    if show is False:
        yield report
        return
    watcher = threading.Thread(target=watch, name="rrjax-progress", daemon=True)
    watcher.start()
    try:
        yield report
    finally:
        over.set()
        watcher.join()


def _show(read: Callable[[], Reading], unit: str, over: threading.Event, start: float, as_bar: bool) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not (as_bar or console.is_terminal or console.is_jupyter):
        while True:
            (task, done, planned), elapsed = read(), time.monotonic() - start
            count = f", {done:,} of {planned:,} {unit}" if planned else ""
            print(f"rrjax: {task}{count}, after {elapsed:,.0f} s", file=sys.stderr, flush=True)
            if over.wait(min(elapsed, LONGEST_GAP_SECONDS)):
                return
    columns = Progress.get_default_columns()
    with Progress(*columns, MofNCompleteColumn(), unit, console=console, speed_estimate_period=300) as bar:
        line, last = bar.add_task("", total=None), False
        while not last:
            last = over.wait(0.25)
            task, done, planned = read()
            # A new task starts the estimate of speed afresh.
            change = bar.update if task == bar.tasks[0].description and done else bar.reset
            change(line, description=task, completed=done, total=planned or None)
