"""Solves a rule for one of its fields."""

from collections.abc import Iterator

from nestcodec.expressions import FUNCTIONS, Expression, Reach, call, number

_ZERO = number(0)


def mentions(expression: Expression, earlier: bool = False) -> Iterator[tuple[str, bool]]:
    """Give each field that it reads, and whether it does so in the previous item."""
    if expression.function == "field":
        yield str(expression), earlier
    for operand in expression.operands:
        yield from mentions(operand, earlier or expression.function == "previous")


def sources(expression: Expression) -> list[str]:
    """Give the fields that must be drawn before it can be worked out."""
    return list(dict.fromkeys(name for name, earlier in mentions(expression) if not earlier))


def unknowns(expression: Expression) -> Iterator[Expression]:
    """Give the fields that it has a value of in each row, from left to right."""
    if expression.function == "field":
        yield expression
    elif expression.operands and FUNCTIONS[expression.function].reach == Reach.ROW:
        for operand in expression.operands:
            yield from unknowns(operand)


def solve(left: Expression, right: Expression, unknown: Expression) -> tuple[Expression, int] | None:
    """Give what `unknown` equals if the two sides are equal.

    With it comes 1 if raising `unknown` raises `left` against `right`, -1 if it lowers it, and 0 if that depends.
    """
    counts = [sum(part == unknown for part in _current(side)) for side in (left, right)]
    if sorted(counts) != [0, 1]:
        return None
    side, rest, sign = (left, right, 1) if counts[0] else (right, left, -1)
    while side != unknown:
        if side.function == "negate":
            side, rest, sign = side.operands[0], call("negate", rest), -sign
            continue
        if side.function not in _INVERSES:
            return None
        at = int(unknown not in _current(side.operands[0]))
        other, function = side.operands[1 - at], side.function
        if function in "*/":
            sign *= other.function == "number" and not (at and function == "/")
        if at and function in "-/":
            rest, sign = other if rest == _ZERO and function == "-" else call(function, other, rest), -sign
        else:
            rest = other if rest == _ZERO and function == "-" else call(_INVERSES[function], rest, other)
        side = side.operands[at]
    return rest, sign


_INVERSES = {"+": "-", "-": "+", "*": "/", "/": "*"}


def _current(expression: Expression) -> Iterator[Expression]:
    """Walk all but what speaks of the previous item."""
    yield expression
    for operand in expression.operands if expression.function != "previous" else ():
        yield from _current(operand)
