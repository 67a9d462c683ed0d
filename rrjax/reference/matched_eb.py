"""The empirical Bayes estimators for matched data, in plain NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rrjax.reference.matched_mle import MatchedSet, full_mle, reduced_mle


def empirical_bayes(sets: Sequence[MatchedSet], themes: np.ndarray) -> dict[str, np.ndarray]:
    """Both empirical Bayes estimates.

    Args:
        sets: From `matched_mle.split_sets`.
        themes: W, with a row for each exposure. The exposures are the first terms.

    Returns:
        The exposures' estimates, under the keys "eb1" and "eb2".

    Raises:
        ConvergenceError: If the data are separated, or columns are dependent.
    """
    exposures, n_themes = themes.shape
    full, reduced = full_mle(sets), reduced_mle(sets, themes)
    beta_full = full.coefficients[:exposures]
    r = beta_full - themes @ reduced.coefficients[:n_themes]

    variance = np.zeros((exposures, exposures))
    for full_score, reduced_score in zip(full.set_scores, reduced.set_scores, strict=True):
        on_gamma = (reduced.covariance @ reduced_score)[:n_themes]
        u = (full.covariance @ full_score)[:exposures] - themes @ on_gamma
        variance += np.outer(u, u)

    priors = {"eb1": np.outer(r, r), "eb2": r @ r / exposures * np.eye(exposures)}
    return {
        name: beta_full - variance @ np.linalg.solve(variance + prior, r) for name, prior in priors.items()
    }
