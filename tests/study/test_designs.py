import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rrjax import MatchedData, RrjaxError
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import log_likelihood, reparametrise
from rrjax.study import (
    LinearDesign,
    ResampledDesign,
    ThresholdDesign,
    choose_cases,
    make_dataset,
    matched_arrays,
    simulate,
    simulate_power,
    working_unit,
)

MANY = 40_000


def within_error(found, expected, sd, count):
    np.testing.assert_allclose(found, expected, atol=4.5 * sd / math.sqrt(count), rtol=0)


def assert_same_model(arrays, data, unit=1.0):
    """The design's arrays against those that `MatchedData` makes from its frame."""
    coefficients = np.cos(np.arange(arrays.n_terms))
    found, expected = (
        jax.jit(lambda groups, basis: log_likelihood(reparametrise(groups, basis), coefficients))(*each)
        for each in [
            (arrays.groups, np.eye(arrays.n_terms)),
            (data.arrays.groups, np.diag(data.scale / unit)),
        ]
    )
    assert float(found) == pytest.approx(float(expected), rel=1e-10)


def test_equation_16():
    # Five fair exposures have more than one present with chance 26/32.
    variance = (1 + 2**2) * 26 / 32 * 6 / 32 * ThresholdDesign(rho2=0.2, psi=2).eta1 ** 2
    assert variance / (variance + math.pi**2 / 3) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("correlated", "prevalence", "correlation"),
    [(False, 0.5, 0), pytest.param(True, 0.25, 0.278, marks=pytest.mark.thorough)],
)
def test_threshold_data(correlated, prevalence, correlation):
    design = ThresholdDesign(
        0.2, 2, MANY, theme1=4, theme2=6, noise=3, correlated=correlated, wrong_themes=correlated
    )
    arrays, truth, frame = make_dataset(design)
    x = frame[design.terms].to_numpy()
    within_error(x[:, :10].mean(axis=0), prevalence, 0.5, 2 * MANY)
    within_error(np.corrcoef(x[:, :10].T)[np.triu_indices(10, 1)], correlation, 1.1, 2 * MANY)
    for total in (3, 6):
        noise = x[x[:, :10].sum(axis=1) == total, 10:]
        within_error(noise.mean(), 1 / (1 + math.exp(5 - total)), 0.5, noise.size)

    cases, controls = x[frame["case"] == 1], x[frame["case"] == 0]
    np.testing.assert_array_equal(arrays.groups[0].x, cases - controls)
    over = [
        np.c_[each[:, :4].sum(axis=1) > 1, each[:, 4:10].sum(axis=1) > 1] * 1 for each in (cases, controls)
    ]
    for theme, log_odds_ratio in enumerate([design.eta1, 2 * design.eta1]):
        gap = (over[0] - over[1])[over[0][:, 1 - theme] == over[1][:, 1 - theme], theme]
        within_error((gap[gap != 0] > 0).mean(), 1 / (1 + math.exp(-log_odds_ratio)), 0.5, np.sum(gap != 0))
    assert truth["eta2"] == 2 * design.eta1
    themes = [[1] * 13] if correlated else [[1] * 4 + [0] * 9, [0] * 4 + [1] * 6 + [0] * 3]
    assert arrays.themes.T.tolist() == themes


MATRIX = np.array([[1, 0.6, -0.3], [0.6, 1, 0], [-0.3, 0, 1]])
LOADINGS = np.array([[0.8, 0], [0.5, 0.5], [0, -0.9]])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"correlation": 0.4}, np.full((3, 3), 0.4)),
        ({"correlation": -0.4}, np.full((3, 3), -0.4)),
        ({"correlation": MATRIX.tolist()}, MATRIX),
        ({"loadings": LOADINGS}, LOADINGS @ LOADINGS.T),
    ],
)
def test_linear_exposures_have_the_stated_correlation(settings, expected):
    frame = make_dataset(LinearDesign([0, 0, 0], MANY, **settings)).frame
    within_error(frame.iloc[:, 2:].cov(), np.where(np.eye(3), 1, expected), 1.5, 2 * MANY)


def test_a_linear_data_set_is_what_a_user_would_get_from_its_frame(float64):
    themes = {"listed": ["a", "b"], "weighted": {"b": 2.0, "c": 0.5}}
    effects = {"a": 0.5, "b": -0.3, "c": 0, "age": 0.2}
    design = LinearDesign(
        effects, 2000, 2, 0.3, prevalence=[None, 0.2, None, None], themes=themes, confounders=1
    )
    arrays, truth, frame = make_dataset(design)
    data = MatchedData.from_frame(frame, case="case", strata="set", themes=themes, confounders=["age"])
    np.testing.assert_allclose(truth.divisor, data.scale)
    np.testing.assert_allclose(arrays.themes, data.arrays.themes)
    assert_same_model(arrays, data, truth.divisor)
    within_error(frame["b"].mean(), 0.2, 0.4, 6000)


