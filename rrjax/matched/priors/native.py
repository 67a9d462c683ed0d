"""Which priors and likelihoods the native loop has, and the form in which it takes them."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from rrjax.matched.likelihood.conditional import Groups
from rrjax.matched.likelihood.many_points import Quadratic
from rrjax.matched.likelihood.one_case import OneCase
from rrjax.matched.likelihood.pairs import Pairs
from rrjax.matched.likelihood.risk_sets import RiskSets
from rrjax.matched.likelihood.unmatched import Unmatched
from rrjax.matched.priors.base import Prior
from rrjax.matched.priors.lasso import Lasso
from rrjax.matched.priors.partial_factor import PartialFactor
from rrjax.matched.priors.ridge import Ridge
from rrjax.sampling.target import NativeForm

# A subclass may compute something else, so only these very classes count.
HANDLERS: dict[type[Prior], str] = {Ridge: "ridge", Lasso: "lasso", PartialFactor: "partial_factor"}
SETS = {Pairs, OneCase, Unmatched}


def has_likelihood(groups: Groups) -> bool:
    kinds = [type(group) for group in groups]
    return set(kinds) <= SETS or kinds == [RiskSets]


def native_form(
    handler: str | None, arguments: list[ArrayLike], groups: Groups, quadratic: Quadratic | None = None
) -> NativeForm | None:
    """A posterior's own arguments, then its likelihood's; or None if the loop lacks either."""
    if handler is None or not has_likelihood(groups):
        return None
    first = groups[0]
    data = _risk_sets(first) if isinstance(first, RiskSets) else _matched_sets(groups)
    flags = [quadratic is not None, isinstance(first, RiskSets)]
    return NativeForm(handler, [*arguments, *flags, *(quadratic or ()), *data])


def _matched_sets(groups: Groups) -> list[ArrayLike]:
    arrays: list[ArrayLike] = []
    for group in groups:
        weight = np.ones(group.n_units) if group.weight is None else group.weight
        arrays += [group.x.reshape(-1, *group.x.shape[-2:]), group.offset, weight]
    return arrays


def _risk_sets(cohort: RiskSets) -> list[ArrayLike]:
    chains, weights, numbers = cohort.chains, cohort.weights("float32"), np.arange(len(cohort.events))
    sizes = [len(cohort.x), len(chains.first), len(numbers), len(chains.joins)]
    by_row = [cohort.x, cohort.offset, weights.row_weight, jnp.stack(chains.joins)]
    by_cell = [chains.first, numbers if chains.event is None else chains.event]
    by_event = [cohort.events, numbers if cohort.tie is None else cohort.tie, weights.weight, weights.gone]
    return [*sizes, *by_row, *by_cell, *by_event]
