"""Splines, polynomials and contrasts: the functions that give one variable several columns."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from rrjax.matched.data.formula.functions import Function, Memory, Value, numeric
from rrjax.matched.data.terms import check_size

MAX_DEGREES_OF_FREEDOM = 50
CONTRASTS = ("sum", "helmert", "poly", "diff", "SAS")


def _checked(columns: float, rows: int) -> int:
    if columns not in range(1, MAX_DEGREES_OF_FREEDOM + 1):
        raise ValueError(f"it has {columns:g} degrees of freedom, and may have 1 to {MAX_DEGREES_OF_FREEDOM}")
    check_size(rows, int(columns), 4)
    return int(columns)


def _spline(
    x: np.ndarray,
    df: float | None = None,
    knots: Value | None = None,
    degree: float = 3,
    *,
    Boundary_knots: Value | None = None,
    natural: bool,
    memory: Memory,
) -> np.ndarray:
    """The bases of R's `bs` and `ns`, column for column."""
    from scipy.interpolate import BSpline

    degree = _checked(degree, 0)
    if "knots" not in memory:
        without_knots = 1 if natural else degree
        low, high = (x.min(), x.max()) if Boundary_knots is None else numeric(Boundary_knots)
        if knots is None:
            count = _checked(without_knots if df is None else df, len(x)) - without_knots
            if count < 0:
                raise ValueError(f"df must be at least {without_knots}")
            knots = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
        inner = np.sort(numeric(knots), axis=None)
        _checked(len(inner) + without_knots, len(x))
        if not (low < high and ((low < inner) & (inner < high)).all()):
            raise ValueError(
                f"its knots {inner} must lie inside the range {low:g} to {high:g}; set them with knots="
            )
        memory["knots"] = np.pad([low, *inner, high], degree, mode="edge")
    ends = memory["knots"][[0, -1]]
    basis = BSpline(memory["knots"], np.eye(len(memory["knots"]) - degree - 1)[:, 1:], degree)
    if not natural:
        return basis(x)
    # A natural spline has no curvature at its ends, and is straight beyond them.
    straight = np.linalg.qr(basis(ends, 2).T, mode="complete").Q[:, 2:]
    inside = x.clip(*ends)
    return (basis(inside) + (x - inside)[:, None] * basis(inside, 1)) @ straight


def _poly(x: np.ndarray, degree: float = 1, raw: bool = False, *, memory: Memory) -> np.ndarray:
    from formulaic.transforms import poly

    if not (memory or raw) and len(np.unique(x)) <= degree:
        raise ValueError("its degree must be less than the number of distinct values")
    return np.asarray(poly(x, _checked(degree, len(x)), raw, _state=memory))


def _on_known_rows(basis: Callable[..., np.ndarray]) -> Function:
    def apply(x: Value, *arguments: Value, **keywords: Value) -> np.ndarray:
        x = numeric(x)
        known = np.isfinite(x)
        columns = basis(x[known], *arguments, **keywords)
        result = np.full((len(x), columns.shape[1]), np.nan)
        result[known] = columns
        return result

    return apply


BASES = {
    "bs": _on_known_rows(partial(_spline, natural=False)),
    "ns": _on_known_rows(partial(_spline, natural=True)),
    "poly": _on_known_rows(_poly),
}


def named_contrasts(name: str, levels: list[str]) -> tuple[np.ndarray, list[str]]:
    """One of `CONTRASTS`, with the suffixes that formulaic gives its columns."""
    from formulaic.transforms import ContrastsRegistry

    contrasts = getattr(ContrastsRegistry, name)()
    matrix, pattern = contrasts.get_coding_matrix(levels), contrasts.get_factor_format(levels)
    return matrix.to_numpy(float), [pattern.format(name="", field=field) for field in matrix.columns]


def true_against_false(levels: list[str]) -> tuple[np.ndarray, list[str]]:
    """A condition's one column has the condition's name."""
    return np.array([[0.0], [1.0]]), [""]
