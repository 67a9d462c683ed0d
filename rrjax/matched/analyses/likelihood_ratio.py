"""Do the themes account for the exposures' effects? The reduced model against the full one."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from rrjax.core.compiling import compiled
from rrjax.core.text import counted
from rrjax.errors import SettingsError
from rrjax.matched.analyses.fitting import check_is_data, fit
from rrjax.matched.data.matched_data import MatchedData
from rrjax.matched.likelihood.conditional import Groups, MatchedArrays, information, reparametrise

MAX_DIRECTIONS = 64  # with more terms, Bartlett's factor is averaged over this many fixed random directions


class LikelihoodRatioTest(NamedTuple):
    """The test of `reduced` against `full`.

    Attributes:
        statistic: Twice the gain in log likelihood.
        df: The degrees of freedom: the exposures less the themes.
        p_value: The chi-squared tail probability of `statistic / correction`.
        correction: Bartlett's factor, by which the statistic runs high with few cases for each term.
        uncorrected_p_value: The tail probability of `statistic` itself, which R's `anova` gives.
    """

    statistic: float
    df: int
    p_value: float
    correction: float
    uncorrected_p_value: float

    def __str__(self) -> str:
        return (
            f"Likelihood-ratio test of the themes against the full model: {self.statistic:.2f} on "
            f"{counted(self.df, 'degree')} of freedom, p = {self.p_value:.2g} after Bartlett's correction "
            f"by {self.correction:.2f} ({self.uncorrected_p_value:.2g} without it)."
        )


def likelihood_ratio_test(data: MatchedData) -> LikelihoodRatioTest:
    """Test whether every exposure's effect is what its themes imply. A small p-value says it is not.

    Args:
        data: A study with themes.

    Returns:
        The statistic and its p-value, corrected for the size of the sample.

    Raises:
        SettingsError: If there are no themes, as many as exposures, or clusters or sampling weights.
        EstimationError: If either model has no estimate.
    """
    from scipy.special import chdtrc

    check_is_data(data)
    if data.arrays.cluster is not None:
        raise SettingsError(
            "A likelihood-ratio test cannot honour clusters or sampling weights. Test single contrasts of a "
            "'full' fit instead."
        )
    reduced, full = fit(data, "reduced"), fit(data, "full")
    df = len(data.exposures) - len(data.themes.names)
    if df == 0:
        raise SettingsError("There are as many themes as exposures, so the two models are the same.")
    statistic = max(2 * (full.log_likelihood - reduced.log_likelihood), 0.0)
    with jax.enable_x64(True):
        excess = float(_excess_of_mean(data.arrays, reduced.values["estimate"]))
    correction = 1 + max(excess, 0) / df
    corrected, uncorrected = chdtrc(df, [statistic / correction, statistic]).tolist()
    return LikelihoodRatioTest(statistic, df, corrected, correction, uncorrected)


@compiled()
def _excess_of_mean(data: MatchedArrays, truth: Float[Array, " terms"]) -> Array:
    """How far the statistic's mean exceeds its degrees of freedom, if the reduced model holds at `truth`."""
    return _excess(data.groups, jnp.eye(data.n_terms), truth) - _excess(data.groups, data.reduction(), truth)


def _excess(groups: Groups, model: Float[Array, "terms free"], truth: Array) -> Array:
    """Lawley's term of order 1/n in the mean of one model's statistic against the truth.

    In coordinates with unit information it is a sum, over the axes, of the information's first two
    derivatives, which are the score's third and fourth cumulants.
    """
    size = model.shape[1]
    factor = jnp.linalg.cholesky(model.T @ information(groups, truth) @ model)
    standard = reparametrise(groups, solve_triangular(factor, model.T, lower=True).T, truth)

    def along(direction: Array) -> Array:
        def slope(at: Array) -> Array:
            return jax.jvp(lambda point: information(standard, point), (at,), (direction,))[1]

        third, fourth = jax.jvp(slope, (jnp.zeros(size),), (direction,))
        return (3 * jnp.trace(third) ** 2 + 2 * jnp.sum(third**2) - 3 * jnp.trace(fourth)) / 12

    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(size, min(size, MAX_DIRECTIONS))))[0]
    return size * jax.lax.map(along, directions.T).mean()
