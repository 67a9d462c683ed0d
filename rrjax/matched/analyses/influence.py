"""How much each estimate owes to each set."""

from __future__ import annotations

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from rrjax.core.checks import flag
from rrjax.core.compiling import compiled
from rrjax.matched.analyses.fitting import free_directions
from rrjax.matched.likelihood.conditional import Groups, information, unit_scores
from rrjax.matched.results.fit import Fit


def influence(fit: Fit, *, standardised: bool = False) -> pd.DataFrame:
    """Each set's dfbeta: to first order, the estimate less the one that the other sets alone would give.

    These are R's `residuals(fit, "dfbeta", collapse = set)`. A set is left out with all its weight or count.
    Without matching each person is a set. In a cohort with sampling weights each row is.

    Args:
        fit: A fit of "full" or "reduced".
        standardised: Divide by each estimate's standard error, the one that ignores clusters: R's "dfbetas".

    Returns:
        A row for each set, sorted by its id, and a column for each term, for one unit of that term.

    Raises:
        SettingsError: If the fit is not by maximum likelihood.
        EstimationError: If it has no estimate.
    """
    free, data = free_directions(fit, "Influence"), fit.data
    with jax.enable_x64(True):
        scores, curvature = jax.device_get(_derivatives(data.arrays.groups, fit.working_coefficients()))
    covariance = free @ np.linalg.solve(free.T @ curvature @ free, free.T)
    sets = data.slots[data.slots >= 0]
    changes = scores[data.slots >= 0] @ covariance[:, : len(data.terms)]
    if data.sets.weight is not None:
        changes *= data.sets.weight[sets, None]
    unit = data.scale
    if flag("standardised", standardised):
        unit = np.sqrt(np.diag(covariance))[: len(data.terms)]
    table = pd.DataFrame(
        changes / np.where(unit > 0, unit, 1), data.set_labels[sets], pd.Index(data.terms, name="term")
    )
    return table.iloc[
        np.argsort(pd.factorize(table.index, sort=True)[0])
    ]  # this sorts numbers among text too


@compiled()
def _derivatives(groups: Groups, coefficients: Float[Array, " terms"]) -> tuple[Array, Array]:
    return unit_scores(groups, coefficients), information(groups, coefficients)
