"""Methods for studies of prediction. Each returns coefficients as `estimate`, and an `intercept`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rrjax.core.method import Estimates, Method, MethodLike
from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.factor import comparators
from rrjax.factor.ridge.module import PartialFactorRidge


class RegressionData(NamedTuple):
    X: Float[Array, "rows columns"]
    y: Float[Array, " rows"]
    unlabelled: Float[Array, "more columns"]


def _estimates(fit: comparators.Linear | PartialFactorRidge) -> Estimates:
    status = jnp.where(jnp.isfinite(fit.coef).all(), Status.OK, Status.NUMERICAL_FAILURE)
    return Estimates(status, {"estimate": fit.coef, "intercept": fit.intercept})


@dataclass(frozen=True)
class PartialFactorMethod(Method):
    """`PartialFactorRidge.fit` as a method for `FactorRegressionDesign`. It uses the unlabelled rows too.

    Args:
        n_factors: The number of factors, several to average over, "average" or "90%".
        penalties: How to tune the two penalties, "cv" or "evidence"; or their values.
        estimate: The factor model's "mode", or an average over "gibbs" draws.
        adaptive: As in `PartialFactorRidge.fit`.
        name: Its label in results.
    """

    n_factors: int | Sequence[int] | Literal["average", "90%"] = "average"
    penalties: Literal["cv", "evidence"] | tuple[float, float] = "cv"
    estimate: Literal["mode", "gibbs"] = "mode"
    adaptive: bool | None = None
    name: str = "partial_factor"  # type: ignore[misc]
    sequential: ClassVar[bool] = True

    def __call__(self, key: PRNGKeyArray, data: RegressionData) -> Estimates:
        fit = PartialFactorRidge.fit(
            data.X,
            data.y,
            key=key,
            n_factors=self.n_factors,
            penalties=self.penalties,
            estimate=self.estimate,
            adaptive=self.adaptive,
            unlabelled=data.unlabelled,
        )
        return _estimates(fit)


@dataclass(frozen=True)
class ConjugateRidgeMethod(Method):
    """Ridge regression with an unknown penalty: the paper's NIG."""

    name: ClassVar[str] = "nig"

    def __call__(self, key: PRNGKeyArray, data: RegressionData) -> Estimates:
        return _estimates(comparators.conjugate_ridge(data.X, data.y))


@dataclass(frozen=True)
class GPriorMethod(Method):
    """Regression under the g-prior. With `g=None` it averages over g."""

    g: float | None = None
    name: ClassVar[str] = "g_prior"

    def __call__(self, key: PRNGKeyArray, data: RegressionData) -> Estimates:
        return _estimates(comparators.g_prior(data.X, data.y, self.g))


@dataclass(frozen=True)
class FactorRegressionMethod(Method):
    """Bayesian factor regression: the paper's BFR."""

    n_factors: int | Literal["90%"] = "90%"
    name: ClassVar[str] = "bfr"
    sequential: ClassVar[bool] = True

    def __call__(self, key: PRNGKeyArray, data: RegressionData) -> Estimates:
        return _estimates(comparators.factor_regression(key, *data, n_factors=self.n_factors))


METHODS = {
    "pfr": PartialFactorMethod(n_factors="90%", estimate="gibbs", name="pfr"),
    "nig": ConjugateRidgeMethod(),
    "bfr": FactorRegressionMethod(),
    "g_prior": GPriorMethod(),
    "partial_factor": PartialFactorMethod(),
}


def look_up(method: str | MethodLike, known: Mapping[str, Method]) -> MethodLike:
    """The method that a name stands for. An object is returned as it is."""
    if not isinstance(method, str):
        return method
    if method.lower() not in known:
        raise SettingsError(f"{method!r} is not a method for this design. Choose from {', '.join(known)}.")
    return known[method.lower()]
