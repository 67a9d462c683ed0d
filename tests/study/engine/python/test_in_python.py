"""Designs and methods in ordinary Python, beside those in JAX."""

import os
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import rrjax
from rrjax import Estimates, Measure, RrjaxError, RrjaxWarning, Status, in_python
from rrjax.batching import run_batch
from rrjax.errors import SettingsError
from rrjax.study import grid, load_study, make_dataset, simulate
from rrjax.study.engine.python import workers
from tests.study.engine.test_store import assert_same
from tests.study.test_design_contract import DESIGNS as BUILT_IN
from tests.study.toys import DESIGNS, Normal, average, wald

SHRINK = 1.0


@pytest.fixture(autouse=True)
def one_pool(monkeypatch):
    """Workers are kept only while the environment stays the same, and pytest puts each test's name in it."""
    monkeypatch.setattr(workers, "surroundings", lambda count: "these tests")


@in_python
def mean(rng, x):
    return {"estimate": SHRINK * x.mean(), "se": x.std(ddof=1) / len(x) ** 0.5}


@in_python
def fussy(rng, x):
    if x[0] > 1:
        raise ArithmeticError("too\n large")
    if x[0] < 0:
        for _ in range(2):
            warnings.warn("negative", stacklevel=1)
    if x[0] < -1:
        return Estimates(Status.NOT_CONVERGED, {})
    x[:] = np.nan  # no other method may see this
    return {"estimate": rng.normal(), "p_value": rng.uniform()}


@in_python
def skewed(rng, size=8, scale: float = 1.0):
    return rng.exponential(scale, size), scale


def estimates(result, label):
    return result.estimates().query("method == @label")["estimate"].to_numpy()


@pytest.mark.parametrize(
    "designs", [DESIGNS, grid(skewed, {"size": [8, 12]}, scale=2)], ids=["JAX", "Python"]
)
def test_methods_of_both_kinds_get_the_same_data_however_the_study_is_run(designs, tmp_path):
    methods = [fussy, average, mean]
    whole = simulate(designs, methods, 40)
    np.testing.assert_allclose(estimates(whole, "mean"), estimates(whole, "average"), atol=1e-14)
    assert estimates(whole, "mean")[47] == whole.dataset(1, 7).data.mean()
    with ThreadPoolExecutor(3) as pool:
        assert_same(simulate(designs, methods, 40, executor=pool, chunk_size=7), whole)
    simulate(designs[:1], [fussy], 25, store=tmp_path, chunk_size=3)
    assert_same(simulate(designs, methods, 40, store=tmp_path), whole)
    assert_frame_equal(load_study(tmp_path).messages(), whole.messages())


def test_exceptions_and_warnings_are_counted_and_their_messages_kept():
    result = simulate(Normal(), [fussy, in_python(lambda rng, x: {"estimate": x[0]})], 100)
    starts = estimates(result, "<lambda>")
    counts = result.failures().iloc[0]
    expected = [(starts > 1).sum(), (starts < -1).sum(), (starts < 0).sum(), (np.abs(starts) <= 1).sum()]
    assert counts[["raised", "not_converged", "n_warned", "n_ok"]].tolist() == expected
    assert result.messages()[["kind", "message", "count", "replicate"]].values.tolist() == [
        ["error", "ArithmeticError: too large", expected[0], np.argmax(starts > 1)],
        ["warning", "UserWarning: negative", expected[2], np.argmax(starts < 0)],
    ]


def test_a_method_that_always_raises_is_pointed_out_and_stays_in_the_table():
    with pytest.warns(
        RrjaxWarning, match="'typo' raised an exception on every data set.*no attribute 'meen'"
    ):
        result = simulate(Normal(), {"typo": in_python(lambda rng, x: x.meen()), "mean": mean}, 5)
    assert result.table().query("measure == 'bias'")[["n_ok", "n_failed"]].values.tolist() == [[0, 5], [5, 0]]


