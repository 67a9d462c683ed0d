"""The Design interface: what a study needs from anything that draws data sets."""

from __future__ import annotations

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from rrjax.core.method import MethodLike
from rrjax.core.text import listed
from rrjax.errors import SettingsError
from rrjax.study.engine.python.functions import design_maker

Made = TypeVar("Made")
Groups = Mapping[str, Iterable[str | int]]
Methods = Sequence[str | MethodLike] | Mapping[str, str | MethodLike]

MAX_REPLICATES = 100_000  # by default, for a study that runs until it is precise


class Measure(NamedTuple):
    """One row of a study's table.

    Attributes:
        name: What is measured.
        group: The terms that it is about.
        cutoff: The threshold at which it is taken, if it has one.
        kind: How the replicates' scores become its value. "mean" and "proportion" (for scores from 0 to 1)
            average them. "root" takes the square root of the average, as for a root mean squared error. A
            replicate whose score is NaN is left out.
    """

    name: str
    group: str = "all"
    cutoff: float | None = None
    kind: Literal["mean", "proportion", "root"] = "mean"


Scores = dict[Measure, Array]


class Truth(NamedTuple):
    """The truth of a design that divided its columns before the methods saw them.

    Attributes:
        coefficients: The true coefficients. Estimates are carried back to their units, and then scored.
        divisor: What each column was divided by.
    """

    coefficients: Float[ArrayLike, " terms"]
    divisor: Float[ArrayLike, "..."] = 1.0


