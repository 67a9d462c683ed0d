"""The full Bayesian partial factor model, as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from rrjax.core.checks import choice
from rrjax.errors import SettingsError
from rrjax.factor.estimator import LinearEstimator, RandomState, key_from, tails
from rrjax.factor.inputs import check_new_rows, check_training, column_names
from rrjax.factor.joint.fitting import Problem
from rrjax.factor.joint.prediction import predictive_quantile, predictive_sd
from rrjax.factor.joint.reporting import BY_COLUMN, as_datatree
from rrjax.factor.joint.settings import JointSettings
from rrjax.factor.joint.summaries import Draws

if TYPE_CHECKING:
    from xarray import DataTree


class BayesianPartialFactor(LinearEstimator):
    """The joint model of X and y: does y depend on X only through its factors, and through how many?

    x = B f + residuals, and y depends on the factors f and, directly, on the residuals. Four chains run from
    dispersed starts until every reported quantity meets `ess` and `rhat`; if they cannot, `fit` raises
    `ConvergenceError`. Nothing reported depends on the order or the signs of the factors.

    Args:
        n_factors: The most factors that X may have; spare ones switch off. By default 3, if the rank allows.
        sparse_loadings: Whether a loading may be exactly zero.
        sparse_factor_effects: Whether a factor's effect on y may be exactly zero.
        sparse_direct_effects: Whether direct effects may be exactly zero. If not, every predictor has one.
        slab_variance: The scale of the prior variance of the direct effects, over the noise variance.
        ess: The effective sample size that every quantity must reach.
        rhat: The largest R-hat that any may have.
        max_sweeps: The most sweeps of each chain.
        progress: Whether to show a progress bar. By default it appears after a few seconds.
        random_state: Seeds the chains.

    Attributes:
        coef_: The posterior mean of the regression of y on X, in their own units.
        intercept_: With `coef_`, the whole predictor.
        p_pure_factor_: The probability that there is no direct effect, Pr(Lambda = 0 | data).
        p_dense_: The probability of small direct effects shared out over all predictors.
        direct_inclusion_: For each column, the probability of a direct effect of its own, beyond those.
        loading_inclusion_: For each column, the probability that it loads on any factor.
        via_factor_inclusion_: For each column, the probability that it loads on a factor that y uses.
        factor_inclusion_: The probability that y uses the strongest factor, the second strongest, and so on.
        n_factors_used_: The probability that y uses 0, 1, ... `n_factors_` factors.
        diagnostics_: A table of `ess` and `rhat` for every quantity.
        n_sweeps_: The sweeps that each chain ran.
    """

    def __init__(
        self,
        n_factors: int | None = None,
        *,
        sparse_loadings: bool = True,
        sparse_factor_effects: bool = True,
        sparse_direct_effects: bool = True,
        slab_variance: float = 1.0,
        ess: float = 1000,
        rhat: float = 1.01,
        max_sweeps: int = 200_000,
        progress: bool | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.n_factors = n_factors
        self.sparse_loadings = sparse_loadings
        self.sparse_factor_effects = sparse_factor_effects
        self.sparse_direct_effects = sparse_direct_effects
        self.slab_variance = slab_variance
        self.ess = ess
        self.rhat = rhat
        self.max_sweeps = max_sweeps
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, *, unlabelled: ArrayLike | None = None) -> Self:
        """Sample the posterior. Scans of one sample are averaged first.

        Args:
            X: The predictors, as an array or a frame.
            y: One response.
            unlabelled: Rows with no response, which help to learn the factors.

        Returns:
            The estimator itself.

        Raises:
            DataError: If a value is missing or not a number, y is constant, or the data are too large.
            SettingsError: If a setting is out of range.
            ConvergenceError: If the chains cannot reach `ess` and `rhat` within `max_sweeps`.
        """
        self._fitted = False
        settings = JointSettings(**{name: getattr(self, name) for name in JointSettings.__match_args__})
        problem = Problem.of(check_training(self, X, y, unlabelled), column_names(self), settings)
        self._draws, self.diagnostics_, self.n_sweeps_ = self._sample(problem, settings)
        self._problem, self._settings, self.n_factors_, self._fitted = problem, settings, problem.k, True
        means = {
            name: problem.restore(name, draws.mean((0, 1), dtype=float))
            for name, draws in self._draws.items()
        }
        self.coef_, self.intercept_ = means["coef"], problem.y_mean - problem.x_mean @ means["coef"]
        self.p_pure_factor_, self.p_dense_ = float(means["pure_factor"]), float(means["dense"])
        self.direct_inclusion_, self.loading_inclusion_ = means["direct"], means["loads"]
        self.via_factor_inclusion_, self.factor_inclusion_ = means["loads_on_used"], means["factor_used"]
        self.n_factors_used_ = means["n_factors_used"]
        return self

    def _sample(self, problem: Problem, settings: JointSettings) -> tuple[Draws, pd.DataFrame, int]:
        return problem.sample(key_from(self.random_state), settings, self.progress)

    def predict(self, X: ArrayLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict `X @ coef_ + intercept_`. A lone value that is wildly out of range gets a warning.

        Args:
            X: Rows with the columns that the model was fitted on.
            return_std: Whether to return the predictive standard deviations too.

        Returns:
            The predictions, or the predictions and their standard deviations.

        Raises:
            DataError: If the columns differ from the training data's, or a value is missing.
        """
        rows, problem = check_new_rows(self, X), self._problem
        prediction = self._predict(
            rows, problem.x_mean, problem.scaling.scale, self.draws("residual_sd").mean()
        )
        if not return_std:
            return prediction
        return prediction, problem.y_scale * predictive_sd(*problem.mixture(rows, self._draws))

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Central intervals of the posterior predictive distribution.

        Args:
            X: Rows with the columns that the model was fitted on.
            level: The probability that an interval holds its response.

        Returns:
            The lower ends and the upper ends.

        Raises:
            DataError: As `predict` does.
            SettingsError: If `level` is not between 0 and 1.
        """
        rows, problem = check_new_rows(self, X), self._problem
        mixture = problem.mixture(rows, self._draws)
        lower, upper = (
            problem.y_mean + problem.y_scale * predictive_quantile(*mixture, tail) for tail in tails(level)
        )
        return lower, upper

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each column of X.

        Args:
            level: The probability of the credible intervals.

        Returns:
            The coefficient's `estimate`, `se`, `lower` and `upper`; the inclusion probabilities `p_direct`,
            `p_loading` and `p_via_factor`; and the worst `ess` and `rhat` among them.

        Raises:
            SettingsError: If `level` is not between 0 and 1.
        """
        check_is_fitted(self)
        draws, problem = self._draws["coef"], self._problem
        lower, upper = np.quantile(draws, tails(level), axis=(0, 1))
        table = {"estimate": self.coef_}
        for name, value in {"se": draws.std((0, 1), dtype=float), "lower": lower, "upper": upper}.items():
            table[name] = problem.restore("coef", value)
        table |= {
            "p_direct": self.direct_inclusion_,
            "p_loading": self.loading_inclusion_,
            "p_via_factor": self.via_factor_inclusion_,
        }
        found = np.stack([self.diagnostics_.loc[name].to_numpy() for name in BY_COLUMN])
        table["ess"] = problem.widen(found[..., 0].min(0), np.nan)
        table["rhat"] = problem.widen(found[..., 1].max(0), np.nan)
        return pd.DataFrame(table, pd.Index(column_names(self), name="predictor"))

    def factors_used(self) -> pd.DataFrame:
        """The posterior of the number of factors that y uses, split by whether there are direct effects too.

        Returns:
            A row for each number: its `probability`, which is `pure` plus `with_direct`. `pure` is the
            posterior of the dimension of the subspace of X that is enough to predict y.
        """
        check_is_fitted(self)
        pure = self._draws["dimension"].mean((0, 1))
        used = self.n_factors_used_
        table = {"probability": used, "pure": pure, "with_direct": used - pure}
        return pd.DataFrame(table).rename_axis("factors used")

    def slab_sensitivity(self, variances: Sequence[float] = (0.01, 0.1, 1, 10, 100)) -> pd.DataFrame:
        """Pr(Lambda = 0 | data) under other values of `slab_variance`, each from a fit of its own.

        Args:
            variances: The values to try.

        Returns:
            `p_pure_factor` and `p_dense` for each.

        Raises:
            SettingsError: If a value is out of range, or `sparse_direct_effects` is off.
            ConvergenceError: If a fit falls short of its targets.
        """
        check_is_fitted(self)
        if not self._settings.sparse_direct_effects:
            raise SettingsError("With sparse_direct_effects=False, Lambda is never zero. Fit with it True.")
        table = {}
        for settings in [
            replace(self._settings, slab_variance=value) for value in np.ravel(variances).tolist()
        ]:
            draws = self._draws if settings == self._settings else self._sample(self._problem, settings)[0]
            table[float(settings.slab_variance)] = [draws[name].mean() for name in ("pure_factor", "dense")]
        frame = pd.DataFrame.from_dict(table, "index", columns=["p_pure_factor", "p_dense"])
        return frame.rename_axis("slab_variance")

    def draws(self, name: str = "coef") -> np.ndarray:
        """The draws of one quantity.

        Args:
            name: A quantity that `diagnostics_` lists.

        Returns:
            An array (chain, draw, ...), in the units of X and y.

        Raises:
            SettingsError: If there is no such quantity.
        """
        check_is_fitted(self)
        return self._problem.restore(name, self._draws[choice("name", name, list(self._draws))])

    def to_datatree(self) -> DataTree:
        """Export every draw.

        Returns:
            The posterior in the layout that ArviZ reads. Events are 0 or 1.
        """
        check_is_fitted(self)
        return as_datatree(
            {name: self.draws(name) for name in self._draws}, column_names(self), self.n_factors_
        )
