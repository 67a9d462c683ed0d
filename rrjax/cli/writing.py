"""The tables and figures that the commands write."""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rrjax import __version__
from rrjax.core.files import write_atomically
from rrjax.errors import SettingsError

if TYPE_CHECKING:
    from rrjax.matched.results.comparison import Comparison

TABLE_SUFFIXES = (".csv", ".json")
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def check_destination(path: Path, suffixes: Sequence[str], inputs: Sequence[Path]) -> None:
    """Refuse a destination before any time is spent on fitting."""
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise SettingsError(
            f"{str(path)!r} is one of the input files, which are never overwritten. Choose another name."
        )
    if path.suffix.lower() not in suffixes:
        raise SettingsError(f"The name {path.name!r} must end in {' or '.join(suffixes)}.")
    if path.is_dir() or not path.parent.is_dir():
        raise SettingsError(f"Cannot write {str(path)!r}: it is a folder, or its folder does not exist.")


def as_csv(table: pd.DataFrame) -> bytes:
    """A table without its index. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def as_text(cell: object) -> object:
        return (
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        )

    safe = table.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(as_text))
    return safe.rename(columns=as_text).to_csv(index=False).encode()


def write_table(comparison: Comparison, path: Path) -> None:
    table = comparison.summary().reset_index()
    if path.suffix.lower() == ".csv":
        table["rows"], table["sets"] = comparison.usage.rows, comparison.usage.sets
        write_atomically(path, as_csv(table))
        return
    usage = comparison.usage
    finite = table.replace([np.inf, -np.inf], np.nan)
    document = {
        "rrjax": __version__,
        "usage": usage._asdict()
        | {"left_out": {why: count._asdict() for why, count in usage.left_out.items()}},
        "methods": {label: repr(fit.method) for label, fit in comparison.items()},
        "failures": {label: str(error) for label, error in comparison.failures.items()},
        "notes": list(comparison.report().notes),
        "estimates": finite.astype(object).where(pd.notna(finite), None).to_dict("records"),
    }
    write_atomically(
        path, f"{json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)}\n".encode()
    )


def write_forest(comparison: Comparison, path: Path) -> None:
    from rrjax.plots.forest import plot_forest

    image = io.BytesIO()
    plot_forest(comparison).savefig(image, format=path.suffix[1:].lower(), dpi=300)
    write_atomically(path, image.getvalue())
