"""A matched study, checked at the door: arrays on the working scale, with their names kept beside them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from rrjax.core.text import counted, listed, repeated
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.assembly import Recipe, Rows, Scale, assemble, working_themes
from rrjax.matched.data.columns import array_columns, as_array, as_names
from rrjax.matched.data.selection import Roles, Usage
from rrjax.matched.data.terms import ColumnTerms, Terms, Values, find_levels, read_values
from rrjax.matched.data.themes import Themes, named_exposures
from rrjax.matched.likelihood.conditional import MatchedArrays

FEW_CLUSTERS = 30


@dataclass(frozen=True, eq=False, repr=False)
class MatchedData:
    """Matched case-control data, ready to fit. Build it with `from_frame`, `from_formula` or `from_arrays`.

    `exposures` and `confounders` name the model's terms, and `scale` holds each term's working unit in the
    units of its column. `usage` counts the rows and sets that were used and left out. `arrays` is what a
    method receives, and `slots` says which of `set_labels` each of its sets is (-1 for padding).
    """

    exposures: tuple[str, ...]
    confounders: tuple[str, ...]
    scale: np.ndarray
    themes: Themes
    usage: Usage
    set_labels: pd.Index
    arrays: MatchedArrays
    slots: np.ndarray
    rows: Rows
    recipe: Recipe
    shape_key: Any = field(init=False)  # equal for data sets that can be stacked

    def __post_init__(self) -> None:
        leaves, structure = jax.tree.flatten(self.arrays)
        object.__setattr__(self, "shape_key", (str(structure), *(leaf.shape for leaf in leaves)))

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        case: Any,
        strata: Any,
        exposures: Any = None,
        confounders: Any = (),
        themes: Any = None,
        scale: Scale = "auto",
        case_value: Any = None,
        reference: Mapping[Any, Any] | None = None,
        offset: Any = None,
        weights: Any = None,
        counts: Any = None,
        cluster: Any = None,
    ) -> MatchedData:
        """Read a pandas or Polars frame with a row for each person, in any order.

        Rows with a missing value are left out, then sets without both a case and a control, with a warning.

        Args:
            case: The outcome column: 0/1, boolean, case/control or yes/no, or any two values with
                `case_value`.
            strata: The column, or columns, that identify the matched set.
            exposures: The columns whose effects are shrunk. By default, those that `themes` names.
            confounders: Columns that are adjusted for and never shrunk. Text is read as categories.
            themes: A dict from theme to exposures, or to `{exposure: weight}`; a table with the columns
                `exposure`, `theme` and perhaps `weight`; or a table of weights, exposure by theme. Lists mean
                equal effects on the working scale. Weights apply to the columns in their own units.
            scale: "auto" puts columns on a common working scale, "none" rescales nothing, and "median" turns
                each exposure into an indicator of being above the controls' median.
            case_value: The value of `case` that marks a case.
            reference: The reference level of categorical columns. Naming a column here makes it categorical.
            offset: A column that is added to the log odds with a coefficient of one.
            weights: A column of sampling weights, which bring robust standard errors.
            counts: A column that says how many identical sets each set stands for.
            cluster: A column that groups dependent sets, for cluster-robust standard errors.
        """
        frame = columns.as_pandas(frame)
        exposures = named_exposures(themes) if exposures is None else as_names(exposures)
        confounders, reference = as_names(confounders), reference or {}
        roles = Roles(case, as_names(strata), case_value, weights, cluster, counts)
        predictors = [*exposures, *confounders]
        columns.require_columns(frame, [*roles.names, *predictors, *as_names(offset)])
        if twice := repeated([case, *predictors]):
            raise DataError(
                f"Column {listed(twice)} is named more than once as outcome, exposure or confounder."
            )
        categorical = [
            *reference,
            *(name for name in exposures if isinstance(frame[name].dtype, pd.CategoricalDtype)),
            *(name for name in confounders if columns.holds_categories(frame[name])),
        ]
        values = read_values(frame, predictors, categorical)
        if offset is not None:
            values[offset] = columns.numbers(frame[offset])

        def learn_terms(used: Values) -> Terms:
            return ColumnTerms(exposures, confounders, offset, find_levels(used, reference))

        return cls(**assemble(frame, roles, values, learn_terms, themes, scale))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        frame: Any,
        *,
        strata: Any = None,
        themes: Any = None,
        scale: Scale = "auto",
        case_value: Any = None,
        reference: Mapping[Any, Any] | None = None,
        weights: Any = None,
        counts: Any = None,
        cluster: Any = None,
    ) -> MatchedData:
        """Read a frame through a formula such as `"case ~ log(lead) + bmi + strata(set) | C(smoking)"`.

        Exposures come before the bar and confounders after it. `strata(...)`, `offset(...)` and
        `cluster(...)` work as in R. The other arguments are those of `from_frame`.
        """
        from rrjax.matched.data.formula.model import parse_formula

        frame = columns.as_pandas(frame)
        parsed = parse_formula(formula, frame, reference or {})
        for role, argument, inside in [
            ("strata", strata, parsed.strata),
            ("cluster", cluster, parsed.cluster),
        ]:
            if argument is not None and inside:
                raise DataError(f"Give {role} in the formula or as an argument, not both.")
        roles = Roles(
            parsed.case,
            parsed.strata or as_names(strata),
            case_value,
            weights,
            parsed.cluster or cluster,
            counts,
        )
        columns.require_columns(frame, roles.names)
        values = read_values(frame, parsed.variables, parsed.categorical)
        return cls(**assemble(frame, roles, values, parsed.learn_terms, themes, scale))

    @classmethod
    def from_arrays(
        cls,
        x: Any,
        case: Any,
        strata: Any,
        *,
        confounders: Any = None,
        names: Sequence[str] | None = None,
        themes: Any = None,
        scale: Scale = "auto",
        case_value: Any = None,
        offset: Any = None,
        weights: Any = None,
        counts: Any = None,
        cluster: Any = None,
    ) -> MatchedData:
        """Read plain arrays, each with a row for each person.

        `names` names the columns of `x` and then of `confounders`; by default they are x1, x2, ... and
        c1, c2, .... `themes` may also be a matrix of weights. The other arguments are those of `from_frame`.
        """
        exposure_values = array_columns(x, "x")
        predictors = exposure_values | ({} if confounders is None else array_columns(confounders, "c"))
        names = list(predictors) if names is None else as_names(names)
        if len(names) != len(predictors):
            raise DataError(
                f"There are {counted(len(names), 'name')} for {counted(len(predictors), 'column')}."
            )
        given = {
            "case": case,
            "strata": strata,
            "offset": offset,
            "weights": weights,
            "counts": counts,
            "cluster": cluster,
        }
        roles: dict[str, Any] = {role: role for role, values in given.items() if values is not None}
        if twice := repeated([*names, *roles]):
            raise DataError(f"The name {listed(twice)} is used more than once.")
        table = dict(zip(names, predictors.values(), strict=True)) | {
            role: as_array(given[role]) for role in roles
        }
        if wrong := [name for name, values in table.items() if values.shape != table[names[0]].shape]:
            raise DataError(
                f"{listed(wrong)} must have one value for each of the {len(table[names[0]]):,} rows of x."
            )
        return cls.from_frame(
            table,
            exposures=names[: len(exposure_values)],
            confounders=names[len(exposure_values) :],
            themes=themes,
            scale=scale,
            case_value=case_value,
            **roles,
        )

    def with_themes(self, themes: Any) -> MatchedData:
        """The same data with other themes, or with none."""
        built = working_themes(themes, self.recipe, self.scale)
        matrix: Any = built.matrix
        return replace(self, themes=built, arrays=self.arrays._replace(themes=matrix))

    @property
    def terms(self) -> tuple[str, ...]:
        """The exposures, then the confounders."""
        return self.exposures + self.confounders

    @property
    def theme_of(self) -> list[str]:
        """Each term's themes, as text: empty for an exposure in none, and "confounder" for a confounder."""
        names = np.array(self.themes.names, object)
        return [", ".join(names[row != 0]) for row in self.themes.matrix] + ["confounder"] * len(
            self.confounders
        )

    @property
    def cutoffs(self) -> pd.Series | None:
        """Under `scale="median"`, the value above which each exposure counts as present."""
        return None if self.recipe.cutoffs is None else pd.Series(self.recipe.cutoffs, list(self.exposures))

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
        return self.recipe.roles.cluster is not None

    @property
    def notes(self) -> list[str]:
        """What a reader must know about how the data enter every fit. Each printed result shows them."""
        notes, roles = [], self.recipe.roles
        if references := [f"{name} = {level}" for name, level in self.recipe.terms.references.items()]:
            notes.append(f"Reference levels: {', '.join(references)}.")
        if self.rows.offset.any():
            notes.append("The model has an offset.")
        if self.has_counts:
            distinct = counted(len(self.set_labels), "set")
            notes.append(f"The totals count each of {distinct} as many times as {roles.counts!r} says.")
        if self.has_sampling_weights:
            notes.append(f"Sets are weighted by {roles.weights!r}, read as sampling weights.")
        if self.has_clusters and self.arrays.cluster is not None:
            clusters = int(self.arrays.cluster.max()) + 1
            caution = (
                " With so few they are too small, which the limits and p-values allow for."
                if clusters < FEW_CLUSTERS
                else ""
            )
            notes.append(
                f"Standard errors are robust to dependence within {counted(clusters, 'cluster')}.{caution}"
            )
        return notes

    def __repr__(self) -> str:
        sizes = {"exposure": self.exposures, "theme": self.themes.names, "confounder": self.confounders}
        model = ", ".join(counted(len(names), noun) for noun, names in sizes.items())
        return f"MatchedData: {model}. {self.usage}"
