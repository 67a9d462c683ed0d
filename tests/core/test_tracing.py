"""A user's method runs as it is now, however it was changed."""

import random
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rrjax import Bayes, Estimates, MatchedData, Method, Prior, Status, fit
from rrjax.batching import run_batch
from rrjax.core import compiling
from rrjax.core.seeds import numbered_keys
from rrjax.core.user_code.tracing import as_it_is_now, is_built_in
from rrjax.errors import SettingsError
from rrjax.matched.priors.ridge import Ridge

FACTOR = 1.0
WEIGHTS = np.ones(1)
ONE = jax.ShapeDtypeStruct((), "float32")
settings = types.ModuleType("own_settings")
settings.factor = 1.0


def run(method):
    return run_batch(method, numbered_keys(0, 2), np.ones(2, "float32")).values["estimate"][0]


def ok(estimate):
    return Estimates(Status.OK, {"estimate": estimate})


def helper(x):
    return FACTOR * x


@jax.jit
def compiled_helper(x):
    return FACTOR * x


def loop_body(step, x):
    return FACTOR * x


def in_numpy(x):
    return np.float32(WEIGHTS[0] * x)


@dataclass(frozen=True)
class Subclassed(Method):
    def __call__(self, key, x):
        return ok(helper(x))


class Retried:
    def __call__(self, key, x):
        return Estimates(Status.NOT_CONVERGED, {"estimate": x})

    def retry(self):
        return Subclassed()


READERS = {
    "a global": lambda key, x: ok(FACTOR * x),
    "a helper": lambda key, x: ok(helper(x)),
    "a compiled helper": lambda key, x: ok(compiled_helper(x)),
    "a loop's body": lambda key, x: ok(jax.lax.fori_loop(0, 1, loop_body, x)),
    "an array": lambda key, x: ok((WEIGHTS * x).sum()),
    "a callback": lambda key, x: ok(jax.pure_callback(in_numpy, ONE, x)),
    "a module": lambda key, x: ok(jax.pure_callback(lambda x: np.float32(settings.factor * x), ONE, x)),
    "a subclass": Subclassed(),
    "a retry": Retried(),
}


@pytest.mark.parametrize("name", READERS)
def test_a_changed_value_changes_the_program_and_the_result(name, monkeypatch):
    def digest():
        method = as_it_is_now(READERS[name], ONE)
        return (method.retry() or method).program.digest

    before = digest()
    assert run(READERS[name]) == 1
    assert digest() == before
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    monkeypatch.setattr(settings, "factor", 3.0)
    WEIGHTS[0] = 3
    try:
        assert run(READERS[name]) == 3
        assert digest() != before
    finally:
        WEIGHTS[0] = 1


def test_fit_runs_a_users_method_as_it_is_now(monkeypatch):
    def constant(key, data):
        return Estimates(Status.OK, dict.fromkeys(["estimate", "se", "lower", "upper"], helper(jnp.ones(1))))

    data = MatchedData.from_arrays(np.array([[1], [0], [0], [1]]), [1, 0, 1, 0], [0, 0, 1, 1])
    for factor in (1.0, 2.0):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        assert fit(data, constant).summary()["estimate"].iloc[0] == factor


def test_the_same_code_defined_again_shares_its_compiled_program():
    first, second, other = (as_it_is_now(partial(lambda n, key, x: ok(n * x), n), ONE) for n in (2, 2, 3))
    assert first == second != other


@pytest.mark.thorough
def test_a_digest_is_the_same_in_another_process():
    code = """
import jax, numpy as np, pandas as pd, rrjax
from scipy.stats import norm
from rrjax.core.user_code.tracing import as_it_is_now, is_built_in
TABLE, ONE = pd.DataFrame({"a": [1.0], "b": ["x"]}), jax.ShapeDtypeStruct((), "float32")
def python(x):
    return np.float32(norm.cdf(x) * TABLE.a[0] * (TABLE.b[0] in {"x", "y", "z"}))
def method(key, x):
    return rrjax.Estimates(0, {"estimate": jax.nn.relu(jax.pure_callback(python, ONE, x))})
print(as_it_is_now(method, ONE).program.digest)
python(1.0)
print(as_it_is_now(method, ONE).program.digest)
"""
    runs = [
        subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) for _ in "ab"
    ]
    assert len({*runs[0].split(), *runs[1].split()}) == 1


SHARED = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.normal(),
        lambda: np.random.default_rng().normal(),
        lambda: float(SHARED.random() < 1e-9),
        lambda: float(random.random() < 1e-9),
        lambda: float(random.gauss(0, 1) + random.gauss(0, 1) > 99),
        jax.jit(lambda: np.random.normal()),
    ],
)
def test_random_numbers_from_outside_jax_are_refused(draw):
    for _ in range(2):
        with pytest.raises(SettingsError, match="method '<lambda>' draws random numbers"):
            run(lambda key, x: ok(x + draw()))


def in_another_thread():
    """As Dask does while it waits to reconnect, but at the worst moment."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(random.uniform, 0, 1).result()
    return 1.0


def test_draws_by_another_thread_are_not_laid_to_the_method():
    assert run(lambda key, x: ok(x + in_another_thread())) == 2


def test_constants_from_a_seeded_generator_are_not_refused():
    assert run(lambda key, x: ok(x * np.random.default_rng(0).integers(2, 3))) == 2


@pytest.mark.parametrize(
    "status",
    [
        lambda x: True,
        lambda x: x > 0,
        lambda x: 0 * x,
        lambda x: "ok",
        lambda x: None,
        lambda x: jnp.zeros(2, int),
        lambda x: -x.astype(int),
    ],
)
def test_a_status_that_is_no_status_is_refused(status):
    with pytest.raises(SettingsError, match=r"rrjax\.Status"):
        run(lambda key, x: Estimates(status(x), {"estimate": x}))


def test_a_retry_must_return_the_same_values():
    class Forgetful(Retried):
        def retry(self):
            return lambda key, x: Estimates(Status.OK, {"mean": x})

    with pytest.raises(SettingsError, match="returned no 'estimate'"):
        run(Forgetful())


def test_reserved_programs_are_not_compiled_again(monkeypatch):
    monkeypatch.setattr(compiling, "MAX_PROGRAMS", 2)
    traced = []
    counted = compiling.compiled("number")(lambda number: traced.append(number))
    for reserved, expected in [(0, 6), (3, 3)]:
        traced.clear()
        compiling.reserve_programs(reserved)
        for number in 2 * [reserved, reserved + 1, reserved + 2]:
            counted(number)
        assert len(traced) == expected
    compiling.reserve_programs(0)


def test_a_prior_is_the_users_code_though_it_is_no_dataclass():
    class Plain(Prior):
        log_hyperprior = log_density = normal_approximation = None

        def typical(self):
            return {"sigma": FACTOR}

    assert not is_built_in(Bayes(prior=Plain()))
    assert is_built_in(Bayes(prior=Ridge(2.0, 2.0)))
