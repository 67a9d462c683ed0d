"""One seed gives one table, however the study is run. These tests start real processes, on loopback."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from rrjax.errors import RrjaxError, StoreError
from rrjax.study import ThresholdDesign, load_study, simulate
from tests.study.toys import DESIGNS, METHODS, Slowed, wait_for_chunks

ROOT = Path(__file__).parents[3]
MATCHED = [ThresholdDesign(rho2=rho2) for rho2 in (0, 0.2)]
STUDIES = {
    "toy": {"designs": DESIGNS, "methods": METHODS, "replicates": 160, "chunk_size": 8},
    "matched": {"designs": MATCHED, "methods": ["full", "ridge"], "replicates": 120, "chunk_size": 4},
}
CHUNKS = 60
CHILD = """
import signal, sys
from rrjax.study import simulate
from rrjax.study.engine import runner
from tests.study.engine.test_scale import STUDIES
from tests.study.toys import slowly
signal.signal(signal.SIGINT, signal.default_int_handler)
run_chunk = runner.run_chunk
runner.run_chunk = lambda chunk: slowly(lambda: run_chunk(chunk))
runner.cpu_cores = lambda: 2
simulate(**STUDIES[sys.argv[1]], store=sys.argv[2])
"""
SHARDED = """
import sys, jax, numpy as np
from rrjax import batching
from rrjax.core import accelerator, devices
from rrjax.study import simulate
from tests.study.engine.test_scale import STUDIES
seen, fit_block = set(), batching.fit_block
def watched(*arguments):
    fitted = fit_block(*arguments)
    seen.add(len({shard.index[0].start for shard in fitted.status.addressable_shards}))
    return fitted
batching.fit_block = watched
study = STUDIES[sys.argv[1]] | {"chunk_size": None}
simulate(**study, store=sys.argv[2] + "/cpu")
from tests.test_batching import check_reruns
check_reruns()
# Data now stay on the devices, as on GPUs.
batching.fit_block, run_block = fit_block, accelerator.BlockProgram._run_block
assert seen.pop() == 3 and not seen
def watched(program, *arguments):
    if program.function is fit_block:
        seen.add(len(program.devices))
    return run_block(program, *arguments)
accelerator.BlockProgram._run_block = watched
with devices.pretend_accelerator(2**25):
    simulate(**study, store=sys.argv[2] + "/resident")
    check_reruns()
assert seen == {3}, seen
"""


@pytest.fixture(
    scope="module",
    params=[pytest.param("toy", marks=pytest.mark.thorough), pytest.param("matched", marks=pytest.mark.slow)],
)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def whole(name):
    return simulate(**STUDIES[name])


def count_chunks(folder):
    return len(list(folder.glob("chunk-*.parquet")))


def test_interrupted_killed_and_resumed(name, whole, tmp_path, rows_run):
    """python/test_killed.py kills a toy study."""
    for stop in [signal.SIGINT] if name == "toy" else [signal.SIGINT, signal.SIGKILL]:
        command = [sys.executable, "-c", CHILD, name, str(tmp_path)]
        with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as child:
            try:
                wait_for_chunks(tmp_path, count_chunks(tmp_path) + 3, lambda: child.poll() is None)
                child.send_signal(signal.SIGSTOP)
                with pytest.raises(StoreError, match="Another run is writing"):
                    simulate(**STUDIES[name], store=tmp_path)
                child.send_signal(signal.SIGCONT)
                child.send_signal(stop)
                assert child.wait(300) == -stop
            finally:
                child.kill()
    left = CHUNKS - count_chunks(tmp_path)
    resumed = simulate(**STUDIES[name], store=tmp_path)
    assert 0 < len(rows_run) == left * STUDIES[name]["chunk_size"]
    assert_frame_equal(resumed.table(), whole.table(), check_exact=True)


def test_a_dask_cluster_that_loses_a_worker(name, whole, tmp_path, loopback_cluster):
    client = loopback_cluster(2)
    victim = next(iter(client.run(os.getpid).values()))

    def kill_midway():
        wait_for_chunks(tmp_path, 5)
        os.kill(victim, signal.SIGKILL)
        return count_chunks(tmp_path)

    with ThreadPoolExecutor(1) as pool:
        done_at_kill = pool.submit(kill_midway)
        spread = simulate(**STUDIES[name], store=tmp_path, executor=Slowed(client.get_executor()))
    assert done_at_kill.result() < CHUNKS
    assert victim not in client.run(os.getpid).values()
    assert_frame_equal(spread.table(), whole.table(), check_exact=True)


def test_a_lost_scheduler_is_explained_and_the_study_resumes(name, whole, tmp_path, loopback_cluster):
    client = loopback_cluster(1)

    def stop_midway():
        wait_for_chunks(tmp_path, 3)
        client.sync(client.cluster.scheduler.close)

    with ThreadPoolExecutor(1) as pool:
        stopped = pool.submit(stop_midway)
        with pytest.raises(RrjaxError, match="lost its scheduler"):
            simulate(**STUDIES[name], store=tmp_path, executor=Slowed(client.get_executor()))
    stopped.result()
    assert_frame_equal(simulate(**STUDIES[name], store=tmp_path).table(), whole.table(), check_exact=True)


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")
def test_data_sets_of_a_third_of_a_gibibyte_fit_in_three():
    code = """
import resource, rrjax
from tests.study.toys import Normal, average
assert rrjax.simulate(Normal(size=40_000_000), [average], 3).failures()["n_ok"].sum() == 3
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    assert int(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT)) < 3 * 2**20


def test_three_devices(name, whole, tmp_path):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run(
        [sys.executable, "-c", SHARDED, name, str(tmp_path)], cwd=ROOT, env=environment, check=True
    )
    for folder in ("cpu", "resident"):
        sharded = load_study(tmp_path / folder)
        found, expected = (each.estimates().query("method != 'ridge'") for each in (sharded, whole))
        assert_frame_equal(found, expected, rtol=1e-7, atol=1e-9)
        assert (
            np.abs(sharded.table()["value"] - whole.table()["value"]) <= whole.table()["mcse"] + 1e-12
        ).all()
