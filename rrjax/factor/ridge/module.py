"""Partial factor ridge regression as an Equinox module."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike as Labels

from rrjax.core.checks import choice, flag
from rrjax.core.compiling import compiled
from rrjax.core.status import Status
from rrjax.errors import DataError, EstimationError, SettingsError
from rrjax.factor import settings
from rrjax.factor.gibbs import sample_factor_model
from rrjax.factor.latent import count_by_variance_rule, find_mode, principal_variances
from rrjax.factor.limits import check_size
from rrjax.factor.replicates import find_samples
from rrjax.factor.ridge.adaptive import STAGES, blend, reweighted_ridges
from rrjax.factor.ridge.folds import Folds, Splits, make_folds, number_groups
from rrjax.factor.ridge.tuning import Penalties, Surface, checked_penalties, tune
from rrjax.factor.ridge.uncertainty import Uncertainty, calibrate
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


class PartialFactorRidge(eqx.Module):
    """A fitted linear predictor, `model(x) = coef @ x + intercept`. Make one with `fit`.

    With several responses, every field that depends on y has an axis for them.

    Attributes:
        coef: The coefficients, in the units of X and y.
        intercept: The prediction at x = 0.
        members: For each number of factors, the factor model, the penalties and their error surface.
        shares: The weights of the members' average and of the three reweighted ridges.
        cv_rmse: The root mean squared held-out error. It also tuned the model, so it is a little low.
        x_scale: Each column's standard deviation.
        uncertainty: What `standard_error` needs, and the `degrees` of freedom for Student's t.
        status: A `rrjax.Status` code. Under `jit` or `vmap` bad data cannot raise, and give NaN.
    """

    coef: Float[Array, "*responses columns"]
    intercept: Float[Array, "*responses"]
    members: Members
    shares: Float[Array, "*responses 4"]
    cv_rmse: Float[Array, "*responses"]
    x_scale: Float[Array, " columns"]
    uncertainty: Uncertainty
    status: Int[Array, ""]

    def __call__(self, x: Float[ArrayLike, " columns"]) -> Float[Array, "*responses"]:
        """Predict from one row. Use `jax.vmap(model)` for many.

        Args:
            x: A value for each column.

        Returns:
            The prediction of each response.

        Raises:
            DataError: If `x` is not one row of the right length.
            SettingsError: If JAX has 64-bit floats off.
        """
        return self.coef @ self._one_row(x) + self.intercept

    def standard_error(self, x: Float[ArrayLike, " columns"]) -> Float[Array, "*responses"]:
        """The scale of a new response's error at one row.

        Args:
            x: A value for each column.

        Returns:
            For each response, the scale of a Student's t with `uncertainty.degrees` degrees of freedom.

        Raises:
            DataError: If `x` is not one row of the right length.
            SettingsError: If JAX has 64-bit floats off.
        """
        return self.uncertainty(self._one_row(x))

    def _one_row(self, x: ArrayLike) -> Array:
        settings.require_float64()
        if jnp.shape(x) != self.x_scale.shape:
            raise DataError(
                f"The model takes one row of shape {self.x_scale.shape}, and was given {jnp.shape(x)}. "
                "For many rows use jax.vmap(model); for many models, map over them too."
            )
        return jnp.asarray(x)

    @classmethod
    def fit(
        cls,
        X: Float[ArrayLike, "rows columns"],
        y: Float[ArrayLike, "rows *responses"],
        *,
        key: PRNGKeyArray | None = None,
        n_factors: settings.FactorCounts = "average",
        penalties: Penalties = "cv",
        estimate: str = "mode",
        adaptive: bool | None = None,
        cv: int | Splits = 10,
        groups: Labels | None = None,
        unlabelled: Float[ArrayLike, "more columns"] | None = None,
    ) -> PartialFactorRidge:
        """Fit the model. This needs 64-bit floats, and works under `jit` and `vmap`.

        Args:
            X: The predictors, in any units.
            y: One response, or a column for each of several. They share the factor model.
            key: Shuffles rows into folds and drives the Gibbs sampler. Without it row i is in fold i % cv.
            n_factors: As in `PartialFactorRegressor`.
            penalties: As in `PartialFactorRegressor`. A pair may be traced.
            estimate: As in `PartialFactorRegressor`.
            adaptive: As in `PartialFactorRegressor`.
            cv: A number of folds (with fewer rows, one row each), or (train, test) pairs of row numbers.
            groups: A label for each row. Rows with one label stay in one fold, as scans of one sample do
                unasked. It cannot be traced.
            unlabelled: Rows with no response. They help to estimate the scales and the factor model.

        Returns:
            The fitted model.

        Raises:
            DataError: If the arrays do not match, are too large, or hold a value that is not finite.
            SettingsError: If an option is not understood, or JAX has 64-bit floats off.
            EstimationError: If the calculation overflows.
        """
        settings.require_float64()
        X, y, unlabelled = _checked_arrays(X, y, unlabelled)
        counts, width = settings.factor_counts(n_factors, len(X) + len(unlabelled), X.shape[1])
        if choice("estimate", estimate, ["mode", "gibbs"]) == "gibbs":
            if key is None:
                raise SettingsError("estimate='gibbs' draws random numbers. Pass key=jax.random.key(seed).")
            settings.check_gibbs_size(X.shape[1], width)
        penalties = checked_penalties(penalties)
        rule, given = (penalties, None) if isinstance(penalties, str) else ("given", penalties)
        if adaptive is None:
            adaptive = isinstance(n_factors, str) and n_factors == "average" and given is None
        numbered = None if groups is None else number_groups(groups, len(X))
        folds, samples = make_folds(cv, numbered, len(X)), find_samples(X, y, numbered)
        shuffle = groups is None and not isinstance(cv, Iterable)
        complementary: bool | None = None
        if not settings.is_traced(samples):
            intact = samples == np.arange(len(X)) if shuffle else folds.train[:, samples] == folds.train
            complementary = bool(intact.all() and folds.complementary())

        plan = _Plan(
            counts, width, rule, estimate == "gibbs", flag("adaptive", adaptive), shuffle, complementary
        )
        model = _fit(key, X, y, unlabelled, folds, samples, given, plan)
        if not settings.is_traced(model.status) and int(model.status) != Status.OK:
            raise EstimationError(
                f"No fit: {Status(int(model.status)).message}. Rescale any values near the limits of float64."
            )
        return model


class _Plan(NamedTuple):
    """The options that shape the compiled program."""

    counts: tuple[int, ...] | None  # of factors; None for the 90% rule
    width: int  # the most factors that any member has
    rule: str  # that chooses the penalties, unless they are given
    gibbs: bool
    adaptive: bool
    shuffle: bool  # whether the folds are ours to deal, and not set by the user's groups or list
    complementary: bool | None  # as `tune` takes it


def _checked_arrays(X: ArrayLike, y: ArrayLike, unlabelled: ArrayLike | None) -> tuple[Array, Array, Array]:
    """Float64 arrays: NumPy's, unless they are traced."""
    if jnp.ndim(X) != 2 or jnp.ndim(y) not in (1, 2) or jnp.shape(y)[0] != jnp.shape(X)[0]:
        raise DataError(
            f"X has shape {jnp.shape(X)} and y has {jnp.shape(y)}. "
            "Give X as (rows, columns), and y as (rows,) or (rows, responses)."
        )
    check_size(*jnp.shape(X))
    given = X, y, np.zeros((0, np.shape(X)[1])) if unlabelled is None else unlabelled
    rows, response, extra = ((jnp if settings.is_traced(part) else np).asarray(part, float) for part in given)
    if extra.shape[1:] != rows.shape[1:]:
        raise DataError(f"unlabelled has shape {extra.shape}, and needs the {rows.shape[1]} columns of X.")
    check_size(len(rows) + len(extra), rows.shape[1])
    for role, array in {"X": rows, "y": response, "unlabelled": extra}.items():
        if not settings.is_traced(array) and not np.isfinite(array).all():
            row, *column = np.argwhere(~np.isfinite(array))[0]
            place = f"row {row}, column {column[0]}" if column else f"row {row}"
            raise DataError(f"{role} is missing or infinite in {place}. Drop or impute such values first.")
    return rows, response, extra


