"""Evaluates expressions on `Rows`, in floats and with bounds on their rounding errors, so that equations are tolerant.

A condition gives 1 or 0. Anything that meets a null gives NaN, so that a rule does not apply there.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from nestcodec import expressions
from nestcodec.common.names import is_inside
from nestcodec.expressions import Expression
from nestcodec.rules.rows import Rows, calendar_part
from nestcodec.schemas.paths import names

ROUNDINGS: dict[str, Callable[..., np.ndarray]] = {"round": np.round, "floor": np.floor, "ceil": np.ceil}
_DOUBLE_ERROR, _SINGLE_ERROR = 4e-15, 5e-7


@lru_cache(maxsize=8192)
def field(name: str) -> Expression:
    """Give the field or list that has this name in `Rows`."""
    return expressions.parse(name)


def number(value: float) -> Expression:
    """Give a fitted constant without the noise in its last digits."""
    return expressions.number(f"{value:.15g}")


def summarises(expression: Expression, items: Expression) -> bool:
    """Say whether an expression is the length of this list, or a summary of its items."""
    if expression.function not in (*_AGGREGATES, "length"):
        return False
    inner = next(part for part in expression.walk() if part.function == "field")
    return is_inside(names(inner.value), names(items.value))


def _summarised(expression: Expression, rows: Rows) -> Rows:
    return next(items for name, items in rows.lists.items() if summarises(expression, field(name)))


def evaluate(expression: Expression, rows: Rows) -> np.ndarray:
    """Give one number a row."""
    function, operands = expression.function, expression.operands
    if function == "field":
        return rows.look_up(str(expression)).values
    if function == "number":
        return np.full(len(rows), float(expression.value))
    if function == "length":
        return np.bincount(rows.lists[str(operands[0])].owner, minlength=len(rows)).astype(float)
    if function in _AGGREGATES:
        items = _summarised(expression, rows)
        return _AGGREGATES[function](evaluate(operands[0], items), items.owner, len(rows))
    values = [evaluate(operand, rows) for operand in operands]
    with np.errstate(all="ignore"):
        if function in _OF_VALUES:
            return _finite(_OF_VALUES[function](*values))
        if function in _OF_ROWS:
            return _OF_ROWS[function](rows, *values)
        if function in ("==", "<=", ">=", "in"):
            return _compare(function, _error(operands[0], rows) + _error(operands[1], rows), *values)
    return calendar_part(rows.look_up(str(operands[0])), function)


def _compare(sign: str, slack: np.ndarray, left: np.ndarray, *others: np.ndarray) -> np.ndarray:
    right = others[0]
    if sign == "in":
        holds = np.any([left == other for other in others], axis=0)
    else:
        holds = {"==": np.abs(left - right), "<=": left - right, ">=": right - left}[sign] <= slack
    return np.where(np.isnan(left + right), np.nan, holds)


def _error(expression: Expression, rows: Rows) -> np.ndarray:
    """Bound the error that floating point leaves in each value."""
    function, operands = expression.function, expression.operands
    if function == "field":
        found = rows.look_up(str(expression))
        return np.abs(found.values) * (_SINGLE_ERROR if found.type in ("float", "halffloat") else _DOUBLE_ERROR)
    if function in _AGGREGATES:
        items = _summarised(expression, rows)
        return _sum(_error(operands[0], items), items.owner, len(rows))
    if function in ROUNDINGS:
        # A value on the border may have gone either way.
        places = evaluate(operands[1], rows) if operands[1:] else 0
        values, error = evaluate(operands[0], rows), _error(operands[0], rows)
        low, high = (_OF_VALUES[function](values + shift, places) for shift in (-2 * error, 2 * error))
        return high - low + error
    if function in ("+", "-", "abs"):
        return np.sum([_error(operand, rows) for operand in operands], axis=0)
    if function == "previous":
        return _previous(rows, _error(operands[0], rows))
    if function in ("*", "/", "**"):
        shares = [_error(operand, rows) / (np.abs(evaluate(operand, rows)) + 1e-300) for operand in operands]
        return np.abs(evaluate(expression, rows)) * np.sum(shares, axis=0)
    return np.abs(evaluate(expression, rows)) * _DOUBLE_ERROR


def partners(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each row with another that has the same value, where there is one. Give the rows and their partners."""
    shuffled = np.random.default_rng(0).permutation(len(values))  # Neighbouring rows would agree too often.
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    same = values[order[1:]] == values[order[:-1]]
    return order[1:][same], order[:-1][same]


def agree(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one == other) | (np.isnan(one) & np.isnan(other))


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _rounded(rounding: Callable[..., np.ndarray], values: np.ndarray, places: np.ndarray | int = 0) -> np.ndarray:
    return rounding(values * 10.0**places) / 10.0**places


def _previous(rows: Rows, values: np.ndarray) -> np.ndarray:
    return np.where(rows.position > 0, np.roll(values, 1), np.nan)


def _determines(rows: Rows, determinant: np.ndarray, dependent: np.ndarray) -> np.ndarray:
    one, other = partners(determinant)
    holds = np.full(len(rows), np.nan)
    holds[one] = agree(dependent[one], dependent[other])
    return holds


def _unique(rows: Rows, values: np.ndarray) -> np.ndarray:
    order = np.lexsort([values, rows.owner])
    holds = np.ones(len(rows))
    holds[order[1:]] = (np.diff(values[order]) != 0) | (np.diff(rows.owner[order]) != 0)
    return np.where(np.isnan(values) | (np.bincount(rows.owner)[rows.owner] < 2), np.nan, holds)


def _sum(values: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(owner, np.nan_to_num(values), size).astype(float)


def _mean(values: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    counts = _sum(~np.isnan(values), owner, size)
    return _sum(values, owner, size) / np.where(counts > 0, counts, np.nan)


def _extreme(choose: np.ufunc, values: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    out = np.full(size, np.nan)
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    out[owner[starts]] = choose.reduceat(values, starts)
    return out


def _end(is_first: bool, values: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    out = np.full(size, np.nan)
    ends = np.flatnonzero(np.diff(owner, prepend=-1) if is_first else np.diff(owner, append=size))
    out[owner[ends]] = values[ends]
    return out


_OF_VALUES: dict[str, Callable[..., np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negate": np.negative,
    "abs": np.abs,
    "is_null": np.isnan,
    **{name: partial(_rounded, rounding) for name, rounding in ROUNDINGS.items()},
}
_OF_ROWS: dict[str, Callable[..., np.ndarray]] = {"previous": _previous, "determines": _determines, "unique": _unique}
_AGGREGATES: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "sum": _sum,
    "mean": _mean,
    "min": partial(_extreme, np.fmin),
    "max": partial(_extreme, np.fmax),
    "first": partial(_end, True),
    "last": partial(_end, False),
}
