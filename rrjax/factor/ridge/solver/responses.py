"""One response as the ridges see it, with its weights, its gaps and the unpenalised terms dealt with.

A weighted ridge with unpenalised terms is a plain ridge on adjusted rows: each is multiplied by the root of
its weight, and what the terms explain is taken out. A row with no response has a weight of 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from rrjax.factor.arrays import eigh, namespace
from rrjax.factor.ridge.solver.folds import Folds
from rrjax.factor.scaling import standardise
from rrjax.factor.spectral import DEPENDENT, TINY, orthonormalising


class Response(NamedTuple):
    y: Float[Array, " rows"]  # adjusted, and in units of `scale`
    mean: Float[Array, ""]
    scale: Float[Array, ""]
    root: Float[Array, " rows"]  # of the weights, which average 1 where they are not 0
    terms: Float[Array, "rows terms"]  # an orthonormal basis of the weighted intercept and covariates
    to_design: Float[Array, "terms terms"]  # takes coefficients on that basis to coefficients on those
    on_terms: Float[Array, " terms"]  # what was taken out of y
    counted: Float[Array, " rows"]  # how far each row counts as a sample: 0 for a further scan, at most 1
    folds: Folds  # which score only the rows that have a weight
    # A fold may hold a whole batch, whose effect is then fitted to the fold's own rows. This share of each
    # held-out error is left.
    kept: Float[Array, "folds size"]

    @classmethod
    def of(
        cls,
        y: Float[Array, " rows"],
        weights: Float[Array, " rows"],
        design: Float[Array, "rows terms"],
        folds: Folds,
        samples: Int[Array, " rows"],
    ) -> Response:
        """`design` has a column of ones, and then the covariates."""
        xp, present = namespace(y, weights), weights > 0
        weights = weights / weights.max()
        weights = weights * present.sum() / weights.sum()
        root = xp.sqrt(weights)
        to_design = orthonormalising(root[:, None] * design)
        terms = root[:, None] * design @ to_design
        standard, mean, scale = standardise(y)
        on_terms = (root * standard) @ terms
        left = root * standard - terms @ on_terms
        size = xp.sqrt((left**2).sum() / present.sum() + TINY)
        counted = xp.minimum(weights, 1) * (samples == xp.arange(len(y)))
        lengths, axes = eigh(terms.T * folds.train[:, None] @ terms)
        kept = 1 - ((terms[folds.held] @ axes) ** 2 * (lengths < DEPENDENT)[:, None]).sum(axis=-1)
        folds = folds._replace(real=folds.real & present[folds.held] & (kept > DEPENDENT**0.5))
        return cls(
            left / size, mean, scale * size, root, terms, to_design, on_terms / size, counted, folds, kept
        )

    def scored(self) -> Float[Array, ""]:
        """The number of samples that have a held-out error."""
        return (self.counted * (self.folds.last_scoring() >= 0)).sum()

    def adjust(self, table: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        weighted = self.root[:, None] * table
        return weighted - self.terms @ (self.terms.T @ weighted)

    def unweighted(self, errors: Float[Array, "folds size"]) -> Float[Array, "folds size"]:
        """Held-out errors of the adjusted rows, as errors of rows that had no part in the fit."""
        factor = self.root[self.folds.held] * self.kept
        return errors / namespace(self).where(self.folds.real, factor, 1.0)

    def on_design(self, fitted: Float[Array, " rows"]) -> Float[Array, " terms"]:
        """The intercept and the covariates' coefficients, given the fitted values of the penalised part."""
        return self.to_design @ (self.on_terms - (self.root * fitted) @ self.terms)

    def some_samples(self, most: int) -> Int[Array, " most"]:
        """Rows in a fixed shuffle, first those that represent a sample. A coarse choice needs no more."""
        xp, shuffle = namespace(self), np.random.default_rng(0).permutation(len(self.y))
        return xp.asarray(shuffle)[xp.argsort(self.counted[shuffle] == 0, stable=True)[:most]]
