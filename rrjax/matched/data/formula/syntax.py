"""A formula's text as a tree, with R's precedence.

Formula libraries for Python read whatever is inside a call as Python, where `x^2` and `a > 1 & b > 1` mean
something else than in R. Nothing here is ever run as code.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from typing import Literal, NamedTuple

from rrjax.errors import DataError

EXAMPLE = "'case ~ exposure1 + exposure2 + strata(set) | confounder'"
SURVIVAL = "Surv(time, event) or Surv(entry, time, event)"
ROLES = ("strata", "cluster")
COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
# From the loosest to the tightest. Only a power groups from the right.
_LADDER = [
    ["~"],
    ["|"],
    ["&"],
    ["!"],
    COMPARISONS,
    ["+", "-"],
    ["*", "/"],
    ["%in%", "%%", "%/%"],
    [":"],
    ["^", "**"],
]
_PRECEDENCE = {operator: rank for rank, operators in enumerate(_LADDER) for operator in operators}
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?
    | (?P<text>"[^"]*"|'[^']*')
    | (?:\w+::)?(?P<name>`[^`]+`|[\w.]+)
    | (?P<operator>%in%|%/%|%%|\*\*|[<>=!]=|\S))""",
    re.VERBOSE,
)


class Node(NamedTuple):
    """A constant, a column's name, or a function or operator with its arguments."""

    kind: Literal["number", "text", "name", "call", "operator"]
    value: str
    arguments: tuple[Node, ...] = ()
    keywords: tuple[str, ...] = ()  # of a call's arguments; empty for one that is given by position

    def walk(self) -> Iterator[Node]:
        """This node and all below it, from left to right."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += reversed(node.arguments)

    def __str__(self) -> str:
        """The text with even spacing, which is the name of its term."""
        parts = [str(argument) for argument in self.arguments]
        if self.kind == "call":
            named = [f"{key}={part}" if key else part for key, part in zip(self.keywords, parts, strict=True)]
            return f"[{', '.join(named)}]" if self.value == "[" else f"{self.value}({', '.join(named)})"
        if self.kind == "operator":
            joint = self.value if self.value in (":", "^") else f" {self.value} "
            return self.value + parts[0] if len(parts) == 1 else joint.join(parts)
        if self.kind == "name" and not re.fullmatch(r"[^\W\d][\w.]*|\.", self.value):
            return f"`{self.value}`"
        return repr(self.value) if self.kind == "text" else self.value


class Formula(NamedTuple):
    """The outcome column, and the exposures with the confounders after them if there is a bar."""

    case: str
    sides: tuple[Node, ...]
    time: str | None = None  # this and the rest are from `Surv(...)`, whose event is the outcome
    entry: str | None = None
    event_value: str | None = None

    @property
    def outcomes(self) -> list[str]:
        """The columns on the left."""
        return [name for name in (self.case, self.time, self.entry) if name is not None]

    def without_times(self) -> Formula:
        """Itself, unless it is a cohort's."""
        if self.time is not None:
            raise DataError("A formula that begins with Surv() is a cohort's. Use CohortData.from_formula.")
        return self

    def walk(self) -> Iterator[Node]:
        return (node for side in self.sides for node in side.walk())

    def role(self, role: str, given: list[Hashable]) -> list[Hashable]:
        """The columns inside `strata()` or `cluster()`, or else those `given` as an argument."""
        calls = [node for node in self.walk() if node.kind == "call" and node.value == role]
        if calls and given:
            raise DataError(f"Give {role} in the formula or as an argument, not both.")
        for call in calls:
            if not call.arguments or any(argument.kind != "name" for argument in call.arguments):
                raise DataError(f"In {str(call)!r}, {role}() must name columns, as in {EXAMPLE}.")
        return [argument.value for call in calls for argument in call.arguments] or given


