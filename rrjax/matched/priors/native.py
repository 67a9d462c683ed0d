"""Which priors and likelihoods the native loop has, and the form in which it takes them."""

from __future__ import annotations

import numpy as np
from jaxtyping import ArrayLike

from rrjax.matched.likelihood.conditional import Groups
from rrjax.matched.likelihood.one_case import OneCase
from rrjax.matched.likelihood.pairs import Pairs
from rrjax.matched.likelihood.unmatched import Unmatched
from rrjax.matched.priors.base import Prior
from rrjax.matched.priors.lasso import Lasso
from rrjax.matched.priors.partial_factor import PartialFactor
from rrjax.matched.priors.ridge import Ridge
from rrjax.sampling.target import NativeForm

# A subclass may compute something else, so only these very classes count.
HANDLERS: dict[type[Prior], str] = {Ridge: "ridge", Lasso: "lasso", PartialFactor: "partial_factor"}
LIKELIHOODS = {Pairs, OneCase, Unmatched}


def has_likelihood(groups: Groups) -> bool:
    return {type(group) for group in groups} <= LIKELIHOODS


def native_form(handler: str | None, arguments: list[ArrayLike], groups: Groups) -> NativeForm | None:
    """A posterior's own arguments, then its likelihood's; or None if the loop lacks either."""
    if handler is None or not has_likelihood(groups):
        return None
    for group in groups:
        weight = np.ones(group.n_units) if group.weight is None else group.weight
        arguments = [*arguments, group.x.reshape(-1, *group.x.shape[-2:]), group.offset, weight]
    return NativeForm(handler, arguments)
