"""The whole fit of a partial factor ridge, as one function of NumPy's arrays or of JAX's."""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from rrjax.core.status import Status
from rrjax.factor.arrays import map_over, namespace, put
from rrjax.factor.gibbs import sample_factor_model
from rrjax.factor.latent import Principal, find_mode
from rrjax.factor.ridge.curve import Curve
from rrjax.factor.ridge.solver import kernels
from rrjax.factor.ridge.solver.adaptive import STAGES, best_start, blend, reweighted_ridges, starting_weights
from rrjax.factor.ridge.solver.calibration import calibrate
from rrjax.factor.ridge.solver.folds import Folds
from rrjax.factor.ridge.solver.responses import Response
from rrjax.factor.ridge.solver.tuning import Surface, Tuned, tune
from rrjax.factor.ridge.uncertainty import Uncertainty
from rrjax.factor.scaling import Scaling, fill_gaps, find_scaling, standardise
from rrjax.factor.spectral import Spectrum, decompose

FEW_FACTORS = 5
CURVE_CHOICES = 3  # its kernel, its penalty and its share


class Members(NamedTuple):
    """The partial factor fits that are averaged, one for each number of factors, on standardised columns."""

    n_factors: Int[Array, " members"]
    loadings: Float[Array, "members columns factors"]  # B, padded with columns of zeros
    psi: Float[Array, "members columns"]
    tau_f: Float[Array, "members *responses"]
    tau_r: Float[Array, "members *responses"]
    surface: Surface


class Plan(NamedTuple):
    """The options that shape the calculation."""

    counts: tuple[int, ...] | None  # of factors; None for the 90% rule
    width: int  # the most factors that any member has
    rule: str  # that chooses the penalties, unless they are given
    gibbs: bool
    adaptive: bool
    nonlinear: bool
    covariates: tuple[int, ...]  # the unpenalised columns
    shuffle: bool  # whether the folds are ours to deal, and not set by the user's groups or list


class Data(NamedTuple):
    X: Float[Array, "rows columns"]
    y: Float[Array, "rows *responses"]
    unlabelled: Float[Array, "more columns"]
    weights: Float[Array, " rows"] | np.ndarray
    observed: Bool[np.ndarray, "rows responses"] | None  # None if y has no gaps
    folds: Folds
    samples: Int[Array, " rows"]
    penalties: Float[Array, "2"] | None  # if they are given


class _Columns(NamedTuple):
    """The labelled rows, standardised."""

    Z: Float[Array, "rows columns"]  # the covariates' columns are zero
    design: Float[Array, "rows terms"]  # a column of ones, then the covariates
    covariates: np.ndarray
    mean: Float[Array, " columns"]
    scale: Float[Array, " columns"]

    def in_units(self, on_columns: Array, on_design: Array) -> tuple[Array, Array]:
        """The slopes for the user's columns, and the value at their mean, for each response."""
        slopes = put(on_columns.copy(), np.s_[:, self.covariates], on_design[:, 1:])
        return slopes / self.scale, on_design[:, 0]


