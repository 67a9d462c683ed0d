"""What the figures of simulation studies share: a curve for each method, over the designs that are chosen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rrjax.errors import SettingsError
from rrjax.plots.style import COLOURS

MARKERS = "os^DvPX*h"  # one for each colour, so that lines differ in grey print too
KNOWN_METHODS = {
    "full": "Full MLE",
    "reduced": "Reduced MLE",
    "two_stage": "Two-stage lasso",
    "lasso": "Bayesian lasso",
    "ridge": "Bayesian ridge",
}
MEASURE_TITLES = {
    "bias": "Bias",
    "relative_bias": "Relative bias",
    "empirical_se": "Empirical standard error",
    "model_se": "Model standard error",
    "model_se_relative_error": "Error of the model standard error, %",
    "relative_precision": "Relative precision, %",
    "mse": "Mean squared error",
    "coverage": "Coverage",
    "bias_eliminated_coverage": "Bias-eliminated coverage",
    "width": "Interval width",
    "power": "Power",
    "false_positive_rate": "False-positive rate",
    "fdr": "False discovery rate",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}


def method_style(label: str, labels: Sequence[str]) -> dict:
    """The paper's methods look the same in every figure."""
    places = {name: place for place, name in enumerate(KNOWN_METHODS) if name in labels}
    free = [place for place in range(len(labels) + len(places)) if place not in places.values()]
    others = [each for each in labels if each not in places]
    place = places[label] if label in places else free[others.index(label)]
    return {
        "color": COLOURS[place % len(COLOURS)],
        "marker": MARKERS[place % len(MARKERS)],
        "linestyle": "--" if label in ("full", "reduced") else "-",
        "linewidth": 1.2,
        "markersize": 4,
    }


def draw_curves(axes: Axes, rows: pd.DataFrame, x: str, labels: Sequence[str]) -> None:
    """Each method's `value` against `x`, with a 95% Monte Carlo interval."""
    numeric = rows[x].dtype.kind in "iuf"
    for label, own in rows.groupby("method", sort=False):
        curve = own.sort_values(x) if numeric else own
        places = curve[x] if numeric else curve[x].astype(str)
        axes.errorbar(
            places, curve["value"], 1.96 * curve["mcse"], elinewidth=0.7, **method_style(label, labels)
        )
    if numeric and rows[x].nunique() <= 6:
        ticks = sorted(rows[x].unique())
        axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])


def add_legend(figure: Figure, labels: Sequence[str], ax: Axes | None = None) -> None:
    """Name the methods above the figure, or inside `ax` if the figure is the user's."""
    handles = [Line2D([], [], **method_style(label, labels)) for label in labels]
    names = [KNOWN_METHODS.get(label, label) for label in labels]
    if ax is not None:
        ax.legend(handles, names, frameon=False)
        return
    columns = max(int(figure.get_figwidth() / (0.45 + 0.06 * max(map(len, names)))), 1)
    figure.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False, columnspacing=1.2)


def failure_note(failures: pd.DataFrame, treatment: str) -> str:
    """`failures` is part of `StudyResult.failures()`."""
    totals = failures.groupby("method", sort=False)[["n_ok", "n_failed"]].sum()
    parts = [
        f"{KNOWN_METHODS.get(label, label)} {failed:,} of {fitted + failed:,}"
        for label, fitted, failed in totals.itertuples()
        if failed
    ]
    return f"Failed fits {treatment}: {'; '.join(parts)}." if parts else "No fit failed."


def designs_where(designs: pd.DataFrame, where: Mapping[str, object], *needed: str) -> pd.DataFrame:
    """The rows of `StudyResult.designs()` that match `where`. They must have the fields that are `needed`."""
    for name in (*needed, *where):
        if name not in designs:
            raise SettingsError(
                f"The designs have no field {name!r}. They have {', '.join(designs.columns)}."
            )
    for name, value in where.items():
        if not (designs[name] == value).any():
            raise SettingsError(
                f"No design has {name}={value!r}. Choose from {designs[name].unique().tolist()}."
            )
        designs = designs[designs[name] == value]
    return designs


def varied_fields(designs: pd.DataFrame) -> list[str]:
    return [name for name in designs.columns[1:] if designs[name].nunique(dropna=False) > 1]


def measure_rows(table: pd.DataFrame, measure: str, group: str | None) -> pd.DataFrame:
    """A table's rows for one measure, and for one group if it is named."""
    for column, wanted in [("measure", measure), ("group", group)]:
        if wanted is not None:
            if not (table[column] == wanted).any():
                raise SettingsError(
                    f"There is no {column} {wanted!r}. Choose from {', '.join(table[column].unique())}."
                )
            table = table[table[column] == wanted]
    return table


def designs_along(designs: pd.DataFrame, x: str, where: Mapping[str, object]) -> pd.Series:
    """The designs that match `where`, which must leave one for each value of `x`."""
    designs = designs_where(designs, where, x)
    if designs[x].duplicated().any():
        others = [name for name in varied_fields(designs) if name != x]
        raise SettingsError(
            f"Several designs have the same {x}. Choose among them by {', '.join(others) or 'design'}, as a "
            "keyword argument."
        )
    return designs["design"]
