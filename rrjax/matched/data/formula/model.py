"""Formulas in the manner of R's clogit, evaluated by formulaic."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS

from rrjax.core.text import listed, repeated
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.terms import Values, find_levels, with_levels

ROLES = ("strata", "cluster", "offset")
FROM_R = {"offset": lambda values: values, "factor": TRANSFORMS["C"], "sqrt": np.sqrt}
EXAMPLE = "'case ~ exposure1 + exposure2 + strata(set) | confounder'"


class _Expression(NamedTuple):
    variables: list[str]
    function: str | None  # the outermost call
    arguments: list[str | None]  # its arguments, with None for those that are not plain columns


def _inspect(factor: Any) -> _Expression:
    """formulaic's own list of a factor's variables misses those inside center(), bs() and the like."""
    if factor.eval_method.value != "python":
        return _Expression([factor.expr] if factor.eval_method.value == "lookup" else [], None, [])
    quoted = {f"_quoted{index}": name for index, name in enumerate(re.findall("`(.*?)`", factor.expr))}
    aliases = iter(quoted)
    tree = ast.parse(re.sub("`.*?`", lambda _: next(aliases), factor.expr), mode="eval").body

    def column(node: ast.AST) -> str | None:
        return quoted.get(node.id, node.id) if isinstance(node, ast.Name) else None

    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    names = [column(node) for node in ast.walk(tree) if node not in called]
    variables = [name for name in names if name is not None and name not in ("np", "contr")]
    if not isinstance(tree, ast.Call):
        return _Expression(variables, None, [])
    return _Expression(variables, column(tree.func), [*map(column, tree.args), *[None] * len(tree.keywords)])


@dataclass(frozen=True)
class FormulaTerms:
    """The terms of a formula, with whatever its transforms learnt from the analysed rows."""

    spec: Any
    members: Mapping[str, Sequence[str]]
    confounders: Sequence[str]
    offsets: Sequence[str]
    levels: Mapping[Any, Sequence[str] | None]
    references: Mapping[Any, str]
    coded: Sequence[str]

    @property
    def exposures(self) -> list[str]:
        return [name for names in self.members.values() for name in names]

    def evaluate(self, values: Values) -> tuple[np.ndarray, np.ndarray | None]:
        matrix = _model_matrix(self.spec, with_levels(values, self.levels), self.coded)
        x = matrix[[*self.exposures, *self.confounders]].to_numpy(float, copy=True)
        return x, matrix[list(self.offsets)].to_numpy(float).sum(axis=1) if self.offsets else None


def _model_matrix(spec: Any, values: Values, coded: Sequence[str]) -> Any:
    table = pd.DataFrame(values)
    for name in coded:
        if table[name].dtype.kind == "f" and not (table[name] % 1).any():
            table[name] = table[name].astype(int)  # so that levels are named 2, not 2.0
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", DataMismatchWarning)
            matrix = formulaic.model_matrix(spec, table, context=FROM_R, na_action="ignore")
    except (FormulaicError, DataMismatchWarning, TypeError, ValueError) as error:
        raise DataError(f"The formula cannot be evaluated: {error}") from None
    for name, column in matrix.items():
        if wrong := np.count_nonzero(~np.isfinite(column.to_numpy(float))):
            raise DataError(
                f"Term {name!r} is infinite or undefined in {wrong:,} of the rows, as the log of zero or of "
                "a negative number would be. Change the transform or correct the values."
            )
    return matrix


@dataclass(frozen=True)
class ParsedFormula:
    case: str
    strata: list[str]
    cluster: list[str]
    parts: Mapping[str, list[Any]]  # formulaic's terms, for "exposures", "confounders" and "offset"
    variables: list[str]
    categorical: list[str]
    coded: list[str]  # the columns inside C()
    self_coded: list[str]  # those of them whose contrasts the formula sets
    reference: Mapping[Any, Any]

    def learn_terms(self, values: Values) -> FormulaTerms:
        levels = find_levels(values, self.reference)
        # The sets absorb an intercept, so each factor must lose a level as it would beside one.
        formula = formulaic.Formula(["1", *(term for terms in self.parts.values() for term in terms)])
        spec = _model_matrix(formula, with_levels(values, levels), self.coded).model_spec
        names = {
            part: {str(term): [spec.column_names[i] for i in spec.term_indices[term]] for term in terms}
            for part, terms in self.parts.items()
        }
        confounders, offsets = (
            [n for each in names[p].values() for n in each] for p in ("confounders", "offset")
        )
        references = {name: each[0] for name, each in levels.items() if each and name not in self.self_coded}
        return FormulaTerms(spec, names["exposures"], confounders, offsets, levels, references, self.coded)


def parse_formula(text: str, frame: pd.DataFrame, reference: Mapping[Any, Any]) -> ParsedFormula:
    case, sides = _split(text)
    parts: dict[str, list[Any]] = {"exposures": [], "confounders": [], "offset": []}
    roles: dict[str, list[str]] = {"strata": [], "cluster": []}
    used: list[_Expression] = []
    for side, terms in zip(("exposures", "confounders"), sides, strict=False):
        for term in terms:
            factors = [_inspect(factor) for factor in term.factors]
            role = next((factor.function for factor in factors if factor.function in ROLES), None)
            if role and (len(factors) > 1 or (role in roles and None in factors[0].arguments)):
                raise DataError(
                    f"In {str(term)!r}, {role}() must stand alone and name columns, as in {EXAMPLE}."
                )
            if role in roles:
                roles[role] += factors[0].variables
            elif any(factor.variables for factor in factors):
                parts[role or side].append(term)
                used += factors
    if twice := repeated([*parts["exposures"], *parts["confounders"]]):
        raise DataError(f"{listed(map(str, twice))} is both an exposure and a confounder.")
    variables = list(dict.fromkeys(name for factor in used for name in factor.variables))
    if case in variables:
        raise DataError(f"The outcome {case!r} is on both sides of the formula.")
    columns.require_columns(frame, variables)

    calls = [f.arguments for f in used if f.function in ("C", "factor") and f.arguments]
    coded = [arguments[0] for arguments in calls if arguments[0]]
    self_coded = [arguments[0] for arguments in calls if arguments[0] and len(arguments) > 1]
    if twice := [name for name in self_coded if name in reference]:
        raise DataError(f"Set the contrasts of {listed(twice)} in the formula or by reference=, not both.")
    categorical = [
        name
        for name in variables
        if name in reference
        or columns.holds_categories(frame[name])
        or (name in coded and not pd.api.types.is_numeric_dtype(frame[name]))
    ]
    return ParsedFormula(
        case, roles["strata"], roles["cluster"], parts, variables, categorical, coded, self_coded, reference
    )


def _split(text: str) -> tuple[str, Sequence[Any]]:
    """The outcome column, and the terms before and after the bar."""
    if not isinstance(text, str):
        raise DataError(f"The formula comes first and is text, such as {EXAMPLE}.")
    try:
        formula: Any = formulaic.Formula(text)
    except (FormulaicError, SyntaxError) as error:
        raise DataError(
            f"The formula cannot be read: {str(error).splitlines()[0]} Write it as {EXAMPLE}."
        ) from None
    left, right = getattr(formula, "lhs", ()), getattr(formula, "rhs", ())
    sides = right if isinstance(right, tuple) else (right,)
    outcomes = [] if isinstance(left, tuple) else [factor for term in left for factor in term.factors]
    if len(outcomes) != 1 or outcomes[0].eval_method.value != "lookup" or len(sides) > 2:
        raise DataError(f"A formula has one outcome column and at most one bar, as in {EXAMPLE}.")
    return outcomes[0].expr, sides
