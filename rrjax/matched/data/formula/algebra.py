"""R's algebra of terms: `+`, `-`, `:`, `*`, `/`, `%in%`, `^` and `.`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from rrjax.core.text import listed
from rrjax.errors import DataError
from rrjax.matched.data.formula.syntax import Node
from rrjax.matched.data.terms import Term, check_size

TermSet = dict[frozenset[Hashable], Term]  # in order; a:b and b:a are one term


class Expansion:
    """Expands one side of a formula, and collects the variables that its terms multiply.

    Args:
        dot: The columns that `.` stands for.
        spoken_for: The columns that describe the design, which `.` leaves out already.
    """

    def __init__(self, dot: Sequence[str], spoken_for: Sequence[Hashable]) -> None:
        self.dot, self.spoken_for = dot, spoken_for
        self.variables: dict[Hashable, Node] = {}

    def terms(self, node: Node) -> TermSet:
        # A sum of thousands of terms is too deep to follow by recursion.
        later = []
        while node.kind == "operator" and node.value in "+-":
            later.append((node.value, node.arguments[-1]))
            node = node.arguments[0] if len(node.arguments) == 2 else Node("number", "1")
        terms = self._product(node)
        for sign, operand in reversed(later):
            others = self.terms(operand)
            if sign == "+":
                terms |= {key: term for key, term in others.items() if key not in terms}
            elif others and not any(key in terms or key <= set(self.spoken_for) for key in others):
                raise DataError(
                    f"The formula removes {str(operand)!r}, which is not among the terms before it. For a "
                    "difference of columns, write I(a - b)."
                )
            else:
                terms = {key: term for key, term in terms.items() if key not in others}
            check_size(0, len(terms))
        return terms

    def _product(self, node: Node) -> TermSet:
        kind, operator, arguments, _ = node
        if kind == "number" and operator in ("0", "1"):
            return {}  # the sets absorb an intercept, so there is none to add or remove
        if kind in ("number", "text"):
            raise DataError(
                f"{node} is no term. Put arithmetic inside I(), and a column's name in backticks."
            )
        if (kind, operator) == ("name", "."):
            return {
                key: term for name in self.dot for key, term in self._variable(Node("name", name)).items()
            }
        if (kind, operator) == ("call", ""):
            return self.terms(arguments[0])
        if (kind, operator) == ("operator", "|") or (kind == "call" and operator.startswith("frailty")):
            raise DataError(
                f"{str(node)!r} is a random effect, which rrjax does not fit. For sets that depend on "
                "each other use cluster(), and for 'a or b' write I(a | b)."
            )
        if kind != "operator" or operator not in (":", "*", "/", "%in%", "^", "**"):
            return self._variable(node)

        # R would read each of these as the column alone, which is never what was meant.
        arithmetic = DataError(f"In a formula, {str(node)!r} is not arithmetic. Write I({node}).")
        left = self.terms(arguments[0])
        if operator in ("^", "**"):
            if len(left) < 2 or arguments[1].kind != "number" or not arguments[1].value.strip("0").isdigit():
                raise arithmetic
            terms = left
            for _ in range(min(int(arguments[1].value), len(left)) - 1):
                terms = terms | _crossed(terms, left)
            return terms
        if any(each.kind == "number" for each in arguments):
            raise arithmetic
        right = self.terms(arguments[1])
        if len(left) == 1 and left == right:
            raise arithmetic
        if operator == "/":
            return left | _crossed(_merged(left), right)
        if operator == "%in%":
            return _crossed(left, _merged(right))
        return _crossed(left, right) if operator == ":" else left | right | _crossed(left, right)

    def _variable(self, node: Node) -> TermSet:
        name = node.value if node.kind == "name" else str(node)
        if self.variables.setdefault(name, node) != node:
            raise DataError(f"More than one term is named {listed([name])}. Rename the column.")
        return {frozenset([name]): (name,)}


def _merged(terms: TermSet) -> TermSet:
    """The one term that has all their variables."""
    term = tuple(dict.fromkeys(name for each in terms.values() for name in each))
    return {frozenset(term): term}


def _crossed(left: TermSet, right: TermSet) -> TermSet:
    terms: TermSet = {}
    for left_key, first in left.items():
        for right_key, second in right.items():
            terms.setdefault(left_key | right_key, tuple(dict.fromkeys(first + second)))
        check_size(0, len(terms))
    return terms
