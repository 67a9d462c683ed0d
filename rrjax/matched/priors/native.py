"""Which likelihoods the native loop has, and the form in which it takes them."""

from __future__ import annotations

import numpy as np
from jaxtyping import ArrayLike

from rrjax.matched.likelihood.conditional import Groups
from rrjax.matched.likelihood.one_case import OneCase
from rrjax.matched.likelihood.pairs import Pairs
from rrjax.sampling.target import NativeForm

# A subclass may compute something else, so only these very classes count.
LIKELIHOODS = (Pairs, OneCase)


def native_form(handler: str, arguments: list[ArrayLike], groups: Groups) -> NativeForm | None:
    """A posterior's own arguments, then its likelihood's; or None if the loop lacks that likelihood."""
    if not {type(group) for group in groups} <= set(LIKELIHOODS):
        return None
    for group in groups:
        weight = np.ones(group.n_units) if group.weight is None else group.weight
        arguments = [*arguments, group.x.reshape(-1, *group.x.shape[-2:]), group.offset, weight]
    return NativeForm(handler, arguments)
