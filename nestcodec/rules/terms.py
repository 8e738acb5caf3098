"""What a rule about some rows may mention: their fields, their lists, the previous item and the enclosing rows."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, islice

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import SECONDS_A_DAY, is_number, is_string
from nestcodec.expressions import Expression, call, text
from nestcodec.privacy.holders import MIN_RECORDS, holders
from nestcodec.rules.expressions import evaluate, field, number
from nestcodec.rules.rows import Field, Rows, calendar_parts, is_instant
from nestcodec.rules.zones import local_zone

_SEARCHED_ROWS = 600
_FEWEST_SAMPLED = 200  # records
_ITEMS_A_ROW = 30  # With longer lists, fewer rows are sampled.
_CONTEXT = 400  # The most terms beside the rows' own fields, from each source.
_PRODUCTS = 45
_DECIMALS = 9
_ZONED = 10  # The most times whose zone is looked for.
_CLASSES = {"category": 24, "flag": 2, "number": 6}  # The most values of which a rule may name one.
_YEAR = 365 * SECONDS_A_DAY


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

    @property
    def is_date(self) -> bool:
        return self.kind == "time" and bool(np.mean(self.values % SECONDS_A_DAY > 0) < 0.1)

    @cached_property
    def bulk(self) -> tuple[float, float]:
        """The range of all but the few lowest and highest values."""
        ordered = np.sort(self.values[~np.isnan(self.values)])
        margin = min(len(ordered) // 12, max(MIN_RECORDS, len(ordered) // 100))
        return (ordered[margin], ordered[-1 - margin]) if len(ordered) else (np.nan, np.nan)

    @cached_property
    def decimals(self) -> int | None:
        """The decimal places that nearly all values have, if they are rounded."""
        values, counts = np.unique(self.values[~np.isnan(self.values)], return_counts=True)
        single = np.array_equal(values, values.astype(np.float32)) if np.abs(values).max() < 1e38 else False
        for places in range(_DECIMALS if not single else 5):
            scaled = values * 10.0**places
            are_off = np.abs(scaled - np.round(scaled)) > np.abs(scaled) * (1e-7 if single else 1e-14)
            if are_off.mean() < 0.1 or counts[are_off].sum() < min(MIN_RECORDS, counts.sum() / 10):
                return places
        return None


def sample(rows: Rows, size: int) -> Rows:
    """Give about so many of these rows, from whole records."""
    records, inner = rows.root, sum(len(items) for _, items in rows.walk())
    count = max(int(len(records) * size / max(len(rows), inner / _ITEMS_A_ROW)), _FEWEST_SAMPLED)
    if count >= len(records):
        return rows
    chosen = np.zeros(len(records), bool)
    chosen[np.random.default_rng(0).choice(len(records), count, replace=False)] = True
    name = next(name for name, level in records.walk() if level is rows)
    return dict(records.take(chosen).walk())[name]


class Terms:
    """The terms of one level of rows, without the constant ones, and in an order that goes by their names alone.

    Attributes:
        own: the rows' fields and the lengths of their lists. They come first in `all`.
        fields: those and the enclosing rows' fields, even if they vary only outside the rows that are searched.
    """

    def __init__(self, rows: Rows, unsummarised: Collection[str] = ()) -> None:
        self.rows, self._few, self._unsummarised = rows, sample(rows, _SEARCHED_ROWS), unsummarised
        self._searched = np.random.default_rng(0).permutation(len(self._few))[:_SEARCHED_ROWS]
        own = [*_fields(rows), *((call("length", field(name)), "number") for name in sorted(rows.lists))]
        self.fields = [self.make(*term, is_own=True) for term in own]
        self.fields += [self.make(*term) for term in islice(_enclosing(rows.parent), _CONTEXT)]
        sources = [self._summaries(self._few), self._calendar(), self._years()]
        if rows.parent is not None:
            sources.append((call("previous", expression), kind) for expression, kind in own)
        made = [self.make(*term) for source in sources for term in islice(source, _CONTEXT)]
        self.all = [term for term in (*self.fields, *made) if varies(term.values)]

    @cached_property
    def own(self) -> list[Term]:
        return [term for term in self.all if term.is_own]

    def is_quantity(self, expression: Expression) -> bool:
        return any(term.expression == expression and term.is_quantity for term in self.own)

    def is_clock(self, expression: Expression) -> bool:
        return expression.function == "field" and pa.types.is_time(self.rows.look_up(str(expression)).type)

    def leave_out(self, expressions: Iterable[Expression]) -> None:
        left = set(expressions)
        self.all, self.own, self.fields = (
            [term for term in terms if left.isdisjoint(term.expression.walk())]
            for terms in (self.all, self.own, self.fields)
        )

    def make(self, expression: Expression, kind: str = "number", is_own: bool = False) -> Term:
        return Term(expression, kind, self.values(expression), is_own)

    def values(self, expression: Expression) -> np.ndarray:
        return evaluate(expression, self._few)[self._searched]

    @staticmethod
    def classes(rows: Rows, numbers: bool = False) -> Iterator[tuple[Expression, Expression, np.ndarray]]:
        """Give the values that enough records hold, in fields with few: the field, the literal and its rows."""
        for subject, kind in _fields(rows):
            found = rows.fields[str(subject)]
            if not (kind == "flag" or is_string(found.type) or (numbers and is_number(found.type))):
                continue
            known = ~np.isnan(found.values)
            values, which = np.unique(found.values[known], return_inverse=True)
            is_held = holders(which, rows.record[known], len(values)) >= MIN_RECORDS
            if 1 < is_held.sum() <= _CLASSES[kind] and is_held[which].mean() > 0.9:
                for value in values[is_held]:
                    yield subject, _literal(value, kind, rows), found.values == value

    def _summaries(self, rows: Rows) -> Iterator[tuple[Expression, str]]:
        functions = {"number": "sum mean first last min max", "time": "min max first last", "flag": "sum max last"}
        for _, items in sorted(rows.lists.items()):
            kinds = {term: kind for term, kind in _fields(items) if str(term) not in self._unsummarised}
            for expression, kind in kinds.items():
                for function in functions.get(kind, "first last").split():
                    yield call(function, expression), "number" if function == "sum" else kind
            factors = [expression for expression, kind in kinds.items() if kind in ("number", "flag")]
            deeper = (term for term, _ in self._summaries(items) if term.function == "sum")
            lengths = (call("length", field(inner)) for inner in sorted(items.lists))
            classes = (each for each in self.classes(items) if kinds.get(each[0]) == "category")
            tests = [call("==", subject, literal) for subject, literal, _ in islice(classes, _PRODUCTS)]
            amounts = (call("*", factor, test) for factor in factors if kinds[factor] == "number" for test in tests)
            terms = chain(products(factors, _PRODUCTS), lengths, tests, deeper, islice(amounts, _PRODUCTS))
            yield from ((call("sum", term), "number") for term in terms)

    def _calendar(self) -> Iterator[tuple[Expression, str]]:
        own = [term for term in self.fields if term.is_own and term.is_quantity]
        for at, term in enumerate(term for term in own if term.kind == "time"):
            times, kind = term.expression, self.rows.fields[str(term.expression)].type
            if pa.types.is_timestamp(kind):
                others = [other.values for other in own if other is not term]
                zone = local_zone(Field(term.values, kind), others) if at < _ZONED else None
                times = times if zone is None else call("in_zone", times, text(zone))
                yield call("date", times), "time"
            yield from ((call(part, times), "number") for part in calendar_parts(kind))

    def _years(self) -> Iterator[tuple[Expression, str]]:
        times = [term for term in self.fields if term.kind == "time"]
        for pair in islice(combinations(times, 2), _CONTEXT):
            for start, end in (pair, pair[::-1]):
                gaps = end.values - start.values
                if np.sum(gaps < 0) < 0.1 * np.sum(gaps > _YEAR):
                    yield call("years", start.expression, end.expression), "number"


def varies(values: np.ndarray) -> bool:
    return len(values) > 0 and bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def products(factors: list[Expression], most: int) -> Iterator[Expression]:
    return islice((call("*", *pair) for pair in combinations(factors, 2)), most)


def _literal(value: float, kind: str, rows: Rows) -> Expression:
    if kind == "category":
        return text(rows.root.texts[int(value)].as_py().decode())
    return call("true" if value else "false") if kind == "flag" else number(value)


def _kind(kind: pa.DataType) -> str:
    if is_instant(kind) or pa.types.is_time(kind):
        return "time"
    if is_number(kind) or pa.types.is_duration(kind):
        return "number"
    return "flag" if pa.types.is_boolean(kind) else "category"


def _fields(rows: Rows) -> Iterator[tuple[Expression, str]]:
    return ((field(name), _kind(rows.fields[name].type)) for name in sorted(rows.fields))


def _enclosing(rows: Rows | None) -> Iterator[tuple[Expression, str]]:
    if rows is not None:
        yield from _fields(rows)
        yield from _enclosing(rows.parent)
