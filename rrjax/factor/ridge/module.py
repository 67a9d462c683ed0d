"""Partial factor ridge regression as an Equinox module."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike as Labels

from rrjax.core.checks import choice, flag
from rrjax.core.compiling import compiled
from rrjax.core.devices import on_cpu
from rrjax.core.status import Status
from rrjax.core.text import counted
from rrjax.errors import DataError, EstimationError, SettingsError
from rrjax.factor import settings
from rrjax.factor.limits import MAX_NONLINEAR_ROWS, MIN_ROWS, check_size
from rrjax.factor.replicates import find_samples
from rrjax.factor.ridge.curve import Curve
from rrjax.factor.ridge.solver.fitting import Data, Members, Plan, fit_fields
from rrjax.factor.ridge.solver.folds import Splits, make_folds, number_groups
from rrjax.factor.ridge.solver.tuning import Penalties, checked_penalties
from rrjax.factor.ridge.uncertainty import HeldOut, Uncertainty

_compiled_fit = compiled("plan")(fit_fields)


class PartialFactorRidge(eqx.Module):
    """A fitted predictor, `model(x) = coef @ x + intercept`, plus `curve(x)` if there is one. Use `fit`.

    With several responses, every field that depends on y has an axis for them.

    Attributes:
        coef: The coefficients, in the units of X and y.
        intercept: The linear prediction at x = 0.
        curve: What `nonlinear=True` adds to the linear prediction, or None.
        members: For each number of factors, the factor model, the penalties and their error surface.
        shares: The weights of the members' average and of the three reweighted ridges.
        importances: Each column's share of the variance of the linear predictions. A covariate's is 0.
        cv_rmse: The root mean squared held-out error. It also tuned the model, so it is a little low.
        held_out: Each training row's `prediction` by the folds that left it out, or NaN if none did.
        x_scale: Each column's standard deviation.
        uncertainty: What `standard_error` needs, and the `degrees` of freedom for Student's t.
        status: A `rrjax.Status` code. Under `jit` or `vmap` bad data cannot raise, and give NaN.
    """

    coef: Float[Array, "*responses columns"]
    intercept: Float[Array, "*responses"]
    curve: Curve | None
    members: Members
    shares: Float[Array, "*responses 4"]
    importances: Float[Array, "*responses columns"]
    cv_rmse: Float[Array, "*responses"]
    held_out: HeldOut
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
        row = self._one_row(x)
        return self.coef @ row + self.intercept + (0.0 if self.curve is None else self.curve(row))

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
        return self.uncertainty(self._one_row(x), self(x))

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
        key: PRNGKeyArray | np.ndarray | None = None,
        n_factors: settings.FactorCounts = "average",
        penalties: Penalties = "cv",
        estimate: str = "mode",
        adaptive: bool | None = None,
        nonlinear: bool = False,
        covariates: Sequence[int] | None = None,
        cv: int | Splits = 10,
        sample_weight: Float[ArrayLike, " rows"] | None = None,
        groups: Labels | None = None,
        unlabelled: Float[ArrayLike, "more columns"] | None = None,
    ) -> PartialFactorRidge:
        """Fit the model. This needs 64-bit floats, and works under `jit` and `vmap`.

        Args:
            X: The predictors, in any units.
            y: One response, or a column for each of several. They share the factor model. With
                several, NaN marks a response that was not measured, unless y is traced.
            key: Shuffles rows into folds and drives the Gibbs sampler. Without it row i is in fold i % cv.
                If it is a NumPy array, the model holds NumPy arrays where it can.
            n_factors: As in `PartialFactorRegressor`.
            penalties: As in `PartialFactorRegressor`. A pair may be traced.
            estimate: As in `PartialFactorRegressor`.
            adaptive: As in `PartialFactorRegressor`.
            nonlinear: As in `PartialFactorRegressor`.
            covariates: The positions of the columns of X that go unpenalised.
            cv: A number of folds (with fewer rows, one row each), or (train, test) pairs of row numbers.
            sample_weight: Each row's relative weight in the regression. It may be traced.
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
        places = settings.covariate_places(covariates, X.shape[1])
        weights = settings.checked_weights(sample_weight, len(X))
        observed = _find_observed(y, weights, len(places))
        counts, width = settings.factor_counts(n_factors, len(X) + len(unlabelled), X.shape[1] - len(places))
        if flag("nonlinear", nonlinear) and len(X) > MAX_NONLINEAR_ROWS:
            raise DataError(
                f"X has {len(X):,} rows, and nonlinear=True is limited to {MAX_NONLINEAR_ROWS:,}. Use fewer."
            )
        if choice("estimate", estimate, ["mode", "gibbs"]) == "gibbs":
            if key is None:
                raise SettingsError("estimate='gibbs' draws random numbers. Pass key=jax.random.key(seed).")
            settings.check_gibbs_size(X.shape[1], width)
        penalties = checked_penalties(penalties)
        rule, given = (penalties, None) if isinstance(penalties, str) else ("given", penalties)
        if adaptive is None:
            adaptive = isinstance(n_factors, str) and n_factors == "average" and given is None
        numbered = None if groups is None else number_groups(groups, len(X))
        folds, samples = make_folds(cv, numbered, len(X)), find_samples(X, y, numbered, places)
        shuffle = groups is None and not isinstance(cv, Iterable)
        gibbs, adaptive = estimate == "gibbs", flag("adaptive", adaptive)
        plan = Plan(counts, width, rule, gibbs, adaptive, bool(nonlinear), places, shuffle)
        model = cls(**_run(key, Data(X, y, unlabelled, weights, observed, folds, samples, given), plan))
        if not settings.is_traced(model.status) and int(model.status) != Status.OK:
            raise _failure(Status(int(model.status)))
        return model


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
        if settings.is_traced(array):
            continue
        if (bad := np.isinf(array) if role == "y" and array.ndim == 2 else ~np.isfinite(array)).any():
            row, *column = np.argwhere(bad)[0]
            place = f"row {row}, column {column[0]}" if column else f"row {row}"
            raise DataError(f"{role} is missing or infinite in {place}. Drop or impute such values first.")
    return rows, response, extra


