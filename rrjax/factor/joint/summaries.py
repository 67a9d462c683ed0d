"""What is kept of a draw: quantities that do not depend on the order or the signs of the factors."""

from __future__ import annotations

import jax.numpy as jnp
from jaxtyping import Array

from rrjax.factor.joint.model import Prior, State


def identified(state: State, prior: Prior) -> dict[str, Array]:
    """The regression of y on x that a state implies, and which of its parts are not zero."""
    loadings, k = state.loadings, len(state.theta)
    net = state.theta - loadings @ state.direct
    through_factors = jnp.linalg.solve(jnp.eye(k) + loadings @ loadings.T, net)
    used, counted = state.theta != 0, prior.is_factor((loadings != 0).sum(1))
    loads = (loadings != 0) & counted[:, None]
    pure = ~state.dense & ~state.own.any()
    strongest_first = jnp.argsort(-(loadings**2 @ state.psi) * counted)
    return {
        "coef": ((state.direct + through_factors @ loadings) / jnp.sqrt(state.psi)).astype("float32"),
        "residual_sd": jnp.sqrt(state.sigma2 + net @ through_factors).astype("float32"),
        "pure_factor": pure,
        "dense": state.dense,
        "direct": state.own | jnp.logical_not(prior.sparse_direct_effects),
        "loads": loads.any(0),
        "loads_on_used": (loads & used[:, None]).any(0),
        "factor_used": used[strongest_first],
        "n_factors_used": used.sum() == jnp.arange(k + 1),
        "dimension": pure & (used.sum() == jnp.arange(k + 1)),
    }
