"""The joint model as a method of one data set, for `run_batch` and `simulate`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from rrjax.core.method import Estimates, Method
from rrjax.core.status import Status
from rrjax.factor.joint.chains import Chains
from rrjax.factor.joint.model import contrast_rows, unique_share
from rrjax.factor.joint.sampler import sample
from rrjax.factor.joint.settings import JointSettings
from rrjax.factor.replicates import find_samples
from rrjax.factor.scaling import find_scaling, standardise

Data = tuple[Array, Array, Array]  # X, y and the unlabelled rows


@dataclass(frozen=True)
class BayesianPartialFactorMethod(JointSettings, Method):
    """`BayesianPartialFactor` in pure JAX, for many data sets of one shape.

    A fit that falls short is run again with the moves that spectra need, such as jumps between orientations.
    Rows must be independent: a data set with several scans of one sample gets `Status.NOT_IDENTIFIED`.

    Attributes:
        n_factors: As in `BayesianPartialFactor`, like the other settings.
        sparse_loadings: Whether a loading may be exactly zero.
        sparse_factor_effects: Whether a factor's effect on y may be exactly zero.
        sparse_direct_effects: Whether direct effects may be exactly zero.
        slab_variance: The scale of the prior variance of the direct effects, over the noise variance.
        ess: The effective sample size that every quantity must reach.
        rhat: The largest R-hat that any may have.
        max_sweeps: The most sweeps of each chain, in each attempt.
        max_direct_effects: The most predictors with an effect of their own. By default the data decide.
        jumps: Whether to use the moves of the second attempt from the start.

    Raises:
        SettingsError: If a setting is out of range.
    """

    jumps: bool = field(default=False, repr=False)
    name: ClassVar[str] = "bayesian_partial_factor"
    title: ClassVar[str] = "Bayesian partial factor"
    sequential: ClassVar[bool] = True

    def retry(self) -> BayesianPartialFactorMethod | None:
        """The same method with the moves for spectra, if it has not had them."""
        return None if self.jumps else replace(self, jumps=True)

    def __call__(self, key: PRNGKeyArray, data: Data) -> Estimates:
        """Fit one data set.

        Args:
            key: Seeds the chains.
            data: X, y, and the unlabelled rows, of which there may be none.

        Returns:
            A status, and the draws of the `coefficients`. The values are `estimate`, `se` and `intercept` in
            the data's units; `p_pure_factor`, `p_dense`, `direct_inclusion`, `loading_inclusion`,
            `via_factor_inclusion`, `factor_inclusion` and `n_factors_used`; and the worst `ess` and `rhat`.

        Raises:
            DataError: If the data are too large.
            SettingsError: If `n_factors` is above their rank.
        """
        x, y, unlabelled = data
        k = self.factors_for(len(x), len(unlabelled), x.shape[1])
        scaling, (response, _, y_scale) = find_scaling(jnp.vstack([x, unlabelled]), y), standardise(y)
        rows = contrast_rows(scaling.apply(x), response, scaling.apply(unlabelled), k)
        prior = self.prior_for(rows, scaling.reliability, unique_share(rows, k))
        chains = Chains(replace(rows, collinear=self.jumps), prior)
        posterior = sample(key, chains, self, k, self.jumps and self.can_jump(k), self.max_sweeps)
        draws = posterior.kept.draws

        coef = draws["coef"] * (scaling.used * y_scale / scaling.scale)
        means = {name: values.mean((0, 1), dtype=float) for name, values in draws.items()}
        values = {
            "estimate": coef.mean((0, 1)),
            "se": coef.std((0, 1)),
            "intercept": y.mean() - x.mean(0) @ coef.mean((0, 1)),
            "p_pure_factor": means["pure_factor"],
            "p_dense": means["dense"],
            "direct_inclusion": means["direct"] * scaling.used,
            "loading_inclusion": means["loads"] * scaling.used,
            "via_factor_inclusion": means["loads_on_used"] * scaling.used,
            "factor_inclusion": means["factor_used"],
            "n_factors_used": means["n_factors_used"],
            "ess": posterior.diagnostics.ess.min(),
            "rhat": posterior.diagnostics.rhat.max(),
        }
        repeats = (find_samples(x, y) != jnp.arange(len(x))).any()
        status = jnp.select(
            [
                (y_scale == 0) | repeats | ~scaling.used.any(),
                ~jnp.isfinite(coef).all(),
                posterior.shortfall > 1,
            ],
            [Status.NOT_IDENTIFIED, Status.NUMERICAL_FAILURE, Status.NOT_CONVERGED],
            Status.OK,
        )
        return Estimates(status, values, {"coefficients": coef})
