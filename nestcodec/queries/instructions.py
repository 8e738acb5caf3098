"""Reads the user's `do` and `given` into instructions, in each field's own type."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import combinations, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs.plan import Action
from nestcodec.common.arrays import is_list, is_number, is_quantity, is_string, ticks_a_day
from nestcodec.common.names import dotted, field_error
from nestcodec.errors import NestcodecError
from nestcodec.files import as_table
from nestcodec.queries.values import PerRecord, Policy, Range, Shift
from nestcodec.schemas.bindings.instructions import Instruction
from nestcodec.schemas.forms import best_form
from nestcodec.schemas.objects import is_text_map
from nestcodec.schemas.paths import Span, Steps, Target, every_item, find, names
from nestcodec.schemas.types import simplify

_MOST_OPTIONS = 256


def read_do(do: Mapping[Any, Any] | None, root: pa.DataType, records: int, role: str = "`do`") -> list[Instruction]:
    instructions = []
    for path, value in _entries(do, role):
        target = _aim(find(path, root, role), value)
        if isinstance(value, Range | set | frozenset):
            raise target.error(
                f"{role} takes one value, a Shift, a Policy or a PerRecord. Sets and ranges are for `given`."
            )
        if isinstance(value, Policy):
            instructions.append(Instruction(target.steps, Action.SET, pa.nulls(0, target.type), policy=value))
        elif isinstance(value, Shift):
            options, each = _options(value.delta, target, records, _shift_type(target, value.delta), _as_shift)
            instructions.append(Instruction(target.steps, Action.SHIFT, options, per_record=each))
        else:
            options, each = _options(value, target, records, target.type, as_values)
            instructions.append(Instruction(target.steps, Action.SET, options, per_record=each))
    for first, second in combinations((one.steps for one in instructions if _has_slice(one.steps)), 2):
        _refuse_crossing(first, second, role)
    return sorted(instructions, key=lambda instruction: _precedence(instruction.steps))


def _spans(steps: Steps) -> list[Span]:
    return [step for step in steps if isinstance(step, Span)]


def _has_slice(steps: Steps) -> bool:
    return any(span != Span() and span.end > span.start + 1 for span in _spans(steps))


def _precedence(steps: Steps) -> tuple[int, ...]:
    """The more particular entry wins: `visits[2].treated` over `visits[1:].treated`, and that over `visits.treated`."""
    spans = _spans(steps)
    endless, width = sum(span.stop is None for span in spans), sum((span.stop or 0) - span.start for span in spans)
    return len(steps), -spans.count(Span()), -endless, -width


def _refuse_crossing(first: Steps, second: Steps, role: str) -> None:
    are_nested = all(a.covers(b) or b.covers(a) for a, b in zip(_spans(first), _spans(second), strict=False))
    if every_item(first) == every_item(second) and overlap(first, second) and not are_nested:
        raise field_error(
            names(first), f"two of its slices in {role} overlap, and neither is inside the other. Shorten one."
        )


def read_given(given: Any, root: pa.DataType, records: int, do: Sequence[Instruction]) -> list[Instruction]:
    """`given` is a mapping, or a table with a row for each record."""
    if given is not None and not isinstance(given, Mapping):
        table = as_table(given)
        given = {name: PerRecord(column) for name, column in zip(table.column_names, table.columns, strict=True)}
    instructions = []
    for path, value in _entries(given, "`given`"):
        target = _aim(find(path, root, "`given`"), value)
        if several := [span for span in _spans(target.steps) if span.end > span.start + 1]:
            place = target.steps.index(several[0])
            example = ".".join(
                filter(None, [f"{dotted(names(target.steps[:place]))}[0]", dotted(names(target.steps[place:]))])
            )
            raise target.error(f"inside a list, `given` needs a position, as in {example!r}.")
        if any(overlap(target.steps, other.steps) for other in do):
            raise target.error("it is in both `do` and `given`. Keep one.")
        instructions.append(_condition(target, value, records))
    return sorted(instructions, key=lambda instruction: len(instruction.steps))


def _condition(target: Target, value: Any, records: int) -> Instruction:
    if isinstance(value, Shift | Policy):
        raise target.error(f"a {type(value).__name__} is an intervention. Put it in `do`.")
    if isinstance(value, range) and value.step == 1 and is_quantity(target.type):
        value = Range(value.start, value.stop - 1)
    if isinstance(value, Range):
        ends = [value.low, value.high]
        is_spelled = is_string(target.type) and all(isinstance(end, str | None) for end in ends)  # as dates may be
        if not (is_quantity(target.type) or is_spelled):
            raise target.error(f"a Range needs a number, date or time, not {target.type}. Give a set of values.")
        huge = any(isinstance(end, int) and abs(end) > 2**53 for end in ends)
        exact = is_spelled or pa.types.is_temporal(target.type) or (huge and pa.types.is_integer(target.type))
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


def meets(values: pa.Array, condition: Instruction) -> pa.Array:
    """Mark the values that are among a condition's options, or inside its range."""
    if condition.action == Action.GIVEN:
        return pc.is_in(values, condition.options)
    ends, values = condition.options, values.cast(condition.options.type, safe=False)
    if is_string(ends.type) and len(values):
        if (form := best_form(pa.concat_arrays([ends, values]).drop_null().unique())) is None:
            raise field_error(names(condition.steps), "a Range needs a number, date or time. Give a set of values.")
        ends, values = form.parse(ends), form.parse(values)
    low, high = ends
    above = pc.greater_equal(values, low) if low.is_valid else values.is_valid()
    return pc.and_(above, pc.less_equal(values, high)) if high.is_valid else above


