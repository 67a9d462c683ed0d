"""A stored study gains and loses designs, methods and replicates, and keeps stale fits apart."""

import os
import shutil
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from rrjax import Estimates, Measure, RrjaxWarning, Status
from rrjax.errors import SettingsError, StoreError
from rrjax.study import load_study, simulate
from rrjax.study.engine.store import reading
from tests.study.engine.test_store import assert_same, contents
from tests.study.toys import DESIGNS, METHODS, Noisy, Normal, average

METHOD_SCALE = DESIGN_SCALE = 1.0


def scaled(key, x):
    return Estimates(Status.OK, {"estimate": METHOD_SCALE * x.mean()})


@dataclass(frozen=True)
class Stretched(Normal):
    def __call__(self, key):
        return DESIGN_SCALE * super().__call__(key)[0], self.mean


@dataclass(frozen=True)
class Contest(Normal):
    def score(self, values, truth):
        return {"loss": jnp.abs(values["estimate"] - truth)}

    def compare(self, scores):
        best = jnp.nanmin(jnp.array([each[Measure("loss")] for each in scores.values()]))
        return {label: {"wins": each[Measure("loss")] == best} for label, each in scores.items()}


def counts(result):
    return {(row.design, row.method): row.n_ok + row.n_failed for row in result.failures().itertuples()}


def assert_pandas_sees_the_study(folder):
    fits = pd.read_parquet(folder).astype({"method": str}).sort_values(["design", "replicate", "method"])
    expected = load_study(folder).estimates().sort_values(["design", "replicate", "method"])
    np.testing.assert_array_equal(np.concatenate(fits["estimate"].tolist()), expected["estimate"])


@pytest.mark.parametrize("held", [reading.HELD_BYTES, 0])
def test_growing_runs_only_what_is_missing_and_fewer_reads_only_those(tmp_path, fits_run, monkeypatch, held):
    monkeypatch.setattr(reading, "HELD_BYTES", held)
    whole, part = simulate(DESIGNS, METHODS, 40), simulate(DESIGNS[::-2], METHODS[1:], 25)
    for designs, methods, replicates, expected in [
        (DESIGNS[:2], METHODS[:1], 30, {"average": 60}),
        (DESIGNS[:2], METHODS, 20, {"noisy": 40}),
        (DESIGNS, METHODS, 40, {"average": 60, "noisy": 80}),
    ]:
        fits_run.clear()
        grown = simulate(designs, methods, replicates, store=tmp_path, chunk_size=16)
        assert fits_run == expected
        if replicates == 20:
            ragged = load_study(tmp_path)
            assert set(counts(ragged).values()) == {20, 30} and len(ragged.estimates()) == 100
            assert_frame_equal(ragged.differences("noisy", "average"), grown.differences("noisy", "average"))
    assert_same(grown, whole)
    before = contents(tmp_path)
    assert_same(simulate(DESIGNS[::-2], METHODS[1:], 25, store=tmp_path), part)
    assert contents(tmp_path) == before
    assert_same(load_study(tmp_path), whole)


@pytest.mark.parametrize("held", [reading.HELD_BYTES, 0])
def test_only_a_changed_methods_fits_are_stale_and_none_is_deleted(tmp_path, fits_run, monkeypatch, held):
    monkeypatch.setattr(reading, "HELD_BYTES", held)
    changed = [average, Noisy(limit=99)]
    expected, first = (
        simulate(DESIGNS, changed, 40),
        simulate(DESIGNS, METHODS, 40, store=tmp_path, chunk_size=16),
    )
    table, chunks = first.table(), {file.name: file.read_bytes() for file in tmp_path.glob("*.parquet")}
    fits_run.clear()
    with pytest.warns(
        RrjaxWarning, match=r"'noisy' are stale, because noisy\.limit was 1\.0, and is now 99\.0"
    ):
        assert_same(simulate(DESIGNS, changed, 40, store=tmp_path), expected)
    assert fits_run.pop("noisy") == 120 and not fits_run
    assert {file.name: file.read_bytes() for file in tmp_path.glob("_stale/*.parquet")} == chunks
    assert_same(load_study(tmp_path), expected)
    assert_pandas_sees_the_study(tmp_path)
    for earlier in (first, load_study(tmp_path, revision=1)):
        assert_frame_equal(earlier.table(), table, check_exact=True)

    with pytest.warns(RrjaxWarning, match="revision=2"):
        assert_frame_equal(simulate(DESIGNS, METHODS, 40, store=tmp_path).table(), table, check_exact=True)
    assert not fits_run
    assert_pandas_sees_the_study(tmp_path)
    shutil.rmtree(tmp_path / "_stale")
    assert_frame_equal(load_study(tmp_path).table(), table, check_exact=True)
    with pytest.raises(StoreError, match="no revision 1"):
        load_study(tmp_path, revision=1)