def test_the_mle_recovers_a_linear_designs_effects():
    design = LinearDesign(
        [0.4, 0.4, -0.5, 0], 600, 2, 0.4, prevalence=[None, None, 0.3, 0.3], themes={"t": [0, 1]}
    )
    result = simulate(design, ["full"], 400)
    table = result.table(by="term").set_index("measure")
    small_sample_bias = 0.005
    assert (table.loc["bias", "value"].abs() < 4 * table.loc["bias", "mcse"] + small_sample_bias).all()
    within_error(table.loc["coverage", "value"], 0.95, 0.22, 400)
    within_error(table.loc["model_se", "value"].to_numpy() / table.loc["empirical_se", "value"], 1, 0.71, 400)
    assert result.table()["group"].unique().tolist() == ["t", "other", "all"]


def test_several_cases_are_chosen_with_their_conditional_probability(float64):
    log_odds = np.array([0.5, -1, -np.inf, 2, 0, 0.3])
    choose = jax.jit(lambda key: choose_cases(key, jnp.tile(log_odds, (MANY, 1)), jnp.full(MANY, 2), 3))
    codes = np.asarray(choose(jax.random.key(0))) @ 2 ** np.arange(6)
    pairs = list(itertools.combinations([0, 1, 3, 4, 5], 2))
    counts = [np.sum(codes == 2**first + 2**second) for first, second in pairs]
    odds = np.exp([log_odds[list(pair)].sum() for pair in pairs])
    assert sum(counts) == MANY
    assert stats.chisquare(counts, MANY * odds / odds.sum()).pvalue > 0.001


def real_frame(most_cases):
    random, sets = np.random.default_rng(0), []
    for label in range(30):
        size, cases = 3 + label % 3, 1 + label % most_cases
        dose = 50 + 10 * random.normal(size=size)
        columns = {"dose": dose, "smokes": random.random(size) < 0.4, "shift": random.normal(size=size)}
        sets.append(
            pd.DataFrame({"set": label, "case": np.arange(size) < cases, "count": 1 + label % 3, **columns})
        )
    return pd.concat(sets, ignore_index=True)


def real_data(frame, **options):
    return MatchedData.from_frame(frame, case="case", strata="set", exposures=["dose", "smokes"], **options)


@pytest.mark.parametrize("most_cases", [1, pytest.param(2, marks=pytest.mark.thorough)])
def test_resampled_sets_are_real_ones_with_cases_from_the_stated_effects(most_cases, float64):
    original = real_frame(most_cases)
    data = real_data(original, offset="shift", counts="count")
    arrays, truth, frame = make_dataset(ResampledDesign(data, {"dose": 0.08}, sets=3000))

    def kinds(table):
        sets = table.groupby("set")
        return pd.Series(list(zip(sets.size(), sets["case"].sum(), sets["dose"].std().round(8), strict=True)))

    assert set(kinds(frame)) == set(kinds(original))
    within_error(
        frame.groupby("set").size().value_counts(normalize=True)[[3, 4, 5]], [1 / 6, 2 / 6, 3 / 6], 0.5, 3000
    )
    assert_same_model(arrays, real_data(frame, offset="offset"), truth.divisor)

    # At the true effects the score has mean 0, with the information as its variance.
    def likelihood(effects):
        return log_likelihood(arrays.groups, effects * truth.divisor)

    score, hessian = jax.jit(lambda at: (jax.grad(likelihood)(at), jax.hessian(likelihood)(at)))(
        np.array([0.08, 0])
    )
    assert score @ np.linalg.solve(-hessian, score) < stats.chi2.isf(0.001, 2)


def test_planning_ignores_the_order_of_rows_but_not_the_values():
    frame = real_frame(1)
    first, shuffled, other = (
        ResampledDesign(real_data(each), {"dose": 0.1}).source
        for each in (frame, frame.sample(frac=1, random_state=0), frame.assign(dose=frame["dose"] ** 2))
    )
    assert first == shuffled != other


