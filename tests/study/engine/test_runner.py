import multiprocessing
import threading
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from rrjax import Estimates, RrjaxError, Status, batching
from rrjax.core import compiling
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import with_weights
from rrjax.study import LinearDesign, Measure, Truth, grid, make_dataset, matched_arrays, simulate
from rrjax.study.engine import runner
from rrjax.study.engine.chunks import launch
from tests.study.toys import DESIGNS, METHODS, Noisy, Normal, average, wald


def estimates(result, **where):
    frame = result.estimates()
    for name, value in where.items():
        frame = frame[frame[name] == value]
    return frame["estimate"].to_numpy()


@pytest.fixture(scope="module")
def whole():
    return simulate(DESIGNS, METHODS, 50, seed=3)


@pytest.mark.parametrize("chunk_size", [1, 7, 64])
def test_chunks_change_no_fit(whole, chunk_size):
    chunked = simulate(DESIGNS, METHODS, 50, seed=3, chunk_size=chunk_size)
    assert_frame_equal(chunked.estimates(), whole.estimates(), check_exact=True)
    assert_frame_equal(chunked.table(), whole.table(), check_exact=True)


def test_a_fit_does_not_depend_on_its_company(whole):
    alone = simulate(Normal(0.5, sd=2.0), {"renamed": Noisy()}, 20, seed=3)
    np.testing.assert_array_equal(estimates(alone), estimates(whole, design=2, method="noisy")[:20])


def test_seeds_designs_replicates_and_methods_get_independent_keys():
    methods = {"average": average, "a": Noisy(limit=99), "b": Noisy(limit=98)}
    series = []
    for seed in (0, 1):
        result = simulate(DESIGNS[:2], methods, 2000, seed=seed)
        for design in (0, 1):
            base, first, second = (estimates(result, design=design, method=label) for label in methods)
            series += [base, first - base, second - base, np.roll(base, 1)]
    assert np.abs(np.corrcoef(series) - np.eye(len(series))).max() < 4.5 / np.sqrt(2000)


def test_any_replicate_can_be_made_again(whole):
    data, truth, frame = whole.dataset(2, 41)
    assert (truth, frame) == (0.5, None)
    assert data.mean() == pytest.approx(estimates(whole, design=2, method="average")[41], abs=1e-14)
    np.testing.assert_array_equal(make_dataset(Normal(0.5, 2), 41, seed=3).data, data)
    for design, replicate in [(3, 0), (0, 50), (0, -1), (Normal(9), 0)]:
        with pytest.raises(SettingsError):
            whole.dataset(design, replicate)


def test_a_grid_of_numbers_compiles_once_and_shares_launches(monkeypatch):
    @dataclass(frozen=True)
    class Shifted:
        shift: float
        slopes: np.ndarray

        def __call__(self, key):
            return self.shift + self.slopes + 0 * jax.random.uniform(key), self.shift + self.slopes.mean()

        def score(self, values, truth):
            return {"own": values["estimate"] - self.shift}

    simulate(Shifted(0.5, np.zeros(3)), [average], 5)
    compiled, launches, run_chunk = [], [], runner.run_chunk
    monkeypatch.setattr(compiling, "_program", lambda *arguments: compiled.append(arguments))
    monkeypatch.setattr(runner, "run_chunk", lambda chunk: launches.append(1) or run_chunk(chunk))
    designs = grid(Shifted, {"shift": [1, 2.5, 3], "slopes": [np.ones(3), np.arange(3.0) * 2]})
    table = simulate(designs, [average], 9).table()
    assert (compiled, launches) == ([], [1])
    np.testing.assert_allclose(table.query("measure == 'own'")["value"], [1, 2] * 3)
    np.testing.assert_allclose(table.query("measure == 'bias'")["value"], 0, atol=1e-14)


