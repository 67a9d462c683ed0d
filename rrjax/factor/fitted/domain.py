"""The rows that a model can be trusted on: T², Q and leverage, with limits set from held-out rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from rrjax.factor.fitted.subspace import Subspace, along_the_mean_level, fit_subspace

MEASURES = ("t2", "q", "leverage")
MOST_AXES = 20
SAMPLES_PER_AXIS = 3
# More axes fit the training rows ever more closely, until Q says who was among them. This is the highest
# chance allowed that a held-out row's Q is above a training row's.
MOST_TELLING = 0.8
COVERAGE = 0.999  # of each limit, if its measure's upper half is log-normal
LEAST_COVERAGE = 0.975  # of the held-out rows themselves, whatever the shape
# From a few dozen samples that extrapolation often overshoots, and lets another instrument's spectra in.
MOST_Q, ENOUGH_FOR_MOST_Q = 1.5, 10  # times the largest held-out Q; samples
LEAST_SPREAD = 0.01  # on the log scale
GROSS = 3  # a training row this many times over a limit would bend the axes towards itself
FOLDS, FEWER_FOLDS, MANY_SAMPLES = 10, 5, 100
ROWS_COMPARED = 80  # training rows are enough to compare a fold with
LEVERAGE_STEPS = 50


class Domain(NamedTuple):
    """It holds column summaries and a few axes, and nothing that belongs to one training row."""

    subspace: Subspace
    covariate_weights: np.ndarray  # (columns,): 1 / SD for a covariate, and 0 for any other column
    # (4, *responses): a prediction's leverage, per unit of 1, T², Q and the covariates' squared distance
    leverage_weights: np.ndarray
    limits: np.ndarray  # for each of MEASURES
    # For 1, 2, ... axes, the chance that a held-out row's Q is above a training row's. Only a curve needs it.
    telling: np.ndarray = np.zeros(0)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """(rows, 4): what `leverage_weights` multiply."""
        t2, q = self.subspace.distances(rows)
        return _with_covariates(t2[:, -1], q[:, -1], rows, self.subspace.mean, self.covariate_weights)

    def leverage(self, rows: np.ndarray) -> np.ndarray:
        """(rows, *responses): the variance of a fitted value over the noise's, less the mean's share."""
        return self.distances(rows)[:, 1:] @ self.leverage_weights[1:]

    def measures(self, rows: np.ndarray) -> np.ndarray:
        """(rows, 3): each of MEASURES. With several responses, the leverage is their mean."""
        return _measures(self.distances(rows), self.leverage_weights)

    def over(self, measures: np.ndarray) -> np.ndarray:
        """Whether each row is over a limit, or so far out that a measure overflowed."""
        return np.asarray(~(measures <= self.limits).all(axis=1))


def fit_domain(
    X: np.ndarray,
    trust: np.ndarray,
    covariates: np.ndarray,
    folds: np.ndarray,
    samples: np.ndarray,
    leverage: np.ndarray,
    blank: np.ndarray | bool = False,
) -> tuple[Domain, np.ndarray]:
    """The domain, and each training row's MEASURES when its fold is held out.

    Args:
        X: The training rows.
        trust: From 0, for a column that the model does not use, to 1.
        covariates: True for the columns that are no part of the spectrum.
        folds: Each row's fold in the regression, or -1 if it was never held out.
        samples: The row that represents each row's sample.
        leverage: (rows, *responses): the regression's held-out leverage, or NaN.
        blank: The rows that are known to be failed scans.
    """
    count = len(np.unique(samples))
    folds = _merged(folds, samples, FOLDS if count < MANY_SAMPLES else FEWER_FOLDS)
    scanned, column_trust = np.ones(len(X), bool) ^ blank, trust * ~covariates
    subspace, telling, t2, q = _cross_validate(X, column_trust, folds, scanned, count)
    ordinary = scanned & np.all(
        [each < GROSS * _limit(each[scanned], count, 0.9) for each in (t2, q)], axis=0
    )
    if (ordinary != scanned).any():
        subspace, telling, t2, q = _cross_validate(X, column_trust, folds, ordinary, count)

    spread = np.zeros(len(trust))
    spread[covariates] = X[:, covariates].std(axis=0)
    covariate_weights = (spread > 0) / np.where(spread > 0, spread, 1.0)
    distances = _with_covariates(t2, q, X, subspace.mean, covariate_weights)
    targets = leverage.reshape(len(X), -1).T
    weights = np.column_stack([_mimic(target[ordinary], distances[ordinary], count) for target in targets])
    measures = _measures(distances, weights)
    limits = np.array([_limit(values, count, LEAST_COVERAGE) for values in measures[ordinary].T])
    if count >= ENOUGH_FOR_MOST_Q:
        limits[MEASURES.index("q")] = min(limits[MEASURES.index("q")], MOST_Q * q[ordinary].max())
    weights = weights.reshape(4, *leverage.shape[1:])
    return Domain(subspace, covariate_weights, weights, limits, telling), measures


def _measures(distances: np.ndarray, leverage_weights: np.ndarray) -> np.ndarray:
    return np.column_stack([distances[:, 1:3], distances @ leverage_weights.reshape(4, -1).mean(axis=1)])


def _merged(folds: np.ndarray, samples: np.ndarray, most: int) -> np.ndarray:
    """At most `most` folds that hold every row out, and still keep groups and samples whole."""
    folds = folds[samples]
    labels = np.unique(np.where(folds >= 0, folds, -1 - samples), return_inverse=True)[1]
    return labels % most if labels.any() else np.arange(len(folds)) % most


def _cross_validate(
    X: np.ndarray, trust: np.ndarray, folds: np.ndarray, ordinary: np.ndarray, samples: int
) -> tuple[Subspace, np.ndarray, np.ndarray, np.ndarray]:
    """The largest subspace that privacy allows, `Domain.telling`, and each row's held-out T² and Q."""
    most = max(1, min(MOST_AXES, samples // SAMPLES_PER_AXIS, int(np.count_nonzero(trust)) - 1))
    # Along the last axis: the mean level alone, then 1, 2, ... principal axes.
    held_out, telling = np.zeros((2, len(X), 1 + most)), np.zeros(most)
    for fold in np.unique(folds):
        held = folds == fold
        train = X[~held & ordinary] if (~held & ordinary).any() else X[~held]
        part = fit_subspace(train, trust, most, samples)
        train = train[:: max(len(train) // ROWS_COMPARED, 1)]
        held_out[:, held, :1] = along_the_mean_level(part, train).distances(X[held])
        held_out[:, held, 1:] = part.distances(X[held])
        inside, outside = np.sort(part.distances(train)[1].T), held_out[1, held, 1:].T
        telling += [np.searchsorted(*pair).sum() / len(train) for pair in zip(inside, outside, strict=True)]

    telling /= len(X)
    whole = fit_subspace(X[ordinary], trust, most, samples)
    allowed = np.flatnonzero((telling <= MOST_TELLING) & whole.axes.any(axis=1))
    count = int(allowed.max(initial=-1)) + 1
    subspace = whole.first(count) if count else along_the_mean_level(whole, X[ordinary])
    return subspace, telling, held_out[0, :, count], held_out[1, :, count]


def _with_covariates(
    t2: np.ndarray, q: np.ndarray, rows: np.ndarray, mean: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    used = weights > 0
    covariates = (((rows[:, used] - mean[used]) * weights[used]) ** 2).sum(axis=1)
    return np.column_stack([np.ones(len(rows)), t2, q, covariates])


def _mimic(leverage: np.ndarray, distances: np.ndarray, samples: int) -> np.ndarray:
    """Positive weights on the distances that come nearest to the leverage, in relative error.

    The ridge's own leverage needs every principal axis, which would give the training rows away. These are
    the multiplicative updates of a gamma regression with an identity link, whose intercept is 1 / samples.
    """
    known = np.isfinite(leverage)
    target, terms = 1 / samples + leverage[known], distances[known, 1:]
    if not known.any():
        return np.array([1, 1, 0, 1]) / samples
    typical = terms.mean(axis=0)
    weights = np.median(target) / 2 * (typical > 0) / np.where(typical > 0, typical, 1.0)
    for _ in range(LEVERAGE_STEPS):
        fitted = 1 / samples + terms @ weights
        weights *= (target / fitted**2) @ terms / np.maximum(1 / fitted @ terms, np.finfo(float).tiny)
    return np.append(1 / samples, weights)


def _limit(values: np.ndarray, samples: int, least_coverage: float) -> float:
    """Extrapolate from the median and the 90th percentile, which a few bad training rows do not move."""
    median, high = np.quantile(np.log(np.maximum(values, np.finfo(float).tiny ** 0.25)), [0.5, 0.9])
    spread = max((high - median) / special.ndtri(0.9), LEAST_SPREAD)
    reach = min(spread * special.stdtrit(max(samples - 1, 2), COVERAGE), 100)
    observed = np.quantile(values, least_coverage, method="lower")
    return max(np.exp(median + reach), observed * (1 + LEAST_SPREAD))
