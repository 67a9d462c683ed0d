"""The joint model of X and y: its priors, its data and the state of a chain.

With r = x / sqrt(psi) - W'f, the rows f and r are standard normal and y = theta'f + Lambda'r + noise.
Lambda is the sum of a dense part, shared out over all predictors, and a few predictors' own effects.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Bool, Float

from rrjax.core.compiling import compiled

# With fewer loadings a factor is not identified, and could stand in for a direct effect or for noise.
MIN_LOADINGS = 3
MANY_ROWS = 100  # with fewer, and no more rows than columns, loadings and psi mix well without trades
FACTOR, OWN, DENSE = range(3)  # positions in `State.slabs`


class Prior(NamedTuple):
    """The priors, for standardised X and y. All are traced, so changing one compiles nothing."""

    sparse_loadings: Bool[ArrayLike, ""] = True
    sparse_factor_effects: Bool[ArrayLike, ""] = True
    sparse_direct_effects: Bool[ArrayLike, ""] = True
    slab_variance: Float[ArrayLike, ""] = 1.0
    max_own: Float[ArrayLike, ""] = math.inf  # the most predictors with an effect of their own
    psi_shape: Float[ArrayLike, ""] = 1.0
    psi_scale: Float[ArrayLike, "*p"] = 0.1
    xi_shape: Float[ArrayLike, ""] = 1.0
    xi_rate: Float[ArrayLike, ""] = 1.0
    noise_shape: Float[ArrayLike, ""] = 0.5
    noise_scale: Float[ArrayLike, ""] = 5e-5

    def with_reliability(self, reliability: ArrayLike, rows: ArrayLike) -> Prior:
        """Expect a residual variance of about 1 / reliability^2 in a column whose own rests on few rows.

        New values of such a column can be huge, and this keeps its coefficient small.
        """
        return self._replace(psi_scale=self.psi_scale + rows / 2 * (reliability**-2 - 1))

    def slab_scales(self, p: int) -> Float[Array, "3"]:
        """Each of `State.slabs` is inverse gamma with shape 1 and this scale."""
        return jnp.array([1.0, self.slab_variance, self.slab_variance / p])

    def log_direct(self, dense: Array, size: Array, p: int) -> Array:
        """Log probability of one set of `size` own effects, with or without the dense part."""
        log_sets = gammaln(p + 1.0) - gammaln(size + 1.0) - gammaln(jnp.maximum(p - size, 0) + 1.0)
        most = jnp.minimum(self.max_own, p)
        some = -math.log(6) - size * math.log(2) - jnp.log1p(-(0.5**most)) - log_sets
        some = jnp.where(size <= most, some, -jnp.inf)
        sparse = jnp.where(size > 0, some, jnp.where(dense, -math.log(6), -math.log(2)))
        return jnp.where(self.sparse_direct_effects, sparse, jnp.where(dense & (size == 0), 0.0, -jnp.inf))

    def is_factor(self, n_loadings: Array) -> Array:
        """Whether a factor with this many non-zero loadings counts as one."""
        return (n_loadings >= MIN_LOADINGS) | jnp.logical_not(self.sparse_loadings)

    def chance_used(self, n_loadings: Array) -> Array:
        """The probability that y uses a factor with this many non-zero loadings."""
        return jnp.where(self.is_factor(n_loadings), jnp.where(self.sparse_factor_effects, 0.5, 1.0), 0.0)


class State(NamedTuple):
    """One chain's parameters. A coefficient in its point mass is exactly zero."""

    factors: Float[Array, "k rows"]
    loadings: Float[Array, "k p"]  # W
    xi: Float[Array, " k"]  # precision of a factor's non-zero loadings
    rho: Float[Array, " k"]  # their share: 0 with probability 1/2, otherwise uniform
    psi: Float[Array, " p"]
    theta: Float[Array, " k"]
    direct: Float[Array, " p"]  # Lambda
    own: Bool[Array, " p"]
    dense: Bool[Array, ""]
    slabs: Float[Array, "3"]  # variances over sigma^2
    sigma2: Float[Array, ""]

    def net_effects(self) -> Float[Array, " k"]:
        """theta - W Lambda: the factors' effects on y when x, not its residuals, is held still."""
        return self.theta - self.loadings @ self.direct

    def direct_variances(self) -> Float[Array, " p"]:
        """The prior variance of each direct effect, over sigma^2."""
        return self.own * self.slabs[OWN] + self.dense * self.slabs[DENSE]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """Independent rows with mean zero, stored as columns; those with a response come first.

    A tall block is rotated so that all but a few rows are zero, and k zero rows stand for all of those.
    The factors of these k rows have the same cross-product as those of the rows that they replace.
    """

    x: Float[Array, "p rows"]
    y: Float[Array, " labelled"]
    # The counts are traced, so that tall data sets with the same columns share one compiled program.
    n_labelled: Float[Array, ""]
    n_unlabelled: Float[Array, ""]
    shortened: tuple[bool, bool] = field(metadata={"static": True})  # the labelled block, and the other
    tall: bool = field(metadata={"static": True})  # whether sweeps add the move for many rows
    collinear: bool = field(default=False, metadata={"static": True})  # and those for collinear residuals

    @property
    def count(self) -> Float[Array, ""]:
        return self.n_labelled + self.n_unlabelled


