"""The Method interface: what the batching core and a study need from anything that fits one data set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar, NamedTuple

from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, PyTree


class Estimates(NamedTuple):
    """What a method returns for one data set.

    Attributes:
        status: `Status.OK`, or the reason why there is no estimate. Choose it with `jnp.where`.
        values: Summaries, by convention `estimate`, `se`, `lower` and `upper`, with `p_positive` from
            Bayesian methods.
        draws: Whatever is too large for a study to keep.
    """

    status: Int[ArrayLike, ""]
    values: dict[str, Array]
    draws: Mapping[str, Array] = MappingProxyType({})


class Method(ABC):
    """Fits one data set in pure JAX. Make it a frozen dataclass, whose fields are its settings.

    Only `__call__` is required. A plain function of a key and a data set serves too, as does any object that
    can be called so; it may have any of the members below.

    Attributes:
        name: Its label in results. Left empty, it is the name of the class or function.
        title: Its name in printed output. Left empty, it is the label.
        sequential: Whether a CPU should fit data sets one by one: right for fits of over a millisecond.
        left_to_draws: The `values` that are not worth computing for a caller who keeps the draws.
    """

    name: ClassVar[str] = ""
    title: ClassVar[str] = ""
    sequential: ClassVar[bool] = False
    left_to_draws: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def __call__(self, key: PRNGKeyArray, data: PyTree) -> Estimates:
        """Fit one data set. Inside `jit` nothing raises, so a failure is a status."""

    def check(self, data: PyTree) -> None:  # noqa: B027
        """Raise a `SettingsError` if the method cannot honour data of this kind and these shapes."""

    def retry(self) -> Method | None:
        """A stronger method, with the same `values`, for the fits that end `NOT_CONVERGED`."""
        return None


MethodLike = Method | Callable[[PRNGKeyArray, PyTree], Estimates]


@dataclass(frozen=True)
class PlainMethod(Method):
    """A user's function or object, with `Method`'s defaults for the members that it lacks."""

    given: Callable[[PRNGKeyArray, PyTree], Estimates]

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", name_of(self.given))
        for member in ("title", "sequential", "left_to_draws", "check", "retry"):
            object.__setattr__(self, member, getattr(self.given, member, getattr(self, member)))

    def __call__(self, key: PRNGKeyArray, data: PyTree) -> Estimates:
        return self.given(key, data)


def as_method(method: MethodLike) -> Method:
    """The door at which a user's function or object gets the whole interface."""
    return method if isinstance(method, Method) else PlainMethod(method)


def name_of(method: MethodLike) -> str:
    return str(getattr(method, "name", "") or getattr(method, "__name__", type(method).__name__))
