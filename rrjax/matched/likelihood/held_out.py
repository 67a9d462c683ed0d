"""What each unit adds to the log likelihood, at many coefficient vectors: what cross-validation predicts."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rrjax.core.compiling import compiled
from rrjax.matched.likelihood.conditional import Groups, log_likelihood, unit_log_likelihoods
from rrjax.matched.likelihood.risk_sets import RiskSets

MOST_ERROR = 1e-3

Draws = Float[np.ndarray, "draws terms"]


def held_out(groups: Groups, draws: Draws, slots: np.ndarray) -> Float[np.ndarray, "draws slots"]:
    """The log likelihood, less what it would be without the unit in each of the slots. Needs float64.

    For a set, or an unmatched person, that is its own term. In a cohort a person is in others' risk sets too
    (Verweij and van Houwelingen's cross-validated partial likelihood).
    """
    if not isinstance(cohort := groups[0], RiskSets):
        return np.asarray(_own_terms(groups, draws, slots))
    values, errors = map(np.array, _by_series(cohort, draws, slots))
    # The few who hold much of some risk set are taken out one by one.
    dominant = np.flatnonzero(errors.max(axis=0) > MOST_ERROR)
    if len(dominant):
        whole = np.asarray(_without(cohort, draws, -1))
        for place in dominant:
            values[:, place] = whole - _without(cohort, draws, int(slots[place]))
    return values


@compiled()
def _own_terms(groups: Groups, draws: Array, slots: Array) -> Array:
    return jax.lax.map(lambda coefficients: unit_log_likelihoods(groups, coefficients)[slots], draws)


@compiled()
def _by_series(cohort: RiskSets, draws: Array, slots: Array) -> tuple[Array, ...]:
    return jax.lax.map(lambda at: tuple(part[slots] for part in cohort.held_out(cohort.predictor(at))), draws)


@compiled()
def _without(cohort: RiskSets, draws: Array, slot: Array) -> Array:
    others = (cohort.keeping(jnp.arange(cohort.n_units) != slot),)
    return jax.lax.map(lambda coefficients: log_likelihood(others, coefficients), draws)
