"""How much the default's conclusions owe to the width of its prior."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import cast

from rrjax.errors import SettingsError
from rrjax.matched.analyses.comparison import compare
from rrjax.matched.analyses.fitting import OneStudy, check_is_data
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.methods.registry import resolve
from rrjax.matched.results.comparison import Comparison

ODDS_RATIOS = (2, 6, 30)


def prior_sensitivity(
    data: OneStudy, odds_ratios: Iterable[float] = ODDS_RATIOS, *, seed: int = 0, **options: object
) -> Comparison:
    """Fit `partial_factor` under priors of several widths, side by side.

    Args:
        data: The study, or a list of its completed copies.
        odds_ratios: Values of `PartialFactorPrior.odds_ratio`. By default: narrow, the usual one, and wide.
        seed: As for `fit`.
        **options: Other settings of `PartialFactorPrior`, for every fit.

    Returns:
        The fits, labelled like "prior OR 6" or "prior HR 6", to print, tabulate or plot.

    Raises:
        SettingsError: If an odds ratio or an option is out of range.
        EstimationError: If no fit converged.
    """
    if "odds_ratio" in options or not isinstance(odds_ratios, Iterable):
        raise SettingsError("Give the prior's widths as a list, such as odds_ratios=[2, 6, 30].")
    methods = {each: resolve("partial_factor", odds_ratio=each, **options) for each in odds_ratios}
    first = cast(StudyData, data[0] if isinstance(data, Sequence) and data else data)
    check_is_data(first)
    labelled = {f"prior {first.kind.short} {each:g}": method for each, method in methods.items()}
    return compare(data, labelled, seed=seed)
