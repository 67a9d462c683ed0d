import errno
import json
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from filelock import SoftFileLock
from pandas.testing import assert_frame_equal

from rrjax import RrjaxWarning
from rrjax.errors import SettingsError, StoreError
from rrjax.study import load_study, simulate
from rrjax.study.engine import runner
from rrjax.study.engine.store import folder as store
from rrjax.study.engine.store import reading
from tests.study.toys import DESIGNS, METHODS, wald


def run(folder, **changes):
    settings = {"designs": DESIGNS, "methods": METHODS, "replicates": 40, "chunk_size": 16} | changes
    return simulate(**settings, store=folder)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != ".lock"}


def chunks(folder):
    return sorted(folder.glob("chunk-*.parquet"))


@pytest.fixture(scope="module")
def whole():
    return run(None)


def assert_same(result, whole):
    assert_frame_equal(result.table(), whole.table(), check_exact=True)
    assert_frame_equal(result.estimates(), whole.estimates(), check_exact=True)


@pytest.mark.parametrize("held", [reading.HELD_BYTES, 0])
def test_a_rerun_does_nothing_and_the_folder_opens_alone(tmp_path, whole, rows_run, monkeypatch, held):
    monkeypatch.setattr(reading, "HELD_BYTES", held)
    assert_same(run(tmp_path), whole)
    before = contents(tmp_path)
    assert_same(run(tmp_path), whole)
    assert len(rows_run) == 120
    assert contents(tmp_path) == before
    loaded = load_study(tmp_path)
    assert_same(loaded, whole)
    np.testing.assert_array_equal(loaded.dataset(DESIGNS[1], 5).data, whole.dataset(1, 5).data)
    with pytest.raises(SettingsError, match="Give the design itself"):
        loaded.dataset(1, 5)


def test_pandas_reads_the_folder(tmp_path, whole):
    run(tmp_path)
    fits = pd.read_parquet(tmp_path).astype({"method": str}).sort_values(["design", "replicate", "method"])
    np.testing.assert_array_equal(np.concatenate(fits["estimate"].tolist()), whole.estimates()["estimate"])
    assert fits["status"].tolist() == whole.estimates()["status"].tolist()
    settings = json.loads((tmp_path / "_study.json").read_text())
    assert (settings["format"], settings["versions"]["jax"]) == (2, jax.__version__)
    assert settings["designs"][2]["settings"] == {"mean": 0.5, "sd": 2.0, "size": 8}


@pytest.mark.parametrize("held", [reading.HELD_BYTES, 0])
def test_more_replicates_add_only_those_and_fewer_lose_none(tmp_path, whole, rows_run, monkeypatch, held):
    monkeypatch.setattr(reading, "HELD_BYTES", held)
    fewer = run(tmp_path, replicates=25)
    rows_run.clear()
    assert_frame_equal(run(tmp_path, chunk_size=7).estimates(), whole.estimates(), check_exact=True)
    assert sorted(rows_run) == [(design, replicate) for design in range(3) for replicate in range(25, 40)]
    assert_frame_equal(run(tmp_path, replicates=25).table(), fewer.table())
    assert_frame_equal(run(tmp_path, replicates=10).table(), run(None, replicates=10).table())
    assert_frame_equal(load_study(tmp_path).table(), whole.table(), check_exact=True)


def test_the_order_of_designs_and_methods_does_not_matter(tmp_path, whole):
    run(tmp_path, replicates=20)
    turned = {"designs": [*DESIGNS[1:], DESIGNS[0]], "methods": METHODS[::-1]}
    assert_frame_equal(run(tmp_path, **turned).table(), run(None, **turned).table(), check_exact=True)
    assert_frame_equal(load_study(tmp_path).table(), whole.table(), check_exact=True)


def test_another_seed_is_refused(tmp_path):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(StoreError, match="seed is 0, not 1"):
        run(tmp_path, seed=1)
    assert contents(tmp_path) == before


def test_a_run_that_finished_nothing_does_not_hold_the_folder(tmp_path, whole):
    with pytest.raises(SettingsError):
        run(tmp_path, methods=[lambda key, x: wald(0, jnp.ones(3), 1.0)])
    assert_same(run(tmp_path), whole)


