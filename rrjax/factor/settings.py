"""Checks on the options of a partial factor fit."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rrjax.errors import SettingsError
from rrjax.factor.gibbs import DRAWS
from rrjax.factor.latent import VARIANCE_RULE

AVERAGED_COUNTS = (1, 2, 3, 5, 8, 12, 20)
MAX_STORED_LOADINGS = 250_000_000


def require_float64() -> None:
    if not jax.enable_x64.value:
        raise SettingsError(
            "Partial factor regression needs 64-bit floats, and JAX has them off. Work inside "
            "`with jax.enable_x64(True):`, or use rrjax.PartialFactorRegressor, which does so for you."
        )


def factor_counts(n_factors: Any, rows: int, columns: int) -> tuple[tuple[int, ...] | None, int]:
    """The numbers of factors to fit (None for the 90% rule), and the most that any fit can have."""
    rank = min(rows - 1, columns)
    if isinstance(n_factors, str) and n_factors == "90%":
        return None, math.ceil(VARIANCE_RULE * rank)
    if isinstance(n_factors, str) and n_factors == "average":
        counts = tuple(count for count in AVERAGED_COUNTS if count < rank) or (1,)
        return counts, max(counts)
    listed = list(n_factors) if np.iterable(n_factors) else [n_factors]
    if not listed or not all(isinstance(count, Integral) and int(count) >= 1 for count in listed):
        raise SettingsError(
            f"n_factors={n_factors!r} is not understood. Use 'average', '90%', a whole number from 1 up, "
            "or a list of such numbers."
        )
    counts = tuple(map(int, listed))
    if max(counts) > rank:
        raise SettingsError(
            f"n_factors={max(counts)} is above the rank of X, which with {rows} rows and {columns} "
            f"feature(s) is at most {rank}. Use fewer factors, or n_factors='average'."
        )
    return counts, max(counts)


def check_estimate(estimate: Any, key: Any, columns: int, width: int) -> None:
    if estimate not in ("mode", "gibbs"):
        raise SettingsError(f"estimate={estimate!r} is unknown. Use 'mode' or 'gibbs'.")
    if estimate == "gibbs" and key is None:
        raise SettingsError("estimate='gibbs' draws random numbers. Pass key=jax.random.key(seed).")
    if estimate == "gibbs" and DRAWS * columns * width > MAX_STORED_LOADINGS:
        raise SettingsError(
            f"estimate='gibbs' is limited to {MAX_STORED_LOADINGS // DRAWS:,} loadings, and {columns:,} "
            f"columns by {width} factors is more. Use fewer factors, or estimate='mode'."
        )


def checked_penalties(penalties: Any) -> Any:
    """'cv', 'evidence' or an array (tau_f, tau_r), which may be traced."""
    problem = SettingsError(
        f"penalties={penalties!r} is not understood. Use 'cv', 'evidence' or two positive numbers "
        "(tau_f, tau_r)."
    )
    if isinstance(penalties, str):
        if penalties not in ("cv", "evidence"):
            raise problem
        return penalties
    try:
        pair = jnp.asarray(penalties, float)
    except (TypeError, ValueError) as error:
        raise problem from error
    if pair.shape != (2,) or not (is_traced(pair) or all(0 < tau < math.inf for tau in pair.tolist())):
        raise problem
    return pair


def is_traced(array: Any) -> bool:
    """Whether `array` stands for values that are not known yet, as under `jit` and `vmap`."""
    return isinstance(array, jax.core.Tracer)
