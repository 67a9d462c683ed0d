"""Pieces of messages."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeVar

import numpy as np

Name = TypeVar("Name", bound=Hashable)


def listed(values: Iterable[object], most: int = 8) -> str:
    """The first few values, quoted as Python would."""
    shown = [repr(value.item() if isinstance(value, np.generic) else value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def counted(count: int | np.integer, noun: str) -> str:
    plural = "people" if noun == "person" else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def repeated(names: Iterable[Name]) -> list[Name]:
    """The names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    spellings = {str(other).casefold(): other for other in known}
    if close := difflib.get_close_matches(str(name).casefold(), spellings, n=1, cutoff=0.75):
        return f"Did you mean {spellings[close[0]]!r}?"
    return f"Choose from {listed(spellings.values(), 12)}."
