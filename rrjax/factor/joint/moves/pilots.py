"""Which pilot chains are worth going on with.

When unique variances are tiny, a chain can settle on a set of factors that fits one band of columns closely
and the rest badly. No move leaves such a mode, even if its probability is exp(-1000) of the best one's.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.core.compiling import compiled
from rrjax.core.devices import map_rows
from rrjax.factor.joint.model import Prior, Rows, State
from rrjax.factor.joint.moves.loadings import factor_products
from rrjax.factor.joint.moves.subsets import all_subsets

MARGIN = 4  # standard deviations of `log_mass` within one mode


@compiled("count")
def choose_pilots(pilots: State, rows: Rows, prior: Prior, count: int) -> State:
    """The first `count` of the stacked states that are not plainly worse than the best, repeated if need be.

    Taking the very best would hide modes of similar weight from R-hat.
    """
    k, p = pilots.loadings.shape[1:]
    masses = jnp.nan_to_num(map_rows(lambda state: log_mass(state, rows, prior), pilots), nan=-jnp.inf)
    worthy = masses >= masses.max() - MARGIN * jnp.sqrt((p + rows.count * k) / 2)
    chosen = jnp.argsort(~worthy, stable=True)[jnp.arange(count) % worthy.sum()]
    return jax.tree.map(lambda leaf: leaf[chosen], pilots)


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
