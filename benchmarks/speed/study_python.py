"""What a study adds to a method in ordinary Python, and how a slow one scales from one core to two."""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass

import jax
import numpy as np

import rrjax
from benchmarks.harness import Table, main, require_agreement, run_python, timed
from rrjax.core.threads import cpu_cores
from rrjax.study import simulate

ALL_CORES = True
TRIVIAL_FITS, SLOW_FITS = 10_000, 400
MATCHED = rrjax.LinearDesign([0.3], sets=100)


@dataclass(frozen=True)
class Normal:
    def __call__(self, key):
        return jax.random.normal(key, (30,)), 0.0


def normal(rng):
    return rng.normal(size=30), 0.0


def trivial(rng, data):
    return {"estimate": 0.0}


@rrjax.in_python
def slow(rng, x):
    """A bootstrap in a plain loop, which holds Python's lock throughout."""
    values = x.tolist()
    medians = [
        statistics.median(values[at] for at in row) for row in rng.integers(30, size=(15_000, 30)).tolist()
    ]
    return {"estimate": np.median(x), "se": np.std(medians)}


def study(design, method, fits, stored=False):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        result = simulate(design, [method], fits, store=folder if stored else None, progress=False)
        return float(result.table()["value"].sum())


def overheads() -> list[dict[str, object]]:
    cases = {
        "30 numbers, drawn in JAX": (Normal(), rrjax.in_python(trivial)),
        "30 numbers, drawn in Python": (rrjax.in_python(normal), rrjax.in_python(trivial)),
        "`LinearDesign`'s arrays, 100 pairs": (MATCHED, rrjax.in_python(trivial)),
        "the same as a frame": (MATCHED, rrjax.in_python(trivial, frame=True)),
    }
    rows = []
    for name, case in cases.items():
        timing = timed(lambda case=case: study(*case, TRIVIAL_FITS, stored=True))
        milliseconds = 1000 * timing.seconds / TRIVIAL_FITS
        rows.append({"data": name, "ms a fit": milliseconds})
    return rows


def slow_study() -> dict[str, float]:
    """As a script meets it: the workers have to start."""
    start = time.perf_counter()
    total = simulate(rrjax.in_python(normal), [slow], SLOW_FITS, progress=False).table()["value"].sum()
    return {"seconds": time.perf_counter() - start, "total": float(total)}


def on_cores(job: str, cores: int):
    return json.loads(run_python("-m", __spec__.name, job, cores=cores).output)


def run() -> list[Table]:
    counts = [count for count in (1, 2) if count <= cpu_cores()]
    rounds = [[on_cores("slow", count) for count in counts] for _ in range(3)]
    require_agreement("one core and two", abs(rounds[0][-1]["total"] - rounds[0][0]["total"]), 0)
    seconds = [statistics.median(each[at]["seconds"] for each in rounds) for at in range(len(counts))]
    return [
        Table(
            "The overhead of a method in Python",
            f"A method that does nothing, on one core: {TRIVIAL_FITS:,} fits from call to table, stored, "
            "warm. The time includes drawing the data.",
            on_cores("trivial", 1),
        ),
        Table(
            "A slow method in Python on one core and on two",
            f"{SLOW_FITS} bootstraps in plain Python, from call to table, the start of the workers included: "
            "the median of 3 runs. The tables are identical.",
            [
                {"cores": count, "seconds": each, "speed-up": seconds[0] / each}
                for count, each in zip(counts, seconds, strict=True)
            ],
        ),
    ]


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps({"slow": slow_study, "trivial": overheads}[sys.argv[1]]()))
    else:
        main(run)
