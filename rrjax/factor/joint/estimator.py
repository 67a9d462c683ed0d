"""The full Bayesian partial factor model, as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from rrjax.core.checks import choice, flag
from rrjax.errors import SettingsError, StoreError
from rrjax.factor.estimator import LinearEstimator, RandomState, key_from, tails
from rrjax.factor.inputs import check_new_rows, check_training, column_names
from rrjax.factor.joint import saving
from rrjax.factor.joint.prediction import Predictive
from rrjax.factor.joint.reporting import as_datatree, diagnostics_table, summary_table
from rrjax.factor.joint.results import Means, Results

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
        max_direct_effects: The most predictors with an effect of their own. By default, as many as the
            residuals can tell apart: dozens for independent residuals, and 1 to 3 for smooth spectra.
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
        max_direct_effects_: The limit that was used.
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
        max_direct_effects: int | None = None,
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
        self.max_direct_effects = max_direct_effects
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
        from rrjax.factor.joint.fitting import Problem  # these import JAX, which a loaded model does without
        from rrjax.factor.joint.settings import JointSettings

        self._fitted = False
        settings = JointSettings(**{field.name: getattr(self, field.name) for field in fields(JointSettings)})
        key, data = key_from(self.random_state), check_training(self, X, y, unlabelled)
        problem = Problem.of(data, column_names(self), settings)
        found = problem.sample(key, settings, self.progress)
        self._fitted_with: tuple[Problem, JointSettings] | None = problem, settings
        return self._adopt(problem.summarise(data, settings, found), found.draws)

    def _adopt(self, results: Results, draws: Mapping[str, np.ndarray] | None) -> Self:
        units = results.units
        means = Means(*map(units.restore, Means._fields, results.means))
        self._results, self._draws, self._fitted = results, draws, True
        self.coef_, self.intercept_ = means.coef, units.y_mean - units.x_mean @ means.coef
        self.p_pure_factor_, self.p_dense_ = float(means.pure_factor), float(means.dense)
        self.direct_inclusion_, self.loading_inclusion_ = means.direct, means.loads
        self.via_factor_inclusion_, self.factor_inclusion_ = means.loads_on_used, means.factor_used
        self.n_factors_, self.n_factors_used_ = len(means.factor_used), means.n_factors_used
        self.n_sweeps_, self.max_direct_effects_ = int(results.sweeps), int(results.max_direct_effects)
        names = column_names(self)[units.used]
        self.diagnostics_ = diagnostics_table(results.ess, results.rhat, names, self.n_factors_)
        return self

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
        rows, results = check_new_rows(self, X), self._results
        error = results.units.restore("residual_sd", results.means.residual_sd)
        prediction = self._predict(rows, results.units.x_mean, results.units.x_scale, error)
        return (prediction, Predictive(results, self._draws, rows).sd()) if return_std else prediction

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
        rows, (lower, upper) = check_new_rows(self, X), tails(level)
        predictive = Predictive(self._results, self._draws, rows)
        return predictive.quantile(lower), predictive.quantile(upper)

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
        return summary_table(self._results, self.diagnostics_, column_names(self), tails(level))

    def factors_used(self) -> pd.DataFrame:
        """The posterior of the number of factors that y uses, split by whether there are direct effects too.

        Returns:
            A row for each number: its `probability`, which is `pure` plus `with_direct`. `pure` is the
            posterior of the dimension of the subspace of X that is enough to predict y.
        """
        check_is_fitted(self)
        pure, used = self._results.means.dimension, self.n_factors_used_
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
            StoreError: If the model was loaded from a file.
        """
        check_is_fitted(self)
        if self._fitted_with is None:
            raise StoreError("This needs the training rows, which a file does not hold. Fit the model again.")
        (problem, fitted), table = self._fitted_with, {}
        if not fitted.sparse_direct_effects:
            raise SettingsError("With sparse_direct_effects=False, Lambda is never zero. Fit with it True.")
        for settings in [replace(fitted, slab_variance=value) for value in np.ravel(variances).tolist()]:
            draws = self._kept_draws()
            if settings != fitted:
                draws = problem.sample(key_from(self.random_state), settings, self.progress).draws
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
            StoreError: If the model was loaded from a file that was saved without `with_data`.
        """
        draws = self._kept_draws()
        return self._results.units.restore(name, draws[choice("name", name, Means._fields)])

    def _kept_draws(self) -> Mapping[str, np.ndarray]:
        check_is_fitted(self)
        if self._draws is None:
            raise StoreError("The draws were left out of this model's file. Save it with with_data=True.")
        return self._draws

    def to_datatree(self) -> DataTree:
        """Export every draw.

        Returns:
            The posterior in the layout that ArviZ reads. Events are 0 or 1.

        Raises:
            StoreError: As `draws` does.
        """
        draws = {name: self.draws(name) for name in Means._fields}
        return as_datatree(draws, column_names(self), self.n_factors_)

    def save(self, path: str | PathLike[str], *, with_data: bool = False) -> None:
        """Write the model to one file, which holds no code. Later releases read it.

        Args:
            path: The file. One that exists is replaced in a single step.
            with_data: Keep the draws too, from which the training rows can be recognised. Without them, a
                loaded model's intervals for new responses are a normal approximation.

        Raises:
            StoreError: If the file cannot be written, or draws are asked for and the model has none.
        """
        check_is_fitted(self)
        draws = self._kept_draws() if flag("with_data", with_data) else None
        names = list(self.feature_names_in_) if "feature_names_in_" in vars(self) else None
        saving.write(path, saving.Saved(self.get_params(), names, self._results, draws))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a model that `save` wrote. Neither this nor predicting imports JAX.

        Args:
            path: The file.

        Returns:
            The fitted estimator.

        Raises:
            StoreError: If the file is missing, damaged, or from a later release.
        """
        parameters, names, results, draws = saving.read(path)
        model = cls().set_params(**parameters)
        model.n_features_in_, model._fitted_with = len(results.units.used), None
        if names is not None:
            model.feature_names_in_ = np.array(names, dtype=object)
        return model._adopt(results, draws)
