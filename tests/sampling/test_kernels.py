"""One contract for every kernel: it samples a funnel exactly, to the precision that was asked."""

from functools import partial

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.util import run_inference_algorithm
from scipy import stats

from rrjax.errors import SettingsError
from rrjax.sampling import kernels, rounds, split_hmc
from rrjax.sampling.diagnostics import Precision
from rrjax.sampling.target import Target

pytestmark = pytest.mark.usefixtures("float64")
CHANCES = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


class Funnel(Target):
    """A normal first coordinate, whose exponential scales five others. Its force is wrong on purpose."""

    dimension, quantities, dtype = 6, 6, "float32"

    def __init__(self, depth):
        self.depth = depth

    def observe(self, x):
        return jnp.vstack([x[0], x[1:] * jnp.exp(-self.depth * x[0])])

    def log_density(self, x):
        return -jnp.sum(self.observe(x) ** 2, axis=0) / 2 - 5 * self.depth * x[0]

    def forces(self):
        (gradient,) = super().forces()
        return [lambda x, step_size: 0.9 * gradient(x, step_size)]

    def slide(self, x, distance):
        stretch = self.depth * distance
        return jnp.vstack([x[0] + distance, x[1:] * jnp.exp(stretch)]), 5 * stretch


def given(kernel):
    return partial(kernels.run_kernel, kernels.as_function(kernel))


def sampled(runner, effort, depth, precision):
    schedule = rounds.Schedule(chains=16, draws=1500, steps=3, thinning=1, angle=1.7, effort=effort)
    run = jax.jit(lambda key: rounds.sample(key, Funnel(depth), runner, schedule, precision))
    return jax.device_get(run(jax.random.key(0)))


def walk(logdensity_fn):
    return blackjax.normal_random_walk(logdensity_fn, jnp.full(6, 0.8))


@pytest.mark.parametrize(
    ("runner", "effort", "depth"),
    [
        (kernels.run_split_hmc, rounds.DOUBLED, 0.1),
        (given(blackjax.mala), rounds.THOROUGH, 0.1),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in [
                (kernels.run_split_hmc, rounds.CONTINUED, 0.2),
                (kernels.run_split_hmc, rounds.THOROUGH, 0.7),
                (given(split_hmc.as_top_level_api), rounds.THOROUGH, 0.1),
                (given(partial(blackjax.nuts, step_size=0.5)), rounds.THOROUGH, 0.1),
                (given(walk), rounds.THOROUGH, 0.1),
            ]
        ),
    ],
)
def test_a_kernel_samples_a_funnel_exactly(runner, effort, depth):
    precision = Precision(10_000, 1.01)
    draws, diagnostics = sampled(runner, effort, depth, precision)
    assert precision.shortfall(diagnostics) <= 1
    below = (draws[..., None] < stats.norm.ppf(CHANCES)).mean(axis=(1, 2))
    errors = np.sqrt(CHANCES * (1 - CHANCES) / diagnostics.ess[:, None])
    assert np.abs((below - CHANCES) / errors).max() < 4.5


@pytest.mark.parametrize(
    ("kernel", "cause"), [(blackjax.ghmc, "alpha"), (partial(blackjax.mclmc, L=1.0), "biased")]
)
def test_a_kernel_that_cannot_serve_is_refused(kernel, cause):
    with pytest.raises(SettingsError, match=cause):
        sampled(given(kernel), rounds.THOROUGH, 0.1, Precision(100, 1.01))


def test_split_hmc_runs_in_blackjaxs_own_loop_on_a_pytree():
    algorithm = split_hmc.as_top_level_api(lambda at: -((at["a"] - 0.5) ** 2) - at["b"] @ at["b"] / 3, 0.5, 3)
    start = {"a": jnp.zeros(()), "b": jnp.zeros(2)}
    _, (states, info) = run_inference_algorithm(jax.random.key(0), algorithm, 8000, initial_position=start)
    standard = np.column_stack([(states.position["a"] - 0.5) * 2**0.5, states.position["b"] / 1.5**0.5])
    assert info.acceptance_rate.mean() > 0.9
    assert min(stats.kstest(column[::4], "norm").pvalue for column in standard.T) > 0.001
