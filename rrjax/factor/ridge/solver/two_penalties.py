"""Ridge regression on [F, R] with unpenalised terms and two penalties, for whole grids of penalties.

R may be wide or tall, and costs one eigendecomposition of its smaller Gram matrix. F has few columns and
enters as a low-rank update. Write P for the matrix that takes y to the residuals of the fit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from rrjax.factor.arrays import CACHED_VALUES, eigh, map_over, namespace
from rrjax.factor.ridge.solver.folds import Folds
from rrjax.factor.spectral import DEPENDENT, RANK_TOLERANCE, TINY, Spectrum, decompose

SMALL_SYSTEM = 8


class Problem(NamedTuple):
    """One response and the factors, as the columns of `table`, set against a spectrum."""

    spectrum: Spectrum
    table: Float[Array, "rows factors+1"]  # [F, y], centred
    scores: Float[Array, "rank factors+1"]
    outside: Float[Array, "factors+1 factors+1"]  # the Gram matrix of what R does not span

    @classmethod
    def of(cls, spectrum: Spectrum, F: Float[Array, "rows factors"], y: Float[Array, " rows"]) -> Problem:
        table = spectrum.centre(namespace(F).column_stack([F, y]))
        fitted = table * spectrum.train[:, None]
        scores = spectrum.vectors.T @ fitted
        outside = fitted - spectrum.vectors @ scores
        return cls(spectrum, table, scores, outside.T @ outside)

    def after_residuals(self, tau_r: Float[Array, "..."]) -> Float[Array, "... factors+1 factors+1"]:
        """[F, y]' P [F, y] for the ridge on R alone."""
        # A sum of positive parts, which stays accurate when the fit leaves almost nothing.
        kept = tau_r[..., None] / (self.spectrum.values + tau_r[..., None])
        return self.outside + self.scores.T @ (kept[..., None] * self.scores)

    def dual(self, tau_r: Float[Array, "..."]) -> Float[Array, "... rank factors+1"]:
        """The ridges of [F, y] on R alone have the coefficients R' vectors dual."""
        return self.scores / (self.spectrum.values + tau_r[..., None])[..., None]


class Solution(NamedTuple):
    """The regression of y on F, after the ridge on R, for several tau_f."""

    axes: Float[Array, "... factors factors"]  # with `spread`, the eigenpairs of (F' P F + tau_f)^-1
    spread: Float[Array, "... factors tau_f"]
    scores: Float[Array, "... 1 factors"]  # y' P F axes

    @classmethod
    def of(cls, reduced: Float[Array, "... factors+1 factors+1"], tau_f: Float[Array, " tau_f"]) -> Solution:
        """`reduced` is [F, y]' P [F, y]."""
        values, axes = eigh(reduced[..., :-1, :-1])
        spread = 1 / (namespace(values).maximum(values, 0)[..., None] + tau_f)
        return cls(axes, spread, reduced[..., -1:, :-1] @ axes)

    def on_factors(self) -> Float[Array, "... factors tau_f"]:
        return self.axes @ (self.spread * self.scores.mT)

    def leaves(self, table: Float[Array, "... rows factors+1"]) -> Float[Array, "... rows tau_f"]:
        """The last column of `table`, less the factors' part."""
        return table[..., -1:] - table[..., :-1] @ self.on_factors()


def log_evidence(problem: Problem, tau_f: Float[Array, ""], tau_r: Float[Array, ""]) -> Float[Array, ""]:
    """The log marginal likelihood, up to a constant, with flat priors on the intercept and log sigma."""
    xp, factors = namespace(problem), len(problem.outside) - 1
    # The last entry keeps a response that is fitted exactly from breaking the factorisation.
    added = xp.append(xp.full(factors, tau_f), RANK_TOLERANCE * xp.sum(problem.table[:, -1] ** 2) + TINY)
    pivots = xp.log(xp.diag(xp.linalg.cholesky(problem.after_residuals(tau_r) + xp.diag(added))))
    log_determinant = (
        xp.log1p(problem.spectrum.values / tau_r).sum() + 2 * pivots[:-1].sum() - factors * xp.log(tau_f)
    )
    evidence = -log_determinant / 2 - problem.spectrum.degrees() * pivots[-1]
    return xp.where(xp.isnan(evidence), -xp.inf, evidence)


