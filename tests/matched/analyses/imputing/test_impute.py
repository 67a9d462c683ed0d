"""What `impute` reads and returns, and that its copies recover what was lost."""

import numpy as np
import pandas as pd
import polars
import pytest
from scipy import stats
from scipy.special import expit

import rrjax
from rrjax.errors import ConvergenceError, DataError, SettingsError
from rrjax.matched.analyses.imputing import chain
from rrjax.matched.data.kinds.copies import may_be_copies, with_copies_alike

MATCHED, COHORT = {"case": "case", "strata": "set"}, {"time": "time", "event": "event"}
COLUMNS = ["lead", "z", "diet"]


def people(count, effect=0.8, seed=0):
    """One table with an outcome for each design. Log lead has the effect, and diet "b" has 0.7."""
    rng, sets = np.random.default_rng(seed), np.arange(count) // 2
    shared = rng.normal(size=count)[sets]
    z = shared / 2 + rng.normal(size=count)
    diet = np.argmax(np.column_stack([0 * z, z / 2, -z / 2 - 0.5]) + rng.gumbel(size=(count, 3)), axis=1)
    log_lead = shared + 0.3 * z + 0.4 * (diet == 1) + 0.7 * rng.normal(size=count)
    risk = effect * log_lead + 0.7 * (diet == 1)
    utility, time = (risk + rng.gumbel(size=count)).reshape(-1, 2), rng.exponential(np.exp(-risk))
    columns = {"set": sets, "lead": np.exp(log_lead), "z": z, "diet": np.array(list("abc"))[diet]}
    outcomes = {"case": (utility == utility.max(axis=1, keepdims=True)).ravel(), "event": time < 1.5}
    outcomes |= {"ill": rng.random(count) < expit(risk - 1), "time": np.minimum(time, 1.5)}
    return pd.DataFrame(columns | outcomes)


FRAME = people(120)


def with_cells(**cells):
    frame = FRAME.astype(dict.fromkeys(cells, object))
    for name, values in cells.items():
        frame.loc[: len(values) - 1, name] = values
    return frame


def impute(frame, **options):
    return rrjax.impute(frame, **MATCHED | {"columns": COLUMNS, "copies": 3} | options)


def test_only_gaps_change_and_censored_values_lie_under_their_own_limits():
    frame = with_cells(lead=["<LOD", " < 0.05", "n.d.", "\u22640.5", 0, "", None, "0.3"], diet=[None, " "])
    frame = frame.assign(code=pd.array([None, *np.arange(119) % 3], "Int64")).set_axis([7] * 120)
    given = frame.copy()
    copies = impute(frame, columns=[*COLUMNS, "code"], limits={"lead": 0.3}, log=["lead"])
    pd.testing.assert_frame_equal(frame, given)
    low = np.append([True] * 5 + [False] * 3, FRAME["lead"][8:] < 0.3)
    for copy in copies:
        lead = copy["lead"].to_numpy()
        assert (lead > 0).all() and (lead[low] < 0.5).all() and lead[1] < 0.05 and lead[7] == 0.3
        assert (np.delete(lead[low], 3) < 0.3).all() and copy.notna().all(axis=None)
        np.testing.assert_array_equal(lead[8:][~low[8:]], FRAME["lead"][8:][~low[8:]])
        pd.testing.assert_frame_equal(copy.drop(columns="lead")[2:], frame.drop(columns="lead")[2:])
        assert set(copy["diet"]) == set("abc") and set(copy["code"]) == {0, 1, 2}
    assert copies.imputed.loc["lead"].to_list() == [2, low.sum(), "lognormal"]
    assert not (copies[0]["lead"].to_numpy() == copies[1]["lead"].to_numpy())[low].any()


def test_a_seed_fixes_the_copies_for_any_form_of_the_table():
    frame = FRAME.assign(z=FRAME["z"].mask(FRAME.index < 9), batch=np.where(FRAME.index % 4, 0.2, 0.6))
    first, again, other = (
        impute(table, limits={"lead": "batch"}, seed=seed)
        for table, seed in [(frame, 0), (polars.from_pandas(frame), 0), (frame, 1)]
    )
    np.testing.assert_array_equal(first[2][["lead", "z"]], again[2][["lead", "z"]])
    assert not first[2]["z"].equals(other[2]["z"])
    assert ((first[0]["lead"] < frame["batch"]) == (frame["lead"] < frame["batch"])).all()


def test_a_censored_column_is_taken_as_logs_if_it_looks_lognormal():
    frame = people(400)
    copies = impute(frame.assign(z=frame["z"] + 9), limits={"lead": 0.7, "z": 8.5})
    assert copies.imputed["model"].to_list() == ["lognormal", "normal"]


def test_a_matching_variable_comes_from_the_set_and_a_row_outside_the_design_keeps_its_gap():
    frame = with_cells(lead=["<0.4"] * 4, case=[None]).assign(
        age=(40.5 + FRAME["set"]).mask(FRAME.index == 5)
    )
    copy = impute(frame, columns=["lead", "age"])[0]
    assert copy["age"][5] == 42.5 and copy["lead"].isna().to_list()[:4] == [True, False, False, False]
    pd.testing.assert_frame_equal(impute(FRAME)[1], FRAME)


