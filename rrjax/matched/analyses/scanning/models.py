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
from rrjax.matched.analyses.scanning.layouts import PeoplePart, SetsPart, lay_out
from rrjax.matched.data.aliasing import find_aliased
from rrjax.matched.data.assembly import Assembled
from rrjax.matched.data.kinds.words import COHORT, MATCHED, UNMATCHED
from rrjax.matched.data.scaling import SetLayout
from rrjax.matched.likelihood.conditional import MatchedArrays
from rrjax.matched.likelihood.pairs import Pairs
from rrjax.matched.methods.base import MatchedMethod

REASONS = {
    Status.OK: "",
    Status.SEPARATED: "The exposure or a confounder separates {outcomes}. Try method='firth'.",
    Status.NOT_IDENTIFIED: "In its rows, it and the confounders are linearly dependent {within}.",
    Status.NOT_CONVERGED: "The fit did not converge. Look for extreme values.",
    Status.NUMERICAL_FAILURE: "The fit gave a value that is not finite. Look for extreme values.",
}
NO_ROWS = {
    MATCHED: "No set has both a case and a control with a value.",
    UNMATCHED: "No case has a value, or no control has.",
    COHORT: "No row with an event has a value.",
}


class _Model(NamedTuple):
    exposure: list[Float[Array, "*rows columns"]]  # NaN in a row that is left out
    parts: list[SetsPart | PeoplePart]
    cluster: Int[Array, " slots"] | None
    dropped: Bool[Array, " terms"] | None  # the levels on which this exposure's rows say nothing


@dataclass(frozen=True)
class _OneExposure(Method):
    """Builds one exposure's likelihood on the device, and gives it to `method`."""

    method: MatchedMethod

    def __call__(self, key: PRNGKeyArray, data: _Model) -> Estimates:
        groups = [part.joined(exposure) for part, exposure in zip(data.parts, data.exposure, strict=True)]
        cluster, width = data.cluster, data.exposure[0].shape[-1]
        if data.dropped is not None:
            groups = [group.replace(x=group.x * ~data.dropped) for group in groups]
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
        rows, used, kind = base.rows, base.selection, base.recipe.roles.kind
        order = np.argsort(rows.blocks, kind="stable")
        units, self._confounders, self._places = rows.set_index[order], rows.x[order], np.argsort(order)
        counted = used.weight is not None and base.recipe.roles.counts is not None
        copies = cast(np.ndarray, used.weight)[units] if counted else np.ones(len(order))
        self.people = People(
            used.positions[order], rows.case[order], copies, SetLayout(rows.blocks[order]), kind
        )
        self._method, self._recipe, self._layouts = _OneExposure(method), base.recipe, lay_out(base)
        self._clusters = None if used.cluster is None else used.cluster[units]
        slots = np.concatenate([each.slots for each in self._layouts])
        self._shared = (
            [each.part for each in self._layouts],
            None if used.cluster is None else used.cluster[slots],
        )
        outcomes = "each event from the others at risk" if kind == COHORT else "cases from controls"
        self._reasons = np.array(
            [REASONS.get(code, "").format(within=kind.within, outcomes=outcomes) for code in Status], object
        )

    def fit(self, x: np.ndarray) -> Fits:
        """`x` has the axes (rows, exposures, columns). It is zero in a set where it does not vary."""
        flat = ~(np.abs(x) > 0).any(axis=0)
        known = ~np.isnan(x[..., 0])
        status, values = self._run(x, None)
        reason, kind = self._reasons[status], self.people.kind
        reason[flat.all(axis=1)] = f"It does not vary {kind.within}."
        reason[~known.any(axis=0)] = NO_ROWS[kind]

        # `fit` drops a level on which the rows say nothing. Few models have one, so those go again.
        again: dict[Hashable, np.ndarray] = {}
        for place in np.flatnonzero((status == Status.NOT_IDENTIFIED) & ~flat.all(axis=1)):
            try:
                intercept = np.zeros(int(kind == UNMATCHED), bool)
                dropped = np.concatenate([flat[place], self._aliased(known[:, place]), intercept])
            except DataError as error:
                reason[place] = f"In this exposure's rows: {error}"
                continue
            if dropped.any():
                again[place] = dropped
        if again:
            places = np.array(list(again))
            status[places], refitted = self._run(x[:, places], np.array(list(again.values())))
            reason[places] = self._reasons[status[places]]
            for name, value in values.items():
                value[places] = refitted[name]
        if self._clusters is not None:
            clusters = np.where(known, self._clusters[:, None], np.nan)
            alone = np.fmin.reduce(clusters) == np.fmax.reduce(clusters)
            status[alone], reason[alone] = Status.NOT_IDENTIFIED, "Its rows all lie in one cluster."
        missing = flat | (status != Status.OK)[:, None]
        return Fits(status, reason, {name: np.where(missing, np.nan, each) for name, each in values.items()})

    def _aliased(self, known: np.ndarray) -> np.ndarray:
        """The confounders' columns that `fit` would drop from these rows."""
        terms, kept = self._recipe.terms, self._recipe.aliased.kept
        layout = SetLayout(np.unique(self.people.layout.set_index[known], return_inverse=True)[1])
        centred = np.zeros((known.sum(), len(kept)))
        centred[:, kept] = layout.centre(self._confounders[known])
        return ~find_aliased(terms, centred, terms.names, self._recipe.roles.kind).kept[kept]

    def _run(self, x: np.ndarray, dropped: np.ndarray | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        count = x.shape[1]
        exposure = [
            np.moveaxis(x[self._places[each.rows]] * each.factor[..., None, None], -2, 0)
            for each in self._layouts
        ]
        shared = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape)), self._shared)
        model = _Model._make([exposure, *shared, dropped])
        if count == 1:  # a lone model would be compiled apart, so it gets padding
            model = jax.tree.map(lambda leaf: leaf.repeat(2, axis=0), model)
        batch = run_batch(self._method, np.zeros((count, 2), np.uint32), model)
        return batch.status, batch.values
