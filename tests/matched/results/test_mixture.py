"""Exposures raised together."""

import numpy as np
import pytest

import rrjax
from rrjax import MatchedData
from rrjax.errors import SettingsError
from rrjax.matched.results.codebook import Codebook
from rrjax.matched.results.mixture import rises
from tests.matched.support import answers, measured, mixture_study, quietly

R = answers("matched/bdendo/mixture.json")


@pytest.mark.parametrize("counts", [None, "count"])
@pytest.mark.parametrize("per", ["sd", "iqr"])
def test_effects_and_shares_are_rs(per, counts):
    fit, wanted = rrjax.fit(mixture_study(counts=counts), "full"), R[f"{per}_counts" if counts else per]
    effect, shares = fit.mixture_effect(per), fit.mixture_shares(per)
    assert list(effect.index) == ["all", "metal", "drug"]
    for column in ("estimate", "se", "p_value"):
        np.testing.assert_allclose(effect[column], wanted[column], rtol=1e-6)
    np.testing.assert_allclose(effect["upper"] - effect["estimate"], 1.959964 * effect["se"], rtol=1e-6)
    np.testing.assert_allclose(shares["share"], wanted["share"], rtol=1e-6)
    assert list(shares.index[shares["direction"] == "negative"]) == ["zinc"]


def test_a_bayesian_mixture_sums_each_draw():
    fit = rrjax.fit(mixture_study(), "ridge")
    draws, found = fit.draws("beta") @ R["iqr"]["per"][:5], fit.mixture_effect().loc["all"]
    wanted = [draws.mean(), *np.quantile(draws, [0.025, 0.975]), (draws > 0).mean()]
    np.testing.assert_allclose(found[["estimate", "lower", "upper", "p_positive"]], wanted, rtol=1e-6)
    assert fit.mixture_shares()["estimate"].sum() == pytest.approx(found["estimate"])
    assert list(fit.mixture_effect(exposures=["est"]).index) == ["all", "drug"]


@pytest.mark.thorough
def test_with_clusters_the_p_value_agrees_with_the_interval():
    data = mixture_study(cluster="clinic")
    first = rrjax.fit(data, "full")
    p = first.summary().loc["zinc", "p_value"]
    edge = rrjax.fit(data, "full", level=float(1 - p)).mixture_effect(exposures="zinc").loc["all"]
    assert edge["upper"] == pytest.approx(0, abs=1e-5) and edge["p_value"] == pytest.approx(p, rel=1e-4)


def test_every_member_rises_whatever_its_weight_and_only_once():
    data = mixture_study(themes={"all": {"lead": -2.0, "zinc": 0.5}, "b": ["zinc", "est"]})
    table = rises(Codebook.of(data), "unit", None)
    assert list(table.index) == ["all", "all (theme)", "b"]
    np.testing.assert_array_equal(table, [[1, 1, 1, 0], [1, 1, 0, 0], [0, 1, 1, 0]])


@pytest.mark.parametrize("terms", ["dose", "ns(lead, df=2)", "lead + I(lead^2)", "lead * est"])
def test_terms_that_cannot_rise_together_are_refused_unless_others_are_named(terms):
    formula = f"case ~ I(zinc / age) + I(known / age) + {terms} + strata(set)"
    book = Codebook.of(quietly(MatchedData.from_formula, formula, measured()))
    assert list(book.entangled) == list(book.exposures[2:])
    with pytest.raises(SettingsError, match="cannot all be raised together"):
        rises(book, "iqr", None)
    assert np.count_nonzero(rises(book, "iqr", book.exposures[:2])) == 2
    with pytest.raises(SettingsError, match="no exposure 'age'"):
        rises(book, "iqr", "age")


@pytest.mark.parametrize(
    ("confounders", "entangled"), [("I(lead^2)", ["lead"]), ("est + lead:est", ["lead"]), ("age", [])]
)
def test_an_exposure_cannot_rise_without_a_confounder_that_is_made_from_it(confounders, entangled):
    formula = f"case ~ I(zinc / age) + lead + strata(set) | {confounders}"
    assert Codebook.of(quietly(MatchedData.from_formula, formula, measured())).entangled == entangled
