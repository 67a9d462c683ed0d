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
from rrjax.reference.matched_mle import full_mle
from tests.matched.support import bdendo, pairs, quietly, read, reference_sets, study, tiered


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


@pytest.mark.parametrize("name", tiered(["eb1", "eb2"]))
def test_estimates_match_the_numpy_reference(name):
    data = study(offset="known")
    fit, estimator = rrjax.fit(data, name), reference_estimator(data, name)
    np.testing.assert_allclose(fit.values["estimate"][:5], estimator(range(data.usage.sets)), atol=1e-8)
    assert fit.values["estimate"][5] == pytest.approx(rrjax.fit(data, "full").values["estimate"][5])


@pytest.mark.thorough
def test_the_default_interval_matches_a_jackknife_of_the_numpy_reference():
    data = study(offset="known")
    fit, estimator = rrjax.fit(data, "eb2"), reference_estimator(data, "eb2")
    sets, count = reference_sets(data), data.usage.sets
    samples = [np.delete(np.arange(count), left_out) for left_out in range(count)]
    own = (count - 1) * np.var([estimator(sample) for sample in samples], axis=0)
    full = (count - 1) * np.var(
        [full_mle([sets[i] for i in sample]).coefficients for sample in samples], axis=0
    )
    whole = full_mle(sets)
    unseen = np.maximum(np.diag(whole.covariance) - full, 0)
    margin, one_sided = 1.959964 * np.sqrt(own + unseen[:5]), 1.644854 * np.sqrt(full + unseen)
    for sign, limit in [(-1, "lower"), (1, "upper")]:
        wanted = np.maximum(
            sign * fit.values["estimate"][:5] + margin, (sign * whole.coefficients + one_sided)[:5]
        )
        np.testing.assert_allclose(sign * fit.values[limit][:5], wanted, atol=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["eb1", "eb2"])
@pytest.mark.parametrize("effect", [0.5, 1.0])
def test_the_default_interval_covers_a_lone_effect(name, effect):
    rng, truth = np.random.default_rng(0), np.r_[effect, np.zeros(11)]
    x = rng.normal(size=(300, 80, 12))
    x *= np.sign(x @ truth + rng.logistic(size=x.shape[:2]))[..., None]
    fits = rrjax.fit_many([pairs(each, themes=np.ones((12, 1)), scale="none") for each in x], name)
    covered = [(f.values["lower"] < truth) & (truth < f.values["upper"]) for f in fits if not f.error]
    assert len(covered) > 290 and np.mean(covered, axis=0).min() > 0.9  # the Monte Carlo error is 0.013


def test_resamples_draw_every_set_equally_and_no_padding():
    data = study()
    drawn = np.array(resamples_of(data, 1000))
    assert drawn.shape == (1000, data.usage.sets) and drawn.min() == 0
    assert stats.chisquare(np.bincount(drawn.ravel())).pvalue > 1e-3


@pytest.mark.slow
def test_bca_limits_match_scipy_on_the_same_resamples():
    data = study()
    fit = rrjax.fit(data, "eb2", interval="bca")
    resampled = fit.working("resampled")[:, :5]
    kept = resampled[np.isfinite(resampled[:, 0])].T
    assert 1000 - kept.shape[1] == fit.values["resamples_left_out"]

    estimator = reference_estimator(data, "eb2")
    for chosen, found in zip(resamples_of(data, 3), resampled, strict=False):
        np.testing.assert_allclose(found, estimator(chosen), atol=1e-8)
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


def with_a_rare_exposure():
    frame = bdendo()
    first, second = frame["set"].unique()[:2]
    rare = ((frame["set"] == first) & (frame["case"] == 1)) | (
        (frame["set"] == second) & (frame["case"] == 0)
    )
    return study(frame.assign(gall=rare))


def test_a_rare_exposure_is_given_no_narrower_an_interval_than_the_information_allows():
    fit, full = (rrjax.fit(with_a_rare_exposure(), name) for name in ("eb2", "full"))
    assert "2 of the jackknife fits had no finite estimate" in fit.notes[0]
    assert fit.values["upper"][0] - fit.values["lower"][0] > 2 * 1.644 * full.values["se"][0]


@pytest.mark.thorough
def test_intervals_are_withheld_when_many_resamples_separate():
    with pytest.warns(RrjaxWarning, match=r"withheld: \d+ of 1,000 resamples"):
        fit = rrjax.fit(with_a_rare_exposure(), "eb2", interval="bca")
    # A resample has an estimate only if it holds both sets.
    assert fit.values["resamples_left_out"] == pytest.approx(1000 * (1 - 0.635**2), abs=60)
    assert fit.values["jackknife_left_out"] == 2
    table = fit.summary()
    assert table["estimate"].notna().all() and table[["se", "lower", "upper"]].isna().all(axis=None)
    assert "withheld" in repr(fit)


def test_too_few_sets_are_refused():
    with pytest.raises(SettingsError, match="at least 10 of them here; there are 1"):
        rrjax.fit(MatchedData.from_arrays(np.arange(8), [1, 0] * 4, [1] * 8, themes={"all": ["x1"]}), "eb2")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eb1", "eb2"])
def test_themes_of_full_rank_give_the_full_mle_on_sets_with_several_cases(name):
    columns = {"case": "case", "strata": "set", "themes": {"a": ["week"], "b": ["week", "late_x_active"]}}
    data = quietly(MatchedData.from_frame, read("bacteria"), **columns)
    table = rrjax.fit(data, name).summary()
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
