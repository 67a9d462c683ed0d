"""Whether users' code draws from NumPy's or Python's generators while it is traced."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import NamedTuple

import numpy as np


class GeneratorStates(NamedTuple):
    """Where the generators stand: the `random` module's own, and all the others."""

    python: tuple[object, ...]
    others: bytes

    @classmethod
    def now(cls, generators: Sequence[object]) -> GeneratorStates:
        """`generators` are those that the user's code refers to."""
        return cls(random.getstate(), pickle.dumps([np.random.get_state(), generators]))


def always_draws(read: Callable[[], object], states: Sequence[GeneratorStates]) -> bool:
    """Whether `read` draws each time, given the states before, between and after two calls of it."""
    before, between, after = states
    if before.others != between.others != after.others:
        return True
    # Dask and other libraries draw from the `random` module in the background, so its state proves nothing.
    return before.python != between.python != after.python and _calls_random_module(read)


def _calls_random_module(read: Callable[[], object]) -> bool:
    generator, calls = random.random.__self__, []  # type: ignore[attr-defined]

    def watch(frame: FrameType, event: str, function: object) -> None:
        if event == "c_call" and getattr(function, "__self__", None) is generator:
            calls.append(function)

    # A profiler sees its own thread alone, and in a new thread it displaces none of the user's.
    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(watch,)) as pool:
        pool.submit(read).result()
    return bool(calls)
