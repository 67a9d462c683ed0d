"""Saved fits."""

import json
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rrjax
from rrjax import MatchedData
from rrjax.errors import DataError, SettingsError, StoreError
from rrjax.matched.methods.registry import NAMES
from rrjax.matched.priors.ridge import Ridge
from rrjax.plots import plot_forest, plot_trace
from tests.matched.support import DATA, answers, measured, mixture_study, quietly, study, tiered

# Version 1. Never write these again: a new version gets new files beside them.
FIXTURES = DATA / "saved"


@pytest.fixture
def again(tmp_path):
    def again(fit, **options):
        fit.save(tmp_path / "fit.npz", **options)
        return rrjax.load_fit(tmp_path / "fit.npz")

    return again


def assert_same(loaded, fit):
    assert repr(loaded) == repr(fit) and repr(loaded.method) == repr(fit.method)
    assert repr(rrjax.journal_table(loaded, "iqr")) == repr(rrjax.journal_table(fit, "iqr"))
    calls = [lambda each: each.summary("sd"), lambda each: each.predict(measured()).to_frame()]
    if fit.has_contrasts:
        calls += [rrjax.Fit.mixture_effect, rrjax.Fit.theme_effects, rrjax.Fit.covariance]
    for call in calls:
        pd.testing.assert_frame_equal(call(loaded), call(fit), check_exact=True)
    assert sorted(loaded.draw_names) == sorted(fit.draw_names)
    for name in fit.draw_names:
        np.testing.assert_array_equal(loaded.draws(name), fit.draws(name))


@pytest.mark.parametrize("method", tiered(NAMES))
def test_every_method_comes_back_as_it_was(method, again):
    fit = rrjax.fit(study(), method)
    assert_same(again(again(fit)), fit)


def test_a_loaded_fit_is_plotted_and_says_what_needs_the_rows(again):
    loaded = again(fit := rrjax.fit(study(), "ridge"))
    assert loaded.sampler == fit.sampler and len(plot_trace(loaded, "sigma").axes) == 2
    first, second = (axes.collections[-1].get_offsets() for axes in plot_forest([fit, loaded]).axes)
    np.testing.assert_array_equal(first, second)
    for call in (rrjax.Fit.to_datatree, rrjax.cross_validate, lambda each: each.data):
        with pytest.raises(SettingsError, match="saved without them"):
            call(loaded)


@dataclass(frozen=True)
class Mine(Ridge):
    pass


@pytest.mark.slow
def test_a_users_prior_is_kept_as_text(again):
    fit = rrjax.fit(study(), rrjax.Bayes(prior=Mine(3.0, 1.0)))
    assert_same(loaded := again(fit), fit)
    assert "Mine(" in repr(loaded.method)


@pytest.mark.thorough
def test_a_loaded_method_is_never_refitted(again):
    with pytest.raises(SettingsError, match="only as text"):
        rrjax.cross_validate(again(rrjax.fit(study(), "two_stage"), with_data=True))


def by_set(key, data):
    x = data.groups[0].x
    return rrjax.Estimates(0, {"estimate": jnp.ones(data.n_terms), "by_set": x}, {"by_set": x})


def test_no_persons_values_are_saved_unless_asked_for(again, tmp_path):
    frame = measured().assign(
        set=lambda f: "family " + f["set"].astype(str), dose=lambda f: f["dose"].fillna("low")
    )
    frame.index = [f"person {row}" for row in frame.index]
    frame.loc["person 7", "zinc"], frame.loc["person 9", ["dose", "lead"]] = 98765.0, ["Ms Secret", np.nan]
    fit = rrjax.fit(mixture_study(frame, confounders="dose"), by_set)
    assert "98765" in repr(fit) and "Ms Secret" in repr(fit) and "2 notes" in repr(again(fit))
    for source in (fit, again(fit, with_data=True)):
        source.save(tmp_path / "plain.npz")
        content = (tmp_path / "plain.npz").read_bytes()
        assert not any(
            word in content for word in (b"person ", b"family ", b"Secret", b"98765", b"by_set.npy")
        )
        with np.load(tmp_path / "plain.npz") as archive:
            assert max(archive[name].size for name in archive) <= 10


def test_a_column_of_ids_that_a_dot_brought_in_is_not_saved(again, tmp_path):
    frame = measured()[["case", "set", "lead"]].assign(home=lambda f: "family " + f["set"].astype(str))
    fit = rrjax.fit(quietly(MatchedData.from_formula, "case ~ . + strata(set)", frame), by_set)
    assert "family 1" in repr(fit) and again(fit).summary().equals(fit.summary())
    assert b"family" not in (tmp_path / "fit.npz").read_bytes()


