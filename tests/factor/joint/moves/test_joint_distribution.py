"""Geweke's test: sweeping, then redrawing the data, must keep parameters and data at their joint prior.

Every chain starts from an exact draw, so chains are independent and the standard errors need no mixing.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from rrjax.factor.joint.model import Prior, State, pack_rows
from rrjax.factor.joint.moves.factors import draw_factors
from rrjax.factor.joint.moves.jumps import fit_mixture, position, propose_jump
from rrjax.factor.joint.moves.loading_variance import trade_loading
from rrjax.factor.joint.moves.loadings import factor_products
from rrjax.factor.joint.moves.noise import with_noise
from rrjax.factor.joint.moves.noise_variance import trade_noise
from rrjax.factor.joint.moves.regression import given_factors_or_net
from rrjax.factor.joint.moves.response import draw_response
from rrjax.factor.joint.moves.rotation import propose_pair, try_recombination
from rrjax.factor.joint.moves.sweep import sweep

pytestmark = pytest.mark.usefixtures("float64")

WIDE = {"n": 5, "unlabelled": 2, "p": 6, "k": 3}
TALL = {"n": 10, "unlabelled": 9, "p": 4, "k": 2}  # both blocks are shortened
ALL_ON = Prior(slab_variance=0.7, psi_shape=1.5, psi_scale=0.8, xi_rate=0.6, noise_shape=2.0, noise_scale=1.5)
LARGE_EFFECTS = ALL_ON._replace(slab_variance=8.0, xi_rate=2.0, max_own=2.0)  # as on spectra


def draw_parameters(rng, size, prior, p, k, **_):
    """The prior as the manual states it, written without the sampler's code."""
    xi = rng.gamma(prior.xi_shape, 1 / prior.xi_rate, (size, k))
    rho = rng.random((size, k)) * (rng.random((size, k)) < 0.5) if prior.sparse_loadings else np.ones_like(xi)
    loads = rng.random((size, k, p)) < rho[..., None]
    used = (loads.sum(2) >= 3) & (rng.random((size, k)) < (0.5 if prior.sparse_factor_effects else 1))
    kind = rng.choice(
        4, size, p=[1 / 2, 1 / 6, 1 / 6, 1 / 6] if prior.sparse_direct_effects else [0, 1, 0, 0]
    )
    weights = 0.5 ** np.arange(1, p + 1) * (np.arange(p) < prior.max_own)
    n_own = rng.choice(np.arange(1, p + 1), size, p=weights / weights.sum()) * (kind >= 2)
    own, dense = rng.random((size, p)).argsort(1) < n_own[:, None], kind % 2 == 1
    slabs = np.array([1, prior.slab_variance, prior.slab_variance / p]) / rng.exponential(size=(size, 3))
    sigma2 = prior.noise_scale / rng.gamma(prior.noise_shape, size=size)
    variances = sigma2[:, None] * slabs
    return State(
        factors=np.zeros((size, k, 0)),
        loadings=loads * rng.normal(size=loads.shape) / np.sqrt(xi[..., None]),
        xi=xi,
        rho=rho,
        psi=prior.psi_scale / rng.gamma(prior.psi_shape, size=(size, p)),
        theta=used * rng.normal(size=used.shape) * np.sqrt(variances[:, :1]),
        direct=rng.normal(size=own.shape)
        * np.sqrt(own * variances[:, 1:2] + dense[:, None] * variances[:, 2:]),
        own=own,
        dense=dense,
        slabs=slabs,
        sigma2=sigma2,
    )


def draw_data(rng, state, n, unlabelled, p, k):
    size = len(state.sigma2)
    factors, residuals = (rng.normal(size=(size, width, n + unlabelled)) for width in (k, p))
    x = (state.loadings.mT @ factors + residuals) * np.sqrt(state.psi)[..., None]
    signal = (state.theta[:, None] @ factors + state.direct[:, None] @ residuals)[:, 0, :n]
    y = signal + np.sqrt(state.sigma2)[:, None] * rng.normal(size=(size, n))
    return state._replace(factors=factors), x, y


