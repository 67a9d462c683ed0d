"""The tables and figures that the commands write."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rrjax import __version__
from rrjax.core.files import write_atomically
from rrjax.errors import SettingsError
from rrjax.matched.results.increments import Per
from rrjax.matched.results.journal.formats import WRITERS, as_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rrjax.matched.results.comparison import Comparison

TABLE_SUFFIXES = (".csv", ".json", *WRITERS)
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


def write_frame(table: pd.DataFrame, path: Path) -> None:
    """A frame of figures and its index, as CSV."""
    write_atomically(path, as_csv(table.reset_index(allow_duplicates=True)))


def write_csv(comparison: Comparison, per: Per, path: Path) -> None:
    table = comparison.summary(per).reset_index()
    units = "sets" if comparison.data.kind.unit == "set" else "people"
    table["rows"], table[units] = comparison.usage.rows, comparison.usage.sets
    write_atomically(path, as_csv(table))


def write_json(comparison: Comparison, per: Per, more: Mapping[str, pd.DataFrame], path: Path) -> None:
    """`more` holds other frames of figures, by the name that they get."""
    usage = comparison.usage
    document = {
        "rrjax": __version__,
        "kind": comparison.data.kind.name,
        "usage": usage._asdict()
        | {"left_out": {why: count._asdict() for why, count in usage.left_out.items()}},
        "methods": {label: repr(fit.method) for label, fit in comparison.items()},
        "failures": {label: str(error) for label, error in comparison.failures.items()},
        "notes": list(comparison.report().notes),
    }
    for name, table in {"estimates": comparison.summary(per), **more}.items():
        finite = table.reset_index().replace([np.inf, -np.inf], np.nan)
        document[name] = finite.astype(object).where(pd.notna(finite), None).to_dict("records")
    write_atomically(
        path, f"{json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)}\n".encode()
    )


def write_figure(figure: Figure, path: Path) -> None:
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=300)
    write_atomically(path, image.getvalue())
