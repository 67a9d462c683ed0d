"""Smooth spectra, whose residuals are near copies of one another."""

import numpy as np
import pytest

from rrjax import BayesianPartialFactor
from rrjax.factor.inputs import check_training
from rrjax.factor.joint.fitting import Problem
from rrjax.factor.joint.model import Prior, State, contrast_rows
from rrjax.factor.joint.moves.pilots import choose_chains, log_mass
from rrjax.factor.joint.settings import JointSettings
from tests.factor.examples import real_data, sparse_factor_data, split


def limit_and_moves(X, y, **settings):
    settings = JointSettings(**settings)
    data = check_training(BayesianPartialFactor(), X, y, None)
    problem = Problem.of(data, np.arange(X.shape[1]), settings)
    return problem.prior(settings).max_own, problem.rows.collinear


@pytest.mark.parametrize("factors", [3, 6])
def test_independent_residuals_leave_room_for_many_own_effects_even_if_factors_are_left_out(factors):
    most, collinear = limit_and_moves(*sparse_factor_data(0, k=factors)[:2])
    assert most >= 10
    assert not collinear


def test_smooth_spectra_get_one_own_effect_unless_more_are_asked_for():
    X, y = real_data("meats")
    assert limit_and_moves(X[:50, :80], y[:50], n_factors=3) == (1, True)
    assert limit_and_moves(X[:50, :80], y[:50], max_direct_effects=7) == (7, True)


@pytest.mark.usefixtures("float64")
def test_pilots_that_fit_plainly_worse_do_not_go_on():
    X, y, _ = sparse_factor_data(0)
    rows = contrast_rows(X / X.std(0), y, X[:0], 3)
    left, values, right = np.linalg.svd(rows.x, full_matrices=False)

    def pilot(components, label):
        loadings = (left[:, components] * values[components]).T / 7
        psi = (np.array(rows.x) ** 2).mean(1) - (loadings**2).sum(0)
        ones, none = np.ones(3), np.zeros(80)
        model = 7 * right[components], loadings / np.sqrt(psi), ones, ones / 2, psi
        return State(*model, 0 * ones, none, none > 0, False, ones, label)

    best, turned, poor = [0, 1, 2], [2, 0, 1], [0, 1, 9]
    pilots = [pilot(components, label) for label, components in enumerate([poor, best, poor, turned, best])]
    states = State(*map(np.stack, zip(*pilots, strict=True)))
    noise = 20 * np.random.default_rng(0).normal(size=(5, 400))  # as on 600 columns
    masses = np.array([[log_mass(state, rows, Prior())] for state in pilots]) + noise
    assert list(choose_chains(states, masses, 4).sigma2) == [1, 3, 4, 1]
    # One draw could not tell the first from the best, and a mode of like weight must stay.
    assert list(choose_chains(states, np.c_[[-35, 0, -8, np.nan, 0]] + noise, 4).sigma2) == [1, 2, 4, 1]


@pytest.mark.slow
def test_a_fit_to_part_of_the_meats_data_converges_soon():
    X, y = real_data("meats")
    X = X[:, ::4]
    model = BayesianPartialFactor(ess=200, rhat=1.03, max_sweeps=5000).fit(X[:100], y[:100])
    assert model.p_dense_ > 0.99
    assert model.score(X[100:], y[100:]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["meats", "gasoline"])
def test_spectra_converge_under_the_defaults(name):
    X, y = real_data(name)
    train, test = split(len(y), 0)
    model = BayesianPartialFactor().fit(X[train], y[train])
    assert model.n_sweeps_ < 40_000  # rounds double, and seeds take gasoline 7,600 to 31,600
    assert np.ptp(model.draws("n_factors_used").mean(1), axis=0).max() < 0.1
    assert model.score(X[test], y[test]) > 0.9
