"""A formula as a model: its terms, and the values of their variables in any table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from rrjax.core.text import repeated, suggestion
from rrjax.errors import DataError
from rrjax.matched.data import columns
from rrjax.matched.data.formula import bases
from rrjax.matched.data.formula.algebra import Expansion
from rrjax.matched.data.formula.functions import BY_ROW, CONSTANTS, SUMMARIES, WITH_MEMORY, Memory, Value
from rrjax.matched.data.formula.syntax import COMPARISONS, EXAMPLE, ROLES, Formula, Node
from rrjax.matched.data.terms import Contrasts, Model, Term, Values, Variable, check_size

REMEMBERING = WITH_MEMORY | bases.BASES
FUNCTIONS = BY_ROW | SUMMARIES | REMEMBERING
CONDITIONS = (*COMPARISONS, "&", "|", "!", "%in%", "is.na")
FACTORS = ("factor", "as.factor", "C", "ordered", "as.ordered")
OTHER_SPLINES = ("rcs", "pspline", "s", "cr", "cs", "cc", "nsk")


@dataclass
class FormulaModel(Model):
    """What its functions learn, such as a median or a spline's knots, comes from the first table it reads.

    As in R, that is the whole table, with the rows that are then left out.
    """

    variables: dict[Hashable, Node] = field(default_factory=dict)
    memories: dict[Node, Memory] = field(default_factory=dict)

    contrast_suffix: ClassVar[str] = "[T.{}]"

    def sources(self, term: Term) -> set[Hashable]:
        return {name for variable in term for name in _names(self.variables[variable])} & set(
            self.categorical
        )

    def compute(self, table: Values, rows: int) -> tuple[Values, dict[Hashable, np.ndarray]]:
        _, gaps = super().compute(table, rows)
        values: Values = {}
        missing = {name: np.zeros(rows, bool) for name in table}
        width = 0
        for name, node in self.variables.items():
            with np.errstate(all="ignore"):
                values[name] = variable = self._variable(node, table, rows)
            width += variable.shape[1] if variable.ndim == 2 else 1
            check_size(rows, width, len(table))
            lacking = pd.isna(variable).any(axis=1) if variable.ndim == 2 else pd.isna(variable)
            unexplained = lacking.copy()
            for column in _names(node) & set(table):
                missing[column] |= lacking & gaps[column]
                unexplained &= ~gaps[column]
            # Some functions make a value missing on purpose. The log of a negative number is refused later.
            if variable.dtype != float or any(part.value in ("NA", "np.nan", "cut") for part in node.walk()):
                missing[name] = missing.get(name, False) | unexplained
        return values, missing

    def _variable(self, node: Node, table: Values, rows: int) -> Variable:
        value = self._evaluate(node, table)
        if np.shape(value)[:1] != (rows,):
            raise DataError(f"The term {str(node)!r} must have a value for each row.")
        if _is_condition(node):
            return pd.Categorical.from_codes(np.nan_to_num(value, nan=-1).astype(int), ["FALSE", "TRUE"])
        return value if isinstance(value, pd.Categorical) else np.asarray(value, float)

    def _evaluate(self, node: Node, table: Values) -> Value:
        if node.kind == "name":
            return table[node.value] if node.value in table else CONSTANTS[node.value]
        if node.kind in ("number", "text"):
            return float(node.value) if node.kind == "number" else node.value
        memory = self.memories.setdefault(node, {})
        if "summary" in memory:
            return memory["summary"]
        positional, named = [], {}
        for keyword, argument in zip(node.keywords or ("", ""), node.arguments, strict=False):
            if keyword:
                named["start" if keyword == "from" else keyword.replace(".", "_")] = self._evaluate(
                    argument, table
                )
            else:
                positional.append(self._evaluate(argument, table))
        function = FUNCTIONS[node.value]
        try:
            if node.value in REMEMBERING:
                return function(*positional, **named, memory=memory)
            value = function(*positional, **named)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            cause = str(error).rpartition("() ")[2] if isinstance(error, TypeError) else error
            raise DataError(f"{str(node)!r} cannot be evaluated: {str(cause).rstrip('.')}.") from None
        return memory.setdefault("summary", np.asarray(value)) if node.value in SUMMARIES else value


def formula_model(
    formula: Formula, frame: pd.DataFrame, design: Sequence[Hashable], reference: Mapping[str, object]
) -> FormulaModel:
    """`design` names the outcome, set, weight and cluster columns."""
    sides: list[list[Term]] = [[], []]
    model = FormulaModel(sides[0], sides[1], [], {}, {})
    written = [_names(side) for side in formula.sides]
    for place, side in enumerate(formula.sides):
        elsewhere = {*design, *(written[1 - place] if len(written) == 2 else ())}
        expansion = Expansion([str(name) for name in frame.columns if name not in elsewhere], design)
        for term in sorted(expansion.terms(side).values(), key=len):
            nodes = [expansion.variables[name] for name in term]
            role = next((n.value for n in nodes if n.kind == "call" and n.value in (*ROLES, "offset")), None)
            if role and len(term) > 1:
                raise DataError(
                    f"In {':'.join(map(str, term))!r}, {role}() must stand alone, as in {EXAMPLE}."
                )
            if role == "offset":
                model.offsets += term
            elif role is None:
                sides[place].append(term)
            if role not in ROLES:
                model.variables |= dict(zip(term, nodes, strict=True))
        dotted = {name for name, node in expansion.variables.items() if node.kind == "name"} - written[place]
        model.optional += [term for term in sides[place] if dotted & set(term)]
    if twice := repeated(frozenset(term) for side in sides for term in side):
        raise DataError(f"{':'.join(sorted(map(str, twice[0])))!r} is both an exposure and a confounder.")

    for name, node in model.variables.items():
        model.variables[name], contrasts = _with_contrasts(node)
        if contrasts:
            model.contrasts[name] = contrasts
    model.variables = {name: _standard(node, frame) for name, node in model.variables.items()}
    _choose_columns(model, formula.case, frame, reference)
    return model


def _choose_columns(
    model: FormulaModel, case: str, frame: pd.DataFrame, reference: Mapping[str, object]
) -> None:
    """Say which columns are read, which of them as categories, and to which variables `reference` applies."""
    parts = [part for node in model.variables.values() for part in node.walk()]
    names = [part.value for part in parts if part.kind == "name"]
    names = [name for name in dict.fromkeys(names) if name in frame.columns or name not in CONSTANTS]
    if case in names:
        raise DataError(f"The outcome {case!r} is on both sides of the formula.")
    columns.require_columns(frame, names)
    # Inside factor(), text among numbers is categories too.
    factors = {part.arguments[0] for part in parts if part[:2] == ("call", "factor") and part.arguments}
    model.categorical = {name: name in reference for name in names}
    for name in set(names) - columns.plain_numbers(frame, names):
        in_factor = Node("name", name) in factors and not columns.is_numeric(frame[name])
        model.categorical[name] |= in_factor or columns.holds_categories(frame[name])

    chosen: dict[Hashable, object] = {}
    for column_name, level in reference.items():
        plain = Node("name", str(column_name))
        spelled = (plain, Node("call", "factor", (plain,), ("",)))
        users = [
            name for name, node in model.variables.items() if node in spelled and name not in model.contrasts
        ]
        if column_name in names and not users:
            raise DataError(f"Set the levels of {column_name!r} in the formula or by reference=, not both.")
        chosen |= dict.fromkeys(users or [column_name], level)
    model.reference = chosen


def _names(node: Node) -> set[Hashable]:
    return {part.value for part in node.walk() if part.kind == "name"}


def _is_condition(node: Node) -> bool:
    while node.kind == "call" and node.value in ("I", "") and node.arguments:
        node = node.arguments[0]
    return node.kind in ("call", "operator") and node.value in CONDITIONS


def _with_contrasts(node: Node) -> tuple[Node, Contrasts | None]:
    """A variable without the part of it that chooses contrasts, and those contrasts."""
    if node.kind == "call" and node.value in ("ordered", "as.ordered"):
        return node, partial(bases.named_contrasts, "poly")
    if node[:2] != ("call", "C") or len(node.arguments) != 2 or node.keywords[1] == "levels":
        return node, bases.true_against_false if _is_condition(node) else None
    values, choice = Node("call", "factor", node.arguments[:1], ("",)), node.arguments[1]
    name = choice.value.removeprefix("contr.")
    if name.lower() == "treatment" and len(choice.arguments) < 2:
        first = [Node("text", level.value) for level in choice.arguments]
        return Node("call", "relevel", (values, *first), ("", "")) if first else values, None
    known = {each.lower(): each for each in bases.CONTRASTS}
    if name.lower() not in known or choice.arguments:
        choices = ", ".join(f"contr.{each}" for each in ("treatment", *bases.CONTRASTS))
        raise DataError(f"In {str(node)!r}, choose the contrasts from {choices}.")
    return values, partial(bases.named_contrasts, known[name.lower()])


def _standard(node: Node, frame: pd.DataFrame) -> Node:
    """The same expression with each function under its own name: `np.log(x)` and `x.mean()` serve too."""
    node = node._replace(arguments=tuple(_standard(argument, frame) for argument in node.arguments))
    if node.kind not in ("call", "operator"):
        return node
    if node.value in FACTORS:
        return node._replace(value="factor")
    owner, _, method = node.value.rpartition(".")
    for name in (
        node.value,
        node.value.replace("np.nan", "np."),
        method.removeprefix("nan") if owner == "np" else None,
    ):
        if name in FUNCTIONS:
            return node._replace(value=name)
    if owner in frame.columns and method in FUNCTIONS:
        place = 1 if method == "where" else 0  # pandas' x.where(test, other) is ifelse(test, x, other)
        arguments = (*node.arguments[:place], Node("name", owner), *node.arguments[place:])
        return Node("call", method, arguments, (*node.keywords[:place], "", *node.keywords[place:]))
    if node.value in ROLES:
        raise DataError(f"{node.value}() must stand alone, as in {EXAMPLE}.")
    advice = suggestion(node.value, sorted(filter(str.isidentifier, FUNCTIONS)))
    if node.value in OTHER_SPLINES:
        advice = "For a natural cubic spline, write ns(x, df=3)."
    elif not advice.startswith("Did"):
        advice = (
            "Add it to the table as a column, or see the manual's page on matched data for what there is."
        )
    raise DataError(f"{str(node)!r} cannot be evaluated: formulas have no {node.value}(). {advice}")