def test_a_study_with_more_programs_than_are_usually_kept_compiles_each_once(monkeypatch):
    compiled, make = [], compiling._program
    monkeypatch.setattr(compiling, "MAX_PROGRAMS", 2)
    monkeypatch.setattr(compiling, "_program", lambda *arguments: compiled.append(1) or make(*arguments))
    methods = {n: partial(lambda n, key, x: Estimates(0, {"estimate": n + x[0]}), n) for n in (11, 12, 13)}
    simulate(Normal(), methods, 40, chunk_size=8)
    assert 3 <= len(compiled) <= 4


def test_large_data_sets_are_run_one_at_a_time(monkeypatch):
    blocks, run_batch = [], batching.run_batch

    def watched(method, keys, data, **options):
        blocks.append((len(data), threading.current_thread().name))
        return run_batch(method, keys, data, **options)

    for module, name in [
        (launch, "CPU_CHUNK_BYTES"),
        (launch, "CPU_DRAW_BYTES"),
        (runner, "DATA_BYTES_AT_ONCE"),
    ]:
        monkeypatch.setattr(module, name, 100)  # a data set has 72 bytes
    monkeypatch.setattr(batching, "run_batch", watched)
    assert simulate(Normal(), [average], 6).failures()["n_ok"].tolist() == [6]
    assert blocks == [(1, blocks[0][1])] * 6


@pytest.mark.parametrize("error", [None, BrokenExecutor(), ConnectionResetError()])
def test_lost_workers_are_explained(error):
    class Lost(Executor):
        def submit(self, task):
            future = Future()
            future.set_exception(error) if error else future.cancel()
            return future

    with pytest.raises(RrjaxError, match="lost its scheduler or its workers"):
        simulate(Normal(), [average], 3, executor=Lost())


def test_large_arrays_reach_their_own_design():
    @dataclass(frozen=True)
    class Table:
        values: np.ndarray

        def __call__(self, key):
            return self.values[:8], 0.0

    table = simulate([Table(np.full(1000, level)) for level in (1.0, 2.0)], [average], 3).table()
    assert table.query("measure == 'bias'")["value"].tolist() == [1, 2]


def test_a_design_may_branch_on_its_numbers_or_hand_them_to_numpy():
    @dataclass(frozen=True)
    class Plain:
        level: float

        def __call__(self, key):
            return jnp.full(8, np.sqrt(self.level) if self.level > 1 else 0.0), 0

        def score(self, values, truth):
            return {Measure("above", cutoff=self.level): values["estimate"] > 1}

    table = simulate([Plain(0.5), Plain(4)], [average], 3).table()
    assert table.query("measure == 'bias'")["value"].tolist() == [0, 2]
    assert table.query("measure == 'above'")[["cutoff", "value"]].values.tolist() == [[0.5, 0], [4, 1]]


def test_a_changed_object_or_redefined_function_is_never_run_from_old_code():
    class Constant:
        def __init__(self, value):
            self._value = value

        def __call__(self, key, x):
            return Estimates(0, {"estimate": self._value})

    def given(value, key, x):
        return Estimates(0, {"estimate": value})

    method = Constant(0.0)
    for value in (1.0, 2.0):
        method._value = value
        methods = {"a": method, "b": partial(given, value), "c": lambda key, x, v=value: given(v, key, x)}
        assert set(estimates(simulate(Normal(), methods, 2))) == {value}


def test_estimates_go_back_to_the_units_of_the_truth():
    @dataclass(frozen=True)
    class Scaled:
        def __call__(self, key):
            return jnp.full(8, 6.0), Truth(jnp.array([3.0]), divisor=2.0)

    row = simulate(Scaled(), [lambda key, x: wald(0, x[0], 1.0)], 2).estimates().iloc[0]
    assert row[["truth", "estimate", "se", "upper"]].tolist() == [3, 3, 0.5, 3.98]


def test_methods_can_be_compared_within_a_replicate():
    @dataclass(frozen=True)
    class Contest(Normal):
        def score(self, values, truth):
            return {"loss": jnp.abs(values["estimate"] - truth)}

        def compare(self, scores):
            best = jnp.nanmin(jnp.array([each[Measure("loss")] for each in scores.values()]))
            return {label: {"wins": each[Measure("loss")] == best} for label, each in scores.items()}

    result = simulate(Contest(), METHODS, 200)
    loss, wins = (
        result.replicates(name).pivot(index="replicate", columns="method", values="score")
        for name in ("loss", "wins")
    )
    assert loss["noisy"].isna().any()
    assert wins["noisy"].isna().equals(loss["noisy"].isna())
    assert (wins["noisy"] == 1).equals(loss["noisy"] < loss["average"])


