"""Arithmetic and comparison of Arrow arrays of equal length.

Integers, decimals and times stay exact until they meet a float or are divided. Times count in seconds.
"""

from collections.abc import Callable
from decimal import Decimal
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import SECONDS_A_DAY, is_number, is_quantity, is_text, ticks_a_day
from nestcodec.expressions.tree import MAX_DIGITS

_is = pa.types
_INTEGER_DIGITS = 20
_UNITS = {0: "s", 3: "ms", 6: "us", 9: "ns"}  # by their decimal places


class OperandError(Exception):
    """A function cannot take these values. The argument is the cause and the remedy."""


def is_instant(kind: pa.DataType) -> bool:
    return _is.is_timestamp(kind) or _is.is_date(kind)


def operand(values: pa.Array) -> pa.Array:
    """Give a type that Arrow computes with, and null for NaN and infinity."""
    if _is.is_float16(values.type):
        values = values.cast(pa.float32())
    if _is.is_decimal(values.type):
        return values.cast(pa.decimal256(MAX_DIGITS, max(values.type.scale, 0)))
    return pc.if_else(pc.is_finite(values), values, None) if _is.is_floating(values.type) else values


def literal(value: Decimal) -> pa.Array:
    if abs(value.adjusted()) + len(value.as_tuple().digits) > MAX_DIGITS // 2:
        return pa.array([float(value)])
    return whole_if_possible(operand(pa.array([value])))


def whole_if_possible(numbers: pa.Array) -> pa.Array:
    fits = _is.is_decimal(numbers.type) and not numbers.type.scale and _largest(numbers) < 2**63
    return numbers.cast(pa.int64()) if fits else numbers


def _largest(numbers: pa.Array) -> int:
    return max(abs(int(end.as_py() or 0)) for end in pc.min_max(numbers).values())


def as_numbers(values: pa.Array) -> pa.Array:
    kind = values.type
    if is_number(kind):
        return values
    if _is.is_boolean(kind) or _is.is_null(kind):
        return values.cast(pa.int64())
    if not is_quantity(kind):
        raise OperandError(f"it needs a number, not {described(kind)}. Compare it with a value, as in FIELD == 'a'.")
    ticks = values.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    return multiply(ticks, pa.repeat(literal(Decimal(SECONDS_A_DAY) / ticks_a_day(kind))[0], len(ticks)))


def as_floats(values: pa.Array) -> pa.Array:
    numbers = as_numbers(values)
    if _is.is_decimal(numbers.type):  # through text, which rounds correctly
        numbers = numbers.cast(pa.string())
    return numbers.cast(pa.float64(), safe=False)


def as_decimals(numbers: pa.Array) -> pa.Array:
    """Give exact numbers the narrowest precision that holds them, since Arrow's results grow with the precision."""
    if _is.is_integer(numbers.type):
        return numbers.cast(pa.decimal256(_INTEGER_DIGITS))
    scale = numbers.type.scale
    return numbers.cast(pa.decimal256(min(len(str(_largest(numbers))) + scale, MAX_DIGITS), scale))


def as_booleans(values: pa.Array) -> pa.Array:
    if not (_is.is_boolean(values.type) or _is.is_null(values.type)):
        raise OperandError(f"it needs true or false, not {described(values.type)}. Compare it, as in FIELD == 1.")
    return values.cast(pa.bool_())


def described(kind: pa.DataType) -> str:
    return (
        "text" if is_text(kind) else "a number" if is_number(kind) else "a struct" if _is.is_struct(kind) else str(kind)
    )


def _exactly(kernel: Callable[..., pa.Array], *operands: pa.Array) -> pa.Array:
    """Apply a checked kernel in the first of integers, decimals and floats that holds the result."""
    numbers = [as_numbers(values) for values in operands]
    attempts: list[Callable[[pa.Array], pa.Array]] = []
    if all(_is.is_integer(each.type) for each in numbers):
        attempts.append(lambda each: each.cast(pa.int64()))
    if not any(_is.is_floating(each.type) for each in numbers):
        attempts.append(as_decimals)
    for widened in attempts:
        try:
            return kernel(*map(widened, numbers))
        except pa.ArrowInvalid:
            continue
    return kernel(*map(as_floats, numbers))


def multiply(left: pa.Array, right: pa.Array) -> pa.Array:
    return _exactly(pc.multiply_checked, left, right)


def negate(values: pa.Array) -> pa.Array:
    return _exactly(pc.negate_checked, values)


def absolute(values: pa.Array) -> pa.Array:
    return _exactly(pc.abs_checked, values)


def add(left: pa.Array, right: pa.Array) -> pa.Array:
    total = _exactly(pc.add_checked, left, right)
    instants = [each.type for each in (left, right) if is_instant(each.type)]
    return _as_instants(total, instants[0]) if len(instants) == 1 else total


def subtract(left: pa.Array, right: pa.Array) -> pa.Array:
    difference = _exactly(pc.subtract_checked, *_on_one_clock(left, right))
    return _as_instants(difference, left.type) if is_instant(left.type) and not is_instant(right.type) else difference


