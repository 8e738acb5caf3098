"""Arithmetic on the exact values of other fields, in 64-bit floats. Axes: B rows, N items, R references."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.context import Context, Exact
from nestcodec.codecs.values import Layout, Number, Ragged, is_ragged, layout, masked, take
from nestcodec.common.names import Path
from nestcodec.nn.types import Array, Tree

PRECISION = 2.0**-45  # what a pair of 32-bit floats keeps through a few operations
_MOST_NUDGE = 0.01  # towards a whole number that a value would be but for rounding errors


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of its operands. It is unknown wherever one of them is.

    | function | value | Gives |
    |---|---|---|
    | input | a path, as in `references` | That field's number or class |
    | previous | | The field's own number in the previous item |
    | linear | a weight for each operand, then a constant | Their weighted sum |
    | table | increasing breaks, and one more value | The value between two breaks, of which NaN is unknown |
    | *, /, abs, round, floor, ceil | | Halves round away from zero |
    | length, sum, mean, min, max, first, last | | A summary of the list through which the operand's inputs pass |
    | year, month, day | | That part of a number of days since 1970 |
    """

    function: str
    operands: tuple[Formula, ...] = ()
    value: Any = None

    def walk(self) -> Iterator[Formula]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @property
    def inputs(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.function == "input"))

    @property
    def reads_lists(self) -> bool:
        return any(node.function in (*_SUMMARIES, "length") for node in self.walk())

    @cached_property
    def shape(self) -> Hashable:
        """Formulas of one shape differ only in their tables."""
        size = _padded_size(len(self.value[0])) if self.function == "table" else 0
        return self.function, size, tuple(operand.shape for operand in self.operands)

    def tables(self, references: Sequence[Path]) -> list[np.ndarray]:
        """Give the fixed parameters of each node that has any, in the order of `walk`."""
        return [_table(node, references) for node in self.walk() if node.value is not None]

    def evaluate(self, tables: list[Array], references: Sequence[Path], context: Context, error: Array) -> Computed:
        """Call this inside `in_64_bits`. `error` is the relative error of the inputs."""
        named = dict(zip(references, context.references, strict=False)) if self.reads_lists else None
        return _Evaluation(iter(tables), context, named, error).of(self)


def in_64_bits(function: Callable[..., Tree], *inputs: Tree) -> Tree:
    """Run a function whose inputs and results have 32 bits, and which takes no gradient.

    Pairs of 32-bit floats would need so many operations that compiling them would be most of a fit.
    """
    inputs = jax.tree.map(jnp.asarray, jax.lax.stop_gradient(inputs))
    with jax.enable_x64(True):
        return jax.jit(function)(*inputs)


class Computed(NamedTuple):
    value: Array  # NaN where it is unknown
    error: Array  # how far from it the data's own arithmetic may have come

    def rounded(self, towards: Array | int) -> Computed:
        """Round up, down or to the nearest, by the sign of `towards`. On a border the data may have gone either way."""
        nudge = jnp.minimum(self.error, _MOST_NUDGE)
        sign = jnp.where(towards == 0, jnp.where(self.value < 0, -1, 1), -jnp.sign(towards))
        raised = sign * self.value + nudge + jnp.where(towards == 0, 0.5, 0.0)
        whole = jnp.floor(raised)
        return Computed(sign * whole, jnp.floor(self.error) + (raised - whole < 2 * nudge))

    @property
    def exact(self) -> Exact:
        """The value as a pair. A cast to 32 bits and back could be compiled away."""
        known = jnp.abs(self.value) < 1e38
        value = jnp.where(known, self.value, 0.0)
        coarse = jax.lax.reduce_precision(value, 11, 23)
        return Exact(coarse.astype(jnp.float32), (value - coarse).astype(jnp.float32), known)


def _padded_size(count: int) -> int:
    return 1 << max(count - 1, 15).bit_length()


def _table(node: Formula, references: Sequence[Path]) -> np.ndarray:
    """A formula that only fills a place in a stack may have inputs that the field does not."""
    if node.function == "input":
        return np.array(references.index(node.value) if node.value in references else 0, np.int32)
    numbers = node.value
    if node.function == "table":
        breaks, values = (np.asarray(part, np.float64) for part in node.value)
        more = _padded_size(len(breaks)) - len(breaks)
        numbers = [np.pad(breaks, (0, more + 1), constant_values=1e38), np.pad(values, (0, more))]
    return np.stack(Number.split(np.array(numbers, np.float64)))


def _joined(pair: Sequence[Array] | Array) -> Array:
    return pair[0].astype(jnp.float64) + pair[1].astype(jnp.float64)


