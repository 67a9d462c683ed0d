"""Running until the Monte Carlo errors are small enough: how many replicates each design needs next."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from rrjax.core.checks import number_between
from rrjax.core.text import counted, suggestion
from rrjax.errors import RrjaxWarning, SettingsError

GROWTH = (1.1, 4.0)  # in one round: enough to be worth a round, and too little for one outlier to mislead
MARGIN = 1.05


def checked_targets(targets: Mapping[str, float] | None) -> dict[str, float]:
    if not isinstance(targets, Mapping | None):
        raise SettingsError(
            f"until_mcse must map measures to errors, as in {{'bias': 0.005}}, not {targets!r}."
        )
    return {
        str(name): number_between(f"until_mcse[{name!r}]", size, 0) for name, size in (targets or {}).items()
    }


def next_replicates(
    table: pd.DataFrame, targets: dict[str, float], replicates: list[int], most: int
) -> list[int]:
    """The same numbers once it is done. They depend on the table alone, so a rerun repeats them."""
    for name in targets.keys() - set(table["measure"]):
        raise SettingsError(
            f"until_mcse names {name!r}, which is no measure of this study. "
            f"{suggestion(name, table['measure'].unique())}"
        )
    rows = table[table["measure"].isin(targets.keys())]
    # A proportion that has been 0 or 1 every time shows no error. By the rule of three it may be 3 / n away.
    unseen = (rows["mcse"] == 0) & rows["value"].isin([0, 1]) & (rows["measure"] != "relative_precision")
    error = rows["mcse"].mask(unseen, np.sqrt(3) / rows["n_ok"])
    # With one fit there is no error yet. With none, more data sets would hardly help.
    shortfall = (error / rows["measure"].map(targets)).mask(rows["n_ok"] == 1, np.inf) ** 2
    wanted = list(replicates)
    for design, worst in shortfall.groupby(rows["design"]).max().items():
        if worst > 1:
            grown = int(np.ceil(replicates[design] * np.clip(MARGIN * worst, *GROWTH)))
            wanted[design] = max(min(grown, most), replicates[design])
    if wanted == replicates and len(short := rows[~(shortfall <= 1)]):
        first = short.iloc[0]
        warnings.warn(
            f"{counted(len(short), 'row')} of the table did not reach `until_mcse`, such as "
            f"{first['measure']!r} of {first['method']!r} in design {first['design']}, whose error is "
            f"{first['mcse']:.2g} from {first['n_ok']:,} fits. Raise `max_replicates`, unless the method "
            "always fails.",
            RrjaxWarning,
            stacklevel=3,
        )
    return wanted
