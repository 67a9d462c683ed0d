"""Checks on the options that the partial factor ridge shares with factor regression."""

from __future__ import annotations

import math
from collections.abc import Sequence

import jax
import numpy as np

from rrjax.core.checks import choice, whole_number
from rrjax.errors import SettingsError
from rrjax.factor.gibbs import DRAWS
from rrjax.factor.latent import VARIANCE_RULE

FactorCounts = int | Sequence[int] | str

AVERAGED_COUNTS = (1, 2, 3, 5, 8, 12, 20)
MAX_STORED_LOADINGS = 250_000_000


def require_float64() -> None:
    if not jax.enable_x64.value:
        raise SettingsError(
            "Partial factor regression needs 64-bit floats, and JAX has them off. Work inside "
            "`with jax.enable_x64(True):`, or use rrjax.PartialFactorRegressor, which does so for you."
        )


def factor_counts(n_factors: FactorCounts, rows: int, columns: int) -> tuple[tuple[int, ...] | None, int]:
    """The numbers of factors to fit (None for the 90% rule), and the most that any fit can have."""
    rank = min(rows - 1, columns)
    if not isinstance(n_factors, str):
        given: list[object] = list(n_factors) if np.iterable(n_factors) else []
        counts = tuple(whole_number("n_factors", count, 1) for count in given or [n_factors])
    elif choice("n_factors", n_factors, ["average", "90%"]) == "average":
        counts = tuple(count for count in AVERAGED_COUNTS if count < rank) or (1,)
    else:
        return None, math.ceil(VARIANCE_RULE * rank)
    check_rank(max(counts), rows, columns)
    return counts, max(counts)


def check_rank(n_factors: int, rows: int, columns: int) -> None:
    if n_factors > min(rows - 1, columns):
        raise SettingsError(
            f"n_factors={n_factors} is above the rank of X, which with {rows} rows and {columns} "
            f"feature(s) is at most {min(rows - 1, columns)}. Use fewer factors."
        )


def check_gibbs_size(columns: int, width: int) -> None:
    if DRAWS * columns * width > MAX_STORED_LOADINGS:
        raise SettingsError(
            f"Gibbs sampling is limited to {MAX_STORED_LOADINGS // DRAWS:,} loadings, and {columns:,} "
            f"columns by {width} factors is more. Use fewer factors, or the mode."
        )


def is_traced(array: object) -> bool:
    """Whether `array` stands for values that are not known yet, as under `jit` and `vmap`."""
    return isinstance(array, jax.core.Tracer)
