"""Evaluates an expression on a plain struct array of records, a whole column at a time.

Every result has a level: the route to the list for whose items it has values, or () for one value a record.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_list, is_number, is_text, list_parts, make_lists, offsets_of, spans
from nestcodec.common.names import ROWS, Path, field_error
from nestcodec.errors import NestcodecError
from nestcodec.expressions.arithmetic import OperandError, is_instant, literal, operand
from nestcodec.expressions.functions import FUNCTIONS, Function, Reach, Running
from nestcodec.expressions.lists import Groups, running, running_before, take
from nestcodec.expressions.tree import CONSTANTS, Expression, field
from nestcodec.schemas.conversion import converted
from nestcodec.schemas.paths import Location, Route, Span, is_path, locate, names, quoted

CategoryCheck = Callable[[Path, pa.Array], None]  # raises if the field at this path cannot have these values
_MAX_SETTING = 30


class Values(NamedTuple):
    """An expression's value for each record, or for each item of the list at `level`."""

    array: pa.Array
    level: Route = ()
    owners: tuple[np.ndarray, ...] = ()  # for each list on the way: the row, one level up, that holds each item
    source: Path | None = None  # the field that they are values of
    is_constant: bool = False  # then `array` has one value, for all rows

    def rows_at(self, depth: int) -> np.ndarray:
        """Give the row that encloses each value, `depth` lists down from the records."""
        rows = np.arange(len(self.array))
        for owner in reversed(self.owners[depth:]):
            rows = owner[rows]
        return rows


def evaluate(
    expression: Expression, records: pa.Array, role: str = "The expression", level: Route | None = None
) -> Values:
    """Give an expression's values, at its own level or at `level`. `role` says who asks, for the errors.

    >>> from nestcodec.expressions import parse
    >>> orders = pa.array([{"rate": 2, "lines": [{"n": 1}, {"n": 3}]}, {"rate": 5, "lines": []}])
    >>> evaluate(parse("sum(lines.n * rate)"), orders).array.to_pylist()
    [8, 0]
    """
    return Evaluator(records, role).result(expression, level)


def type_check(
    expression: Expression,
    root: pa.DataType,
    role: str = "The expression",
    check: CategoryCheck | None = None,
    level: Route | None = None,
) -> Values:
    """Refuse an expression that does not suit records of this type, or else give its result for no records.

    `check` hears of each literal that a field is tested to equal.
    """
    return Evaluator(pa.array([], root), role, check).result(expression, level)


def fields_read(expression: Expression, root: pa.DataType, role: str = "The expression") -> list[Path]:
    """Give the fields that an expression reads, in the order in which it names them."""
    routes = (_location(part, root, role).route for part in expression.walk() if part.function == "field")
    return list(dict.fromkeys(map(names, routes)))


def spelling(route: Route) -> str:
    """Give a path that can be read in one way only."""
    return "".join(f".{quoted(step)}" if isinstance(step, str) else str(field(step)) for step in route)[1:]


def shown(route: Route) -> str:
    """Spell a route as users write it."""
    steps = [step for step in route if step != Span()]
    if steps[0] == ROWS:
        steps = steps[1:] if len(steps) > 1 and isinstance(steps[1], str) else ["rows", *steps[1:]]
    return str(field(*steps))


def resolved(expression: Expression, root: pa.DataType, role: str, scopes: Sequence[Route]) -> Expression:
    """Give each path its full route, from the first of `scopes` that has it, or else from the record."""
    if expression.function != "field":
        operands = tuple(resolved(operand, root, role, scopes) for operand in expression.operands)
        return replace(expression, operands=operands)
    texts = (f"{spelling(scope)}.{text}" for scope in scopes for text in (spelling(expression.value), expression))
    found = next((locate(text, root, role) for text in texts if is_path(text, root)), None)
    return field(*(found or _location(expression, root, role)).route)


def _location(path: Expression, root: pa.DataType, role: str) -> Location:
    """Follow the names one by one if they exist. Otherwise a dot may be part of a name, as in `Sepal.Length`."""
    exact = spelling(path.value)
    return locate(exact if is_path(exact, root) else str(path), root, role)


def level_of(route: Route) -> Route:
    return route[: max((at + 1 for at, step in enumerate(route) if isinstance(step, Span)), default=0)]


def _shared_level(one: Route, other: Route) -> Route:
    while one != other[: len(one)]:
        one = level_of(one[:-1])
    return one