def parse(text: str) -> Formula:
    """Raises a `DataError` that shows where the text stops making sense."""
    if not isinstance(text, str):
        raise DataError(f"The formula comes first and is text, such as {EXAMPLE}.")
    reader = _Reader(text)
    try:
        tree = reader.expression()
    except RecursionError:
        raise DataError("The formula is nested too deeply. Add its parts to the table as columns.") from None
    reader.expect("")
    has_times = tree[:2] == ("operator", "~") and tree.arguments[0][:2] == ("call", "Surv")
    if not has_times and (tree[:2] != ("operator", "~") or tree.arguments[0].kind != "name"):
        raise DataError(
            f"A formula begins with one outcome column, as in {EXAMPLE}. To say which of its values marks a "
            "case, use case_value= (--case-value on the command line)."
        )
    case, right = tree.arguments
    sides = right.arguments if right[:2] == ("operator", "|") else (right,)
    if sides[0][:2] == ("operator", "|"):
        raise DataError(f"A formula has at most one bar, as in {EXAMPLE}.")
    return _survival(case, sides) if has_times else Formula(case.value, sides)


def _survival(call: Node, sides: tuple[Node, ...]) -> Formula:
    """R's `Surv(time, event)` or `Surv(start, stop, event)`. The event may be written `status == 2`."""
    named = dict(zip(call.keywords, call.arguments, strict=True))
    positional = iter(node for key, node in zip(call.keywords, call.arguments, strict=True) if not key)
    given = [named.get(key) or next(positional, None) for key in ("time", "time2", "event")]
    parts, value = [node for node in given if node is not None], None
    if parts and parts[-1][:2] == ("operator", "==") and parts[-1].arguments[1].kind in ("number", "text"):
        parts[-1], marker = parts[-1].arguments
        value = marker.value
    if not 2 <= len(parts) == len(call.arguments) or any(node.kind != "name" for node in parts):
        raise DataError(
            f"{str(call)!r} cannot be read. Write {SURVIVAL}, with columns for arguments; the event may be "
            "like status == 2. Only right censoring and late entry are fitted."
        )
    *entry, time, event = (node.value for node in parts)
    return Formula(event, sides, time, entry[0] if entry else None, value)


class _Reader:
    """Reads by precedence climbing: an operator takes as its right side whatever binds more tightly."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.place = text, list(_TOKEN.finditer(text)), 0

    def peek(self, ahead: int = 0) -> str:
        tokens = self.tokens[self.place + ahead : self.place + ahead + 1]
        return tokens[0].group().strip() if tokens else ""

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.place += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error()

    def error(self) -> DataError:
        rest = self.text[self.tokens[self.place].start() :].strip() if self.peek() else ""
        return DataError(
            f"The formula cannot be read at {repr(rest[:40]) if rest else 'its end'}. Write it as in R, "
            f"such as {EXAMPLE}, with backticks around a name that has spaces or symbols in it."
        )

    def expression(self, loosest: int = 0) -> Node:
        left = self.operand()
        while (rank := _PRECEDENCE.get(operator := self.peek(), -1)) >= loosest:
            if operator == "!" or (
                operator in COMPARISONS and left.kind == "operator" and left.value in COMPARISONS
            ):
                raise self.error()
            self.place += 1
            left = Node("operator", operator, (left, self.expression(min(rank + 1, _PRECEDENCE["^"]))))
        return left

    def operand(self) -> Node:
        token = self.peek()
        if token in ("-", "+", "!"):
            self.place += 1
            return Node("operator", token, (self.expression(_PRECEDENCE["!" if token == "!" else "^"]),))
        if token in _CLOSING:  # square brackets are Python's c(), and braces formulaic's I()
            return self.call({"(": "", "[": "[", "{": "I"}[token])
        if not token or (match := self.tokens[self.place])["operator"]:
            raise self.error()
        self.place += 1
        if match["number"]:
            return Node("number", match["number"])
        if match["text"]:
            return Node("text", match["text"][1:-1])
        if self.peek() != "(":
            return Node("name", match["name"].strip("`"))
        call = self.call(match["name"])
        if call.value == "Q" and [argument.kind for argument in call.arguments] == ["text"]:
            return Node("name", call.arguments[0].value)
        return call

    def call(self, function: str) -> Node:
        """Plain brackets are a call of the function with no name."""
        closing, keywords = _CLOSING[self.peek()], []
        arguments: list[Node] = []
        self.place += 1
        while not (function and not arguments and self.peek() == closing):
            keywords.append(self.peek() if self.peek(1) == "=" else "")
            self.place += 2 if keywords[-1] else 0
            arguments.append(self.expression())
            if not (function and self.accept(",")):
                break
        self.expect(closing)
        return Node("call", function, tuple(arguments), tuple(keywords))