def test_every_fit_gets_random_numbers_of_its_own_even_from_the_global_generators():
    sources = {
        "given": lambda rng, x: {"estimate": rng.normal()},
        "also given": partial(lambda shift, rng, x: {"estimate": rng.normal(shift)}, 0),
        "spawned": lambda rng, x: {"estimate": rng.spawn(1)[0].normal() - rng.spawn(1)[0].normal()},
        "numpy": lambda rng, x, normal=np.random.normal: {"estimate": normal()},
        "python": lambda rng, x, gauss=random.gauss: {"estimate": gauss(0, 1)},
    }
    methods = {label: in_python(each) for label, each in sources.items()}
    result, state = simulate(Normal(), {**methods, "mean": mean}, 1000), np.random.get_state()[1].copy()
    series = [np.roll(estimates(result, label), lag) for label in result.methods for lag in (0, 1)]
    assert np.abs(np.corrcoef(series) - np.eye(len(series))).max() < 4.5 / np.sqrt(1000)
    with ThreadPoolExecutor(1) as pool:
        again = simulate(Normal(), methods, 9, executor=pool, chunk_size=2)
    assert all((estimates(again, label) == estimates(result, label)[:9]).all() for label in methods)
    assert (np.random.get_state()[1] == state).all()


def test_workers_run_the_code_as_it_is_now_and_a_store_notices(tmp_path, monkeypatch, fits_run):
    before = estimates(simulate(skewed, [mean, fussy], 20, store=tmp_path), "mean")
    simulate(skewed, [mean, fussy], 20, store=tmp_path)
    monkeypatch.setitem(globals(), "SHRINK", 0.5)
    with pytest.warns(RrjaxWarning, match="code of method 'mean'"):
        assert (estimates(simulate(skewed, [mean, fussy], 20, store=tmp_path), "mean") == before / 2).all()
    assert fits_run == {"mean": 40, "fussy": 20}


def test_after_a_librarys_upgrade_a_few_fits_are_checked(tmp_path, monkeypatch, fits_run):
    run = partial(
        simulate, Normal(), [in_python(lambda rng, x: {"estimate": np.median(x)})], 20, chunk_size=20
    )
    before = run(store=tmp_path)
    monkeypatch.setattr(np, "__version__", "99")
    for _ in range(2):
        assert_same(run(store=tmp_path), before)
    assert fits_run.total() == 28


@pytest.mark.thorough
def test_a_frame_is_in_the_designs_units_and_labelled_values_are_taken_by_name():
    methods = {
        "frame": in_python(lambda rng, frame: {"estimate": frame[["b", "a", "set"]].std()}, frame=True),
        "arrays": in_python(lambda rng, data: {"estimate": np.ones(2)}),
    }
    result = simulate(rrjax.LinearDesign({"a": 0.5, "b": 0}, sets=6), methods, 3)
    _, truth, frame = result.dataset(0, 2)
    np.testing.assert_allclose(estimates(result, "frame")[-2:], frame[["a", "b"]].std())
    np.testing.assert_allclose(estimates(result, "arrays")[-2:], 1 / truth.divisor)


@pytest.mark.slow
def test_a_built_in_design_scores_a_method_in_python():
    design = rrjax.ThresholdDesign(sets=5, theme1=2, theme2=2, noise=1)
    methods = {
        "p": in_python(lambda rng, frame: {"p_value": [0.01, 0.5, 0.01, 0.01, 0.5]}, frame=True),
        "se": in_python(lambda rng, frame: {"estimate": [2, 1.9, -2, 2, 0], "se": np.ones(5)}, frame=True),
    }
    table = simulate(design, methods, 3).table()
    assert table["value"].tolist() == [0.5, 1, 1] * 2


@pytest.mark.slow
def test_a_built_in_design_compares_methods_in_python_on_its_frame_or_its_arrays():
    def least_squares(X, y):
        return {"estimate": np.linalg.lstsq(X, y)[0], "intercept": 0}

    methods = {
        "arrays": in_python(lambda rng, data: least_squares(data.X, data.y)),
        "frame": in_python(
            lambda rng, rows: least_squares(rows.dropna().iloc[:, :-1], rows["y"].dropna()), frame=True
        ),
        "worse": in_python(lambda rng, data: {"estimate": np.zeros(3), "intercept": 1e3}),
    }
    result = simulate(rrjax.FactorRegressionDesign(labelled=12, unlabelled=2, columns=3), methods, 3)
    errors = result.replicates("test_mse").pivot(index="replicate", columns="method", values="score")
    np.testing.assert_allclose(errors["frame"], errors["arrays"])
    excess = result.replicates("relative_error").query("method == 'worse'")["score"]
    np.testing.assert_allclose(excess, errors["worse"] / errors["arrays"] - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [each for name, each in BUILT_IN.items() if name not in ("prior", "a user's")],
    ids=lambda each: type(each).__name__,
)
def test_every_built_in_design_hands_over_the_frame_that_it_shows(design):
    @in_python(frame=True)
    def telling(rng, frame):
        raise ValueError(f"{frame.shape} {frame.index[0]} {np.nansum(frame.to_numpy(float)):.4f}")

    with pytest.warns(RrjaxWarning, match="every data set"):
        result = simulate(design, [telling], 3, chunk_size=3)
    for row in result.messages().itertuples():
        with pytest.raises(ValueError) as shown:
            telling(None, result.dataset(0, row.replicate).frame)
        assert row.message == f"ValueError: {shown.value}"


