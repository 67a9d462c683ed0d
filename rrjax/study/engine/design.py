"""What a study needs from a design, and a helper for grids of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from jaxtyping import ArrayLike, Float, PRNGKeyArray

from rrjax.errors import SettingsError

Made = TypeVar("Made")


class Measure(NamedTuple):
    """One row of a study's table. `kind` says how the replicates' scores become its value.

    `"mean"` and `"proportion"` (for scores from 0 to 1) average them. `"root"` takes the square root of the
    average, as for a root mean squared error. A replicate whose score is NaN is left out.
    """

    name: str
    group: str = "all"
    cutoff: float | None = None
    kind: Literal["mean", "proportion", "root"] = "mean"


class Truth(NamedTuple):
    """True coefficients, for a design that divided its columns by `divisor` before the methods saw them.

    Estimates are carried back to the units of `coefficients` before they are scored.
    """

    coefficients: Float[ArrayLike, " terms"]
    divisor: Float[ArrayLike, "..."] = 1.0


class Design(Protocol):
    """A frozen dataclass that maps a key to one data set and its truth, in pure JAX.

    Fields annotated `float`, and NumPy arrays, reach the compiled code as arguments, so designs that differ
    only in those compile once. Every other field is a constant. Fields with `init=False` hold what
    `__post_init__` works out.

    A truth that is a number, a vector or a `Truth` is scored by bias, coverage, power and the other standard
    measures. A design may also define:

    - `terms`: the coefficients' names. `groups`: a mapping from a group's name to its terms, with
      `default_groups` to fall back on where that is a field that may be None.
    - `score(values, truth)`: measures of its own for one fit, in JAX, as a dict from a `Measure` (or just a
      name) to a number. `values` is the method's `Estimates.values`, and `truth` may be any pytree.
    - `compare(scores)`: measures that compare the methods on one data set, in JAX. It takes and returns a
      dict from each method's label to a dict like that of `score`. A failed fit's scores are NaN.
    - `method(name_or_object)`: the method that a name stands for, if not the matched method of that name.
    - `frame(key)`: the same data set as a DataFrame.
    """

    def __call__(self, key: PRNGKeyArray) -> tuple[Any, Any]: ...


@dataclass(frozen=True)
class Plan:
    """A whole study, as `rrjax study` runs it."""

    designs: Sequence[Design]
    methods: Sequence[Any] | Mapping[str, Any]
    replicates: int = 100
    seed: int = 0


def grid(design: Callable[..., Made], vary: Mapping[str, Iterable[Any]], **fixed: Any) -> list[Made]:
    """A design for every combination of the values in `vary`, the last changing fastest.

    For example, `grid(ThresholdDesign, {"psi": [1, 2], "rho2": [0, 0.1]}, sets=200)` makes four.
    """
    choices = {}
    for name, values in vary.items():
        if name in fixed:
            raise SettingsError(f"{name!r} is both varied and fixed; give it once.")
        listed = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        choices[name] = list(values) if listed else []
        if not choices[name]:
            raise SettingsError(f"To vary {name!r}, give a list of its values, not {values!r}.")
    return [
        design(**dict(zip(choices, values, strict=True)), **fixed)
        for values in itertools.product(*choices.values())
    ]
