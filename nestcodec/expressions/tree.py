"""An expression as plain data, which prints as text that parses back to it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property
from typing import Any

from nestcodec.schemas.paths import Span, quoted

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in")
CONSTANTS = {"true": True, "false": False, "null": None}
PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
KEYWORDS = ("and", "or", "not", "if", "else", "in")
NAME = r"[^\W\d]\w*"
MAX_DIGITS = 76  # of Arrow's widest decimal

_LOOSEST_FIRST = [("if",), ("or",), ("and",), ("not",), COMPARISONS, ("+", "-"), ("*", "/", "%"), ("negate",), ("**",)]
_PRECEDENCE = {operator: level for level, operators in enumerate(_LOOSEST_FIRST) for operator in operators}


@dataclass(frozen=True)
class Expression:
    """A function or operator with its operands, or else a leaf with its value.

    The leaves are "field" (a route), "number" (a Decimal, never negative) and "text". The operands of "if" are in the
    order written: the value, the condition, the other value. In a policy, a summary may have a `Running` value.

    >>> print(call("==", field("total"), call("*", field("unit price"), call("+", number(1), field("tax")))))
    total == `unit price` * (1 + tax)
    """

    function: str
    operands: tuple[Expression, ...] = ()
    value: Any = None

    def __str__(self) -> str:
        return self._text

    def walk(self) -> Iterator[Expression]:
        """Give this expression and all those inside it, from left to right."""
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @cached_property
    def fields(self) -> frozenset[str]:
        """The paths that it reads, as they are printed."""
        return frozenset(str(part) for part in self.walk() if part.function == "field")

    def to_json(self) -> list[Any]:
        """Give lists and scalars: the function and then its operands. A number is text, so that it stays exact.

        >>> call("any", call(">", field("visits", Span(0, 4), "score"), number(0.5))).to_json()
        ['any', ['>', ['field', 'visits', [0, 4], 'score'], ['number', '0.5']]]
        """
        if self.function == "field":
            return ["field", *(list(step) if isinstance(step, Span) else step for step in self.value)]
        if self.function in ("number", "text"):
            return [self.function, self.value if self.function == "text" else str(self)]
        return [self.function, *(operand.to_json() for operand in self.operands)]

    @cached_property
    def _text(self) -> str:
        if self.function == "field":
            return "".join(map(_step_text, self.value)).removeprefix(".")
        if self.function == "number":
            return format(self.value, "f" if -8 < self.value.adjusted() < 20 else "e")
        if self.function == "text":
            return quoted(self.value, '"')
        if self.function in _PRECEDENCE:
            return self._operator_text()
        return self.function if self.function in CONSTANTS else f"{self.function}({_listed(self.operands)})"

    def _operator_text(self) -> str:
        operator, level = self.function, _PRECEDENCE[self.function]

        def operand(index: int, loosest: int) -> str:
            inner = self.operands[index]
            return f"({inner})" if _PRECEDENCE.get(inner.function, loosest) < loosest else str(inner)

        if operator == "if":
            return f"{operand(0, level + 1)} if {operand(1, level + 1)} else {operand(2, level)}"
        if operator in ("not", "negate"):
            return ("not " if operator == "not" else "-") + operand(0, level)
        if operator == "in":
            return f"{operand(0, level + 1)} in ({_listed(self.operands[1:])})"
        if operator == "**":
            return f"{operand(0, level + 1)} ** {operand(1, _PRECEDENCE['negate'])}"
        return f"{operand(0, level + 1 if operator in COMPARISONS else level)} {operator} {operand(1, level + 1)}"


def _listed(operands: tuple[Expression, ...]) -> str:
    return ", ".join(map(str, operands))


def _step_text(step: str | int | Span) -> str:
    if isinstance(step, Span):
        return "[]" if step == Span() else f"[{step.start or ''}:{'' if step.stop is None else step.stop}]"
    if isinstance(step, int):
        return f"[{step}]"
    is_plain = re.fullmatch(NAME, step) and step not in (*KEYWORDS, *CONSTANTS, *PYTHON_CONSTANTS)
    return f".{step if is_plain else quoted(step)}"


def field(*route: str | int | Span) -> Expression:
    return Expression("field", value=route)


def number(value: float | Decimal | str) -> Expression:
    """Give a number as it is printed, so that the float 0.1 is a tenth."""
    exact = Decimal(str(value)).normalize(Context(prec=MAX_DIGITS))
    size = Expression("number", value=exact.copy_abs())
    return call("negate", size) if exact.is_signed() and exact else size


def text(value: str) -> Expression:
    return Expression("text", value=value)


def call(function: str, *operands: Expression) -> Expression:
    return Expression(function, operands)
