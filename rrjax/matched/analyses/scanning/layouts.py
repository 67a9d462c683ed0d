"""How one exposure's columns join the confounders in a likelihood, with its missing rows masked."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rrjax.matched.analyses.scanning.subsets import list_subsets, sum_over_subsets
from rrjax.matched.data.assembly import Assembled, Sets
from rrjax.matched.data.kinds.packing import pack_people
from rrjax.matched.data.kinds.words import MATCHED
from rrjax.matched.data.packing import arrange_sets, group_of_sets
from rrjax.matched.likelihood.base import Likelihood
from rrjax.matched.likelihood.differences import ABSENT
from rrjax.matched.likelihood.risk_sets import RiskSets


class SetsPart(NamedTuple):
    """Sets of like size, as `group_of_sets` takes them, but for the exposure's own columns."""

    confounders: Float[Array, "sets members confounders"]
    case: Bool[Array, "sets members"] | None
    offset: Float[Array, "sets members"]
    weight: Float[Array, " sets"] | None
    subsets: Int[Array, "sets subsets"] | None

    def joined(self, exposure: Float[Array, "sets members columns"]) -> Likelihood:
        """`exposure` is NaN for a member who is left out."""
        present = ~jnp.isnan(exposure[..., 0])
        x = jnp.concatenate([jnp.where(present[..., None], exposure, 0), self.confounders], axis=-1)
        case, offset = self.case, self.offset
        if self.subsets is not None:
            case, (x, present, offset) = None, sum_over_subsets(self.subsets, x, present, offset)
        return group_of_sets(x, case, present, offset, self.weight)


class PeoplePart(NamedTuple):
    """The likelihood of a cohort or of unmatched people, with the confounders alone. Each row is a unit."""

    group: Likelihood

    def joined(self, exposure: Float[Array, "rows columns"]) -> Likelihood:
        """`exposure` is NaN in a row that is left out."""
        group, known = self.group, ~jnp.isnan(exposure[:, 0])
        group = group.replace(x=jnp.where(known[:, None], jnp.hstack([exposure, group.x]), 0))
        if isinstance(group, RiskSets):
            return group.keeping(known)
        return group.replace(offset=jnp.where(known, group.offset, ABSENT))


class Layout(NamedTuple):
    """One part of the likelihood, and where the analysed rows go in it."""

    part: SetsPart | PeoplePart
    slots: np.ndarray
    rows: np.ndarray
    factor: np.ndarray  # the sign that each place needs, or NaN for padding


def lay_out(base: Assembled) -> list[Layout]:
    rows, used, roles = base.rows, base.selection, base.recipe.roles
    if roles.kind == MATCHED:
        layouts = []
        for at in arrange_sets(rows.case, rows.set_index):
            arrays = (at.gather(rows.x), at.case, at.gather(rows.offset), at.by_set(used.weight))
            part = SetsPart._make([*arrays, list_subsets(at)])
            layouts.append(Layout(part, at.slots, at.rows, np.where(at.present, at.sign[:, None], np.nan)))
        return layouts
    weight = None if used.weight is None else used.weight[rows.set_index]
    singly = rows._replace(set_index=np.arange(len(rows.case)))  # an exposure may lack one of a person's rows
    group, _, places = pack_people(singly, Sets(weight, None, base.order), roles.ties == "efron")
    sign = np.where(rows.case[places] | (rows.follow_up is not None), 1.0, -1.0)
    return [Layout(PeoplePart(group), rows.set_index[places], places, np.where(places < 0, np.nan, sign))]
