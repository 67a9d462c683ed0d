"""Python methods as users write them: with formulas, labelled results, imports and their own packages."""

import re
import sys
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from rrjax import RrjaxWarning, in_python
from rrjax.core.user_code.python_state import python_state
from rrjax.errors import SettingsError
from rrjax.study import UnmatchedDesign, grid, load_study, simulate
from tests.study.engine.python.test_in_python import mean
from tests.study.engine.python.test_in_python import one_pool as one_pool

CUT = 2
PEOPLE = UnmatchedDesign({"a": 0.5, "b": 0}, people=20)


@in_python
def numbers(rng, sigma=1.0, groups=2):
    return sigma * rng.normal(size=(4, groups)), np.zeros(groups)


def estimates(result):
    return result.estimates()["estimate"].to_list()


def doubled(x):
    return 2 * x


def test_labelled_values_are_never_read_against_the_wrong_terms():
    def returning(**values):
        return in_python(lambda rng, frame: {"estimate": pd.Series(values)}, frame=True)

    assert estimates(simulate(PEOPLE, [returning(Intercept=9, a=1, b=2)], 1)) == [1, 2, 9]
    with pytest.raises(
        SettingsError, match=r"labels its values 'const', 'a', 'log_b', and the design's terms"
    ):
        simulate(PEOPLE, [returning(const=9, a=1, log_b=2)], 1)


def test_names_in_a_formula_or_a_query_reach_the_workers_and_the_digest(monkeypatch):
    from formulaic import model_matrix

    @in_python
    def method(rng, x):
        frame = pd.DataFrame({"x": [1.0, 2, 3]}).query("x > @CUT")
        return {"estimate": model_matrix("~ 0 + doubled(x) + np.square(x)", frame).iloc[0].to_numpy()}

    assert estimates(simulate(numbers, [method], 1)) == [6, 9]
    before = python_state(method).digest
    monkeypatch.setitem(globals(), "CUT", 1)
    assert python_state(method).digest != before


def test_a_compiled_pattern_counts_by_its_text():
    assert python_state(re.compile("a")).digest != python_state(re.compile("b")).digest


@pytest.mark.parametrize("folder", ["beside", "site-packages"])
def test_a_store_notices_an_edit_to_a_file_that_the_workers_import(tmp_path, monkeypatch, folder):
    name, file = f"helper_{folder[:4]}", tmp_path / folder / f"helper_{folder[:4]}.py"
    code = "import rrjax\n@rrjax.in_python\ndef method(rng, x):\n    return {{'estimate': [{0}, {0}]}}\n"
    file.parent.mkdir()
    monkeypatch.syspath_prepend(file.parent)
    monkeypatch.setattr("rrjax.study.engine.python.workers.surroundings", lambda count: file.read_text())

    @in_python
    def importing(rng, x):
        import helper_besi

        return helper_besi.method(rng, x)

    def run(value, replicates):
        file.write_text(code.format(value))
        if folder == "site-packages":  # installed again, and used in a new process
            sys.modules.pop(name, None)
        method = importing if folder == "beside" else import_module(name).method
        return estimates(simulate(numbers, [method], replicates, store=tmp_path / "store"))

    assert set(run(0, 2)) == {0}
    with pytest.warns(RrjaxWarning, match="_stale"):
        assert set(run(1000, 4)) == {1000}


def test_a_missing_library_stops_the_study():
    with pytest.raises(SettingsError, match=r"No module named 'absent'\. Install that"):
        simulate(numbers, [in_python(lambda rng, x: import_module("absent"))], 2)


@pytest.mark.parametrize("chunk_size", [1, 20])
def test_one_nan_stands_for_every_term(chunk_size):
    method = in_python(lambda rng, x: {"estimate": x.mean(axis=0) if x[0, 0] > 0.5 else np.nan})
    result = simulate(numbers, [method], 20, chunk_size=chunk_size)
    fitted = sum(result.dataset(0, replicate).data[0, 0] > 0.5 for replicate in range(20))
    assert 0 < fitted == result.failures()["n_ok"].item() < 20


def test_a_whole_number_for_a_float_default_is_the_same_design(tmp_path):
    method = in_python(lambda rng, x: {"estimate": x.mean(axis=0)})
    for designs in (numbers, grid(numbers, {"sigma": [1, 2]})):
        simulate(designs, [method], 2, store=tmp_path)
    assert load_study(tmp_path).designs()["sigma"].to_list() == [1, 2]
    with pytest.raises(SettingsError, match=r"mark it with @rrjax\.in_python"):
        grid(lambda rng, size: 0, {"size": [3]})


def test_precision_is_relative_to_the_first_method_with_estimates():
    methods = {"test": in_python(lambda rng, x: {"p_value": 0.5}), "mean": mean, "again": mean}
    table = simulate(grid(numbers, {"groups": [1]}), methods, 5).table()
    assert table.query("measure == 'relative_precision'")["value"].to_list() == pytest.approx([0, 0])
