"""Evaluates expressions on `Rows`, in floats and with bounds on their rounding errors, so that equations are tolerant.

A condition gives 1 or 0. Anything that meets a null gives NaN, so that a rule does not apply there.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce

import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.common.names import is_inside
from nestcodec.expressions import Expression
from nestcodec.expressions.tree import COMPARISONS, CONSTANTS
from nestcodec.rules.reading import as_numbers
from nestcodec.rules.rows import Field, Rows, calendar_part
from nestcodec.rules.summaries import SUMMARIES, codes, is_usual
from nestcodec.schemas.conversion import converted
from nestcodec.schemas.paths import names

ROUNDINGS: dict[str, Callable[..., np.ndarray]] = {"round": np.round, "floor": np.floor, "ceil": np.ceil}
_DOUBLE_ERROR, _SINGLE_ERROR = 4e-15, 5e-7
_SELECTIONS = ("previous", "min", "max", "first", "last", "coalesce", "if")  # give a value of their first operand
_CONDITIONS = (*COMPARISONS, "and", "or", "not", "is_null")


@lru_cache(maxsize=8192)
def field(name: str) -> Expression:
    """Give the field or list that has this name in `Rows`."""
    return expressions.parse(name)


def number(value: float) -> Expression:
    """Give a fitted constant without the noise in its last digits."""
    return expressions.number(f"{value:.15g}")


def summarises(expression: Expression, items: Expression) -> bool:
    """Say whether an expression is the length of this list, or a summary of its items."""
    if expression.function not in (*SUMMARIES, "length"):
        return False
    return any(is_inside(names(part.value), names(items.value)) for part in expression.walk() if _is_field(part))


def _is_field(expression: Expression) -> bool:
    return expression.function == "field"


def _holder(expression: Expression, rows: Rows) -> tuple[Rows, np.ndarray | slice]:
    """Give the items that are summarised, and each row's list among theirs, which may be an enclosing row's."""
    for name, items in rows.lists.items():
        if summarises(expression, field(name)):
            return items, slice(None)
    if rows.parent is None:
        raise KeyError(str(expression))
    items, lists = _holder(expression, rows.parent)
    return items, rows.owner if isinstance(lists, slice) else lists[rows.owner]


def _summary(function: str, expression: Expression, rows: Rows, of: Callable[[Rows], np.ndarray]) -> np.ndarray:
    items, lists = _holder(expression, rows)
    return SUMMARIES[function](of(items), items.owner, len(items.parent or ()))[lists]


def evaluate(expression: Expression, rows: Rows) -> np.ndarray:
    """Give one number a row."""
    function, operands = expression.function, expression.operands
    if function == "field":
        return rows.look_up(str(expression)).values
    if function == "number":
        return np.full(len(rows), float(expression.value))
    if function == "text":
        return np.full(len(rows), rows.rank(expression.value))
    if function in CONSTANTS:
        return np.full(len(rows), CONSTANTS[function], float)
    if function == "is_null" and _is_field(operands[0]):
        return rows.is_null(str(operands[0])).astype(float)
    if function == "length":
        lengths = _summary("sum", expression, rows, lambda items: np.ones(len(items)))
        return np.where(rows.is_null(str(operands[0])), np.nan, lengths)
    if function in SUMMARIES:
        return _summary(function, expression, rows, partial(evaluate, operands[0]))
    with np.errstate(all="ignore"):
        if function in COMPARISONS:
            slack = error_bound(operands[0], rows) + (function != "in" and error_bound(operands[1], rows))
            return _compare(function, np.nan_to_num(slack), *_comparable(operands, rows))
        values = [evaluate(operand, rows) for operand in operands]
        if function in _OF_VALUES:
            return _finite(_OF_VALUES[function](*values))
        if function in _OF_ROWS:
            return _OF_ROWS[function](rows, *values)
    times = [Field(each, _type(operand, rows)) for each, operand in zip(values, operands, strict=True)]
    return _years(*times) if function == "years" else calendar_part(times[0], function)


def _type(expression: Expression, rows: Rows) -> pa.DataType:
    """Give the type of the field that these are values of, or else null."""
    if _is_field(expression):
        return rows.look_up(str(expression)).type
    if expression.function == "in_zone":
        return pa.timestamp("s", expression.operands[1].value)
    if expression.function in (*_SELECTIONS, "+"):
        inside = _holder(expression, rows)[0] if expression.function in SUMMARIES else rows
        return _type(expression.operands[0], inside)
    return pa.date32() if expression.function == "date" else pa.null()


def _comparable(operands: Sequence[Expression], rows: Rows) -> list[np.ndarray]:
    """Evaluate the sides of a comparison. A text beside a time is a time."""

    def side(operand: Expression) -> np.ndarray:
        kinds = (_type(other, rows) for other in operands if operand.function == "text")
        if (kind := next(filter(pa.types.is_temporal, kinds), None)) is None:
            return evaluate(operand, rows)
        time = converted(pa.array([operand.value], pa.large_string()), kind, ("the time",))
        return np.full(len(rows), as_numbers(time)[0])

    return [side(operand) for operand in operands]


def _compare(sign: str, slack: np.ndarray, left: np.ndarray, *others: np.ndarray) -> np.ndarray:
    gap = left - others[0]
    if sign == "in":
        holds = reduce(np.logical_or, (np.abs(left - other) <= slack for other in others))
    else:
        holds = (np.abs(gap) if sign in ("==", "!=") else gap if sign in ("<=", ">") else -gap) <= slack
    return np.where(np.isnan(gap), np.nan, holds != (sign in ("!=", "<", ">")))


def error_bound(expression: Expression, rows: Rows) -> np.ndarray:
    """Bound the error that floating point leaves in each value."""
    function, operands = expression.function, expression.operands
    if function == "field":
        found = rows.look_up(str(expression))
        is_narrow = pa.types.is_floating(found.type) and found.type.bit_width < 64
        return np.abs(found.values) * (_SINGLE_ERROR if is_narrow else _DOUBLE_ERROR)
    if function in (*_CONDITIONS, "text"):
        return np.zeros(len(rows))
    if function in SUMMARIES:
        return _summary("sum", expression, rows, partial(error_bound, operands[0]))
    if function in ROUNDINGS:
        # A value on the border may have gone either way.
        places = evaluate(operands[1], rows) if operands[1:] else 0
        values, error = evaluate(operands[0], rows), error_bound(operands[0], rows)
        low, high = (_OF_VALUES[function](values + shift, places) for shift in (-2 * error, 2 * error))
        return high - low + error
    if function in ("+", "-", "%", "abs", "negate"):
        return reduce(np.add, (error_bound(operand, rows) for operand in operands))
    if function in ("if", "coalesce"):
        return reduce(np.fmax, (error_bound(operand, rows) for operand in operands))
    if function == "previous":
        return _previous(rows, error_bound(operands[0], rows))
    if function in ("*", "/", "**"):
        shares = [error_bound(operand, rows) / (np.abs(evaluate(operand, rows)) + 1e-300) for operand in operands]
        return np.abs(evaluate(expression, rows)) * np.sum(shares, axis=0)
    return np.abs(evaluate(expression, rows)) * _DOUBLE_ERROR


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _rounded(rounding: Callable[..., np.ndarray], values: np.ndarray, places: np.ndarray | int = 0) -> np.ndarray:
    return rounding(values * 10.0**places) / 10.0**places


def _years(start: Field, end: Field) -> np.ndarray:
    first, last = (
        10_000 * calendar_part(times, "year") + 100 * calendar_part(times, "month") + calendar_part(times, "day")
        for times in (start, end)
    )
    return (last - first) // 10_000


def _previous(rows: Rows, values: np.ndarray) -> np.ndarray:
    return np.where(rows.position > 0, np.roll(values, 1), np.nan)


def _unique(rows: Rows, values: np.ndarray) -> np.ndarray:
    order = np.lexsort([values, rows.owner])
    holds = np.ones(len(rows))
    holds[order[1:]] = (np.diff(values[order]) != 0) | (np.diff(rows.owner[order]) != 0)
    return np.where(np.isnan(values) | (np.bincount(rows.owner)[rows.owner] < 2), np.nan, holds)


_OF_VALUES: dict[str, Callable[..., np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.mod,
    "**": np.power,
    "in_zone": lambda times, zone: times,
    "negate": np.negative,
    "abs": np.abs,
    "log": np.log,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "is_null": np.isnan,
    "not": lambda holds: 1 - holds,
    "and": lambda one, other: np.where((one == 0) | (other == 0), 0, one * other),
    "or": lambda one, other: np.where((one == 1) | (other == 1), 1, one * other),
    "if": lambda value, holds, otherwise: np.select([holds == 1, holds == 0], [value, otherwise], np.nan),
    "coalesce": lambda *options: reduce(lambda one, other: np.where(np.isnan(one), other, one), options),
    **{name: partial(_rounded, rounding) for name, rounding in ROUNDINGS.items()},
}
_OF_ROWS: dict[str, Callable[..., np.ndarray]] = {
    "previous": _previous,
    "unique": _unique,
    "determines": lambda rows, *columns: is_usual(codes(*columns[:-1]), codes(columns[-1])),
}
