"""The methods for matched data, by name. Importing this module loads none of them, and no JAX."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from rrjax.errors import SettingsError

if TYPE_CHECKING:
    from rrjax.core.method import MethodLike
    from rrjax.matched.methods.base import MatchedMethod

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
DEFAULT = "partial_factor"


def resolve(method: str | MethodLike, **options: object) -> MatchedMethod:
    """The method that a name, a settings object or a user's function stands for, with `options` applied.

    Raises:
        SettingsError: If there is no such method, or it has no such option.
    """
    from rrjax.matched.methods.base import MatchedMethod, OwnMethod

    if isinstance(method, str) and method in _HOMES:
        module, class_name = _HOMES[method]
        method = getattr(import_module(f"rrjax.matched.methods.{module}"), class_name)()
    if isinstance(method, type):
        raise SettingsError(f"Pass a settings object, {method.__name__}(), rather than its class.")
    if not callable(method):
        raise SettingsError(
            f"There is no method {method!r}. Choose from {', '.join(NAMES)}, or pass a settings object."
        )
    found = method if isinstance(method, MatchedMethod) else OwnMethod(method)
    if unknown := [name for name in options if name not in found.options]:
        raise SettingsError(
            f"Method {found.name!r} has no option {unknown[0]!r}. Its options: {', '.join(found.options)}."
        )
    return found.with_options(**options) if options else found


def compared_by_default(has_themes: bool) -> list[MatchedMethod]:
    """The default, then the paper's methods; without themes, those of them that need none."""
    methods = [resolve(name) for name in (DEFAULT, *PAPER_METHODS)]
    return [method for method in methods if has_themes or not method.needs_themes]
