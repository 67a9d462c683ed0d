"""The columns on which the sets say nothing. R reports their coefficients as NA, and fits the rest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.data.kinds.words import COHORT, MATCHED, UNMATCHED, Kind
from rrjax.matched.data.terms import Terms

DEPENDENT = 1e-10  # the share of a column's variance that earlier columns leave unexplained
_OR_INTERACT = "and none can be estimated. Leave it out, or use its interaction with an exposure."
CONSTANT = {
    MATCHED: f"the matching has already removed its effect {_OR_INTERACT}",
    COHORT: f"its effect is part of the baseline hazard {_OR_INTERACT}",
    UNMATCHED: "it has no effect to estimate. Leave it out: the model has an intercept already.",
}


class Aliased(NamedTuple):
    """Masks of the columns that are left out, by reason."""

    matched_on: np.ndarray  # a whole term is constant within sets, and is there for its interactions
    constant: np.ndarray  # a level, or a column that `.` brought in, never differs within a set
    dependent: np.ndarray  # a level is a combination of the others within sets

    @property
    def kept(self) -> np.ndarray:
        return ~(self.matched_on | self.constant | self.dependent)


def find_aliased(terms: Terms, centred: np.ndarray, names: list[str], kind: Kind) -> Aliased:
    """Refuse a term that was asked for by name and has nothing left.

    Dependence between different terms is not looked for: the Bayesian methods fit such models, and the
    others name the columns.
    """
    flat = ~np.asarray(centred.any(axis=0))
    matched_on, dependent, refused = np.zeros_like(flat), np.zeros_like(flat), []
    for term, span in terms.spans.items() if terms.levels or flat.any() else ():
        if all(flat[column] for column in span):
            if any(set(term) < set(other) for other in terms.spans):
                matched_on[span] = True
            elif term not in terms.model.optional:
                refused += [names[column] for column in span]
        elif any(name in terms.levels for name in term):
            margins = [
                column for other, own in terms.spans.items() if set(other) < set(term) for column in own
            ]
            dependent[span] = _dependent_on_earlier(centred[:, [*margins, *span]])[len(margins) :]
    if refused:
        raise DataError(f"Column {listed(refused)} does not vary {kind.within}, so {CONSTANT[kind]}")
    return Aliased(matched_on, flat & ~matched_on, dependent & ~flat)


def _dependent_on_earlier(x: np.ndarray) -> np.ndarray:
    """Cholesky's method on the cross-products, passing over each column that adds nothing."""
    products = x.T @ x
    factor = np.zeros_like(products)
    for column in range(len(products)):
        rest = products[column:, column] - factor[column:, :column] @ factor[column, :column]
        if rest[0] > DEPENDENT * products[column, column]:
            factor[column:, column] = rest / np.sqrt(rest[0])
    return np.diag(factor) == 0
