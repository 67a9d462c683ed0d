import os
import threading
from collections import Counter
from contextlib import ExitStack

import jax
import pytest

from rrjax.core import compiling, devices
from rrjax.core.accelerator import _block_program
from rrjax.sampling import native
from rrjax.study.engine import runner

os.environ["RRJAX_CACHE"] = "off"  # the commands would write in the home folder, and change JAX's settings


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def accelerator(monkeypatch):
    """Call it with a number of bytes, and the CPU takes the path of an accelerator with that memory."""
    with ExitStack() as stack:
        stack.callback(_block_program.cache_clear)

        def switch(memory=2**36):
            monkeypatch.setattr(compiling, "_PROGRAMS", compiling._Programs())
            stack.enter_context(devices.pretend_accelerator(memory))

        yield switch


@pytest.fixture
def rows_run(monkeypatch):
    """Collects the (design, replicate) pairs that are run."""
    rows, run_chunk = [], runner.run_chunk

    def counting(chunk):
        rows.extend(zip(chunk.design.tolist(), chunk.replicate.tolist(), strict=True))
        return run_chunk(chunk)

    monkeypatch.setattr(runner, "run_chunk", counting)
    return rows


@pytest.fixture
def fits_run(monkeypatch):
    """Counts the fits that are run, by label."""
    counts, run_chunk = Counter(), runner.run_chunk

    def counting(chunk):
        with lock:
            counts.update(dict.fromkeys(chunk.labels, len(chunk.design)))
        return run_chunk(chunk)

    lock = threading.Lock()
    monkeypatch.setattr(runner, "run_chunk", counting)
    return counts


@pytest.fixture
def loopback_cluster():
    """Starts a Dask cluster of worker processes that listens on loopback alone, and returns its client."""
    distributed = pytest.importorskip("distributed")
    with ExitStack() as stack:
        # Dask waits this long for a killed worker's result before it makes it again.
        stack.enter_context(
            pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "10s"})
        )

        def start(workers):
            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",  # of the scheduler's health page; there is no dashboard
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
            )
            return stack.enter_context(distributed.Client(stack.enter_context(cluster), set_as_default=False))

        yield start


@pytest.fixture(params=["native loop", "JAX"])
def loop(request, monkeypatch):
    """Runs a test with the native loop and without it, and gives the name of the one in use."""
    if request.param == "JAX":
        monkeypatch.setattr(native, "build", lambda: None)
        monkeypatch.setattr(compiling, "_PROGRAMS", compiling._Programs())
    elif native.build() is None:
        pytest.skip("the native loop is not built")
    return request.param
