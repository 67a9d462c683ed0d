"""How much of each term an effect is given for: one unit, a standard deviation, or any other increment."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping
from itertools import chain
from numbers import Real
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from rrjax.core.text import listed, suggestion
from rrjax.errors import RrjaxWarning, SettingsError

if TYPE_CHECKING:
    from rrjax.matched.results.codebook import Codebook

Choice: TypeAlias = Literal["unit", "sd", "iqr"] | float
Per: TypeAlias = Literal["unit", "sd", "iqr"] | Mapping[str, Choice]
NAMED = ("unit", "sd", "iqr")


class Increment(NamedTuple):
    amount: float = 1.0
    label: str = ""  # such as "IQR (1.3)"; empty for one unit or one level


class Spread(NamedTuple):
    """How a column varies among the analysed people, in its own units."""

    sd: float
    iqr: float
    step: float  # between its values if it has only two, and otherwise zero

    @classmethod
    def of(cls, values: np.ndarray, copies: np.ndarray | None = None) -> Spread:
        """`copies` says how many people each value stands for."""
        copies = np.ones(len(values)) if copies is None else copies
        low, high = values.min(), values.max()
        lower, upper = quantiles(values, copies, [0.25, 0.75])
        two_valued = ((values == low) | (values == high)).all()
        return cls(standard_deviation(values, copies), float(upper - lower), float(high - low) * two_valued)

    def increment(self, choice: Choice) -> Increment:
        """A binary column keeps its step. Where the IQR is zero, the SD takes its place."""
        if not isinstance(choice, str):
            return _plain(choice)
        if choice == "unit" or self.step or not self.sd:
            return _plain(1.0 if choice == "unit" else float(self.step) or 1.0)
        name, amount = ("IQR", self.iqr) if choice == "iqr" and self.iqr else ("SD", self.sd)
        return Increment(amount, f"{name} ({_rounded(amount)})")


def standard_deviation(values: np.ndarray, copies: np.ndarray) -> float:
    span = np.ptp(values) or 1.0  # squares of the raw values could overflow
    deviations = (values - np.average(values, weights=copies)) / span
    return float(span * np.sqrt(copies @ deviations**2 / (copies.sum() - 1))) if copies.sum() > 1 else np.nan


def quantiles(values: np.ndarray, copies: np.ndarray, shares: list[float]) -> np.ndarray:
    """What NumPy and R give by default, were each value repeated as `copies` says."""
    order = np.argsort(values)
    ends = np.cumsum(copies[order])
    ranks = np.array(shares) * (ends[-1] - 1)
    below, above = (values[order][ends.searchsorted(at, "right")] for at in (np.floor(ranks), np.ceil(ranks)))
    return below + ranks % 1 * (above - below)


def is_per_unit(per: Per) -> bool:
    return isinstance(per, str) and per == "unit"


def increments(codebook: Codebook, per: Per, standardised: bool = False) -> tuple[np.ndarray, list[str]]:
    """Each term's increment, and its words, such as "per IQR (1.3)". A product's is that of its variables.

    Raises:
        SettingsError: If `per` is unknown, names no numeric column, or comes with `standardised`.
    """
    if standardised and not is_per_unit(per):
        raise SettingsError("Give per= or standardised=True, not both.")
    if standardised:
        sizes = [_plain(float(f"{unit:.3g}")).label for unit in codebook.scale]
        return codebook.scale, [size and f"per {size}" for size in sizes]
    if is_per_unit(per):
        return np.ones(len(codebook.terms)), [""] * len(codebook.terms)

    choices = check_per(per, codebook.spreads, [*codebook.terms, *chain(*codebook.variables)])
    chosen = {name: codebook.spreads[name].increment(choice) for name, choice in choices.items()}
    if flat := [name for name, each in chosen.items() if choices[name] == "iqr" and "SD" in each.label]:
        warnings.warn(
            f"The IQR of {listed(flat)} is zero, as most people have one value, so its effect is per SD. "
            "To choose another increment, give per= as a dict.",
            RrjaxWarning,
            stacklevel=3,
        )
    parts = [[chosen[name] for name in names if name in chosen] for names in codebook.variables]
    sizes = [" by ".join(part.label for part in each if part.label) for each in parts]
    amounts = np.array([math.prod(part.amount for part in each) for each in parts], float)
    return amounts, [size and f"per {size}" for size in sizes]


def check_per(per: Per, names: Collection[str], others: Collection[str] = ()) -> Mapping[str, Choice]:
    """The choice for each of the `names` that has one. The `others` are in the model, but can have none."""
    if isinstance(per, str) and per in NAMED:
        return dict.fromkeys(names, per)
    if not isinstance(per, Mapping | pd.Series):
        raise SettingsError(
            f"per must be one of {listed(NAMED)}, or a dict such as {{'lead': 10}}, not {per!r}."
        )
    choices = {str(name): choice for name, choice in per.items()}
    for name, choice in choices.items():
        if name not in names:
            if name in others:
                raise SettingsError(
                    f"{name!r} has no increment of its own: it is a category, a spline or a product of "
                    "columns. Leave it out of per=, or use contrast."
                )
            raise SettingsError(f"per= names {name!r}, which is not in the model. {suggestion(name, names)}")
        is_number = (
            isinstance(choice, Real) and not isinstance(choice, bool) and 0 < abs(float(choice)) < math.inf
        )
        if not is_number and not (isinstance(choice, str) and choice in NAMED):
            raise SettingsError(
                f"The increment of {name!r} must be a finite number other than zero, or one of "
                f"{listed(NAMED)}, not {choice!r}."
            )
    return choices


def _plain(amount: float) -> Increment:
    return Increment(float(amount), "" if amount == 1 else f"{amount:g}")


def _rounded(amount: float) -> str:
    return f"{float(f'{amount:.3g}'):g}"
