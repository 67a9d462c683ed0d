"""The functions and operators that a formula may use, with R's names and arguments.

True and false are 1 and 0, and a missing value is NaN. A function either treats each row alone, or learns
from the first table and remembers it, so that no prediction depends on the other new rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pandas as pd

from rrjax.core.text import counted, listed
from rrjax.matched.data import columns
from rrjax.matched.data.terms import MAX_CATEGORIES

Value: TypeAlias = bool | float | str | np.ndarray | pd.Categorical
Function = Callable[..., Value]
Memory = dict[str, np.ndarray]


def numeric(value: Value) -> np.ndarray:
    """Categories have numbers only if they came from a file as codes with labels."""
    if not isinstance(value, pd.Categorical):
        return np.asarray(value, float)
    codes = [level.code for level in value.categories if isinstance(level, columns.Labelled)]
    if len(codes) < len(value.categories):
        raise ValueError(f"it needs numbers, and has the categories {listed(value.categories, 4)}")
    return np.array([*codes, np.nan], float)[value.codes]


def _on_numbers(function: Callable[..., np.ndarray], count: int) -> Callable[..., np.ndarray]:
    def apply(*values: Value) -> np.ndarray:
        if len(values) != count:  # NumPy would take one more as the place for its result
            raise TypeError(f"it takes {counted(count, 'argument')}")
        arrays = [numeric(value) for value in values]
        return np.where(reduce(np.logical_or, map(np.isnan, arrays)), np.nan, function(*arrays))

    return apply


def _level(wanted: object, values: pd.Categorical) -> str:
    if (level := columns.find_level(wanted, values.categories)) is None:
        raise ValueError(f"{columns.label(wanted)!r} is not among the levels {listed(values.categories)}")
    return level


def _among(values: Value, wanted: Value) -> np.ndarray:
    if isinstance(values, pd.Categorical):
        return 1.0 * values.isin([_level(each, values) for each in np.atleast_1d(wanted)])
    return 1.0 * np.isin(numeric(values), numeric(wanted))


def _equal(left: Value, right: Value) -> np.ndarray:
    if isinstance(right, pd.Categorical):
        left, right = right, left
    if not isinstance(left, pd.Categorical):
        return _on_numbers(np.equal, 2)(left, right)
    same = _among(left, right) if np.ndim(right) == 0 else _texts(left) == _texts(right)
    return np.where(pd.isna(left) | pd.isna(right), np.nan, same)


def _texts(value: Value) -> np.ndarray:
    return np.frompyfunc(lambda each: None if pd.isna(each) else columns.label(each), 1, 1)(
        np.asarray(value, object)
    )


def _and(left: Value, right: Value) -> np.ndarray:
    """As in R, false and missing is false."""
    left, right = numeric(left), numeric(right)
    return np.where((left == 0) | (right == 0), 0, np.where(np.isnan(left + right), np.nan, 1))


def _not(value: Value) -> np.ndarray:
    return _equal(numeric(value), 0.0)


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    test = numeric(test)
    if isinstance(yes, str) or isinstance(no, str):
        return columns.categories(pd.Series(np.where(test, _texts(yes), _texts(no))).mask(np.isnan(test)))
    return np.where(np.isnan(test), np.nan, np.where(test, numeric(yes), numeric(no)))


def _as_numeric(x: Value) -> np.ndarray:
    """R numbers a factor's levels from 1."""
    if isinstance(x, pd.Categorical) and not isinstance(x.categories[0], columns.Labelled):
        return np.where(x.codes < 0, np.nan, x.codes + 1.0)
    return numeric(x)


def _combined(*values: Value) -> np.ndarray:
    return np.concatenate([np.array(value, object, ndmin=1) for value in values])