def test_a_person_with_several_rows_is_imputed_once():
    whole = FRAME.assign(person=FRAME.index, start=0.0, diet=FRAME["diet"].mask(FRAME.index % 7 == 0))
    halves = [
        whole.assign(time=whole["time"] / 2, event=False),
        whole.assign(start=whole["time"] / 2, z=-whole["z"]),
    ]
    options = {"columns": COLUMNS, "limits": {"lead": 0.6}, "copies": 2}
    copy = rrjax.impute(pd.concat(halves), **COHORT, entry="start", id="person", **options)[0]
    assert (copy.groupby("person")[["lead", "diet"]].nunique() == 1).all(axis=None)


def test_copies_share_a_scale_in_fit_many_and_one_alone_says_that_it_is_not_the_result():
    model = MATCHED | {"exposures": ["lead", "z"], "confounders": ["diet"]}
    copies = impute(FRAME, limits={"lead": 1}, copies=5)
    datasets = [
        rrjax.MatchedData.from_frame(copy.assign(lead=np.log(copy["lead"])), **model) for copy in copies
    ]
    fits = rrjax.fit_many(datasets, "full")
    assert len({data.scale[0] for data in datasets}) == 5 and len({fit.data.scale[0] for fit in fits}) == 1
    alone, pooled = (" ".join(repr(fit).split()) for fit in (fits[0], rrjax.pool(fits)))
    assert "one imputed copy" in alone and "one imputed copy" not in pooled
    assert f"lead ({(FRAME['lead'] < 1).sum()} under a limit" in pooled
    with pytest.raises(DataError, match=r"rrjax\.impute"):
        rrjax.MatchedData.from_frame(with_cells(lead=["<LOD", "ND"]), **model)


def test_other_analyses_of_the_copies_keep_their_own_scales_and_are_not_pooled():
    copies = impute(FRAME, limits={"lead": 1}, copies=2)

    def data(number, exposure="lead", rows=slice(None), case=lambda case: case):
        copy = copies[number].assign(x=copies[number][exposure], case=case(FRAME["case"]))[rows]
        return rrjax.MatchedData.from_frame(copy, **MATCHED, exposures=["x"])

    whole, early, late = slice(None), slice(60), slice(60, None)
    for first, second in [
        (data(0), data(0, "z")),
        (data(0), data(1, "z")),
        (data(0), data(0, rows=slice(100))),
        (data(0, rows=early), data(1, rows=late)),
    ]:
        assert with_copies_alike([first, second])[1] is second
    halves = [data(number, rows=rows) for rows in (early, whole) for number in (0, 1)]
    scales = [each.scale[0] for each in with_copies_alike(halves)]
    assert scales == [halves[place].scale[0] for place in (0, 0, 2, 2)]
    for pair in [[data(0, rows=early), data(1, rows=late)], [data(0), data(0, case=np.logical_not)]]:
        with pytest.raises(DataError, match="other people or outcomes"):
            rrjax.fit(pair, "full")
    relabelled = [copy.sort_values("lead", ignore_index=True) for copy in copies]
    assert may_be_copies(
        *(rrjax.MatchedData.from_frame(c, **MATCHED, exposures=["lead"]) for c in relabelled)
    )


def test_a_draw_outside_the_breaks_does_not_drop_its_row():
    copy = impute(FRAME.assign(lead=FRAME["lead"].where(FRAME.index % 3 > 0)))[0]
    with pytest.raises(DataError, match=r"of an imputed copy\. Give breaks from -Inf"):
        rrjax.MatchedData.from_formula("case ~ cut(lead, c(0, 1, Inf)) + strata(set)", copy)
    with pytest.warns(
        rrjax.RrjaxWarning, match="Left out"
    ):  # z was not imputed, so that is the user's choice
        rrjax.MatchedData.from_formula("case ~ lead + cut(z, c(-1, 0, Inf)) + strata(set)", copy)


