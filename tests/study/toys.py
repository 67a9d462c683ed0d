"""A design and methods that compile at once, for tests of the machinery."""

import time
from concurrent.futures import Executor
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest

from rrjax import Estimates, Status


@dataclass(frozen=True)
class Normal:
    mean: float = 0.0
    sd: float = 1.0
    size: int = 8

    def __call__(self, key):
        return self.mean + self.sd * jax.random.normal(key, (self.size,)), self.mean


def wald(status, estimate, se):
    values = {"estimate": estimate, "se": se, "lower": estimate - 1.96 * se, "upper": estimate + 1.96 * se}
    return Estimates(status, values)


def average(key, x):
    return wald(Status.OK, x.mean(), x.std(ddof=1) / len(x) ** 0.5)


@dataclass(frozen=True)
class Noisy:
    """Uses its key, and fails on data that start above `limit`."""

    noise: float = 0.1
    limit: float = 1.0
    name = "noisy"

    def __call__(self, key, x):
        status = jnp.where(x[0] > self.limit, Status.SEPARATED, Status.OK)
        return wald(status, x.mean() + self.noise * jax.random.normal(key), 0.4)


DESIGNS = [Normal(0.0), Normal(0.5), Normal(0.5, sd=2)]
METHODS = [average, Noisy()]


def slowly(task):
    time.sleep(0.1)
    return task()


class Slowed(Executor):
    """Leaves time to kill something midway."""

    def __init__(self, executor):
        self.executor = executor

    def submit(self, task):
        return self.executor.submit(slowly, task)


def wait_for_chunks(folder, count, still_running=lambda: True):
    deadline = time.monotonic() + 600
    while len(list(folder.glob("chunk-*.parquet"))) < count:
        assert still_running() and time.monotonic() < deadline
        time.sleep(0.02)


def marked(names):
    """The names of the released designs, with those that are slow to compile kept for the thorough tier."""
    slow = ("correlated", "several cases", "prior", "factor regression", "mixed", "cohort", "nested")
    return [pytest.param(name, marks=[pytest.mark.thorough] if name in slow else []) for name in names]