def test_failed_fits_are_counted_and_never_redrawn(whole):
    starts = np.array([whole.dataset(2, replicate).data[0] for replicate in range(6)])
    status = whole.estimates().query("design == 2 and method == 'noisy'")["status"]
    assert status.iloc[:6].tolist() == np.where(starts > 1, "separated", "ok").tolist()
    counts = whole.failures().query("design == 2").set_index("method")
    assert counts.loc["noisy", "separated"] == (status != "ok").sum() > 0
    assert (counts["n_ok"] + counts["n_failed"] == 50).all()


def test_a_method_that_always_fails_or_calls_nan_ok_stays_in_the_table():
    methods = {"never": Noisy(limit=-99), "careless": lambda key, x: wald(Status.OK, jnp.log(x[0]), 1.0)}
    result = simulate(Normal(), methods, 40)
    bias = result.table().query("measure == 'bias'").set_index("method")
    assert np.isnan(bias.loc["never", "value"])
    assert bias.loc["never", ["n_ok", "n_failed"]].tolist() == [0, 40]
    assert np.isfinite(bias.loc["careless", "value"])
    assert 0 < result.failures()["numerical_failure"].iloc[1] == bias.loc["careless", "n_failed"]


def test_methods_of_one_name_are_told_apart():
    assert simulate(Normal(), [Noisy(), Noisy(limit=99)], 2).methods == ["noisy", "noisy(limit=99)"]


def test_fields_never_hide_the_tables_own_columns():
    @dataclass(frozen=True)
    class Clashing(Normal):
        value: str = "mine"

    table = simulate([Clashing(), Normal()], [average], 3).table()
    assert table.columns.is_unique
    assert table["design_value"].iloc[0] == "mine"
    assert table["design_type"].unique().tolist() == ["Clashing", "Normal"]


@pytest.mark.parametrize(("memory", "expected"), [(2**36, [150]), (100_000, [64, 64, 22])])
def test_an_accelerators_path_gives_the_same_fits(whole, monkeypatch, accelerator, memory, expected):
    sizes, run_chunk = [], runner.run_chunk
    monkeypatch.setattr(
        runner, "run_chunk", lambda chunk: sizes.append(len(chunk.design)) or run_chunk(chunk)
    )
    accelerator(memory)
    assert_frame_equal(simulate(DESIGNS, METHODS, 50, seed=3).estimates(), whole.estimates(), rtol=1e-10)
    assert sizes == expected


def test_an_executor_gives_the_same_table_and_float64_stays_scoped(whole):
    with ThreadPoolExecutor(3) as pool:
        assert_frame_equal(
            simulate(DESIGNS, METHODS, 50, 3, executor=pool).table(), whole.table(), check_exact=True
        )
        assert not pool.submit(lambda: jax.config.jax_enable_x64).result()
    assert not jax.config.jax_enable_x64


def test_progress_counts_fits(capsys):
    simulate(DESIGNS, METHODS, 50, progress=True)
    assert "300/300" in capsys.readouterr().err
    simulate(DESIGNS, METHODS, 50)
    assert capsys.readouterr().err == ""


@dataclass(frozen=True)
class Returns:
    what: str

    def __call__(self, key):
        x, pairs = jnp.ones(8), matched_arrays(jnp.ones((30, 2, 1)), jnp.zeros(30, int), jnp.ones((1, 1)))
        return {
            "bare": x,
            "unscored": (x, {}),
            "two": (x, jnp.ones(2)),
            "divisors": (x, Truth(jnp.ones(2), jnp.ones(3))),
            "matrix": (x, jnp.ones((2, 3))),
            "weighted": (pairs._replace(groups=with_weights(pairs.groups, jnp.ones(30))), 0.0),
            "clustered": (pairs._replace(cluster=jnp.arange(30)), 0.0),
        }[self.what]


