"""Row order, set labels, units and a constant within a set change no conclusion."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rrjax
from rrjax.matched.methods.registry import NAMES
from tests.matched.support import TERMS, bdendo, study, tiered

FRAME = bdendo().assign(ob=lambda f: f["ob"] + f["known"])  # a continuous exposure in a theme of binary ones


@pytest.mark.parametrize("method", tiered(NAMES))
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32 - 1), powers=st.lists(st.floats(-6, 6), min_size=6, max_size=6))
def test_conclusions_survive_relabelling_reordering_rescaling_and_shifting(method, seed, powers):
    rng, units = np.random.default_rng(seed), 10 ** np.array(powers)
    changed = FRAME.copy()
    changed[TERMS] = (FRAME[TERMS] + 100 * rng.normal(size=(64, 6))[FRAME["set"]]) * units
    changed["set"] = [f"s{label}" for label in rng.permutation(64)[FRAME["set"]]]
    changed = changed.iloc[rng.permutation(len(changed))]

    before, after = rrjax.fit(study(FRAME), method).summary(), rrjax.fit(study(changed), method).summary()
    # A sampler may take another path after a change in the last bit; the bootstrap draws the same sets.
    error = np.sqrt(1 / before["ess"] + 1 / after["ess"]) if "ess" in before else 1e-7
    for column, spread in [("estimate", 1), ("se", 1), ("lower", 3), ("upper", 3)]:
        assert (np.abs(after[column] * units - before[column]) < 4.5 * spread * error * before["se"]).all()