def features(state, x, y):
    """Functions of parameters and data. They use rows only through cross-products, which packing keeps."""
    n, sigma = y.shape[1], np.sqrt(state.sigma2)[:, None]
    loads, used = state.loadings != 0, state.theta != 0
    residuals = x / np.sqrt(state.psi)[..., None] - state.loadings.mT @ state.factors
    signal = (state.theta[:, None] @ state.factors + state.direct[:, None] @ residuals)[:, 0, :n]
    errors = (y - signal) / sigma
    gram = state.factors @ state.factors.mT
    variances = state.own * state.slabs[:, 1:2] + state.dense[:, None] * state.slabs[:, 2:]
    found = {
        "loads": loads,
        "any loading": loads.any(2),
        "used": used,
        "both used": used.sum(1) >= 2,
        "shared loading": loads.sum(1) >= 2,
        "own and loads": state.own[:, None] & loads,
        "own": state.own,
        "dense": state.dense,
        "pure": ~state.dense & ~state.own.any(1),
        "one own": state.own.sum(1) == 1,
        "rho": state.rho,
        "rho by loads": (state.rho - loads.mean(2)) ** 2,
        "xi": np.log(state.xi),
        "xi squared": np.log(state.xi) ** 2,
        "psi": np.log(state.psi),
        "psi squared": np.log(state.psi) ** 2,
        "sigma": np.log(sigma),
        "factor slab": np.log(state.slabs[:, 0]),
        "own slab": np.log(state.slabs[:, 1]),
        "dense slab": np.log(state.slabs[:, 2]),
        "loadings": state.loadings**2 * state.xi[..., None],
        "theta": state.theta**2 / sigma**2 / state.slabs[:, :1],
        "direct": state.direct**2 / sigma**2 / np.where(variances > 0, variances, 1),
        "direct by psi": np.log1p(state.direct**2) * np.log(state.psi),
        "net": np.log1p((state.theta - (state.loadings @ state.direct[..., None])[..., 0]) ** 2),
        "net by sigma": np.log1p((state.loadings @ state.direct[..., None])[..., 0] ** 2 / sigma**2),
        "dense slab by sigma": state.dense[:, None] * np.log(state.slabs[:, 2:]) * np.log(sigma),
        "own slab in use": state.own.any(1) * np.log(state.slabs[:, 1]),
        "factors": gram.diagonal(0, 1, 2),
        "factors' product": np.triu(gram, 1) ** 2,
        "factors by xi": gram.diagonal(0, 1, 2) * np.log(state.xi),
        "residuals": (residuals**2).sum(2),
        "residuals by factors": (state.factors @ residuals.mT) ** 2,
        "errors": (errors**2).sum(1),
        "errors by factors": (state.factors[..., :n] @ errors[..., None]) ** 2,
        "errors by residuals": (residuals[..., :n] @ errors[..., None]) ** 2,
    }
    return {name: value.reshape(len(y), -1).mean(1) for name, value in found.items()}


@jax.jit(static_argnames="collinear")
def pack_and_sweep(keys, states, xs, ys, prior, collinear):
    def one(chain):
        key, state, x, y = chain
        rows = pack_rows(x.T[: len(y)], y, x.T[len(y) :], len(state.theta))
        return sweep(key, state, replace(rows, collinear=collinear), prior), rows.x, rows.y

    # Not vmap: with thousands of chains that can hang on a machine with two cores.
    return jax.lax.map(one, (keys, states, xs, ys))


def z_scores(shape, prior, chains, steps, collinear=False):
    rng = np.random.default_rng(0)
    direct = features(*draw_data(rng, draw_parameters(rng, 10 * chains, prior, **shape), **shape))
    state, visited = draw_parameters(rng, chains, prior, **shape), []
    for step in range(steps):
        keys = jax.random.split(jax.random.key(step), chains)
        data = draw_data(rng, state, **shape)
        swept = pack_and_sweep(keys, *data, jax.tree.map(jnp.asarray, prior), collinear)
        state, x, y = jax.tree.map(np.asarray, swept)
        visited.append(features(state, x, y))
    scores = {}
    for name, expected in direct.items():
        found = np.mean([step[name] for step in visited], axis=0)
        scores[name] = (found.mean() - expected.mean()) / (
            np.hypot(stats.sem(found), stats.sem(expected)) + 1e-12
        )
    return scores


