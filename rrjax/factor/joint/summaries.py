"""What is kept of a draw, and its precision. Nothing kept depends on the order or signs of the factors."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rrjax.core.compiling import compiled
from rrjax.factor.joint.model import Prior, State
from rrjax.sampling.diagnostics import Diagnostics, diagnose

Draws = dict[str, Array]  # by quantity; with the axes (chain, draw, ...) where there are many

BLOCK = 64  # elements diagnosed together: one shape to compile, and little memory when columns are many


def identified(state: State, prior: Prior) -> Draws:
    """The regression of y on x that a state implies, and which of its parts are not zero."""
    loadings, k = state.loadings, len(state.theta)
    net = state.net_effects()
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


@compiled()
def diagnose_together(draws: Draws) -> Diagnostics:
    """Every element's diagnostics. An event that happens in every draw, or in none, meets any target."""
    values = jnp.dstack([part.astype("float32") for part in draws.values()])
    ess, rhat = diagnose(values)
    settled = (values == 0).all((0, 1)) | (values == 1).all((0, 1))
    return Diagnostics(jnp.where(settled, values[..., 0].size, ess), jnp.where(settled, 1.0, rhat))


def diagnose_in_blocks(draws: Draws) -> Diagnostics:
    """`diagnose_together` for NumPy arrays of any size."""
    found = []
    for values in map(np.atleast_3d, draws.values()):
        for start in range(0, values.shape[2], BLOCK):
            block = values.take(start + np.arange(BLOCK), axis=2, mode="clip").astype("float32")
            found.append(np.array(diagnose_together({"block": block}))[:, : values.shape[2] - start])
    return Diagnostics(*np.hstack(found))
