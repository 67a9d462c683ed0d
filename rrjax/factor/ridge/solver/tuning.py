"""Choosing tau_f and tau_r for one response and one estimate of the factor model."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from rrjax.core.checks import choice
from rrjax.errors import SettingsError
from rrjax.factor.arrays import either, known_size, namespace
from rrjax.factor.ridge.solver import two_penalties
from rrjax.factor.ridge.solver.responses import Response
from rrjax.factor.ridge.solver.two_penalties import Problem, Solution
from rrjax.factor.settings import is_traced
from rrjax.factor.spectral import Spectrum, decompose, penalty_grid

Penalties = str | tuple[float, float] | ArrayLike

FACTOR_GRID_POINTS = 12
REFINING_STEPS = 80
REFINING_RATE = 0.3
SMALL_FOLD = 8
WHOLE_GRID = 20  # rows in a fold, up to which every tau_r is tried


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
        pair = namespace(penalties).asarray(penalties, float)
        if pair.shape == (2,) and (is_traced(pair) or all(0 < tau < np.inf for tau in pair.tolist())):
            return pair
    raise SettingsError(f"penalties must be 'cv', 'evidence' or two positive numbers, not {penalties!r}.")


def tune(
    F: Float[Array, "rows factors"],
    R: Float[Array, "rows columns"],
    spectrum: Spectrum,
    response: Response,
    penalties: str | Float[Array, "2"],
) -> Tuned:
    """Fit to adjusted rows at the best penalties. Only cross-validation gives a surface of many points."""
    xp, y, folds = namespace(R), response.y, response.folds
    problem = Problem.of(spectrum, F, y)
    if isinstance(penalties, str):
        tau_f = penalty_grid(xp.sum(problem.table[:, :-1] ** 2), len(y), FACTOR_GRID_POINTS)
        tau_r = penalty_grid(spectrum.values.sum(), len(y))
        if penalties == "evidence":
            # Scans of one sample would pass for a perfect fit. So the evidence is that of one scan of each,
            # and the penalties grow in proportion to the weight of the others.
            single = Problem.of(decompose(R, response.counted > 0, terms=response.terms), F, y)
            scans = (response.root**2).sum() / (single.spectrum.train @ response.root**2)
            tau_f, tau_r = scans * maximise_evidence(single, tau_f, tau_r)[:, None]
    else:
        tau_f, tau_r = penalties[:, None]

    size, left_out = folds.held.shape[1], (~folds.train).sum(axis=1).max()
    room = known_size(left_out, size)
    largest = max(SMALL_FOLD, min(R.shape) // 2)  # above this, refitting is quicker than deleting a fold
    search = _coarse_then_fine if WHOLE_GRID < size <= largest and len(tau_r) > 1 else _every_penalty

    def by_deletion() -> tuple[Array, Array]:
        errors_at = partial(two_penalties.errors_by_deletion, problem, folds, room, tau_f)
        return search(lambda places: errors_at(tau_r[places]), xp.arange(len(tau_r)))

    def by_refitting() -> tuple[Array, Array]:
        errors = two_penalties.errors_by_refitting(F, R, y, response.terms, folds, tau_f, tau_r)
        return search(lambda places: errors[places], xp.arange(len(tau_r)))

    tried, errors = either(room <= largest and left_out <= room, by_deletion, by_refitting)
    tau_r, mean_square = tau_r[tried], _squared(errors).T / folds.real.sum()
    best_f, best_r = xp.unravel_index(mean_square.argmin(), mean_square.shape)

    fit = Solution.of(problem.after_residuals(tau_r[best_r]), tau_f[best_f][None])
    row_weights = spectrum.vectors @ fit.leaves(problem.dual(tau_r[best_r]))[:, 0]
    return Tuned(
        tau_f=tau_f[best_f],
        tau_r=tau_r[best_r],
        on_factors=fit.on_factors()[:, 0],
        on_residuals=spectrum.centre(row_weights) @ R,
        held_out=errors[best_r, ..., best_f],
        surface=Surface(tau_f, tau_r, mean_square),
    )


def _squared(errors: Float[Array, "tau_r folds size tau_f"]) -> Float[Array, "tau_r tau_f"]:
    xp = namespace(errors)
    total = xp.einsum("rfst,rfst->rt", errors, errors)
    return xp.where(xp.isnan(total), xp.inf, total)


def _every_penalty(errors_at: Callable[[Array], Array], places: Array) -> tuple[Array, Array]:
    return places, errors_at(places)


def _coarse_then_fine(errors_at: Callable[[Array], Array], places: Array) -> tuple[Array, Array]:
    """Try every third place on the grid, then the two beside the best: 10 of the 23."""
    xp, coarse = namespace(places), places[1::3]
    errors = errors_at(coarse)
    best = coarse[_squared(errors).min(axis=1).argmin()]
    beside = xp.array([best - 1, xp.where(best == places[-1], best - 2, best + 1)])
    tried, errors = xp.concatenate([coarse, beside]), xp.concatenate([errors, errors_at(beside)])
    return xp.sort(tried), errors[xp.argsort(tried)]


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