def test_somebody_elses_settings_file_is_not_overwritten(tmp_path):
    (tmp_path / "_study.json").write_text('{"title": "mine"}')
    with pytest.raises(StoreError, match="Cannot read"):
        run(tmp_path)
    assert (tmp_path / "_study.json").read_text() == '{"title": "mine"}'


def test_a_lock_that_outlives_its_run_says_how_to_clear_it(tmp_path, whole, monkeypatch):
    monkeypatch.setattr(store, "FileLock", SoftFileLock)  # what a file system without flock gets
    with SoftFileLock(tmp_path / ".lock"):
        left_behind = (tmp_path / ".lock").read_bytes()
    (tmp_path / ".lock").write_bytes(left_behind)
    with pytest.raises(StoreError, match=r"delete .*\.lock"):
        run(tmp_path)
    (tmp_path / ".lock").unlink()
    assert_same(run(tmp_path), whole)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for place in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(StoreError):
            run(place)
    with pytest.raises(StoreError, match="not a study's folder"):
        load_study(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:700] + b"?!" + b[702:]]
)
def test_a_damaged_chunk_is_run_again(tmp_path, whole, rows_run, damage):
    run(tmp_path)
    rows_run.clear()
    file = chunks(tmp_path)[2]
    file.write_bytes(damage(file.read_bytes()))
    with (
        pytest.warns(RrjaxWarning, match="damaged"),
        pytest.warns(RrjaxWarning, match="208 of the study's 240"),
    ):
        assert load_study(tmp_path).failures()["n_ok"].iloc[0] == 32
    with pytest.warns(RrjaxWarning, match="run again"):
        assert_same(run(tmp_path), whole)
    assert len(rows_run) == 16
    assert len(pd.read_parquet(tmp_path)) == 240


def test_damaged_or_newer_settings_are_refused(tmp_path):
    run(tmp_path)
    file = tmp_path / "_study.json"
    text = file.read_text()
    for content, message in [
        (text[:50], "Cannot read"),
        (text.replace('"format": 2', '"format": 3'), "Upgrade"),
    ]:
        file.write_text(content)
        with pytest.raises(StoreError, match=message):
            run(tmp_path)
        assert file.read_text() == content


def test_overlapping_chunks_count_once_and_foreign_ones_are_refused(tmp_path, whole):
    for name, changes in {"a": {}, "b": {"chunk_size": 25}, "c": {"seed": 1}}.items():
        run(tmp_path / name, **changes)
    for file in chunks(tmp_path / "b"):
        shutil.copy(file, tmp_path / "a")
    assert_frame_equal(load_study(tmp_path / "a").estimates(), whole.estimates(), check_exact=True)
    shutil.copy(chunks(tmp_path / "c")[0], tmp_path / "a")
    with pytest.raises(StoreError, match="belongs to a study with other settings"):
        run(tmp_path / "a")


def test_a_full_disk_loses_no_written_chunk(tmp_path, whole, rows_run, monkeypatch):
    def fsync(descriptor):
        if len(chunks(tmp_path)) == 3:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(StoreError, match="No space left"):
            run(tmp_path)
    before = contents(tmp_path)
    assert len(before) == 4
    assert_same(run(tmp_path), whole)
    assert contents(tmp_path).items() > before.items()


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interruption_keeps_every_finished_chunk(tmp_path, whole, monkeypatch, error):
    finished, run_chunk = [], runner.run_chunk

    def breaking(chunk):
        if (chunk.design[0], chunk.replicate[0]) == (1, 8):
            raise error
        finished.append(run_chunk(chunk))
        return finished[-1]

    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_chunk", breaking)
        with pytest.raises(error):
            run(tmp_path)
    assert len(chunks(tmp_path)) == len(finished) >= 3
    assert_same(run(tmp_path), whole)


def test_results_of_another_release_are_extended_with_a_warning(tmp_path, monkeypatch):
    run(tmp_path, replicates=16)
    monkeypatch.setattr("rrjax.__version__", "99.0")
    run(tmp_path, replicates=16)
    with pytest.warns(RrjaxWarning, match="the rest will come from rrjax 99.0"):
        run(tmp_path)
