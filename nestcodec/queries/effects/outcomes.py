"""The outcome of an effect, and its value in each record."""

from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec import expressions
from nestcodec.common.arrays import is_number, is_quantity, is_text, list_parts, make_lists, offsets_of, valid_rows
from nestcodec.common.names import Path, dotted, field_error
from nestcodec.errors import NestcodecError
from nestcodec.expressions import FUNCTIONS, CategoryCheck, Expression, Reach, call, field
from nestcodec.expressions.evaluator import resolved, shown
from nestcodec.expressions.lists import take
from nestcodec.queries.instructions import as_values
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.grid import raw
from nestcodec.schemas.paths import Route, Span, Steps, Target, locate, names

_ROLE = "The outcome"


class Outcome(NamedTuple):
    """What to average: an expression, or whether it `equals` a value, and then perhaps each record's sum or mean."""

    expression: Expression
    fields: list[Path]  # those that it reads
    summary: str | None  # "sum" or "mean"
    equals: pa.Array | None

    @staticmethod
    def read(outcome: Any, root: pa.DataType, check: CategoryCheck) -> Outcome:
        """Read an expression, or {an expression: a value}. `check` refuses a category that its field lacks."""
        if isinstance(outcome, Mapping) and len(outcome) != 1:
            raise NestcodecError("An outcome that is a mapping has one entry, as in {'status': 'cured'}.")
        text = next(iter(outcome)) if isinstance(outcome, Mapping) else outcome
        expression = expressions.read(text, root, _ROLE)
        if not (fields := expressions.fields_read(expression, root, _ROLE)):
            locate(text, root, _ROLE)  # refuses it, and suggests a field
        _refuse_whole_table(expression, _ROLE)
        # A field's own sum or mean is taken in `measure`: after `equals`, and for times in the field's unit.
        summary = None
        if expression.function in ("sum", "mean") and expression.operands[0].function == "field":
            summary, (expression,) = expression.function, expression.operands
        values = expressions.type_check(expression, root, _ROLE, check)
        kind, path = values.array.type, values.source or fields[0]
        if summary and not values.level:
            raise field_error(path, f"{summary}() needs a list. Give the field's path alone.")
        if isinstance(outcome, Mapping) and not pa.types.is_nested(kind):
            value = as_values([outcome[text]], Target(path, kind), kind)
            if values.source:
                check(values.source, value.drop_null())
            return Outcome(expression, fields, summary, value)
        if is_quantity(kind) or pa.types.is_boolean(kind):
            return Outcome(expression, fields, summary, None)
        if expression.function != "field":
            raise NestcodecError(f"{_ROLE} {text!r} must be a number, but is {kind}. Compare it with a value by ==.")
        raise field_error(
            path,
            f"an outcome must be a number, but this is {kind}. For a category's probability write "
            f"{{{dotted(path)!r}: value}}, and for a list 'length({dotted(path)})'.",
        )

    def routes(self, root: pa.DataType) -> list[Route]:
        return routes_read(self.expression, root)

    def ended(self, records: pa.Array) -> np.ndarray:
        """Mark the records whose list stops short of the slice of an `any` or `all` that more items could change."""
        for part in self.expression.walk():
            for route in routes_read(part, records.type) if part.function in ("any", "all") else ():
                at = next((at for at, step in enumerate(route) if isinstance(step, Span)), len(route))
                if (items := items_read(route[at:])) and not expressions.type_check(part, records.type).level:
                    is_short = holds(call("<", call("length", field(*route[:at])), expressions.number(items)), records)
                    return is_short & (holds(part, records) == (part.function == "all"))
        return np.zeros(len(records), bool)

    def error(self, message: str) -> NestcodecError:
        if self.expression.function == "field":
            return field_error(self.fields[0], message)
        return NestcodecError(f"{_ROLE} {str(self.expression)!r}: {message}")

    def measure(self, records: pa.Array) -> np.ndarray:
        """Give [3, records]: each record's total, the number of values in it, and the number there could have been."""
        result, count = expressions.evaluate(self.expression, records, _ROLE), len(records)
        values, owner = result.array, result.rows_at(0)
        if self.equals is not None and self.equals.null_count:
            values = pc.if_else(self._has_item(records, result.level), values.is_null(), None)
        elif self.equals is not None:
            values = pc.equal(values, self.equals[0])
        numbers = raw(values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values).astype(np.float64)
        defined = valid_rows(values) & np.isfinite(numbers)
        total, found = (np.bincount(owner[defined], part, count) for part in (numbers[defined], None))
        if self.summary == "sum":
            return np.stack([total, np.ones(count), np.ones(count)])
        if self.summary == "mean":
            return np.stack([total / np.maximum(found, 1), found > 0, np.ones(count)])
        return np.stack([total, found, np.bincount(owner, minlength=count)])

    def _has_item(self, records: pa.Array, level: Route) -> pa.Array | bool:
        """Mark the rows whose list reaches the position that the path names. A missing item is not a null."""
        route = self.expression.value if self.expression.function == "field" else ()
        last = max((at for at, step in enumerate(route) if not isinstance(step, str)), default=None)
        if last is None or not isinstance(position := route[last], int):
            return True
        lengths = expressions.evaluate(call("length", field(*route[:last])), records)
        return lengths.level != level or pc.greater(lengths.array, position if position >= 0 else -position - 1)


