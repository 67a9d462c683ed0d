"""The sampler's building blocks, against direct calculation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from rrjax.factor.joint.model import Prior, State, contrast_rows
from rrjax.factor.joint.moves.noise import with_noise
from rrjax.factor.joint.summaries import diagnose_in_blocks, identified
from rrjax.sampling.diagnostics import Precision

pytestmark = pytest.mark.usefixtures("float64")


def random_state(seed, k=3, p=6):
    rng = np.random.default_rng(seed)
    loadings, theta, direct = (rng.normal(size=size) * (rng.random(size) < 0.6) for size in [(k, p), k, p])
    psi, ones = rng.gamma(2, size=p), np.ones(k)
    return State(
        np.zeros((k, 1)), loadings, ones, ones, psi, theta, direct, direct != 0, np.False_, ones, 0.3
    )


@pytest.mark.parametrize("seed", range(5))
def test_summaries_are_the_regression_of_y_on_x_whatever_the_factors_order_and_signs(seed):
    state, summarise = random_state(seed), jax.jit(identified)
    found = summarise(state, Prior())
    to_x = np.vstack([state.loadings, np.eye(6)]) * np.sqrt(state.psi)
    to_y = np.concatenate([state.theta, state.direct])
    coef = np.linalg.solve(to_x.T @ to_x, to_x.T @ to_y)
    np.testing.assert_allclose(found["coef"], coef, atol=1e-6)
    assert found["residual_sd"] ** 2 == pytest.approx(0.3 + to_y @ (to_y - to_x @ coef), rel=1e-6)

    relabel = np.eye(3)[[2, 0, 1]] * [1, -1, -1]
    again = summarise(state._replace(loadings=relabel @ state.loadings, theta=relabel @ state.theta), Prior())
    for name, value in found.items():
        np.testing.assert_allclose(again[name], value, atol=1e-6)


@pytest.mark.parametrize(("n", "more"), [(4, 1), (30, 40)])
def test_packed_rows_keep_the_centred_cross_products(n, more):
    rng = np.random.default_rng(n)
    x, y = rng.normal(5, size=(n + more, 6)), rng.normal(2, size=n)
    rows = contrast_rows(x[:n], y, x[n:], 2)
    labelled = np.vstack([rows.x[:, : len(rows.y)], rows.y])
    np.testing.assert_allclose(labelled @ labelled.T, (n - 1) * np.cov(x[:n].T, y), atol=1e-10)
    np.testing.assert_allclose(
        np.array(rows.x) @ np.array(rows.x).T, (n + more - 1) * np.cov(x.T), atol=1e-10
    )
    assert rows.count == n + more - 1
    assert rows.x.shape[1] == (4 if n == 4 else 17)


def test_random_numbers_have_their_distributions():
    def draw(noise):
        size = 20_000
        shapes = (jnp.full(size, 1.0), jnp.full(size, 400.0))
        return noise.uniform(size), noise.normal(size), noise.gumbel(size), *map(noise.gamma, shapes)

    found = jax.jit(lambda key: with_noise(key, draw))(jax.random.key(0))
    laws = [stats.uniform, stats.norm, stats.gumbel_r, stats.gamma(1), stats.gamma(400)]
    for values, law in zip(found, laws, strict=True):
        assert stats.kstest(np.asarray(values), law.cdf).pvalue > 0.001


def test_an_event_is_settled_only_if_all_chains_agree():
    events = np.zeros((4, 400, 4), bool)
    events[..., 1], events[0, :, 2] = True, True
    events[..., 3] = np.random.default_rng(0).random((4, 400)) < 0.3
    short = Precision(400, 1.01).shortfalls(diagnose_in_blocks({"event": events}))
    assert list(short <= 1) == [True, True, False, True]
