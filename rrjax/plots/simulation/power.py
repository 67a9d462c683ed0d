"""Power and the false-positive rate against the size of a study."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rrjax.errors import SettingsError
from rrjax.plots.simulation.curves import MEASURE_TITLES, add_legend, designs_along, draw_curves, failure_note
from rrjax.plots.style import add_note, panels
from rrjax.study.results.result import StudyResult

MEASURES = ("power", "false_positive_rate")


def plot_power(
    result: StudyResult, group: str = "all", target: float = 0.8, *, ax: Axes | None = None, **where: object
) -> Figure:
    """Draw each method's power and false-positive rate against the number of sets.

    A study whose fit fails finds nothing, so a failed fit counts as selecting no exposure.

    Args:
        result: From `simulate_power`, or any study whose designs differ in `sets`.
        group: The terms whose power is averaged. By default, every exposure that has an effect.
        target: The power at which a guide line is drawn.
        ax: Axes to draw the power on, without the false-positive rate.
        **where: Values of the designs' other fields, to choose among them.

    Returns:
        The figure.

    Raises:
        SettingsError: If the group has no power, or `where` does not leave one design for each size.
    """
    designs = designs_along(result.designs(), "sets", where)
    table, failures = result.table(failed="not_selected"), result.failures()
    table = table[table["design"].isin(designs) & table["measure"].isin(MEASURES)]
    if not (table["group"] == group).any() and (group != "all" or table.empty):
        choices = ", ".join(table["group"].unique()) or "none, since no method has intervals for true effects"
        raise SettingsError(f"The study has no power for the group {group!r}. Its groups are {choices}.")
    widest = "all" if (table["group"] == "all").any() else table["group"].iloc[0]  # a lone term has no "all"
    groups = {"power": widest if group == "all" else group, "false_positive_rate": widest}
    curves = {name: table[(table["measure"] == name) & (table["group"] == groups[name])] for name in MEASURES}
    curves = {name: rows for name, rows in curves.items() if len(rows)}
    if ax is not None:
        curves = dict(list(curves.items())[:1])
    with panels(1, len(curves), (1.5 + 2.75 * len(curves), 3.5), ax) as (figure, grid):
        for axes, (name, rows) in zip(grid[0], curves.items(), strict=True):
            draw_curves(axes, rows, "sets", result.methods)
            title = f"Power for {group}" if name == "power" and group != "all" else MEASURE_TITLES[name]
            top = 1.02 if name == "power" else max(axes.get_ylim()[1], 0.1)
            axes.set(xlabel="Matched sets", ylabel=title, ylim=(0, top))
            axes.axhline(target if name == "power" else 0.05, color="#777777", linewidth=0.8, linestyle=":")
        add_legend(figure, result.methods, ax)
        failed = failure_note(failures[failures["design"].isin(designs)], "count as finding nothing")
        add_note(
            figure,
            f"An exposure is found if its interval excludes 0. Bars are 95% Monte Carlo intervals. {failed}",
            ax,
        )
    return figure
