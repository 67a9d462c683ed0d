"""Performance measures: each replicate's scores, which `summaries` turns into the rows of a table."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rrjax.core.status import Status
from rrjax.study.engine.design import Measure
from rrjax.study.engine.records import Fits

# The empirical standard error has kinds of its own, for one term and for several.
SPREAD, POOLED_SPREAD = "spread", "pooled spread"
ROUNDING = 1e-13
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
        return ratio(self.total(np.where(among, values, 0)), self.total(among))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=bottom > 0)


class Rules(NamedTuple):
    """How the standard measures are taken. `level` is for methods that give no intervals of their own."""

    groups: GroupAverages
    level: float = 0.95
    failed_selects_none: bool = False


def deviations(error: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Exactly 0 for an estimate that never varies, however its mean was rounded."""
    return np.where(np.abs(error - mean) <= ROUNDING * np.abs(mean), 0, error - mean)


def intervals(values: Mapping[str, np.ndarray], level: float) -> tuple[np.ndarray, np.ndarray] | None:
    """The method's own limits, or else those of a normal estimate with its standard error."""
    if "lower" in values and "upper" in values:
        return _unless_fixed(values, "lower"), _unless_fixed(values, "upper")
    if "estimate" not in values or "se" not in values:
        return None
    reach = NormalDist().inv_cdf((1 + level) / 2) * _unless_fixed(values, "se")
    return values["estimate"] - reach, values["estimate"] + reach


def _unless_fixed(values: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    """A coefficient that the model fixes at 0 has no uncertainty: its interval is that point."""
    return np.where((values.get("estimate", 1) == 0) & np.isnan(values[name]), 0, values[name])


def replicate_scores(
    fits: Fits, truth: np.ndarray, rules: Rules, mean_error: np.ndarray | None
) -> ScoreMatrix:
    """The design's own scores, then the standard ones. Those about spread need `mean_error`."""
    measures, columns, groups = list(fits.measures), [fits.scores], rules.groups
    silent = ((fits.status > Status.OK) | lacks_interval(fits))[:, None] & rules.failed_selects_none
    if rules.failed_selects_none:
        fallback = np.array([SCORE_WHEN_NOTHING_IS_SELECTED.get(each.name, np.nan) for each in measures])
        columns = [np.where(silent & np.isnan(fits.scores), fallback, fits.scores)]
    if truth.size:
        own = {measure[:3] for measure in measures}
        # A method in Python that has always failed has shown no values, and must still stay in view.
        values = fits.values if fits.values or measures else {"estimate": np.full(truth.shape, np.nan)}
        found = _estimation_scores(values, truth, rules, mean_error) if "estimate" in values else {}
        for (name, kind), scores in (found | _selection_scores(values, truth, rules, silent)).items():
            kinds = [POOLED_SPREAD if kind == SPREAD and size > 1 else kind for size in groups.sizes]
            standard = [Measure(name, group, None, kinds[at]) for at, group in enumerate(groups.names)]  # type: ignore[arg-type]
            free = [measure[:3] not in own for measure in standard]
            measures += [measure for measure, kept in zip(standard, free, strict=True) if kept]
            columns.append(scores[:, free])
    return ScoreMatrix(tuple(measures), np.concatenate(columns, axis=1))


def _estimation_scores(
    values: dict[str, np.ndarray], truth: np.ndarray, rules: Rules, mean_error: np.ndarray | None
) -> dict[tuple[str, str], np.ndarray]:
    groups, estimate = rules.groups, values["estimate"]
    error = estimate - truth
    deviation = None if mean_error is None else deviations(error, mean_error)
    scores = {("bias", "mean"): groups.mean(error)}
    scores["relative_bias", "mean"] = groups.mean(error / np.where(truth == 0, 1, truth), truth != 0)
    if deviation is not None:
        scores["empirical_se", SPREAD] = groups.mean(deviation**2)
    if "se" in values:
        scores["model_se", "root"] = groups.mean(_unless_fixed(values, "se") ** 2)
    scores["mse", "mean"] = groups.mean(error**2)
    if limits := intervals(values, rules.level):
        lower, upper = limits

        def covers(target: np.ndarray) -> np.ndarray:
            missing = np.isnan(lower) | np.isnan(upper) | np.isnan(target)
            return groups.mean(np.where(missing, np.nan, (lower <= target) & (target <= upper)))

        scores["coverage", "proportion"] = covers(truth)
        if deviation is not None:
            scores["bias_eliminated_coverage", "proportion"] = covers(estimate - deviation)
        scores["width", "mean"] = groups.mean(upper - lower)
    return scores


def _selection_scores(
    values: dict[str, np.ndarray], truth: np.ndarray, rules: Rules, silent: np.ndarray
) -> dict[tuple[str, str], np.ndarray]:
    """A term is selected by the method's own interval, or else by its p-value, or else by its `se`."""
    if "p_value" in values and "lower" not in values:
        p_value = np.where(
            (values.get("estimate", 1) == 0) & np.isnan(values["p_value"]), 1, values["p_value"]
        )
        missing, found = np.isnan(p_value), p_value <= round(1 - rules.level, 12)
    elif limits := intervals(values, rules.level):
        missing, found = np.isnan(limits[0]) | np.isnan(limits[1]), (limits[0] > 0) | (limits[1] < 0)
    else:
        return {}
    selected, null, groups = np.where(silent, 0, np.where(missing, np.nan, found)), truth == 0, rules.groups
    false_share = groups.total(selected * null) / np.maximum(groups.total(selected), 1)
    return {
        ("power", "proportion"): groups.mean(selected, ~null),
        ("false_positive_rate", "proportion"): groups.mean(selected, null),
        ("fdr", "proportion"): np.where((groups.total(null) > 0) & (groups.sizes > 1), false_share, np.nan),
    }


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
    """The fits that succeeded but gave no interval, or its stand-in, for a term that they estimated."""
    if not (given := [name for name in ("lower", "p_value", "se") if name in fits.values]):
        return np.zeros(len(fits.status), bool)
    missing = np.isnan(fits.values[given[0]]) & (fits.values.get("estimate", 1) != 0)
    return missing.any(axis=1) & (fits.status == Status.OK)
