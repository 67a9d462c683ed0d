"""Performance measures: each replicate's scores, and their summaries with Monte Carlo errors.

The definitions are those of Morris, White and Crowther (2019), Statistics in Medicine 38, table 6.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rrjax.core.status import Status
from rrjax.study.engine.design import Measure
from rrjax.study.engine.records import Fits

# The empirical standard error has kinds of its own, for one term and for several.
SPREAD, POOLED_SPREAD = "spread", "pooled spread"
SCORE_WHEN_NOTHING_IS_SELECTED = {"sensitivity": 0.0, "specificity": 1.0}


class ScoreMatrix(NamedTuple):
    """A column for each measure and a row for each replicate, with NaN where it has no score."""

    measures: tuple[Measure, ...]
    values: np.ndarray


class GroupAverages:
    """Averages over groups of terms."""

    def __init__(self, groups: dict[str, list[int]]) -> None:
        self.names = list(groups)
        self.sizes = np.array([len(terms) for terms in groups.values()], int)
        self.terms = np.array([term for terms in groups.values() for term in terms], int)

    def total(self, values: np.ndarray) -> np.ndarray:
        starts = np.cumsum(self.sizes) - self.sizes
        return np.add.reduceat(values[:, self.terms].astype(float), starts, axis=1)

    def mean(self, values: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        if among is None:
            return self.total(values) / self.sizes
        return _ratio(self.total(np.where(among, values, 0)), self.total(among))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=bottom > 0)


def replicate_scores(
    fits: Fits,
    truth: np.ndarray,
    groups: GroupAverages,
    mean_error: np.ndarray | None,
    failed_selects_none: bool,
) -> ScoreMatrix:
    """The design's own scores, then the standard ones. The empirical standard error needs `mean_error`."""
    measures, columns = list(fits.measures), [fits.scores]
    silent = ((fits.status != Status.OK) | lacks_interval(fits))[:, None] & failed_selects_none
    if failed_selects_none:
        fallback = np.array([SCORE_WHEN_NOTHING_IS_SELECTED.get(each.name, np.nan) for each in measures])
        columns = [np.where(silent & np.isnan(fits.scores), fallback, fits.scores)]
    if truth.size and "estimate" in fits.values:
        own = {measure[:3] for measure in measures}
        found = _coefficient_scores(fits.values, truth, groups, mean_error, silent)
        for (name, kind), scores in found.items():
            kinds = [POOLED_SPREAD if kind == SPREAD and size > 1 else kind for size in groups.sizes]
            standard = [Measure(name, group, None, kinds[at]) for at, group in enumerate(groups.names)]  # type: ignore[arg-type]
            free = [measure[:3] not in own for measure in standard]
            measures += [measure for measure, kept in zip(standard, free, strict=True) if kept]
            columns.append(scores[:, free])
    return ScoreMatrix(tuple(measures), np.concatenate(columns, axis=1))


def _coefficient_scores(
    values: dict[str, np.ndarray],
    truth: np.ndarray,
    groups: GroupAverages,
    mean_error: np.ndarray | None,
    silent: np.ndarray,
) -> dict[tuple[str, str], np.ndarray]:
    estimate = values["estimate"]
    error = estimate - truth

    def unless_fixed(name: str) -> np.ndarray:
        """A coefficient that the model fixes at 0 has no uncertainty: its interval is that point."""
        return np.where((estimate == 0) & np.isnan(values[name]), 0, values[name])

    scores = {("bias", "mean"): groups.mean(error)}
    if mean_error is not None:
        scores["empirical_se", SPREAD] = groups.mean((error - mean_error) ** 2)
    if "se" in values:
        scores["model_se", "root"] = groups.mean(unless_fixed("se") ** 2)
    scores["mse", "mean"] = groups.mean(error**2)
    if "lower" in values and "upper" in values:
        lower, upper = unless_fixed("lower"), unless_fixed("upper")
        missing = np.isnan(lower) | np.isnan(upper)
        covered = np.where(missing | np.isnan(truth), np.nan, (lower <= truth) & (truth <= upper))
        selected = np.where(silent, 0, np.where(missing, np.nan, (lower > 0) | (upper < 0)))
        null = truth == 0
        false_share = groups.total(selected * null) / np.maximum(groups.total(selected), 1)
        scores["coverage", "proportion"] = groups.mean(covered)
        scores["width", "mean"] = groups.mean(upper - lower)
        scores["power", "proportion"] = groups.mean(selected, ~null)
        scores["false_positive_rate", "proportion"] = groups.mean(selected, null)
        has_fdr = (groups.total(null) > 0) & (groups.sizes > 1)
        scores["fdr", "proportion"] = np.where(has_fdr, false_share, np.nan)
    return scores


def matched_scores(
    first: ScoreMatrix, second: ScoreMatrix
) -> tuple[tuple[Measure, ...], np.ndarray, np.ndarray]:
    """The measures that two methods can be compared on, and each one's scores for them."""
    places = [{measure: place for place, measure in enumerate(each.measures)} for each in (first, second)]
    pairs = {}
    for measure in (*first.measures, *second.measures):
        found = [each.get(measure, each.get(measure._replace(cutoff=None))) for each in places]
        if None not in found:
            pairs[measure] = found
    one, two = np.array(list(pairs.values()), int).reshape(-1, 2).T
    return tuple(pairs), first.values[:, one], second.values[:, two]


def lacks_interval(fits: Fits) -> np.ndarray:
    """The fits that succeeded but gave no interval for a coefficient that they estimated."""
    if "lower" not in fits.values:
        return np.zeros(len(fits.status), bool)
    missing = np.isnan(fits.values["lower"]) & (fits.values.get("estimate", 1) != 0)
    return missing.any(axis=1) & (fits.status == Status.OK)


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
        return _ratio(self.squares, self.count * (self.count - 1))


def _value_and_slope(kinds: np.ndarray, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Each measure's value, and its derivative by the mean score."""
    count, mean = moments.count, np.where(moments.count > 0, moments.mean, np.nan)
    spread = np.isin(kinds, [SPREAD, POOLED_SPREAD])
    rooted = spread | (kinds == "root")
    correction = np.where(spread, _ratio(count, count - 1), 1)
    root = np.sqrt(np.where(rooted & (mean >= 0), mean * correction, np.nan))
    slope = np.where(root == 0, 0, _ratio(correction, 2 * root))
    return np.where(rooted, root, mean), np.where(rooted, slope, 1)


def summarise(measures: tuple[Measure, ...], moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Each measure's value and Monte Carlo standard error."""
    kinds, count = np.array([measure.kind for measure in measures], str), moments.count
    value, slope = _value_and_slope(kinds, moments)
    binomial = np.where(kinds == "proportion", _ratio(count - 1, count), 1)
    normal_theory = _ratio(value**2, 2 * (count - 1))
    variance = np.where(kinds == SPREAD, normal_theory, slope**2 * moments.variance_of_mean)
    return value, np.sqrt(variance * binomial)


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
