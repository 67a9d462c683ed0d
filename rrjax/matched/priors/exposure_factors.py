"""A factor model of the exposures' variation within sets. It never sees who is a case."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.factor.latent import alternate
from rrjax.matched.likelihood.conditional import MatchedArrays, within_set_covariance

MAX_FACTORS = 10
MAX_ITERATIONS = 50
TOLERANCE = 1e-3
LEAST_UNIQUENESS = 0.02  # keeps one exposure from becoming a factor by itself


class ExposureFactors(NamedTuple):
    """Columns beyond the number of factors found are zero."""

    loadings: Float[Array, "exposures factors"]  # of the exposures on factors of variance 1
    directions: Float[Array, "exposures 2*factors"]  # D, with D D' = (M M' + B B') / 2


def find_factors(data: MatchedArrays, count: int | None) -> ExposureFactors:
    """Fit `count` factors, or as many as stand out from each exposure's own noise."""
    size = data.n_exposures
    covariance, degrees = within_set_covariance(data.groups)
    variance = jnp.diag(covariance)[:size]
    sd = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    correlation = covariance[:size, :size] / jnp.outer(sd, sd)
    identifiable = max(int((2 * size + 1 - math.sqrt(8 * size + 1)) / 2), 1)
    width = min(MAX_FACTORS, identifiable) if count is None else count
    # The largest eigenvalue that independent exposures would give (Marchenko and Pastur).
    threshold = (1 + jnp.sqrt(size / degrees)) ** 2 if count is None else 1

    def best_loadings(unique: Array, _: None) -> tuple[Array, None]:
        root = jnp.sqrt(unique)
        values, vectors = jnp.linalg.eigh(correlation / jnp.outer(root, root))
        values, vectors = values[::-1][:width], vectors[:, ::-1][:, :width]
        return vectors * jnp.sqrt(jnp.where(values > threshold, values - 1, 0)), None

    (loadings, _), unique = alternate(
        best_loadings,
        lambda left: jnp.maximum(left, LEAST_UNIQUENESS),
        jnp.ones(size),
        (jnp.zeros_like(correlation[:, :width], float), None),
        TOLERANCE,
        MAX_ITERATIONS,
    )

    # B' Psi^-1 B is diagonal here, so the columns of M are those of Psi^-1 B, up to the scale set next.
    directions = jnp.hstack([loadings / unique[:, None], loadings])
    gram = directions.T @ correlation @ directions
    score_sd = jnp.sqrt(jnp.where(jnp.diag(gram) > 0, jnp.diag(gram), 1))
    # Uncorrelated scores leave the prior as it is and suit the sampler.
    _, rotation = jnp.linalg.eigh(gram / jnp.outer(score_sd, score_sd))
    directions = directions / (2 * math.sqrt(2) * score_sd) @ rotation
    return ExposureFactors(sd[:, None] * loadings, directions / sd[:, None])
