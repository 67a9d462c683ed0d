"""The factor model's Gibbs sampler, and the features that its draws define."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.stats import special_ortho_group

from rrjax import PartialFactorRegressor
from rrjax.factor import gibbs
from rrjax.factor.latent import FactorDraws
from rrjax.reference import factor_ridge as reference
from tests.factor.examples import factor_data

pytestmark = pytest.mark.usefixtures("float64")

PRIOR = gibbs.Prior(psi_degrees=10.0, psi_scale=0.7, xi_shape=5.0, xi_rate=4.0)
CHAINS, STEPS, ROWS = 4000, 12, 4
USED, ACTIVE = np.array([True, True, True, False]), np.array([True, True, False])


def draw_from_prior(random):
    xi = random.gamma(PRIOR.xi_shape, 1 / PRIOR.xi_rate, (CHAINS, 1, 3))
    precision = random.gamma(PRIOR.psi_degrees / 2, 2 / (PRIOR.psi_degrees * PRIOR.psi_scale), (CHAINS, 4))
    loadings = random.normal(size=(CHAINS, 4, 3)) / np.sqrt(xi) * ACTIVE * USED[:, None]
    return gibbs.State(loadings, np.sqrt(precision), random.normal(size=(CHAINS, ROWS, 3)) * ACTIVE)


def draw_data(random, state):
    loadings, whitening, factors = map(np.asarray, state)
    return (factors @ loadings.mT + random.normal(size=(CHAINS, ROWS, 4))) / whitening[:, None] * USED


def statistics(state, X):
    loadings, whitening, factors = map(np.asarray, state)
    residuals = X * whitening[:, None] - factors @ loadings.mT
    parts = [
        loadings[:, :3, :2],
        np.log(np.sum(loadings[:, :, :2] ** 2, axis=1)),
        np.abs(loadings[:, 0, :2] * loadings[:, 1, :2]),
        np.log(whitening[:, :3]),
        np.log(whitening[:, :3]) ** 2,
        np.mean(factors[..., :2] ** 2, axis=1),
        np.mean(residuals[..., :3] ** 2, axis=1),
        np.mean(residuals * (factors @ loadings.mT), axis=(1, 2)),
    ]
    return np.hstack([part.reshape(CHAINS, -1) for part in parts])


many_sweeps = jax.jit(jax.vmap(gibbs.sweep, (0, 0, 0, None, None, None)))


def joint_distribution_scores(prior):
    """Geweke's test: sweeps that alternate with fresh data must keep the joint distribution."""
    random = np.random.default_rng(0)
    state = draw_from_prior(random)
    for keys in jax.random.split(jax.random.key(0), (STEPS, CHAINS)):
        X = draw_data(random, state)
        state = many_sweeps(keys, state, X, USED, ACTIVE, prior)
    fresh = draw_from_prior(random)
    gaps = statistics(state, X) - statistics(fresh, draw_data(random, fresh))
    return gaps.mean(axis=0) / gaps.std(axis=0) * np.sqrt(CHAINS)


def test_the_sampler_keeps_the_joint_distribution():
    assert np.abs(joint_distribution_scores(PRIOR)).max() < 3.7  # 22 scores: a false alarm 1 time in 200


@pytest.mark.thorough
@pytest.mark.parametrize("change", [{"psi_scale": 0.8}, {"xi_rate": 5.0}])
def test_that_test_notices_a_slightly_wrong_sampler(change):
    assert np.abs(joint_distribution_scores(PRIOR._replace(**change))).max() > 3.7


def test_alignment_undoes_a_rotation():
    target = np.random.default_rng(0).normal(size=(9, 3))
    turned = target @ special_ortho_group.rvs(3, random_state=0) * [1, -1, 1]
    padded = [np.pad(table, ((0, 0), (0, 2))) for table in (turned, target)]
    np.testing.assert_allclose(jax.jit(gibbs.align)(*padded, jnp.arange(5) < 3), padded[1], atol=1e-12)


def test_an_accelerator_aligns_without_an_svd_however_weak_the_factors(accelerator):
    accelerator()
    random = np.random.default_rng(0)
    strengths = np.array([np.ones(40), np.logspace(3, -2, 40), np.arange(40) < 30])[:, None]
    target = random.normal(size=(3, 60, 40)) * strengths
    loadings = (target + 0.1 * random.normal(size=target.shape)) @ special_ortho_group.rvs(40, random_state=0)
    align = jax.jit(lambda *tables: gibbs.align(*tables, jnp.ones(40, bool)))
    assert "gesdd" not in align.lower(loadings[0], target[0]).as_text()
    for one, goal in zip(loadings, target, strict=True):
        found, expected, settled = (
            align(one, goal),
            one @ orthogonal_procrustes(one, goal)[0],
            goal.any(axis=0),
        )
        np.testing.assert_allclose(found[:, settled], expected[:, settled], atol=1e-6)
        np.testing.assert_allclose(found @ found.T, one @ one.T, atol=1e-6)


def test_features_are_the_mean_over_draws():
    random = np.random.default_rng(1)
    B, psi, X = random.normal(size=(5, 7, 2)), random.uniform(0.2, 2, (5, 7)), random.normal(size=(4, 7))
    draws = FactorDraws(B / np.sqrt(psi)[..., None], psi**-0.5)
    expected = np.mean(
        [reference.FactorModel(*draw).features(X) for draw in zip(B, psi, strict=True)], axis=0
    )
    np.testing.assert_allclose(np.hstack(jax.jit(FactorDraws.features)(draws, X)), expected, atol=1e-12)
    effects = random.normal(size=(1, 9))
    coefficients = jax.jit(FactorDraws.coefficients)(draws, effects[:, :2], effects[:, 2:])
    np.testing.assert_allclose(X @ coefficients.T, expected @ effects.T, atol=1e-12)


@pytest.mark.slow
def test_the_posterior_mean_is_close_to_the_mode_on_many_rows():
    X, y, new, observed = factor_data(4, rows=200, columns=12)
    model = PartialFactorRegressor(3, estimate="gibbs").fit(X, y)
    mode = reference.factor_mode((X - X.mean(axis=0)) / X.std(axis=0), 3)
    B = model.loadings().to_numpy()
    np.testing.assert_allclose(B @ B.T, mode.B @ mode.B.T, atol=0.2)
    np.testing.assert_allclose(model.model_.members.psi[0], mode.psi, atol=0.06)
    assert model.score(new, observed) > 0.85
