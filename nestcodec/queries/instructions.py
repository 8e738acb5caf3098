"""Reads the user's `do` and `given` into instructions, in each field's own type."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Action
from nestcodec.common.arrays import is_list, is_quantity, ticks_a_day
from nestcodec.common.names import dotted
from nestcodec.errors import NestcodecError
from nestcodec.files import as_table
from nestcodec.queries.values import PerRecord, Range, Shift
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.objects import is_text_map
from nestcodec.schemas.paths import Span, Steps, Target, find, names
from nestcodec.schemas.types import simplify

_MOST_OPTIONS = 256


def read_do(do: Mapping[Any, Any] | None, root: pa.DataType, records: int, role: str = "`do`") -> list[Instruction]:
    instructions = []
    for path, value in _entries(do, role):
        target = _aim(find(path, root, role), value)
        if isinstance(value, Range | set | frozenset):
            raise target.error(f"{role} takes one value, a Shift or a PerRecord. Sets and ranges are for `given`.")
        if isinstance(value, Shift):
            options, each = _options(value.delta, target, records, _shift_type(target), _as_shift)
            instructions.append(Instruction(target.steps, Action.SHIFT, options, per_record=each))
        else:
            options, each = _options(value, target, records, target.type, as_values)
            instructions.append(Instruction(target.steps, Action.SET, options, per_record=each))
    # The more particular entry wins: `visits[2].treated` over `visits.treated`.
    return sorted(instructions, key=lambda instruction: (len(instruction.steps), -instruction.steps.count(Span())))


def read_given(given: Any, root: pa.DataType, records: int, do: Sequence[Instruction]) -> list[Instruction]:
    """`given` is a mapping, or a table with a row for each record."""
    if given is not None and not isinstance(given, Mapping):
        table = as_table(given)
        given = {name: PerRecord(column) for name, column in zip(table.column_names, table.columns, strict=True)}
    instructions = []
    for path, value in _entries(given, "`given`"):
        target = _aim(find(path, root, "`given`"), value)
        if Span() in target.steps:
            place = target.steps.index(Span())
            example = ".".join(
                filter(None, [f"{dotted(names(target.steps[:place]))}[0]", dotted(names(target.steps[place:]))])
            )
            raise target.error(f"inside a list, `given` needs a position, as in {example!r}.")
        if any(overlap(target.steps, other.steps) for other in do):
            raise target.error("it is in both `do` and `given`. Keep one.")
        instructions.append(_condition(target, value, records))
    return sorted(instructions, key=lambda instruction: len(instruction.steps))


def _condition(target: Target, value: Any, records: int) -> Instruction:
    if isinstance(value, Shift):
        raise target.error("a Shift is an intervention. Put it in `do`.")
    if isinstance(value, range) and value.step == 1 and is_quantity(target.type):
        value = Range(value.start, value.stop - 1)
    if isinstance(value, Range):
        if not is_quantity(target.type):
            raise target.error(f"a Range needs a number, date or time, not {target.type}. Give a set of values.")
        ends = [value.low, value.high]
        huge = any(isinstance(end, int) and abs(end) > 2**53 for end in ends)
        exact = pa.types.is_temporal(target.type) or (huge and pa.types.is_integer(target.type))
        return Instruction(
            target.steps, Action.BETWEEN, as_values(ends, target, target.type if exact else pa.float64()), 2
        )
    if isinstance(value, set | frozenset | range) or (isinstance(value, list) and not is_list(target.type)):
        if pa.types.is_nested(target.type) or not 0 < len(value) <= _MOST_OPTIONS:
            raise target.error(f"a set holds 1 to {_MOST_OPTIONS} single values. Use a Range, or a PerRecord.")
        options = as_values(list(value), target, target.type).unique()
        return Instruction(target.steps, Action.GIVEN, options.sort(), len(options))
    options, each = _options(value, target, records, target.type, as_values)
    return Instruction(target.steps, Action.GIVEN, options, per_record=each)


def overlap(first: Steps, second: Steps) -> bool:
    return all(a == b or Span() in (a, b) for a, b in zip(first, second, strict=False))


def _entries(mapping: Any, role: str) -> list[tuple[Any, Any]]:
    if mapping is not None and not isinstance(mapping, Mapping):
        raise NestcodecError(f"{role} maps fields to values, as in {{'treated': True}}, but got {mapping!r}.")
    return list((mapping or {}).items())


def _aim(target: Target, value: Any) -> Target:
    """A single value for a list means every item, but a dict for a map is the whole map."""
    if isinstance(value, PerRecord):
        first = next(iter(value.values), None)
        value = first.as_py() if isinstance(first, pa.Scalar) and pa.types.is_nested(first.type) else first
    if isinstance(value, Mapping) and is_text_map(target.type):
        return target
    return target if value is None or isinstance(value, list | tuple | np.ndarray | pa.ListScalar) else target.items()


def _options(value: Any, target: Target, records: int, kind: pa.DataType, convert: Any) -> tuple[pa.Array, bool]:
    if not isinstance(value, PerRecord):
        return convert([value], target, kind), False
    options = convert(value.values, target, kind)
    if len(options) != records:
        raise target.error(f"PerRecord has {len(options):,} values for {records:,} records. Give one for each.")
    return options, True


def as_values(values: Any, target: Target, kind: pa.DataType) -> pa.Array:
    """Convert values just as a column of records is converted."""
    if isinstance(values, list) and values and all(isinstance(value, pa.Scalar) for value in values):
        return pa.concat_arrays([simplify(pa.repeat(value, 1), kind, target.path) for value in values])
    if isinstance(values, list):
        values = [value.as_py() if isinstance(value, pa.Scalar) else value for value in values]
    chunks = as_table({dotted(target.path): values}).column(0).chunks
    return pa.concat_arrays([pa.nulls(0, kind), *(simplify(chunk, kind, target.path) for chunk in chunks)])


def _shift_type(target: Target) -> pa.DataType:
    kind = target.type
    if not is_quantity(kind):
        raise target.error(f"a Shift needs a number, date or time, not {kind}. Give a value.")
    if pa.types.is_temporal(kind):
        return pa.duration(getattr(kind, "unit", "ms"))
    return pa.int64() if pa.types.is_integer(kind) else pa.float64()


def _as_shift(values: Any, target: Target, kind: pa.DataType) -> pa.Array:
    if (
        pa.types.is_duration(kind)
        and isinstance(values, list)
        and not isinstance(values[0], timedelta | np.timedelta64)
    ):
        raise target.error(f"a date or time is shifted by a datetime.timedelta, not by {values[0]!r}.")
    amounts = as_values(values, target, kind)
    if amounts.null_count or (pa.types.is_floating(kind) and not np.isfinite(amounts.to_numpy()).all()):
        raise target.error("a Shift must be a finite amount, not a null, NaN or infinity.")
    if not pa.types.is_date(target.type):
        return amounts
    days, rest = np.divmod(amounts.cast(pa.int64()).to_numpy(), ticks_a_day(kind))
    if rest.any():
        raise target.error("a date is shifted by whole days.")
    return pa.array(days) if pa.types.is_date32(target.type) else amounts
