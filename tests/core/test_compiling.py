import gc
from pathlib import Path

import numpy as np
import pytest

from rrjax.core import compiling

MAPS = Path("/proc/self/maps")


@pytest.mark.skipif(not MAPS.exists(), reason="needs Linux")
def test_compiled_programs_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(compiling, "_PROGRAMS", compiling._Programs())
    monkeypatch.setattr(compiling, "MAX_PROGRAMS", 2)
    total = compiling.compiled()(lambda x: (x * x).sum())

    def regions_after(sizes):
        assert [int(total(np.ones(size))) for size in sizes] == list(sizes)
        gc.collect()
        return MAPS.read_text().count("r-xp")

    before = regions_after(range(1, 5))
    assert regions_after(range(5, 30)) < before + 10
