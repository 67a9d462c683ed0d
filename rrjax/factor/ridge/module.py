"""Partial factor ridge regression as an Equinox module."""

from __future__ import annotations

from collections.abc import Iterable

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
from rrjax.errors import DataError, EstimationError, SettingsError
from rrjax.factor import settings
from rrjax.factor.limits import check_size
from rrjax.factor.replicates import find_samples
from rrjax.factor.ridge.solver.fitting import HeldOut, Members, Plan, fit_fields
from rrjax.factor.ridge.solver.folds import Splits, make_folds, number_groups
from rrjax.factor.ridge.solver.tuning import Penalties, checked_penalties
from rrjax.factor.ridge.uncertainty import Uncertainty

_compiled_fit = compiled("plan")(fit_fields)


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
        held_out: Each training row's prediction by the folds that left it out, or NaN if none did.
    """

    coef: Float[Array, "*responses columns"]
    intercept: Float[Array, "*responses"]
    members: Members
    shares: Float[Array, "*responses 4"]
    cv_rmse: Float[Array, "*responses"]
    x_scale: Float[Array, " columns"]
    uncertainty: Uncertainty
    status: Int[Array, ""]
    held_out: HeldOut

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
        cv: int | Splits = 10,
        groups: Labels | None = None,
        unlabelled: Float[ArrayLike, "more columns"] | None = None,
    ) -> PartialFactorRidge:
        """Fit the model. This needs 64-bit floats, and works under `jit` and `vmap`.

        Args:
            X: The predictors, in any units.
            y: One response, or a column for each of several. They share the factor model.
            key: Shuffles rows into folds and drives the Gibbs sampler. Without it row i is in fold i % cv.
                If it is a NumPy array, the model holds NumPy arrays where it can.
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
        plan = Plan(counts, width, rule, estimate == "gibbs", flag("adaptive", adaptive), shuffle)
        model = cls(**_run(key, (X, y, unlabelled, folds, samples, given), plan))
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
        if not settings.is_traced(array) and not np.isfinite(array).all():
            row, *column = np.argwhere(~np.isfinite(array))[0]
            place = f"row {row}, column {column[0]}" if column else f"row {row}"
            raise DataError(f"{role} is missing or infinite in {place}. Drop or impute such values first.")
    return rows, response, extra


def _run(key: PRNGKeyArray | np.ndarray | None, arrays: tuple, plan: Plan) -> dict[str, PyTree]:
    """Fit in NumPy, which compiles nothing, unless a transformation, a device or an option needs JAX."""
    words = jax.random.key_data(key) if isinstance(key, jax.Array) else key
    traced = any(map(settings.is_traced, jax.tree.leaves((words, arrays))))
    other_generator = words is not None and words.shape != (2,)
    if traced or other_generator or plan.gibbs or plan.rule == "evidence" or not on_cpu():
        return _compiled_fit(plan, key, *arrays)
    try:
        with np.errstate(all="ignore"):  # as in JAX, overflow shows in the status
            fields = fit_fields(plan, *jax.tree.map(np.asarray, (words, *arrays)))
    except np.linalg.LinAlgError as error:
        raise _failure(Status.NUMERICAL_FAILURE) from error
    return fields if isinstance(key, np.ndarray) else jax.device_put(fields)


def _failure(status: Status) -> EstimationError:
    return EstimationError(f"No fit: {status.message}. Rescale any values near the limits of float64.")
