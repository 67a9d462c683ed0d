"""Slips and codes for missing, which have no say in the working unit. NumPy and JAX both run the search."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, NamedTuple

import numpy as np

from rrjax.matched.data.scaling import Numbers, SetLayout, Spread, within_sets

if TYPE_CHECKING:
    import jax

WILD_GAP = 4  # slips lie this many times farther from the rest of their sets than any other value does
MOST_WILD = 0.15  # a larger share of the rows is the shape of the column, unless they hold a code
# What surveys write for "unknown" or "refused": 9, 77, 88, 97, 98, 99, 777, ..., 99.9, ..., with either sign.
_NINES = 10.0 ** np.arange(2, 11) - 1
CODES = np.union1d([9, *_NINES[1:] / 10], [_NINES / 9 * 7, _NINES / 9 * 8, _NINES - 2, _NINES - 1, _NINES])
OTHER_CODE_GAP = 10  # any repeated value is a code if it is this many times the others' range from them
LEAST_VARYING = 5  # with fewer rows above their lowest or below their highest, the others have no real range
CELLS_AT_ONCE = 2**22  # a larger JAX array goes column by column, since the work takes several copies of it


class _Search(NamedTuple, Generic[Numbers]):
    rest: Spread[Numbers]  # of the values that are not wild
    wild: Numbers
    found: Numbers  # for each column, whether the last round found any


def without_wild_values(
    x: Numbers, plain: Spread[Numbers], layout: SetLayout, set_weight: np.ndarray | None = None
) -> tuple[Numbers, Numbers]:
    """Each column's working unit, and a mask of the wild values that had no say in it.

    Values are wild if they are slips or codes, and together more than double the unit. Both lie beyond a wide
    gap. A long tail has no such gap, and its column keeps the plain unit exactly. The mask may cover the
    whole set in which a wild value lies.
    """
    xp = x.__array_namespace__()

    def look_again(search: _Search[Numbers]) -> _Search[Numbers]:
        """A very wild value hides a less wild one, so each round looks at what the last one left."""
        old, others = search.rest, xp.where(search.wild, xp.nan, x)
        far = _codes(others)
        far |= _slips(others, old, layout) & ~far.any(axis=0)
        if xp is np and not far.any():
            return search._replace(found=far[0])
        new = within_sets(x, layout, set_weight, search.wild | far)
        found = (new.unit > 0) & (2 * new.unit < old.unit)
        rest = Spread(*(xp.where(found, after, before) for after, before in zip(new, old, strict=True)))
        return _Search(rest, search.wild | (far & found), found)

    search = _Search(plain, xp.zeros(x.shape, bool), xp.ones(x.shape[1], bool))
    if xp is np:
        while search.found.any():
            search = look_again(search)
    else:
        from jax.lax import while_loop

        search = while_loop(lambda search: search.found.any(), look_again, search)
    return search.rest.unit, search.wild


def _slips(x: Numbers, spread: Spread[Numbers], layout: SetLayout) -> Numbers:
    """The few values that lie far from the rest of their sets. NaN marks those already set aside."""
    xp = x.__array_namespace__()
    # In a small set a wild value drags the mean so far that the other members would fill the gap.
    small = layout.sizes <= WILD_GAP + 1
    distance = spread.spans
    if not small.all():
        # Where most people are unexposed, the gap between them and the exposed is no sign of a slip.
        middle = (~xp.isnan(x)).sum(axis=0, keepdims=True) // 2
        unusual = x != xp.take_along_axis(xp.sort(x, axis=0), middle, axis=0)
        distance = xp.where(
            layout.spread(small)[:, None], layout.spread(distance), abs(spread.centred) * unusual
        )
    ranked = xp.sort(distance, axis=0)[::-1][: int(MOST_WILD * len(distance)) + 2]
    few = np.arange(1, len(ranked))[:, None] <= MOST_WILD * (distance > 0).sum(axis=0)
    beyond_a_gap = few & (ranked[:-1] > WILD_GAP * ranked[1:])
    far = distance >= xp.where(beyond_a_gap, ranked[:-1], xp.inf).min(axis=0, initial=np.inf)
    return layout.spread(far) if small.all() else far


def _codes(x: Numbers) -> Numbers:
    """The values that stand for missing, in however many rows. Zero never does: it means unexposed."""
    xp = x.__array_namespace__()
    if isinstance(x, np.ndarray) and not _may_hold_codes(x):
        return xp.zeros(x.shape, bool)

    def beyond(aside: Numbers, ranges: int, least_varying: int) -> Numbers:
        """Those set aside that lie so many times the others' range from them."""
        rest = ~(aside | xp.isnan(x))
        low, high = x.min(axis=0, where=rest, initial=np.inf), x.max(axis=0, where=rest, initial=-np.inf)
        varying = xp.minimum((rest & (x > low)).sum(axis=0), (rest & (x < high)).sum(axis=0))
        return aside & (varying >= least_varying) & (xp.maximum(x - high, low - x) > ranges * (high - low))

    usual = _is_usual_code(x)
    far = beyond(usual, 1, 1)
    # Doses such as 0, 1, 3 and 9 hold no code, and a long tail may end in a lone 99. Those need a wider gap.
    far = beyond(usual, WILD_GAP, 1) | (far & (abs(x) > 10) & (far.sum(axis=0) > 1))
    for at_end in (x == xp.nanmin(x, axis=0), x == xp.nanmax(x, axis=0)):
        far |= beyond(at_end & (x != 0), OTHER_CODE_GAP, LEAST_VARYING) & (at_end.sum(axis=0) > 1)
    return far


def _is_usual_code(values: Numbers) -> Numbers:
    xp = values.__array_namespace__()
    size = xp.round(abs(values).clip(max=CODES[-1] + 1), 3)  # single precision holds 99.9 as 99.900002
    return xp.asarray(CODES)[xp.searchsorted(CODES[:-1], size)] == size


def _may_hold_codes(x: np.ndarray) -> bool:
    """A quick look, which clears most data. A code is at an end of its column, or beyond a very wide gap."""
    low, high = np.fmin.reduce(x), np.fmax.reduce(x)
    from_middle = np.abs(x - (low / 2 + high / 2))
    between = (low < x) & (x < high)
    hollow = ~(from_middle < (high / 2 - low / 2) * (OTHER_CODE_GAP - 1) / (OTHER_CODE_GAP + 1)).any(axis=0)
    return bool((between.any(axis=0) & (hollow | _is_usual_code(np.array([low, high])).any(axis=0))).any())


def working_unit(x: jax.Array, *, resistant: bool = True) -> jax.Array:
    """What `scale="auto"` would divide each column by.

    Args:
        x: Every member's terms, with shape (sets, members, terms).
        resistant: False saves the search for wild values, in a design that cannot draw any.

    Returns:
        For each term, a binary column's step, or else twice the pooled within-set standard deviation, with
        wild values set aside. It is 1 for a column that does not vary within sets.
    """
    import jax

    sets, members, terms = x.shape
    if isinstance(x, jax.Array) and terms > 1 and x.size > CELLS_AT_ONCE:
        return jax.lax.map(
            lambda at: working_unit(x[:, :, at, None], resistant=resistant)[0], np.arange(terms)
        )
    rows, layout = 1.0 * x.reshape(-1, terms), SetLayout(np.repeat(np.arange(sets), members))
    plain = within_sets(rows, layout)
    unit = without_wild_values(rows, plain, layout)[0] if resistant else plain.unit
    return rows.__array_namespace__().where(unit > 0, unit, 1)
