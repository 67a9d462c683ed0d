"""Ridge regression on [F, R] with an intercept and two penalties, for whole grids of penalties.

R may be wide or tall, and costs one eigendecomposition of its smaller Gram matrix. F has few columns and
enters as a low-rank update. Write P for the matrix that takes y to the residuals of the fit.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrjax.factor.ridge.folds import Folds
from rrjax.factor.spectral import RANK_TOLERANCE, TINY, Spectrum, decompose

SMALL_SYSTEM = 16
BATCH_VALUES = 2**19  # folds or penalties run together while their arrays stay this small


class Problem(NamedTuple):
    """One response and the factors, as the columns of `table`, set against a spectrum."""

    spectrum: Spectrum
    table: Float[Array, "rows factors+1"]  # [F, y], centred
    scores: Float[Array, "rank factors+1"]
    outside: Float[Array, "factors+1 factors+1"]  # the Gram matrix of what R does not span

    @classmethod
    def of(cls, spectrum: Spectrum, F: Float[Array, "rows factors"], y: Float[Array, " rows"]) -> Problem:
        table = spectrum.centre(jnp.column_stack([F, y]))
        fitted = table * spectrum.train[:, None]
        scores = spectrum.vectors.T @ fitted
        outside = fitted - spectrum.vectors @ scores
        return cls(spectrum, table, scores, outside.T @ outside)

    def after_residuals(self, tau_r: Array) -> Float[Array, "factors+1 factors+1"]:
        """[F, y]' P [F, y] for the ridge on R alone."""
        # A sum of positive parts, which stays accurate when the fit leaves almost nothing.
        kept = tau_r / (self.spectrum.values + tau_r)
        return self.outside + self.scores.T @ (kept[:, None] * self.scores)


class Solution(NamedTuple):
    """The fits for one tau_r and several tau_f."""

    weights: Float[Array, "factors+1 tau_f"]  # [F, y] @ weights is y less the factors' part
    dual: Float[Array, "rank tau_f"]  # the coefficients on R are R' vectors dual
    axes: Float[Array, "factors factors"]  # with `spread`, the eigenpairs of (F' P F + tau_f)^-1
    spread: Float[Array, "factors tau_f"]


def solve(problem: Problem, tau_f: Float[Array, " tau_f"], tau_r: Float[Array, ""]) -> Solution:
    reduced = problem.after_residuals(tau_r)
    values, axes = jnp.linalg.eigh(reduced[:-1, :-1], symmetrize_input=False)
    spread = 1 / (jnp.maximum(values, 0)[:, None] + tau_f)
    on_factors = axes @ (spread * (reduced[:-1, -1] @ axes)[:, None])
    weights = jnp.vstack([-on_factors, jnp.ones(len(tau_f))])
    return Solution(
        weights, problem.scores @ weights / (problem.spectrum.values + tau_r)[:, None], axes, spread
    )


def log_evidence(problem: Problem, tau_f: Float[Array, ""], tau_r: Float[Array, ""]) -> Float[Array, ""]:
    """The log marginal likelihood, up to a constant, with flat priors on the intercept and log sigma."""
    factors = len(problem.outside) - 1
    # The last entry keeps a response that is fitted exactly from breaking the factorisation.
    added = jnp.append(jnp.full(factors, tau_f), RANK_TOLERANCE * jnp.sum(problem.table[:, -1] ** 2) + TINY)
    pivots = jnp.log(jnp.diag(jnp.linalg.cholesky(problem.after_residuals(tau_r) + jnp.diag(added))))
    log_determinant = (
        jnp.log1p(problem.spectrum.values / tau_r).sum() + 2 * pivots[:-1].sum() - factors * jnp.log(tau_f)
    )
    evidence = -log_determinant / 2 - (problem.spectrum.train.sum() - 1) * pivots[-1]
    return jnp.where(jnp.isnan(evidence), -jnp.inf, evidence)


def batch_size(items: int, values_each: int) -> int | None:
    """The `batch_size` for `lax.map`: all at once or one at a time, since a remainder compiles twice."""
    return items if items * values_each <= BATCH_VALUES else None


def errors_by_refitting(
    F: Array, R: Array, y: Array, folds: Folds, tau_f: Array, tau_r: Array
) -> Float[Array, "tau_f tau_r folds size"]:
    """Held-out errors for any folds, at one eigendecomposition a fold."""

    def one_fold(fold: Folds) -> Array:
        problem = Problem.of(decompose(R, fold.train, fold.held), F, y)
        fits = jax.vmap(solve, (None, None, 0))(problem, tau_f, tau_r)
        return problem.table[fold.held] @ fits.weights - problem.spectrum.held @ fits.dual

    errors = jax.lax.map(one_fold, folds, batch_size=batch_size(len(folds.held), R.size))
    return errors.transpose(3, 1, 0, 2) * folds.real


def errors_by_deletion(
    problem: Problem, folds: Folds, tau_f: Array, tau_r: Array
) -> Float[Array, "tau_f tau_r folds size"]:
    """Held-out errors with no refit, for folds that train on all the other rows.

    They solve P[held, held] errors = (P y)[held], of which the leave-one-out formula is a special case.
    """
    real = folds.real[:, :, None]
    vectors, table = problem.spectrum.vectors[folds.held] * real, problem.table[folds.held] * real
    size = folds.held.shape[1]
    centring = jnp.eye(size) - real * real.mT / len(problem.table)

    def one_penalty(tau_r: Array) -> Array:
        fit = solve(problem, tau_f, tau_r)
        shrunk = vectors * (problem.spectrum.values / (problem.spectrum.values + tau_r))
        left_over = table - shrunk @ problem.scores
        update = left_over[..., :-1] @ fit.axes
        by_factors = jnp.einsum("fakt,fbk->fabt", update[..., None] * fit.spread, update)
        blocks = (centring - shrunk @ vectors.mT)[..., None] - by_factors
        return _solve_each(blocks, left_over @ fit.weights)

    values_each = folds.held.size * len(tau_f) * (size + len(problem.outside))
    errors = jax.lax.map(one_penalty, tau_r, batch_size=batch_size(len(tau_r), values_each))
    return errors.transpose(3, 0, 1, 2)


def _solve_each(
    blocks: Float[Array, "folds size size grid"], right: Float[Array, "folds size grid"]
) -> Float[Array, "folds size grid"]:
    """Solve many positive definite systems. For small ones, elimination in step beats a LAPACK call each."""
    size = right.shape[1]
    if size > SMALL_SYSTEM:
        roots = jnp.linalg.cholesky(jnp.moveaxis(blocks, 3, 1))
        return jax.scipy.linalg.cho_solve((roots, True), right.mT[..., None])[..., 0].mT

    def eliminate(pivot: Array, system: Array) -> Array:
        row = system[:, pivot] / system[:, pivot, pivot][:, None]
        others = system - system[:, :, pivot][:, :, None] * row[:, None]
        return jnp.where((jnp.arange(size) == pivot)[:, None, None], row[:, None], others)

    return jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([blocks, right[:, :, None]], axis=2))[
        :, :, -1
    ]
