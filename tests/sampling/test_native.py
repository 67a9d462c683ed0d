"""The native loop against its definition, the JAX kernel, on the same random numbers."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf

import rrjax
from rrjax.matched.likelihood import many_points
from rrjax.matched.likelihood.conditional import occupied, with_weights
from rrjax.sampling import kernels, native, rounds, split_hmc
from tests.matched.cohorts import cohort
from tests.matched.priors.studies import FEW_PAIRS, ONE_CASE, PAIRS, small_study

pytestmark = pytest.mark.skipif(native.build() is None, reason="the native loop is not built")
CHAINS, DRAWS, KEY = 16, 4, np.array([7, 11], "uint32")


def uniforms():
    """Each chain's xoshiro128++, seeded by SplitMix64, as numbers in (-1, 1)."""
    x = (
        np.uint64(int(KEY[0]) << 32 | int(KEY[1]))
        + np.arange(1, 4 * CHAINS + 1, dtype="uint64") * 0x9E3779B97F4A7C15
    )
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    a, b, c, d = (x ^ x >> 31).astype("uint32").reshape(CHAINS, 4).T
    while True:
        yield ((((a + d << 7 | a + d >> 25) + a) >> 9) + 0.5) * 2.0**-22 - 1
        a, b, c, d = a ^ d ^ b, b ^ c ^ a, c ^ a ^ b << 9, (d ^ b) << 11 | (d ^ b) >> 21


def noise_in_jaxs_order(dimension, adapts):
    """For each transition: what the trajectory takes, and what the jump takes."""
    stream, trajectories, jumps = uniforms(), [], []
    for _ in range(rounds.WARMUP + DRAWS):
        normals = []
        while len(normals) < dimension:
            radius, angle = np.sqrt(-2 * np.log((1 + next(stream)) / 2)), np.pi * next(stream)
            normals += [radius * np.sin(angle), radius * np.cos(angle)]
        trajectories.append(
            np.ravel([*erf(np.array(normals[:dimension]) / 2**0.5), next(stream), next(stream)])
        )
        jumps.append(np.ravel([next(stream) for _ in range(3 * adapts)]))
    return {np.shape(table)[1]: jnp.array(table, "float32") for table in (trajectories, jumps)}


@pytest.mark.parametrize(
    ("method", "shapes", "effort", "weighted"),
    [
        (rrjax.BayesLasso(), ONE_CASE, rounds.THOROUGH, False),
        (rrjax.PartialFactorPrior(factors=1), PAIRS, rounds.ONCE, False),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in [
                (rrjax.BayesRidge(), PAIRS, rounds.THOROUGH, True),
                (rrjax.BayesLasso(), FEW_PAIRS, rounds.ADAPTING._replace(starts_plain=False), False),
                (rrjax.PartialFactorPrior(factors=1, odds_ratio=1000), PAIRS * 16, rounds.ONCE, False),
                (rrjax.TwoStageLasso(), ONE_CASE, rounds.ONCE, True),
                (rrjax.PartialFactorPrior(factors=0, max_kappa=0), ONE_CASE, rounds.THOROUGH, False),
            ]
        ),
    ],
)
def test_both_loops_make_the_same_chains_from_the_same_random_numbers(
    float64, monkeypatch, method, shapes, effort, weighted
):
    data = small_study(shapes).arrays
    assert_the_same_chains(monkeypatch, method, with_counts(method, data, 1) if weighted else data, effort)