@compiled("plan")
def _fit(
    key: PRNGKeyArray,
    X: Array,
    y: Array,
    unlabelled: Array,
    folds: Folds,
    samples: Array,
    given: Array | None,
    plan: _Plan,
) -> PartialFactorRidge:
    penalties = plan.rule if given is None else given
    folds = (folds.shuffled(key, samples) if plan.shuffle else folds).keeping_whole(samples)
    scored = jnp.zeros(len(X), bool).at[samples[folds.held]].max(folds.real).sum()
    everything = jnp.vstack([X, unlabelled])
    scaling = find_scaling(everything, y)
    everything = scaling.apply(everything)
    labelled = everything[: len(X)]
    responses, y_mean, y_scale = standardise(y.reshape(len(y), -1))
    Y = responses.T
    variances = principal_variances(everything)

    def fit_member(count: Array) -> tuple[Members, Array, Array]:
        draws = find_mode(everything, scaling.used, variances, count, plan.width)
        if plan.gibbs:
            sampler_key = jax.random.fold_in(jax.random.fold_in(key, 1), count)
            draws = sample_factor_model(sampler_key, everything, scaling.used, count, draws)
        loadings = jnp.mean(draws.loadings / draws.whitening[..., None], axis=0)
        psi = jnp.mean(draws.whitening**-2, axis=0)

        draws = draws.discounted(scaling.reliability)
        F, R = draws.features(labelled)
        spectrum = decompose(R)
        fits = jax.lax.map(
            lambda y: tune(F, R, spectrum, y, folds, plan.complementary, samples, penalties), Y
        )
        member = Members(count, loadings, psi, fits.tau_f, fits.tau_r, fits.surface)
        return member, draws.coefficients(fits.on_factors, fits.on_residuals), fits.held_out

    chosen = count_by_variance_rule(variances)[None] if plan.counts is None else jnp.array(plan.counts)
    members, coef, held_out = jax.lax.map(fit_member, chosen)
    coef, held_out = coef.mean(axis=0), held_out.mean(axis=0)
    typical_psi = jnp.exp(jnp.log(members.psi).mean(axis=0))

    def blend_response(response: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        y, coef, held_out = response
        # Halfway, on the log scale, between whitening by psi and plain standardising.
        others, their_errors = reweighted_ridges(
            labelled, y, scaling.reliability * typical_psi**-0.25, folds, scored
        )
        errors = jnp.concatenate([held_out[None], their_errors])
        shares = blend(errors, scored)
        return shares, shares @ jnp.vstack([coef, others]), jnp.tensordot(shares, errors, 1)

    if plan.adaptive:
        shares, coef, held_out = jax.lax.map(blend_response, (Y, coef, held_out))
    else:
        shares = jnp.zeros((len(Y), STAGES + 1)).at[:, 0].set(1)

    per_unit = scaling.used / scaling.scale
    coef = coef * per_unit * y_scale[:, None]
    tuned = 2 * (given is None) + STAGES * plan.adaptive
    uncertainty = calibrate(
        X,
        per_unit * scaling.reliability * typical_psi**-0.5,
        Y,
        held_out,
        folds,
        samples,
        not plan.shuffle,
        tuned,
    )
    intercept = y_mean - coef @ uncertainty.mean
    sound = (
        jnp.isfinite(intercept).all() & jnp.isfinite(everything).all() & jnp.isfinite(uncertainty.noise).all()
    )

    def like_y(array: Array, axis: int = 0) -> Array:
        return array.squeeze(axis) if y.ndim == 1 else array

    return PartialFactorRidge(
        coef=like_y(jnp.where(sound, coef, jnp.nan)),
        intercept=like_y(intercept),
        members=Members(*members[:3], *jax.tree.map(lambda field: like_y(field, 1), members[3:])),
        shares=like_y(shares),
        cv_rmse=like_y(y_scale * jnp.sqrt(jnp.sum(held_out**2, axis=(1, 2)) / folds.real.sum())),
        x_scale=scaling.scale,
        uncertainty=uncertainty._replace(
            penalty=like_y(uncertainty.penalty), noise=like_y(uncertainty.noise * y_scale)
        ),
        status=jnp.where(sound, Status.OK, Status.NUMERICAL_FAILURE),
    )
