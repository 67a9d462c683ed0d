"""Fitting one data set and many."""

import subprocess
import sys

import pandas as pd
import pytest

import rrjax
from rrjax import Status
from rrjax.errors import SeparationError, SettingsError
from tests.matched.support import awkward, bdendo, study


@pytest.mark.parametrize(
    ("method", "given", "options", "message"),
    [
        (
            "full",
            {"cluster": "clinic"},
            {"interval": "profile"},
            "profile-likelihood intervals cannot honour",
        ),
        ("ridge", {}, {"interval": "profile"}, "no option 'interval'"),
        ("full", {}, {"ess": 4000}, "no option 'ess'"),
        ("full", {}, {"level": 95}, "level must be"),
        ("full", {}, {"interval": "exact"}, "'wald', 'profile'"),
        ("full", {}, {"seed": -1}, "seed"),
        ("eb1", {}, {"resamples": 10}, "resamples"),
        ("eb1", {}, {"interval": "wald"}, "'jackknife', 'bca'"),
        ("rigde", {}, {}, "no method 'rigde'"),
        (rrjax.BayesRidge, {}, {}, "rather than its class"),
    ],
)
def test_what_a_method_cannot_honour_is_refused(method, given, options, message):
    with pytest.raises(SettingsError, match=message):
        rrjax.fit(study(**given), method, **options)


def test_fit_many_keeps_order_across_shapes_and_failures():
    separated = study(bdendo().assign(gall=lambda f: f["case"]))
    datasets = [study(), awkward("baseline"), separated, study(offset="known")]
    fits = rrjax.fit_many(datasets, "full")
    assert [fit.status for fit in fits] == [Status.OK, Status.OK, Status.SEPARATED, Status.OK]
    for index in (0, 1, 3):
        pd.testing.assert_frame_equal(fits[index].summary(), rrjax.fit(datasets[index], "full").summary())
    assert "separates" in repr(fits[2])
    with pytest.raises(SeparationError, match="'gall'"):
        fits[2].summary()
    assert rrjax.fit_many([], "full") == []


@pytest.mark.thorough
def test_a_first_fit_imports_nothing_that_it_does_not_use():
    code = """if True:
        import sys, rrjax
        frame, exposures, confounders, themes = rrjax.datasets.load_diabetes11()
        model = {"themes": themes, "confounders": confounders}
        data = rrjax.MatchedData.from_frame(frame, case="case", strata="set", **model)
        fit = rrjax.fit(data, "ridge")
        assert len(fit.summary()) == 32 and "waist" in repr(fit)
        heavy = {"equinox", "numpyro", "formulaic", "xarray", "matplotlib", "sklearn", "scipy.stats"}
        print(sorted(heavy & set(sys.modules)))
    """
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "[]\n"
    )
