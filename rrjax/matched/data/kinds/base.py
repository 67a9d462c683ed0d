"""A study, checked at the door: arrays on the working scale, with their names kept beside them."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import pandas as pd

from rrjax.core.text import counted, listed
from rrjax.errors import DataError, RrjaxWarning
from rrjax.matched.data import columns
from rrjax.matched.data.assembly import Origin, Recipe, Rows, Scale, Sets, assemble
from rrjax.matched.data.kinds.notes import design_notes
from rrjax.matched.data.kinds.words import MATCHED, UNMATCHED, Kind
from rrjax.matched.data.selection import Roles, Usage
from rrjax.matched.data.terms import Model
from rrjax.matched.data.themes import GivenThemes, Themes, build_themes

if TYPE_CHECKING:
    from jax import Array

    from rrjax.matched.likelihood.conditional import Groups, MatchedArrays

IMPUTED = (
    "rrjax_imputed"  # the key in a copy's `attrs` of a digest, its number, the imputed columns and notes
)
ONE_COPY = "This is one imputed copy, whose intervals are too narrow. Pass the list of all the copies to fit."


@dataclass(frozen=True, eq=False, repr=False)
class StudyData:
    """What `MatchedData`, `CohortData` and `UnmatchedData` share. Without matching, each person is a set.

    Attributes:
        exposures: The names of the terms whose effects are shrunk.
        confounders: The names of the terms that are adjusted for.
        scale: Each term's working unit, in the units of its column.
        themes: The themes' names and weights.
        usage: The rows, sets and cases analysed, and what was left out.
        set_labels: The id of each analysed set.
        sets: Each set's weight and cluster, and the order in which rows are packed.
        rows: The analysed rows, on the working scale.
        recipe: How new rows are to be read.
        notes: What a reader must know about how the data enter every fit. Each printed result shows them.
        cautions: Those of the notes that may quote a person's values. A saved fit leaves them out.
        origin: Without matching, the point from which predictions are measured.
        imputation: The same text for all the copies from one call of `impute`, and otherwise empty.
        copy_number: Which of those copies these data were made from.
    """

    exposures: tuple[str, ...]
    confounders: tuple[str, ...]
    scale: np.ndarray
    themes: Themes
    usage: Usage
    set_labels: pd.Index
    sets: Sets
    rows: Rows
    recipe: Recipe
    notes: list[str]
    cautions: list[str]
    origin: Origin | None = None
    imputation: str = ""
    copy_number: int = 0

    @classmethod
    def _build(
        cls, frame: pd.DataFrame, roles: Roles, model: Model, themes: GivenThemes, scale: Scale
    ) -> Self:
        columns.require_columns(frame, roles.names)
        if not model.exposures and not model.confounders:
            raise DataError("Name at least one exposure, or confounders for a model of them alone.")
        rows, unit, used, order, recipe, cautions, origin = assemble(frame, roles, model, scale)
        names = [name for name, kept in zip(recipe.terms.names, recipe.aliased.kept, strict=True) if kept]
        members = recipe.members
        count = sum(map(len, members.values()))
        built = build_themes(themes, names[:count], members, None if scale == "none" else unit[:count])
        sets = Sets(used.weight, used.cluster, order)
        imputation, copy_number, drawn, *imputed = frame.attrs.get(IMPUTED, ["", 0, []])
        if imputation and used.usage.left_out:
            _check_imputed_values_are_used(frame, model, drawn)
        for message in [str(used.usage), *cautions] if used.usage.left_out else cautions:
            warnings.warn(message, RrjaxWarning, stacklevel=3)
        notes = [*design_notes(recipe, used), *cautions, *imputed]
        exposures, confounders = tuple(names[:count]), tuple(names[count:])
        parts = unit, built, used.usage, used.labels, sets, rows, recipe, notes, cautions
        return cls(exposures, confounders, *parts, origin, imputation, copy_number)

    def with_themes(self, themes: GivenThemes) -> Self:
        """The same data with other themes.

        Args:
            themes: As in `from_frame`, or None for no themes.

        Returns:
            New data. These are not changed.

        Raises:
            DataError: A theme is empty, or names something that is not an exposure.
        """
        unit = None if self.recipe.scale == "none" else self.scale[: len(self.exposures)]
        built = build_themes(themes, self.exposures, self.recipe.members, unit)
        return replace(self, themes=built)

    @cached_property
    def _packed(self) -> tuple[Groups, np.ndarray]:
        # JAX is not imported until something is fitted.
        from rrjax.matched.data.kinds.packing import pack_people
        from rrjax.matched.data.packing import pack_sets

        rows = self.rows
        if self.kind != MATCHED:
            group, slots, _ = pack_people(rows, self.sets, self.recipe.roles.ties == "efron")
            return (group,), slots
        return pack_sets(rows.x, rows.case, rows.set_index, rows.offset, self.sets.weight, self.sets.order)

    @cached_property
    def arrays(self) -> MatchedArrays:
        """What a method receives."""
        from rrjax.matched.likelihood.conditional import MatchedArrays

        cluster = None if self.sets.cluster is None else self.sets.cluster[self.slots]
        return MatchedArrays(self._packed[0], cast("Array", self.themes.matrix), cast("Array", cluster))

    @property
    def slots(self) -> np.ndarray:
        """For each set of `arrays`, its place in `set_labels`, or -1 for padding."""
        return self._packed[1]

    @cached_property
    def shape_key(self) -> Hashable:
        """Equal for data sets whose arrays can be stacked."""
        import jax

        leaves, structure = jax.tree.flatten(self.arrays)
        return str(structure), *(leaf.shape for leaf in leaves)

    @property
    def kind(self) -> Kind:
        """The kind of study, with the words in which its results are given."""
        return self.recipe.roles.kind

    @property
    def matrix(self) -> np.ndarray:
        """The columns whose coefficients a method estimates: `rows.x`, and then any intercept."""
        from rrjax.matched.likelihood.unmatched import INTERCEPT

        x = self.rows.x
        return np.column_stack([x, np.full(len(x), INTERCEPT)]) if self.kind == UNMATCHED else x

    @property
    def terms(self) -> tuple[str, ...]:
        """The exposures, then the confounders."""
        return self.exposures + self.confounders

    @property
    def theme_of(self) -> list[str]:
        """Each term's themes, as text: empty for an exposure in none, and "confounder" for a confounder."""
        return self.themes.of_each() + ["confounder"] * len(self.confounders)

    @property
    def cutoffs(self) -> pd.Series | None:
        """Under `scale="median"`, the value above which each exposure counts as present."""
        if (cutoffs := self.recipe.cutoffs) is None:
            return None
        return pd.Series(cutoffs[self.recipe.aliased.kept[: len(cutoffs)]], list(self.exposures))

    @property
    def has_counts(self) -> bool:
        """Whether each set stands for a number of identical ones."""
        return self.recipe.roles.counts is not None

    @property
    def has_sampling_weights(self) -> bool:
        """Whether the sets have sampling weights."""
        return self.recipe.roles.weights is not None

    @property
    def has_clusters(self) -> bool:
        """Whether a column groups dependent sets."""
        return bool(self.recipe.roles.cluster) or (
            self.sets.cluster is not None and bool(self.recipe.roles.id)
        )

    def __repr__(self) -> str:
        sizes = {"exposure": self.exposures, "theme": self.themes.names, "confounder": self.confounders}
        model = ", ".join(counted(len(names), noun) for noun, names in sizes.items())
        return "\n".join([f"{type(self).__name__}: {model}. {self.usage}", *self.notes])


def _check_imputed_values_are_used(frame: pd.DataFrame, model: Model, drawn: list[str]) -> None:
    """A draw that falls outside a term's breaks would drop its row, and those are the least exposed."""
    table = model.read(frame)
    whole = ~np.any([pd.isna(column) for column in table.values()], axis=0)
    for name, values in model.compute(table, len(frame))[0].items():
        lost = pd.isna(values).reshape(len(frame), -1).any(axis=1) & whole
        if lost.any() and set(map(str, model.sources((name,)))) & set(drawn):
            raise DataError(
                f"{name!r} gives no value for row {listed(frame.index[lost], 4)} of an imputed copy. Give "
                "breaks from -Inf to Inf, or keep the imputed values positive with log= (--log)."
            )
