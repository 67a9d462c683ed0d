"""The way from checked data to converged draws, and from those back to the user's columns and units."""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from rrjax.core.devices import prefer_cpu
from rrjax.core.progress import progress_bar
from rrjax.errors import DataError, EstimationError
from rrjax.factor.inputs import Training
from rrjax.factor.joint.chains import ThreadedChains
from rrjax.factor.joint.model import Rows, contrast_rows
from rrjax.factor.joint.reporting import BY_COLUMN, convergence_error, diagnostics_table
from rrjax.factor.joint.sampler import sample
from rrjax.factor.joint.settings import JointSettings
from rrjax.factor.joint.summaries import Draws
from rrjax.factor.replicates import average_scans
from rrjax.factor.scaling import Scaling, standardise

# In multiplications. A smaller sweep is hundreds of tiny steps, each of which a GPU would have to launch.
SMALL_SWEEP = 10**8


class Problem(NamedTuple):
    """One data set as the sampler sees it: a row for each sample, and the standardised columns in use."""

    rows: Rows
    k: int
    columns: np.ndarray  # the names of those that take part
    scaling: Scaling[np.ndarray]
    x_mean: np.ndarray  # of the labelled rows
    y_mean: float
    y_scale: float
    scatter: np.ndarray  # how each scan differs from its sample's mean

    @classmethod
    def of(cls, data: Training, columns: np.ndarray, settings: JointSettings) -> Problem:
        X, y, scatter = average_scans(data.X, data.y)
        scaling, (y, y_mean, y_scale) = data.scaling, standardise(y)
        if y_scale == 0:
            raise DataError(f"The response {data.responses[0]!r} is constant. Give one that varies.")
        x, unlabelled = (scaling.apply(rows)[:, scaling.used] for rows in (X, data.unlabelled))
        k = settings.factors_for(len(x), len(unlabelled), x.shape[1])
        with jax.enable_x64(True):
            rows = jax.tree.map(np.asarray, contrast_rows(x, y, unlabelled, k))
        return cls(rows, k, columns[scaling.used], scaling, X.mean(0), float(y_mean), float(y_scale), scatter)

    def sample(
        self, key: PRNGKeyArray, settings: JointSettings, progress: bool | None
    ) -> tuple[Draws, pd.DataFrame, int]:
        """Draws that meet the targets, their diagnostics, and the sweeps of each chain."""
        prior = settings.prior.with_reliability(self.scaling.reliability[self.scaling.used], self.rows.count)
        small = min(self.rows.x.shape) * self.rows.x.size < SMALL_SWEEP
        device = prefer_cpu() if small else nullcontext()
        with jax.enable_x64(True), device, progress_bar("sweeps", progress) as report:
            chains = ThreadedChains(self.rows, jax.tree.map(np.asarray, prior), report)
            posterior = sample(key, chains, settings, self.k, False, settings.max_sweeps)
            spent = int(posterior.sweeps)
            left = settings.max_sweeps - spent
            if posterior.shortfall > 1 and settings.can_jump(self.k) and left >= settings.least_sweeps:
                posterior = sample(key, chains, settings, self.k, True, left)
                posterior = posterior._replace(sweeps=spent + posterior.sweeps)
        if not np.isfinite(posterior.kept.draws["coef"]).all():
            raise EstimationError("A draw was not finite. Use fewer factors, or a slab_variance nearer 1.")
        table = diagnostics_table(posterior, self.columns, self.k)
        if posterior.shortfall > 1:
            raise convergence_error(posterior, table, settings, self.k)
        return posterior.kept.draws, table, int(posterior.sweeps)

    def mixture(self, rows: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """New rows, and the draws of the coefficients and of the noise's SD, all standardised.

        The noise includes the uncertainty of the mean of y, and what one scan adds to an average of several.
        """
        centred = ((rows - self.x_mean) / self.scaling.scale)[:, self.scaling.used]
        coef = np.reshape(draws["coef"], (-1, len(self.columns)))
        scanning = np.mean((self.scatter @ self.restore("coef", coef.mean(0)) / self.y_scale) ** 2)
        variance = np.ravel(draws["residual_sd"]) ** 2 * (1 + 1 / (self.rows.n_labelled + 1))
        return centred, coef, np.sqrt(variance + scanning)

    def restore(self, name: str, values: np.ndarray | Array) -> np.ndarray:
        """A copy of a quantity's values, with every column of X and in the user's units."""
        values = np.asarray(values)
        if name == "coef":
            return self.widen(values) * (self.y_scale / self.scaling.scale)
        if name == "residual_sd":
            return values.astype(float) * self.y_scale
        return self.widen(values) if name in BY_COLUMN else values.copy()

    def widen(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Put back the columns that took no part."""
        wide = np.full((*values.shape[:-1], len(self.x_mean)), fill, values.dtype)
        wide[..., self.scaling.used] = values
        return wide
