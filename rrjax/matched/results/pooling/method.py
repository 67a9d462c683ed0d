"""How a pooled fit describes its method."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import PRNGKeyArray

from rrjax.core.method import Estimates
from rrjax.errors import SettingsError
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.methods.base import MatchedMethod, Outputs


@dataclass(frozen=True, eq=False, repr=False)
class PooledMethod(MatchedMethod):
    """It has the name and the level of the method that fitted each copy, and cannot be run again.

    Attributes:
        single: That method.
        copies: How many were pooled.
        has_covariance: Whether contrasts can be pooled by Rubin's rules.
        own_notes: What the copies' fits noted, unless they are Bayesian.
    """

    single: MatchedMethod
    copies: int
    has_covariance: bool
    own_notes: Sequence[str]

    def __post_init__(self) -> None:
        for member in ("name", "title", "level"):
            object.__setattr__(self, member, getattr(self.single, member))

    def __repr__(self) -> str:
        return f"{self.single!r}, pooled over {self.copies} copies"

    def check(self, data: MatchedArrays) -> None:
        raise SettingsError(f"A pooled fit's method cannot be run again. Use {self.single!r}.")

    def estimate(self, key: PRNGKeyArray, data: MatchedArrays) -> Estimates:
        raise NotImplementedError  # no data pass `check`

    @property
    def interval_kind(self) -> str:
        return "pooled credible" if self.single.interval_kind == "credible" else "pooled Wald"

    @property
    def gives_wald_intervals(self) -> bool:
        return self.has_covariance

    def notes(self, values: Outputs) -> list[str]:
        is_bayesian, largest = "coefficients" in values, np.nan_to_num(values["fmi"]).max()
        how = "draws are pooled" if is_bayesian else "estimates are pooled by Rubin's rules"
        note = f"{self.name}: {how} over {self.copies} imputed copies."
        note += f" Up to {largest:.0%} of a term's information is missing."
        # A copy for each percent keeps the Monte Carlo error at a tenth of the standard error.
        if 100 * largest > self.copies:
            note += f" With {10 * math.ceil(10 * largest)} copies, the result would depend less on the seed."
        return [note, *(self.single.notes(values) if is_bayesian else self.own_notes)]