@dataclass(frozen=True)
class _Evaluation:
    """Inputs are `named` if some are lists. Otherwise they go by their number, in which a stack's members differ."""

    tables: Iterator[Array]
    context: Context
    named: Mapping[Path, Tree] | None
    precision: Array

    def of(self, node: Formula) -> Computed:
        table: Any = None if node.value is None else next(self.tables)
        if node.function in ("input", "previous"):
            exact = self._input(node, table)
            value = jnp.where(exact.known, _joined(exact.number), jnp.nan)
            return Computed(value, jnp.abs(value) * self.precision)
        if node.function in (*_SUMMARIES, "length"):
            return self._summary(node)
        operands = [self.of(operand) for operand in node.operands]
        if node.function == "linear":
            return _linear(_joined(table), operands, len(self.context.vector))
        if node.function == "table":
            return _looked_up(*_joined(table), *operands)
        return _FUNCTIONS[node.function](*operands)

    def _input(self, node: Formula, slot: Array) -> Exact:
        unknown = Exact.unknown((len(self.context.vector),))
        if node.function == "previous":
            return self.context.previous or unknown
        if self.named is not None:
            return self.named[node.value]
        return jax.tree.map(lambda *arrays: jnp.stack(arrays)[slot], *self.context.references or [unknown])

    def _summary(self, node: Formula) -> Computed:
        assert self.named is not None
        named = {path: self.named[path] for path in node.inputs}
        lists = next(filter(is_ragged, named.values()))
        if node.function == "length":
            next(self.tables)
            return Computed(lists.lengths.astype(jnp.float64), jnp.zeros(len(lists.lengths)))
        with jax.enable_x64(False):
            places = layout(lists)
        inside = {path: one.items if is_ragged(one) else take(one, places.owner) for path, one in named.items()}
        rows = Context(jnp.zeros((len(places.owner), 0)))
        items = _Evaluation(self.tables, rows, inside, self.precision).of(node.operands[0])
        places = places._replace(valid=places.valid & jnp.isfinite(items.value))
        return _SUMMARIES[node.function](items, lists, places)


def _linear(weights: Array, operands: Sequence[Computed], rows: int) -> Computed:
    value, error = jnp.full(rows, weights[-1]), jnp.full(rows, jnp.abs(weights[-1]) * PRECISION)
    for at, operand in enumerate(operands):
        term = weights[at] * operand.value
        value, error = value + term, error + jnp.abs(weights[at]) * operand.error + jnp.abs(term) * PRECISION
    return Computed(value, error)


def _looked_up(breaks: Array, values: Array, key: Computed) -> Computed:
    found = values[jnp.searchsorted(breaks[:-1], key.value, method="compare_all" if len(breaks) < 64 else "scan")]
    return Computed(jnp.where(jnp.isnan(key.value), jnp.nan, found), jnp.abs(found) * PRECISION)


def _product(a: Computed, b: Computed) -> Computed:
    return Computed(a.value * b.value, a.error * jnp.abs(b.value) + b.error * jnp.abs(a.value))


def _ratio(a: Computed, b: Computed) -> Computed:
    ratio = jnp.where(b.value == 0, jnp.nan, a.value / b.value)
    return Computed(ratio, (a.error + b.error * jnp.abs(ratio)) / jnp.abs(b.value))


def civil(days: Array) -> tuple[Array, Array, Array]:
    """Give the year, month and day of whole days since 1970. Years are counted from March, so leap days come last."""
    centuries, rest = jnp.divmod(4 * (days + 719_468) + 3, 146_097)
    years, rest = jnp.divmod(rest | 3, 1461)
    months, rest = jnp.divmod(5 * (rest // 4) + 2, 153)
    return 100 * centuries + years + (months >= 10), (months + 2) % 12 + 1, rest // 5 + 1


def _date_part(part: int, days: Computed) -> Computed:
    return Computed(civil(days.value.astype(jnp.int32))[part] + 0 * days.value, 0 * days.value)


def _sum(items: Computed, lists: Ragged, places: Layout) -> Computed:
    return Computed(*jax.ops.segment_sum(jnp.stack(masked(places.valid, items), 1), places.owner, len(lists.starts)).T)


def _mean(items: Computed, lists: Ragged, places: Layout) -> Computed:
    ones = jnp.ones_like(items.value)
    return _ratio(_sum(items, lists, places), _sum(Computed(ones, 0 * ones), lists, places))


def _extreme(sign: int, items: Computed, lists: Ragged, places: Layout) -> Computed:
    signed = jnp.where(places.valid, sign * items.value, -jnp.inf)
    value = sign * jax.ops.segment_max(signed, places.owner, len(lists.lengths))
    return Computed(jnp.where(jnp.isfinite(value), value, jnp.nan), jnp.abs(value) * PRECISION)


def _end(is_last: bool, items: Computed, lists: Ragged, places: Layout) -> Computed:
    value, error = take(items, lists.starts + is_last * (lists.lengths - 1))
    return Computed(jnp.where(lists.lengths > 0, value, jnp.nan), error)


_FUNCTIONS: dict[str, Callable[..., Computed]] = {
    "*": _product,
    "/": _ratio,
    "abs": lambda x: x._replace(value=jnp.abs(x.value)),
    **{name: partial(Computed.rounded, towards=way) for name, way in (("floor", -1), ("round", 0), ("ceil", 1))},
    **{name: partial(_date_part, part) for part, name in enumerate(("year", "month", "day"))},
}
_SUMMARIES: dict[str, Callable[[Computed, Ragged, Layout], Computed]] = {
    "sum": _sum,
    "mean": _mean,
    "min": partial(_extreme, -1),
    "max": partial(_extreme, 1),
    "first": partial(_end, False),
    "last": partial(_end, True),
}
