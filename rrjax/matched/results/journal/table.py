"""A finished table, with its caption and footnotes."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from rrjax.core.files import write_atomically
from rrjax.errors import SettingsError
from rrjax.matched.results.display import Printable, Report
from rrjax.matched.results.journal import formats


class JournalTable(Printable):
    """A table for a paper. It prints, shows in a notebook, and goes to Excel, HTML and LaTeX.

    Attributes:
        name: The name of its sheet in Excel.
        caption: What it shows. Change it, the frame or the notes before saving, as you like.
        frame: The cells, as text.
        notes: The footnotes.
    """

    def __init__(self, name: str, caption: str, frame: pd.DataFrame, notes: Sequence[str]) -> None:
        self.name, self.caption, self.frame, self.notes = name, caption, frame, list(notes)

    @property
    def _sheet(self) -> formats.Sheet:
        return formats.Sheet(self.name, self.caption, self.frame, self.notes)

    def report(self) -> Report:
        """What printing the table shows."""
        return Report([], [(self.caption, self.frame)], self.notes)

    def to_html(self) -> str:
        """A `table` element, followed by the notes."""
        return formats.html_table(self._sheet)

    def to_latex(self) -> str:
        """A `table` environment, which needs no package."""
        return formats.latex_table(self._sheet)

    def save(self, path: str | PathLike[str], *others: JournalTable) -> None:
        """Write the table, replacing any file of that name.

        Args:
            path: Its ending chooses the format: .xlsx, .html or .tex.
            *others: More tables for the same file. In Excel each gets a sheet.

        Raises:
            SettingsError: If the ending is another.
            StoreError: If the file cannot be written.
        """
        path = Path(path)
        if path.suffix.lower() not in formats.WRITERS:
            raise SettingsError(f"The name {path.name!r} must end in {' or '.join(formats.WRITERS)}.")
        write_atomically(
            path, formats.WRITERS[path.suffix.lower()]([each._sheet for each in (self, *others)])
        )
