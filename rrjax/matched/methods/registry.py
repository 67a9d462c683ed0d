"""The methods for matched data, by name."""

from __future__ import annotations

import dataclasses
from importlib import import_module
from numbers import Real
from typing import Any

from rrjax.core.method import Method
from rrjax.errors import SettingsError

# Each is imported when it is asked for, so that a fit loads only what it uses.
_HOMES = {
    "full": ("mle", "FullMLE"),
    "reduced": ("mle", "ReducedMLE"),
    "eb1": ("empirical_bayes", "EB1"),
    "eb2": ("empirical_bayes", "EB2"),
    "two_stage": ("bayes", "TwoStageLasso"),
    "lasso": ("bayes", "BayesLasso"),
    "ridge": ("bayes", "BayesRidge"),
    "firth": ("firth", "Firth"),
    "partial_factor": ("partial_factor", "PartialFactorPrior"),
}
NAMES = tuple(_HOMES)
PAPER_METHODS = NAMES[:7]


def settings_class(name: str) -> Any:
    if name not in _HOMES:
        raise SettingsError(f"There is no method {name!r}. Choose from {', '.join(NAMES)}.")
    module, class_name = _HOMES[name]
    return getattr(import_module(f"rrjax.matched.methods.{module}"), class_name)


def settings_of(method: Any) -> list[str]:
    """The names of the options that a method takes."""
    return [field.name for field in dataclasses.fields(method)] if dataclasses.is_dataclass(method) else []


def resolve(method: str | Method, **options: Any) -> Method:
    """The settings object that a name is short for, with `options` applied. An object stands for itself."""
    found: Any = settings_class(method)() if isinstance(method, str) else method
    if isinstance(found, type):
        raise SettingsError(f"Pass a settings object, {found.__name__}(), rather than its class.")
    if not (callable(found) and hasattr(found, "name")):
        raise SettingsError(
            f"{found!r} is not a method. Choose from {', '.join(NAMES)}, or pass a settings object."
        )
    if unknown := [name for name in options if name not in settings_of(found)]:
        raise SettingsError(
            f"Method {found.name!r} has no option {unknown[0]!r}. Its options are: "
            f"{', '.join(settings_of(found))}."
        )
    return dataclasses.replace(found, **options) if options else found


def check_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise SettingsError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
