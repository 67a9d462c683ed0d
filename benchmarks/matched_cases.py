"""The matched data sets that the samplers are timed on, and the measure that they are judged by."""

from typing import NamedTuple

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size

import rrjax
from benchmarks.harness import require_agreement
from rrjax.reference.matched_mle import split_sets

CHANCES = np.array([0.1, 0.5, 0.9])


def paper(count, rho2=0.1, **fields):
    design = rrjax.ThresholdDesign(rho2=rho2, psi=2, **fields)
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), count)
        arrays = jax.device_get(jax.jit(jax.vmap(lambda key: design(key)[0]))(keys))
    differences, case = arrays.groups[0].x, np.arange(2 * design.sets) % 2 == 0
    # Only differences matter, so each control can be a row of zeros.
    rows = np.repeat(differences, 2, axis=1) * case[:, None]
    strata = np.arange(len(case)) // 2
    return [rrjax.MatchedData.from_arrays(x, case, strata, themes=arrays.themes[0]) for x in rows]


def linear(count, sets, exposures, confounders=0, controls=1, effect_sd=0.25):
    """Binary exposures in four themes, with latent correlation 0.6 within a theme and 0.3 between."""
    theme, people = np.arange(exposures) % 4, (sets, controls + 1)

    def draw(rng):
        shared = rng.normal(size=(*people, 4))[..., theme] + rng.normal(size=(*people, 1))
        x = 0.3**0.5 * shared + 0.4**0.5 * rng.normal(size=shared.shape) > 0
        x = 1.0 * np.concatenate([x, rng.random((*people, confounders)) < 0.3], axis=-1)
        utility = x @ rng.normal(0, effect_sd, x.shape[-1]) + rng.gumbel(size=people)
        rows, case = x.reshape(-1, x.shape[-1]), (utility == utility.max(axis=1, keepdims=True)).ravel()
        others = rows[:, exposures:] if confounders else None
        strata = np.repeat(np.arange(sets), controls + 1)
        return rrjax.MatchedData.from_arrays(
            rows[:, :exposures], case, strata, confounders=others, themes=np.eye(4)[theme]
        )

    return [draw(np.random.default_rng(seed)) for seed in range(count)]


def reference_sets(data):
    return split_sets(data.rows.x, data.rows.case, data.rows.set_index)


def peer_arrays(datasets, method):
    """Stacked case-less-control differences, W, and the two-stage centre, which peers are given for free."""

    def differences(data):
        (group,) = data.arrays.groups
        x, present = np.moveaxis(group.x, -2, 0), group.occupied()
        return x[present]

    centres = [np.zeros(len(data.exposures)) for data in datasets]
    if method == "two_stage":
        reduced = rrjax.fit_many(datasets, "reduced")
        centres = [fit.values["estimate"][: len(fit.data.exposures)] for fit in reduced]
    parts = [differences(data) for data in datasets], [data.arrays.themes for data in datasets], centres
    return tuple(np.array(part, "float32") for part in parts)


def worst_ess(draws):
    """NumPyro's effective sample size of the worst coefficient, counting its squared deviations too."""
    draws = np.asarray(draws, float)
    both = np.concatenate([draws, (draws - draws.mean(axis=(0, 1))) ** 2], axis=-1)
    # The estimate for a strongly antithetic chain can come out negative, which is no shortfall.
    ess = effective_sample_size(both)
    return float(np.nan_to_num(ess[~(ess < 0)]).min())


class Run(NamedTuple):
    draws: list  # for each data set: (chain, draw, term)
    seconds: float
    compile_seconds: float | None = None

    @property
    def rate(self):
        return sum(map(worst_ess, self.draws)) / self.seconds


def check_posteriors(name, ours, theirs):
    """Compare three quantiles of each coefficient. Returns the root mean square gap in Monte Carlo errors."""
    gaps = []
    for first, second in zip(ours, theirs, strict=False):
        cuts = np.quantile(first, CHANCES, axis=(0, 1))
        below = [1.0 * (np.asarray(draws)[:, :, None] < cuts) for draws in (first, second)]
        variance = sum(1 / effective_sample_size(each) for each in below) * (CHANCES * (1 - CHANCES))[:, None]
        gaps.append((below[1].mean(axis=(0, 1)) - CHANCES[:, None]) / np.sqrt(variance))
    gap = float(np.sqrt(np.mean(np.square(gaps))))
    require_agreement(f"{name}, in Monte Carlo errors", gap, 1.5)
    return gap
