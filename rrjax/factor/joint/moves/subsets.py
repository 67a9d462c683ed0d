"""Many regressions on the same few columns, with every pattern of zero coefficients summed out."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rrjax.factor.joint.moves.noise import Noise, quick_log


class Normals(NamedTuple):
    """Each regression's posterior under one pattern: the mean, plus `root` times standard normals."""

    mean: Float[Array, "column regression"]
    root: Float[Array, "column column regression"]

    def draw(self, noise: Noise) -> Float[Array, "column regression"]:
        return self.mean + (self.root * noise.normal(*self.mean.shape)).sum(1)

    def covariance(self) -> Float[Array, "column column regression"]:
        return (self.root[:, None] * self.root).sum(2)


class Subsets(NamedTuple):
    """Each regression's posterior under each pattern, as rows of a Cholesky factor and whitened scores."""

    log_evidence: Float[Array, ""]
    weights: Float[Array, "pattern regression"]
    roots: list[Float[Array, "pattern column"]]
    whitened: list[Float[Array, "pattern regression"]]

    def draw_patterns(self, noise: Noise) -> Int[Array, " regression"]:
        patterns, regressions = self.weights.shape
        below = np.tril(np.ones((patterns, patterns))) @ self.weights
        return (below[:-1] < noise.uniform(regressions) * below[-1]).sum(0)

    def given(self, patterns: Int[Array, " regression"]) -> Normals:
        size = len(self.roots)
        inverse: dict[int, Array] = {}  # the rows of each Cholesky factor's inverse
        for g, root in reversed(list(enumerate(self.roots))):
            rest = np.eye(size)[g, :, None] - sum(root[:, h] * row for h, row in inverse.items())
            inverse[g] = jnp.where(root[:, g] > 0, rest / root[:, g], 0.0)
        root = jnp.stack([inverse[g] for g in range(size)])[..., patterns]
        whitened = jnp.stack([white[patterns, jnp.arange(len(patterns))] for white in self.whitened])
        return Normals((root * whitened).sum(1), root)


def patterns_of(present: Bool[Array, "column regression"]) -> Int[Array, " regression"]:
    """The number that `Subsets` gives to each regression's pattern."""
    return (present * 2 ** np.arange(len(present))[::-1, None]).sum(0)


def all_subsets(
    score: Float[Array, "column regression"], gram: Array, precision: Array, chance: Array
) -> Subsets:
    """Each regression has the likelihood exp(score'b - b'gram b / 2), and b_g is not zero with `chance`."""
    patterns = _patterns(len(score))
    log_prior = jnp.where(patterns, jnp.log(chance) + jnp.log(precision) / 2, jnp.log1p(-chance)).sum(1)
    roots: list[Array] = []
    whitened: list[Array] = []
    # Written out, because a call of LAPACK costs far more than so small a factorisation.
    for g, row in enumerate(gram + jnp.diag(precision)):
        row = row - sum(root[:, g, None] * root for root in roots)
        rest = score[g] - sum(root[:, g, None] * white for root, white in zip(roots, whitened, strict=True))
        pivot = row[..., g]
        scale = (patterns[:, g] / jnp.sqrt(pivot))[:, None]
        roots.append(row * scale)
        whitened.append(rest * scale)
        log_prior -= patterns[:, g] * jnp.log(pivot) / 2
    terms = log_prior[:, None] + sum(white**2 for white in whitened) / 2
    top = terms.max(0)
    weights = jnp.exp(terms - top)
    return Subsets((top + quick_log(weights.sum(0))).sum(), weights, roots, whitened)


def _patterns(k: int) -> np.ndarray:
    return np.array(list(product([False, True], repeat=k)))
