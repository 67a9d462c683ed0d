"""The path that a GPU takes, run on the CPU. The last test needs a card."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import rrjax
from rrjax import Status, batching
from rrjax.cli import app
from rrjax.core import devices
from rrjax.core.seeds import numbered_keys
from rrjax.sampling import diagnostics, rounds
from tests.matched.priors.studies import FEW_PAIRS, MIXED, PAIRS, small_study


def listen(monkeypatch, module, name, argument):
    """Collects the values that compiled code really passes as one argument of a function."""
    heard, function = [], getattr(module, name)

    def listening(*arguments, **options):
        jax.debug.callback(heard.append, arguments[argument])
        return function(*arguments, **options)

    monkeypatch.setattr(module, name, listening)
    return heard


def test_a_finished_fit_lengthens_no_loop_and_nothing_is_sorted(monkeypatch, accelerator):
    accelerator()
    turns, chains, draws = [], 4, 400
    offsets = listen(monkeypatch, jax.lax, "dynamic_slice_in_dim", 1)
    searched = listen(monkeypatch, jnp, "searchsorted", 1)
    noise = np.random.default_rng(0).normal(size=(1, draws, chains)).astype("float32")

    def sample(needs):
        def runner(key, target, start, thinning, schedule):
            jax.debug.callback(lambda *row: turns.append(tuple(map(int, row))), needs, thinning, start.steps)
            # Until it is thinned enough, draws repeat. With no transitions, the chains stand still.
            moved = jnp.where(thinning < needs, noise[:, np.arange(draws) // 8], noise)
            kept, accepted = jnp.where(thinning > 0, moved, noise[:, :1]), jnp.full(chains, 0.8)
            return rounds.Round(start.position, start.log_density, kept, accepted, start.shift, start.scale)

        target = SimpleNamespace(dimension=1, quantities=1, dtype="float32")
        schedule = rounds.Schedule(chains, draws, 3, 1, 1.0, rounds.Effort(100))
        return rounds.sample(jax.random.key(0), target, runner, schedule, diagnostics.Precision(400, 1.02))

    found = jax.block_until_ready(jax.jit(jax.vmap(sample))(np.array([1, 2])))
    jax.effects_barrier()
    assert [turn[1:] for turn in turns if turn[0] == 1] == [(1, 3), (0, 0)]
    np.testing.assert_array_equal(found.draws, [noise, noise])
    assert 0 < max(offsets) / chains < draws / 4
    assert not searched


def fitted(method, shapes):
    studies = [small_study(shapes, seed=seed).arrays for seed in range(2)]
    data = jax.tree.map(lambda *leaves: np.stack(leaves), *studies)
    return batching.run_batch(method, numbered_keys(0, 2), data)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        (rrjax.FullMLE(), MIXED),
        (rrjax.EB2(interval="bca", resamples=100), PAIRS * 3),
        pytest.param(rrjax.Firth(), FEW_PAIRS, marks=pytest.mark.slow),
    ],
)
def test_exact_methods_give_the_cpus_answers(monkeypatch, accelerator, method, shapes):
    expected = fitted(method, shapes)
    monkeypatch.setattr(batching, "ACCELERATOR_BLOCK_LEAST", 2)
    accelerator()
    found = fitted(method, shapes)
    assert found.status.tolist() == [Status.OK] * 2
    for name, value in expected.values.items():
        np.testing.assert_allclose(found.values[name], value, rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("method", "shapes", "retries"),
    [
        (rrjax.BayesRidge(), PAIRS, 0),
        (rrjax.BayesRidge(), PAIRS, 2),
        pytest.param(rrjax.BayesRidge(), PAIRS, 3, marks=pytest.mark.slow),
        pytest.param(rrjax.BayesLasso(), FEW_PAIRS, 0, marks=pytest.mark.slow),
    ],
)
def test_every_attempt_finds_the_cpus_posterior(monkeypatch, accelerator, method, shapes, retries):
    expected = fitted(method, shapes).values
    monkeypatch.setattr(batching, "ACCELERATOR_BLOCK_LEAST", 2)
    accelerator()
    for _ in range(retries):
        method = method.retry()
    found = fitted(method, shapes)
    assert found.status.tolist() == [Status.OK] * 2
    error = expected["se"] * np.sqrt(1 / expected["ess"] + 1 / found.values["ess"])
    assert np.abs((found.values["estimate"] - expected["estimate"]) / error).max() < 4


def test_small_work_goes_to_the_cpu_unless_a_device_was_chosen(accelerator):
    accelerator()
    with devices.prefer_cpu():
        assert jax.default_device.value == jax.devices("cpu")[0]
    with jax.default_device("cpu"), devices.prefer_cpu():
        assert jax.default_device.value == "cpu"


@pytest.mark.thorough
def test_the_command_says_what_fits_on_each_card(accelerator):
    command = ["memory", "matched", "--methods", "reduced", "--card", "80", "--card", "0.1"]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0, result.output
    roomy, _, width, needed = re.search(r"reduced +(\S+) +(\S+) GB +(\S+) +(\S+) GB", result.output).groups()
    assert roomy == "8,192"
    assert 1 < int(width.replace(",", "")) < 8192
    assert float(needed) < 0.075


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX found no GPU")
def test_a_gpu_agrees_with_the_cpu_reference():
    from benchmarks import matched_cases
    from benchmarks.speed import gpu

    datasets = matched_cases.paper(64)
    fits = {method: rrjax.fit_many(datasets, method) for method in ("full", *gpu.METHODS)}
    exact, *sampled = (row["gap"] for row in gpu.check_against_reference(datasets, fits).rows)
    assert exact < 1e-6
    assert max(sampled) < 1.5
