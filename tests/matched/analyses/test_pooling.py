"""Pooling against R's mice, and what it means for copies to share a working scale."""

import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax import CohortData, MatchedData, UnmatchedData
from rrjax.errors import DataError, SeparationError, SettingsError
from rrjax.matched.data.kinds.copies import on_one_scale
from tests.matched.support import DATA, THEMES, bdendo, study

FOLDER = DATA / "pooling"
MICE = pd.read_csv(FOLDER / "pooled.csv")
FRAMES = [copy.reset_index(drop=True) for _, copy in pd.read_csv(FOLDER / "copies.csv").groupby(".imp")]
FORMULAS = {
    "matched": (MatchedData, "case ~ x + z + g + strata(set)"),
    "cohort": (CohortData, "Surv(time, event) ~ x + z + g"),
    "unmatched": (UnmatchedData, "case ~ x + z + g"),
}
COLUMNS = ["estimate", "se", "lower", "upper", "p_value", "df", "fmi"]


def copies(model, formula=None, **options):
    kind, usual = FORMULAS[model]
    return [kind.from_formula(formula or usual, frame, **options) for frame in FRAMES]


def blurred(count=3, **options):
    """Copies of bdendo, whose shape the other tests have compiled, that differ in their ages."""
    frame, rng = bdendo(), np.random.default_rng(0)
    return [
        study(frame.assign(age=frame["age"] + rng.normal(0, n, len(frame))), **options) for n in range(count)
    ]


def mice(model, df=np.nan):
    return MICE[(MICE["model"] == model) & np.isclose(MICE["dfcom"], df, equal_nan=True)].set_index("term")[
        COLUMNS
    ]


@pytest.mark.parametrize(
    "model", ["matched", *(pytest.param(m, marks=pytest.mark.thorough) for m in list(FORMULAS)[1:])]
)
def test_rubins_rules_are_those_of_mice_whatever_each_copys_working_scale(model):
    fits, wanted = rrjax.fit_many(copies(model), "full"), mice(model)
    assert len({fit.data.scale[0] for fit in fits}) == 5
    for pooled in (rrjax.pool(fits), rrjax.fit(copies(model), "full")):
        np.testing.assert_allclose(pooled.summary()[COLUMNS], wanted[-4:], rtol=1e-5)
        np.testing.assert_allclose(pooled.contrast({"x": 1})[COLUMNS], wanted.loc["x"], rtol=1e-5)
        if model == "unmatched":
            np.testing.assert_allclose(pooled.intercept(), wanted.iloc[0, :4], rtol=1e-5)
    if model == "matched":
        np.testing.assert_allclose(
            rrjax.pool(fits, df=np.inf).summary()[COLUMNS], mice(model, np.inf), rtol=1e-5
        )
    if model == "unmatched":
        test, theirs = rrjax.joint_test(rrjax.pool(fits, df=np.inf), "g"), pd.read_csv(FOLDER / "joint.csv")
        np.testing.assert_allclose([test.statistic / test.df, test.p_value], theirs.iloc[0], rtol=1e-5)


def test_a_pooled_fit_is_printed_saved_and_pooled_from_files(tmp_path):
    fits = rrjax.fit_many(copies("matched"), "full")
    pooled = rrjax.pool(fits)
    assert "Rubin's rules over 5 imputed copies" in " ".join(repr(pooled).split())
    for number, fit in enumerate([*fits, pooled]):
        fit.save(tmp_path / f"{number}.npz")
    *loaded, reloaded = (rrjax.load_fit(tmp_path / f"{number}.npz") for number in range(6))
    for other in (rrjax.pool(loaded), reloaded):
        pd.testing.assert_frame_equal(other.summary("iqr"), pooled.summary("iqr"))
        pd.testing.assert_series_equal(other.contrast({"x": 1, "z": 2}), pooled.contrast({"x": 1, "z": 2}))
        pd.testing.assert_series_equal(other.predict(FRAMES[0]), pooled.predict(FRAMES[0]))
        assert repr(other) == repr(pooled)
    sums = pd.DataFrame([fit.contrast({"x": 1, "z": 2}) for fit in fits])
    total = (sums["se"] ** 2).mean() + 1.2 * sums["estimate"].var()
    assert pooled.contrast({"x": 1, "z": 2})["se"] == pytest.approx(np.sqrt(total))
    assert pooled.summary("sd").loc["x", "per"] == pytest.approx(np.mean([f["x"].std() for f in FRAMES]))
    with pytest.raises(SettingsError, match="the fit is pooled"):
        rrjax.influence(pooled)


def test_a_pooled_fit_in_format_2_opens_whole():
    fit = rrjax.load_fit(DATA / "saved" / "pooled-2.npz")
    np.testing.assert_allclose(fit.summary()[COLUMNS], mice("matched"), rtol=1e-5)
    np.testing.assert_allclose(fit.contrast({"x": 1})[COLUMNS], mice("matched").loc["x"], rtol=1e-5)


