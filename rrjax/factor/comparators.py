"""The Bayesian regressions that the paper compares with, in pure JAX. All work on standardised columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rrjax.core.compiling import compiled
from rrjax.errors import SettingsError
from rrjax.factor import gibbs, settings
from rrjax.factor.latent import Principal, factor_weights, find_mode
from rrjax.factor.scaling import find_scaling, standardise
from rrjax.factor.spectral import RANK_TOLERANCE, TINY, decompose, ridge_path

QUADRATURE_POINTS = 200


class Linear(NamedTuple):
    """A posterior mean, in the units of X and y."""

    coef: Float[Array, " columns"]
    intercept: Float[Array, ""]


def _in_users_units(fit: Callable[[Array, Array, Array], Array], X: Array, y: Array) -> Linear:
    """Run `fit(X, y, used)` on standardised data. Rows of `X` beyond those of `y` are unlabelled."""
    settings.require_float64()
    scaling = find_scaling(X, y)
    y, y_mean, y_scale = standardise(y)
    # Squared, since these fits learn nothing else about a column, and follow it however far out it goes.
    trust = scaling.reliability**2
    coef = fit(scaling.apply(X) * trust, y, scaling.used) * trust * scaling.used / scaling.scale * y_scale
    return Linear(coef, y_mean - coef @ X[: len(y)].mean(axis=0))


@compiled()
def conjugate_ridge(X: Float[Array, "rows columns"], y: Float[Array, " rows"]) -> Linear:
    """beta ~ N(0, sigma^2 / tau), with tau integrated out.

    The ratio of the signal's prior standard deviation to sigma is half-Cauchy.
    """

    def fit(X: Array, y: Array, _: Array) -> Array:
        spectrum = decompose(X)
        path = ridge_path(spectrum, y, QUADRATURE_POINTS)
        ratio = (spectrum.values.sum() + TINY) / len(y) / path.penalties
        posterior = jax.nn.softmax(path.log_evidence + jnp.log(ratio) / 2 - jnp.log1p(ratio))
        return spectrum.vectors @ (posterior @ path.dual) @ X

    return _in_users_units(fit, X, y)


@compiled()
def g_prior(X: Float[Array, "rows columns"], y: Float[Array, " rows"], g: float | None = None) -> Linear:
    """beta ~ N(0, g sigma^2 (X'X)^+): the shortest least-squares solution, times g / (1 + g).

    Unless it is given, g is integrated out under the hyper-g/n prior, of density (1 + g / n)^(-3/2).
    """

    def fit(X: Array, y: Array, _: Array) -> Array:
        rows, spectrum = len(y), decompose(X)
        scores, real = y @ spectrum.vectors, spectrum.values > 0
        least_squares = spectrum.vectors @ (scores / jnp.where(real, spectrum.values, 1)) @ X
        if g is not None:
            return least_squares * g / (1 + g)
        grid = jnp.geomspace(1e-5, 1e16, QUADRATURE_POINTS)
        spare = rows - 1 - real.sum()
        unexplained = jnp.where(spare > 0, jnp.maximum(1 - scores @ scores / rows, RANK_TOLERANCE), 0)
        evidence = spare / 2 * jnp.log1p(grid) - (rows - 1) / 2 * jnp.log1p(grid * unexplained)
        posterior = jax.nn.softmax(evidence + jnp.log(grid) - 1.5 * jnp.log1p(grid / rows))
        return least_squares * (posterior @ (grid / (1 + grid)))

    return _in_users_units(fit, X, y)


def factor_regression(
    key: PRNGKeyArray,
    X: Float[Array, "rows columns"],
    y: Float[Array, " rows"],
    unlabelled: Float[Array, "more columns"],
    *,
    n_factors: int | str = "90%",
) -> Linear:
    """y depends on x only through the factors: it is one more column of the factor model.

    The Gibbs sampler draws the missing responses of the unlabelled rows along with the rest.
    """
    counts, width = settings.factor_counts(n_factors, len(X) + len(unlabelled), X.shape[1])
    if counts is not None and len(counts) > 1:
        raise SettingsError(f"Factor regression takes one number of factors or '90%', not {n_factors!r}.")
    settings.check_gibbs_size(X.shape[1], width)
    return _factor_regression(key, X, y, unlabelled, width, by_rule=counts is None)


@compiled("width", "by_rule")
def _factor_regression(
    key: PRNGKeyArray, X: Array, y: Array, unlabelled: Array, width: int, by_rule: bool
) -> Linear:
    rows = len(X) + len(unlabelled)

    def fit(X: Array, y: Array, used: Array) -> Array:
        count = Principal.of(X).count_by_variance_rule() if by_rule else jnp.array(width)
        active, used = jnp.arange(width) < count, jnp.append(used, True)
        response = jnp.pad(y, (0, len(unlabelled)))
        joint = jnp.column_stack([X, response])
        mode = find_mode(Principal.of(joint), used, count, width)

        def step(key: PRNGKeyArray, current: tuple[gibbs.State, Array]) -> tuple[gibbs.State, Array]:
            sweep_key, noise_key = jax.random.split(key)
            state = gibbs.sweep(
                sweep_key, current[0], joint.at[:, -1].set(current[1]), used, active, gibbs.Prior()
            )
            whitened = state.factors @ state.loadings[-1] + jax.random.normal(noise_key, (rows,))
            return state, jnp.where(jnp.arange(rows) < len(y), response, whitened / state.whitening[-1])

        def coefficients(current: tuple[gibbs.State, Array]) -> Array:
            loadings, whitening, _ = current[0]
            return factor_weights(loadings[:-1], whitening[:-1]) @ loadings[-1] / whitening[-1]

        return gibbs.run_chain(key, step, (gibbs.start_at(mode, rows), response), coefficients).mean(axis=0)

    return _in_users_units(fit, jnp.vstack([X, unlabelled]), y)
