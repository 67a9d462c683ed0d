"""What every benchmark module shares: timing, memory, child processes and the tables that it reports.

A module has `run() -> list[Table]` and ends with `if __name__ == "__main__": main(run)`. It is started in a
process of its own, as `python -m benchmarks.NAME`, and held to one core unless it sets `ALL_CORES = True`.
It checks that the answers agree before it reports a ratio, and leaves out a peer that is not installed.
"""

from __future__ import annotations

import importlib.util
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Table:
    """One section of the page of figures. `method` says in a few sentences what was measured, and how."""

    title: str
    method: str
    rows: Sequence[dict[str, Any]]

    def markdown(self) -> str:
        columns = list(dict.fromkeys(name for row in self.rows for name in row))
        lines = [columns, ["---"] * len(columns)]
        lines += [[_cell(row.get(name)) for name in columns] for row in self.rows]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"## {self.title}\n\n{self.method}\n\n{body}\n"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


class Timing(NamedTuple):
    result: Any
    seconds: float  # the median warm call
    compile_seconds: float  # what the first call took beyond that


def timed(call: Callable[[], Any], repeats: int = 3) -> Timing:
    """Time a call, cold and then warm. It must return only when its work is done."""
    durations = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = call()
        durations.append(time.perf_counter() - start)
    warm = statistics.median(durations[1:])
    return Timing(result, warm, max(durations[0] - warm, 0.0))


class Process(NamedTuple):
    output: str
    seconds: float
    peak_gigabytes: float


def run_python(*arguments: str, cores: int | None = None) -> Process:
    """Run Python as a whole process, as in `run_python("-c", code)`, on the first `cores` cores."""
    allowed = sorted(os.sched_getaffinity(0))
    start = time.perf_counter()
    os.sched_setaffinity(0, allowed[:cores])  # the child inherits it
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        os.sched_setaffinity(0, allowed)
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args, output)
    return Process(output, time.perf_counter() - start, _gigabytes(usage))


def from_baseline(code: str) -> str | None:
    """The same script, importing rrjax from the older checkout that RRJAX_BASELINE names, if it names one."""
    if not (checkout := os.environ.get("RRJAX_BASELINE")):
        return None
    # An editable install puts a finder ahead of the path.
    finders = (
        "sys.meta_path[:] = [each for each in sys.meta_path if 'ScikitBuild' not in type(each).__name__]"
    )
    return f"import sys; {finders}; sys.path.insert(0, {os.fspath(Path(checkout).resolve())!r})\n{code}"


def _gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * 1024 / 1e9


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def require_agreement(what: str, gap: float, tolerance: float) -> None:
    """Stop the benchmark when two programs disagree: the speed of a wrong answer means nothing."""
    if not gap <= tolerance:
        raise SystemExit(f"{what}: the answers differ by {gap:.3g}, above the tolerance of {tolerance:.3g}")


def main(run: Callable[[], Sequence[Table]]) -> None:
    for table in run():
        print(table.markdown(), flush=True)
