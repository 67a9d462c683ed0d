import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from rrjax.sampling import diagnostics
from rrjax.sampling.diagnostics import MARGIN, Precision, diagnose
from rrjax.sampling.summaries import summarise


def diagnosed(draws):
    return jax.device_get(jax.jit(lambda draws: diagnose(draws))(draws.astype("float32")))


def autoregressive(correlations, chains=16, length=200):
    noise = np.random.default_rng(0).normal(size=(len(correlations), chains, length + 100))
    series = [
        lfilter([(1 - r**2) ** 0.5], [1, -r], z)[:, 100:] for r, z in zip(correlations, noise, strict=True)
    ]
    return np.stack(series, axis=-1)


SHAPES = [
    lambda z: z,
    lambda z: 1e3 + z,
    lambda z: np.sinh(3 * z),
    lambda z: np.exp(10 * z),
    np.round,
    lambda z: z > 1,
]


@pytest.mark.parametrize(("chains", "length"), [(16, 200), (4, 1000)])
def test_diagnostics_are_arvizs_to_well_within_the_margin(loop, chains, length):
    normal = autoregressive([-0.6, -0.2, 0, 0.3, 0.5, 0.8], chains, length)
    draws = np.concatenate([shape(normal) for shape in SHAPES], axis=-1).astype("float32")
    found, axes = diagnosed(draws), {"chain_axis": 0, "draw_axis": 1}
    with np.errstate(invalid="ignore"):
        ess = array_stats.ess(draws, **axes), array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
        rhat = array_stats.rhat(draws, **axes)
    # Above the number of draws, ArviZ also counts a tail that never varies.
    np.testing.assert_allclose(
        np.minimum(found.ess, 3200), np.minimum(np.minimum(*ess), 3200), rtol=(MARGIN - 1) * 0.75
    )
    np.testing.assert_allclose(
        np.maximum(found.rhat - 1, 0.005), np.maximum(rhat - 1, 0.005), rtol=(MARGIN - 1) * 0.75
    )


def test_an_accelerators_half_precision_moves_no_figure(monkeypatch, accelerator):
    draws = autoregressive([-0.6, 0, 0.5, 0.95])
    monkeypatch.setattr(diagnostics.native, "build", lambda: None)
    expected = diagnosed(draws)
    accelerator()
    np.testing.assert_allclose(diagnosed(draws), expected, rtol=2e-3)


def test_many_draws_are_diagnosed_a_quantity_at_a_time(float64, monkeypatch):
    draws = autoregressive([0, 0.5, 0.8])
    together = jax.jit(diagnose)(draws)
    monkeypatch.setattr(diagnostics, "VALUES_AT_ONCE", 0)
    np.testing.assert_allclose(jax.jit(lambda draws: diagnose(draws))(draws), together, rtol=1e-4)


def test_chains_that_disagree_meet_no_target(loop):
    draws = autoregressive([0, 0, 0, 0, 0])
    draws[0, :, 0] += 1
    draws[:2, :, 1] *= 3
    draws[:, :, 2] = 3
    draws[5, 7, 3] = np.nan
    assert (Precision(1000, 1.01).shortfalls(diagnosed(draws)) > 1).tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("levels", [(0.025, 0.5, 0.975), (0.0005, 0.9995)])
def test_summaries_match_numpy(loop, levels):
    rng = np.random.default_rng(0)
    draws = np.array([rng.normal(1e3, 1, 3200), rng.standard_t(2, 3200), rng.poisson(2, 3200)], "float32")
    found, exact = jax.jit(lambda draws: summarise(draws, levels))(draws), draws.astype(float)
    sd = exact.std(axis=1, ddof=1)
    np.testing.assert_allclose((found.quantiles - np.quantile(exact, levels, axis=1)) / sd, 0, atol=1e-3)
    np.testing.assert_allclose([found.mean, found.sd], [exact.mean(axis=1), sd], rtol=1e-4)
    np.testing.assert_array_equal(found.positive, (draws > 0).sum(axis=1))


def test_quantiles_hold_when_one_draw_sets_the_standard_deviation(loop):
    draws = np.exp(10 * np.random.default_rng(0).exponential(size=(2, 3200)) ** 0.7).astype("float32")
    draws, levels = np.minimum(draws, 1e17), (0.025, 0.5, 0.9)
    found = jax.jit(lambda draws: summarise(draws, levels))(draws).quantiles
    shares = (draws <= np.asarray(found)[..., None]).mean(axis=-1)
    np.testing.assert_allclose(shares.T, [levels] * 2, atol=0.003)
