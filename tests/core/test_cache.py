import os
import stat
import subprocess
import sys

import pytest

import rrjax
from rrjax.errors import StoreError

SCRIPT = """
import jax, rrjax
from rrjax.core.cache import use_default_cache
use_default_cache()
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
data = rrjax.MatchedData.from_arrays([1, 0, 3, 1, 0, 2], [1, 0] * 3, [1, 1, 2, 2, 3, 3])
print(rrjax.fit(data, "full").summary().estimate.item(), sum(hits), jax.config.jax_compilation_cache_max_size)
"""


@pytest.mark.thorough
def test_a_second_run_finds_its_program_in_a_private_bounded_folder(tmp_path):
    settings = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT], env=settings | {"RRJAX_CACHE": str(tmp_path)}
        ).split()
        for _ in range(2)
    )
    assert (first[1], second[1]) == (b"0", b"1")
    assert first[0] == second[0]
    assert 0 < int(second[2]) <= 10**9
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in tmp_path.iterdir()] == [0o700]


def test_a_folder_that_others_can_write_to_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    rrjax.use_compilation_cache(tmp_path).chmod(0o777)
    with pytest.raises(StoreError, match="Others can write"):
        rrjax.use_compilation_cache(tmp_path)