@pytest.mark.slow
def test_a_design_in_python_can_feed_the_matched_methods():
    @in_python
    def pairs(rng):
        x = 10 * rng.normal(size=(200, 2))
        first = rng.uniform(size=200) < 1 / (1 + np.exp(-0.05 * (x[:, 0] - x[:, 1])))
        frame = pd.DataFrame(
            {"set": np.arange(400) // 2, "case": np.c_[first, ~first].ravel(), "x": x.ravel()}
        )
        data = rrjax.MatchedData.from_frame(frame, case="case", strata="set", exposures=["x"])
        return data.arrays, rrjax.Truth([0.05], data.scale)

    rows = simulate(pairs, ["full"], 200).table().set_index("measure")
    assert abs(rows.at["relative_bias", "value"]) < 0.02 + 4 * rows.at["relative_bias", "mcse"]
    assert rows.at["coverage", "value"] > 0.95 - 4 * (0.95 * 0.05 / 200) ** 0.5


def test_an_accelerators_data_reach_a_method_in_python(accelerator):
    accelerator()
    result = simulate(DESIGNS[:2], [average, mean], 5)
    np.testing.assert_allclose(estimates(result, "mean"), estimates(result, "average"), atol=1e-14)


class Sample(NamedTuple):
    x: np.ndarray
    centre: float

    def doubled(self):
        return 2 * SHRINK * self.centre


@cache
def read(file):
    return np.loadtxt(file)


@in_python
@dataclass(frozen=True)
class Resampled:
    """Its data sets differ in size, and its truth is an object that only its own measures understand."""

    file: Path

    def __call__(self, rng):
        x = rng.choice(read(self.file), rng.integers(5, 7))
        return pd.DataFrame({"x": x}), Sample(x, read(self.file).mean())

    def score(self, values, truth):
        assert type(truth) is Sample
        return {"miss": abs(float(values["estimate"]) - truth.doubled() / 2)}

    def compare(self, scores):
        best = min(each[Measure("miss")] for each in scores.values())
        return {label: {"best": each[Measure("miss")] <= best + 1e-12} for label, each in scores.items()}


def test_a_design_in_python_may_read_a_file_return_frames_and_score_in_python(tmp_path):
    np.savetxt(file := tmp_path / "values.txt", np.arange(9.0) ** 2)
    methods = {
        "jax": lambda key, data: Estimates(Status.OK, {"estimate": jnp.mean(data["x"])}),
        "pandas": in_python(lambda rng, frame: {"estimate": frame["x"].mean()}),
        "first": in_python(lambda rng, frame: {"estimate": frame["x"].iloc[0]}, frame=True),
    }
    doubled, result = Sample.doubled, simulate(Resampled(file), methods, 12, store=tmp_path / "study")
    frames = [make_dataset(Resampled(file), replicate).frame["x"] for replicate in range(12)]
    misses = np.abs(np.array([[x.mean(), x.mean(), x[0]] for x in frames]) - 204 / 9)
    np.testing.assert_allclose(result.replicates("miss")["score"], misses.ravel(), atol=1e-12)
    assert (
        result.replicates("best")["score"].tolist()
        == (misses <= misses.min(1, keepdims=True) + 1e-12).ravel().tolist()
    )
    assert Sample.doubled is doubled

    np.savetxt(file, np.ones(9))
    with pytest.warns(RrjaxWarning, match="code of design Resampled"):
        assert (
            not simulate(Resampled(file), methods, 12, store=tmp_path / "study")
            .replicates("miss")["score"]
            .any()
        )


def test_marking_leaves_the_original_for_jax_and_takes_any_callable():
    @dataclass(frozen=True)
    class Shifted:
        shift: float

        def __call__(self, key, x):
            return Estimates(Status.OK, {"estimate": x[0] + self.shift})

    @dataclass(frozen=True)
    class Marked(Shifted):
        __call__ = in_python(Shifted.__call__)

    plain = Shifted(1)
    methods = {
        "jax": plain,
        "object": in_python(plain),
        "bound": in_python(plain.__call__),
        "member": Marked(1),
    }
    result = simulate(Normal(), methods, 3)
    assert all((estimates(result, label) == estimates(result, "jax")).all() for label in methods)
    assert (
        estimates(simulate(partial(skewed, size=3), [mean], 2), "mean")[1]
        == make_dataset(grid(skewed, {"size": [3]})[0], 1).data.mean()
    )


def returning(value):
    return in_python(lambda rng, x: value)


SHARED, LOCK = np.random.default_rng(0), threading.Lock()


@pytest.mark.parametrize(
    ("design", "method", "message"),
    [
        (Normal(), returning(1.5), "must return a dict"),
        (Normal(), returning(Estimates(True, {"estimate": 1})), "rrjax.Status"),
        (Normal(), returning({"estimate": "high"}), "'high' as 'estimate', not numbers"),
        (Normal(), returning({"estimate": 1, "stderr": 1}), "'stderr', which no measure reads"),
        (Normal(), returning({"estimate": [1, 2]}), "has 1 terms"),
        (Normal(), in_python(lambda rng, x: {"estimate": SHARED.normal()}), "made outside it"),
        (Normal(), in_python(lambda rng, x: {"estimate": LOCK.locked()}), "cannot be sent"),
        (Normal(), in_python(mean, frame=True), "Normal makes none"),
        (skewed, in_python(mean, frame=True), "skewed makes none"),
        (in_python(lambda rng: (np.random.default_rng().normal(size=3), 0)), mean, "two different data sets"),
        (in_python(lambda rng: rng.normal(size=3)), mean, "must return a pair"),
        (in_python(lambda rng: 1 / 0), mean, "raised ZeroDivisionError: division by zero on replicate 0"),
        (in_python(lambda rng, size: None), mean, "values in `grid`"),
        (in_python(lambda rng: (["a"], 0)), average, "takes only numbers"),
        (lambda rng: (rng.normal(size=3), 0), mean, "marked with @rrjax.in_python"),
    ],
)
def test_mistakes_are_named(design, method, message):
    with ThreadPoolExecutor(1) as pool, pytest.raises(SettingsError, match=message):
        simulate(design, [method], 3, executor=pool)


@dataclass(frozen=True)
class Unmarked:
    def __call__(self, rng):
        return rng.normal(size=3), 0.0


@pytest.mark.parametrize(
    ("design", "method"),
    [
        (Unmarked(), average),
        (Normal(), lambda key, x: wald(0, np.linalg.lstsq(x[:, None], x)[0], 1)),
        (Normal(), lambda key, x: wald(0, pd.DataFrame({"x": x})["x"].mean(), 1)),
        (Normal(), lambda key, x: wald(0, 1 if x[0] > 0 else 0, 1)),
        (Normal(), lambda key, x: {"estimate": x.mean()}),
    ],
)
def test_unmarked_code_that_cannot_be_traced_is_told_of_the_mark(design, method):
    with pytest.raises(SettingsError, match=r"@rrjax\.in_python") as caught:
        simulate(design, [method], 3)
    assert len(str(caught.value)) < 300 and caught.value.__cause__ is None


def test_only_a_study_runs_marked_methods():
    with pytest.raises(SettingsError, match="only `simulate` runs it"):
        run_batch(mean, np.zeros((1, 2), "uint32"), np.ones((1, 3)))
    with pytest.raises(SettingsError, match="none marked in_python"):
        rrjax.calibrate(mean)


def test_a_worker_that_dies_stops_the_study_and_not_the_next():
    with pytest.raises(RrjaxError, match="died"):
        simulate(Normal(), [in_python(lambda rng, x: os._exit(1))], 3)
    assert simulate(Normal(), [mean], 3).failures()["n_ok"].item() == 3
