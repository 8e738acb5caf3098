"""From an expression, in natural units, to a `Formula` on the numbers and classes that the device holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.formulas import PRECISION, Formula
from nestcodec.common.arrays import SECONDS_A_DAY, is_quantity, is_string, ticks_a_day
from nestcodec.common.zones import ZONE_STEP, clock_changes
from nestcodec.constraints.tree import Tree
from nestcodec.expressions import Expression, call
from nestcodec.rules.reading import seconds_a_tick
from nestcodec.schemas.grid import Grid, raw
from nestcodec.schemas.paths import Span

_SINGLE_PRECISION = 2.0**-21
_NEAR = 1e-9  # how close a number must be to a literal to equal it
_YEARS_BEYOND = 30  # the training range, for which a zone's clock changes are kept
_CLOCK_PARTS = {"hour": (3600, 24), "minute": (60, 60), "second": (1, 60)}


class CannotCompute(Exception):
    """The device has no way to work an expression out."""


@dataclass(frozen=True)
class Sum:
    """A weighted sum of formulas, with exact weights, so that changes of unit cancel before anything is rounded."""

    terms: Mapping[Formula, Fraction] = field(default_factory=dict)
    constant: Fraction = Fraction(0)

    @staticmethod
    def of(function: str, *operands: Sum, value: object = None) -> Sum:
        return Sum({Formula(function, tuple(operand.bare for operand in operands), value): Fraction(1)})

    def __add__(self, other: Sum | Fraction | int) -> Sum:
        other = other if isinstance(other, Sum) else Sum({}, Fraction(other))
        terms = {term: self.terms.get(term, 0) + other.terms.get(term, 0) for term in (*self.terms, *other.terms)}
        return Sum({term: Fraction(weight) for term, weight in terms.items()}, self.constant + other.constant)

    def __mul__(self, factor: Fraction | int) -> Sum:
        return Sum({term: weight * factor for term, weight in self.terms.items()}, self.constant * factor)

    def __sub__(self, other: Sum) -> Sum:
        return self + other * -1

    def __floordiv__(self, divisor: int) -> Sum:
        return Sum.of("floor", self * Fraction(1, divisor))

    def __mod__(self, divisor: int) -> Sum:
        return self - self // divisor * divisor

    @property
    def formula(self) -> Formula:
        return Formula("linear", tuple(self.terms), tuple(map(float, (*self.terms.values(), self.constant))))

    @property
    def bare(self) -> Formula:
        return next(iter(self.terms)) if list(self.terms.values()) == [1] and not self.constant else self.formula

    def factored(self) -> tuple[Fraction, Sum]:
        """Take the first weight out, which keeps a product within the range of 32 bits."""
        factor = abs(next(iter(self.terms.values()))) or Fraction(1)
        return factor, self * (1 / factor)


def scale_of(grid: Grid, kind: pa.DataType) -> tuple[Fraction, Fraction]:
    """Give the natural size of one step, and the natural value of the number zero."""
    tick = Fraction(SECONDS_A_DAY, ticks_a_day(kind)) if pa.types.is_temporal(kind) else Fraction(1)
    return tick * Fraction(grid.unit) / 10**grid.decimals, tick * Fraction(grid.origin) / 10**grid.decimals


@dataclass
class Compiler:
    """Compiles for one field, the `subject`, which must be a number."""

    tree: Tree
    subject: str
    precision: float = PRECISION

    def in_own_units(self, natural: Sum) -> Formula:
        leaf = self.tree.sites[self.subject].leaf
        step, zero = scale_of(leaf.line, leaf.type)
        self._note_precision(leaf.line, leaf.type)
        return ((natural + -zero) * (1 / step)).formula

    def _note_precision(self, grid: Grid, kind: pa.DataType) -> None:
        if not grid.whole and pa.types.is_floating(kind) and kind.bit_width < 64:
            self.precision = _SINGLE_PRECISION

    def natural(self, expression: Expression, depth: int = 0) -> Sum:
        """`depth` counts the lists that enclosing summaries have entered."""
        function, operands = expression.function, expression.operands
        if function == "number":
            return Sum({}, Fraction(expression.value))
        if function == "field" or (function == "previous" and operands[0].function == "field" and not depth):
            return self._field(str((operands or [expression])[0]), function == "previous", depth)
        if function in ("length", "sum", "mean", "min", "max", "first", "last"):
            return self._summary(expression, depth)
        if function in ("date", "year", "month", "day", "weekday", *_CLOCK_PARTS):
            time, *zone = operands[0].operands if operands[0].function == "in_zone" else operands
            if time.function == "field":
                seconds = self.local(str(time), self.natural(time, depth), zone=zone[0].value if zone else None)
                return _calendar_part(function, seconds)
        if function == "years":
            start, end = (self._written_date(operand, depth) for operand in operands)
            return (end - start) // 10_000
        if function in ("==", "!=", "in") and not any(operand.fields for operand in operands[1:]):
            is_among = self._is_among(operands[0], operands[1:], depth)
            return is_among * -1 + 1 if function == "!=" else is_among
        return _arithmetic(function, [self.natural(operand, depth) for operand in operands])

    def _written_date(self, time: Expression, depth: int) -> Sum:
        """Give a date as in 20230623."""
        year, month, day = (self.natural(call(part, time), depth) for part in ("year", "month", "day"))
        return year * 10_000 + month * 100 + day

    def _is_among(self, subject: Expression, literals: Sequence[Expression], depth: int) -> Sum:
        if all(literal.function != "text" for literal in literals):
            values = np.unique([float(self.natural(literal).constant) for literal in literals])
            breaks = (values[:, None] + np.array([-1, 1]) * _NEAR * np.maximum(np.abs(values), 1)[:, None]).ravel()
            return Sum.of("table", self.natural(subject, depth), value=(breaks, np.arange(len(breaks) + 1) % 2))
        name, texts = str(subject), [str(literal.value) for literal in literals]
        number, leaf = self._input(name), self.tree.sites[name].leaf
        labels = None if leaf is None or self._lists_to(name) > depth else leaf.usual_values
        if labels is None or not is_string(labels.type):
            raise CannotCompute
        marks = np.asarray(pc.is_in(labels, pa.array(texts, labels.type)), float)
        return Sum.of("table", number, value=(np.arange(len(labels)) + 0.5, np.append([0.0], marks)))

    def _lists_to(self, name: str) -> int:
        """Count the lists that hold a field but not the subject."""
        own, route = self.tree.sites[self.subject].route, self.tree.sites[name].route
        shared = next(
            (at for at, steps in enumerate(zip(own, route, strict=False)) if steps[0] != steps[1]), len(route)
        )
        return route[shared:].count(Span())

    def _input(self, name: str, earlier: bool = False) -> Sum:
        if name == self.subject and earlier:
            return Sum.of("previous")
        if name not in self.tree.sites or (path := self.tree.reference(self.subject, name, earlier)) is None:
            raise CannotCompute
        return Sum.of("input", value=path)

    def _field(self, name: str, earlier: bool, depth: int) -> Sum:
        number, leaf = self._input(name, earlier), self.tree.sites[name].leaf
        if leaf is None or self._lists_to(name) > depth:
            raise CannotCompute
        if leaf.line is not None:
            self._note_precision(leaf.line, leaf.type)
            step, zero = scale_of(leaf.line, leaf.type)
            return number * step + zero
        labels = leaf.usual_values
        if labels is None or not (is_quantity(labels.type) or pa.types.is_boolean(labels.type)):
            raise CannotCompute
        values = raw(labels.cast(pa.int8()) if pa.types.is_boolean(labels.type) else labels) * seconds_a_tick(leaf.type)
        return Sum.of("table", number, value=(np.arange(len(labels)) + 0.5, np.append([np.nan], values)))

    def _summary(self, expression: Expression, depth: int) -> Sum:
        function, (inner,) = expression.function, expression.operands
        known = [name for name in inner.fields if name in self.tree.sites]
        level = self.tree.sites[self.subject].level
        # The lists of an outer record are shared by many rows, and so cannot be summed row by row.
        if not all(level in _levels_around(self.tree, name) or not self._lists_to(name) for name in known):
            raise CannotCompute
        if function == "length":
            if inner.function != "field" or level not in _levels_around(self.tree, str(inner)):
                raise CannotCompute
            return Sum.of("length", self._input(str(inner)))
        if inner.function == "length":
            deepest = self._lists_to(str(inner.operands[0]))
        else:
            deepest = max(map(self._lists_to, known), default=0)
        if deepest <= depth:
            raise CannotCompute
        is_nested = any(part.function in ("sum", "length") for part in inner.walk())
        if deepest > depth + 1 and not is_nested and function in ("sum", "min", "max"):
            inner = expression
        factor, items = self.natural(inner, depth + 1).factored()
        return Sum.of(function, items) * factor

    def local(self, name: str, instant: Sum, backwards: bool = False, zone: str | None = None) -> Sum:
        """Turn seconds since 1970 into those on the clock of `zone`, or else of this field's, or `backwards`."""
        if (zone := zone or getattr(self.tree.sites[name].leaf.type, "tz", None)) is None:
            return instant
        seen = np.nanquantile(self.tree.rows_of(name).look_up(name).values, [0.01, 0.99]) // (365 * SECONDS_A_DAY)
        changes, offsets = clock_changes(zone, 365 * int(seen[0] - _YEARS_BEYOND), 365 * int(seen[1] + _YEARS_BEYOND))
        # The clock shows some times twice, and skips others. Either way, a day starts when it first can.
        breaks = changes + backwards * np.maximum(offsets[1:], offsets[:-1])
        table = breaks / ZONE_STEP - 0.5, offsets
        return instant + Sum.of("table", instant // ZONE_STEP, value=table) * (-1 if backwards else 1)


def _levels_around(tree: Tree, name: str) -> list[str]:
    level = tree.sites[name].level if name in tree.sites else ""
    return [level, *_levels_around(tree, level)] if level else [""]


def _calendar_part(part: str, seconds: Sum) -> Sum:
    if part in _CLOCK_PARTS:
        size, count = _CLOCK_PARTS[part]
        return seconds // size % count
    days = seconds // SECONDS_A_DAY
    if part == "weekday":
        return (days + 3) % 7  # 1970 began on a Thursday
    return days * SECONDS_A_DAY if part == "date" else Sum.of(part, days)


def _product(first: Sum, second: Sum) -> Sum:
    if not first.terms or not second.terms:
        return first * second.constant if first.terms else second * first.constant
    (one, first), (other, second) = first.factored(), second.factored()
    return Sum.of("*", first, second) * (one * other)


def _arithmetic(function: str, operands: list[Sum]) -> Sum:
    match function, operands:
        case "+", [first, second]:
            return first + second
        case "-", [first, second]:
            return first - second
        case "negate", [first]:
            return first * -1
        case "*", [first, second]:
            return _product(first, second)
        case "/", [first, second] if second.terms:
            factor, divisor = second.factored()
            return Sum.of("/", first, divisor) * (1 / factor)
        case "/", [first, second] if second.constant:
            return first * (1 / second.constant)
        case "%", [first, second] if second.terms or second.constant:
            return first - _product(Sum.of("floor", _arithmetic("/", [first, second])), second)
        case "if", [first, condition, second]:
            return _product(condition, first - second) + second
        case "not", [condition]:
            return condition * -1 + 1
        case "**", [first, second] if not second.terms and second.constant in (2, 3, 4):
            return reduce(_product, [first] * int(second.constant))
        case "abs", [first]:
            return Sum.of("abs", first)
        case "round" | "floor" | "ceil", [first, *digits]:
            unit = Fraction(10) ** -int(digits[0].constant if digits else 0)
            return Sum.of(function, first * (1 / unit)) * unit
    raise CannotCompute
