"""The Gibbs sampler that draws the gaps, run until its copies are as good as independent."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from rrjax.core.progress import progress_bar
from rrjax.errors import ConvergenceError
from rrjax.matched.analyses.imputing.hazards import CoxOutcome
from rrjax.matched.analyses.imputing.latent import Latent
from rrjax.matched.analyses.imputing.normal_model import NormalModel

WARMUP, LEAST_SWEEPS = 50, 200
LEAST_DRAWS = 20  # effective ones: a shorter chain cannot show how slowly it moves
MOST_SPACING = 1000  # sweeps between two copies


class Chain:
    """`outcome` has a value for each person. `cox` is given where the normal model leaves the outcome out."""

    def __init__(
        self,
        latents: Sequence[Latent],
        model: NormalModel,
        outcome: np.ndarray,
        cox: CoxOutcome | None,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.outcome, self.cox, self.rng = model, outcome, cox, rng
        self.values = np.vstack([latent.start(rng) for latent in latents])
        ends = itertools.accumulate(latent.width for latent in latents)
        self.parts = [(each, slice(end - each.width, end)) for each, end in zip(latents, ends, strict=True)]

    def sweep(self) -> None:
        """Draw the parameters, and then each normal variable given all the others."""
        values, cox, rng = self.values, self.cox, self.rng
        errors, precision = self.model.draw(values, rng)
        if cox:
            cox.redraw(np.vstack([latent.terms(values[part]) for latent, part in self.parts]), rng)
        for latent, part in self.parts:
            for row, unknown in enumerate(latent.unknowns(values[part]), part.start):
                people, variance = unknown.people, 1 / precision[row, row]
                old, before = values[row, people], values[part, latent.gaps]
                mean = old - variance * (precision[row] @ errors)[people]
                values[row, people] = unknown.draw(mean, np.sqrt(variance), rng)
                if cox:
                    change = latent.terms(values[part, latent.gaps]) - latent.terms(before)
                    refused = ~cox.accept(latent.gaps, cox.coefficients[part] @ change, rng)
                    values[part, latent.gaps[refused]] = before[:, refused]
                errors[row, people] += values[row, people] - old
        # No category changes when its variables are stretched, so their scale would otherwise drift.
        factor, sd = np.ones(len(values)), self.model.sd
        for latent, part in self.parts:
            if not latent.has_scale:
                factor[part] = latent.width / sd[part].sum()
        values *= factor[:, None]
        self.model.rescale(factor)

    def watched(self) -> np.ndarray:
        """For each term, the sum of its imputed values and of their products with the outcome."""
        sums = np.empty((len(self.values), 2))
        for latent, part in self.parts:
            terms = latent.terms(self.values[part, latent.gaps])
            sums[part, 0], sums[part, 1] = terms.sum(axis=1), terms @ self.outcome[latent.gaps]
        return sums

    def imputed(self) -> dict[Hashable, np.ndarray]:
        return {latent.name: latent.imputed(self.values[part]) for latent, part in self.parts}


def draw_copies(chain: Chain, copies: int) -> tuple[list[dict[Hashable, np.ndarray]], int]:
    """Each copy's imputed values, by column, and the sweeps between copies.

    The chain's length is doubled until it has an effective draw of each watched sum for each copy.
    """
    spacing, needed = -(-LEAST_SWEEPS // copies), max(copies, LEAST_DRAWS)
    kept: list[dict[Hashable, np.ndarray]] = []
    trace: list[np.ndarray] = []
    with progress_bar("sweeps", poll=lambda: ("Imputing", len(trace), copies * spacing)):
        for _ in range(WARMUP):
            chain.sweep()
        while True:
            while len(kept) < copies:
                for _ in range(spacing):
                    chain.sweep()
                    trace.append(chain.watched())
                kept.append(chain.imputed())
            draws = effective_draws(np.array(trace)).min(axis=1)
            if draws.min() >= needed:
                return kept, spacing
            if len(trace) >= MOST_SPACING * needed:
                slowest = min(chain.parts, key=lambda each: draws[each[1]].min())[0]
                raise ConvergenceError(
                    f"The imputed values of {slowest.name!r} had not settled after {len(trace):,} sweeps. "
                    "Its measured values say too little about the rest, or it nearly repeats another column. "
                    "Leave it out, merge its rare categories, or enter it as detected or not."
                )
            spacing, kept = 2 * spacing, kept[1::2]


def effective_draws(trace: np.ndarray) -> np.ndarray:
    """Along the first axis, from the autocorrelations before the first negative pair (Geyer, 1992)."""
    length = len(trace)
    spectrum = np.abs(np.fft.rfft(trace - trace.mean(axis=0), 2 * length, axis=0)) ** 2
    covariance = np.fft.irfft(spectrum, axis=0)[: length // 2 * 2]
    pairs = np.minimum.accumulate(covariance[::2] + covariance[1::2]).clip(min=0)
    varies = np.ptp(trace, axis=0) > 0
    return length / np.maximum(2 * pairs.sum(axis=0) / np.where(varies, covariance[0], np.inf) - 1, 1)
