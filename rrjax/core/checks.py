"""Checks on settings. Each returns the value as a plain Python one, or raises a `SettingsError`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import TypeVar

import numpy as np

from rrjax.core.text import listed
from rrjax.errors import SettingsError

Option = TypeVar("Option")


def whole_number(name: str, value: object, least: int = 0, most: float = math.inf) -> int:
    """A whole number from `least` to `most`. True and False are not numbers here."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        bounds = f"from {least:,} to {most:,}" if math.isfinite(most) else f"from {least:,} up"
        raise SettingsError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def number(name: str, value: object, least: float, most: float) -> float:
    """A number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise SettingsError(f"{name} must be a number from {least:,.7g} to {most:,.7g}, not {value!r}.")
    return float(value)


def number_between(name: str, value: object, above: float = -math.inf, below: float = math.inf) -> float:
    """A finite number strictly between two bounds."""
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        bounds = [f" {side} {at:g}" for side, at in [("above", above), ("below", below)] if math.isfinite(at)]
        raise SettingsError(f"{name} must be a finite number{' and'.join(bounds)}, not {value!r}.")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SettingsError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(name: str, value: Option, options: Sequence[str]) -> Option:
    if not (isinstance(value, str) and value in options):
        raise SettingsError(f"{name} must be one of {listed(options)}, not {value!r}.")
    return value
