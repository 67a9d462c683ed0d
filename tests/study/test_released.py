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
from rrjax.study import load_study, make_dataset, simulate
from rrjax.study.engine.identity import FORMER_VALUES, describe
from rrjax.study.engine.records import Outline, Recipe
from rrjax.study.engine.store.editions import Revision
from rrjax.study.engine.store.settings import FORMAT
from tests.study.stores import make
from tests.study.toys import average, marked

FIXTURES = Path(make.__file__).parent
RELEASED = json.loads((FIXTURES / "release-0.1.0.json").read_text())
if jax.__version_info__ >= (0, 12):  # its 64-bit Philox numbers differ, for release 0.1.0 too
    RELEASED |= json.loads((FIXTURES / "release-0.1.0-jax-0.12.json").read_text())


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
    found = table.loc[table["measure"].isin(expected["measure"]), expected.columns].reset_index(drop=True)
    assert_frame_equal(found, expected, check_dtype=False, rtol=1e-10)


@pytest.mark.parametrize(
    "name", [*(f"format{n + 1}" for n in range(FORMAT)), "format1-own-code", "format1-compared"]
)
def test_every_format_still_opens(name):
    assert_as_released(load_study(FIXTURES / name).table(), name)


def test_format_2_keeps_its_messages_and_its_earlier_revisions():
    messages = load_study(FIXTURES / "format2").messages()
    assert set(messages["message"]) == {"ValueError: too large", "UserWarning: small"}
    assert_as_released(load_study(FIXTURES / "format2", revision=1).table(), "format2-revision1")


@pytest.fixture
def copy_of(tmp_path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* has results from", rrjax.RrjaxWarning)
        yield lambda name: shutil.copytree(FIXTURES / name, tmp_path / name)


@pytest.mark.parametrize("name", ["format1-own-code", pytest.param("format1", marks=pytest.mark.thorough)])
def test_a_format_1_folder_resumes(name, copy_of):
    folder = copy_of(name)
    simulate(*make.studies()[name], replicates=8, store=folder)
    counts = load_study(folder).failures()
    assert (counts["n_ok"] + counts["n_failed"] == 8).all()
    assert_as_released(simulate(*make.studies()[name], replicates=6, store=folder).table(), name)


def test_a_format_1_folder_grows_and_its_methods_are_compared_again(copy_of, fits_run):
    folder = copy_of("format1-compared")
    designs, methods = make.studies()["format1-compared"]
    alone = simulate(designs, methods[:1], 6, store=folder).table()
    assert alone.query("measure == 'share of loss'")["value"].tolist() == [1, 1]
    assert_as_released(load_study(folder).table(), "format1-compared")

    study = [*designs, make.Contest(16)], [*methods, average], 8
    grown = simulate(*study, store=folder).table()
    assert fits_run == {
        "jittered": 12 + 12,
        "first": 12 + 12,
        "average": 24,
    }  # 12 were made again, as a check
    assert_frame_equal(grown, simulate(*study).table(), rtol=1e-10)
    assert_frame_equal(load_study(folder).table(), grown, check_exact=True)
    assert len(pd.read_parquet(folder)) == 72
    for file in (FIXTURES / "format1-compared").glob("*.parquet"):
        assert (folder / file.name).read_bytes() == file.read_bytes()


def test_a_format_1_folder_sets_aside_the_fits_of_code_that_was_edited_since(copy_of):
    def jittered(key, x):
        return rrjax.Estimates(rrjax.Status.OK, {"estimate": x.mean() + 2 * jax.random.normal(key)})

    folder, study = copy_of("format1-own-code"), (make.studies()["format1-own-code"][0], [jittered], 8)
    with pytest.warns(rrjax.RrjaxWarning, match=r"'jittered' no longer gives"):
        assert_frame_equal(simulate(*study, store=folder).table(), simulate(*study).table())
    assert_as_released(load_study(folder, revision=1).table(), "format1-own-code")


def why_stale(stored, method):
    """What a folder says of a built-in method that it holds with these settings."""
    design = {"type": "Design", "settings": {}, "terms": [], "groups": {}}
    editions = {"old": {"label": "m", "method": stored, "code": {}}}
    saved = {"labels": ["m"], "designs": [design | {"editions": editions, "current": {"m": "old"}}]}
    revision = Revision(saved, Outline(0, [1], ["m"], [design], [{"m": Recipe(describe(method), {})}]))
    revision.apply(still_gives=lambda *fits: pytest.fail("built-in code needs no refitting"))
    return "".join(revision.stale.values())


@pytest.mark.parametrize("kind", [rrjax.EB1, rrjax.EB2])
def test_a_stored_empirical_bayes_method_has_bca_intervals(kind):
    [stored] = [each for each in RELEASED["methods"] if each["type"] == kind.__name__]
    assert not why_stale(stored, kind(interval="bca"))
    assert 'm.interval was "bca", and is now' in why_stale(stored, kind())


def test_the_default_prior_of_the_first_release_is_never_mixed_with_todays():
    [stored] = [each for each in RELEASED["methods"] if each["type"] == "PartialFactorPrior"]
    assert "prior in 0.1.0" in why_stale(stored, rrjax.PartialFactorPrior(max_kappa=3))


def test_a_stored_subclass_may_list_a_hidden_setting():
    @dataclass(frozen=True)
    class Mine(rrjax.BayesRidge):
        pass

    [ridge] = [each["settings"] for each in RELEASED["methods"] if each["type"] == "BayesRidge"]
    stored = {"type": "Mine", "settings": ridge | {"attempt": 0}}
    assert not why_stale(stored, Mine())
    assert why_stale(stored, Mine(c2=3)) == "m.c2 was 2.0, and is now 3.0"
