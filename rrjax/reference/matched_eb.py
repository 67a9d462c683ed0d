"""The empirical Bayes estimators for matched data, in plain NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rrjax.reference.matched_mle import MatchedSet, full_mle, reduced_mle


def empirical_bayes(sets: Sequence[MatchedSet], themes: np.ndarray) -> dict[str, np.ndarray]:
    """The exposures' estimates under "eb1" and "eb2". The exposures are the first terms."""
    exposures, n_themes = themes.shape
    full, reduced = full_mle(sets), reduced_mle(sets, themes)
    beta_full = full.coefficients[:exposures]
    r = beta_full - themes @ reduced.coefficients[:n_themes]

    variance = np.zeros((exposures, exposures))
    for full_score, reduced_score in zip(full.set_scores, reduced.set_scores, strict=True):
        u = (full.covariance @ full_score)[:exposures] - themes @ (reduced.covariance @ reduced_score)[
            :n_themes
        ]
        variance += np.outer(u, u)

    priors = {"eb1": np.outer(r, r), "eb2": r @ r / exposures * np.eye(exposures)}
    return {
        name: beta_full - variance @ np.linalg.solve(variance + prior, r) for name, prior in priors.items()
    }