def test_a_method_keeps_its_fits_under_another_label(tmp_path, fits_run):
    simulate(DESIGNS, [Noisy(limit=99)], 10, store=tmp_path)
    with pytest.warns(RrjaxWarning, match="stale"):
        both = simulate(DESIGNS, [Noisy(limit=99), Noisy()], 10, store=tmp_path)
    assert fits_run == {"noisy": 60}
    assert_same(both, simulate(DESIGNS, [Noisy(limit=99), Noisy()], 10))


@pytest.mark.parametrize("asked", [0, 2], ids=["a stored design", "a new design"])
@pytest.mark.parametrize("part", ["method", "design"])
def test_an_edit_reaches_the_fits_that_were_not_asked_for(tmp_path, monkeypatch, part, asked):
    designs = [Stretched(mean) for mean in range(3)]
    simulate(designs[:2], [scaled, average], 4, store=tmp_path)
    monkeypatch.setitem(globals(), f"{part.upper()}_SCALE", 2.0)
    with pytest.warns(RrjaxWarning, match=f"code of {part}"):
        simulate(designs[asked], [scaled], 4, store=tmp_path)
    untouched = {(0, "average"), (1, "average")} if part == "method" else set()
    assert set(counts(load_study(tmp_path))) == {(asked, "scaled"), *untouched}
    assert_pandas_sees_the_study(tmp_path)


def test_a_kill_at_any_write_while_fits_are_set_aside_loses_and_mixes_nothing(tmp_path, monkeypatch):
    run = partial(simulate, DESIGNS[:2], replicates=6, chunk_size=8)
    changed = [average, Noisy(limit=99)]
    old, new, replace = run(METHODS, store=tmp_path / "start"), run(changed), os.replace
    known = pd.concat([old.estimates(), new.estimates()], keys=["old", "new"], names=["by"]).reset_index("by")
    for survived in range(8):
        folder, writes = shutil.copytree(tmp_path / "start", tmp_path / str(survived)), [*range(survived)]
        with warnings.catch_warnings(action="ignore", category=RrjaxWarning):
            with monkeypatch.context() as patch, pytest.raises(IndexError):
                patch.setattr(os, "replace", lambda *paths, writes=writes: (writes.pop(), replace(*paths)))
                run(changed, store=folder)
            left = load_study(folder).estimates()
            assert left.query("method == 'noisy'").merge(known)["by"].nunique() <= 1
            assert (left["method"] == "average").sum() == 12
            assert_same(run(changed, store=folder), new)
        assert_same(load_study(folder, revision=1), old)
        assert_pandas_sees_the_study(folder)


def test_comparisons_follow_the_methods_that_are_asked_for(tmp_path, fits_run):
    methods = [*METHODS, scaled]
    methods[0] = Noisy(0.3)
    whole, pair = simulate(Contest(), methods, 30), simulate(Contest(), methods[::2], 30)
    labelled = dict(zip(whole.methods, methods, strict=True))
    fits_run.clear()
    for label, method in labelled.items():
        simulate(Contest(), {label: method}, 30, store=tmp_path)
    with pytest.warns(RrjaxWarning, match="not all been run together"):
        assert "wins" not in set(load_study(tmp_path).table()["measure"])
    assert_same(simulate(Contest(), labelled, 30, store=tmp_path), whole)
    fewer = simulate(Contest(), dict([*labelled.items()][::2]), 30, store=tmp_path)
    assert fewer.table()["value"].equals(pair.table()["value"])
    assert_same(load_study(tmp_path), whole)
    assert fits_run == dict.fromkeys(labelled, 30)


def test_a_method_that_stopped_at_a_mistake_is_forgotten(tmp_path):
    first = simulate(Normal(), [average], 5, store=tmp_path)
    with pytest.raises(SettingsError):
        simulate(Normal(), {"wrong": lambda key, x: Estimates(0, {"estimate": x})}, 5, store=tmp_path)
    simulate(Normal(), [average], 5, store=tmp_path)
    assert_same(load_study(tmp_path), first)


@dataclass(frozen=True)
class FromFile:
    file: Path

    def __call__(self, key):
        return np.loadtxt(self.file) + jax.random.normal(key, (8,)), 0.0


def test_a_design_may_hold_a_path_and_is_known_by_the_files_content(tmp_path):
    file = tmp_path / "shift.txt"
    file.write_text("0")
    before = simulate(FromFile(file), [average], 5, store=tmp_path / "study")
    assert before.designs()["file"].tolist() == [file.as_posix()]
    file.write_text("10")
    with pytest.warns(RrjaxWarning, match="code of design FromFile"):
        after = simulate(FromFile(file), [average], 5, store=tmp_path / "study")
    np.testing.assert_allclose(after.estimates()["estimate"], before.estimates()["estimate"] + 10)