def _as_instants(seconds: pa.Array, like: pa.DataType) -> pa.Array:
    """Give timestamps in the zone of `like`, and null for those that no timestamp holds."""
    needed = 6 if _is.is_floating(seconds.type) else getattr(seconds.type, "scale", 0)
    places = min((places for places in _UNITS if places >= needed), default=9)
    ticks = rounded("half_towards_infinity", multiply(seconds, pa.repeat(10**places, len(seconds))))
    ticks = pc.if_else(pc.less(pc.abs(as_floats(ticks)), 2.0**63), ticks, None)
    return ticks.cast(pa.int64()).cast(pa.timestamp(_UNITS[places], getattr(like, "tz", None)))


def _on_one_clock(*operands: pa.Array) -> list[pa.Array]:
    """Beside a date or a time without a zone, a time with a zone counts as its local time."""
    if all(getattr(each.type, "tz", None) for each in operands if is_instant(each.type)):
        return list(operands)
    return [pc.local_timestamp(each) if _is.is_timestamp(each.type) else each for each in operands]


def in_floats(kernel: Callable[..., pa.Array], *operands: pa.Array) -> pa.Array:
    return operand(kernel(*map(as_floats, operands)))


def divide(left: pa.Array, right: pa.Array) -> pa.Array:
    divisors = as_floats(right)
    return in_floats(pc.divide, left, pc.if_else(pc.equal(divisors, 0), None, divisors))


def remainder(left: pa.Array, right: pa.Array) -> pa.Array:
    """Give what is left after a division that rounds down, which has the sign of the divisor."""
    left, right = as_numbers(left), as_numbers(right)
    rest = subtract(left, multiply(_quotient(left, right), right))
    # A quotient of more digits than a float has leaves some divisors over.
    rest = subtract(rest, multiply(_quotient(rest, right), right))
    return whole_if_possible(rest)


def _quotient(left: pa.Array, right: pa.Array) -> pa.Array:
    whole = pc.floor(divide(left, right))
    return whole.cast(pa.int64()) if _largest(whole) < 2**63 else whole


def rounded(mode: str, values: pa.Array, places: int = 0) -> pa.Array:
    numbers = as_numbers(values)
    if _is.is_floating(numbers.type):
        floats = as_floats(numbers)
        has_digits = pc.less(pc.abs(floats), 2.0**53 / 10.0**places)  # Scaling the others could overflow.
        return pc.if_else(has_digits, pc.round(pc.if_else(has_digits, floats, None), places, mode), floats)
    scale = getattr(numbers.type, "scale", 0)
    exact = pc.round(numbers.cast(pa.decimal256(MAX_DIGITS, scale)), places, mode)
    return whole_if_possible(exact.cast(pa.decimal256(MAX_DIGITS, max(min(places, scale), 0))))


def in_one_type(*operands: pa.Array) -> list[pa.Array]:
    """Convert values that are compared, or that stand in for one another, to a type that holds them all."""
    kinds = list(dict.fromkeys(each.type for each in operands if not _is.is_null(each.type))) or [pa.bool_()]
    if len(kinds) == 1 or all(map(is_text, kinds)):
        return [each.cast(kinds[0] if len(kinds) == 1 else pa.large_binary()) for each in operands]
    if not all(is_quantity(kind) or _is.is_boolean(kind) for kind in kinds) or (
        any(map(is_instant, kinds)) and any(map(_is.is_time, kinds))
    ):
        raise OperandError(f"it mixes {' with '.join(dict.fromkeys(map(described, kinds)))}. Use values of one kind.")
    on_one_clock = _on_one_clock(*operands)
    numbers = [as_numbers(each) for each in on_one_clock]
    scale = max(getattr(each.type, "scale", 0) for each in numbers)
    digits = max((len(str(_largest(each))) for each in numbers if _is.is_decimal(each.type)), default=0)
    if any(_is.is_floating(each.type) for each in numbers) or scale + max(digits, _INTEGER_DIGITS) > MAX_DIGITS:
        return [as_floats(each) for each in numbers]
    if all(_is.is_signed_integer(each.type) for each in numbers):
        numbers = [each.cast(pa.int64()) for each in numbers]
    else:
        numbers = [each.cast(pa.decimal256(MAX_DIGITS, scale)) for each in numbers]
    if all(map(is_instant, kinds)):
        like = next(each.type for each in on_one_clock if is_instant(each.type))
        return [_as_instants(each, like) for each in numbers]
    return numbers


def compare(kernel: Callable[..., pa.Array], left: pa.Array, right: pa.Array) -> pa.Array:
    if is_instant(left.type) and is_instant(right.type):  # A far date has no timestamp in nanoseconds.
        left, right = map(as_numbers, _on_one_clock(left, right))
    return kernel(*in_one_type(left, right))


def is_among(values: pa.Array, *options: pa.Array) -> pa.Array:
    return reduce(pc.or_kleene, (compare(pc.equal, values, option) for option in options))
