"""Effects per SD, per IQR and per any increment."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rrjax
from rrjax import MatchedData, RrjaxWarning
from rrjax.errors import SettingsError
from rrjax.matched.results.codebook import Codebook, increments
from rrjax.matched.results.increments import Spread
from tests.matched.support import answers, measured, mixture_study, quietly

R = answers("matched/bdendo/mixture.json")


@pytest.mark.parametrize("counts", [None, "count"])
@pytest.mark.parametrize("per", ["sd", "iqr"])
def test_odds_ratios_are_rs(per, counts):
    table = rrjax.fit(mixture_study(counts=counts), "full").summary(per=per)
    wanted = R[f"{per}_counts" if counts else per]
    for column in ("per", "odds_ratio", "or_lower"):
        np.testing.assert_allclose(table[column], wanted[column], rtol=1e-7)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 4)), min_size=2, max_size=12))
def test_a_count_is_that_many_people(pairs):
    values, copies = np.array(pairs, float).T
    people, found = np.repeat(values, copies.astype(int)), Spread.of(values, copies)
    wanted = [people.std(ddof=1), np.ptp(np.quantile(people, [0.25, 0.75]))]
    np.testing.assert_allclose(found[:2], wanted, atol=1e-12)


def test_spreads_are_of_the_analysed_people_as_they_were_read():
    frame = measured()
    frame.loc[frame["set"] % 4 == 0, ["lead", "zinc"]] = [1000.0, np.nan]
    data, wanted = mixture_study(frame), frame.dropna(subset="zinc")["lead"].std()
    frame.loc[:, "lead"] = 0.0
    assert Codebook.of(data).spreads["lead"].sd == pytest.approx(wanted)


def test_a_dict_leaves_the_rest_per_unit_and_a_fall_turns_the_effect_round():
    fit = rrjax.fit(mixture_study(), "ridge")
    plain, table = fit.summary(), fit.summary(per={"zinc": -10, "lead": "iqr"})
    np.testing.assert_allclose(table["per"], [1, R["iqr"]["per"][1], -10, 1, 1, 1])
    wanted = fit.contrast({"zinc": -10})
    np.testing.assert_allclose(table.loc["zinc", wanted.index].astype(float), wanted)
    pd.testing.assert_series_equal(table.loc["age", plain.columns], plain.loc["age"])
    np.testing.assert_allclose(fit.summary(standardised=True)["estimate"], plain["estimate"] * fit.data.scale)
    printed = repr(fit.report(per={"zinc": -10, "lead": "iqr"}))
    assert "zinc, per -10" in printed and f"lead, per IQR ({R['iqr']['per'][1]:.3g})" in printed


def test_levels_and_splines_stay_as_they_are_and_a_product_follows_its_columns():
    frame = measured().assign(est=lambda f: 5 + 2 * f["est"])
    formula = "case ~ log(lead) * zinc + est + ns(known, df=2) + log(lead):factor(non) + strata(set) | dose"
    book = Codebook.of(data := quietly(MatchedData.from_formula, formula, frame))
    used = frame.loc[data.rows.labels]
    lead, zinc = np.log(used["lead"]).std(), used["zinc"].std()
    wanted = {"log(lead)": lead, "zinc": zinc, "est": 2, "log(lead):zinc": lead * zinc}
    wanted["log(lead):factor(non)[T.1]"] = lead
    assert wanted.keys() <= set(book.terms)
    np.testing.assert_allclose(increments(book, "sd")[0], [wanted.get(term, 1) for term in book.terms])
    with pytest.raises(SettingsError, match="no increment of its own"):
        increments(book, {"dose": 2})
    split = Codebook.of(mixture_study(scale="median"))
    np.testing.assert_allclose(increments(split, "sd")[0], [1] * 5 + R["sd"]["per"][5:])


def test_an_iqr_of_zero_gives_way_to_the_sd():
    frame = measured().assign(lead=lambda f: f["lead"] * (f["row"] % 6 == 0))
    with pytest.warns(RrjaxWarning, match="IQR of 'lead' is zero"):
        amounts, words = increments(Codebook.of(mixture_study(frame)), "iqr")
    assert amounts[1] == pytest.approx(frame["lead"].std()) and words[1].startswith("per SD (")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": "SD"}, "must be one of"),
        ({"per": 10}, "or a dict"),
        ({"per": {"leed": 1}}, "Did you mean 'lead'"),
        ({"per": "sd", "standardised": True}, "not both"),
        *(({"per": {"lead": bad}}, "other than zero") for bad in (0, np.nan, np.inf, True, "10", None)),
    ],
)
def test_bad_increments_are_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        increments(Codebook.of(mixture_study()), **options)