@pytest.mark.parametrize(
    ("method", "options", "steered_by_quadratic"),
    [
        pytest.param(
            rrjax.BayesRidge(),
            {"entry": "entry", "strata": "sex"},
            False,
            marks=pytest.mark.thorough,
        ),
        pytest.param(
            rrjax.PartialFactorPrior(max_kappa=0), {"offset": "known"}, True, marks=pytest.mark.slow
        ),
        pytest.param(rrjax.BayesLasso(), {"ties": "breslow", "strata": "sex"}, True, marks=pytest.mark.slow),
    ],
)
def test_both_loops_make_the_same_chains_on_a_cohort(
    float64, monkeypatch, method, options, steered_by_quadratic
):
    """Whole years make many ties. Counts of 0, 1 and 2 leave some people out."""
    data = with_counts(method, cohort(time="years", **options).arrays, 0)
    monkeypatch.setattr(many_points, "MOST_MISFIT", np.inf if steered_by_quadratic else 0)
    assert_the_same_chains(monkeypatch, method, data, rounds.ONCE)


def with_counts(method, data, least):
    present = occupied(data.groups)
    counts = present * (least + np.arange(len(present)) % 3.0)
    return method.prepared(data._replace(groups=with_weights(data.groups, counts)))


def assert_the_same_chains(monkeypatch, method, data, effort):
    schedule = rounds.Schedule(CHAINS, DRAWS, 2, 1, 1.5, effort)
    # The JAX loop's keys become the numbers of its transitions, and look up the native loop's numbers.
    monkeypatch.setattr(jax.random, "fold_in", lambda key, index: index)
    monkeypatch.setattr(jax.random, "split", lambda index: (index, index))

    @jax.jit
    def both(data):
        target, key = method.standardised(method.problem(data), effort), jax.random.wrap_key_data(KEY)
        noise = noise_in_jaxs_order(target.dimension, effort.adapts)
        monkeypatch.setattr(split_hmc, "open_uniform", lambda index, count, like: noise[count][index])
        shift = jnp.full((target.dimension, 1), 0.1 * effort.adapts, "float32")
        start = rounds.Chains(
            jnp.tile(shift, CHAINS), jnp.full(CHAINS, -jnp.inf, "float32"), shift, 1 - shift, 2
        )
        arguments = (key, target, start, jnp.int32(1), schedule)
        return rounds.run_natively(target.native(), *arguments), kernels.run_split_hmc(*arguments)

    ours, definition = jax.device_get(both(data))
    # Rounding can tip one Metropolis test, after which that chain goes its own way.
    alike = np.isclose(ours.draws, definition.draws, rtol=5e-3, atol=5e-3).all(axis=(0, 1))
    assert alike.sum() >= CHAINS - 1
    assert 0.3 < ours.acceptance.mean() < 1  # so both outcomes of the Metropolis test are compared
    np.testing.assert_array_equal(ours.acceptance[alike], definition.acceptance[alike])
    np.testing.assert_allclose(ours.position[:, alike], definition.position[:, alike], atol=0.02)
    assert np.ptp((ours.log_density - definition.log_density)[alike]) < 0.05
    moments = [[each.mean, each.sd] for each in (ours, definition)]
    np.testing.assert_allclose(*moments, atol=0.01 if alike.all() else 0.3)


def test_arrays_of_the_wrong_size_are_refused_and_not_read():
    with pytest.raises(Exception, match="wrong type or size"):
        jax.block_until_ready(
            native.call("summarise", [(2,), (2,), (2,), (1, 1)], np.ones((2, 64)), np.ones(1))
        )


@pytest.mark.thorough
def test_every_build_that_this_processor_runs_gives_the_same_fit():
    code = (
        "import rrjax; from rrjax.sampling import native; from tests.matched.priors.studies import *;"
        "print(native.build(), *rrjax.fit(small_study(ONE_CASE), 'ridge', c1=20, c2=5).draws()[:, 0, 0])"
    )
    runs = [
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"RRJAX_NATIVE": name}, text=True
        ).split()
        for name in dict.fromkeys([native.build(), "baseline"])
    ]
    assert runs[-1][0] == "baseline"
    first, last = (np.array(run[1:], float) for run in (runs[0], runs[-1]))
    assert np.isclose(first, last, atol=1e-3).sum() >= CHAINS - 1
