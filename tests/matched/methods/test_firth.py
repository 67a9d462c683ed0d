"""Firth's estimate and profile limits, against closed forms, grids and SciPy."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp, softmax
from scipy.stats import chi2

import rrjax
from rrjax import MatchedData
from rrjax.reference.matched_mle import derivatives
from tests.matched.support import awkward, penalised_drop, quietly, read, small_sets

CUT = chi2.ppf(0.95, 1) / 2


def height(coefficients, differences):
    """The penalised log likelihood of 1:M sets, whose differences have the axes (sets, controls, terms)."""
    log_odds = np.pad(-differences @ coefficients, [(0, 0), (0, 1)])
    x, chance = np.pad(differences, [(0, 0), (0, 1), (0, 0)]), softmax(log_odds, axis=1)
    centred = x - np.einsum("sm,smt->st", chance, x)[:, None]
    information = np.einsum("sm,smi,smj->ij", chance, centred, centred)
    return np.linalg.slogdet(information)[1] / 2 - logsumexp(log_odds, axis=1).sum()


def simulated(seed, effects, controls=1, sets=200):
    """The differences of sets with skewed exposures."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 0.6, (sets, controls + 1, len(effects)))
    order = np.argsort(-(x @ effects + rng.gumbel(size=x.shape[:2])), axis=1)
    x = np.take_along_axis(x, order[..., None], axis=1)
    return x[:, :1] - x[:, 1:]


def firth(differences):
    x = np.pad(-differences, [(0, 0), (1, 0), (0, 0)])
    sets, members = np.indices(x.shape[:2]).reshape(2, -1)
    data = quietly(MatchedData.from_arrays, x.reshape(len(sets), -1), members == 0, sets)
    return rrjax.fit(data, "firth").summary()


@pytest.mark.parametrize(("n10", "n01"), [(7, 0), (5, 2)])
def test_a_half_is_added_to_each_discordant_count(n10, n01):
    row = firth(np.r_[[1.0] * n10, [-1.0] * n01, np.zeros(193)].reshape(200, 1, 1)).iloc[0]
    assert row["estimate"] == pytest.approx(np.log((n10 + 0.5) / (n01 + 0.5)), abs=1e-7)
    points = np.array([row["estimate"], row["lower"], row["upper"], 0])
    heights = (n10 + 0.5) * log_expit(points) + (n01 + 0.5) * log_expit(-points)
    np.testing.assert_allclose(
        chi2.sf(2 * (heights[0] - heights[1:]), 1), [0.05, 0.05, row["p_value"]], rtol=1e-6
    )


@pytest.mark.parametrize("wild", [[999], [-999], [60], [1e6], [999, 400], [999, -999]], ids=str)
@pytest.mark.parametrize("effect", [0.8, 0.45, 0.3, 0])
def test_the_highest_peak_and_the_outermost_limits_match_a_grid(effect, wild):
    differences = simulated(1, [effect])
    differences[: len(wild), 0, 0] = wild
    row = firth(differences).iloc[0]
    sizes = np.geomspace(1e-8, 2, 4000)
    grid = np.r_[-sizes[::-1], 0, sizes, row["estimate"]]
    margins = np.outer(grid, differences)
    heights = (
        log_expit(margins).sum(1) + np.log(expit(margins) * expit(-margins) @ differences.ravel() ** 2) / 2
    )
    assert heights[-1] > heights.max() - 1e-9
    inside = grid[heights > heights[-1] - CUT]
    np.testing.assert_allclose([row["lower"], row["upper"]], [inside.min(), inside.max()], rtol=0.005)
    assert row["p_value"] == pytest.approx(chi2.sf(2 * (heights[-1] - heights[4000]), 1), rel=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("controls", [1, 3])
def test_several_wild_exposures_match_scipy_from_every_corner(controls, seed):
    effects = np.array([0.8, 0.3, 0.15])
    differences = simulated(seed, effects, controls, sets=120)
    differences[0, :, 0] += 999  # a case's value
    differences[1, :, 1] += 5000
    differences[2, 0, 2] += [300, -300][seed % 2]  # a control's
    table = firth(differences)

    def highest(term=None, value=0.0):
        free = np.arange(3) != term

        def loss(at):
            return -height(np.where(free, at, value), differences)

        corners = itertools.product([0, 1.5], repeat=3)
        # Nelder and Mead's method first, since a gradient by differences cannot see the narrow ridges.
        starts = {tuple(effects * corner * free + 1e-4) for corner in corners}
        ends = [minimize(loss, start, method="Nelder-Mead", options={"fatol": 1e-6}).x for start in starts]
        return -min(minimize(loss, end).fun for end in ends)

    top = height(table["estimate"].to_numpy(), differences)
    assert top > highest() - 1e-6
    for term, side in itertools.product([0, 1], ["lower", "upper"]):
        assert highest(term, table[side].iloc[term]) == pytest.approx(top - CUT, abs=1e-3)


def check_firth(frame, names, terms):
    table = rrjax.fit(
        quietly(MatchedData.from_frame, frame, case="case", strata="set", exposures=names), "firth"
    )
    table, sets = table.summary(), small_sets(frame, names)
    estimate = table["estimate"].to_numpy()
    np.testing.assert_allclose(np.sqrt(np.diag(np.linalg.inv(derivatives(sets, estimate)[2]))), table["se"])
    for term in terms:
        row = table.iloc[term]
        drops = [
            penalised_drop(sets, estimate, term, row[column]) for column in ("estimate", "lower", "upper")
        ]
        np.testing.assert_allclose(drops, [0, chi2.ppf(0.95, 1), chi2.ppf(0.95, 1)], atol=1e-5)


@pytest.mark.thorough
def test_firth_on_separated_data_matches_scipy():
    frame = read("infert").query("set <= 14").assign(x=lambda f: f["case"] * (f["set"] % 2))
    check_firth(frame, ["x", "induced"], [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["complete_separation", "quasi_separation"])
def test_firth_on_the_separated_files_matches_scipy(name):
    rows = awkward(name, scale="none").rows
    frame = pd.DataFrame(rows.x, columns=["a", "b", "x"]).assign(case=rows.case, set=rows.set_index)
    check_firth(frame.query("set % 3 == 0"), ["a", "b", "x"], [0, 1, 2])


@pytest.mark.slow
def test_firth_and_reduced_profiles_on_sets_with_several_cases():
    frame = read("bacteria")
    check_firth(frame, ["late", "late_x_active"], [0, 1])
    themes = {"time": {"week": 0.5, "late": -2.0}, "drug": {"late_x_active": 1.0}}
    columns = {"exposures": ["week", "late", "late_x_active"], "themes": themes}
    data = quietly(MatchedData.from_frame, frame, case="case", strata="set", **columns)
    fit = rrjax.fit(data, "reduced", interval="profile", level=0.9)
    effects = fit.theme_effects()
    sets = small_sets(frame.assign(time=0.5 * frame["week"] - 2 * frame["late"]), ["time", "late_x_active"])
    for limit in effects.loc["time", ["lower", "upper"]]:
        drop = penalised_drop(sets, effects["estimate"].to_numpy(), 0, limit, penalty=0)
        assert drop == pytest.approx(chi2.ppf(0.9, 1), abs=1e-5)
    np.testing.assert_allclose(
        fit.summary().loc["late", "lower"], -2 * effects.loc["time", "upper"], rtol=1e-6
    )