def summary_level(items: Route, context: Route | None) -> Route:
    """Give the level of a summary of these items. With no `context`, it covers its innermost list alone."""
    level = level_of(items[:-1])
    return level if context is None else _shared_level(level, context)


def _depth(level: Route) -> int:
    return sum(isinstance(step, Span) for step in level)


def _bounded(position: int | None, lengths: np.ndarray) -> np.ndarray:
    """Give where a slice starts or stops in each list, as Python does."""
    return lengths if position is None else np.clip(position + (lengths if position < 0 else 0), 0, lengths)


def _sliced(lists: pa.Array, span: Span) -> tuple[np.ndarray, pa.Array]:
    lengths, items = list_parts(lists)
    if span == Span():
        return lengths, items
    starts = _bounded(span.start, lengths)
    kept = np.maximum(_bounded(span.stop, lengths) - starts, 0)
    return kept, items.take(spans(offsets_of(lengths)[:-1] + starts, kept))


def _item_at(lists: pa.Array, position: int) -> pa.Array:
    lengths, items = list_parts(lists)
    places = position + (lengths if position < 0 else 0)
    return take(items, np.where((places >= 0) & (places < lengths), offsets_of(lengths)[:-1] + places, -1))


class Evaluator:
    def __init__(self, records: pa.Array, role: str, check: CategoryCheck | None = None) -> None:
        self._records, self._role, self._check = records, role, check

    def result(self, expression: Expression, level: Route | None = None) -> Values:
        values = self._values(expression, self.context(expression) if level is None else level)
        if level is None and not values.is_constant:
            return values
        rows = self._follow(level or ())
        if values.level != rows.level[: len(values.level)]:
            raise NestcodecError(
                f"{self._role} has a value for each of {field(*values.level)}. Summarise those, as in sum(...)."
            )
        return Values(_broadcast(values, rows), rows.level, rows.owners)

    def _locate(self, path: Expression) -> Location:
        return _location(path, self._records.type, self._role)

    def _whole(self, path: Expression) -> tuple[Route, Span | None]:
        """Give the route of a path that does not go on to a list's items, and apart from it any slice at its end."""
        *outer, end = route = self._locate(path).route
        return (tuple(outer), end) if isinstance(end, Span) and end != Span() else (route, None)

    def context(self, expression: Expression) -> Route:
        """Give the deepest level that the paths outside any summary have. Summaries stop there."""
        if expression.function == "field":
            return level_of(self._locate(expression).items().route)
        reach = FUNCTIONS[expression.function].reach if expression.operands else None
        if reach == Reach.FIELD and expression.operands[0].function == "field":
            return level_of(self._whole(expression.operands[0])[0])
        return () if reach == Reach.SUMMARY else max(map(self.context, expression.operands), key=_depth, default=())

    def _values(self, expression: Expression, context: Route | None) -> Values:
        if expression.function == "field":
            return self._follow(self._locate(expression).items().route)
        if expression.function == "number":
            return Values(literal(expression.value), is_constant=True)
        if expression.function == "text":
            return Values(pa.array([expression.value], pa.large_string()), is_constant=True)
        if expression.function in CONSTANTS:
            return Values(pa.array([CONSTANTS[expression.function]]), is_constant=True)
        try:
            return self._call(expression, FUNCTIONS[expression.function], context)
        except OperandError as error:
            raise NestcodecError(f"{self._role} has {str(expression)!r}, but {error}") from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise NestcodecError(f"{self._role} has {str(expression)!r}, which cannot be computed: {error}") from None

    def _follow(self, route: Route) -> Values:
        array, owners = self._records, []
        for step in route:
            if isinstance(step, str):
                array = pc.struct_field(array, [array.type.get_field_index(step)])
            elif isinstance(step, int):
                array = _item_at(array, step)
            else:
                lengths, array = _sliced(array, step)
                owners.append(np.repeat(np.arange(len(lengths)), lengths))
        return Values(array, level_of(route), tuple(owners), names(route))

    def _follow_whole(self, path: Expression) -> Values:
        route, span = self._whole(path)
        values = self._follow(route)
        if span is None:
            return values
        return values._replace(array=make_lists(*_sliced(values.array, span), values.array.is_null()))

    def _call(self, expression: Expression, function: Function, context: Route | None) -> Values:
        first = expression.operands[0]
        if function.reach in (Reach.SUMMARY, Reach.NEIGHBOURS):
            return self._over_items(expression, function, context)
        if function.reach == Reach.FIELD and first.function == "field":
            operands = [self._follow_whole(first)]
        else:
            operands = [self._values(each, context) for each in expression.operands]
        if expression.function == "length" and not is_list(operands[0].array.type):
            raise _needs_list(expression, operands[0])
        operands[function.coerced] = self._coerce(operands[function.coerced], function)
        deepest = max(operands, key=lambda each: (len(each.owners), not each.is_constant))
        arrays = [operand(_broadcast(each, deepest)) for each in operands]
        arrays[function.settings] = map(_setting, operands[function.settings])
        if function.reach != Reach.FIELD:
            _refuse_structs(operands)
        return deepest._replace(array=operand(function.apply(*arrays)), source=None)

    def items(self, expression: Expression) -> Values:
        """Give the argument of a summary, or of a function of neighbours."""
        (argument,) = expression.operands
        items = self._values(argument, self.context(argument) or None)
        if not items.level:
            raise _needs_list(expression, items)
        _refuse_structs([items])
        return items

    def _over_items(self, expression: Expression, function: Function, context: Route | None) -> Values:
        items, apply = self.items(expression), function.apply
        if expression.value is not None:
            apply = partial(running if expression.value == Running.SO_FAR else running_before, apply)
        is_summary = function.reach == Reach.SUMMARY and expression.value is None
        level = summary_level(items.level, context if is_summary else None)
        owners = items.owners[: _depth(level)]
        groups = Groups(items.rows_at(len(owners)), len(owners[-1] if owners else self._records))
        array, source = apply(groups, operand(items.array)), items.source if function.selects else None
        if is_summary:
            return Values(operand(array), level, owners, source)
        return items._replace(array=array, source=source)

    def _coerce(self, operands: list[Values], function: Function) -> list[Values]:
        like = next((each for each in operands if not each.is_constant), None)
        if like is None:
            return operands
        if function.tests_equality and self._check and like.source:
            for constant in (each for each in operands if each.is_constant):
                try:
                    category = converted(constant.array, like.array.type, like.source)
                except NestcodecError:  # The comparison itself judges a value of another type.
                    continue
                self._check(like.source, category)
        return [each._replace(array=_literal_like(each.array, like)) if each.is_constant else each for each in operands]