def test_measurements_with_a_limit_are_not_taken_for_categories():
    frame = with_cells(lead=["<LOD"]).astype({"lead": str}).astype({"lead": "category"})
    with pytest.raises(DataError, match="'lead' is taken for categories, but holds measurements and '<LOD'"):
        rrjax.MatchedData.from_frame(frame, **MATCHED, exposures=["lead"])


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (with_cells(lead=["<LOD"]), {}, r"'lead' has '<LOD' \(first in row 0\), but no detection limit"),
        (FRAME.assign(lead="<LOD"), {}, "'lead' has '<LOD'"),
        (with_cells(lead=["<0,05"]), {}, "'lead' must hold numbers.*decimal point"),
        (with_cells(lead=["high"]), {}, "'lead' must hold numbers, but has 'high'"),
        (with_cells(lead=[0]), {"log": "lead"}, "'lead' is in log=, but is zero or less in row 0"),
        (FRAME, {"limits": {"lead": 1e3}}, "'lead' has 0 measured values"),
        (FRAME, {"limits": {"lead": FRAME["lead"].nlargest(7).min()}}, "'lead' has 7 measured values"),
        (FRAME, {"limits": {"led": 1}}, "no column 'led'. Did you mean 'lead'"),
        (FRAME.assign(z=FRAME["z"].where(FRAME["case"])), {}, "'z' has no measured value among the controls"),
        (FRAME.assign(z=FRAME["set"].mask(FRAME["set"] == 3)), {}, "'z' is constant within 'set'"),
        (FRAME.assign(diet=[None, *map("d{}".format, range(119))]), {}, "the limit for these data is 57"),
        (FRAME.assign(diet=[None, *["yes"] * 119]), {"strata": None}, "'diet' has 119 measured values"),
        (FRAME.assign(case=FRAME["case"] + 1), {}, "case_value="),
    ],
)
def test_what_cannot_be_imputed_is_named(frame, options, message):
    with pytest.raises(DataError, match=message):
        impute(frame, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"copies": 1},
        {"seed": True},
        {"time": "time"},
        {"limits": 0.3},
        {"limits": {"lead": np.nan}},
        {"columns": []},
    ],
)
def test_settings_are_checked(options):
    with pytest.raises(SettingsError):
        impute(FRAME, **options)


def test_a_chain_that_has_not_settled_gives_no_copies(monkeypatch):
    monkeypatch.setattr(chain, "MOST_SPACING", 1)
    monkeypatch.setattr(chain, "LEAST_DRAWS", 200)
    with pytest.raises(ConvergenceError, match="'lead' had not settled"):
        impute(FRAME, limits={"lead": 2})


def test_effective_draws_are_those_of_an_autoregression():
    from scipy.signal import lfilter

    trace = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(20_000, 20)), axis=0)
    assert chain.effective_draws(trace).mean() == pytest.approx(20_000 / 9, rel=0.05)


def test_a_missing_value_has_the_t_distribution_of_a_regression():
    frame = FRAME[:24].assign(z=FRAME["z"].mask(FRAME.index == 0))
    drawn = [copy["z"][0] for copy in rrjax.impute(frame, case="ill", columns="z", copies=1000)]
    groups = frame.groupby("ill")["z"]
    own, squares = groups.get_group(frame["ill"][0]), ((frame["z"] - groups.transform("mean")) ** 2).sum()
    predictive = stats.t(21, own.mean(), np.sqrt(squares / 21 * (1 + 1 / own.count())))
    assert stats.kstest(drawn, predictive.cdf).pvalue > 0.001


@pytest.mark.thorough
@pytest.mark.parametrize("design", [MATCHED, COHORT, {"case": "ill"}], ids=["matched", "cohort", "unmatched"])
def test_copies_keep_the_association_with_the_outcome(design):
    """The score at the true effects is about zero for the whole table, and must stay so in the copies."""
    whole = people(3000, effect=1)
    lost = np.random.default_rng(1).random(3000) < expit(whole["z"] - 1)
    frame, limit = whole.assign(diet=whole["diet"].mask(lost)), whole["lead"].quantile(0.6)
    copies = rrjax.impute(frame, **design, columns=COLUMNS, limits={"lead": limit}, copies=10)

    def score(table):
        x = np.column_stack([np.log(table["lead"]), table["diet"] == "b"])
        risk = pd.Series(np.exp(x @ [1, 0.7]))
        if design is MATCHED:
            return (table["case"] - risk / risk.groupby(table["set"]).transform("sum")) @ x
        if design is not COHORT:
            residual = table["ill"] - risk / (np.e + risk)
        else:
            residual = table["event"] - risk * table["time"]
        return residual @ (x - x.mean(axis=0))

    scores = np.array([score(copy) for copy in copies])
    assert (abs(scores.mean(axis=0) - score(whole)) < 3.5 * scores.std(axis=0, ddof=1)).all()


@pytest.mark.slow
def test_many_correlated_censored_columns_are_drawn_with_the_right_centre_and_spread():
    rng = np.random.default_rng(1)
    x = 0.9 * rng.normal(size=(400, 3))[:, np.arange(30) % 3] + 0.45 * rng.normal(size=(400, 30))
    frame = pd.DataFrame(x).assign(set=np.arange(400) // 2, case=np.arange(400) % 2)
    copies = rrjax.impute(frame, **MATCHED, columns=range(30), limits=dict.fromkeys(range(10), 0.25), log=[])
    under = x[:, :10] < 0.25
    drawn = np.array([copy[list(range(10))].to_numpy()[under] for copy in copies])
    errors = (x[:, :10][under] - drawn.mean(axis=0)) / drawn.std(axis=0, ddof=1)
    assert abs(errors.mean()) < 0.25 and errors.std() == pytest.approx(1.08, abs=0.12)
