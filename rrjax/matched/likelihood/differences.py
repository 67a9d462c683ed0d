"""What the sets with one case share: they are held as the case's values less each control's."""

from __future__ import annotations

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from rrjax.matched.likelihood.base import ByRow, ByUnit, Likelihood, Scatter

ABSENT = 1e30  # the offset of a control that is only padding: the case beats it with certainty


class Differences(Likelihood):
    """A row for each control. Give a row that is only padding an `x` of zero and the offset `ABSENT`."""

    x: Float[Array, "*rows terms"]
    offset: ByRow
    weight: ByUnit | None = None

    def _is_real(self) -> Bool[Array, "*rows"]:
        return self.offset < ABSENT / 2

    def occupied(self) -> Bool[Array, " units"]:
        return self.sum_by_unit(self._is_real()) > 0

    def scatter(self) -> Scatter:
        # The case is one more row of each set, and a row of zeros.
        totals = self.sum_by_unit(self.x)
        controls = self.sum_by_unit(self._is_real().astype(self.x.dtype))
        of_means = self.weighted(totals.T / (controls + 1)) @ totals
        return Scatter(self._products() - of_means, self.weighted(controls).sum())

    def without_offset(self) -> Self:
        return self.replace(offset=jnp.where(self._is_real(), 0, self.offset))

    def padded(self, shape: tuple[int, ...]) -> Self:
        added = [(0, new - old) for old, new in zip(self.offset.shape, shape, strict=False)]
        return super().padded(shape).replace(offset=np.pad(self.offset, added, constant_values=ABSENT))