def test_power_from_real_pairs_agrees_with_mcnemars_exact_sum():
    # Half the pairs are discordant, so the fit is that of a binomial count among a binomial number of pairs.
    frame = pd.DataFrame({"set": [0, 0, 1, 1], "case": [1, 0, 1, 0], "exposed": [5, 0, 0, 0]})
    data = MatchedData.from_frame(frame, case="case", strata="set", exposures=["exposed"])
    result = simulate_power(data, {"exposed": math.log(3) / 5}, [30], replicates=4000)
    power = result.table(failed="not_selected").query("measure == 'power' and group == 'all'").iloc[0]
    exact = sum(
        stats.binom.pmf(n, 30, 0.5) * stats.binom.pmf(k, n, 0.75)
        for n in range(2, 31)
        for k in range(1, n)
        if abs(math.log(k / (n - k))) > stats.norm.isf(0.025) * math.sqrt(1 / k + 1 / (n - k))
    )
    assert abs(power["value"] - exact) < 4 * power["mcse"]
    separated = (0.5 + 0.5 * 0.75) ** 30 + (0.5 + 0.5 * 0.25) ** 30
    within_error(power["n_failed"] / 4000, separated, math.sqrt(separated), 4000)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ThresholdDesign(rho2=1), "rho2"),
        (lambda: ThresholdDesign(rho2="0.1"), "rho2"),
        (lambda: ThresholdDesign(sets=2.5), "sets"),
        (lambda: ThresholdDesign(prevalence=1), "prevalence"),
        (lambda: ThresholdDesign(correlated="no"), "True or False"),
        (lambda: ThresholdDesign(cutoffs=(80, 95)), "cutoffs"),
        (lambda: ThresholdDesign(theme1=1, theme2=1), "rho2 must be 0"),
        (lambda: LinearDesign([]), "effects"),
        (lambda: LinearDesign(["big"]), "must be numbers"),
        (lambda: LinearDesign([np.nan]), "missing or infinite"),
        (lambda: LinearDesign([0, 0], terms=["a", "a"]), "different names"),
        (lambda: LinearDesign([0, 0, 0], correlation=-0.6), "from -0.5 to 1"),
        (lambda: LinearDesign([0, 0], correlation=MATRIX), "2 x 2"),
        (lambda: LinearDesign([0, 0, 0], correlation=2 * MATRIX), "ones on its diagonal"),
        (lambda: LinearDesign([0, 0], correlation=[[1, 2], [2, 1]]), "eigenvalue"),
        (lambda: LinearDesign([0, 0, 0], loadings=2 * LOADINGS), "row 2"),
        (lambda: LinearDesign([0, 0, 0], correlation=0.1, loadings=LOADINGS), "not both"),
        (lambda: LinearDesign([0, 0], prevalence=30), "prevalence"),
        (lambda: LinearDesign([0, 0], themes={"t": [1, 2]}), "places from 0 to 1"),
        (lambda: LinearDesign([0, 0], groups={"g": ["y"]}), "'y', which is not a term"),
        (lambda: LinearDesign([0, 0], groups=["x1"]), "groups must"),
        (lambda: LinearDesign([0], confounders=1), "no exposure"),
        (lambda: simulate(LinearDesign([0]), ["reduced"]), "needs themes"),
        (lambda: ResampledDesign(real_data(real_frame(1).eval("c = set // 2"), cluster="c"), {}), "clusters"),
        (lambda: ResampledDesign(real_data(real_frame(1).eval("w = count / 7"), weights="w"), {}), "weights"),
        (lambda: ResampledDesign(real_frame(1), {}), "MatchedData.from_frame"),
        (lambda: ResampledDesign(real_data(real_frame(1)), {"does": 1}), "'does'.*dose"),
        (lambda: ResampledDesign(real_data(real_frame(1)), [1, 0]), "by name"),
    ],
)
def test_bad_designs_are_named(make, message):
    with pytest.raises(RrjaxError, match=message):
        make()


def test_arrays_of_the_wrong_shape_are_named():
    with pytest.raises(SettingsError, match="sets, members, terms"):
        matched_arrays(np.zeros((10, 3)), np.zeros(10, int))


def test_labelled_settings_are_matched_to_the_terms_by_name():
    correlation = pd.DataFrame([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]], list("abc"), list("abc"))
    prevalence = pd.Series({"a": 0.05, "b": 0.3, "c": 0.5})
    design = LinearDesign({"c": 0.5, "a": 0, "b": 0}, correlation=correlation, prevalence=prevalence)
    assert design.correlation.tolist() == [[1, 0, 0], [0, 1, 0.9], [0, 0.9, 1]]
    assert design.prevalence.tolist() == [0.5, 0.05, 0.3]
    with pytest.raises(SettingsError, match="prevalence is labelled"):
        LinearDesign({"c": 0.5, "a": 0, "d": 0}, prevalence=prevalence)


def test_a_large_data_sets_working_unit_is_found_column_by_column(monkeypatch, float64):
    x = np.random.default_rng(0).normal(size=(50, 3, 4))
    expected = 2 * np.sqrt(x.var(axis=1, ddof=1).mean(axis=0))
    monkeypatch.setattr("rrjax.matched.data.wild_values.CELLS_AT_ONCE", 10)
    np.testing.assert_allclose(jax.jit(lambda x: working_unit(x, resistant=False))(x), expected)
