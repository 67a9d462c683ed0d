"""A matched study, checked at the door: arrays on the working scale, with their names kept beside them."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrjax.core.text import counted
from rrjax.errors import DataError, RrjaxWarning
from rrjax.matched.data import columns
from rrjax.matched.data.arrays import read_arrays
from rrjax.matched.data.assembly import Recipe, Rows, Scale, Sets, assemble, design_notes
from rrjax.matched.data.columns import Names, Table, as_names
from rrjax.matched.data.formula.model import formula_model
from rrjax.matched.data.formula.syntax import parse
from rrjax.matched.data.selection import Roles, Usage
from rrjax.matched.data.terms import Model, column_model
from rrjax.matched.data.themes import GivenThemes, Themes, build_themes, named_exposures

if TYPE_CHECKING:
    from jax import Array

    from rrjax.matched.likelihood.conditional import Groups, MatchedArrays


@dataclass(frozen=True, eq=False, repr=False)
class MatchedData:
    """Matched case-control data, ready to fit. Build it with `from_frame`, `from_formula` or `from_arrays`.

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

    @classmethod
    def from_frame(
        cls,
        frame: Table,
        *,
        case: Hashable,
        strata: Names,
        exposures: Names = None,
        confounders: Names = (),
        themes: GivenThemes = None,
        scale: Scale = "auto",
        case_value: object = None,
        reference: Mapping[str, object] | None = None,
        offset: Hashable = None,
        weights: Hashable = None,
        counts: Hashable = None,
        cluster: Names = None,
    ) -> MatchedData:
        """Read a table that has a row for each person, in any order.

        Args:
            frame: A pandas or Polars frame, or a mapping of columns.
            case: The outcome column: 0/1, boolean, case/control or yes/no, or see `case_value`.
            strata: The column, or columns, that identify the matched set.
            exposures: The columns whose effects are shrunk. By default, those that `themes` names. With
                none, "full" and "firth" fit the confounders alone.
            confounders: Columns that are adjusted for and never shrunk. Text is read as categories.
            themes: A dict from theme to exposures, or to `{exposure: weight}`; a table with the columns
                `exposure`, `theme` and perhaps `weight`; or a table of weights, exposure by theme. Lists mean
                equal effects on the working scale. Weights apply to the columns in their own units.
            scale: "auto" puts columns on a common working scale, "none" rescales nothing, and "median" turns
                each exposure into an indicator of being above the controls' median.
            case_value: Which of the two values of `case` marks a case.
            reference: The reference level of categorical columns. Naming a column here makes it categorical.
            offset: A column that is added to the log odds with a coefficient of one.
            weights: A column of sampling weights, which bring robust standard errors. If they are whole
                numbers, name the sampled unit as `cluster` too: the set column, if sets were sampled.
            counts: A column that says how many identical sets each set stands for.
            cluster: The column, or columns, that group dependent sets, for cluster-robust standard errors.

        Returns:
            The rows with no missing value, in sets with a case and a control. A warning counts the others.

        Raises:
            DataError: Names the column or value that cannot be used, and the way out.
            SettingsError: `scale` is unknown.
        """
        frame = columns.as_pandas(frame)
        roles = Roles(case, as_names(strata), case_value, weights, counts, as_names(cluster))
        exposures = named_exposures(themes) if exposures is None else as_names(exposures)
        model = column_model(frame, case, exposures, as_names(confounders), offset, reference or {})
        return cls._build(frame, roles, model, themes, scale)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        frame: Table,
        *,
        strata: Names = None,
        themes: GivenThemes = None,
        scale: Scale = "auto",
        case_value: object = None,
        reference: Mapping[str, object] | None = None,
        weights: Hashable = None,
        counts: Hashable = None,
        cluster: Names = None,
    ) -> MatchedData:
        """Read a table through a formula, written as for R's `clogit`.

        The arguments that are not listed here are those of `from_frame`.

        Args:
            formula: Such as `"case ~ log(lead) + bmi + strata(set) | factor(smoking)"`. Exposures come before
                the bar and confounders after it.
            strata: The set's columns, if the formula has no `strata()`.
            cluster: The cluster's columns, if the formula has no `cluster()`.

        Returns:
            The data, with terms named as the formula writes them.

        Raises:
            DataError: The formula cannot be read or evaluated, or `from_frame` would refuse the table.
        """
        frame, parsed = columns.as_pandas(frame), parse(formula)
        sets, clusters = parsed.role("strata", as_names(strata)), parsed.role("cluster", as_names(cluster))
        roles = Roles(parsed.case, sets, case_value, weights, counts, clusters)
        return cls._build(
            frame, roles, formula_model(parsed, frame, roles.names, reference or {}), themes, scale
        )

    @classmethod
    def from_arrays(
        cls,
        x: ArrayLike,
        case: ArrayLike,
        strata: ArrayLike,
        *,
        confounders: ArrayLike | None = None,
        names: Sequence[str] | None = None,
        themes: GivenThemes = None,
        scale: Scale = "auto",
        case_value: object = None,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        cluster: ArrayLike | None = None,
    ) -> MatchedData:
        """Read plain arrays. Where `from_frame` takes a column's name, this takes a value for each person.

        Args:
            x: The exposures, with a row for each person.
            confounders: The confounders, likewise.
            names: Of the columns of `x`, then of `confounders`. By default x1, x2, ... and c1, c2, ....
            themes: As in `from_frame`, or a matrix of weights with a row for each exposure.

        Returns:
            The data, as from `from_frame`.

        Raises:
            DataError: The arrays differ in length, or `from_frame` would refuse them.
        """
        design = {"case": case, "strata": strata, "offset": offset}
        design |= {"weights": weights, "counts": counts, "cluster": cluster}
        return cls._build(*read_arrays(x, confounders, names, design, case_value), themes, scale)

    @classmethod
    def _build(
        cls, frame: pd.DataFrame, roles: Roles, model: Model, themes: GivenThemes, scale: Scale
    ) -> MatchedData:
        columns.require_columns(frame, roles.names)
        if not model.exposures and not model.confounders:
            raise DataError("Name at least one exposure, or confounders for a model of them alone.")
        rows, unit, used, order, recipe, cautions = assemble(frame, roles, model, scale)
        names = [name for name, kept in zip(recipe.terms.names, recipe.aliased.kept, strict=True) if kept]
        members = recipe.members
        count = sum(map(len, members.values()))
        built = build_themes(themes, names[:count], members, None if scale == "none" else unit[:count])
        sets = Sets(used.weight, used.cluster, order)
        for message in [str(used.usage), *cautions] if used.usage.left_out else cautions:
            warnings.warn(message, RrjaxWarning, stacklevel=3)
        notes = [*design_notes(recipe, used), *cautions]
        terms = tuple(names[:count]), tuple(names[count:])
        return cls(*terms, unit, built, used.usage, used.labels, sets, rows, recipe, notes, cautions)

    def with_themes(self, themes: GivenThemes) -> MatchedData:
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
        from rrjax.matched.data.packing import pack_sets  # JAX is not imported until something is fitted

        rows = self.rows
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
        return bool(self.recipe.roles.cluster)

    def __repr__(self) -> str:
        sizes = {"exposure": self.exposures, "theme": self.themes.names, "confounder": self.confounders}
        model = ", ".join(counted(len(names), noun) for noun, names in sizes.items())
        return "\n".join([f"MatchedData: {model}. {self.usage}", *self.notes])
