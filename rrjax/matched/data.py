"""A matched study, checked at the door: arrays on the working scale, with their names kept beside them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import pandas as pd

from rrjax.errors import DataError, RrjaxWarning, SettingsError
from rrjax.matched import columns
from rrjax.matched.columns import as_names, listed
from rrjax.matched.likelihood import MatchedArrays
from rrjax.matched.packing import pack_sets
from rrjax.matched.scaling import SetLayout, centre_and_scale, control_medians
from rrjax.matched.selection import Roles, Selection, Usage, counted, select_rows
from rrjax.matched.terms import ColumnTerms, Terms, Values, find_levels, read_values
from rrjax.matched.themes import Themes, build_themes, named_exposures

Scale = Literal["auto", "none", "median"]
MAX_TERMS = 5_000


class Rows(NamedTuple):
    """The analysed rows, in the table's order. `x` is on the working scale and centred within sets."""

    x: np.ndarray
    offset: np.ndarray
    case: np.ndarray
    set_index: np.ndarray
    labels: pd.Index


class Recipe(NamedTuple):
    """How the table was read, kept so that new rows are read in the same way."""

    terms: Terms
    roles: Roles
    scale: Scale
    cutoffs: np.ndarray | None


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
        kinds = tuple(type(group) for group in self.arrays.groups)
        object.__setattr__(self, "shape_key", (kinds, str(structure), *(leaf.shape for leaf in leaves)))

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
        cluster: Any = None,
    ) -> MatchedData:
        """Read a pandas or Polars frame with a row for each person, in any order.

        Rows with a missing value are left out, then sets without both a case and a control, with a warning.

        Args:
            case: The outcome column: 0/1, boolean, case/control or yes/no, or any two values with `case_value`.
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
            weights: A column of set weights. Whole numbers count identical sets; any others are sampling
                weights, and bring robust standard errors.
            cluster: A column that groups dependent sets, for cluster-robust standard errors.
        """
        frame = columns.as_pandas(frame)
        exposures = named_exposures(themes) if exposures is None else as_names(exposures)
        confounders, reference = as_names(confounders), reference or {}
        roles = Roles(case, as_names(strata), case_value, weights, cluster)
        predictors = [*exposures, *confounders]
        columns.require_columns(frame, [*roles.names, *predictors, *as_names(offset)])
        if twice := columns.repeated([case, *predictors]):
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

        return _assemble(frame, roles, values, learn_terms, themes, scale)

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
        cluster: Any = None,
    ) -> MatchedData:
        """Read a frame through a formula such as `"case ~ log(lead) + bmi + strata(set) | C(smoking)"`.

        Exposures come before the bar and confounders after it. `strata(...)`, `offset(...)` and `cluster(...)`
        work as in R. The other arguments are those of `from_frame`.
        """
        from rrjax.matched.formula import parse_formula

        frame = columns.as_pandas(frame)
        parsed = parse_formula(formula, frame, reference or {})
        for role, argument, inside in [
            ("strata", strata, parsed.strata),
            ("cluster", cluster, parsed.cluster),
        ]:
            if argument is not None and inside:
                raise DataError(f"Give {role} in the formula or as an argument, not both.")
        roles = Roles(
            parsed.case, parsed.strata or as_names(strata), case_value, weights, parsed.cluster or cluster
        )
        columns.require_columns(frame, roles.names)
        values = read_values(frame, parsed.variables, parsed.categorical)
        return _assemble(frame, roles, values, parsed.learn_terms, themes, scale)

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
        given = {"case": case, "strata": strata, "offset": offset, "weights": weights, "cluster": cluster}
        roles: dict[str, Any] = {role: role for role, values in given.items() if values is not None}
        if twice := columns.repeated([*names, *roles]):
            raise DataError(f"The name {listed(twice)} is used more than once.")
        table = dict(zip(names, predictors.values(), strict=True)) | {
            role: _plain(given[role]) for role in roles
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
        built = _themes(themes, self.recipe, self.scale)
        return replace(self, themes=built, arrays=self.arrays._replace(themes=built.matrix))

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

    def __repr__(self) -> str:
        sizes = {"exposure": self.exposures, "theme": self.themes.names, "confounder": self.confounders}
        return f"MatchedData: {', '.join(counted(len(names), noun) for noun, names in sizes.items())}. {self.usage}"


def array_columns(values: Any, prefix: str) -> dict[str, np.ndarray]:
    matrix = _plain(values)
    if matrix.ndim not in (1, 2) or matrix.size == 0:
        raise DataError(f"Expected an array with a row for each person, not one of shape {matrix.shape}.")
    return {f"{prefix}{index}": column for index, column in enumerate(matrix.reshape(len(matrix), -1).T, 1)}


def _plain(values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    return np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)


def _themes(themes: Any, recipe: Recipe, unit: np.ndarray) -> Themes:
    exposures = recipe.terms.exposures
    return build_themes(
        themes, exposures, recipe.terms.members, None if recipe.scale == "none" else unit[: len(exposures)]
    )


def _assemble(
    frame: pd.DataFrame,
    roles: Roles,
    values: Values,
    learn_terms: Callable[[Values], Terms],
    themes: Any,
    scale: Scale,
) -> MatchedData:
    if not isinstance(scale, str) or scale not in ("auto", "none", "median"):
        raise SettingsError(f"scale must be 'auto', 'none' or 'median', not {scale!r}.")
    if not roles.strata:
        raise DataError("Name the column that identifies the matched sets, as strata.")
    used = select_rows(frame, roles, values)
    if used.usage.left_out:
        values = {name: column[used.positions] for name, column in values.items()}
    terms = learn_terms(values)
    names = _term_names(terms)
    x, offset = terms.evaluate(values)

    cutoffs, described = None, names
    if scale == "median":
        count = len(terms.exposures)
        row_weight = None if used.weight is None else used.weight[used.set_index]
        cutoffs = control_medians(x[:, :count], used.case, row_weight)
        x[:, :count] = x[:, :count] > cutoffs
        described = [f"{name} > {cutoff:g}" for name, cutoff in zip(names, cutoffs, strict=False)] + names[
            count:
        ]
    layout = SetLayout(used.set_index)
    x, unit = centre_and_scale(x, layout, described, used.weight)
    x /= unit
    offset = np.zeros(len(x)) if offset is None else layout.centre(offset)
    used = _in_content_order(used, x, offset)
    if scale == "none":
        x *= unit
        unit = np.ones(len(names))

    recipe = Recipe(terms, roles, scale, cutoffs)
    built = _themes(themes, recipe, unit)
    groups, slots = pack_sets(x, used.case, used.set_index, offset, used.weight)
    cluster = used.cluster
    if cluster is None and used.weight is not None and (used.weight % 1).any():
        cluster = np.arange(used.usage.sets)
    if used.usage.left_out:
        warnings.warn(str(used.usage), RrjaxWarning, stacklevel=3)
    return MatchedData(
        exposures=tuple(terms.exposures),
        confounders=tuple(terms.confounders),
        scale=unit,
        themes=built,
        usage=used.usage,
        set_labels=used.labels,
        arrays=MatchedArrays(groups, built.matrix, None if cluster is None else cluster[slots]),
        slots=slots,
        rows=Rows(x, offset, used.case, used.set_index, frame.index[used.positions]),
        recipe=recipe,
    )


def _term_names(terms: Terms) -> list[str]:
    names = [*terms.exposures, *terms.confounders]
    if not terms.exposures:
        raise DataError("Name at least one exposure.")
    if len(names) > MAX_TERMS:
        raise DataError(f"The model has {len(names):,} terms; the limit is {MAX_TERMS:,}.")
    if twice := columns.repeated(names):
        raise DataError(f"More than one term is named {listed(twice)}. Rename a column.")
    return names


def _in_content_order(used: Selection, x: np.ndarray, offset: np.ndarray) -> Selection:
    """Number the sets by what they hold, so that a seed draws the same resamples under any labels or row order."""
    blend = np.cos(np.arange(1, x.shape[1] + 1))  # no two different rows get the same sum in practice
    order = np.argsort(np.bincount(used.set_index, np.arctan(x @ blend + offset + 0.3) * (1 + used.case)))
    return used._replace(
        set_index=np.argsort(order)[used.set_index],
        labels=used.labels[order],
        weight=None if used.weight is None else used.weight[order],
        cluster=None if used.cluster is None else used.cluster[order],
    )
