"""One data set as arrays, and its likelihood summed over groups of like units.

A slot is the place of a unit or of padding, counted group after group.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, Bool, Float, Int

from rrjax.matched.likelihood.base import Likelihood

Groups = tuple[Likelihood, ...]


class MatchedArrays(NamedTuple):
    """What a matched method receives, on the working scale. Terms are the exposures, then the confounders."""

    groups: Groups
    themes: Float[Array, "exposures themes"]  # has no columns when there are no themes
    cluster: Int[Array, " slots"] | None = None  # numbered from 0; asks for robust standard errors

    @property
    def n_exposures(self) -> int:
        return self.themes.shape[0]

    @property
    def n_terms(self) -> int:
        return self.groups[0].x.shape[-1]

    @property
    def n_confounders(self) -> int:
        return self.n_terms - self.n_exposures

    def reduction(self) -> Float[Array, "terms reduced_terms"]:
        """The map from the reduced model's coefficients (themes, then confounders) to the full model's."""
        return jax.scipy.linalg.block_diag(self.themes, jnp.eye(self.n_confounders, dtype=self.themes.dtype))


def reparametrise(groups: Groups, basis: Float[Array, "terms new"], origin: Array | None = None) -> Groups:
    """The same likelihood as a function of `new`, where the coefficients are `origin + basis @ new`."""
    return tuple(
        group.replace(x=group.x @ basis, offset=group.offset if origin is None else group.predictor(origin))
        for group in groups
    )


def log_likelihood(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, ""]:
    """The whole, weighted log likelihood."""
    return _total([g.weighted(g.log_likelihood(g.predictor(coefficients))).sum() for g in groups])


def score(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, " terms"]:
    """The gradient of the log likelihood."""
    return _total(
        [jnp.tensordot(g.weighted_residual(g.predictor(coefficients)), g.x, g.offset.ndim) for g in groups]
    )


def information(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, "terms terms"]:
    """Minus the Hessian of the log likelihood."""
    return _total([group.information(group.predictor(coefficients)) for group in groups])


def unit_log_likelihoods(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, " slots"]:
    """Each unit's unweighted log likelihood, with zeros for padding."""
    return jnp.concatenate([group.log_likelihood(group.predictor(coefficients)) for group in groups])


def unit_scores(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, "slots terms"]:
    """Each unit's unweighted score, with zeros for padding."""
    return jnp.concatenate([group.unit_scores(group.predictor(coefficients)) for group in groups])


def within_set_covariance(groups: Groups) -> tuple[Float[Array, "terms terms"], Float[Array, ""]]:
    """The pooled covariance of the terms within sets, and its degrees of freedom."""
    products, degrees = map(_total, zip(*(group.scatter() for group in groups), strict=True))
    return products / degrees, degrees


def occupied(groups: Groups) -> Bool[Array, " slots"]:
    """Which slots hold a unit rather than padding."""
    return jnp.concatenate([group.occupied() for group in groups])


def by_group(groups: Groups, values: Array) -> list[tuple[Likelihood, Array]]:
    """Each group with its share of `values`, which has an entry for each slot."""
    ends = accumulate(group.n_units for group in groups)
    return [(group, values[end - group.n_units : end]) for group, end in zip(groups, ends, strict=True)]


def with_weights(groups: Groups, weights: Float[Array, " slots"]) -> Groups:
    """The same units, each counting as many times as its weight."""
    return tuple(group.replace(weight=weight) for group, weight in by_group(groups, weights))


def _total(parts: Sequence[Array]) -> Array:
    return sum(parts[1:], parts[0])
