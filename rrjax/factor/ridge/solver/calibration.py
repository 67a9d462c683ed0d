"""Setting the size of the standard errors from the held-out errors."""

from __future__ import annotations

from jaxtyping import Array, Float, Int

from rrjax.factor.arrays import map_over, namespace, repeat
from rrjax.factor.ridge.solver.folds import Folds
from rrjax.factor.ridge.solver.responses import Response
from rrjax.factor.ridge.uncertainty import HeldOut, Noise, RidgeLeverage, Uncertainty
from rrjax.factor.spectral import RANK_TOLERANCE, TINY, decompose, ridge_path

MIN_DEGREES = 2.0
# Few samples cannot tell the candidates apart, so tuning averages over them and learns little by heart.
MOST_SPENT = 1 / 3  # of the degrees of freedom
SLOPE_STEPS, SLOPE_RATE = 12, 0.7
PLAIN_SLOPE = 4.0  # the squared z statistic up to which a slope is taken for chance
NORMAL_SCATTER = 0.57  # the squared coefficient of variation of a normal error's size: pi / 2 - 1


def calibrate(
    X: Float[Array, "rows columns"],
    whitening: Float[Array, " columns"],
    Y: Float[Array, "responses rows"],
    responses: Response,
    fitted: Float[Array, "responses rows"],
    errors: Float[Array, "responses folds size"],
    tuned: Float[Array, " responses"],
    folds: Folds,
    samples: Int[Array, " rows"],
    shuffled: bool,
) -> tuple[Uncertainty, HeldOut, Float[Array, " responses"]]:
    """The uncertainty, what is known of each held-out row, and the held-out error, in the units of `Y`.

    `fitted`, the penalised part of the linear fit, and `errors` are in units of each response's scale.
    """
    xp, fold = namespace(X), folds.last_scoring()
    plain = map_over(lambda each: _plain_response(*each), (responses, fitted))
    leverage, held_leverage = _find_leverage(X, whitening, plain, folds, samples, by_fold=not shuffled)

    def in_units(
        response: Response, y: Array, fitted: Array, errors: Array, leverage: Array, tuned: Array
    ) -> tuple:
        folds, mean, scale = response.folds, response.mean, response.scale
        errors, unit = response.unweighted(errors), xp.where(scale > 0, scale, 1.0)
        weights = response.root[folds.held] ** 2 * folds.real
        weights /= weights.sum()
        noise = _find_noise(
            response, weights, (y[folds.held] - mean) / unit - errors, errors, leverage, tuned
        )
        noise = noise._replace(
            scale=scale * noise.scale, centre=mean + unit * noise.centre, spread=unit * noise.spread
        )
        # A scan that was dealt to another fold than its sample has the sample's prediction, moved by the fit.
        source = xp.where((fold < 0) & (response.root > 0), samples, xp.arange(len(y)))
        prediction = (y - scale * folds.by_row(errors))[source] + scale * (fitted - fitted[source])
        return noise, prediction, folds.by_row(leverage)[source], scale * xp.sqrt((weights * errors**2).sum())

    each_response = responses, Y, fitted, errors, held_leverage, tuned
    noise, prediction, by_row, rmse = map_over(lambda each: in_units(*each), each_response)
    held_out = HeldOut(prediction, by_row, xp.where(fold < 0, fold[samples], fold), samples)
    return Uncertainty(leverage, noise), held_out, rmse


