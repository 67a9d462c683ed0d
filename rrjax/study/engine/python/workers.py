"""The processes that run ordinary Python, one for each core.

They are loky's, which start afresh without running the user's script again, and never fork a running JAX.
"""

from __future__ import annotations

import atexit
import os
import pickle
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from rrjax.errors import RrjaxError, SettingsError
from rrjax.study.engine.python.parcel import Code, Parcel

if TYPE_CHECKING:
    from joblib.externals.loky import ProcessPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

IDLE_SECONDS = 60  # so long, a next study need not import its libraries again
ENVIRONMENT = {
    **dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
    ),
    "JAX_PLATFORMS": "cpu",  # the accelerators belong to the calling process
    "JAX_ENABLE_X64": "1",
}
_IDLE: dict[str, ProcessPoolExecutor] = {}  # at most one pool, under the surroundings that it started in
atexit.register(_IDLE.clear)  # a pool that outlives its module complains as Python ends
_IN_THIS_PROCESS = threading.Lock()  # the warning filters and the global generators are the whole process's


@contextmanager
def local_workers(count: int) -> Iterator[Executor]:
    """Lend the pool. No process starts until it is given work, and after an error none is left running."""
    from joblib.externals.loky import ProcessPoolExecutor

    started_in = surroundings(count)
    pool = _IDLE.pop(started_in, None) or ProcessPoolExecutor(
        count, timeout=IDLE_SECONDS, initializer=_start, initargs=(os.getpid(),), env=ENVIRONMENT
    )
    try:
        yield pool
    except BaseException as error:
        pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            raise RrjaxError(
                "A process that was running code marked in_python died, as when a library crashes or memory "
                "runs out. A stored study resumes from its finished chunks; `taskset` limits the processes."
            ) from error
        raise
    while _IDLE:
        _IDLE.popitem()[1].shutdown(wait=False)
    _IDLE[started_in] = pool


def surroundings(count: int) -> str:
    """What a process takes from this one as it starts, and never again."""
    return repr([count, Path.cwd(), sys.path, os.environ])


def call(
    function: Callable[[Code, Item], Result], parcel: Parcel, item: Item, pool: Executor | None
) -> Result:
    """`function(code, item)` in one of the pool's processes, or else in this one."""
    if pool is not None:
        reply = pool.submit(_answer, function, parcel, parcel.pack(item)).result()
        return parcel.open_reply(reply)  # type: ignore[return-value]
    with in_this_process():
        return _run(function, parcel, item)


@contextmanager
def in_this_process() -> Iterator[None]:
    """One thread at a time, and the global generators are left as they were."""
    with _IN_THIS_PROCESS:
        before = np.random.get_state(), random.getstate()
        try:
            yield
        finally:
            np.random.set_state(before[0])
            random.setstate(before[1])


def _answer(function: Callable[..., object], parcel: Parcel, packed: bytes) -> bytes:
    _forget(parcel.token, *parcel.modules)
    parcel.open()
    return parcel.pack_reply(_run(function, parcel, pickle.loads(packed)))


@lru_cache(maxsize=8)
def _forget(token: str, *modules: str) -> None:
    """Once for each parcel. Code that imports a user's module as it runs must not get an earlier study's."""
    for name in modules:
        sys.modules.pop(name, None)


def _run(function: Callable[[Code, Item], Result], parcel: Parcel, item: Item) -> Result:
    code, generators, *_ = parcel.open()
    before = pickle.dumps(generators)
    result = function(code, item)
    if pickle.dumps(generators) != before:
        raise SettingsError(
            "Code that is marked in_python draws from a random generator that was made outside it. Every "
            "worker has a copy, so replicates would get the same numbers. Draw from the one that it is given."
        )
    return result


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the study decides whether to wait

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=end_with_parent, daemon=True).start()