def _seq(
    start: float = 1, to: float = 1, by: float | None = None, length_out: float | None = None
) -> np.ndarray:
    step = np.copysign(1, to - start) if by is None else by
    count = np.floor((to - start) / step + 1e-10) + 1 if length_out is None else length_out
    if not 1 <= count <= MAX_CATEGORIES + 1:
        raise ValueError(f"a sequence has 1 to {MAX_CATEGORIES + 1} values")
    if length_out is None or by is not None:
        return np.minimum(start + step * np.arange(count), np.inf if length_out or step < 0 else to)
    return np.linspace(start, to, int(count))


def factor(
    x: Value, levels: Value | None = None, labels: Value | None = None, *, memory: Memory
) -> pd.Categorical:
    """Values that are not among `levels` become missing, and equal `labels` merge their levels."""
    values = x if isinstance(x, pd.Categorical) else columns.categories(pd.Series(x))
    if levels is None:
        known = list(memory.setdefault("levels", np.array(values.categories, object)))
        values = columns.with_levels("in factor()", values, known)
    else:
        known = [
            columns.find_level(each, values.categories) or columns.label(each)
            for each in np.atleast_1d(levels)
        ]
        values = values.set_categories(pd.Index(known, dtype=object))
    return values if labels is None else _labelled(values.codes, labels, len(known))


def _labelled(codes: np.ndarray, labels: Value | list[str], count: int) -> pd.Categorical:
    places, distinct = pd.factorize(_texts(np.atleast_1d(labels)))
    if len(places) != count:
        raise ValueError(f"it has {len(places)} labels for {count} levels")
    return pd.Categorical.from_codes(np.append(places, -1)[codes], pd.Index(distinct, dtype=object))


def relevel(x: Value, ref: object) -> pd.Categorical:
    if not isinstance(x, pd.Categorical):
        raise ValueError("it needs categories, as in relevel(factor(x), ref='2')")
    # As in R, a number is a level's place in the order, unless the levels have codes of their own.
    if isinstance(ref, float) and not isinstance(x.categories[0], columns.Labelled):
        if ref not in range(1, len(x.categories) + 1):
            raise ValueError(
                f"a number as ref is a place in the order of the levels; for the level write '{ref:g}'"
            )
        ref = x.categories[int(ref) - 1]
    first = _level(ref, x)
    return x.reorder_categories(pd.Index([first, *x.categories.drop(first)], dtype=object))


def _cut(
    x: Value,
    breaks: Value,
    labels: Value | None = None,
    include_lowest: float = False,
    right: float = True,
    *,
    memory: Memory,
) -> Value:
    x, edges = numeric(x), numeric(breaks)
    if edges.size == 1 and "edges" not in memory:
        memory["edges"] = _seq(np.nanmin(x), np.nanmax(x), length_out=edges.item() + 1)
        memory["edges"][[0, -1]] += np.array([-1, 1]) * np.ptp(memory["edges"]) / 1000
    edges = memory.setdefault("edges", np.sort(edges, axis=None))
    if not (np.diff(edges) > 0).all() or len(edges) > MAX_CATEGORIES + 1:
        raise ValueError(f"it needs a few distinct breaks, and has {listed(edges)}")
    codes = pd.cut(x, edges, right=bool(right), labels=False)
    if include_lowest:
        codes = np.where(x == edges[0 if right else -1], 0 if right else len(edges) - 2, codes)
    if labels is False:
        return codes + 1.0
    ends = next(
        texts for n in range(3, 18) if len(set(texts := [f"{at:.{n}g}" for at in edges])) == len(edges)
    )
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if include_lowest:
        names[0 if right else -1] = f"[{names[0 if right else -1][1:-1]}]"
    return _labelled(
        np.nan_to_num(codes, nan=-1).astype(int), names if labels is None else labels, len(names)
    )


def _scale(x: Value, center: float = True, scale: float = True, *, memory: Memory) -> np.ndarray:
    """`center` and `scale` are TRUE, FALSE or a number."""
    x = numeric(x)
    x = x - memory.setdefault("center", np.nanmean(x) if center is True else np.array(center))
    spread = np.sqrt(np.nansum(x**2) / (np.isfinite(x).sum() - 1)) if scale is True else np.array(scale or 1)
    return x / memory.setdefault("scale", spread)


