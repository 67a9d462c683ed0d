from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from rrjax import Estimates, Status, batching, simulate
from rrjax.batching import run_batch
from rrjax.core import compiling, devices
from rrjax.core.accelerator import MEMORY_SHARE, BlockProgram
from rrjax.errors import SettingsError


@dataclass(frozen=True)
class Patient:
    """Converges on numbers below `reach`, after a loop whose length depends on the data."""

    reach: int = 100
    name = "patient"

    def __call__(self, key, data):
        steps = jax.lax.while_loop(lambda step: step < data["x"][0] % 7, lambda step: step + 1, 0.0)
        status = jnp.where(data["x"][0] < self.reach, Status.OK, Status.NOT_CONVERGED)
        values = {"sum": data["x"].sum() + steps, "random": jax.random.uniform(key)}
        return Estimates(status, values, {"draws": jnp.full(self.reach // 100, data["x"][0])})

    def retry(self):
        return Patient(200) if self.reach == 100 else None


def batch_of(count):
    return jax.random.split(jax.random.key(0), count), {"x": np.arange(count)[:, None] * np.ones(2)}


def check_reruns():
    keys, data = batch_of(230)
    batch, rows = run_batch(Patient(), keys, data, keep_draws=True), np.arange(230)
    np.testing.assert_array_equal(batch.status, np.where(rows < 200, Status.OK, Status.NOT_CONVERGED))
    np.testing.assert_array_equal(batch.passes, 1 + (rows >= 100))
    np.testing.assert_array_equal(batch.values["sum"], np.where(rows < 200, 2 * rows + rows % 7, np.nan))
    assert [batch.draws[row]["draws"].tolist() for row in (99, 100)] == [[99], [100, 100]]
    assert len(set(batch.values["random"][:200])) == 200


def test_fits_that_fall_short_are_rerun_and_failures_are_blanked():
    check_reruns()


def test_any_batch_size_shares_one_compilation_and_gives_the_same_fits():
    keys, data = batch_of(90)
    whole = run_batch(Patient(), keys, data)
    programs = set(compiling._PROGRAMS.kept)
    for count, threads in [(2, 1), (33, 1), (90, 3)]:
        part = run_batch(Patient(), keys[:count], {"x": data["x"][:count]}, threads=threads)
        np.testing.assert_array_equal(part.values["random"], whole.values["random"][:count])
    assert set(compiling._PROGRAMS.kept) == programs


def test_rows_beyond_the_keys_are_padding():
    keys, data = batch_of(230)
    assert run_batch(Patient(), keys[:3], data).values["sum"].tolist() == [0, 3, 6]


def test_a_method_with_members_that_are_not_read_still_runs():
    class Sized(Patient):
        def workspace(self, data):
            return 2**40

    assert run_batch(Sized(), *batch_of(3)).values["sum"].tolist() == [0, 3, 6]


@pytest.fixture
def card(monkeypatch, accelerator):
    """Records each block that is tried, and runs out of memory on those wider than its `room`."""
    card, run_block = SimpleNamespace(room=np.inf, widths=[], needs=[]), BlockProgram._run_block

    def watched(program, width, *rest):
        card.widths.append(width)
        card.needs.append(program.bytes_at(width))
        if width > card.room:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run_block(program, width, *rest)

    monkeypatch.setattr(BlockProgram, "_run_block", watched)
    accelerator()
    return card


def test_an_accelerator_gathers_the_fits_to_rerun(card, float64):
    keys, data = batch_of(512)
    batch = run_batch(Patient(), keys[:150], jax.device_put(data))
    np.testing.assert_array_equal(batch.values["sum"], 2 * np.arange(150) + np.arange(150) % 7)
    assert card.widths == [512, 256]


def hungry(x):
    """Needs a matrix of 80 kB for a few bytes of data."""
    matrix = jnp.sin(x + jnp.arange(10_000.0)).reshape(100, 100)
    return (matrix @ matrix).max()


def test_blocks_are_sized_by_what_the_program_needs(card, accelerator):
    keys, data = batch_of(70)
    accelerator(4 * 10**6)
    batch = run_batch(lambda key, data: Estimates(Status.OK, {"x": hungry(data["x"][0])}), keys, data)
    matrices = np.sin(np.arange(70)[:, None] + np.arange(10_000.0)).reshape(70, 100, 100)
    np.testing.assert_allclose(batch.values["x"], (matrices @ matrices).max(axis=(1, 2)))
    assert all(0.45 < need / (MEMORY_SHARE * 4e6) <= 1 for need in card.needs)
    assert set(card.widths) <= {16, 32}


def test_a_designs_draws_are_sized_too(card, accelerator):
    @dataclass(frozen=True)
    class Hungry:
        def __call__(self, key):
            return hungry(jax.random.normal(key)), jnp.zeros(1)

    def itself(key, data):
        return Estimates(Status.OK, {"estimate": data[None]})

    roomy = simulate(Hungry(), [itself], 70).estimates()
    card.needs.clear()
    accelerator(4 * 10**6)
    assert_frame_equal(simulate(Hungry(), [itself], 70).estimates(), roomy, rtol=1e-10)
    assert 10**6 < max(card.needs) <= MEMORY_SHARE * 4e6


def test_blocks_are_halved_when_memory_runs_out_and_stay_so(card):
    card.room = 64
    check_reruns()
    assert card.widths == [256, 128, 64, 64, 64, 64, 256, 128, 64, 64, 64]
    card.widths.clear()
    check_reruns()
    assert set(card.widths) == {64}


def test_a_fit_that_has_no_room_alone_is_explained(card, monkeypatch):
    monkeypatch.setattr(batching, "ACCELERATOR_BLOCK_LEAST", 1)
    card.room = 0
    with pytest.raises(SettingsError, match=r"'patient' ran out of .* a single data set.*JAX_PLATFORMS=cpu"):
        run_batch(Patient(), *batch_of(3))
    assert card.widths == [4, 2, 1]


@pytest.mark.parametrize(
    ("stats", "expected"),
    [(None, devices.ASSUMED_BYTES), ({"bytes_in_use": 0}, devices.ASSUMED_BYTES), ({"bytes_limit": 5}, 5)],
)
def test_a_card_need_not_say_how_much_memory_it_has(stats, expected):
    assert devices.accelerator_bytes(SimpleNamespace(platform="gpu", memory_stats=lambda: stats)) == expected
