"""How a simulation study scales from one core to two, and what storing its results costs."""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
import time

from benchmarks.harness import Table, main, require_agreement, run_python
from rrjax.core.threads import cpu_cores
from rrjax.study import paper_study, simulate
from rrjax.study.engine.store.folder import Folder

ALL_CORES = True
REPLICATES = {"ridge": 48, "full": 1024}  # for each of the paper's 12 designs
ROUNDS = 3


def timed_study(method: str, stored: bool = False) -> tuple[float, float]:
    """The seconds to a finished table, and the sum of its values."""
    with tempfile.TemporaryDirectory(dir=".") as folder:  # the system's own may be in memory
        start = time.perf_counter()
        result = simulate(
            paper_study().designs,
            [method],
            REPLICATES[method],
            store=folder if stored else None,
            progress=False,
        )
        total = float(result.table()["value"].sum())
        return time.perf_counter() - start, total


def warm_rate() -> dict[str, float]:
    simulate(paper_study().designs[0], ["ridge"], 2, progress=False)
    seconds, totals = zip(*(timed_study("ridge") for _ in range(ROUNDS)), strict=True)
    return {"rate": 12 * REPLICATES["ridge"] / statistics.median(seconds), "total": totals[0]}


def cores() -> Table:
    counts = [count for count in (1, 2) if count <= cpu_cores()]
    runs = [json.loads(run_python("-m", __spec__.name, "rate", cores=count).output) for count in counts]
    require_agreement("one core and two", abs(runs[-1]["total"] - runs[0]["total"]), 0)
    return Table(
        "A study on one core and on two",
        f"`ridge` on the paper's grid, {12 * REPLICATES['ridge']} fits, warm, from call to table: the "
        f"median of {ROUNDS} runs. The tables are identical.",
        [
            {"cores": count, "fits a second": run["rate"], "speed-up": run["rate"] / runs[0]["rate"]}
            for count, run in zip(counts, runs, strict=True)
        ],
    )


def storing() -> Table:
    rows, add, writing = [], Folder.add, []

    def timed_add(folder, records):
        start = time.thread_time()
        kept = add(folder, records)
        writing.append(time.thread_time() - start)
        return kept

    Folder.add = timed_add
    for method in REPLICATES:
        simulate(paper_study().designs[0], [method], 2, progress=False)
        writing.clear()
        start = time.process_time()
        pairs = [(timed_study(method), timed_study(method, stored=True)) for _ in range(ROUNDS)]
        stored_cpu_seconds = (time.process_time() - start) / 2
        require_agreement("stored and unstored", max(abs(a[1] - b[1]) for a, b in pairs), 0)
        plain, stored = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
        rows.append(
            {
                "method": method,
                "fits": 12 * REPLICATES[method],
                "seconds": plain,
                "seconds, stored": stored,
                "cost, %": 100 * (stored / plain - 1),
                "CPU spent writing, %": 100 * sum(writing) / stored_cpu_seconds,
            }
        )
    return Table(
        "The cost of `store=`",
        f"The paper's grid on all cores, warm, stored and not in turn: medians of {ROUNDS}. Every chunk "
        "is synced to disk. `full` is the worst case, since its fits are the quickest. The last column is "
        "timed directly, and is free of the noise between runs.",
        rows,
    )


def run() -> list[Table]:
    return [cores(), storing()]


if __name__ == "__main__":
    if sys.argv[1:] == ["rate"]:
        print(json.dumps(warm_rate()))
    else:
        main(run)