def fit_fields(plan: Plan, key: PRNGKeyArray, data: Data) -> dict[str, PyTree]:
    """The fields of a `PartialFactorRidge`. Gibbs sampling and the evidence need JAX's arrays."""
    xp, samples, Y = namespace(data.X), data.samples, data.y.reshape(len(data.y), -1).T
    folds = (data.folds.shuffled(key, samples) if plan.shuffle else data.folds).keeping_whole(samples)
    scaling, everything, columns = _standardised(data, plan.covariates)
    weights = xp.broadcast_to(
        data.weights if data.observed is None else data.weights * data.observed.T, Y.shape
    )
    Y = Y if data.observed is None else fill_gaps(Y.T).T
    responses = map_over(lambda pair: Response.of(*pair, columns.design, folds, samples), (Y, weights))
    mean, scale, Z = responses.mean, responses.scale, columns.Z

    principal = Principal.of(everything)
    members, coef, errors = _fit_members(plan, key, data, scaling, everything, principal, responses)
    psi = xp.exp(xp.log(members.psi).mean(axis=0))
    whitening = scaling.reliability * scaling.used * psi**-0.5
    shares = xp.tile(xp.eye(STAGES + 1)[0], (len(Y), 1))
    if plan.adaptive:
        starts = scaling.reliability * starting_weights(principal, psi)
        shares, coef, errors = map_over(lambda fit: _blend(Z, starts, *fit), (responses, coef, errors))
    coef = coef * scaling.used
    on_design = map_over(lambda fit: fit[0].on_design(Z @ fit[1]), (responses, coef))
    slopes, at_mean = columns.in_units(coef * scale[:, None], on_design * scale[:, None])

    curve, tuned = None, xp.full(len(Y), 2.0 * (data.penalties is None) + STAGES * plan.adaptive)
    if plan.nonlinear:
        spaces = kernels.score_spaces(Z, scaling, principal, _for_the_curve(plan, members), samples)
        curve, errors = _fit_curve(columns, whitening, spaces, responses, coef, on_design, errors)
        tuned += CURVE_CHOICES * curve.share

    uncertainty, held_out, cv_rmse = calibrate(
        data.X,
        whitening / columns.scale,
        Y,
        responses,
        coef @ Z.T,
        errors,
        tuned,
        folds,
        samples,
        plan.shuffle,
    )
    intercept = mean + at_mean - slopes @ columns.mean
    sound = xp.isfinite(intercept).all() & xp.isfinite(everything).all()
    sound &= xp.isfinite(uncertainty.noise.scale).all() & (data.weights >= 0).all()

    def like_y(tree: PyTree, axis: int = 0) -> PyTree:
        return jax.tree.map(lambda array: array.squeeze(axis), tree) if data.y.ndim == 1 else tree

    leverage, noise = uncertainty
    if curve is not None:
        shared = ("mean", "frequencies")
        curve = Curve._make(
            part if name in shared else like_y(part) for name, part in curve._asdict().items()
        )
    return {
        "coef": like_y(xp.where(sound, slopes, xp.nan)),
        "intercept": like_y(intercept),
        "curve": curve,
        "members": Members(*members[:3], *like_y(members[3:], 1)),
        "shares": like_y(shares),
        "importances": like_y(map_over(principal.relative_weights, coef)),
        "cv_rmse": like_y(cv_rmse),
        "held_out": held_out._replace(
            prediction=like_y(held_out.prediction).T, leverage=like_y(held_out.leverage).T
        ),
        "x_scale": columns.scale,
        "uncertainty": Uncertainty(leverage._replace(penalty=like_y(leverage.penalty)), like_y(noise)),
        "status": xp.where(sound, Status.OK, Status.NUMERICAL_FAILURE),
    }


def _standardised(data: Data, covariates: tuple[int, ...]) -> tuple[Scaling, Array, _Columns]:
    """The scaling of the penalised columns, every row under it, and the labelled rows with their design."""
    xp, rows, places = namespace(data.X), len(data.X), np.array(covariates, int)
    everything = xp.vstack([data.X, data.unlabelled])
    design, mean, scale = standardise(everything[:, places])
    everything = put(everything, np.s_[:, places], 0.0)
    scaling = find_scaling(everything, data.y)
    everything = scaling.apply(everything)
    mean = put(scaling.mean.copy(), places, mean)
    scale = put(scaling.scale.copy(), places, xp.where(scale > 0, scale, 1.0))
    design = xp.column_stack([xp.ones(rows), design[:rows]])
    return scaling, everything, _Columns(everything[:rows], design, places, mean, scale)


