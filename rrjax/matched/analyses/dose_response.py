"""The odds ratio along one column, through every term that the column enters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.core.checks import number_between
from rrjax.core.text import listed, suggestion
from rrjax.errors import DataError, SettingsError
from rrjax.matched.analyses.fitting import check_is_fit
from rrjax.matched.data import columns
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.terms import Values, Variable
from rrjax.matched.results.fit import Fit
from rrjax.matched.results.tables import effect_table

POINTS = 101
TAIL = (
    0.01  # the share of the values at each end that a curve leaves out, where its band would dwarf the rest
)


def dose_response(
    fit: Fit,
    column: Hashable,
    *,
    values: ArrayLike | None = None,
    reference: float | None = None,
    at: Mapping[str, object] | None = None,
) -> pd.DataFrame:
    """The odds or hazard ratio at each value of a column against a reference, with a pointwise band.

    Args:
        fit: A Bayesian fit, or one with Wald intervals.
        column: A column of numbers, which may enter through a spline, powers or any other terms.
        values: Where to evaluate the curve, in the column's own units. By default, its distinct values if
            there are at most 101, or else 101 from its 1st to its 99th percentile; and the reference.
        reference: Where the odds ratio is 1. By default, the column's median in the analysed rows.
        at: The values of the columns that it interacts with. By default, their medians or commonest levels.

    Returns:
        A row for each value, with columns like those of `Fit.summary`. Its `attrs` hold `reference` and `at`.

    Raises:
        SettingsError: If the model has no such column of numbers, or the fit gives no curve or band.
        DataError: If a term is undefined at one of the values.
    """
    check_is_fit(fit)
    observed = observed_values(fit.first_copy, column)
    distinct = np.unique(observed)
    if reference is None:
        reference = np.quantile(observed, 0.5, method="lower" if len(distinct) <= POINTS else "linear")
    reference = number_between("reference", reference)
    if values is None:
        spaced = np.linspace(np.quantile(observed, TAIL), np.quantile(observed, 1 - TAIL), POINTS)
        grid = np.union1d(distinct if len(distinct) <= POINTS else spaced, reference)
    else:
        grid = columns.numbers(pd.Series(np.ravel(values), name="values"))
    held = {name: _typical(fit.first_copy.rows.columns[name]) for name in partners(fit.first_copy, column)}
    if unknown := [name for name in at or {} if name not in held]:
        raise SettingsError(f"at= names {listed(unknown)}, which does not interact with {column!r}.")
    held |= dict((at or {}).items())

    contrasts = curve_contrasts(fit.first_copy, column, grid, reference, held)
    found = fit.working_contrasts(contrasts)
    at_reference = ~contrasts.any(axis=1)
    found |= {name: np.where(at_reference, 0, found[name]) for name in ("se", "lower", "upper")}
    found |= {name: np.where(at_reference, np.nan, found[name]) for name in found.keys() & {"p_positive"}}
    table = effect_table(found, 1.0, pd.Index(grid, name=column), fit.first_copy.kind)
    table.attrs = {"reference": reference, "at": held}
    return table


def against_text(curve: pd.DataFrame) -> str:
    """What a curve is relative to, such as "against lead = 1.2 at sex = f"."""
    held = [
        f"{name} = {at if isinstance(at, str) else format(at, 'g')}" for name, at in curve.attrs["at"].items()
    ]
    against = f"against {curve.index.name} = {curve.attrs['reference']:g}"
    return f"{against} at {', '.join(held)}" if held else against


def observed_values(data: StudyData, column: Hashable) -> np.ndarray:
    """A model's column of numbers, in the analysed rows that have a value."""
    model = data.recipe.terms.model
    used = {name for term in data.recipe.terms.spans for name in model.sources(term)}
    if not isinstance(column, Hashable) or column not in used:
        raise SettingsError(
            f"No term is made from a column {column!r}. {suggestion(column, sorted(used, key=str))}"
        )
    values = data.rows.columns[column]
    if not isinstance(values, np.ndarray):
        raise SettingsError(f"Column {column!r} holds categories, and has no curve. See the fit's summary.")
    return values[~np.isnan(values)]


def partners(data: StudyData, column: Hashable) -> list[Hashable]:
    """The other columns that share a term with this one."""
    terms = data.recipe.terms
    sharing = [sources for term in terms.spans if column in (sources := terms.model.sources(term))]
    return sorted({name for sources in sharing for name in sources} - {column}, key=str)


def curve_contrasts(
    data: StudyData, column: Hashable, grid: np.ndarray, reference: float, held: Mapping[Hashable, object]
) -> np.ndarray:
    """For each value, how the terms change from the reference, on the working scale."""
    terms, _, _, cutoffs, aliased = data.recipe
    grid = np.append(grid, reference)
    # Columns that share no term with this one cancel, so any analysed person's values serve.
    table: Values = {name: values[np.zeros(len(grid), int)] for name, values in data.rows.columns.items()}
    table |= {name: _repeated(name, table[name], value) for name, value in held.items()} | {column: grid}
    variables, missing = terms.model.compute(table, len(grid))
    if (undefined := np.any(list(missing.values()), axis=0)).any():
        raise DataError(f"The model is undefined where {column!r} is {listed(grid[undefined], 4)}.")
    x, _ = terms.evaluate(variables, pd.Index([f"{column} = {value:g}" for value in grid]))
    if cutoffs is not None:
        x[:, : len(cutoffs)] = x[:, : len(cutoffs)] > cutoffs
    change = x[:-1] - x[-1]
    change[np.abs(change) <= 1e-13 * np.abs(x).max(axis=0)] = 0  # equal rows can round differently
    if (unknown := (aliased.matched_on | aliased.constant) & change.any(axis=0)).any():
        raise SettingsError(
            f"The curve of {column!r} needs the effect of {listed(np.array(terms.names, object)[unknown])}, "
            f"which never differs {data.kind.within} and has no estimate."
        )
    return change[:, aliased.kept] / data.scale


def _typical(values: Variable) -> object:
    if isinstance(values, pd.Categorical):
        return pd.Series(values).mode()[0]
    return float(np.nanquantile(values, 0.5, method="lower"))


def _repeated(name: Hashable, like: Variable, value: object) -> Variable:
    if not isinstance(like, pd.Categorical):
        return np.full(len(like), columns.numbers(pd.Series([value], name=name))[0])
    if (level := columns.find_level(value, like.categories)) is None:
        raise DataError(f"Column {name!r} has no level {value!r}. {suggestion(value, like.categories)}")
    return pd.Categorical([level] * len(like), like.categories)