@dataclass(frozen=True)
class Penalised(Normal):
    def score(self, values, truth):
        return {"penalty": values["penalty"]}


def returning(*names, shape=()):
    return lambda key, x: Estimates(Status.OK, dict.fromkeys(names, jnp.full(shape, x[0])))


def test_other_values_are_allowed_if_a_score_reads_them_or_they_can_be_no_misspelling():
    assert "penalty" in set(simulate(Penalised(), [returning("estimate", "penalty")], 3).table()["measure"])
    complete = returning("estimate", "se", "lower", "upper", "iterations")
    assert "coverage" in set(simulate(Normal(), [complete], 3).table()["measure"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"designs": []}, "at least one design"),
        ({"designs": Normal}, "not a design"),
        ({"designs": [Normal(1), Normal(1.0)]}, "same settings"),
        ({"designs": Returns("bare")}, "must return a pair"),
        ({"designs": Returns("unscored")}, "Nothing scores"),
        ({"designs": Returns("two")}, "has 2 terms"),
        ({"designs": Normal(size=2**27)}, "limit"),
        ({"methods": []}, "at least one method"),
        ({"methods": ["rigde"]}, "no method 'rigde'"),
        ({"methods": ["ridge"]}, "matched_arrays"),
        ({"methods": [Noisy]}, "not a method"),
        ({"methods": [Noisy(), Noisy()]}, "both called"),
        ({"methods": [lambda key, x: x.mean()]}, "must return rrjax.Estimates"),
        ({"methods": [lambda key, x: Estimates(0, {"mean": x[0]})]}, "need an 'estimate'"),
        ({"methods": [returning()]}, "need an 'estimate'"),
        ({"methods": [returning("estimate", "stderr")]}, "'stderr', which no measure reads"),
        ({"methods": [returning("estimate", "se", "lo", "hi")]}, "'hi', which no measure reads"),
        ({"methods": [returning("estimate", "se", "lower", "upper", "P_pos")]}, "'P_pos'"),
        ({"methods": [returning("estimate", "lower")]}, "both 'lower' and 'upper'"),
        ({"designs": Penalised(), "methods": [returning("estimate", "penalty", "SE")]}, "'SE'"),
        ({"designs": Penalised()}, "asked for 'penalty', and the method 'average'"),
        ({"designs": Returns("divisors")}, "2 coefficients and 3 divisors"),
        ({"designs": Returns("matrix"), "methods": [returning("estimate", shape=(3, 2))]}, r"\(2, 3\)"),
        ({"designs": Returns("weighted"), "methods": ["eb1"]}, "cannot honour counts"),
        ({"designs": Returns("clustered"), "methods": ["firth"]}, "clusters"),
        ({"designs": LinearDesign([0, 0], sets=6, themes={"a": [0, 1]}), "methods": ["eb2"]}, "at least"),
        ({"methods": [lambda key, x: Estimates(x[0] < 3, {"estimate": x[0]})]}, "type bool"),
        ({"methods": [lambda key, x: Estimates(77, {"estimate": x[0]})]}, "not an rrjax.Status"),
        ({"replicates": 0}, "replicates"),
        ({"replicates": 10.5}, "replicates"),
        ({"replicates": 10**12}, "limit"),
        ({"seed": -1}, "seed"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"executor": "cluster"}, "get_executor"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(SettingsError, match=message):
        simulate(**{"designs": Normal(), "methods": [average], "replicates": 3} | arguments)


def test_a_forking_pool_is_refused():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(SettingsError, match="spawn"):
        simulate(Normal(), [average], 3, executor=pool)


def test_grid():
    assert grid(Normal, {"mean": [0, 1], "sd": range(1, 3)}, size=4) == [
        Normal(mean, sd, 4) for mean in (0, 1) for sd in (1, 2)
    ]
    for vary in ({"mean": 1}, {"mean": []}, {"size": [1]}):
        with pytest.raises(SettingsError):
            grid(Normal, vary, size=4)
