"""The way from checked data to converged draws, and to what is kept of them."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from rrjax.core.devices import prefer_cpu
from rrjax.core.progress import progress_bar
from rrjax.errors import DataError, EstimationError
from rrjax.factor.fitted.domain import Domain, fit_domain
from rrjax.factor.inputs import Training
from rrjax.factor.joint.chains import ThreadedChains
from rrjax.factor.joint.model import Prior, Rows, contrast_rows, unique_share
from rrjax.factor.joint.prediction import predictive_sd
from rrjax.factor.joint.reporting import convergence_error
from rrjax.factor.joint.results import QUANTILES, Means, Results, Units
from rrjax.factor.joint.sampler import sample
from rrjax.factor.joint.settings import JointSettings
from rrjax.factor.replicates import average_scans
from rrjax.factor.scaling import standardise

# In multiplications. A smaller sweep is hundreds of tiny steps, each of which a GPU would have to launch.
SMALL_SWEEP = 10**8
COLLINEAR = 0.1  # residuals with a smaller `unique_share` get the extra moves, and jumps from the start
MOST_LEVERAGE = 0.95  # of a training row; nearer 1, its held-out leverage would be Monte Carlo error


class Converged(NamedTuple):
    """Draws that meet the targets, standardised."""

    draws: dict[str, np.ndarray]
    ess: np.ndarray
    rhat: np.ndarray
    sweeps: int  # of each chain


class Problem(NamedTuple):
    """One data set as the sampler sees it: a row for each sample, and the standardised columns in use."""

    rows: Rows
    k: int
    unique_share: float
    columns: np.ndarray  # the names of those that take part
    reliability: np.ndarray  # likewise
    units: Units

    @classmethod
    def of(cls, data: Training, columns: np.ndarray, settings: JointSettings) -> Problem:
        X, y, _ = average_scans(data.X, data.y)
        scaling, (y, y_mean, y_scale) = data.scaling, standardise(y)
        if y_scale == 0:
            raise DataError(f"The response {data.responses[0]!r} is constant. Give one that varies.")
        x, unlabelled = (scaling.apply(rows)[:, scaling.used] for rows in (X, data.unlabelled))
        k = settings.factors_for(len(x), len(unlabelled), x.shape[1])
        with jax.enable_x64(True):
            rows = jax.tree.map(np.asarray, contrast_rows(x, y, unlabelled, k))
            unique = float(unique_share(rows, k))
        rows = replace(rows, collinear=unique < COLLINEAR)
        units = Units(scaling.used, X.mean(0), scaling.scale, y_mean, y_scale)
        return cls(rows, k, unique, columns[scaling.used], scaling.reliability[scaling.used], units)

    def prior(self, settings: JointSettings) -> Prior:
        with jax.enable_x64(True):
            return jax.tree.map(
                np.asarray, settings.prior_for(self.rows, self.reliability, self.unique_share)
            )

    def sample(self, key: PRNGKeyArray, settings: JointSettings, progress: bool | None) -> Converged:
        """Raise `ConvergenceError` if the targets cannot be met."""
        small = min(self.rows.x.shape) * self.rows.x.size < SMALL_SWEEP
        device = prefer_cpu() if small else nullcontext()
        with jax.enable_x64(True), device, progress_bar("sweeps", progress) as report:
            chains, can_jump = (
                ThreadedChains(self.rows, self.prior(settings), report),
                settings.can_jump(self.k),
            )
            jumps = can_jump and self.rows.collinear
            posterior = sample(key, chains, settings, self.k, jumps, settings.max_sweeps)
            spent = int(posterior.sweeps)
            left = settings.max_sweeps - spent
            if posterior.shortfall > 1 and can_jump and not jumps and left >= settings.least_sweeps:
                posterior = sample(key, chains, settings, self.k, True, left)
                posterior = posterior._replace(sweeps=spent + posterior.sweeps)
        if not np.isfinite(posterior.kept.draws["coef"]).all():
            raise EstimationError("A draw was not finite. Use fewer factors, or a slab_variance nearer 1.")
        if posterior.shortfall > 1:
            raise convergence_error(posterior, self.columns, settings, self.k)
        draws, (ess, rhat) = jax.tree.map(np.asarray, (posterior.kept.draws, posterior.diagnostics))
        return Converged(draws, ess, rhat, int(posterior.sweeps))

    def summarise(self, data: Training, settings: JointSettings, found: Converged) -> Results:
        X, _, scatter = average_scans(data.X, data.y)
        means = Means(**{name: np.asarray(part.mean((0, 1), float)) for name, part in found.draws.items()})
        coef = found.draws["coef"].reshape(-1, len(self.columns))
        variance = np.mean(found.draws["residual_sd"] ** 2, dtype=float)
        scan_errors = scatter @ self.units.restore("coef", means.coef) / self.units.y_scale
        return Results(
            units=self.units,
            means=means,
            coef_sd=coef.std(0, dtype=float),
            coef_quantiles=np.quantile(coef, QUANTILES, axis=0).astype(coef.dtype),
            ess=found.ess,
            rhat=found.rhat,
            sweeps=np.asarray(found.sweeps),
            max_direct_effects=np.minimum(self.prior(settings).max_own, len(self.columns)),
            samples=np.asarray(len(X)),
            residual_variance=variance,
            scan_variance=np.mean(scan_errors**2),
            domain=self._domain(X, coef / np.sqrt(variance, dtype=coef.dtype)),
        )

    def _domain(self, X: np.ndarray, coef: np.ndarray) -> Domain:
        """Mimic each sample's leverage had it been held out. `coef` has draws, over the noise's SD."""
        rows = self.units.standardise(X)
        share = np.minimum(predictive_sd(rows, coef, np.zeros(1)) ** 2 + 1 / len(X), MOST_LEVERAGE)
        held_out = share / (1 - share) - 1 / len(X)
        trust, samples = self.units.widen(self.reliability), np.arange(len(X))
        return fit_domain(X, trust, np.zeros(len(trust), bool), np.full(len(X), -1), samples, held_out)[0]
