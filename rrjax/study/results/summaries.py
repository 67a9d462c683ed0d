"""From the replicates' scores to each measure's value and its Monte Carlo error.

The formulas are from Morris, White and Crowther (2019), Statistics in Medicine 38, table 6, as in rsimsum.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rrjax.study.engine.design import Measure
from rrjax.study.results.measures import POOLED_SPREAD, SPREAD, GroupAverages, deviations, ratio


class Summary(NamedTuple):
    """Rows of a table. `n_ok` replicates make up each value."""

    measures: tuple[Measure, ...]
    value: np.ndarray
    mcse: np.ndarray
    n_ok: np.ndarray


class Moments:
    """The count, mean and sum of squared deviations of each column, gathered chunk by chunk. Skips NaN."""

    def __init__(self) -> None:
        self.count, self.mean, self.squares = np.zeros(1, int), np.zeros(1), np.zeros(1)

    def add(self, values: np.ndarray) -> None:
        present = ~np.isnan(values)
        count = present.sum(axis=0)
        with np.errstate(invalid="ignore", over="ignore"):  # an infinite score gives NaN, as it should
            mean = np.where(present, values, 0).sum(axis=0) / np.maximum(count, 1)
            squares = (np.where(present, values - mean, 0) ** 2).sum(axis=0)
            gap, share = mean - self.mean, count / np.maximum(self.count + count, 1)
            self.squares = self.squares + squares + gap**2 * share * self.count
            self.mean = self.mean + gap * share
        self.count = self.count + count

    @property
    def variance_of_mean(self) -> np.ndarray:
        return ratio(self.squares, self.count * (self.count - 1))


def _value_and_slope(kinds: np.ndarray, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Each measure's value, and its derivative by the mean score."""
    count, mean = moments.count, np.where(moments.count > 0, moments.mean, np.nan)
    spread = np.isin(kinds, [SPREAD, POOLED_SPREAD])
    rooted = spread | (kinds == "root")
    correction = np.where(spread, ratio(count, count - 1), 1)
    root = np.sqrt(np.where(rooted & (mean >= 0), mean * correction, np.nan))
    slope = np.where(root == 0, 0, ratio(correction, 2 * root))
    return np.where(rooted, root, mean), np.where(rooted, slope, 1)


def summarise(measures: tuple[Measure, ...], moments: Moments) -> Summary:
    kinds, count = np.array([measure.kind for measure in measures], str), moments.count
    value, slope = _value_and_slope(kinds, moments)
    binomial = np.where(kinds == "proportion", ratio(count - 1, count), 1)
    normal_theory = ratio(value**2, 2 * (count - 1))
    variance = np.where(kinds == SPREAD, normal_theory, slope**2 * moments.variance_of_mean)
    return Summary(measures, value, np.sqrt(variance * binomial), count)


def summarise_difference(
    measures: tuple[Measure, ...], first: Moments, second: Moments, gap: Moments
) -> tuple[np.ndarray, np.ndarray]:
    """The first method's value less the second's on the same replicates, with its delta-method error."""
    kinds = np.array([measure.kind for measure in measures], str)
    (one, slope_one), (two, slope_two) = _value_and_slope(kinds, first), _value_and_slope(kinds, second)
    variance = (
        slope_one * slope_two * gap.variance_of_mean
        + slope_one * (slope_one - slope_two) * first.variance_of_mean
        + slope_two * (slope_two - slope_one) * second.variance_of_mean
    )
    return one - two, np.sqrt(np.maximum(variance, 0))


def model_se_relative_error(summary: Summary) -> Summary:
    """By how many percent the model's standard error exceeds the empirical one, in each group."""
    model = {each.group: at for at, each in enumerate(summary.measures) if each[::3] == ("model_se", "root")}
    spreads = {
        each.group: at for at, each in enumerate(summary.measures) if each.kind in (SPREAD, POOLED_SPREAD)
    }
    groups = [group for group in model if group in spreads]
    top, bottom = (np.array([places[group] for group in groups], int) for places in (model, spreads))
    _, value, mcse, count = summary
    quotient = ratio(value[top], value[bottom])
    error = ratio(np.hypot(mcse[top], quotient * mcse[bottom]), value[bottom])
    measures = tuple(Measure("model_se_relative_error", group) for group in groups)
    return Summary(measures, 100 * (quotient - 1), 100 * error, count[top] * ~np.isnan(quotient))


class RelativePrecision:
    """By how many percent a method's precision exceeds a reference's, on the data sets that both fitted.

    The errors of all blocks go to `centre`, and then again to `add`. Each pair is the reference's and the
    method's, with a row for each data set and a column for each term.
    """

    def __init__(self, groups: GroupAverages) -> None:
        self.groups = groups
        self.errors = Moments(), Moments()
        self.theirs, self.own, self.gap, self.product = (Moments() for _ in range(4))

    def centre(self, errors: tuple[np.ndarray, np.ndarray]) -> None:
        for moments, each in zip(self.errors, errors, strict=True):
            moments.add(each)

    def add(self, errors: tuple[np.ndarray, np.ndarray]) -> None:
        first, second = (
            deviations(each, moments.mean) for each, moments in zip(errors, self.errors, strict=True)
        )
        theirs, own = self.groups.mean(first**2), self.groups.mean(second**2)
        self.theirs.add(theirs)
        self.own.add(own)
        self.gap.add(theirs - own)
        self.product.add(self.groups.mean(first * second))

    def summary(self) -> Summary:
        theirs, own, count = self.theirs, self.own, self.own.count
        quotient = ratio(theirs.mean, own.mean)
        correlation_squared = np.nan_to_num(ratio(self.product.mean**2, theirs.mean * own.mean))
        normal_theory = 4 * quotient**2 * ratio(1 - correlation_squared, count - 1)
        # For a group's pooled variances: the delta method, which allows for correlation between its terms.
        pooled = quotient * self.gap.variance_of_mean
        pooled += (1 - quotient) * (theirs.variance_of_mean - quotient * own.variance_of_mean)
        variance = np.where(self.groups.sizes == 1, normal_theory, ratio(pooled, own.mean**2))
        measures = tuple(Measure("relative_precision", group) for group in self.groups.names)
        error = 100 * np.sqrt(np.maximum(variance, 0))
        return Summary(measures, 100 * (quotient - 1), error, count * ~np.isnan(quotient))
