"""Each exposure's model on its own rows. The rows are masked, so all the models share one compiled shape."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rrjax.batching import run_batch
from rrjax.core.method import Estimates, Method
from rrjax.core.status import Status
from rrjax.errors import DataError
from rrjax.matched.analyses.scanning.exposures import People
from rrjax.matched.analyses.scanning.subsets import list_subsets, sum_over_subsets
from rrjax.matched.data.aliasing import find_aliased
from rrjax.matched.data.assembly import Assembled
from rrjax.matched.data.packing import arrange_sets, group_of_sets
from rrjax.matched.data.scaling import SetLayout
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.pairs import Pairs
from rrjax.matched.methods.base import MatchedMethod

REASONS = {
    Status.OK: "",
    Status.SEPARATED: "The exposure or a confounder separates cases from controls. Try method='firth'.",
    Status.NOT_IDENTIFIED: "In its rows, it and the confounders are linearly dependent within sets.",
    Status.NOT_CONVERGED: "The fit did not converge. Look for extreme values.",
    Status.NUMERICAL_FAILURE: "The fit gave a value that is not finite. Look for extreme values.",
}


class _Sets(NamedTuple):
    """Sets of like size, as `group_of_sets` takes them, but for the exposure's own columns."""

    confounders: Float[Array, "sets members confounders"]
    case: Bool[Array, "sets members"] | None
    offset: Float[Array, "sets members"]
    weight: Float[Array, " sets"] | None
    subsets: Int[Array, "sets subsets"] | None


class _Model(NamedTuple):
    exposure: list[Float[Array, "sets members columns"]]  # NaN for a member who is left out
    sets: list[_Sets]
    cluster: Int[Array, " slots"] | None
    dropped: Bool[Array, " terms"] | None  # the levels on which this exposure's rows say nothing


@dataclass(frozen=True)
class _OneExposure(Method):
    """Builds one exposure's likelihood on the device, and gives it to `method`."""

    method: MatchedMethod

    def __call__(self, key: PRNGKeyArray, data: _Model) -> Estimates:
        groups, cluster, width = [], data.cluster, data.exposure[0].shape[-1]
        for exposure, sets in zip(data.exposure, data.sets, strict=True):
            present = ~jnp.isnan(exposure[..., 0])
            x = jnp.concatenate([jnp.where(present[..., None], exposure, 0), sets.confounders], axis=-1)
            x = x if data.dropped is None else x * ~data.dropped
            case, offset = sets.case, sets.offset
            if sets.subsets is not None:
                case, (x, present, offset) = None, sum_over_subsets(sets.subsets, x, present, offset)
            groups.append(group_of_sets(x, case, present, offset, sets.weight))
        if data.dropped is not None:
            # Two opposed pairs hold a dropped column's coefficient at zero, and touch no other.
            holding = jnp.kron(jnp.array([[1.0], [-1.0]]), jnp.diag(1.0 * data.dropped))
            ones = jnp.ones(len(holding))
            groups.append(Pairs(holding, 0 * ones, None if groups[0].weight is None else ones))
            cluster = None if cluster is None else jnp.pad(cluster, (0, len(holding)))
        status, values, _ = self.method(key, MatchedArrays(tuple(groups), jnp.zeros((width, 0)), cluster))
        return Estimates(status, {name: value[:width] for name, value in values.items()})


class Fits(NamedTuple):
    """The results for a block of exposures. `values` have the axes (exposures, columns)."""

    status: np.ndarray
    reason: np.ndarray
    values: dict[str, np.ndarray]


class Models:
    """What all the exposures' models share: the sets, the confounders and the method."""

    def __init__(self, base: Assembled, method: MatchedMethod) -> None:
        rows, used = base.rows, base.selection
        order = np.argsort(rows.set_index, kind="stable")
        set_index, self._confounders, offset = rows.set_index[order], rows.x[order], rows.offset[order]
        counted = used.weight is not None and base.recipe.roles.counts is not None
        copies = cast(np.ndarray, used.weight)[set_index] if counted else np.ones(len(order))
        self.people = People(used.positions[order], rows.case[order], copies, SetLayout(set_index))
        self._method, self._recipe, self._clusters = _OneExposure(method), base.recipe, used.cluster
        self._places = list(arrange_sets(self.people.case, set_index))
        sets = [
            (
                at.gather(self._confounders),
                at.case,
                at.gather(offset),
                at.by_set(used.weight),
                list_subsets(at),
            )
            for at in self._places
        ]
        slots = np.concatenate([at.slots for at in self._places])
        self._shared = (
            [_Sets._make(each) for each in sets],
            None if used.cluster is None else used.cluster[slots],
        )

    def fit(self, x: np.ndarray) -> Fits:
        """`x` has the axes (rows, exposures, columns). It is zero in a set where it does not vary."""
        flat = ~(np.abs(x) > 0).any(axis=0)
        known = ~np.isnan(x[..., 0])
        status, values = self._run(x, None)
        reason = np.array([REASONS[code] for code in Status], object)[status]
        reason[flat.all(axis=1)] = "It does not vary within sets."
        reason[~known.any(axis=0)] = "No set has both a case and a control with a value."

        # `MatchedData` drops a level on which the rows say nothing. Few models have one, so those go again.
        again: dict[Hashable, np.ndarray] = {}
        for place in np.flatnonzero((status == Status.NOT_IDENTIFIED) & ~flat.all(axis=1)):
            try:
                dropped = np.concatenate([flat[place], self._aliased(known[:, place])])
            except DataError as error:
                reason[place] = f"In this exposure's rows: {error}"
                continue
            if dropped.any():
                again[place] = dropped
        if again:
            places = np.array(list(again))
            status[places], refitted = self._run(x[:, places], np.array(list(again.values())))
            reason[places] = [REASONS[code] for code in status[places]]
            for name, value in values.items():
                value[places] = refitted[name]
        if self._clusters is not None:
            clusters = np.where(known, self.people.layout.spread(self._clusters)[:, None], np.nan)
            alone = np.fmin.reduce(clusters) == np.fmax.reduce(clusters)
            status[alone], reason[alone] = Status.NOT_IDENTIFIED, "Its rows all lie in one cluster."
        missing = flat | (status != Status.OK)[:, None]
        return Fits(status, reason, {name: np.where(missing, np.nan, each) for name, each in values.items()})

    def _aliased(self, known: np.ndarray) -> np.ndarray:
        """The confounders' columns that `MatchedData` would drop from these rows."""
        terms, kept = self._recipe.terms, self._recipe.aliased.kept
        layout = SetLayout(np.unique(self.people.layout.set_index[known], return_inverse=True)[1])
        centred = np.zeros((known.sum(), len(kept)))
        centred[:, kept] = layout.centre(self._confounders[known])
        return ~find_aliased(terms, centred, terms.names).kept[kept]

    def _run(self, x: np.ndarray, dropped: np.ndarray | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        count = x.shape[1]
        exposure = [
            np.moveaxis(np.where(at.present[..., None, None], at.gather(x), np.nan), 2, 0)
            for at in self._places
        ]
        shared = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape)), self._shared)
        model = _Model._make([exposure, *shared, dropped])
        if count == 1:  # a lone model would be compiled apart, so it gets padding
            model = jax.tree.map(lambda leaf: leaf.repeat(2, axis=0), model)
        batch = run_batch(self._method, np.zeros((count, 2), np.uint32), model)
        return batch.status, batch.values
