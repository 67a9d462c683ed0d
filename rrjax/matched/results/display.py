"""Tables with a heading and notes, for a terminal and for a notebook. Users' text stays text."""

from __future__ import annotations

import html
import shutil
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

WIDTH, WIDTH_WITHOUT_TERMINAL = 100, 160  # of sentences, and of tables in a log
LARGEST_LOG = 700  # its exponential is still a finite float64


class Report(NamedTuple):
    """A heading, tables and notes, which show as text in a terminal and as HTML in a notebook."""

    heading: Sequence[str]
    tables: Sequence[tuple[str, pd.DataFrame]]  # each with its caption; every cell is text
    notes: Sequence[str]

    def __repr__(self) -> str:
        blocks = [_wrapped(self.heading)]
        for caption, table in self.tables:
            blocks.append("\n".join(filter(None, [_wrapped([caption]), _aligned(table)])))
        return "\n\n".join(filter(None, [*blocks, _wrapped(self.notes)]))

    def _repr_html_(self) -> str:
        parts = [_paragraphs(self.heading)]
        with pd.option_context("display.max_colwidth", None):
            parts += [_paragraphs([caption]) + table.to_html(border=0) for caption, table in self.tables]
        # The classes stop a notebook from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}{_paragraphs(self.notes)}</div>'


class Printable(ABC):
    """A result that shows its report in a terminal and in a notebook."""

    @abstractmethod
    def report(self) -> Report:
        """What is printed: a heading, tables of text with their captions, and notes."""

    def __repr__(self) -> str:
        return repr(self.report())

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def _wrapped(lines: Sequence[str]) -> str:
    return "\n".join(
        textwrap.fill(line, min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns)) for line in lines
    )


def _paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines if line)


def _aligned(table: pd.DataFrame) -> str:
    """Terms indented under their theme. Columns that do not fit the terminal continue below."""
    rows, theme = [["", *table.columns]], None
    for index, cells in zip(table.index, table.to_numpy(), strict=True):
        if isinstance(index, tuple) and index[0] != theme:
            theme = index[0]
            rows.append([theme])
        rows.append([f"  {index[1]}" if isinstance(index, tuple) else index, *cells])
    rows = [["".join(c if c.isprintable() else " " for c in cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*(row for row in rows if len(row) > 1), strict=True)]
    room, blocks = shutil.get_terminal_size((WIDTH_WITHOUT_TERMINAL, 0)).columns, [[1]]
    for column in range(2, len(widths)):
        if sum(widths[other] + 2 for other in [0, *blocks[-1]]) + widths[column] > room:
            blocks.append([])
        blocks[-1].append(column)

    def line(row: list[str], block: list[int]) -> str:
        cells = [row[column].rjust(widths[column]) for column in block if column < len(row)]
        return "  ".join([row[0].ljust(widths[0]), *cells]).rstrip()

    return "\n\n".join("\n".join(line(row, block) for row in rows) for block in blocks)


def by_theme(table: pd.DataFrame, themes: Sequence[str], exposures: int) -> pd.DataFrame:
    """Rows gathered under their themes; then exposures in none; then the confounders."""
    if not any(themes[:exposures]) and len(themes) == exposures:
        return table
    unthemed = "no theme" if any(themes[:exposures]) else "exposure"
    order = _theme_order(themes, exposures)
    labels = [[themes[row] or unthemed for row in order], table.index[order]]
    return table.iloc[order].set_axis(pd.MultiIndex.from_arrays(labels, names=[None, None]))


def _theme_order(themes: Sequence[str], exposures: int) -> list[int]:
    first = {theme: rank for rank, theme in enumerate(dict.fromkeys(themes))}
    return sorted(range(len(themes)), key=lambda row: (row >= exposures, not themes[row], first[themes[row]]))


def decimals_for(size: float) -> int:
    """Enough decimals to show two digits of an uncertainty of this size, and at least three."""
    return max(3, 1 - int(np.floor(np.log10(size)))) if np.isfinite(size) and size > 0 else 3


def number(value: float, decimals: int = 3) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.3g}" if abs(value) >= 1e5 or decimals > 6 else f"{value:.{decimals}f}"


def odds_ratio(log_odds: float, decimals: int = 3) -> str:
    if abs(log_odds) > LARGEST_LOG:
        return f"exp({log_odds:.3g})"
    ratio = np.exp(log_odds)
    if ratio < max(0.01, 0.1**decimals):
        return f"{ratio:.2g}"
    return f"{ratio:.{min(decimals, 12)}f}" if ratio < 1e5 else number(ratio)


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p)


def interval(lower: str, upper: str) -> str:
    return f"({lower}, {upper})" if lower else ""