def _fit_members(
    plan: Plan,
    key: PRNGKeyArray,
    data: Data,
    scaling: Scaling,
    everything: Array,
    principal: Principal,
    responses: Response,
) -> tuple[Members, Float[Array, "responses columns"], Float[Array, "responses folds size"]]:
    """A two-penalty ridge for each number of factors, and their mean coefficients and held-out errors."""
    xp, penalties = namespace(everything), plan.rule if data.penalties is None else data.penalties

    def fit_member(count: Array) -> tuple[Members, Array, Array]:
        draws = find_mode(principal, scaling.used, count, plan.width)
        if plan.gibbs:
            sampler_key = jax.random.fold_in(jax.random.fold_in(key, 1), count)
            draws = sample_factor_model(sampler_key, everything, scaling.used, count, draws)
        loadings = xp.mean(draws.loadings / draws.whitening[..., None], axis=0)
        loadings = xp.hstack([loadings, xp.zeros((len(loadings), plan.width - loadings.shape[1]))])
        psi = xp.mean(draws.whitening**-2, axis=0)
        draws = draws.discounted(scaling.reliability)
        F, R = draws.features(everything[: len(data.X)])

        def adjusted(response: Response) -> tuple[Array, Array, Spectrum]:
            residuals = response.adjust(R)
            return response.adjust(F), residuals, decompose(residuals, terms=response.terms)

        # Without gaps, every response has the same weights, and so the same spectrum.
        shared = adjusted(jax.tree.map(lambda field: field[0], responses)) if data.observed is None else None

        def fit_response(response: Response) -> Tuned:
            return tune(*(shared or adjusted(response)), response, penalties)

        fits = map_over(fit_response, responses)
        member = Members(count, loadings, psi, fits.tau_f, fits.tau_r, fits.surface)
        return member, draws.coefficients(fits.on_factors, fits.on_residuals), fits.held_out

    chosen = principal.count_by_variance_rule()[None] if plan.counts is None else xp.array(plan.counts)
    members, coef, errors = map_over(fit_member, chosen)
    return members, coef.mean(axis=0), errors.mean(axis=0)


def _blend(Z: Array, starts: Array, response: Response, coef: Array, errors: Array) -> tuple[Array, ...]:
    """The shares, coefficients and held-out errors of the members' average blended with reweighted ridges."""
    xp, adjusted = namespace(Z), response.adjust(Z)
    others, their_errors = reweighted_ridges(adjusted, response, best_start(adjusted, response, starts))
    errors = xp.concatenate([errors[None], their_errors])
    shares = blend(errors, response.scored())
    return shares, shares @ xp.vstack([coef, others]), xp.tensordot(shares, errors, 1)


def _for_the_curve(plan: Plan, members: Members) -> list[tuple[Array, Array]]:
    """The loadings and psi of the member with about `FEW_FACTORS`, and of that with most."""
    counts = np.array(plan.counts or [1])
    places = dict.fromkeys([np.abs(counts - FEW_FACTORS).argmin(), counts.argmax()])
    return [(members.loadings[place], members.psi[place]) for place in places]


def _fit_curve(
    columns: _Columns,
    whitening: Array,
    spaces: Array,
    responses: Response,
    coef: Array,
    on_design: Array,
    errors: Array,
) -> tuple[Curve, Array]:
    """What the smooth fits add to the linear ones, in the user's units, and the blends' held-out errors."""
    xp, Z = namespace(coef), columns.Z
    frequencies = xp.asarray(kernels.draw_frequencies(spaces.shape[-1], len(Z)))
    fit = map_over(
        lambda each: kernels.fit_smooth(Z, whitening, spaces, frequencies, *each), (responses, errors)
    )
    size, earned = (fit.share * responses.scale)[:, None], fit.share > 0
    slope, offset = columns.in_units(size * (fit.on_columns - coef), size * (fit.on_design - on_design))
    curve = Curve(
        share=fit.share,
        mean=columns.mean,
        projection=fit.projection / columns.scale[:, None] * earned[:, None, None],
        frequencies=frequencies,
        amplitudes=size * xp.hypot(fit.on_cosines, fit.on_sines),
        phases=xp.arctan2(fit.on_sines, fit.on_cosines) * earned[:, None],
        slope=slope,
        offset=offset,
        reach=fit.reach,
    )
    return curve, errors + fit.share[:, None, None] * (fit.errors - errors)