def _find_observed(y: Array, weights: Array | np.ndarray, covariates: int) -> np.ndarray | None:
    """Where y is not missing, or None if it has no gaps. Each response must have enough rows."""
    Y = y.reshape(len(y), -1)
    observed = np.ones(Y.shape, bool) if settings.is_traced(Y) else ~np.isnan(Y)
    counts = (observed if settings.is_traced(weights) else observed[weights > 0]).sum(axis=0)
    if counts.min() < MIN_ROWS + covariates:
        which = f"Column {counts.argmin()} of y" if y.ndim == 2 else "y"
        raise DataError(
            f"{which} has {counted(counts.min(), 'sample')}. A fit needs {MIN_ROWS}, and one more for each "
            "covariate. Add rows, or drop the response or some covariates."
        )
    return None if observed.all() else observed


def _run(key: PRNGKeyArray | np.ndarray | None, data: Data, plan: Plan) -> dict[str, PyTree]:
    """Fit in NumPy, which compiles nothing, unless a transformation, a device or an option needs JAX."""
    words = jax.random.key_data(key) if isinstance(key, jax.Array) else key
    traced = any(map(settings.is_traced, jax.tree.leaves((words, data))))
    other_generator = words is not None and words.shape != (2,)
    if traced or other_generator or plan.gibbs or plan.rule == "evidence" or not on_cpu():
        return _compiled_fit(plan, key, data)
    try:
        with np.errstate(all="ignore"):  # as in JAX, overflow shows in the status
            fields = fit_fields(plan, *jax.tree.map(np.asarray, (words, data)))
    except np.linalg.LinAlgError as error:
        raise _failure(Status.NUMERICAL_FAILURE) from error
    return fields if isinstance(key, np.ndarray) else jax.device_put(fields)


def _failure(status: Status) -> EstimationError:
    return EstimationError(f"No fit: {status.message}. Rescale any values near the limits of float64.")