def _literal_like(constant: pa.Array, like: Values) -> pa.Array:
    """Read a text as a date or time, and round a number as a narrow float is rounded."""
    kind = like.array.type
    if is_text(constant.type) and pa.types.is_temporal(kind) and not pa.types.is_duration(kind):
        return converted(constant, kind, like.source or ("the time",))
    if is_number(constant.type) and is_instant(kind):
        raise OperandError("a date is not a number. Put the date in quotes, as in '2020-03-31'.")
    if is_number(constant.type) and kind in (pa.float16(), pa.float32()):
        wide = constant.cast(pa.string()).cast(pa.float64())
        narrow = wide.cast(kind, safe=False)
        return narrow if operand(narrow)[0].is_valid else wide
    return constant


def _broadcast(values: Values, deepest: Values) -> pa.Array:
    """Repeat the value of a record, or of an item, for each item inside it."""
    if values.is_constant:
        return pa.repeat(values.array[0], len(deepest.array))
    if values.level != deepest.level[: len(values.level)]:
        raise OperandError(
            f"{field(*values.level)} and {field(*deepest.level)} are different items. Summarise one, as in sum(...), "
            "or for the item before write previous(...)."
        )
    return values.array if values.level == deepest.level else values.array.take(deepest.rows_at(len(values.owners)))


def _setting(values: Values) -> int:
    value = values.array[0].as_py() if values.is_constant and pa.types.is_integer(values.array.type) else None
    if value is None or abs(value) > _MAX_SETTING:
        raise OperandError(f"the number of digits must be a whole number from -{_MAX_SETTING} to {_MAX_SETTING}.")
    return value


def _refuse_structs(operands: list[Values]) -> None:
    for values in operands:
        if pa.types.is_struct(kind := values.array.type):
            raise field_error(values.source or (), f"it is a struct. Name one of its fields: {', '.join(kind.names)}.")


def _needs_list(expression: Expression, found: Values) -> Exception:
    if expression.operands[0].function == "field" and found.source:
        return field_error(found.source, f"{expression.function}() needs a list. Give the field's path alone.")
    return OperandError(f"{expression.function}() needs a list. Give it the path of one.")
