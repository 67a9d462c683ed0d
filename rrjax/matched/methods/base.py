"""The MatchedMethod interface: all that fitting, studies, reports and figures need to know of a method."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from rrjax.core.method import Estimates, Method, MethodLike, PlainMethod
from rrjax.core.status import Status
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import MatchedArrays, occupied
from rrjax.matched.likelihood.risk_sets import RiskSets

PEOPLE = (
    " If the clusters are only each person's rows, name them as id in place of cluster. A person with "
    "several events is a cluster in any case, so to shrink, end each person's follow-up at their first."
)
Outputs = Mapping[str, np.ndarray]  # one fit's values or draws, by name, on the working scale


class MatchedMethod(Method):
    """A method for `MatchedArrays`. Make it a frozen dataclass with a `name`, and write `estimate`.

    Attributes:
        level: The coverage of its intervals.
        intervals: The values of its option `interval`, if it has one.
        needs_themes: Whether it refuses data that have no themes.
        needs_exposures: Whether it refuses a model of confounders alone.
        takes_counts: Whether it honours weights that count identical sets.
        rests_on: The models whose maximum likelihood estimates it needs. A failure is explained by the first
            of them that has none.
    """

    level: float = 0.95
    intervals: ClassVar[tuple[str, ...]] = ()
    needs_themes: ClassVar[bool] = False
    needs_exposures: ClassVar[bool] = True
    takes_counts: ClassVar[bool] = False
    rests_on: ClassVar[tuple[Literal["full", "reduced"], ...]] = ("full",)

    @abstractmethod
    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        """Fit one data set that has passed `check`.

        Args:
            key: For any random numbers.
            data: The arrays, on the working scale.

        Returns:
            A status, and `estimate`, `se`, `lower` and `upper` with an entry for each term.
        """

    def __call__(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        self.check(data)
        fitted = self.estimate(key, data)
        if self.least_sets(data) == 1:
            return fitted
        # While tracing, `check` could not tell sets from padding.
        enough = occupied(data.groups).sum() >= self.least_sets(data)
        return fitted._replace(status=jnp.where(enough, fitted.status, Status.NOT_IDENTIFIED))

    def check(self, data: MatchedArrays) -> None:
        """Refuse data of which the method would have to ignore a part, or that have too few sets.

        Args:
            data: NumPy arrays, or anything that has their shapes.

        Raises:
            SettingsError: Says what the method lacks, and which methods have it.
        """
        opening = f"Method {self.name!r}"
        if not isinstance(data, MatchedArrays):
            raise SettingsError(
                f"{opening} fits matched sets, cohorts or unmatched people, and these data are a "
                f"{type(data).__name__}. In a design, make them with rrjax.study.matched_arrays, "
                "cohort_arrays or unmatched_arrays."
            )
        if self.needs_exposures and not data.n_exposures:
            raise SettingsError(
                f"{opening} needs exposures. Name some, or fit confounders alone with 'full'."
            )
        if self.needs_themes and not data.themes.size:
            raise SettingsError(f"{opening} needs themes. Give some, or use 'full', 'ridge' or 'lasso'.")
        if data.cluster is not None and not self.takes_clusters:
            raise SettingsError(
                f"{opening} with {self.interval_kind} intervals cannot honour sampling weights or clusters, "
                "which need robust standard errors. Use 'full' or 'reduced' with Wald intervals."
                + (PEOPLE if isinstance(data.groups[0], RiskSets) else "")
            )
        weighted = any(group.weight is not None for group in data.groups)
        if weighted and data.cluster is None and not self.takes_counts:
            raise SettingsError(
                f"{opening} cannot honour counts of sets. Repeat the sets, or use 'full' or 'ridge'."
            )
        if (least := self.least_sets(data)) > 1 and (sets := _most_sets(data)) < least:
            raise SettingsError(
                f"{opening} estimates variances from the spread between sets, and needs at least {least} of "
                f"them here; there are {sets}. Use 'ridge' or 'lasso'."
            )

    @property
    def takes_clusters(self) -> bool:
        """Whether it honours clusters and sampling weights, with robust standard errors."""
        return False

    def prepared(self, data: MatchedArrays) -> MatchedArrays:
        """The same NumPy arrays, stacked or not, in the form that the method fits most quickly."""
        return data

    def runs_briefly(self, data: MatchedArrays) -> bool:
        """Whether a few fits take far longer to compile than XLA's code takes to run, even unoptimised."""
        return False

    def least_sets(self, data: MatchedArrays) -> int:
        """The fewest sets that the method can fit.

        Args:
            data: The arrays, of which only the shapes may be read.

        Returns:
            A count. With fewer, `fit` refuses, and in a study the fit fails.
        """
        return 1

    @property
    def interval_kind(self) -> str:
        """The words before "intervals" in printed output, such as "Wald" or "credible"."""
        return "confidence"

    @property
    def gives_wald_intervals(self) -> bool:
        """Whether its draws hold a `covariance` from which any contrast's interval follows."""
        return False

    def notes(self, values: Outputs) -> list[str]:
        """What a reader should know about a fit.

        Args:
            values: One fit's `values`.

        Returns:
            Sentences to print under the estimates.
        """
        return []

    def withheld(self, values: Outputs) -> str:
        """Why a fit has no intervals.

        Args:
            values: One fit's `values`.

        Returns:
            The reason, or an empty string if it has them.
        """
        return ""

    def pilot(self) -> MatchedMethod | None:
        """The method whose estimate from the same data centres the prior, if there is one."""
        return None

    def log_prior_about(self, centre: np.ndarray, draws: Outputs) -> np.ndarray:
        """The part of the log prior that depends on the `pilot`, which cross-validation moves.

        Args:
            centre: The pilot's estimates for the exposures.
            draws: The fit's draws on the working scale, with the chains joined.

        Returns:
            A value for each draw.
        """
        raise NotImplementedError("A method that has a pilot must say how its prior depends on it.")

    @property
    def options(self) -> list[str]:
        """The names of the settings that `fit` takes for it."""
        return _options(self)

    def takes(self, option: str, value: object) -> bool:
        """Whether an option that was given to several methods at once is meant for this one.

        Args:
            option: Its name.
            value: What was given.

        Returns:
            True if the method has the option and, for `interval`, that kind.
        """
        if option == "interval" and self.intervals:
            return value in self.intervals
        return option in self.options

    def with_options(self, **options: object) -> Self:
        """The same method with some of its `options` changed.

        Args:
            **options: The new values.

        Returns:
            A new settings object.
        """
        return dataclasses.replace(self, **options)  # type: ignore[type-var]


@dataclasses.dataclass(frozen=True)
class OwnMethod(PlainMethod, MatchedMethod):
    """A user's function or object, with `MatchedMethod`'s defaults for the members that it lacks."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for member in ("level", "needs_themes", "takes_counts"):
            object.__setattr__(self, member, getattr(self.given, member, getattr(self, member)))
        own_check = self.check

        def check(data: MatchedArrays) -> None:
            MatchedMethod.check(self, data)
            own_check(data)

        object.__setattr__(self, "check", check)

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        return self.given(key, data)

    @property
    def options(self) -> list[str]:
        return _options(self.given)

    def with_options(self, **options: object) -> Self:
        return type(self)(dataclasses.replace(self.given, **options))  # type: ignore[type-var]


def _options(method: MethodLike) -> list[str]:
    if not dataclasses.is_dataclass(method):
        return []
    return [field.name for field in dataclasses.fields(method) if field.init and field.repr]


def _most_sets(data: MatchedArrays) -> int:
    """The real sets, or where only shapes are known, the sets and their padding."""
    if isinstance(data.groups[0].offset, np.ndarray):
        return sum(int(group.occupied().sum()) for group in data.groups)
    return sum(group.n_units for group in data.groups)
