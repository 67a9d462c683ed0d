"""The methods of a study: their labels, and what each label means for a design."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from rrjax.core.method import Estimates, Method
from rrjax.errors import SettingsError
from rrjax.matched.methods import registry as matched_methods
from rrjax.matched.methods.base import MatchedMethod
from rrjax.study.engine.identity import is_built_in, signature

Methods = Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class UserMethod:
    """Any function or object as a method. It compiles once for its settings, whatever its own hash does."""

    method: Any = field(compare=False)
    signature: str

    @property
    def name(self) -> str:
        return name_of(self.method)

    def __call__(self, key: PRNGKeyArray, data: Any) -> Estimates:
        fitted = self.method(key, data)
        if not (isinstance(fitted, Estimates) and isinstance(fitted.values, Mapping)):
            raise SettingsError(
                f"The method {self.name!r} returned a {type(fitted).__name__}. It must return "
                'rrjax.Estimates(status, {"estimate": ..., ...}).'
            )
        return fitted._replace(values={name: jnp.asarray(value) for name, value in fitted.values.items()})

    def retry(self) -> Method | None:
        stronger = self.method.retry() if hasattr(self.method, "retry") else None
        return None if stronger is None else as_method(stronger)

    def __getattr__(self, name: str) -> Any:
        if name in ("workspace", "sequential"):
            return getattr(self.method, name)
        raise AttributeError(name)


def as_method(method: Any) -> Method:
    return method if is_built_in(method) else UserMethod(method, signature(method))


def name_of(method: Any) -> str:
    return str(getattr(method, "name", None) or getattr(method, "__name__", type(method).__name__))


def resolve(design: Any, method: Any) -> Any:
    """The object that `method`, a name or an object, stands for on this design."""
    if isinstance(method, type) or not (isinstance(method, str) or callable(method)):
        raise SettingsError(
            f"{method!r} is not a method. Give a name, a settings object such as BayesRidge(), or a function "
            "of a key and a data set."
        )
    if hasattr(design, "method"):
        return design.method(method)
    return matched_methods.resolve(method) if isinstance(method, str) else method


def check_suits(method: Any, data: Any, design_name: str) -> None:
    """Refuse a matched method that cannot fit data of these shapes."""
    if isinstance(method, MatchedMethod):
        method.check(data)


def labelled(design: Any, methods: Methods) -> dict[str, Any]:
    """Each method under its label: the user's, or else its name, with its settings if the name is shared."""
    if isinstance(methods, Mapping):
        chosen = {str(label): method for label, method in methods.items()}
    else:
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        resolved = [resolve(design, method) for method in listed]
        uses = Counter(map(name_of, resolved))
        labels = [name_of(method) + _changes(method) * (uses[name_of(method)] > 1) for method in resolved]
        if repeated := [label for label, count in Counter(labels).items() if count > 1]:
            raise SettingsError(
                f"Two methods are both called {repeated[0]!r}. Give each once, or label them: "
                'methods={"first": ..., "second": ...}.'
            )
        chosen = dict(zip(labels, listed, strict=True))
    if not chosen:
        raise SettingsError('A study needs at least one method, as in methods=["full", "ridge"].')
    return chosen


def _changes(method: Any) -> str:
    fields = dataclasses.fields(method) if dataclasses.is_dataclass(method) else ()
    settings = [(each.name, getattr(method, each.name), each.default) for each in fields if each.init]
    changed = [
        f"{name}={value}"
        for name, value, default in settings
        if default is dataclasses.MISSING or signature(value) != signature(default)
    ]
    return f"({', '.join(changed)})" if changed else ""
