"""Expressions over rows, as data: each prints as text, and gives one number a row.

A condition gives 1 or 0. Anything that meets a null gives NaN, so that a rule does not apply there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nestcodec.rules.rows import Rows, calendar_part

_PRECEDENCE = {"==": 0, "<=": 0, ">=": 0, "in": 0, "+": 1, "-": 1, "*": 2, "/": 2, "**": 3}
ROUNDINGS: dict[str, Callable[..., np.ndarray]] = {"round": np.round, "floor": np.floor, "ceil": np.ceil}
_DOUBLE_ERROR, _SINGLE_ERROR = 4e-15, 5e-7


@dataclass(frozen=True)
class Expression:
    """A function or operator with its operands. A "field" has a name as its operand, and a "number" its value.

    >>> price, tax = field("price"), field("tax")
    >>> print(call("==", field("total"), call("*", price, call("+", number(1), tax))))
    total == price * (1 + tax)
    """

    function: str
    operands: tuple
    over: str = ""  # The list that an aggregate such as `sum` runs over.

    def __str__(self) -> str:
        if self.function == "field":
            return self.operands[0]
        if self.function == "number":
            return f"{self.operands[0]:.12g}"
        if self.function not in _PRECEDENCE:
            return f"{self.function}({', '.join(map(str, self.operands)) or self.over})"
        if self.function == "in":
            return f"{self.operands[0]} in ({', '.join(map(str, self.operands[1:]))})"
        level = _PRECEDENCE[self.function]
        left, right = (
            f"({operand})" if _PRECEDENCE.get(operand.function, 9) < level + side else str(operand)
            for side, operand in enumerate(self.operands)
        )
        return f"{left} {self.function} {right}"

    @property
    def fields(self) -> frozenset[str]:
        """The names of the fields and lists that it reads."""
        if self.function in ("field", "number"):
            return frozenset(self.operands if self.function == "field" else ())
        return frozenset().union(*(operand.fields for operand in self.operands)) or frozenset({self.over} - {""})

    def evaluate(self, rows: Rows) -> np.ndarray:
        if self.function == "field":
            return rows.look_up(self.operands[0]).values
        if self.function == "number":
            return np.full(len(rows), float(self.operands[0]))
        if self.over:
            items = rows.lists[self.over]
            values = self.operands[0].evaluate(items) if self.operands else np.ones(len(items))
            return _AGGREGATES[self.function](values, items.owner, len(rows))
        operands = [operand.evaluate(rows) for operand in self.operands]
        with np.errstate(all="ignore"):
            if self.function in _OF_VALUES:
                return _finite(_OF_VALUES[self.function](*operands))
            if self.function in _OF_ROWS:
                return _OF_ROWS[self.function](rows, *operands)
            if self.function in _PRECEDENCE:
                return self._compare(rows, *operands)
        return calendar_part(rows.look_up(str(self.operands[0])), self.function)

    def _compare(self, rows: Rows, left: np.ndarray, *others: np.ndarray) -> np.ndarray:
        right, slack = others[0], self.operands[0].error(rows) + self.operands[1].error(rows)
        if self.function == "in":
            holds = np.any([left == other for other in others], axis=0)
        else:
            holds = {"==": np.abs(left - right), "<=": left - right, ">=": right - left}[self.function] <= slack
        return np.where(np.isnan(left + right), np.nan, holds)

    def error(self, rows: Rows) -> np.ndarray:
        """Bound the error that floating point leaves in each value."""
        if self.function == "field":
            found = rows.look_up(self.operands[0])
            return np.abs(found.values) * (_SINGLE_ERROR if found.type in ("float", "halffloat") else _DOUBLE_ERROR)
        if self.over and self.operands:
            items = rows.lists[self.over]
            return _sum(self.operands[0].error(items), items.owner, len(rows))
        if self.function in ROUNDINGS:
            # A value on the border may have gone either way.
            inner, places = self.operands[0], self.operands[1].evaluate(rows) if self.operands[1:] else 0
            values, error = inner.evaluate(rows), inner.error(rows)
            low, high = (_OF_VALUES[self.function](values + shift, places) for shift in (-2 * error, 2 * error))
            return high - low + error
        if self.function in ("+", "-", "abs"):
            return np.sum([operand.error(rows) for operand in self.operands], axis=0)
        if self.function == "previous":
            return _previous(rows, self.operands[0].error(rows))
        if self.function in ("*", "/", "**"):
            shares = [each.error(rows) / (np.abs(each.evaluate(rows)) + 1e-300) for each in self.operands]
            return np.abs(self.evaluate(rows)) * np.sum(shares, axis=0)
        return np.abs(self.evaluate(rows)) * _DOUBLE_ERROR


def field(name: str) -> Expression:
    return Expression("field", (name,))


def number(value: float) -> Expression:
    return Expression("number", (value,))


def call(function: str, *operands: Expression, over: str = "") -> Expression:
    return Expression(function, operands, over)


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
    "abs": np.abs,
    "is_null": np.isnan,
    **{name: partial(_rounded, rounding) for name, rounding in ROUNDINGS.items()},
}
_OF_ROWS: dict[str, Callable[..., np.ndarray]] = {"previous": _previous, "determines": _determines, "unique": _unique}
_AGGREGATES: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "length": _sum,
    "sum": _sum,
    "mean": _mean,
    "min": partial(_extreme, np.fmin),
    "max": partial(_extreme, np.fmax),
    "first": partial(_end, True),
    "last": partial(_end, False),
}
