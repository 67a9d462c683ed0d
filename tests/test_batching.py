from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rrjax import Estimates, Status, batching
from rrjax.batching import run_batch
from rrjax.core import compiling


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


@pytest.mark.parametrize("memory", [2**36, 20_000])
def test_data_on_an_accelerator_are_fitted_in_blocks_that_suit_its_memory(monkeypatch, float64, memory):
    widths, fit_block = [], batching.fit_block

    def watched(method, keys, attempt, block, *rest):
        assert isinstance(block["x"], jax.Array)
        widths.append(len(keys))
        return fit_block(method, keys, attempt, block, *rest)

    monkeypatch.setattr(batching, "accelerator_bytes", lambda device: memory)
    monkeypatch.setattr(batching, "fit_block", watched)
    keys, data = batch_of(512)
    batch = run_batch(Patient(), keys[:150], jax.device_put(data))
    np.testing.assert_array_equal(batch.values["sum"], 2 * np.arange(150) + np.arange(150) % 7)
    assert widths == ([512, 256] if memory > 2**30 else [32] * 7)
