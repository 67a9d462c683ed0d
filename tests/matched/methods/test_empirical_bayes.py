import jax
import numpy as np
import pytest
from scipy import stats

import rrjax
from rrjax import MatchedData, RrjaxWarning
from rrjax.core.seeds import numbered_keys
from rrjax.errors import SettingsError
from rrjax.matched.methods import bootstrap
from rrjax.reference.matched_eb import empirical_bayes
from tests.matched.support import bdendo, quietly, read, reference_sets, study


def resamples_of(data, count):
    """The sets in each of the first resamples that a fit with seed 0 draws."""
    with jax.enable_x64(True):
        key = jax.random.fold_in(jax.random.wrap_key_data(numbered_keys(0, 1)[0]), 0)
        draw = jax.vmap(bootstrap.resample_counts, (None, 0, None))
        counts = np.asarray(jax.jit(draw)(key, np.arange(count), data.slots >= 0), int)
    return [np.repeat(data.slots, row) for row in counts]


def reference_estimator(data, name):
    sets = reference_sets(data)
    return lambda chosen: empirical_bayes([sets[index] for index in chosen], data.themes.matrix)[name]


@pytest.mark.parametrize("name", ["eb1", "eb2"])
def test_estimates_and_resamples_match_the_numpy_reference(name):
    data = study(offset="known")
    fit, estimator = rrjax.fit(data, name), reference_estimator(data, name)
    np.testing.assert_allclose(fit.values["estimate"][:5], estimator(range(data.usage.sets)), atol=1e-8)
    assert fit.values["estimate"][5] == pytest.approx(rrjax.fit(data, "full").values["estimate"][5])
    for chosen, found in zip(resamples_of(data, 3), fit.working("resampled"), strict=False):
        np.testing.assert_allclose(found[:5], estimator(chosen), atol=1e-8)


def test_resamples_draw_every_set_equally_and_no_padding():
    data = study()
    drawn = np.array(resamples_of(data, 1000))
    assert drawn.shape == (1000, data.usage.sets) and drawn.min() == 0
    assert stats.chisquare(np.bincount(drawn.ravel())).pvalue > 1e-3


def test_bca_limits_match_scipy_on_the_same_resamples():
    data = study()
    fit = rrjax.fit(data, "eb2")
    resampled = fit.working("resampled")[:, :5]
    kept = resampled[np.isfinite(resampled[:, 0])].T
    assert 1000 - kept.shape[1] == fit.values["resamples_left_out"]

    estimator = reference_estimator(data, "eb2")
    same = stats.bootstrap((np.arange(3.0),), np.mean, n_resamples=2, method="percentile", rng=0)
    same.bootstrap_distribution = kept
    # SciPy makes its own jackknife, with the reference estimator.
    sample = (np.arange(data.usage.sets),)
    scipy = stats.bootstrap(
        sample, lambda sets: estimator(sets.astype(int)), n_resamples=0, bootstrap_result=same
    )
    np.testing.assert_allclose(
        [fit.values["lower"][:5], fit.values["upper"][:5]], scipy.confidence_interval, atol=1e-7
    )
    np.testing.assert_allclose(fit.values["se"][:5], scipy.standard_error)


def test_intervals_are_withheld_when_many_resamples_separate():
    frame = bdendo()
    first, second = frame["set"].unique()[:2]
    rare = ((frame["set"] == first) & (frame["case"] == 1)) | (
        (frame["set"] == second) & (frame["case"] == 0)
    )
    with pytest.warns(RrjaxWarning, match=r"withheld: \d+ of 1,000 resamples"):
        fit = rrjax.fit(study(frame.assign(gall=rare)), "eb1")
    # A resample has an estimate only if it holds both sets.
    assert fit.values["resamples_left_out"] == pytest.approx(1000 * (1 - 0.635**2), abs=60)
    assert fit.values["jackknife_left_out"] == 2
    table = fit.summary()
    assert table["estimate"].notna().all() and table[["se", "lower", "upper"]].isna().all(axis=None)
    assert "withheld" in repr(fit)


def test_too_few_sets_are_refused():
    with pytest.raises(SettingsError, match="at least 10 of them here; there are 1"):
        rrjax.fit(MatchedData.from_arrays(np.arange(8), [1, 0] * 4, [1] * 8, themes={"all": ["x1"]}), "eb1")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eb1", "eb2"])
def test_themes_of_full_rank_give_the_full_mle_on_sets_with_several_cases(name):
    columns = {"case": "case", "strata": "set", "themes": {"a": ["week"], "b": ["week", "late_x_active"]}}
    data = quietly(MatchedData.from_frame, read("bacteria"), **columns)
    table = rrjax.fit(data, name, resamples=200).summary()
    np.testing.assert_allclose(table["estimate"], rrjax.fit(data, "full").summary()["estimate"], atol=1e-9)
    assert (table["lower"] < table["estimate"]).all() and (table["estimate"] < table["upper"]).all()


def test_a_grouped_jackknife_leaves_each_set_out_once(float64, monkeypatch):
    monkeypatch.setattr(bootstrap, "MAX_JACKKNIFE_FITS", 10)
    data = study()
    replicates = bootstrap.replicate(lambda weights: weights, jax.random.key(0), data.arrays.groups, 2)
    np.testing.assert_array_equal(np.asarray(replicates.jackknifed).sum(axis=0), 9 * (data.slots >= 0))


@pytest.mark.slow
def test_they_run_in_a_study():
    design = rrjax.ThresholdDesign(rho2=0.2, sets=300, theme1=3, theme2=3, noise=2)
    table = rrjax.simulate([design], methods=["eb1", "eb2"], replicates=10, seed=0).table()
    assert (table["n_ok"] == 10).all()
    assert (table.query("measure == 'specificity'")["value"] > 0.8).all()
    assert (table.query("measure == 'sensitivity' and group == 'theme2'")["value"] > 0.5).all()
