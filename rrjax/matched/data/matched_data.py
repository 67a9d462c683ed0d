"""A matched case-control study."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from numpy.typing import ArrayLike

from rrjax.matched.data import columns
from rrjax.matched.data.arrays import read_arrays
from rrjax.matched.data.assembly import Scale
from rrjax.matched.data.columns import Names, Table, as_names
from rrjax.matched.data.formula.model import formula_model
from rrjax.matched.data.formula.syntax import parse
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.selection import Roles
from rrjax.matched.data.terms import column_model
from rrjax.matched.data.themes import GivenThemes, named_exposures


class MatchedData(StudyData):
    """Matched case-control data, ready to fit. Build it with `from_frame`, `from_formula` or `from_arrays`.

    Its attributes are those of `StudyData`.
    """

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
        frame, parsed = columns.as_pandas(frame), parse(formula).without_times()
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
