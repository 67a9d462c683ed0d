"""A study with a binary outcome and no matching, for ordinary logistic regression."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from rrjax.errors import DataError
from rrjax.matched.data.assembly import Scale
from rrjax.matched.data.columns import Names, Table, as_names, as_pandas
from rrjax.matched.data.formula.model import formula_model
from rrjax.matched.data.formula.syntax import Node, parse
from rrjax.matched.data.kinds.base import StudyData
from rrjax.matched.data.kinds.words import UNMATCHED
from rrjax.matched.data.selection import Roles
from rrjax.matched.data.terms import column_model
from rrjax.matched.data.themes import GivenThemes, named_exposures


class UnmatchedData(StudyData):
    """Cases and controls with no matching, ready for logistic regression. Build it with `from_frame` or
    `from_formula`.

    Its attributes are those of `StudyData`. Every model has an intercept, which is never shrunk: see
    `Fit.intercept`.
    """

    @classmethod
    def from_frame(
        cls,
        frame: Table,
        *,
        case: Hashable,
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
    ) -> UnmatchedData:
        """Read a table that has a row for each person.

        The arguments that are not listed here are those of `MatchedData.from_frame`.

        Args:
            weights: A column of sampling weights, which bring robust standard errors. If they are whole
                numbers, name the sampled unit as `cluster` too.
            counts: A column that says how many identical people each row stands for.
            cluster: The column, or columns, that group dependent people, for cluster-robust standard errors.

        Returns:
            The rows with no missing value. A warning counts the others.

        Raises:
            DataError: Names the column or value that cannot be used, and the way out.
            SettingsError: `scale` is unknown.
        """
        frame = as_pandas(frame)
        roles = Roles(case, [], case_value, weights, counts, as_names(cluster), UNMATCHED)
        exposures = named_exposures(themes) if exposures is None else as_names(exposures)
        model = column_model(frame, case, exposures, as_names(confounders), offset, reference or {})
        return cls._build(frame, roles, model, themes, scale)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        frame: Table,
        *,
        themes: GivenThemes = None,
        scale: Scale = "auto",
        case_value: object = None,
        reference: Mapping[str, object] | None = None,
        weights: Hashable = None,
        counts: Hashable = None,
        cluster: Names = None,
    ) -> UnmatchedData:
        """Read a table through a formula, written as for R's `glm`.

        The arguments that are not listed here are those of `from_frame`.

        Args:
            formula: Such as `"case ~ log(lead) + bmi | age + factor(smoking)"`. Exposures come before the bar
                and confounders after it.
            cluster: The cluster's columns, if the formula has no `cluster()`.

        Returns:
            The data, with terms named as the formula writes them.

        Raises:
            DataError: The formula cannot be read or evaluated, has `strata()` or removes the intercept; or
                `from_frame` would refuse the table.
        """
        frame, parsed = as_pandas(frame), parse(formula).without_times()
        if parsed.role("strata", []):
            raise DataError(
                "Unmatched data have no strata(). Use MatchedData for matched sets, or adjust for the strata "
                "with factor() among the confounders."
            )
        if any(map(_removes_intercept, parsed.sides)):
            raise DataError("The model always has an intercept. Take the '- 1' or '0' out of the formula.")
        clusters = parsed.role("cluster", as_names(cluster))
        roles = Roles(parsed.case, [], case_value, weights, counts, clusters, UNMATCHED)
        return cls._build(
            frame, roles, formula_model(parsed, frame, roles.names, reference or {}), themes, scale
        )


def _removes_intercept(node: Node) -> bool:
    while node.kind == "operator" and node.value in "+-":
        if (node.value, *node.arguments[-1][:2]) in (("-", "number", "1"), ("+", "number", "0")):
            return True
        node = node.arguments[0]
    return node[:2] == ("number", "0")
