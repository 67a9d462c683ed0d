"""One matched data set as arrays, and its conditional likelihood summed over groups of sets."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, Float, Int

from rrjax.matched.likelihood.sets import Group, weighted

Groups = tuple[Group, ...]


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
        group._replace(x=group.x @ basis, offset=group.offset if origin is None else predictor(group, origin))
        for group in groups
    )


def predictor(group: Group, coefficients: Float[Array, " terms"]) -> Array:
    return group.x @ coefficients + group.offset


def log_likelihood(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, ""]:
    parts = [weighted(group, group.log_likelihood(predictor(group, coefficients))).sum() for group in groups]
    return sum(parts[1:], parts[0])


def score(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, " terms"]:
    parts = []
    for group in groups:
        residual = group.residual(predictor(group, coefficients))
        if group.weight is not None:
            residual = residual * group.spread_over_members(group.weight)
        parts.append(jnp.tensordot(residual, group.x, residual.ndim))
    return sum(parts[1:], parts[0])


def information(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, "terms terms"]:
    parts = [group.information(predictor(group, coefficients)) for group in groups]
    return sum(parts[1:], parts[0])


def set_log_likelihoods(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, " slots"]:
    """Each set's unweighted log likelihood, group after group, with zeros for padding."""
    return jnp.concatenate([group.log_likelihood(predictor(group, coefficients)) for group in groups])


def set_scores(groups: Groups, coefficients: Float[Array, " terms"]) -> Float[Array, "slots terms"]:
    """Each set's unweighted score, group after group, with zeros for padding."""
    return jnp.concatenate(
        [g.sum_within_sets(g.residual(predictor(g, coefficients))[..., None] * g.x) for g in groups]
    )
