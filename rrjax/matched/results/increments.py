"""How much of each term an effect is given for: one unit, a standard deviation, or any other increment."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from rrjax.core.text import listed, suggestion
from rrjax.errors import SettingsError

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
            return plain_increment(choice)
        if choice == "unit" or self.step or not self.sd:
            return plain_increment(1.0 if choice == "unit" else float(self.step) or 1.0)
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


def plain_increment(amount: float) -> Increment:
    return Increment(float(amount), "" if amount == 1 else f"{amount:g}")


def _rounded(amount: float) -> str:
    return f"{float(f'{amount:.3g}'):g}"
