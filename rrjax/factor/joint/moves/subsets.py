"""Many regressions on the same few columns, with every pattern of zero coefficients summed out."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rrjax.factor.joint.moves.noise import Noise, quick_log


class Subsets(NamedTuple):
    """Each regression's posterior under each pattern, as rows of a Cholesky factor and whitened scores."""

    log_evidence: Float[Array, ""]
    weights: Float[Array, "pattern regression"]
    roots: list[Float[Array, "pattern column"]]
    whitened: list[Float[Array, "pattern regression"]]

    def draw(self, noise: Noise) -> Float[Array, "column regression"]:
        patterns = _patterns(len(self.roots))
        below = np.tril(np.ones((len(patterns), len(patterns)))) @ self.weights
        size = below.shape[1]
        chosen = (below[:-1] < noise.uniform(size) * below[-1]).sum(0)
        values: dict[int, Array] = {}
        for g in reversed(range(len(self.roots))):
            root = self.roots[g][chosen]
            rest = self.whitened[g][chosen, jnp.arange(size)] + noise.normal(size)
            rest -= sum(root[:, h] * value for h, value in values.items())
            values[g] = jnp.where(root[:, g] > 0, rest / root[:, g], 0.0)
        return jnp.stack([values[g] for g in sorted(values)])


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
