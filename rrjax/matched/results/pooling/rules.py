"""Rubin's rules, with the small-sample degrees of freedom of Barnard and Rubin (1999)."""

from __future__ import annotations

import numpy as np

from rrjax.matched.methods.base import Outputs

LEAST_SHARE = 1e-4  # of the variance that is between copies, in the degrees of freedom; as in R's mice
# What a pooled fit keeps, so that any contrast can be pooled: each copy's estimates, their mean covariance,
# and each term's degrees of freedom had nothing been missing.
BY_COPY, WITHIN, COMPLETE_DF = "copy_estimates", "within_covariance", "complete_df"


def between_variance(estimates: np.ndarray) -> np.ndarray:
    """What imputing adds to the variance of the mean of `estimates`, which have a row for each copy."""
    return (1 + 1 / len(estimates)) * estimates.var(axis=0, ddof=1)


def rubins_rules(
    estimates: np.ndarray, within: np.ndarray, complete_df: np.ndarray | float, level: float
) -> dict[str, np.ndarray]:
    """`within` is the copies' mean variance. Where it is NaN, so is all but the estimate."""
    from scipy.special import stdtr, stdtrit

    estimate, added = estimates.mean(axis=0), between_variance(estimates)
    se = np.sqrt(within + added)
    share = np.maximum(added / se**2, LEAST_SHARE)
    df = 1 / (share**2 / (len(estimates) - 1) + _inverse_observed_df(complete_df, share))
    margin = stdtrit(df, (1 + level) / 2) * se
    return {
        "estimate": estimate,
        "se": se,
        "lower": estimate - margin,
        "upper": estimate + margin,
        "p_value": 2 * stdtr(df, -np.abs(estimate) / se),
        "df": df,
        "fmi": (added + 2 * within / (df + 3)) / se**2,
    }


def _inverse_observed_df(complete_df: np.ndarray | float, share: np.ndarray | float) -> np.ndarray:
    return np.asarray((1 + 2 / (complete_df + 1)) / (complete_df * (1 - share)))


def pooled_contrasts(contrasts: np.ndarray, kept: Outputs, level: float) -> dict[str, np.ndarray]:
    """Rubin's rules for the rows of `contrasts`. Each has the fewest degrees of freedom among its terms'."""
    estimates, within, complete_df = _of_terms(kept, contrasts.shape[1])
    variance, sds = np.sum(contrasts @ within * contrasts, axis=1), np.sqrt(np.diag(within))
    # `reduced` fixes some contrasts, such as the difference of two members of a theme.
    fixed = variance <= 1e-12 * (np.abs(contrasts) @ sds) ** 2
    df = np.where((contrasts != 0) & (sds > 0), complete_df, np.inf).min(axis=1)
    return rubins_rules(estimates @ contrasts.T, np.where(fixed, np.nan, variance), df, level)


def pooled_wald_test(contrasts: np.ndarray, kept: Outputs) -> tuple[float, float]:
    """The statistic D1 of Li, Raghunathan and Rubin (1991), and the denominator's degrees of freedom for F.

    Those are lowered for a small study as a single term's are.
    """
    estimates, within, complete_df = _of_terms(kept, contrasts.shape[1])
    effects, precision = estimates @ contrasts.T, np.linalg.inv(contrasts @ within @ contrasts.T)
    (copies, count), mean = effects.shape, effects.mean(axis=0)
    added = (1 + 1 / copies) * np.atleast_2d(np.cov(effects, rowvar=False))
    increase, pieces = max(np.sum(added * precision) / count, LEAST_SHARE**2), count * (copies - 1)
    if pieces > 4:
        df = 4 + (pieces - 4) * (1 + (1 - 2 / pieces) / increase) ** 2
    else:
        df = pieces * (1 + 1 / count) * (1 + 1 / increase) ** 2 / 2
    observed = _inverse_observed_df(complete_df[contrasts.any(axis=0)].min(), increase / (1 + increase))
    return float(mean @ precision @ mean / count / (1 + increase)), float(1 / (1 / df + observed))


def _of_terms(kept: Outputs, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Contrasts may leave out the intercept, which comes last."""
    return kept[BY_COPY][:, :count], kept[WITHIN][:count, :count], kept[COMPLETE_DF][:count]