def _refuse_whole_table(expression: Expression, role: str) -> None:
    for part in expression.walk():
        if part.operands and FUNCTIONS[part.function].reach == Reach.TABLE:
            raise NestcodecError(f"{role} has {part.function}(), which is about a whole table. Leave it out.")


def read_condition(source: Any, root: pa.DataType, role: str, check: CategoryCheck | None = None) -> Expression:
    """Read an expression that is true or false, or {a field: its value}. A field of 0 and 1 is true where it is 1."""
    expression, _ = _with_flags(source, root, role)
    if not expressions.fields_read(expression, root, role):
        raise NestcodecError(f"{role} is {source!r}, which reads no field. Give a condition on the records.")
    _refuse_whole_table(expression, role)
    kind = expressions.type_check(expression, root, role, check).array.type
    if not pa.types.is_boolean(kind):
        raise NestcodecError(
            f"{role} is {source!r}, which is {'text' if is_text(kind) else kind}, not true or false. Compare it with "
            "a value by ==."
        )
    return expression


def _with_flags(source: Any, root: pa.DataType, role: str) -> tuple[Expression, list[Expression]]:
    """Give an expression in which each field of numbers that stands for true or false is compared, and those fields."""
    flags = []

    def compared(part: Expression) -> Expression:
        if part.function in ("not", "and", "or"):
            return call(part.function, *map(compared, part.operands))
        if part.function != "field" or not is_number(expressions.type_check(part, root, role).array.type):
            return part
        flags.append(part)
        return call("!=", part, expressions.number(0))

    if not isinstance(source, Mapping):
        return compared(expressions.read(source, root, role)), flags
    if len(source) != 1:
        raise NestcodecError(f"{role} is an expression, or a mapping with one entry, as in {{'status': 'died'}}.")
    ((path, value),) = source.items()
    return equality(expressions.read(path, root, role), value), flags


def equality(subject: Expression, value: Any) -> Expression:
    """Give the condition that an expression has a Python value."""
    if value is None:
        return call("is_null", subject)
    if isinstance(value, bool | np.bool_):
        return call("==", subject, call("true" if value else "false"))
    return call("==", subject, (expressions.number if isinstance(value, Number) else expressions.text)(str(value)))


def refuse_codes(source: Any, root: Binding, role: str) -> None:
    """Refuse a condition that takes a field for true or false when it holds other numbers than 0 and 1."""
    for flag in _with_flags(source, root.type, role)[1]:
        route = routes_read(flag, root.type)[0]
        binding, values = few_values(root, route)
        is_many = values is None and binding is not None and is_number(binding.type)
        if is_many or (values is not None and not set(values.to_pylist()) <= {0, 1}):
            raise NestcodecError(
                f"{role} takes {shown(route)!r} for true or false, but it holds other numbers than 0 and 1. Compare it "
                f"with a value, as in '{shown(route)} == 2'."
            )


def few_values(root: Binding, route: Route) -> tuple[Any, pa.Array | None]:
    """Give the binding of a single value, and all the values that it takes if they are few."""
    binding = next((one for one in root.walk() if one.path == names(route) and one.leaf is not None), None)
    if binding is None:
        return None, None
    usual = binding.leaf.usual_values if is_number(binding.leaf.type) else None
    return binding, binding.released_labels().get(binding.path, usual)


def holds(condition: Expression, records: pa.Array) -> np.ndarray:
    """Mark the records or items in which a condition is true, rather than false or null."""
    return expressions.evaluate(condition, records).array.fill_null(False).to_numpy(zero_copy_only=False)


def values_at(steps: Steps, values: pa.Array) -> pa.Array:
    """Follow a path whose spans each hold one position. Unlike an expression, it leaves a list at its end whole."""
    for step in steps:
        if isinstance(step, str):
            values = pc.struct_field(values, [values.type.get_field_index(step)])
        else:
            lengths, items = list_parts(values)
            values = take(items, np.where(step.start < lengths, offsets_of(lengths)[:-1] + step.start, -1))
    return values


def routes_read(expression: Expression, root: pa.DataType) -> list[Route]:
    """Give the full route of each field that an expression reads."""
    return [part.value for part in resolved(expression, root, _ROLE, ()).walk() if part.function == "field"]


def items_read(inside: Route) -> int:
    """Give how many of a list's first items a route from it reads, or 0 if that depends on where the list ends."""
    step = inside[0] if inside else Span()
    start, stop = step if isinstance(step, Span) else (int(step), int(step) + 1)
    return 0 if stop is None or start < 0 else max(stop, 0)


def records_holding(steps: Steps, values: pa.Array) -> pa.Array:
    """Give a record for each value, with nothing but that value at this path."""
    for step in reversed(steps):
        is_name = isinstance(step, str)
        values = (
            pa.StructArray.from_arrays([values], [step]) if is_name else make_lists(np.ones(len(values), int), values)
        )
    return values


def binding_at(root: Binding, path: Path, kind: pa.DataType) -> Binding | None:
    """A list and its items share their path, so the type tells them apart."""
    return next((one for one in root.walk() if one.path == path and one.type == kind), None)


def takes_null(binding: Binding) -> bool:
    return not any(len(found.rows) for found in binding.unseen(pa.nulls(1, binding.type)))
