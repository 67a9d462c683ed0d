"""The full Bayesian partial factor model, as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from rrjax import __version__
from rrjax.errors import DataError, EstimationError, SettingsError
from rrjax.factor.inputs import check_new_rows, check_training, column_names, key_from, without_wild_values
from rrjax.factor.joint.chains import Posterior, sample
from rrjax.factor.joint.model import contrast_rows
from rrjax.factor.joint.prediction import predictive_quantile, predictive_sd
from rrjax.factor.joint.reporting import (
    BY_COLUMN,
    axis_of,
    convergence_error,
    diagnostics_table,
    progress_bar,
)
from rrjax.factor.joint.settings import JointSettings
from rrjax.factor.scaling import find_scaling

if TYPE_CHECKING:
    from xarray import DataTree


class BayesianPartialFactor(RegressorMixin, BaseEstimator):
    """The joint model of X and y: does y depend on X only through its factors, and through how many?

    x = B f + residuals, and y depends on the factors f and, directly, on the residuals. Four chains run from
    dispersed starts until every reported quantity meets `ess` and `rhat`; if they cannot, `fit` raises
    `ConvergenceError`. Nothing reported depends on the order or the signs of the factors.

    Args:
        n_factors: the most factors that X may have; spare ones switch off. By default 3, if the rank allows.
        sparse_loadings: whether a loading may be exactly zero.
        sparse_factor_effects: whether a factor's effect on y may be exactly zero.
        sparse_direct_effects: whether direct effects may be exactly zero. If not, every predictor has one.
        slab_variance: the scale of the prior variance of the direct effects, over the noise variance.
        ess: the effective sample size that every quantity must reach.
        rhat: the largest R-hat that any may have.
        max_sweeps: the most sweeps of each chain.
        progress: whether to show a progress bar. By default a terminal or notebook gets one.
        random_state: seeds the chains.

    Attributes:
        coef_, intercept_: the posterior mean of the regression of y on X, in their own units.
        p_pure_factor_: the probability that there is no direct effect, Pr(Lambda = 0 | data).
        p_dense_: the probability of small direct effects shared out over all predictors.
        direct_inclusion_: for each column, the probability of a direct effect of its own, beyond those.
        loading_inclusion_: for each column, the probability that it loads on any factor.
        via_factor_inclusion_: for each column, the probability that it loads on a factor that y uses.
        factor_inclusion_: the probability that y uses the strongest factor, the second strongest, and so on.
        n_factors_used_: the probability that y uses 0, 1, ... `n_factors_` factors.
        diagnostics_: a table of `ess` and `rhat` for every quantity.
        n_sweeps_: the sweeps that each chain ran.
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
        random_state: Any = 0,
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

    def fit(self, X: Any, y: Any, *, unlabelled: Any = None) -> BayesianPartialFactor:
        """Sample the posterior. `unlabelled` holds rows with no response, which help to learn the factors."""
        self.__dict__.pop(
            "_draws", None
        )  # if this fit fails, the last one must not answer to the new columns
        self._settings = JointSettings(**{name: getattr(self, name) for name in JointSettings.__match_args__})
        data = check_training(self, X, y, unlabelled)
        response = find_scaling(data.y[:, None])
        if response.constant[0]:
            raise DataError(f"The response {data.responses[0]!r} is constant. Give one that varies.")
        scaling = self._scaling = data.scaling
        self.n_factors_ = self._settings.factors_for(
            len(data.X), len(data.unlabelled), int(scaling.used.sum())
        )
        self._x_mean, self._y_mean, self._y_scale = data.X.mean(0), response.mean[0], response.scale[0]
        x, extra = (scaling.apply(rows)[:, scaling.used] for rows in (data.X, data.unlabelled))
        with jax.enable_x64(True):
            rows = contrast_rows(x, (data.y - self._y_mean) / self._y_scale, extra, self.n_factors_)
        self._rows = jax.tree.map(np.asarray, rows)

        posterior = self._sample(self._settings)
        means = {
            name: self._widen(name, draws.mean((0, 1), dtype=float))
            for name, draws in posterior.draws.items()
        }
        self.coef_ = means["coef"] * self._y_scale / scaling.scale
        self.intercept_ = self._y_mean - self._x_mean @ self.coef_
        self.p_pure_factor_, self.p_dense_ = float(means["pure_factor"]), float(means["dense"])
        self.direct_inclusion_, self.loading_inclusion_ = means["direct"], means["loads"]
        self.via_factor_inclusion_, self.factor_inclusion_ = means["loads_on_used"], means["factor_used"]
        self.n_factors_used_ = means["n_factors_used"]
        self.diagnostics_ = diagnostics_table(posterior, self._used_names(), self.n_factors_)
        self.n_sweeps_, self._draws = posterior.sweeps, posterior.draws
        return self

    def _sample(self, settings: JointSettings) -> Posterior:
        prior = settings.prior.doubting(self._scaling.reliability[self._scaling.used], self._rows.count)
        with jax.enable_x64(True), progress_bar(self.progress) as report:
            key = key_from(self.random_state)
            posterior = sample(
                key, self._rows, self.n_factors_, prior, settings.target, settings.max_sweeps, report
            )
        if not np.isfinite(posterior.draws["coef"]).all():
            raise EstimationError("A draw was not finite. Use fewer factors, or a slab_variance nearer 1.")
        if posterior.shortfall > 1:
            raise convergence_error(posterior, settings, self._used_names(), self.n_factors_)
        return posterior

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_draws")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """`X @ coef_ + intercept_`; with `return_std`, also the predictive standard deviation."""
        rows, error = check_new_rows(self, X), self._y_scale * self._draws["residual_sd"].mean(dtype=float)
        prediction = (
            without_wild_values(self, rows, self._x_mean, self._scaling.scale, error) @ self.coef_
            + self.intercept_
        )
        return (prediction, self._y_scale * predictive_sd(*self._mixture(rows))) if return_std else prediction

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds each new response with probability `level`."""
        tails, mixture = _tails(level), self._mixture(check_new_rows(self, X))
        lower, upper = (self._y_mean + self._y_scale * predictive_quantile(*mixture, tail) for tail in tails)
        return lower, upper

    def _mixture(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Standardised rows and draws. The noise includes the uncertainty of the mean of y."""
        centred = ((rows - self._x_mean) / self._scaling.scale)[:, self._scaling.used]
        noise = self._draws["residual_sd"].ravel() * np.sqrt(1 + 1 / (self._rows.n_labelled + 1))
        return centred, self._draws["coef"].reshape(len(noise), -1), noise

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """By column: the coefficient, its interval, three inclusion probabilities, and diagnostics."""
        check_is_fitted(self)
        draws, unit = self._draws["coef"], self._y_scale / self._scaling.scale
        lower, upper = np.quantile(draws, _tails(level), axis=(0, 1))
        table = {"estimate": self.coef_}
        for name, value in {"se": draws.std((0, 1), dtype=float), "lower": lower, "upper": upper}.items():
            table[name] = self._widen("coef", value) * unit
        table |= {
            "p_direct": self.direct_inclusion_,
            "p_loading": self.loading_inclusion_,
            "p_via_factor": self.via_factor_inclusion_,
        }
        found = np.stack([self.diagnostics_.loc[name].to_numpy() for name in BY_COLUMN])
        table["ess"] = self._widen("coef", found[..., 0].min(0), np.nan)
        table["rhat"] = self._widen("coef", found[..., 1].max(0), np.nan)
        return pd.DataFrame(table, pd.Index(column_names(self), name="predictor"))

    def factors_used(self) -> pd.DataFrame:
        """The posterior of the number of factors that y uses, split by whether there are direct effects too.

        `pure` is the posterior of the dimension of the subspace of X that is enough to predict y.
        """
        check_is_fitted(self)
        pure = self._draws["dimension"].mean((0, 1))
        table = {
            "probability": self.n_factors_used_,
            "pure": pure,
            "with_direct": self.n_factors_used_ - pure,
        }
        return pd.DataFrame(table).rename_axis("factors used")

    def slab_sensitivity(self, variances: Sequence[float] = (0.01, 0.1, 1, 10, 100)) -> pd.DataFrame:
        """Pr(Lambda = 0 | data) under other values of `slab_variance`, each from a fit of its own."""
        check_is_fitted(self)
        if not self._settings.sparse_direct_effects:
            raise SettingsError("With sparse_direct_effects=False, Lambda is never zero. Fit with it True.")
        table = {}
        for settings in [
            replace(self._settings, slab_variance=value) for value in np.ravel(variances).tolist()
        ]:
            draws = self._draws if settings == self._settings else self._sample(settings).draws
            table[float(settings.slab_variance)] = [draws[name].mean() for name in ("pure_factor", "dense")]
        frame = pd.DataFrame.from_dict(table, "index", columns=["p_pure_factor", "p_dense"])
        return frame.rename_axis("slab_variance")

    def draws(self, name: str = "coef") -> np.ndarray:
        """Draws (chain, draw, ...) of a quantity that `diagnostics_` lists, in the units of X and y."""
        check_is_fitted(self)
        if name not in self._draws:
            raise SettingsError(f"There are no draws of {name!r}. Choose from {', '.join(self._draws)}.")
        draws = self._widen(name, self._draws[name])
        if name == "coef":
            return draws * (self._y_scale / self._scaling.scale)
        return draws.astype(float) * self._y_scale if name == "residual_sd" else draws.copy()

    def to_datatree(self) -> DataTree:
        """The posterior in the layout that ArviZ reads. Events are 0 or 1."""
        import xarray

        check_is_fitted(self)
        chains, length = self._draws["residual_sd"].shape
        variables = {}
        for name in self._draws:
            draws, axis = self.draws(name), axis_of(name, column_names(self), self.n_factors_)
            axes = [("chain", np.arange(chains)), ("draw", np.arange(length)), *([axis] if axis else [])]
            variables[name] = xarray.DataArray(draws.astype("int8") if draws.dtype == bool else draws, axes)
        about = {"inference_library": "rrjax", "inference_library_version": __version__}
        return xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables, attrs=about)})

    def _used_names(self) -> list[str]:
        return [name for name, used in zip(column_names(self), self._scaling.used, strict=True) if used]

    def _widen(self, name: str, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Put back the columns that took no part."""
        if name not in BY_COLUMN:
            return values
        wide = np.full((*values.shape[:-1], self.n_features_in_), fill, values.dtype)
        wide[..., self._scaling.used] = values
        return wide


def _tails(level: float) -> tuple[float, float]:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise SettingsError(f"level={level!r} must lie between 0 and 1. For a 90% interval use 0.9.")
    return (1 - level) / 2, (1 + level) / 2