@compiled("k")
def unique_share(rows: Rows, k: int) -> Float[Array, ""]:
    """About what share of the variance left by k components is unique to single columns.

    The model takes all of it to be. It is measured as the median eigenvalue of the residuals' correlations
    over the mean: 0.6 or more when the model holds, and a few hundredths or far less for smooth spectra.
    """
    vectors, values, _ = jnp.linalg.svd(rows.x, full_matrices=False)
    if k >= len(values):
        return jnp.ones(())
    left = vectors[:, k:] * values[k:]
    left /= jnp.sqrt((left**2).sum(1, keepdims=True) + Prior().psi_scale)
    eigenvalues = jnp.linalg.eigvalsh(left.T @ left)
    return jnp.where(eigenvalues.mean() > 0, jnp.median(eigenvalues) / eigenvalues.mean(), 1.0)


def pack_rows(x: Array, y: Array, unlabelled: Array, k: int) -> Rows:
    """Pack rows that have mean zero. A sweep then costs no more with many rows than with p + k + 1."""
    labelled = _shorten(jnp.column_stack([x, y]), k)
    others = _shorten(unlabelled, k)
    return Rows(
        x=jnp.concatenate([labelled[:, :-1], others]).T,
        y=labelled[:, -1],
        n_labelled=jnp.asarray(len(x), float),
        n_unlabelled=jnp.asarray(len(unlabelled), float),
        shortened=(len(labelled) < len(x), len(others) < len(unlabelled)),
        tall=len(x) + len(unlabelled) > min(MANY_ROWS, x.shape[1]),
    )


@compiled("k")
def contrast_rows(x: Array, y: Array, unlabelled: Array, k: int) -> Rows:
    """Integrate out the means of x and y under flat priors, which costs one labelled row."""
    n, m = len(x), len(unlabelled)
    if m:
        between = math.sqrt(n * m / (n + m)) * (x.mean(0) - unlabelled.mean(0))
        unlabelled = jnp.vstack([_contrasts(unlabelled), between])
    return pack_rows(_contrasts(x), _contrasts(y), unlabelled, k)


def _contrasts(block: Array) -> Array:
    """Orthonormal contrasts of the rows, by a Householder reflection."""
    centred = block - block.mean(0)
    return centred[1:] - centred[0] / (1 + math.sqrt(len(block)))


def _shorten(block: Array, k: int) -> Array:
    n, width = block.shape
    if n <= width + k:
        return block
    return jnp.concatenate([jnp.linalg.qr(block, mode="r"), jnp.zeros((k, width))])