def test_groups_have_the_firsts_breaks():
    split = "case ~ cut(x, c(-Inf, mean(x), Inf)) + strata(set)"
    first, second = on_one_scale(copies("matched", split))[:2]
    wanted = copies("matched", split.replace("mean(x)", str(FRAMES[0]["x"].mean())))[1]
    assert second.terms == first.terms
    np.testing.assert_allclose(second.rows.x, wanted.rows.x)
    wider = MatchedData.from_formula(split := "case ~ cut(x, 2) + strata(set)", FRAMES[1].eval("x = 2 * x"))
    with pytest.raises(DataError, match="Give breaks that are fixed"):
        on_one_scale([copies("matched", split)[0], wider])


@pytest.mark.parametrize("model", FORMULAS)
def test_copies_get_the_firsts_units_knots_and_medians(model):
    formula = FORMULAS[model][1].replace("x + z", "ns(x, df=2) + I(x * z)")
    themes = {"listed": ["ns(x, df=2)"], "weighted": {"I(x * z)": 2, "g": -1}}
    first, second = on_one_scale(copies(model, formula, themes=themes))[:2]
    knots = FRAMES[0]["x"].quantile([0, 0.5, 1]).to_list()
    fixed = f"ns(x, knots={knots[1]}, Boundary.knots=c({knots[0]}, {knots[2]}))"
    wanted = copies(model, formula.replace("ns(x, df=2)", fixed))[1]
    np.testing.assert_array_equal(second.scale, first.scale)
    np.testing.assert_allclose(second.rows.x * second.scale, wanted.rows.x * wanted.scale, atol=1e-12)
    np.testing.assert_allclose(second.themes.matrix, first.themes.matrix)
    np.testing.assert_allclose(second.themes.scale, first.themes.scale)
    split = on_one_scale(copies(model, scale="median"))
    assert all(each.cutoffs.equals(split[0].cutoffs) for each in split)


def test_fits_that_are_not_of_one_model_and_study_are_refused():
    fits = rrjax.fit_many(copies("matched"), "full")
    kind, formula = FORMULAS["matched"]
    refused = {
        "two fits or more": fits[:1],
        "a list of two fits": [rrjax.pool(fits)] * 2,
        "was fitted by": [
            fits[0],
            rrjax.Fit(fits[1].data, rrjax.FullMLE(0.9), 0, fits[1].values, fits[1]._kept),
        ],
    }
    for message, given in refused.items():
        with pytest.raises(SettingsError, match=message):
            rrjax.pool(given)
    others = {
        "other people": [kind.from_formula(formula, FRAMES[1][3:]), *copies("matched")[1:]],
        "other terms": [kind.from_formula(formula.replace("z", "time"), FRAMES[1]), *copies("matched")[1:]],
        "summaries of its own": copies("matched", formula.replace("x", "scale(x)")),
    }
    for message, datasets in others.items():
        with pytest.raises(DataError, match=message):
            rrjax.pool(rrjax.fit_many(datasets, "full"))
    with pytest.raises(DataError, match="Data set 2 has another model"):
        rrjax.fit(others["other terms"], "full")
    separated = kind.from_formula(formula, FRAMES[1].assign(x=FRAMES[1]["case"]))
    with pytest.raises(SeparationError, match="Copy 5 of 5 cannot be pooled"):
        rrjax.fit([*copies("matched")[1:], separated], "full")


@pytest.mark.thorough
def test_bayesian_fits_are_pooled_by_their_draws_in_the_users_units():
    fits = rrjax.fit_many(blurred(), "ridge")
    pooled = rrjax.pool(fits)
    for name in ("coefficients", "gamma", "sigma"):
        np.testing.assert_allclose(
            pooled.draws(name), np.concatenate([f.draws(name) for f in fits]), rtol=1e-5
        )
    draws = pooled.draws("confounders")
    row = pooled.summary().loc["age", ["lower", "upper"]].astype(float)
    np.testing.assert_allclose(row, np.quantile(draws, [0.025, 0.975]))
    assert "draws are pooled over 3" in " ".join(repr(pooled).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((name, {}) for name in ("reduced", "firth", "eb2", "partial_factor")),
        ("full", {"cluster": "clinic"}),
    ],
)
def test_identical_copies_give_about_the_one_fit(method, options):
    data = study(**options)
    alone, pooled = rrjax.fit(data, method), rrjax.fit([data] * 3, method)
    ours, theirs = pooled.summary(), alone.summary()
    assert (abs(ours["estimate"] - theirs["estimate"]) < 0.1 * theirs["se"]).all()
    widths = [table["upper"] - table["lower"] for table in (ours, theirs)]
    np.testing.assert_allclose(*widths, rtol=0.12)
    np.testing.assert_allclose(ours["fmi"], 2 / (ours.get("df", np.inf) + 3), atol=0.01)
    if method != "eb2":
        assert list(pooled.theme_effects().index) == list(THEMES)


@pytest.mark.slow
def test_the_priors_width_is_varied_on_pooled_copies():
    fits = rrjax.prior_sensitivity(blurred(), [2, 30], seed=1)
    ours, theirs = fits["prior OR 30"].summary(), rrjax.fit(blurred(), odds_ratio=30).summary()
    assert "fmi" in ours
    assert (abs(ours["estimate"] - theirs["estimate"]) < 0.1 * theirs["se"]).all()
    assert (fits["prior OR 2"].summary()["se"] < ours["se"]).mean() > 0.5
