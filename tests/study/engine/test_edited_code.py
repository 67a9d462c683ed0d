"""A study runs users' code as it is now, and never mixes in what it gave before an edit."""

import random
from contextlib import nullcontext
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rrjax import Estimates, Measure, RrjaxWarning, Status
from rrjax.errors import SettingsError
from rrjax.study import load_study, make_dataset, simulate
from tests.study.toys import Normal, average

# Everything below reads its part of these, and each test changes one part in place.
PARTS = ["draw", "derived", "table", "score", "compare", "fit", "callback", "retry"]
VALUES = dict.fromkeys(PARTS, 1.0)
CALLED = {"callback": VALUES.pop("callback")}  # a callback is known by all that it can reach
SINGLE = jax.ShapeDtypeStruct((), "float32")


@dataclass(frozen=True)
class Edited:
    shift: float = field(init=False)
    table: np.ndarray = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "shift", VALUES["derived"])
        object.__setattr__(self, "table", np.full(1000, VALUES["table"]))

    def __call__(self, key):
        return VALUES["draw"] + self.shift + self.table[0] + jax.random.key_data(key)[0] % 2, 0.0

    def score(self, values, truth):
        return {"loss": VALUES["score"] * values["estimate"]}

    def compare(self, scores):
        return {label: {"rank": VALUES["compare"] * each[Measure("loss")]} for label, each in scores.items()}


class TwoPasses:
    def __call__(self, key, x):
        called = jax.pure_callback(lambda x: np.float32(CALLED["callback"] * x), SINGLE, x.astype("float32"))
        status = jnp.where(x % 2 == 0, Status.OK, Status.NOT_CONVERGED)
        return Estimates(status, {"estimate": VALUES["fit"] * called})

    def retry(self):
        return lambda key, x: Estimates(Status.OK, {"estimate": VALUES["retry"] * x})


def run(replicates=8, **options):
    return simulate(Edited(), [TwoPasses()], replicates, **options)


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize("part", PARTS)
def test_an_edit_changes_the_next_run_and_a_store_never_mixes_it_in(
    part, upgraded, tmp_path, monkeypatch, fits_run
):
    before = run(store=tmp_path).table()
    if upgraded:  # the digests cannot then be compared, so some of the stored fits are made again
        monkeypatch.setattr("rrjax.__version__", "99.0")
    owner = "method 'TwoPasses'" if part in ("fit", "callback", "retry") else "design Edited"

    def going_stale():
        reason = "no longer gives" if upgraded else f"code of {owner}"
        return nullcontext() if part == "compare" else pytest.warns(RrjaxWarning, match=reason)

    with monkeypatch.context() as patch:
        patch.setitem(VALUES if part in VALUES else CALLED, part, 3.0)
        edited = run().table()
        assert not edited["value"].equals(before["value"])
        fits_run.clear()
        with going_stale():
            assert run(store=tmp_path).table().equals(edited)
        assert load_study(tmp_path).table().equals(edited)
    assert fits_run.pop("TwoPasses", 0) == 8 * upgraded + 8 * (part != "compare")
    with nullcontext() if part == "compare" else pytest.warns(RrjaxWarning, match="stale"):
        assert run(store=tmp_path).table().equals(before)
    assert fits_run.total() == 8 * (upgraded and part != "compare")


@pytest.mark.parametrize(("shift", "resumes"), [(0.03, True), (1.0, False)])
def test_after_an_upgrade_a_chain_need_agree_only_within_its_noise(shift, resumes, tmp_path, monkeypatch):
    def chain(key, x):
        return Estimates(Status.OK, {"estimate": x[0] + VALUES["fit"], "se": 1.0, "p_positive": 0.5})

    before = simulate(Normal(), [chain], 8, store=tmp_path).table()
    monkeypatch.setattr("rrjax.__version__", "99.0")
    monkeypatch.setitem(VALUES, "fit", 1 + shift)
    with nullcontext() if resumes else pytest.warns(RrjaxWarning, match="no longer gives"):
        assert simulate(Normal(), [chain], 8, store=tmp_path).table().equals(before) == resumes


def test_a_data_set_is_not_made_again_by_other_code(monkeypatch):
    result = run()
    before = result.dataset(0, 1).data
    monkeypatch.setitem(VALUES, "draw", 3.0)
    assert make_dataset(Edited(), 1).data == before + 2
    with pytest.raises(SettingsError, match="has changed since"):
        result.dataset(0, 1)


SHARED = np.random.default_rng(0)
SOURCES = {
    "numpy": lambda: np.random.normal(size=8),
    "python": lambda: np.array([random.gauss(0, 1) for _ in range(8)]),
    "shared": lambda: SHARED.normal(size=8),
    "unseeded": lambda: np.random.default_rng().normal(size=8),
    "seeded": lambda: np.random.default_rng(0).normal(size=8),
}


@dataclass(frozen=True)
class DrawsInCall:
    source: str
    uses_key: bool = True

    def __call__(self, key):
        return SOURCES[self.source]() + (jax.random.uniform(key) if self.uses_key else 0), 0.0


@dataclass(frozen=True)
class DrawsWhenMade:
    source: str

    def __post_init__(self):
        object.__setattr__(self, "noise", SOURCES[self.source]())

    def __call__(self, key):
        return self.noise + jax.random.uniform(key), 0.0


@pytest.mark.parametrize("kind", [DrawsInCall, DrawsWhenMade])
def test_random_numbers_that_no_seed_repeats_are_refused(kind):
    for source in SOURCES.keys() - {"seeded"}:
        with pytest.raises(SettingsError, match=f"design {kind.__name__} draws random numbers"):
            simulate(kind(source), [average], 3)
    assert simulate(kind("seeded"), [average], 3).estimates()["estimate"].is_unique


def test_a_design_that_is_random_without_its_key_is_refused():
    with pytest.raises(SettingsError, match="every data set would be the same"):
        simulate(DrawsInCall("seeded", uses_key=False), [average], 3)
