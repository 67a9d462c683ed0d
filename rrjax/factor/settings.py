"""Checks on the options that the partial factor ridge shares with factor regression."""

from __future__ import annotations

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from rrjax.core.checks import choice, whole_number
from rrjax.core.text import counted
from rrjax.errors import DataError, SettingsError
from rrjax.factor.gibbs import DRAWS
from rrjax.factor.latent import VARIANCE_RULE
from rrjax.factor.limits import MIN_ROWS

FactorCounts = int | Sequence[int] | str

AVERAGED_COUNTS = (1, 2, 3, 5, 12, 20)
MOST_AVERAGED = 4  # the largest that the rank allows; more predict no better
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
        counts = tuple(count for count in AVERAGED_COUNTS if count < rank)[-MOST_AVERAGED:] or (1,)
    else:
        return None, math.ceil(VARIANCE_RULE * rank)
    check_rank(max(counts), rows, columns)
    return counts, max(counts)


def checked_weights(sample_weight: ArrayLike | None, rows: int) -> Array | np.ndarray:
    """A float64 weight for each row. Unless they are traced, they are finite and at least 0."""
    try:
        given = np.ones(rows) if sample_weight is None else sample_weight
        weights = (jnp if is_traced(given) else np).asarray(given, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"sample_weight must hold numbers: {error}") from error
    weights = weights + np.zeros(rows) if weights.ndim == 0 else weights
    if weights.shape != (rows,):
        raise DataError(
            f"sample_weight has shape {weights.shape}. Give a weight for each of the {rows} rows."
        )
    if not is_traced(weights):
        if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise DataError(
                f"sample_weight is {weights[bad][0]} in row {bad.argmax()}, counting from 0. Give finite "
                "weights of zero or more."
            )
        if np.count_nonzero(weights) < min(MIN_ROWS, rows):
            raise DataError(
                f"sample_weight is above zero in {counted(np.count_nonzero(weights), 'sample')}. A fit needs "
                f"{MIN_ROWS}."
            )
    return weights


def covariate_places(covariates: Sequence[int] | None, columns: int) -> tuple[int, ...]:
    """The positions of the unpenalised columns, sorted."""
    if covariates is not None and not np.iterable(covariates):
        raise SettingsError(f"covariates must be a list of column positions, not {covariates!r}.")
    given = [] if covariates is None else covariates
    places = sorted({whole_number("covariates", place, 0, columns - 1) for place in given})
    if len(places) == columns:
        raise SettingsError("Every column of X is a covariate. Leave at least one to be penalised.")
    return tuple(places)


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
