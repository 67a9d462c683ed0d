"""A plain script, with no `__main__` guard, grows a study in three steps and is killed on the way."""

import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest
from pandas.testing import assert_frame_equal

from rrjax import RrjaxWarning
from rrjax.errors import StoreError
from rrjax.study import load_study, simulate
from tests.study.toys import Normal, average, wait_for_chunks

SCRIPT = """
import os, sys, time
from dataclasses import dataclass
import jax, numpy as np, rrjax

@dataclass(frozen=True)
class Normal:
    mean: float
    def __call__(self, key):
        return self.mean + jax.random.normal(key, (9,)), self.mean

def average(key, x):
    return rrjax.Estimates(0, {"estimate": x.mean(), "se": x.std(ddof=1) / 3})

def bootstrapped(summary):
    @rrjax.in_python
    def closure(rng, x):
        time.sleep(float(os.environ.get("SECONDS_A_FIT", 0)))
        if x[0] > 2:
            raise ValueError("too large")
        return {"estimate": summary(x), "se": summary(rng.choice(x, (9, 20)), axis=0).std()}
    return closure

designs = [Normal(0.0), Normal(1.0), Normal(0.5)]
methods = {"average": average, "median": bootstrapped(np.median)}
if sys.argv[1] == "start":
    rrjax.simulate(designs[:2], [average], 20, store="grown")
    os.environ["SECONDS_A_FIT"] = "0.1"
    rrjax.simulate(designs[:2], methods, 200, store="grown")
else:
    rrjax.simulate(designs[:2], methods, 200, store="grown")
    rrjax.simulate(designs, methods, 300, store="grown").table().to_parquet("grown.parquet")
    rrjax.simulate(designs, methods, 300).table().to_parquet("whole.parquet")
"""


@pytest.mark.thorough
def test_a_study_grown_in_three_steps_with_a_kill_gives_the_table_of_one_run_whole(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    folder, command = tmp_path / "grown", [sys.executable, "-W", "error", "script.py"]
    with subprocess.Popen([*command, "start"], cwd=tmp_path) as child:
        try:
            wait_for_chunks(folder, 6, lambda: child.poll() is None)
            with pytest.raises(StoreError, match="Another run is writing"):
                simulate(Normal(), [average], 3, store=folder)
            workers = psutil.Process(child.pid).children()
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    with pytest.warns(RrjaxWarning, match="of the study's 800 fits"):
        assert 0 < load_study(folder).failures().query("method == 'median'")["n_ok"].sum() < 300
    written = {file.name: file.read_bytes() for file in folder.glob("*.parquet")}

    subprocess.run([*command, "finish"], cwd=tmp_path, check=True)
    grown, whole = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("grown", "whole"))
    assert_frame_equal(grown, whole, check_exact=True)
    assert_frame_equal(load_study(folder).table(), whole, check_exact=True)
    assert whole["n_failed"].any() and len(pd.read_parquet(folder)) == 1800
    assert all((folder / name).read_bytes() == content for name, content in written.items())
    assert workers and not [each for each in workers if each.is_running() and each.status() != "zombie"]