def errors_by_refitting(
    F: Array, R: Array, y: Array, terms: Array, folds: Folds, tau_f: Array, tau_r: Array
) -> Float[Array, "tau_r folds size tau_f"]:
    """Held-out errors for any folds, at one eigendecomposition a fold."""

    def one_fold(fold: Folds) -> Array:
        problem = Problem.of(decompose(R, fold.train, fold.held, terms), F, y)
        left_over = problem.table[fold.held] - problem.spectrum.held @ problem.dual(tau_r)
        return Solution.of(problem.after_residuals(tau_r), tau_f).leaves(left_over * fold.real[:, None])

    return map_over(one_fold, folds, R.size).swapaxes(0, 1)


def errors_by_deletion(
    problem: Problem, folds: Folds, size: int, tau_f: Array, tau_r: Array
) -> Float[Array, "tau_r folds size tau_f"]:
    """Held-out errors with no refit, for folds that each leave out at most `size` rows.

    They solve P[held, held] errors = (P y)[held], of which the leave-one-out formula is a special case.
    """
    xp, values, each = namespace(problem), problem.spectrum.values, np.arange(len(folds.held))[:, None]
    left_out = xp.argsort(folds.train, axis=1, stable=True)[:, :size]
    real = ~folds.train[each, left_out, None]
    vectors, table = problem.spectrum.vectors[left_out] * real, problem.table[left_out] * real
    terms = problem.spectrum.basis[left_out] * real
    # A fold may hold all of a covariate, such as a whole batch. Its errors are then those within the batch.
    shares, axes = eigh(terms.mT @ terms)
    terms = terms @ axes * (shares < 1 - DEPENDENT)[:, None]
    centring = xp.eye(size) - terms @ terms.mT

    def at(tau_r: Float[Array, "..."]) -> Array:
        root = xp.sqrt(values / (values + tau_r[..., None, None, None]))
        shrunk, reduced = vectors * root, problem.after_residuals(tau_r)
        blocks = centring - shrunk @ shrunk.mT  # of P for the ridge on R alone
        fitted = vectors.reshape(-1, len(values)) @ (root[..., 0, :, :].mT ** 2 * problem.scores)
        left_over = table - fitted.reshape(*tau_r.shape, *table.shape)
        if size <= SMALL_SYSTEM:
            return _solve_each(blocks, left_over, Solution.of(reduced, tau_f))
        # One system serves every tau_f, if the factors are then fitted fold by fold.
        held_out = xp.linalg.solve(blocks, left_over)
        return Solution.of(reduced[..., None, :, :] - left_over.mT @ held_out, tau_f).leaves(held_out)

    errors = at(tau_r) if len(tau_r) * vectors.size <= CACHED_VALUES else map_over(at, tau_r)
    places = (~folds.train).cumsum(axis=1)[each, folds.held] - 1  # of the scored rows among those left out
    return errors[:, each, places] * folds.real[..., None]


def _solve_each(
    blocks: Float[Array, "... folds size size"],
    left_over: Float[Array, "... folds size factors+1"],
    fit: Solution,
) -> Float[Array, "... folds size tau_f"]:
    """Take the factors out of each system, for each tau_f. Elimination in step beats a LAPACK call each."""
    xp, size = namespace(blocks), blocks.shape[-1]
    # The systems' rows and columns go first, which makes the innermost loops long.
    update = xp.moveaxis(left_over[..., :-1] @ fit.axes[..., None, :, :], -2, 0)
    with_y = xp.concatenate([update, xp.broadcast_to(fit.scores, update[:1].shape)])
    before = xp.moveaxis(xp.concatenate([blocks, left_over[..., -1:]], axis=-1), (-2, -1), (0, 1))
    # By symmetry, each row is kept from the diagonal on.
    rows = [before[row, row:, ..., None] - update[row] * with_y[row:] @ fit.spread for row in range(size)]
    for pivot in range(size):
        ratios = rows[pivot][1:] / rows[pivot][0]
        for step in range(1, size - pivot):
            rows[pivot + step] -= ratios[step - 1] * rows[pivot][step:]
        rows[pivot] = ratios
    errors = rows[-1]
    for row in rows[-2::-1]:
        errors = xp.concatenate([row[-1:] - (row[:-1] * errors).sum(axis=0), errors])
    return xp.moveaxis(errors, 0, -2)