@pytest.mark.parametrize("options", [{"counts": "count"}, {"strata": ["clinic", "set"], "offset": "known"}])
def test_rows_that_were_asked_for_give_the_same_data(options, again):
    fit = rrjax.fit(data := mixture_study(**options), "full")
    loaded = again(fit, with_data=True)
    assert repr(rrjax.describe(loaded.data)) == repr(rrjax.describe(data)) and repr(loaded.data) == repr(data)
    pd.testing.assert_index_equal(loaded.data.set_labels, data.set_labels)
    pd.testing.assert_frame_equal(rrjax.fit(loaded.data, "full").summary("sd"), fit.summary("sd"))


def formula_fit(terms, **options):
    data = quietly(
        MatchedData.from_formula, f"case ~ {terms} + strata(set)", measured().dropna(subset="dose"), **options
    )
    return rrjax.fit(
        data, lambda key, data: rrjax.Estimates(0, {"estimate": np.linspace(-1, 2, data.n_terms)})
    )


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("log(lead) * dose + factor(cest):zinc + offset(known / 2)", {"reference": {"dose": "low"}}),
        ("lead + factor(cest) + I(zinc^2)", {"scale": "median"}),
    ],
)
def test_a_formula_that_needs_no_rows_predicts(terms, options, again):
    fit, frame = formula_fit(terms, **options), measured().dropna(subset="dose")
    frame = frame.loc[fit.data.rows.labels]
    for loaded in (again(fit), again(fit, with_data=True)):
        for new in (frame[:3], frame):
            pd.testing.assert_series_equal(loaded.predict(new), fit.predict(new))
    assert repr(loaded.data.recipe.terms.names) == repr(fit.data.recipe.terms.names)


@pytest.mark.parametrize("terms", ["ns(lead, df=2)", "I(lead - median(lead)) + est"])
def test_a_formula_that_learned_from_the_rows_needs_them_back(terms, again, tmp_path):
    fit = formula_fit(terms)
    with pytest.raises(SettingsError, match="data=data"):
        again(fit).predict(measured())
    with pytest.raises(SettingsError, match="cannot be saved with the fit"):
        again(fit, with_data=True)
    loaded = rrjax.load_fit(tmp_path / "fit.npz", data=fit.data)
    pd.testing.assert_series_equal(loaded.predict(measured()), fit.predict(measured()))


def test_other_data_are_refused():
    frame = measured()
    assert rrjax.load_fit(FIXTURES / "full-1.npz", data=mixture_study(frame[::-1])).data.usage.sets == 57
    for other in (frame.assign(case=1 - frame["case"]), frame.assign(lead=2 * frame["lead"])):
        with pytest.raises(DataError, match="not the data that were fitted"):
            rrjax.load_fit(FIXTURES / "full-1.npz", data=mixture_study(other))


def test_version_1_opens():
    full, wanted = rrjax.load_fit(FIXTURES / "full-1.npz"), answers("matched/bdendo/mixture.json")["iqr"]
    np.testing.assert_allclose(full.summary("iqr")["odds_ratio"], wanted["odds_ratio"], rtol=1e-7)
    np.testing.assert_allclose(full.mixture_effect()["se"], wanted["se"], rtol=1e-7)
    np.testing.assert_allclose(
        full.predict(measured()), rrjax.fit(mixture_study(), "full").predict(measured())
    )
    bayes = rrjax.load_fit(FIXTURES / "partial_factor-with-rows-1.npz")
    assert bayes.data.exposures == ("log(lead)", "zinc", "est") and bayes.data.usage.sets == 63
    assert bayes.summary().loc["est", "lower"] > 0 and "Partial factor prior" in repr(bayes)
    assert bayes.predict(measured().dropna(subset="dose")).max() <= 1


def test_newer_damaged_and_foreign_files_are_refused(tmp_path):
    path, content = tmp_path / "fit.npz", (FIXTURES / "full-1.npz").read_bytes()
    wanted = repr(rrjax.load_fit(FIXTURES / "full-1.npz"))
    for at in np.random.default_rng(0).integers(len(content), size=60):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            assert repr(rrjax.load_fit(path)) == wanted  # some bytes, such as dates, mean nothing
        except StoreError as error:
            assert "fit.npz" in str(error)
    for broken in (b"", b"case,set\n", content[:-200]):
        path.write_bytes(broken)
        with pytest.raises(StoreError, match="damaged"):
            rrjax.load_fit(path)
    np.savez(path, header=json.dumps({"format": "rrjax matched fit", "version": 3}))
    with pytest.raises(StoreError, match="Upgrade rrjax"):
        rrjax.load_fit(path)
    with pytest.raises(StoreError, match="Check the path"):
        rrjax.load_fit(tmp_path / "absent.npz")
    with pytest.raises(StoreError, match="Cannot write"):
        rrjax.load_fit(FIXTURES / "full-1.npz").save(tmp_path / "absent" / "fit.npz")