def overlap(first: Steps, second: Steps) -> bool:
    pairs = zip(first, second, strict=False)
    return all(a.meets(b) if isinstance(a, Span) and isinstance(b, Span) else a == b for a, b in pairs)


def _entries(mapping: Any, role: str) -> list[tuple[Any, Any]]:
    if mapping is not None and not isinstance(mapping, Mapping):
        raise NestcodecError(f"{role} maps fields to values, as in {{'treated': True}}, but got {mapping!r}.")
    return list((mapping or {}).items())


def _aim(target: Target, value: Any) -> Target:
    """A single value for a list means every item, but a dict for a map is the whole map."""
    _refuse_misplaced(target, value)
    if isinstance(value, PerRecord):
        first = next(iter(value.values), None)
        value = first.as_py() if isinstance(first, pa.Scalar) and pa.types.is_nested(first.type) else first
    if isinstance(value, Mapping) and is_text_map(target.type):
        return target
    return target if value is None or isinstance(value, list | tuple | np.ndarray | pa.ListScalar) else target.items()


def _refuse_misplaced(target: Target, value: Any, holder: str | None = None) -> None:
    """Refuse what is no value inside something that holds values. A long list is judged by its first ones."""
    if callable(value):
        raise target.error("a function is no value. For a rule, write it as an expression: Policy('age > 50').")
    if isinstance(value, Policy) and holder:
        raise target.error(
            f"a Policy cannot be inside a {holder}. Give it as the whole value of one field's path, as in "
            "{'visits.dose': Policy(...)}; its rule can do sums and choose by `if`."
        )
    if isinstance(value, PerRecord) and not isinstance(value.values, Iterable | Policy):
        raise target.error(f"a PerRecord takes a list or column with a value for each record, not {value.values!r}.")
    inside = vars(value) if isinstance(value, Shift | PerRecord) else value
    if isinstance(inside, Mapping | list | tuple):
        for one in islice(inside.values() if isinstance(inside, Mapping) else inside, _MOST_OPTIONS):
            _refuse_misplaced(target, one, type(value).__name__ if holder in (None, "dict", "list") else holder)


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


def _shift_type(target: Target, delta: Any) -> pa.DataType:
    kind = target.type
    first = next(iter(delta.values), None) if isinstance(delta, PerRecord) else delta
    if isinstance(first, timedelta | np.timedelta64 | pa.DurationScalar) and (is_string(kind) or is_number(kind)):
        return pa.duration("us")  # it may hold dates, which only its binding knows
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