def assert_agree(scores):
    limit = stats.norm.isf(0.001 / 2 / len(scores))
    assert {name: z for name, z in scores.items() if not abs(z) < limit} == {}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"sparse_loadings": False},
        {"sparse_factor_effects": False},
        {"sparse_direct_effects": False},
        {"max_own": 1.0},
    ],
    ids=str,
)
def test_a_sweep_keeps_the_joint_distribution(change):
    assert_agree(z_scores(WIDE, ALL_ON._replace(**change), chains=2000, steps=10))


@pytest.mark.thorough
def test_a_sweep_with_the_moves_for_spectra_keeps_the_joint_distribution_of_tall_data():
    assert_agree(z_scores(TALL, LARGE_EFFECTS, chains=2000, steps=15, collinear=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "prior", "collinear"),
    [(WIDE, ALL_ON, False), (WIDE, LARGE_EFFECTS, True), (TALL, ALL_ON, True)],
    ids=["wide", "wide spectra", "tall spectra"],
)
def test_a_sweep_keeps_the_joint_distribution_closely(shape, prior, collinear):
    scores = z_scores(shape, prior, chains=10_000, steps=15, collinear=collinear)
    print(f"largest |z| of {len(scores)}: {max(map(abs, scores.values())):.2f}")
    assert_agree(scores)


def repeated(move, noise, state, rows, prior, mixture):
    def turn(noise, both):
        proposal = (
            propose_jump(noise, both[0], rows, mixture) if mixture else propose_pair(noise, *both, rows)
        )
        return try_recombination(noise, proposal, *both, rows, prior)

    def respond(noise, state):
        data = given_factors_or_net(noise, state, rows, prior)
        return draw_factors(noise, draw_response(noise, state, data, prior, 3), rows)

    if move in ("pair", "jump"):
        return noise.repeat(turn, (state, factor_products(state, rows)), 12)[0]
    if move == "response":
        return noise.repeat(respond, state, 4)
    trade = trade_loading if move == "loading" else trade_noise
    return draw_factors(
        noise, noise.repeat(lambda noise, old: trade(noise, old, rows, prior), state, 12), rows
    )


@pytest.mark.parametrize(
    "move",
    ["pair", "loading", "noise", *(pytest.param(m, marks=pytest.mark.slow) for m in ("jump", "response"))],
)
@pytest.mark.thorough
def test_a_move_on_its_own_keeps_the_joint_distribution(move):
    """Repeated, and alone so that the other moves do not dilute a fault in it."""
    rng, shape = np.random.default_rng(1), {"n": 4, "unlabelled": 1, "p": 4, "k": 2}
    prior = ALL_ON if move in ("loading", "jump") else LARGE_EFFECTS
    state = draw_parameters(rng, 60_000, prior, **shape)
    present = (state.rho > 0).all(1)  # none of these moves changes this
    state, x, y = draw_data(rng, jax.tree.map(lambda leaf: leaf[present], state), **shape)
    basis, mixture = np.eye(2, 5), None
    if move == "jump":
        points = jax.jit(jax.vmap(position, (0, None)))(state, basis)[:4000].clip(-6, 6).reshape(4, 1000, -1)
        mixture = fit_mixture(basis, points, points)

    def run(key, state, x, y):
        rows = pack_rows(x.T[:4], y, x.T[4:], 2)
        return with_noise(key, lambda noise: repeated(move, noise, state, rows, prior, mixture))

    moved = jax.lax.map(lambda chain: run(*chain), (jax.random.split(jax.random.key(0), len(y)), state, x, y))
    moved = jax.tree.map(np.asarray, moved)
    assert ((moved.loadings != state.loadings).any((1, 2)) | (moved.sigma2 != state.sigma2)).sum() > 2000
    before, after = features(state, x, y), features(moved, x, y)
    changes = {name: after[name].astype(float) - before[name] for name in before}
    assert_agree({name: change.mean() / (stats.sem(change) + 1e-12) for name, change in changes.items()})
