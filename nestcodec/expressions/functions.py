"""The table of operators and functions. The parser and the evaluator know a function only by its entry here."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_string
from nestcodec.expressions import arithmetic, lists
from nestcodec.expressions.arithmetic import OperandError, as_booleans, described, in_floats, in_one_type, is_instant


class Reach(Enum):
    """What one value of a function's result depends on."""

    ROW = auto()  # the operands in the same record or item
    FIELD = auto()  # the same, but a path that ends at a list means the list, not its items
    SUMMARY = auto()  # all the items of a list, which it turns into one value
    NEIGHBOURS = auto()  # other items of the same list
    TABLE = auto()  # all the records that are evaluated together


class Running(Enum):
    """Marks a summary that has a value at each item of its list, as the `value` of its expression."""

    SO_FAR = auto()  # of the items up to and including that one
    BEFORE = auto()  # of the earlier items


class Function(NamedTuple):
    """How to compute an operator or a function.

    Attributes:
        apply: takes Arrow arrays of one length, after their `lists.Groups` for a summary or for neighbours.
        least, most: how many operands it takes.
        coerced: the operands among which a literal takes the type of a field, as "2020-01-31" does beside a date.
        settings: the operands that must be small whole numbers, which `apply` gets as ints.
        tests_equality: whether a literal must be a value that the field can have.
        selects: whether each result is a value of its operand.
    """

    apply: Callable[..., pa.Array]
    least: int = 1
    most: int | None = 1
    reach: Reach = Reach.ROW
    coerced: slice = slice(0)
    settings: slice = slice(0)
    tests_equality: bool = False
    selects: bool = False


def _logic(kernel: Callable[..., pa.Array], *operands: pa.Array) -> pa.Array:
    return kernel(*map(as_booleans, operands))


def _comparison(kernel: Callable[..., pa.Array], tests_equality: bool = False) -> Function:
    return Function(partial(arithmetic.compare, kernel), 2, 2, coerced=slice(None), tests_equality=tests_equality)


def _rounding(mode: str) -> Function:
    return Function(partial(arithmetic.rounded, mode), 1, 2, settings=slice(1, None))


def _choose(value: pa.Array, condition: pa.Array, otherwise: pa.Array) -> pa.Array:
    return pc.if_else(as_booleans(condition), *in_one_type(value, otherwise))


def _part_of_date(kernel: Callable[..., pa.Array], times: pa.Array) -> pa.Array:
    if not is_instant(times.type):
        raise OperandError(f"it needs a date or a timestamp, not {described(times.type)}.")
    return kernel(times)


def _years(start: pa.Array, end: pa.Array) -> pa.Array:
    """Count whole years as an age is counted, by subtracting dates that are written as in 20230623."""

    def written(times: pa.Array) -> pa.Array:
        months = pc.add(pc.multiply(_part_of_date(pc.year, times), 100), pc.month(times))
        return pc.add(pc.multiply(months, 100), pc.day(times))

    return pc.floor(pc.divide(pc.subtract(written(end), written(start)), 10_000.0)).cast(pa.int64())


def _in_zone(times: pa.Array, zones: pa.Array) -> pa.Array:
    if not (pa.types.is_timestamp(times.type) and is_string(zones.type) and pc.count_distinct(zones).as_py() <= 1):
        raise OperandError("it needs a timestamp and the name of one time zone, such as 'Europe/Paris'.")
    return times.cast(pa.timestamp(times.type.unit, zones[0].as_py() if len(zones) else "UTC"))


def _part_of_day(kernel: Callable[..., pa.Array], times: pa.Array) -> pa.Array:
    if not (pa.types.is_timestamp(times.type) or pa.types.is_time(times.type)):
        raise OperandError(f"it needs a timestamp or a time of day, not {described(times.type)}.")
    return kernel(times)


FUNCTIONS: dict[str, Function] = {
    "+": Function(arithmetic.add, 2, 2),
    "-": Function(arithmetic.subtract, 2, 2),
    "*": Function(arithmetic.multiply, 2, 2),
    "/": Function(arithmetic.divide, 2, 2),
    "%": Function(arithmetic.remainder, 2, 2),
    "**": Function(partial(in_floats, pc.power), 2, 2),
    "negate": Function(arithmetic.negate),
    "==": _comparison(pc.equal, tests_equality=True),
    "!=": _comparison(pc.not_equal, tests_equality=True),
    "<": _comparison(pc.less),
    "<=": _comparison(pc.less_equal),
    ">": _comparison(pc.greater),
    ">=": _comparison(pc.greater_equal),
    "in": Function(arithmetic.is_among, 2, None, coerced=slice(None), tests_equality=True),
    "and": Function(partial(_logic, pc.and_kleene), 2, 2),
    "or": Function(partial(_logic, pc.or_kleene), 2, 2),
    "not": Function(partial(_logic, pc.invert)),
    "if": Function(_choose, 3, 3, coerced=slice(None, None, 2)),
    "length": Function(pc.list_value_length, reach=Reach.FIELD),
    "sum": Function(lists.total, reach=Reach.SUMMARY),
    "mean": Function(lists.mean, reach=Reach.SUMMARY),
    "count": Function(lists.count, reach=Reach.SUMMARY),
    "any": Function(lists.any_true, reach=Reach.SUMMARY),
    "all": Function(lists.all_true, reach=Reach.SUMMARY),
    "min": Function(partial(lists.extreme, "ascending"), reach=Reach.SUMMARY, selects=True),
    "max": Function(partial(lists.extreme, "descending"), reach=Reach.SUMMARY, selects=True),
    "first": Function(lists.first, reach=Reach.SUMMARY, selects=True),
    "last": Function(lists.last, reach=Reach.SUMMARY, selects=True),
    "previous": Function(lists.previous, reach=Reach.NEIGHBOURS, selects=True),
    "unique": Function(lists.unique, reach=Reach.NEIGHBOURS),
    "determines": Function(lists.determines, 2, None, Reach.TABLE),
    "is_null": Function(pc.is_null, reach=Reach.FIELD),
    "coalesce": Function(lambda *options: pc.coalesce(*in_one_type(*options)), 2, None, coerced=slice(None)),
    "abs": Function(arithmetic.absolute),
    "round": _rounding("half_towards_infinity"),
    "floor": _rounding("down"),
    "ceil": _rounding("up"),
    "log": Function(partial(in_floats, pc.ln)),
    "exp": Function(partial(in_floats, pc.exp)),
    "sqrt": Function(partial(in_floats, pc.sqrt)),
    "date": Function(partial(_part_of_date, lambda times: times.cast(pa.date32(), safe=False))),
    "year": Function(partial(_part_of_date, pc.year)),
    "in_zone": Function(_in_zone, 2, 2),
    "years": Function(_years, 2, 2),
    "month": Function(partial(_part_of_date, pc.month)),
    "day": Function(partial(_part_of_date, pc.day)),
    "weekday": Function(partial(_part_of_date, pc.day_of_week)),
    "hour": Function(partial(_part_of_day, pc.hour)),
    "minute": Function(partial(_part_of_day, pc.minute)),
    "second": Function(partial(_part_of_day, pc.second)),
}
