"""Which chains are worth going on with.

When unique variances are tiny, a chain can settle on a set of factors that fits one band of columns closely
and the rest badly. No move leaves such a mode, even if its probability is exp(-1000) of the best one's.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.core.compiling import compiled
from rrjax.factor.joint.model import Prior, Rows, State
from rrjax.factor.joint.moves.loadings import factor_products
from rrjax.factor.joint.moves.subsets import all_subsets

# `log_mass` leaves out the response and the modes' shapes, which together are worth several units.
MARGIN = 15
ERRORS, BATCHES = 4, 5  # Monte Carlo errors that are added to it, from the means of so many stretches


@compiled("count")
def choose_chains(states: State, masses: Float[Array, "chain draw"], count: int) -> State:
    """The first `count` of the stacked states that are not plainly worse than the best, repeated if need be.

    `masses` has `log_mass` along each chain. Taking the very best would hide modes of like weight from R-hat.
    """
    batches = masses.reshape(len(masses), BATCHES, -1).mean(2)
    means = jnp.nan_to_num(batches.mean(1), nan=-jnp.inf)
    error = jnp.nan_to_num(jnp.sqrt(2 * jnp.nanmedian(batches.var(1, ddof=1)) / BATCHES))
    worthy = means >= means.max() - MARGIN - ERRORS * error
    chosen = jnp.argsort(~worthy, stable=True)[jnp.arange(count) % worthy.sum()]
    return jax.tree.map(lambda leaf: leaf[chosen], states)


def log_mass(state: State, rows: Rows, prior: Prior) -> Float[Array, ""]:
    """About the log probability, given X, of the mode that a state is in, up to a constant.

    It is the log posterior with the loadings summed out, plus the log volume that the factors can move in.
    """
    products, loadings, psi, xi = factor_products(state, rows), state.loadings, state.psi, state.xi
    evidence = all_subsets(products.cross, products.gram, xi, state.rho).log_evidence
    log_volume = -jnp.linalg.slogdet(jnp.eye(len(xi)) + loadings @ loadings.T)[1]
    deviance = (rows.x**2).sum(1) @ (1 / psi) + jnp.trace(products.gram)
    deviance += rows.count * (jnp.log(psi).sum() - log_volume)
    log_prior = (prior.xi_shape * jnp.log(xi) - prior.xi_rate * xi).sum()
    log_prior -= (prior.psi_shape * jnp.log(psi) + prior.psi_scale / psi).sum()
    return evidence - deviance / 2 + log_prior
