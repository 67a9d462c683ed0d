"""Conditional logistic regression in plain NumPy, one set at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from rrjax.errors import ConvergenceError


class MatchedSet(NamedTuple):
    """One set's members.

    Attributes:
        x: Members by terms.
        case: True for each case.
        offset: Added to each member's log odds.
    """

    x: np.ndarray
    case: np.ndarray
    offset: np.ndarray


class MLE(NamedTuple):
    """A maximum likelihood fit.

    Attributes:
        coefficients: The estimates.
        covariance: The inverse information.
        log_likelihood: At the estimates.
        set_scores: Sets by terms.
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    log_likelihood: float
    set_scores: np.ndarray


def split_sets(
    x: np.ndarray, case: np.ndarray, strata: np.ndarray, offset: np.ndarray | None = None
) -> list[MatchedSet]:
    """Gather rows into sets.

    Args:
        x: Rows by terms.
        case: True or 1 for each case.
        strata: Each row's set.
        offset: Added to each row's log odds.

    Returns:
        The sets that have both a case and a control, in order of their ids.
    """
    x, case = np.asarray(x, float), np.asarray(case, bool)
    offset = np.zeros(len(x)) if offset is None else np.asarray(offset, float)
    members = [np.flatnonzero(np.asarray(strata) == label) for label in np.unique(strata)]
    return [
        MatchedSet(x[rows] - x[rows].mean(axis=0), case[rows], offset[rows])
        for rows in members
        if 0 < case[rows].sum() < len(rows)
    ]


def subset_moments(x: np.ndarray, predictor: np.ndarray, size: int) -> tuple[float, np.ndarray, np.ndarray]:
    """The log of the sum of exp(summed predictor) over all subsets of one size, and its two derivatives.

    The derivatives are the mean and the covariance of a subset's summed x. Entry k of each array describes
    the subsets of size k among the members seen so far. Such a subset either lacks the next member or has it,
    so its distribution is a mixture of two that are already known.

    Args:
        x: Members by terms.
        predictor: Each member's log odds.
        size: The number of cases.

    Returns:
        The log of the sum, the mean and the covariance.
    """
    terms = x.shape[1]
    log_total = np.concatenate([[0.0], np.full(size, -np.inf)])
    mean, covariance = np.zeros((size + 1, terms)), np.zeros((size + 1, terms, terms))
    for seen, (values, log_odds) in enumerate(zip(x, predictor, strict=True), 1):
        k = np.arange(1, min(seen, size) + 1)
        log_with = log_total[k - 1] + log_odds
        log_total[k] = np.logaddexp(log_total[k], log_with)
        share = np.exp(log_with - log_total[k])[:, None]
        gap = mean[k - 1] + values - mean[k]
        between = (share * gap)[:, :, None] * ((1 - share) * gap)[:, None, :]
        covariance[k] += share[:, :, None] * (covariance[k - 1] - covariance[k]) + between
        mean[k] += share * gap
    return log_total[size], mean[size], covariance[size]


def derivatives(sets: Sequence[MatchedSet], coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The conditional log likelihood and its derivatives.

    Args:
        sets: From `split_sets`.
        coefficients: Where to evaluate them.

    Returns:
        The log likelihood, each set's score, and the information.
    """
    value, scores, information = 0.0, [], np.zeros((len(coefficients), len(coefficients)))
    for x, case, offset in sets:
        predictor = x @ coefficients + offset
        log_total, mean, covariance = subset_moments(x, predictor, case.sum())
        value += predictor[case].sum() - log_total
        scores.append(x[case].sum(axis=0) - mean)
        information += covariance
    return value, np.array(scores), information


def full_mle(sets: Sequence[MatchedSet]) -> MLE:
    """Newton's method with step halving.

    Args:
        sets: From `split_sets`.

    Returns:
        The fit, with a coefficient for each term.

    Raises:
        ConvergenceError: If the data are separated, or columns are dependent.
    """
    coefficients = np.zeros(sets[0].x.shape[1])
    value, scores, information = derivatives(sets, coefficients)
    for _ in range(100):
        # Rounding hides the score of a set that is fitted perfectly, so separation shows in the information.
        spread = np.sqrt(sum((each.x**2).sum(axis=0) for each in sets))
        if not spread.all() or np.linalg.eigvalsh(information / np.outer(spread, spread))[0] < 1e-11:
            break
        step = np.linalg.solve(information, scores.sum(axis=0))
        if max(np.abs(each.x @ step).max() for each in sets) < 1e-10:
            return MLE(coefficients, np.linalg.inv(information), value, scores)
        while (trial := derivatives(sets, coefficients + step))[0] < value - 1e-9:
            step /= 2
        coefficients, (value, scores, information) = coefficients + step, trial
    raise ConvergenceError("The estimate does not settle: the data are separated, or columns are dependent.")


def reduction(themes: np.ndarray, terms: int) -> np.ndarray:
    """The map from theme and confounder effects to the full model's.

    Args:
        themes: W, with a row for each exposure. The exposures are the first terms.
        terms: The number of exposures and confounders.

    Returns:
        A matrix with a row for each term.
    """
    return block_diag(themes, np.eye(terms - len(themes)))


def reduced_mle(sets: Sequence[MatchedSet], themes: np.ndarray) -> MLE:
    """The fit on Z = XW and the confounders.

    Args:
        sets: From `split_sets`.
        themes: W, with a row for each exposure. The exposures are the first terms.

    Returns:
        The fit, whose coefficients are gamma and then the confounders'.

    Raises:
        ConvergenceError: If the data are separated, or columns are dependent.
    """
    matrix = reduction(themes, sets[0].x.shape[1])
    return full_mle([each._replace(x=each.x @ matrix) for each in sets])
