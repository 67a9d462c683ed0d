"""Runs the benchmarks one at a time, each in a process of its own, and writes docs/look-up/benchmarks.md.

python -m benchmarks.run [NAME ...]

With names, only those sections of the page are rewritten. `gpu` runs when JAX finds one.
Set RRJAX_BASELINE to a checkout of an older release to time that too.
"""

import os
import platform
import re
import sys
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import run_python

PAGE = Path(__file__).parents[1] / "docs" / "look-up" / "benchmarks.md"
MODULES = [
    "sampler",
    "cold_start",
    "default_prior",
    "sampler_scaling",
    "matched_mle",
    "matched_bootstrap",
    "matched_firth",
    "matched_scale",
    "scan",
    "cox_mle",
    "cox_sampler",
    "study",
    "study_memory",
    "study_python",
    "factor",
    "joint_factor",
    "gpu",
]


@cache
def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = processor[1] if processor else platform.machine()
    build = run_python("-c", "from rrjax.sampling import native; print(native.build())").output.strip()
    return f"{name}, Python {platform.python_version()}, JAX {version('jax')}, native loop: {build}"


def section(name):
    all_cores = name == "gpu" or getattr(import_module(f"benchmarks.speed.{name}"), "ALL_CORES", False)
    cores = len(os.sched_getaffinity(0)) if all_cores else 1
    tables = run_python("-m", f"benchmarks.speed.{name}", cores=cores).output.strip()
    where = f"{cores} core{'s' * (cores > 1)} of {machine()}"
    return f"{tables}\n\n*`make bench ARGS={name}`, on {where}.*"


def rewrite(name, text):
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    page = PAGE.read_text()
    before, after = page[: page.index(start)], page[page.index(end) :]
    PAGE.write_text(f"{before}{start}\n{text}\n{after}")


def main(names):
    os.environ["RRJAX_CACHE"] = "off"  # each benchmark says when it uses a compilation cache
    if unknown := set(names) - set(MODULES):
        raise SystemExit(f"There is no benchmark {unknown.pop()!r}. Choose from: {', '.join(MODULES)}.")
    has_gpu = run_python("-c", "import jax; print(jax.default_backend())").output.strip() == "gpu"
    for name in names or [name for name in MODULES if name != "gpu" or has_gpu]:
        print(f"Running {name}", file=sys.stderr, flush=True)
        text = section(name)
        print(text, end="\n\n", flush=True)
        rewrite(name, text)


if __name__ == "__main__":
    main(sys.argv[1:])