class Design(ABC):
    """Draws one data set and its truth in pure JAX. Make it a frozen dataclass, whose fields are settings.

    Only `__call__` is required. A dataclass that does not inherit from this one serves too, and may have any
    of the members below. One that is marked `in_python` gets a NumPy `Generator` for each key, and none of
    its members is traced.

    Fields annotated `float`, and NumPy arrays, reach the compiled code as arguments, so designs that differ
    only in those compile once. Every other field is a constant. Fields with `init=False` hold what
    `__post_init__` works out.

    Attributes:
        terms: The coefficients' names. By default x1, x2, and so on.
        groups: The terms to report together, by name or by place, under each group's name.
        default_groups: What to use if `groups` is a field that was left None. With neither, each term is
            reported alone.
        statistics: For `calibrate`, a function of the parameters and the data that gives more quantities to
            rank, by name.
    """

    terms: Sequence[str] = ()
    groups: Groups | None = None
    default_groups: Groups | None = None
    statistics: Callable[[dict[str, Array], PyTree], dict[str, Array]] | None = None

    @abstractmethod
    def __call__(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        """Draw one data set.

        Args:
            key: The source of all its random numbers.

        Returns:
            The data and the truth. A truth that is a number, a vector or a `Truth` gets bias, coverage, power
            and the other standard measures. Any other needs a `score`.
        """

    def score(self, values: dict[str, Array], truth: PyTree) -> Mapping[Measure, Array]:
        """Score one fit by measures of the design's own, in JAX.

        Args:
            values: The method's `Estimates.values`.
            truth: The data set's truth.

        Returns:
            A number for each `Measure`, or for each name.
        """
        return {}

    def compare(self, scores: dict[str, Scores]) -> dict[str, Scores]:
        """Score the methods against one another on one data set, in JAX.

        Args:
            scores: What `score` gave, under each method's label. A failed fit's scores are NaN.

        Returns:
            More scores, in the same form.
        """
        return {}

    def method(self, method: str | MethodLike) -> str | MethodLike:
        """Say what one of a study's methods stands for on this design.

        Args:
            method: A name or an object, as it was given to `simulate`.

        Returns:
            The method to fit. A name is taken for that of a matched method.
        """
        return method

    def frame(self, key: PRNGKeyArray) -> pd.DataFrame | None:
        """Draw a data set for people to read, and for methods that are marked `in_python(frame=True)`.

        Args:
            key: The key that `__call__` gets.

        Returns:
            The same data set as a frame, in the units of its truth, or None if the design makes none.
        """
        return None

    @property
    def has_measures(self) -> bool:
        """Whether it has a `score` or a `compare` of its own."""
        return has_own(self, "score") or has_own(self, "compare")


DesignLike = Design | Callable[[PRNGKeyArray], tuple[PyTree, PyTree]]


class PlainDesign(Design):
    """A user's dataclass, with `Design`'s defaults for the members that it lacks."""

    # Read only when they are wanted, since they may need the values of fields that are being traced.
    terms = property(lambda self: getattr(self.given, "terms", ()))  # type: ignore[assignment]
    default_groups = property(lambda self: getattr(self.given, "default_groups", None))  # type: ignore[assignment]

    @property
    def groups(self) -> Mapping | None:  # type: ignore[override]
        """A number of groups is only a setting."""
        return None if isinstance(found := getattr(self.given, "groups", None), int | np.integer) else found

    def __init__(self, given: DesignLike) -> None:
        self.given = given
        for member in ("score", "compare", "method", "frame", "statistics"):
            if callable(own := getattr(given, member, None)):
                setattr(self, member, own)

    def __call__(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        return self.given(key)


def as_design(design: DesignLike) -> Design:
    """The door at which a user's dataclass gets the whole interface, and anything else is refused."""
    if not (dataclasses.is_dataclass(type(design)) and callable(design)):
        raise SettingsError(
            f"{design!r} is not a design. Give an instance of a dataclass that has `__call__(self, key)`, "
            "such as ThresholdDesign(rho2=0.1), or a function that is marked with @rrjax.in_python."
        )
    return design if isinstance(design, Design) else PlainDesign(design)


def has_own(design: DesignLike, member: str) -> bool:
    """Whether a design has a `score`, a `compare` or a `frame` other than the default."""
    whole = design if isinstance(design, Design) else PlainDesign(design)
    return getattr(whole, member) != MethodType(getattr(Design, member), whole)


def given_terms(design: DesignLike) -> list[str]:
    terms = as_design(design).terms
    return [] if terms is None else [str(term) for term in terms]


def assign(design: object, /, **fields: object) -> None:
    """Set fields of a frozen dataclass, as `__post_init__` must."""
    for name, value in fields.items():
        object.__setattr__(design, name, value)


def term_indices(members: Iterable[str | int] | str | int, terms: Sequence[str], owner: str) -> list[int]:
    """The places of terms that are given by name or by place, counting from 0."""
    places = {term: place for place, term in enumerate(terms)}
    indices = set()
    for member in members if isinstance(members, Iterable) and not isinstance(members, str) else [members]:
        index = places.get(member) if isinstance(member, str) else member
        if not isinstance(index, int | np.integer) or isinstance(index, bool) or not 0 <= index < len(terms):
            raise SettingsError(
                f"The {owner} has {member!r}, which is not a term. Use names ({listed(terms)}) or places "
                f"from 0 to {len(terms) - 1}."
            )
        indices.add(int(index))
    if not indices:
        raise SettingsError(f"The {owner} has no terms. Give it some, or leave it out.")
    return sorted(indices)


@dataclass(frozen=True)
class Plan:
    """A whole study, as `rrjax study` runs it.

    Attributes:
        designs: The designs.
        methods: The methods, as `simulate` takes them.
        replicates: The number of data sets for each design.
        seed: A whole number.
        until_mcse: The Monte Carlo errors to reach, as in `simulate`.
        max_replicates: The most data sets that a design may get on the way to them.
    """

    designs: Sequence[DesignLike]
    methods: Methods
    replicates: int = 100
    seed: int = 0
    until_mcse: Mapping[str, float] | None = None
    max_replicates: int = MAX_REPLICATES


def grid(design: Callable[..., Made], vary: Mapping[str, Iterable[object]], **fixed: object) -> list[Made]:
    """Make a design for every combination of some values.

    For example, `grid(ThresholdDesign, {"psi": [1, 2], "rho2": [0, 0.1]}, sets=200)` makes four.

    Args:
        design: The design's class, or a function that is marked `in_python`.
        vary: The values of each field that varies.
        **fixed: The fields that do not.

    Returns:
        The designs, with the last field in `vary` changing fastest.

    Raises:
        SettingsError: If a field has no list of values, or is both varied and fixed.
    """
    choices = {}
    for name, values in vary.items():
        if name in fixed:
            raise SettingsError(f"{name!r} is both varied and fixed; give it once.")
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        choices[name] = list(values) if is_list else []
        if not choices[name]:
            raise SettingsError(f"To vary {name!r}, give a list of its values, not {values!r}.")
    combinations = itertools.product(*choices.values())
    make = design_maker(design)
    try:
        return [make(**dict(zip(choices, values, strict=True)), **fixed) for values in combinations]
    except TypeError as error:
        if isinstance(make, FunctionType) and "missing" in str(error):
            raise SettingsError(f"{error}. If it draws data sets, mark it with @rrjax.in_python.") from error
        raise
