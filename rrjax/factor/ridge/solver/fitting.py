"""The whole fit of a partial factor ridge, as one function of NumPy's arrays or of JAX's."""

from __future__ import annotations

from typing import NamedTuple

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from rrjax.core.status import Status
from rrjax.factor.arrays import map_over, namespace, put
from rrjax.factor.gibbs import sample_factor_model
from rrjax.factor.latent import Principal, find_mode
from rrjax.factor.ridge.solver.adaptive import STAGES, blend, reweighted_ridges
from rrjax.factor.ridge.solver.calibrating import calibrate
from rrjax.factor.ridge.solver.folds import Folds
from rrjax.factor.ridge.solver.tuning import Surface, tune
from rrjax.factor.ridge.uncertainty import Uncertainty
from rrjax.factor.scaling import find_scaling, standardise
from rrjax.factor.spectral import decompose


class Members(NamedTuple):
    """The partial factor fits that are averaged, one for each number of factors, on standardised columns."""

    n_factors: Int[Array, " members"]
    loadings: Float[Array, "members columns factors"]  # B, padded with columns of zeros
    psi: Float[Array, "members columns"]
    tau_f: Float[Array, "members *responses"]
    tau_r: Float[Array, "members *responses"]
    surface: Surface


class HeldOut(NamedTuple):
    """Each training row in the folds that left it out."""

    prediction: Float[Array, "rows *responses"]  # NaN if none did
    leverage: Float[Array, "rows *responses"]
    fold: Int[Array, " rows"]  # -1 if none did
    sample: Int[Array, " rows"]  # the row that represents its sample


class Plan(NamedTuple):
    """The options that shape the calculation."""

    counts: tuple[int, ...] | None  # of factors; None for the 90% rule
    width: int  # the most factors that any member has
    rule: str  # that chooses the penalties, unless they are given
    gibbs: bool
    adaptive: bool
    shuffle: bool  # whether the folds are ours to deal, and not set by the user's groups or list


def fit_fields(
    plan: Plan,
    key: PRNGKeyArray,
    X: Array,
    y: Array,
    unlabelled: Array,
    folds: Folds,
    samples: Array,
    given: Array | None,
) -> dict[str, PyTree]:
    """The fields of a `PartialFactorRidge`. Gibbs sampling and the evidence need JAX's arrays."""
    xp, penalties = namespace(X), plan.rule if given is None else given
    folds = (folds.shuffled(key, samples) if plan.shuffle else folds).keeping_whole(samples)
    scored = put(xp.zeros(len(X) + 1, bool), xp.where(folds.real, samples[folds.held], -1), True)[:-1].sum()
    everything = xp.vstack([X, unlabelled]) if len(unlabelled) else X
    scaling = find_scaling(everything, y)
    everything = scaling.apply(everything)
    labelled = everything[: len(X)]
    responses, y_mean, y_scale = standardise(y.reshape(len(y), -1))
    Y = responses.T
    principal = Principal.of(everything, plan.width)

    def fit_member(count: Array) -> tuple[Members, Array, Array]:
        draws = find_mode(principal, scaling.used, count, plan.width)
        if plan.gibbs:
            sampler_key = jax.random.fold_in(jax.random.fold_in(key, 1), count)
            draws = sample_factor_model(sampler_key, everything, scaling.used, count, draws)
        loadings = xp.mean(draws.loadings / draws.whitening[..., None], axis=0)
        loadings = xp.hstack([loadings, xp.zeros((len(loadings), plan.width - loadings.shape[1]))])
        psi = xp.mean(draws.whitening**-2, axis=0)

        draws = draws.discounted(scaling.reliability)
        F, R = draws.features(labelled)
        spectrum = decompose(R)
        fits = map_over(lambda y: tune(F, R, spectrum, y, folds, samples, penalties), Y)
        member = Members(count, loadings, psi, fits.tau_f, fits.tau_r, fits.surface)
        return member, draws.coefficients(fits.on_factors, fits.on_residuals), fits.held_out

    chosen = principal.count_by_variance_rule()[None] if plan.counts is None else xp.array(plan.counts)
    members, coef, held_out = map_over(fit_member, chosen)
    coef, held_out = coef.mean(axis=0), held_out.mean(axis=0)
    typical_psi = xp.exp(xp.log(members.psi).mean(axis=0))

    def blend_response(response: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        y, coef, held_out = response
        # Halfway, on the log scale, between whitening by psi and plain standardising.
        others, their_errors = reweighted_ridges(
            labelled, y, scaling.reliability * typical_psi**-0.25, folds, scored
        )
        errors = xp.concatenate([held_out[None], their_errors])
        shares = blend(errors, scored)
        return shares, shares @ xp.vstack([coef, others]), xp.tensordot(shares, errors, 1)

    if plan.adaptive:
        shares, coef, held_out = map_over(blend_response, (Y, coef, held_out))
    else:
        shares = xp.tile(xp.eye(STAGES + 1)[0], (len(Y), 1))

    per_unit = scaling.used / scaling.scale
    coef = coef * per_unit * y_scale[:, None]
    tuned = 2 * (given is None) + STAGES * plan.adaptive
    (ridge, noise), leverage = calibrate(
        X,
        per_unit * scaling.reliability * typical_psi**-0.5,
        Y,
        held_out,
        folds,
        samples,
        not plan.shuffle,
        tuned,
    )
    intercept = y_mean - coef @ ridge.mean
    sound = xp.isfinite(intercept).all() & xp.isfinite(everything).all() & xp.isfinite(noise.scale).all()

    def like_y(array: Array, axis: int = 0) -> Array:
        return array.squeeze(axis) if y.ndim == 1 else array

    return {
        "coef": like_y(xp.where(sound, coef, xp.nan)),
        "intercept": like_y(intercept),
        "members": Members(*members[:3], *jax.tree.map(lambda field: like_y(field, 1), members[3:])),
        "shares": like_y(shares),
        "cv_rmse": like_y(y_scale * xp.sqrt(xp.sum(held_out**2, axis=(1, 2)) / folds.real.sum())),
        "held_out": HeldOut(
            y - like_y(y_scale[:, None] * map_over(folds.by_row, held_out)).T,
            like_y(leverage).T,
            put(
                xp.full(len(X) + 1, -1),
                xp.where(folds.real, folds.held, -1),
                xp.arange(len(folds.held))[:, None],
            )[:-1],
            samples,
        ),
        "x_scale": scaling.scale,
        "uncertainty": Uncertainty(
            ridge._replace(penalty=like_y(ridge.penalty)), noise._replace(scale=like_y(noise.scale * y_scale))
        ),
        "status": xp.where(sound, Status.OK, Status.NUMERICAL_FAILURE),
    }
