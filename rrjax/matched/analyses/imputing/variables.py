"""The columns to impute, read as numbers or categories, with their gaps and detection limits."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from rrjax.core.checks import number_between
from rrjax.core.text import counted, listed
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.terms import MAX_CATEGORIES

MOST_CODES = 10  # a column with gaps and so few whole numbers may hold codes, so it gets no new values
LOG_EVIDENCE = 2  # by how much the lognormal's log likelihood must beat the normal's, for logs to be chosen


class Numbers(NamedTuple):
    """A column of numbers.

    Attributes:
        values: In its own units, with NaN in each gap.
        limit: What a censored value lies under. It is infinite in every other row.
        log: Whether it is modelled on the log scale.
    """

    name: Hashable
    values: np.ndarray
    limit: np.ndarray
    log: bool

    @property
    def gaps(self) -> np.ndarray:
        return np.isnan(self.values)

    @property
    def modelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The values and the limits, on the scale of the model."""
        return (np.log(self.values), np.log(self.limit)) if self.log else (self.values, self.limit)

    def terms(self) -> np.ndarray:
        """As a standardised predictor, if it has no gaps."""
        values, _ = self.modelled
        return ((values - values.mean()) / (values.std() or 1))[:, None]

    def take(self, rows: np.ndarray) -> Numbers:
        return self._replace(values=self.values[rows], limit=self.limit[rows])

    def normal_fit(self) -> tuple[float, float, float]:
        """The likeliest mean and standard deviation, and the log likelihood in the column's own units."""
        from scipy.optimize import minimize

        values, limit = self.modelled
        measured, (limits, counts) = values[~self.gaps], np.unique(limit[limit < np.inf], return_counts=True)
        count, mean, sd = len(measured), measured.mean(), measured.std()

        def loss(standard: np.ndarray) -> float:
            shift, log_scale = standard
            under = log_ndtr(((limits - mean) / sd - shift) * np.exp(-log_scale)) @ counts
            return (count * (log_scale + (1 + shift**2) * np.exp(-2 * log_scale) / 2) - under) / len(values)

        best = minimize(loss, np.zeros(2), method="L-BFGS-B", bounds=[(None, None), (-20, 20)])
        height = -best.fun * len(values) - count * np.log(sd) - self.log * measured.sum()
        return mean + sd * best.x[0], sd * np.exp(best.x[1]), height


class Categories(NamedTuple):
    """A column of categories. `values` numbers them from the commonest, 0, with NaN in each gap."""

    name: Hashable
    values: np.ndarray

    @property
    def gaps(self) -> np.ndarray:
        return np.isnan(self.values)

    def terms(self) -> np.ndarray:
        """An indicator of each category but the commonest."""
        return 1.0 * (self.values[:, None] == np.arange(1, np.nanmax(self.values) + 1))

    def take(self, rows: np.ndarray) -> Categories:
        return _categories(self.name, np.nan_to_num(self.values[rows], nan=-1).astype(int))


Variable: TypeAlias = Numbers | Categories


def read_variable(frame: pd.DataFrame, name: Hashable, limit: object, log: bool | None) -> Variable:
    """`limit` is a number, a column's name or None. Where `log` is None, the censored values decide."""
    column, numeric = frame[name], limit is not None or bool(log)
    if not numeric and _holds_words(column):
        return _categories(name, columns.categories(column).codes)
    values, bound = _censored(column, _limits(frame, name, limit))
    found, censored = Numbers(name, values, bound, bool(log)), bound < np.inf
    distinct = np.unique(values[~found.gaps])
    may_be_codes = len(distinct) <= 2 or (len(distinct) <= MOST_CODES and (distinct % 1 == 0).all())
    if may_be_codes and found.gaps.any() and not censored.any() and not numeric:
        return _categories(name, pd.factorize(values)[0])
    if found.gaps.any() and len(distinct) < 2:
        raise too_few_values(found)
    not_positive = (values <= 0) | (bound <= 0)
    if log and not_positive.any():
        raise DataError(
            f"Column {name!r} is in log=, but is zero or less in row {listed(frame.index[not_positive], 4)}. "
            "If such values were not detected, give the column's detection limit in limits= (--limit on the "
            "command line)."
        )
    if log is None and censored.any() and not not_positive.any():
        logged = found._replace(log=True)
        return logged if logged.normal_fit()[2] > found.normal_fit()[2] + LOG_EVIDENCE else found
    return found


def too_few_values(variable: Variable) -> DataError:
    return DataError(
        f"Column {variable.name!r} has {counted((~variable.gaps).sum(), 'measured value')}: too few, or too "
        "much alike, to impute the rest from. Leave it out, enter it as detected or not, or impute from "
        "fewer columns."
    )


def _holds_words(column: pd.Series) -> bool:
    """Words are categories, unless they all say that nothing was detected."""
    if not columns.holds_categories(column):
        return False
    texts = columns.tidy(column).dropna().astype(str)
    return columns.declares_categories(column) or not texts.str.fullmatch(columns.UNDER_A_LIMIT).all()


def _categories(name: Hashable, codes: np.ndarray) -> Categories:
    counts = np.bincount(codes[codes >= 0])
    if not (levels := np.count_nonzero(counts)):
        raise DataError(f"Column {name!r} has no values. Fill it in, or leave it out.")
    if levels > MAX_CATEGORIES:
        raise DataError(
            f"Column {name!r} has {levels:,} categories; the limit is {MAX_CATEGORIES}. Merge them, or leave "
            "it out."
        )
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    return Categories(name, np.append(rank, np.nan)[codes])


def _limits(frame: pd.DataFrame, name: Hashable, limit: object) -> np.ndarray:
    """Each row's detection limit, or NaN."""
    if limit is None:
        return np.full(len(frame), np.nan)
    if isinstance(limit, Real) or not isinstance(limit, Hashable) or limit not in frame.columns:
        return np.full(len(frame), number_between(f"The limit of {name!r}, if it names no column,", limit))
    columns.require_columns(frame, [limit])
    return columns.numbers(frame[limit])


def _censored(column: pd.Series, limit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The measured values, and what each censored one lies under."""
    bound = np.full(len(column), np.inf)
    if not columns.is_numeric(column):
        column = columns.tidy(column)
        texts = column.astype(str)
        under = texts.str.fullmatch(columns.UNDER_A_LIMIT, na=False).to_numpy(bool)
        stated = texts.str.lstrip("<=\u2264 \u00a0").where(under & texts.str.contains(r"\d", na=False))
        own = columns.numbers(stated)
        bound[under] = np.where(np.isnan(own), limit, own)[under]
        if (unknown := np.isnan(bound)).any():
            raise DataError(
                f"Column {column.name!r} has {listed(texts[unknown].unique(), 4)} (first in row "
                f"{listed(column.index[unknown][:1])}), but no detection limit. Give it as "
                f"limits={{{column.name!r}: LIMIT}} (--limit {column.name}=LIMIT on the command line)."
            )
        column = column.where(~under)
    values = columns.numbers(column, " If they are categories, give the column a categorical type.")
    return np.where(values < limit, np.nan, values), np.where(values < limit, limit, bound)
