"""What a rule about some rows may mention: their fields, their lists, the previous item and the enclosing rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import is_number
from nestcodec.expressions import Expression, call
from nestcodec.rules.expressions import evaluate, field
from nestcodec.rules.rows import Rows, calendar_parts, is_instant

_SEARCHED_ROWS = 600
_CONTEXT = 400  # The most terms beside the rows' own fields, from each source.
_PRODUCTS = 45
_DECIMALS = 9


@dataclass(frozen=True, eq=False)
class Term:
    """An expression with its values in the rows that are searched."""

    expression: Expression
    kind: str  # "number", "time" (in seconds), "flag" or "category".
    values: np.ndarray
    is_own: bool = False  # Whether a rule may be about it, rather than only mention it.

    @property
    def is_quantity(self) -> bool:
        return self.kind in ("number", "time")

    @cached_property
    def decimals(self) -> int | None:
        """The decimal places that nearly all values have, if they are rounded."""
        values = np.unique(self.values[~np.isnan(self.values)])
        single = np.array_equal(values, values.astype(np.float32)) if np.abs(values).max() < 1e38 else False
        for places in range(_DECIMALS if not single else 5):
            scaled = values * 10.0**places
            if np.mean(np.abs(scaled - np.round(scaled)) <= np.abs(scaled) * (1e-7 if single else 1e-14)) > 0.9:
                return places
        return None


class Terms:
    """The terms of one level of rows, without the constant ones."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._searched = np.random.default_rng(0).permutation(len(rows))[:_SEARCHED_ROWS]
        own = [(field(name), _kind(found.type)) for name, found in rows.fields.items()]
        own += [(call("length", field(name)), "number") for name in rows.lists]
        sources = [_enclosing(rows.parent), _aggregates(rows), _calendar(rows)]
        if rows.parent is not None:
            sources.append((call("previous", expression), kind) for expression, kind in own)
        made = [self.make(*term, is_own=True) for term in own]
        made += [self.make(*term) for source in sources for term in islice(source, _CONTEXT)]
        self.all = [term for term in made if varies(term.values)]
        self.own = [term for term in self.all if term.is_own]

    def make(self, expression: Expression, kind: str = "number", is_own: bool = False) -> Term:
        return Term(expression, kind, self.values(expression), is_own)

    def values(self, expression: Expression) -> np.ndarray:
        return evaluate(expression, self.rows)[self._searched]


def varies(values: np.ndarray) -> bool:
    present = values[~np.isnan(values)]
    return len(present) > 0 and present.min() < present.max()


def products(factors: list[Expression]) -> Iterator[Expression]:
    return islice((call("*", *pair) for pair in combinations(factors, 2)), _PRODUCTS)


def _kind(kind: pa.DataType) -> str:
    if is_instant(kind) or pa.types.is_time(kind):
        return "time"
    if is_number(kind) or pa.types.is_duration(kind):
        return "number"
    return "flag" if pa.types.is_boolean(kind) else "category"


def _enclosing(rows: Rows | None) -> Iterator[tuple[Expression, str]]:
    if rows is not None:
        yield from ((field(name), _kind(found.type)) for name, found in rows.fields.items())
        yield from _enclosing(rows.parent)


def _aggregates(rows: Rows) -> Iterator[tuple[Expression, str]]:
    functions = {"number": "sum mean first last min max", "time": "min max first last", "flag": "sum max last"}
    for items in rows.lists.values():
        kinds = {field(inner): _kind(found.type) for inner, found in items.fields.items()}
        for expression, kind in kinds.items():
            for function in functions.get(kind, "first last").split():
                yield call(function, expression), "number" if function == "sum" else kind
        factors = [expression for expression, kind in kinds.items() if kind in ("number", "flag")]
        deeper = (term for term, _ in _aggregates(items) if term.function == "sum")
        lengths = (call("length", field(inner)) for inner in items.lists)
        yield from ((call("sum", term), "number") for term in (*products(factors), *lengths, *deeper))


def _calendar(rows: Rows) -> Iterator[tuple[Expression, str]]:
    for name, found in rows.fields.items():
        yield from ((call(part, field(name)), "number") for part in calendar_parts(found.type))
        if pa.types.is_timestamp(found.type):
            yield call("date", field(name)), "time"
