"""Choosing tau_f and tau_r for one response and one estimate of the factor model."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from rrjax.core.checks import choice
from rrjax.errors import SettingsError
from rrjax.factor.ridge import two_penalties
from rrjax.factor.ridge.folds import Folds
from rrjax.factor.ridge.two_penalties import Problem
from rrjax.factor.settings import is_traced
from rrjax.factor.spectral import Spectrum, decompose, penalty_grid

Penalties = str | tuple[float, float] | ArrayLike

FACTOR_GRID_POINTS = 12
REFINING_STEPS = 80
REFINING_RATE = 0.3
SMALL_FOLD = 8


class Surface(NamedTuple):
    """The cross-validated mean squared error over the grid, relative to the variance of y."""

    tau_f: Float[Array, "... tau_f"]
    tau_r: Float[Array, "... tau_r"]
    error: Float[Array, "... tau_f tau_r"]


class Tuned(NamedTuple):
    tau_f: Float[Array, ""]
    tau_r: Float[Array, ""]
    on_factors: Float[Array, " factors"]
    on_residuals: Float[Array, " columns"]
    held_out: Float[Array, "folds size"]  # errors at the chosen penalties
    surface: Surface


def checked_penalties(penalties: Penalties) -> str | Array:
    """'cv', 'evidence' or an array (tau_f, tau_r), which may be traced."""
    if isinstance(penalties, str):
        return choice("penalties", penalties, ["cv", "evidence"])
    with suppress(TypeError, ValueError):
        pair = jnp.asarray(penalties, float)
        if pair.shape == (2,) and (is_traced(pair) or all(0 < tau < jnp.inf for tau in pair.tolist())):
            return pair
    raise SettingsError(f"penalties must be 'cv', 'evidence' or two positive numbers, not {penalties!r}.")


def tune(
    F: Float[Array, "rows factors"],
    R: Float[Array, "rows columns"],
    spectrum: Spectrum,
    y: Float[Array, " rows"],
    folds: Folds,
    complementary: bool | None,
    samples: Int[Array, " rows"],
    penalties: str | Float[Array, "2"],
) -> Tuned:
    """Fit at the best penalties. Unless those come from cross-validation, the surface is a single point.

    `complementary` is `folds.complementary()`, or None if only the running program can know it.
    """
    problem = Problem.of(spectrum, F, y)
    if isinstance(penalties, str):
        tau_f = penalty_grid(jnp.sum(problem.table[:, :-1] ** 2), len(y), FACTOR_GRID_POINTS)
        tau_r = penalty_grid(spectrum.values.sum(), len(y))
        if penalties == "evidence":
            # Scans of one sample would pass for a perfect fit. So the evidence is that of one scan of each,
            # and the penalties grow in proportion to the rows that the fit then has.
            single = Problem.of(decompose(R, samples == jnp.arange(len(y))), F, y)
            tau_f, tau_r = maximise_evidence(single, tau_f, tau_r)[:, None] / single.spectrum.train.mean(
                dtype=float
            )
    else:
        tau_f, tau_r = penalties[:, None]

    by_deletion = partial(two_penalties.errors_by_deletion, problem, folds, tau_f, tau_r)
    by_refitting = partial(two_penalties.errors_by_refitting, F, R, y, folds, tau_f, tau_r)
    if complementary is False or folds.held.shape[1] > max(SMALL_FOLD, min(R.shape) // 2):
        errors = by_refitting()
    else:
        errors = (
            by_deletion() if complementary else jax.lax.cond(folds.complementary(), by_deletion, by_refitting)
        )
    mean_square = jnp.sum(errors**2, axis=(2, 3)) / folds.real.sum()
    best_f, best_r = jnp.unravel_index(jnp.nanargmin(mean_square), mean_square.shape)

    fit = two_penalties.solve(problem, tau_f[best_f][None], tau_r[best_r])
    return Tuned(
        tau_f=tau_f[best_f],
        tau_r=tau_r[best_r],
        on_factors=-fit.weights[:-1, 0],
        on_residuals=(spectrum.vectors @ fit.dual[:, 0]) @ spectrum.centre(R),
        held_out=errors[best_f, best_r],
        surface=Surface(tau_f, tau_r, mean_square),
    )


def maximise_evidence(problem: Problem, tau_f: Array, tau_r: Array) -> Float[Array, "2"]:
    """Start at the grid's best point and climb with Adam, within the grid's bounds."""
    import optax

    def loss(log_penalties: Array) -> Array:
        return -two_penalties.log_evidence(problem, *jnp.exp(log_penalties))

    grid = jnp.log(jnp.stack(jnp.meshgrid(tau_f, tau_r), axis=-1).reshape(-1, 2))
    start = grid[jnp.argmin(jax.vmap(loss)(grid))]
    optimiser = optax.adam(optax.cosine_decay_schedule(REFINING_RATE, REFINING_STEPS), b1=0.7, b2=0.9)

    def climb(state: tuple, _: None) -> tuple[tuple, tuple[Array, Array]]:
        point, memory = state
        value, gradient = jax.value_and_grad(loss)(point)
        update, memory = optimiser.update(jnp.nan_to_num(gradient), memory)
        return (jnp.clip(point + update, grid.min(axis=0), grid.max(axis=0)), memory), (point, value)

    _, (points, values) = jax.lax.scan(climb, (start, optimiser.init(start)), length=REFINING_STEPS)
    return jnp.exp(points[jnp.argmin(values)])
