"""What release 0.1.0 drew and stored, which `stores/make.py` recorded."""

import json
import shutil
import warnings
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import rrjax
from rrjax.errors import StoreError
from rrjax.study import load_study, make_dataset, simulate
from rrjax.study.engine.identity import FORMER_VALUES, describe
from rrjax.study.engine.records import Outline
from rrjax.study.engine.store import folder as store
from rrjax.study.engine.store.editions import check_same_study
from tests.study.stores import make
from tests.study.toys import average, marked

FIXTURES = Path(make.__file__).parent
RELEASED = json.loads((FIXTURES / "release-0.1.0.json").read_text())


@pytest.mark.parametrize("name", marked(RELEASED["data sets"]))
def test_a_seed_gives_the_data_sets_that_it_gave(name):
    # Some of the random numbers have single precision, whose last bit may differ among processors.
    found = make.fingerprint(make.designs()[name])
    np.testing.assert_allclose(found, RELEASED["data sets"][name], rtol=1e-5, atol=1e-5)


def test_built_in_methods_are_described_as_they_were():
    for method, released in zip(make.methods(), RELEASED["methods"], strict=True):
        if isinstance(method, rrjax.PartialFactorPrior):
            # Its prior changed, so no setting may resume a store that holds the former one's fits.
            assert describe(replace(method, **released["settings"])) != released
            continue
        # A default may change: a store lists the value that it had, and resumes when that is given.
        same = replace(method, **released["settings"], **FORMER_VALUES.get(released["type"], {}))
        assert json.dumps(describe(same)) == json.dumps(released)


def with_another_field(kind, module, **options):
    """The class as a later version of its module might have it."""
    grown = make_dataclass(
        kind.__name__, [("extra", float, field(default=0.0, **options))], bases=(kind,), frozen=True
    )
    grown.__module__ = module
    return grown


def test_a_built_in_design_or_method_can_gain_a_field():
    for kind in (rrjax.WeakFactorDesign, rrjax.ThresholdDesign, rrjax.FullMLE):
        grown = with_another_field(kind, kind.__module__)
        assert json.dumps(describe(kind())) == json.dumps(describe(grown(extra=0)))
        assert describe(grown(extra=0.5))["settings"]["extra"] == 0.5
    grown = with_another_field(rrjax.WeakFactorDesign, "rrjax.study.regression_example")
    assert (
        make.fingerprint(grown())
        == make.fingerprint(rrjax.WeakFactorDesign())
        != make.fingerprint(grown(extra=1))
    )


def test_a_users_design_can_gain_a_field_that_is_marked_as_added():
    grown = with_another_field(make.Skewed, __name__, metadata={"added": True})
    np.testing.assert_array_equal(make_dataset(grown()).data, make_dataset(make.Skewed()).data)
    result = simulate([grown(), grown(extra=1)], [average], 2)
    assert result.designs()["extra"].tolist() == [0, 1]


def assert_as_released(table, name):
    expected = pd.read_csv(FIXTURES / f"{name}.csv")
    assert_frame_equal(table[expected.columns], expected, check_dtype=False, rtol=1e-10)


@pytest.mark.parametrize("name", [*(f"format{n + 1}" for n in range(store.FORMAT)), "format1-own-code"])
def test_every_format_still_opens(name):
    assert_as_released(load_study(FIXTURES / name).table(), name)


@pytest.mark.parametrize("name", ["format1-own-code", pytest.param("format1", marks=pytest.mark.thorough)])
def test_a_format_1_folder_resumes(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* has results from", rrjax.RrjaxWarning)
        simulate(*make.studies()[name], replicates=8, store=folder)
    counts = load_study(folder).failures()
    assert (counts["n_ok"] + counts["n_failed"] == 8).all()
    assert_as_released(simulate(*make.studies()[name], replicates=6, store=folder).table(), name)


def test_a_format_1_folder_refuses_code_that_was_edited_since(tmp_path):
    def jittered(key, x):
        return rrjax.Estimates(rrjax.Status.OK, {"estimate": x.mean() + 2 * jax.random.normal(key)})

    folder = shutil.copytree(FIXTURES / "format1-own-code", tmp_path / "study")
    with pytest.raises(StoreError, match=r"'jittered' that the code .* no longer gives"):
        simulate(make.studies()["format1-own-code"][0], [jittered], 8, store=folder)
    assert (folder / "_study.json").read_bytes() == (FIXTURES / "format1-own-code/_study.json").read_bytes()


def check_resumes(stored, method):
    def outline(described):
        design = {"type": "Design", "settings": {}, "terms": [], "groups": {}, "methods": {"m": described}}
        return Outline(0, 1, ["m"], [design], {})

    check_same_study(Path("folder"), outline(stored), outline(describe(method)))


@pytest.mark.parametrize("kind", [rrjax.EB1, rrjax.EB2])
def test_a_stored_empirical_bayes_method_has_bca_intervals(kind):
    [stored] = [each for each in RELEASED["methods"] if each["type"] == kind.__name__]
    check_resumes(stored, kind(interval="bca"))
    with pytest.raises(StoreError, match=r'm\.interval is "bca", not'):
        check_resumes(stored, kind())


def test_the_default_prior_of_the_first_release_is_never_mixed_with_todays():
    [stored] = [each for each in RELEASED["methods"] if each["type"] == "PartialFactorPrior"]
    with pytest.raises(StoreError, match=r"prior in 0\.1\.0"):
        check_resumes(stored, rrjax.PartialFactorPrior(max_kappa=3))


def test_a_stored_subclass_may_list_a_hidden_setting():
    @dataclass(frozen=True)
    class Mine(rrjax.BayesRidge):
        pass

    [ridge] = [each["settings"] for each in RELEASED["methods"] if each["type"] == "BayesRidge"]
    check_resumes({"type": "Mine", "settings": ridge | {"attempt": 0}}, Mine())
    with pytest.raises(StoreError, match=r"m\.c2 is 2\.0, not 3\.0"):
        check_resumes({"type": "Mine", "settings": ridge | {"attempt": 0}}, Mine(c2=3))
