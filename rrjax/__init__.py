"""Regression with many correlated predictors, on JAX."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that importing rrjax does not wait for JAX, pandas or scikit-learn.
_HOMES = {
    "errors": ["RrjaxError", "RrjaxWarning"],
    "status": ["Status"],
    "batching": ["Estimates", "Method"],
    "matched.data": ["MatchedData"],
    "matched.fitting": ["fit", "fit_many"],
    "matched.comparison": ["compare"],
    "matched.bayes": ["BayesLasso", "BayesRidge", "TwoStageLasso"],
    "study.runner": ["simulate"],
    "study.threshold": ["ThresholdDesign"],
    "factor.ridge": ["PartialFactorRidge"],
    "factor.regressor": ["PartialFactorRegressor"],
    "factor.bayesian": ["BayesianPartialFactor"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
_PACKAGES = ["datasets", "errors", "plots", "reference"]
__all__ = sorted([*_MODULES, *_PACKAGES])


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"rrjax.{name}")
    if name in _MODULES:
        return getattr(import_module(f"rrjax.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'rrjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
