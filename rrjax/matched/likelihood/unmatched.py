"""The likelihood of ordinary logistic regression."""

from __future__ import annotations

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rrjax.matched.likelihood.base import ByRow, ByUnit, Scatter
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.differences import ABSENT
from rrjax.matched.likelihood.pairs import Pairs

# The intercept's column. Methods take it for a confounder, whose prior is then so wide as to be flat. With
# the overall log odds in the offset, it moves the intercept by about 0.001 of its standard error.
INTERCEPT = 10.0
INTERCEPT_SD = 25.0  # of that prior, in log odds, at the least


class Unmatched(Pairs):
    """People on their own. A case has the likelihood of a pair whose control is zero, and a control that of
    a pair whose case is zero. The last term is the intercept."""

    @classmethod
    def of(
        cls,
        x: Float[Array, "people terms"],
        case: Bool[Array, " people"],
        offset: ByRow,
        present: Bool[Array, " people"],
        weight: ByUnit | None = None,
    ) -> Unmatched:
        """Add the intercept to `x`. From NumPy arrays it is made without JAX."""
        xp = x.__array_namespace__()
        sign = xp.where(case, 1.0, -1.0) * present
        columns = xp.concatenate([x, xp.full((len(x), 1), INTERCEPT)], axis=1)
        return cls(columns * sign[:, None], xp.where(present, sign * offset, ABSENT), weight)

    def scatter(self) -> Scatter:
        products, people = self._products(), super().scatter().degrees_of_freedom
        totals = products[-1] / INTERCEPT
        return Scatter(products - jnp.outer(totals, totals) / people, people - 1)


def with_flat_intercept(data: MatchedArrays, confounder_sd: float) -> tuple[MatchedArrays, float]:
    """The data with any intercept's column stretched to make up for a narrow prior, and the stretch."""
    stretch = INTERCEPT_SD / (INTERCEPT * confounder_sd)
    if stretch <= 1 or not isinstance(people := data.groups[0], Unmatched):
        return data, 1.0
    return data._replace(
        groups=(people.replace(x=jnp.asarray(people.x).at[:, -1].multiply(stretch)),)
    ), stretch
