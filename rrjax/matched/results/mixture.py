"""Exposures raised together, and each one's share of the effect."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rrjax.core.text import listed, suggestion
from rrjax.errors import SettingsError
from rrjax.matched.data.columns import Names, as_names
from rrjax.matched.results.codebook import Codebook, increments
from rrjax.matched.results.increments import Per

ALL = "all"


def rises(codebook: Codebook, per: Per, exposures: Names) -> pd.DataFrame:
    """How far each term is raised, in its own units: a row for all the exposures, and one for each theme."""
    if exposures is None and codebook.entangled:
        raise SettingsError(
            f"{listed(codebook.entangled, 4)} cannot all be raised together: they are levels of one "
            "category, or parts of a spline or an interaction. Name the terms to raise with exposures= "
            "(--mixture-of on the command line), or use contrast."
        )
    raised = codebook.exposures if exposures is None else [str(name) for name in as_names(exposures)]
    if not raised:
        raise SettingsError("A mixture needs at least one exposure.")
    if unknown := sorted(set(raised) - set(codebook.exposures)):
        raise SettingsError(
            f"There is no exposure {unknown[0]!r}. {suggestion(unknown[0], codebook.exposures)}"
        )
    members = np.vstack([np.ones(len(codebook.exposures), bool), codebook.themes.matrix.T != 0])
    members = np.pad(members & np.isin(codebook.exposures, raised), [(0, 0), (0, len(codebook.confounders))])
    names = [ALL, *(f"{name} (theme)" if name == ALL else name for name in codebook.themes.names)]
    table = pd.DataFrame(
        members * increments(codebook, per)[0], pd.Index(names, name="theme"), codebook.terms
    )
    return table[members.any(axis=1)]


def shares(summary: pd.DataFrame, rise: pd.Series) -> pd.DataFrame:
    """`summary` is per unit. The shares in each direction sum to one."""
    rise = rise[rise != 0].rename_axis("exposure")
    effect = summary.loc[rise.index, "estimate"] * rise
    direction = np.select([effect > 0, effect < 0], ["positive", "negative"], "")
    share = (effect / effect.groupby(direction).transform("sum")).fillna(0.0)
    table = {
        "per": rise,
        "estimate": effect,
        "direction": direction,
        "share": share,
        "theme": summary["theme"],
    }
    return pd.DataFrame(table, rise.index)
