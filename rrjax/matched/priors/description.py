"""A prior in the words of a paper: ranges of odds ratios, before the data and as the data left them."""

from __future__ import annotations

import numpy as np

from rrjax.matched.priors.base import Prior, Scales

DRAWS = 400  # of the scales: enough for two digits


def describe(prior: Prior, draws: Scales) -> str:
    """`draws` holds the posterior draws of the prior's scales, among other things."""
    flat = {name: draws[name].ravel().astype(float) for name in prior.typical()}
    chosen = {name: values[:: max(len(values) // DRAWS, 1)] for name, values in flat.items()}
    medians = ", ".join(f"{name} = {np.median(values):.2g}" for name, values in flat.items())
    if (before := prior.likely_scales()) is None:
        return f"the prior is {prior!r}. The data chose {medians} (posterior medians, on the working scale)."
    return (
        "the prior puts an exposure's odds ratio per working unit, relative to its theme's, within "
        f"{_ranges(prior, before)}. The data chose {_ranges(prior, chosen)} ({medians})."
    )


def _ranges(prior: Prior, scales: Scales) -> str:
    half, most = (np.exp(min(prior.limit_of(share, scales), 700)) for share in (0.5, 0.95))
    return f"{1 / half:.2g} to {half:.3g} for half of the exposures and {1 / most:.2g} to {most:.3g} for 95%"
