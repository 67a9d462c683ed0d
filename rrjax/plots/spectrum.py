"""Drawing a value for each column: along the wavelengths if the names give them, or else in order."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from rrjax.factor.fitted.wavelengths import Axis, find_axis

BLUE = "#1f5f99"
NAMED_COLUMNS = 30
PEAKS = 6
PEAK_HEIGHT = 0.25  # of the highest
PEAK_SPACING = 0.05  # of the axis, between labels on one side of zero


def draw_spectrum(axes: Axes, values: np.ndarray, names: Sequence[str], peaks: int = PEAKS) -> None:
    """A curve that breaks at gaps in the wavelengths, or a stem for each column. Peaks get their names."""
    axis = find_axis(names)
    if axis is None:
        draw_by_column(axes, values, BLUE)
        name_columns(axes, list(names))
        if len(names) > NAMED_COLUMNS:
            _label_peaks(axes, np.arange(len(names)), values, names, peaks)
        return
    axes.axhline(0, color="0.6", linewidth=0.8)
    broken = (np.insert(part, axis.starts, np.nan) for part in (axis.positions, values))
    axes.plot(*broken, ".-", markersize=4 if len(names) <= NAMED_COLUMNS else 1, color=BLUE, linewidth=1)
    axes.set_xlim(axis.positions[0], axis.positions[-1])  # wavenumbers often fall
    axes.set_xlabel(_title(axis), parse_math=False)
    _label_peaks(axes, axis.positions, values, [f"{position:g}" for position in axis.positions], peaks)


def _title(axis: Axis) -> str:
    if unit := re.search(r"(?<![a-z])(nm|[uµμ]m)$", axis.text, re.IGNORECASE):
        return f"Wavelength ({unit[0].lower()})"
    if "cm" in axis.text.lower():
        return "Wavenumber (1/cm)"
    if axis.positions.min() <= 1:
        return "Column number"
    return "Wavelength or wavenumber" if axis.text.lower() in ("", "x") else axis.text


def _label_peaks(
    axes: Axes, positions: np.ndarray, values: np.ndarray, labels: Sequence[str], most: int
) -> None:
    """Label the largest values that are the extreme of their neighbourhood, so that no labels collide."""
    reach = np.ptp(positions) * max(PEAK_SPACING, 0.011 * np.median([len(label) for label in labels]))
    heights = np.abs(values)
    for place in np.argsort(-heights):
        if most == 0 or heights[place] <= PEAK_HEIGHT * heights.max():
            break
        side, point = np.sign(values[place]), (positions[place], values[place])
        if (side * values[np.abs(positions - point[0]) <= reach]).argmax() == (
            np.abs(positions[:place] - point[0]) <= reach
        ).sum():
            edge = "bottom" if side > 0 else "top"
            axes.annotate(
                labels[place],
                point,
                (0, 2 * side),
                textcoords="offset points",
                ha="center",
                va=edge,
                fontsize=7.5,
            )
            most -= 1
    axes.margins(y=0.16)


def draw_by_column(axes: Axes, values: np.ndarray, colour: str) -> None:
    """A stem for each column, as thick as their number allows."""
    axes.vlines(
        range(len(values)), 0, values, color=colour, linewidth=float(np.clip(250 / len(values), 0.6, 8))
    )
    axes.axhline(0, color="0.6", linewidth=0.8)


def name_columns(axes: Axes, names: list[str]) -> None:
    """Label the horizontal axis with the columns' names, or with a few of them if they are many."""
    shown = (
        np.linspace(0, len(names) - 1, len(names) if len(names) <= NAMED_COLUMNS else 7).round().astype(int)
    )
    labels = axes.set_xticks(shown, [names[index] for index in shown], parse_math=False)
    if sum(len(names[index]) for index in shown) > 60:
        for tick in labels:
            tick.label1.set(rotation=45, ha="right", rotation_mode="anchor")
