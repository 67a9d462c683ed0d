import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from rrjax import MSC, SNV, SavitzkyGolay
from rrjax.errors import SettingsError
from rrjax.factor.fitted.wavelengths import find_axis

SPECTRA = np.random.default_rng(0).normal(size=(6, 30)).cumsum(axis=1)


def test_snv_and_msc_match_their_definitions():
    frame = pd.DataFrame(SPECTRA.T)
    np.testing.assert_allclose(SNV().fit_transform(SPECTRA), ((frame - frame.mean()) / frame.std()).T)
    slopes, offsets = np.polyfit(SPECTRA.mean(axis=0), SPECTRA.T, 1)
    np.testing.assert_allclose(MSC().fit_transform(SPECTRA), ((SPECTRA.T - offsets) / slopes).T)


@pytest.mark.parametrize("step", [SNV(), MSC()], ids=repr)
def test_a_flat_spectrum_stays_flat(step):
    assert np.ptp(step.fit(SPECTRA).transform(np.full((2, 30), [[0.0], [0.1]]))) == 0


def test_a_derivative_is_exact_for_a_parabola_and_crosses_no_gap():
    wavelengths = np.r_[1000:1020:2, 1400:1440:2, 1900:1906:2]
    spectrum = pd.DataFrame([(wavelengths / 100) ** 2], columns=wavelengths)
    np.testing.assert_allclose(SavitzkyGolay(7).fit_transform(spectrum)[0], 4 * wavelengths / 100**2)
    np.testing.assert_allclose(SavitzkyGolay(7, derivative=2).fit_transform(spectrum), 8 / 100**2)


@pytest.mark.parametrize("options", [{"window": 10}, {"degree": 11}, {"derivative": 3}], ids=str)
def test_impossible_filters_are_refused(options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        SavitzkyGolay(**options).fit(SPECTRA)


@pytest.mark.parametrize("form", ["{:g}", "{:g} nm", "X{:.1f}", "{:g} cm-1"])
@pytest.mark.parametrize("direction", [1, -1])
def test_the_axis_is_read_from_the_names(form, direction):
    wavelengths = np.r_[900:920:2.5, 950:970:2.5][::direction]
    for mark in ".,":
        axis = find_axis([form.format(value).replace(".", mark) for value in wavelengths])
        np.testing.assert_array_equal(axis.positions, wavelengths)
        assert list(axis.starts) == [8]


def test_rounding_and_drift_are_no_gaps_and_ids_are_no_axis():
    for wavelengths in [np.round(868 + 1.3 * np.arange(50)), 1e7 / np.linspace(10_000, 4_000, 50)]:
        assert not len(find_axis([f"{value:g}" for value in wavelengths]).starts)
    ids = np.sort(np.random.default_rng(0).choice(30_000, 200, replace=False))
    assert find_axis(list(map(str, ids))) is None
    assert find_axis(["a1", "b2", "c3", "d4", "e5"]) is None


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("step", [SNV(), MSC(), SavitzkyGolay()], ids=repr)
def test_scikit_learn_estimator_checks(step):
    results = check_estimator(step, on_fail=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
