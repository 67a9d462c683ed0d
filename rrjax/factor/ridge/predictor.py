"""All that a fitted regressor knows, as NumPy arrays. Predicting from it imports no JAX."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rrjax.factor.fitted.domain import Domain, fit_domain
from rrjax.factor.fitted.oddities import Oddities, blanks_are_usual, find_blanks
from rrjax.factor.fitted.preparation import Preparation
from rrjax.factor.fitted.record import Record
from rrjax.factor.inputs import Training
from rrjax.factor.ridge.curve import Curve
from rrjax.factor.ridge.uncertainty import Noise, RidgeLeverage

if TYPE_CHECKING:
    from rrjax.factor.ridge.module import PartialFactorRidge

NEARLY_CERTAIN = 0.95
FAR = 5.0  # standard deviations in the median column


class Tuning(NamedTuple):
    """For each number of factors, the chosen penalties and the held-out error over their grid."""

    n_factors: np.ndarray
    tau_f: np.ndarray
    tau_r: np.ndarray
    grid_f: np.ndarray
    grid_r: np.ndarray
    error: np.ndarray


class Predictor(NamedTuple):
    """The fields' names are those of the saved format. The last two give the training rows away."""

    coef: np.ndarray
    intercept: np.ndarray
    x_mean: np.ndarray
    x_scale: np.ndarray
    cv_rmse: np.ndarray
    shares: np.ndarray
    tuning: Tuning
    noise: Noise
    blanks_are_usual: np.ndarray  # whether a share of the training rows were flat, as sparse counts can be
    curve: Curve | None = None
    importances: np.ndarray | None = None  # a version 1 file has none
    domain: Domain | None = None  # a version 1 file has `ridge_leverage` in its place
    oddities: Oddities | None = None
    loadings: np.ndarray | None = None  # (members, columns, factors)
    ridge_leverage: RidgeLeverage | None = None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        linear = rows @ self.coef.T + self.intercept
        return linear if self.curve is None else linear + np.asarray(self.curve(rows))

    def standard_errors(self, rows: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        leverage = self.ridge_leverage if self.domain is None else self.domain.leverage
        assert leverage is not None
        return np.asarray(self.noise(leverage(rows), prediction))

    def outside(self, rows: np.ndarray, blank: np.ndarray) -> np.ndarray:
        """Which rows are over a limit, blank or odd. Without a domain, only the grossest can be told."""
        if self.domain is None:
            over = np.median(np.abs(rows - self.x_mean) / self.x_scale, axis=1) > FAR
        else:
            over = self.domain.over(self.domain.measures(rows))
        odd = False if self.oddities is None else self.oddities(rows, self.x_mean)
        return over | odd | (blank & ~self.blanks_are_usual)

    def curve_tells(self) -> bool:
        """Whether the curve has so many axes that the distance from them picks out the training rows."""
        if self.curve is None or self.domain is None:
            return False
        axes = np.linalg.matrix_rank(_directions(self.curve) * self.x_scale)
        return bool(self.domain.telling[:axes].max(initial=0) > NEARLY_CERTAIN)

    def excess(self, rows: np.ndarray) -> float:
        """How many times over its limits the median row lies."""
        if self.domain is None or not len(rows):
            return 0.0
        return float(np.median((self.domain.measures(rows) / self.domain.limits).max(axis=1)))


class Fitted(NamedTuple):
    """A regressor's whole state after `fit`."""

    predictor: Predictor
    preparation: Preparation
    record: Record | None
    columns: list[str] | None  # the user's names, if there were any
    responses: list[str]


def conclude(
    model: PartialFactorRidge, data: Training, raw: np.ndarray, preparation: Preparation, labels: np.ndarray
) -> tuple[Predictor, Record]:
    """Keep what prediction needs of a module that was fitted to `data`, and find its domain."""
    predicted, leverage, folds, samples = map(np.asarray, model.held_out)
    trust = data.scaling.used * data.scaling.reliability
    spectra = raw[:, ~preparation.bypass] if preparation.bypass.any() else raw
    usual = blanks_are_usual(spectra)
    blank = find_blanks(spectra) & (not usual)
    domain, measures = fit_domain(data.X, trust, preparation.covariates, folds, samples, leverage, blank)
    members, noise = model.members, model.uncertainty.noise
    predictor = Predictor(
        coef=np.asarray(model.coef),
        intercept=np.asarray(model.intercept),
        x_mean=domain.subspace.mean,
        x_scale=np.asarray(model.x_scale),
        cv_rmse=np.asarray(model.cv_rmse),
        shares=np.asarray(model.shares),
        tuning=Tuning(*map(np.asarray, (members.n_factors, members.tau_f, members.tau_r, *members.surface))),
        noise=noise,
        blanks_are_usual=np.asarray(usual),
        curve=_trimmed(model.curve, domain.subspace.mean, np.asarray(model.x_scale)),
        importances=np.asarray(model.importances),
        domain=domain,
        oddities=Oddities.of(data.X, domain.subspace.mean, preparation.covariates),
        loadings=np.asarray(members.loadings),
    )
    outside = domain.over(measures) | blank
    errors = np.asarray(noise(leverage, predicted))
    return predictor, Record(labels, data.y, predicted, errors, measures, outside, folds)


def _trimmed(curve: Curve | None, mean: np.ndarray, scale: np.ndarray) -> Curve | None:
    """The same curve, without the parts that prediction does not use and that could give rows away."""
    if curve is None or not curve.share.any():
        return None
    curve = curve._replace(projection=curve.projection * (curve.share > 0)[..., None, None])
    # Two means over slightly different rows would differ by those rows. Keep only the difference that counts.
    directions = np.vstack([_directions(curve), curve.slope]) * scale
    basis = np.linalg.qr(directions[directions.any(axis=1)].T)[0]
    return curve._replace(mean=mean + scale * (basis @ (basis.T @ ((curve.mean - mean) / scale))))


def _directions(curve: Curve) -> np.ndarray:
    """(scores, columns), over all the responses."""
    return np.asarray(curve.projection).mT.reshape(-1, len(curve.mean))
