"""A small m:n set as a set with one case, whose members are the ways to choose its cases.

The likelihood is the same, and is quicker to compile and to run than the general one. A subset is an integer
with a bit for each member.
"""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rrjax.matched.data.packing import Places

MOST_MEMBERS = 6  # these have up to 20 subsets


def list_subsets(places: Places) -> np.ndarray | None:
    """Each set's subsets, with the true cases first and zero as padding. None if the sets do not suit."""
    members = places.present.shape[1]
    if places.case is None or members > MOST_MEMBERS:
        return None
    bits, subsets = 1 << np.arange(members), np.arange(2**members)
    cases, everyone = ((mask @ bits)[:, None] for mask in (places.case & places.present, places.present))
    possible = (np.bitwise_count(subsets) == np.bitwise_count(cases)) & (subsets & ~everyone == 0)
    listed = np.argsort(np.where(subsets == cases, 0, 2 - possible), axis=1, kind="stable")
    return (listed * np.take_along_axis(possible, listed, axis=1))[:, : possible.sum(axis=1).max()]


def sum_over_subsets(
    subsets: Int[Array, "sets subsets"],
    x: Float[Array, "sets members terms"],
    present: Bool[Array, "sets members"],
    offset: Float[Array, "sets members"],
) -> tuple[Array, Array, Array]:
    """`x`, `present` and `offset`, with subsets for members. Someone left out keeps their true outcome."""
    bits = 1 << np.arange(present.shape[1])
    kept = (present * bits).sum(axis=1, keepdims=True)
    chosen, agrees = subsets & kept, (subsets ^ subsets[:, :1]) & ~kept == 0

    def total(values: Array) -> Array:
        # Written out, the sum over so few members becomes one kernel.
        parts = [jnp.where(chosen[..., None] & bit, values[:, None, at], 0) for at, bit in enumerate(bits)]
        return sum(parts[1:], parts[0])

    return total(x), agrees & (chosen > 0), total(offset[..., None])[..., 0]
