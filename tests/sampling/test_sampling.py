import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.signal import lfilter

from rrjax.sampling.adaptive import Effort, Schedule, sample
from rrjax.sampling.diagnostics import Precision, diagnose, quantiles
from rrjax.sampling.split_hmc import Target

pytestmark = pytest.mark.usefixtures("float64")


def diagnosed(draws):
    return jax.device_get(jax.jit(diagnose)(draws))


def autoregressive(correlations, seed=0):
    noise = np.random.default_rng(seed).normal(size=(len(correlations), 8, 2400))
    series = [lfilter([1], [1, -each], z)[:, 400:] for each, z in zip(correlations, noise, strict=True)]
    return np.stack(series, axis=-1)


def test_diagnostics_match_arviz_and_theory():
    correlations = np.array([-0.6, 0, 0.5, 0.9])
    draws = autoregressive(correlations)
    found = diagnosed(draws)
    both = np.stack([draws, (draws - draws.mean(axis=(0, 1))) ** 2])
    ess = array_stats.ess(both, chain_axis=1, draw_axis=2, method="mean").min(axis=0)
    rhat = array_stats.rhat(both, chain_axis=1, draw_axis=2, method="split").max(axis=0)
    np.testing.assert_allclose(found.ess, ess, rtol=0.04)
    np.testing.assert_allclose(found.rhat, rhat, atol=1e-4)
    # Antithetic chains are slowest in their squares, whose autocorrelation is the square of the chain's.
    slowest = np.maximum(correlations, correlations**2)
    exact = 16_000 * (1 - slowest) / (1 + slowest)
    relative_error = 4 / np.sqrt(exact)  # Sokal's, for a sum over four autocorrelation times
    assert np.all(np.abs(found.ess / exact - 1) < 3 * relative_error)


def test_chains_that_disagree_meet_no_target():
    draws = autoregressive([0, 0, 0, 0])
    draws[0, :, 0] += 1
    draws[0, :, 1] *= 2
    draws[:, :, 2] = 3
    draws[5, 7, 3] = np.nan
    found = diagnosed(draws)
    assert not np.any(found.rhat <= 1.01)
    assert not np.any(found.ess >= 1000)


@pytest.mark.parametrize("levels", [(0.025, 0.5, 0.975), (0.0005, 0.9995)])
def test_quantiles_match_numpy(levels):
    rng = np.random.default_rng(0)
    draws = np.array([rng.normal(1e3, 1, 3200), rng.standard_t(2, 3200), rng.poisson(2, 3200)])
    sd = draws.std(axis=1, ddof=1)
    found = jax.jit(quantiles, static_argnums=3)(draws, draws.mean(axis=1), sd, levels)
    np.testing.assert_allclose((found - np.quantile(draws, levels, axis=1)) / sd, 0, atol=1e-3)


def test_quantiles_hold_when_one_draw_sets_the_standard_deviation():
    draws = np.exp(10 * np.random.default_rng(0).exponential(size=(2, 3200)) ** 0.7).astype("float32")
    draws = np.minimum(draws, 1e17)
    levels = (0.025, 0.5, 0.9)
    found = jax.jit(quantiles, static_argnums=3)(draws, draws.mean(axis=1), draws.std(axis=1), levels)
    shares = (draws <= np.asarray(found)[..., None]).mean(axis=-1)
    np.testing.assert_allclose(shares.T, [levels] * 2, atol=0.003)


def funnel(depth):
    """A normal first coordinate, whose exponential scales five others. Its gradient is wrong on purpose."""

    def log_density(x):
        return -(x[0] ** 2 + jnp.sum(x[1:] ** 2, axis=0) * jnp.exp(-2 * depth * x[0])) / 2 - 5 * depth * x[0]

    def slide(x, distance):
        return jnp.vstack([x[0] + distance, x[1:] * jnp.exp(depth * distance)]), 5 * depth * distance

    return Target(log_density, lambda x, _: 0.9 * jax.grad(lambda x: log_density(x).sum())(x), slide)


@pytest.mark.parametrize(
    ("effort", "depth"), [(Effort.DOUBLED, 0.1), (Effort.CONTINUED, 0.2), (Effort.THOROUGH, 0.7)]
)
def test_the_kernel_samples_a_funnel_exactly(effort, depth):
    def standardised(x):
        return jnp.vstack([x[0], x[1:] * jnp.exp(-depth * x[0])])

    shape, precision = jax.ShapeDtypeStruct((6,), "float32"), Precision(10_000, 1.01)
    schedule = Schedule(chains=16, draws=1500, steps=3, thinning=1, angle=1.7, effort=effort)
    run = jax.jit(lambda key: sample(key, funnel(depth), standardised, shape, schedule, precision))
    draws, diagnostics = jax.device_get(run(jax.random.key(0)))
    assert precision.is_met(diagnostics)
    chances = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
    below = (draws[..., None] < stats.norm.ppf(chances)).mean(axis=(1, 2))
    errors = np.sqrt(chances * (1 - chances) / diagnostics.ess[:, None])
    assert np.abs((below - chances) / errors).max() < 4.5
