"""The native loop: split HMC, diagnostics and quantiles as C++ for CPUs, each an ordinary JAX operation.

The JAX code is the definition, and runs wherever this does not. The sources are in `native/`. The variable
RRJAX_NATIVE chooses a narrower build than the processor allows ("avx2", "baseline"), or none ("off").
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from rrjax.core import checks
from rrjax.core.devices import on_cpu

BUILDS = {"avx512": 16, "avx2": 8, "baseline": 4}  # and the lanes of each one's vectors
HANDLERS = ("ridge", "lasso", "wide_lasso", "partial_factor", "diagnose", "summarise")
WIDTH = 16  # the chains and the draws must fill vectors of this many lanes
_LOADED: list[ctypes.CDLL] = []


@cache
def build() -> str | None:
    """Load the widest build that is installed and that this processor can run, and say which it is."""
    allowed = checks.choice("RRJAX_NATIVE", os.environ.get("RRJAX_NATIVE") or "avx512", [*BUILDS, "off"])
    paths = {name: found.origin for name in BUILDS if (found := find_spec(f"rrjax.sampling._{name}"))}
    if allowed == "off" or not paths:
        return None
    widest = min(BUILDS[allowed], ctypes.CDLL(paths["baseline"]).rrjax_widest())
    name = next(name for name in paths if BUILDS[name] <= widest)
    library = ctypes.CDLL(paths[name])
    library.rrjax_transitions.restype = ctypes.c_int64
    _LOADED.append(library)
    for handler in HANDLERS:
        capsule = jax.ffi.pycapsule(getattr(library, f"rrjax_{handler}"))
        jax.ffi.register_ffi_target(f"rrjax_{handler}", capsule, platform="cpu")
    return name


def transitions() -> tuple[int, int]:
    """How many transitions the native loop has made in this process, and how many it has planned."""
    return (_LOADED[0].rrjax_transitions(0), _LOADED[0].rrjax_transitions(1)) if _LOADED else (0, 0)


def serves(dtype: object) -> bool:
    """Whether the code being traced can hand arrays of this type to the native loop."""
    return dtype == "float32" and on_cpu() and build() is not None


def call(handler: str, shapes: Sequence[tuple[int, ...]], *arguments: ArrayLike) -> Sequence[Array]:
    """Run a handler whose results have these shapes. Numbers go in 32 bits, and flags as whole numbers."""
    types = {"f": "float32", "i": "int32", "b": "int32", "u": "uint32"}
    arrays = [jnp.asarray(each, types[jnp.result_type(each).kind]) for each in arguments]
    results = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    return jax.ffi.ffi_call(f"rrjax_{handler}", results, vmap_method="sequential")(*arrays)