def _plain_response(response: Response, fitted: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """y as it might be with no weights, gaps or covariates, which the ridge for the leverage leaves out."""
    residuals = response.y - response.adjust(fitted[:, None])[:, 0]
    return fitted + residuals * (response.root > 0).mean(dtype=float) ** -0.5


def _find_leverage(
    X: Float[Array, "rows columns"],
    weights: Float[Array, " columns"],
    Y: Float[Array, "responses rows"],
    folds: Folds,
    samples: Int[Array, " rows"],
    by_fold: bool,
) -> tuple[RidgeLeverage, Float[Array, "responses folds size"]]:
    """The leverage of new rows in a ridge of `Y` on one scan of each sample, and that of held-out rows.

    A held-out row's leverage is that of leaving its sample out, or with `by_fold` its whole fold: a group or
    a block can lie much further from the rest than one row does.
    """
    xp, representatives = namespace(X), samples == namespace(X).arange(len(X))
    count, mean = representatives.sum(dtype=float), X.mean(axis=0)
    whitened = (X - mean) * weights
    spectrum = decompose(whitened, representatives)
    paths = map_over(lambda y: ridge_path(spectrum, y), Y)
    penalty = paths.penalties[0, xp.argmax(paths.log_evidence, axis=1)][:, None]

    def in_fold(fold: Folds) -> Float[Array, "responses size"]:
        part = decompose(whitened, fold.train & representatives, fold.held)
        lengths = xp.sum(part.centre(whitened)[fold.held] ** 2, axis=1)
        leverage = xp.maximum(lengths - 1 / (part.values + penalty) @ part.held.T**2, 0) / penalty
        return leverage + 1 / xp.maximum(part.train.sum(), 1) - 1 / count

    if by_fold:
        held_out = map_over(in_fold, folds).swapaxes(0, 1)
    else:
        # One less a row's fitted leverage is the inverse of its predictive variance when it is left out.
        fitted = 1 / count + (spectrum.values / (spectrum.values + penalty)) @ spectrum.vectors.T**2
        variance = 1 / (xp.abs(1 - fitted) + RANK_TOLERANCE)
        held_out = xp.maximum(variance - 1 - 1 / count, 0)[:, samples[folds.held]]
    axes = spectrum.vectors.T @ whitened
    return RidgeLeverage(mean, weights, axes, spectrum.values, penalty[:, 0]), held_out


def _find_noise(
    response: Response,
    weights: Float[Array, "folds size"],
    predictions: Float[Array, "folds size"],
    errors: Float[Array, "folds size"],
    leverage: Float[Array, "folds size"],
    tuned: Float[Array, ""],
) -> Noise:
    """Set the noise so that the held-out errors, divided by their standard errors, have variance 1.

    The same errors chose `tuned` numbers, which makes them too small. Each costs a degree of freedom.
    """
    xp, count = namespace(errors), response.counted.sum()
    degrees = xp.maximum(count - 1 - xp.minimum(tuned, MOST_SPENT * (count - 1)), MIN_DEGREES)
    centre = (weights * predictions).sum()
    spread = xp.sqrt((weights * (predictions - centre) ** 2).sum()) + RANK_TOLERANCE
    noise = Noise(xp.ones(()), count, degrees, centre, spread, xp.zeros(()))
    sizes = xp.abs(errors) / noise(leverage, predictions)
    noise = noise._replace(
        slope=_slope(xp.asarray(noise.level(predictions)), sizes, weights, response.scored())
    )
    variance = (weights * (errors / noise(leverage, predictions)) ** 2).sum()
    return noise._replace(scale=xp.sqrt(variance * xp.maximum(count - 1, MIN_DEGREES) / degrees))


def _slope(levels: Array, sizes: Array, weights: Array, samples: Array) -> Float[Array, ""]:
    """The slope of log E(size) on the level, by quasi-likelihood. It is shrunk, to 0 unless it is plain."""
    xp, levels = namespace(levels), levels - (weights * levels).sum()
    information = (weights * levels**2).sum() + RANK_TOLERANCE

    def residuals(slope: Array) -> Array:
        ratios = sizes * xp.exp(-slope * levels) + TINY
        return ratios / (weights * ratios).sum() - 1

    def step(_: int, slope: Array) -> Array:
        return slope + SLOPE_RATE * xp.clip((weights * levels * residuals(slope)).sum() / information, -1, 1)

    slope = repeat(SLOPE_STEPS, step, xp.zeros(()))
    # The sandwich estimate allows for heavy tails. On few samples it can be too small, hence the floor.
    scatter = xp.maximum((weights * (levels * residuals(slope)) ** 2).sum() / information, NORMAL_SCATTER)
    squared_z = slope**2 * samples * information / scatter
    return slope * (1 - PLAIN_SLOPE / xp.maximum(squared_z, PLAIN_SLOPE))
