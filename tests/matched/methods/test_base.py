"""The contract that every registered method keeps, on one shape of data; and users' own methods."""

import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rrjax
from rrjax import Status
from rrjax.batching import run_batch
from rrjax.core.seeds import numbered_keys
from rrjax.errors import SettingsError
from rrjax.matched.analyses.stacking import stack
from rrjax.matched.likelihood import conditional as likelihood
from rrjax.matched.methods.base import MatchedMethod
from rrjax.matched.methods.registry import NAMES, resolve
from tests.matched.support import study, tiered


@pytest.mark.parametrize("name", tiered(NAMES))
def test_a_method_fits_and_describes_its_fit(name):
    fit = rrjax.fit(study(), name)
    method, table, printed = fit.method, fit.summary(), " ".join(repr(fit).split())
    assert isinstance(method, MatchedMethod) and method.name == name and "level" in method.options
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    assert (table["se"] > 0).all() and table.loc["est", "lower"] > 0 and not fit.withheld
    assert printed.startswith(method.title) and f"95% {method.interval_kind} intervals" in printed
    assert all(note in printed for note in fit.notes)


@pytest.mark.parametrize("name", NAMES)
def test_one_check_refuses_what_a_method_does_not_declare(name):
    method = resolve(name)
    variants = [
        ({"themes": None}, not method.needs_themes, "needs themes"),
        ({"counts": "count"}, method.takes_counts, "counts of sets"),
        ({"weights": "sampling"}, method.takes_clusters, "sampling weights"),
        ({"cluster": "clinic"}, method.takes_clusters, "clusters"),
    ]
    for given, honoured, message in variants:
        data = study(**given)
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), data.arrays)
        if honoured:
            method.check(shapes)
            continue
        with pytest.raises(SettingsError, match=message):
            method.check(shapes)
        with pytest.raises(SettingsError, match=message):
            rrjax.fit(data, name)
    with pytest.raises(SettingsError, match="fits matched sets"):
        method.check(np.zeros(3))


@dataclasses.dataclass(frozen=True)
class Demanding(MatchedMethod):
    name = "demanding"

    def least_sets(self, data):
        return 60

    def estimate(self, key, data):
        return rrjax.Estimates(Status.OK, {"estimate": jnp.zeros(data.n_terms)})


def test_too_few_sets_among_padding_are_an_error_in_fit_and_a_status_in_a_batch():
    data = study()
    assert data.arrays.groups[0].n_units > 60
    with pytest.raises(SettingsError, match="at least 60 of them here; there are 57"):
        rrjax.fit(data, Demanding())
    assert (
        run_batch(Demanding(), numbered_keys(0, 1), stack([data.arrays])).status[0] == Status.NOT_IDENTIFIED
    )


@dataclasses.dataclass(frozen=True)
class OneStep:
    length: float = 1.0
    name = "one_step"

    def __call__(self, key, data):
        zero = jnp.zeros(data.n_terms)
        step = jnp.linalg.solve(
            likelihood.information(data.groups, zero), likelihood.score(data.groups, zero)
        )
        return rrjax.Estimates(Status.OK, {"estimate": self.length * step})


def test_a_users_own_method_takes_options_and_is_checked_like_any_other():
    whole, half = rrjax.fit(study(), OneStep()), rrjax.fit(study(), OneStep(), length=0.5)
    np.testing.assert_allclose(whole.summary()["estimate"], 2 * half.summary()["estimate"])
    assert whole.summary().loc["est", "estimate"] > 1 and repr(whole).startswith("one_step")
    assert list(rrjax.compare(study(), ["full", OneStep()], length=0.5)) == ["full", "one_step"]
    with pytest.raises(SettingsError, match="'one_step' cannot honour counts"):
        rrjax.fit(study(counts="count"), OneStep())


def test_the_registry_loads_no_method_and_no_jax():
    code = "import sys, rrjax.matched.methods.registry; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