def _known(x: Value) -> np.ndarray:
    return numeric(x)[~np.isnan(numeric(x))]


def _summary(function: Callable[[np.ndarray], float | np.floating]) -> Function:
    return lambda x, *, na_rm=True: function(_known(x))


CONSTANTS: dict[str, float] = {
    "TRUE": True,
    "T": True,
    "True": True,
    "FALSE": False,
    "F": False,
    "False": False,
}
CONSTANTS |= {"NA": np.nan, "Inf": np.inf, "pi": np.pi, "np.nan": np.nan, "np.inf": np.inf, "np.pi": np.pi}

_UNARY = "exp exp2 expm1 log2 log10 log1p sqrt square abs sign floor ceil trunc sin cos tan sinh cosh tanh"
_UNARY += " asin acos atan asinh arcsin arccos arctan arcsinh cbrt"
_BINARY = {"*": np.multiply, "/": np.divide, "^": np.power, "**": np.power, "power": np.power}
_BINARY |= {"%%": np.mod, "%/%": np.floor_divide, "minimum": np.minimum, "maximum": np.maximum}
_BINARY |= {"<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal}

BY_ROW: dict[str, Function] = {
    **{name: _on_numbers(getattr(np, name), 1) for name in _UNARY.split()},
    **{name: _on_numbers(function, 2) for name, function in _BINARY.items()},
    **dict.fromkeys(["", "I"], lambda x: x),
    **dict.fromkeys(["ifelse", "where"], _ifelse),
    **dict.fromkeys(["is.na", "isnan"], lambda x: 1.0 * pd.isna(x)),
    "+": lambda left, right=0.0: numeric(left) + numeric(right),
    "-": lambda left, right=None: -numeric(left) if right is None else numeric(left) - numeric(right),
    "==": _equal,
    "!=": lambda left, right: _not(_equal(left, right)),
    "!": _not,
    "&": _and,
    "|": lambda left, right: _not(_and(_not(left), _not(right))),
    "%in%": _among,
    ":": _seq,
    "seq": _seq,
    **dict.fromkeys(["c", "["], _combined),
    "offset": lambda x: numeric(x).reshape(np.shape(x)[:1]),
    "log": lambda x, base=math.e: np.log(numeric(x)) / np.log(base),
    "ceiling": _on_numbers(np.ceil, 1),
    "round": lambda x, digits=0: np.round(numeric(x), int(digits)),
    "pmin": lambda *values: reduce(np.minimum, map(numeric, values)),
    "pmax": lambda *values: reduce(np.maximum, map(numeric, values)),
    "clip": lambda x, lower=-np.inf, upper=np.inf: np.clip(numeric(x), lower, upper),
    "as.numeric": _as_numeric,
    "as.integer": lambda x: np.trunc(_as_numeric(x)),
    "relevel": relevel,
}
SUMMARIES: dict[str, Function] = {
    **{name: _summary(getattr(np, name)) for name in ("mean", "median", "min", "max", "sum")},
    **dict.fromkeys(["sd", "std"], _summary(partial(np.std, ddof=1))),
    "var": _summary(partial(np.var, ddof=1)),
    "np.std": _summary(np.std),
    "np.var": _summary(np.var),
    "IQR": _summary(lambda x: np.ptp(np.quantile(x, [0.25, 0.75]))),
    "quantile": lambda x, probs=(0, 0.25, 0.5, 0.75, 1), na_rm=True: np.quantile(_known(x), numeric(probs)),
    "percentile": lambda x, q: np.percentile(_known(x), numeric(q)),
}
WITH_MEMORY: dict[str, Function] = {
    **dict.fromkeys(["factor", "as.factor"], factor),
    "cut": _cut,
    "scale": _scale,
    "center": partial(_scale, scale=False),
}
