"""Single values as people type them on a command line."""

import re
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import TICKS_A_SECOND, decoded_type, is_number, is_string, is_text
from nestcodec.errors import NestcodecError
from nestcodec.files import spellings

_SECONDS = {unit: Fraction(1, ticks) for unit, ticks in TICKS_A_SECOND.items()}
_SPANS = _SECONDS | {
    word: Fraction(seconds)
    for seconds, words in {
        1: "sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for word in words.split()
}
_SPAN = r"(\d+(?:\.\d+)?) *([a-z]+) *"


def parse_value(text: str, type: pa.DataType, field: str) -> Any:
    """Read `text` as a value of `field`.

    The result is a Python value, or an Arrow scalar where Python's types would drop nanoseconds. `null` is None
    for every type; in a text field, anything else is taken as it stands, and `"null"` in quotes is the word.

    >>> parse_value("Yes", pa.bool_(), "treated"), parse_value("1h 30min", pa.duration("s"), "wait")
    (True, datetime.timedelta(seconds=5400))
    """
    kind = decoded_type(type)
    if is_text(kind):
        word = "null" if text == '"null"' else text
        return None if text == "null" else word if is_string(kind) else word.encode(errors="surrogateescape")
    if text.strip().lower() in ("null", "none", "na", "n/a"):
        return None
    try:
        value = _parse(pa.array([text.strip()]), kind)
    except NestcodecError as error:
        raise NestcodecError(f"Cannot read {text!r} as a value of {field!r}: {error}") from None
    except pa.ArrowException, ArithmeticError, UnicodeError:
        raise NestcodecError(
            f"The type of {field!r} is {kind}, which cannot hold {text!r} exactly. Give a value of that type."
        ) from None
    return value if getattr(kind, "unit", None) == "ns" else value.as_py()


def _parse(texts: pa.Array, kind: pa.DataType) -> pa.Scalar:
    if pa.types.is_boolean(kind):
        truth = spellings.booleans(texts, "true|t|yes|y|on|1", "false|f|no|n|off|0")
        return _required(truth, "write true or false.")[0]
    if is_number(kind):
        return _number(texts, kind)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return _moment(texts, kind)
    if pa.types.is_time(kind):
        return _required(spellings.times(texts), "write a time of day such as 14:30:00.").cast(kind)[0]
    if pa.types.is_duration(kind):
        return _duration(texts[0].as_py().lower(), kind)
    raise NestcodecError(f"its type is {kind}, so only null can be typed for it. Name a field inside it, if any.")


def _required(value: Any, remedy: str) -> Any:
    if value is None:
        raise NestcodecError(remedy)
    return value


def _number(texts: pa.Array, kind: pa.DataType) -> pa.Scalar:
    readings = {mark: bare[0].as_py() for mark, bare in spellings.plain_numbers(texts).items()}
    if len(readings) == 2 and "," in texts[0].as_py():
        raise NestcodecError(f"it could mean {readings['.']} or {readings[',']}. Write one of those.")
    number = Decimal(_required(readings.get(".", readings.get(",")), "write a number such as 1234 or -0.5."))
    if pa.types.is_floating(kind):
        value = pa.scalar(float(number))
        if number.is_finite() and not pc.is_finite(value.cast(kind).cast(pa.float64())).as_py():
            raise OverflowError
        return value
    if not number.is_finite():
        raise OverflowError
    if pa.types.is_decimal(kind):
        with localcontext(prec=1000):
            return pa.scalar(number.normalize(), kind)
    if number != int(number):
        raise NestcodecError("it holds whole numbers only.")
    return pa.scalar(int(number), kind)


def _moment(texts: pa.Array, kind: pa.DataType) -> pa.Scalar:
    readings = list(spellings.dates(texts).values())
    moment = _required(readings[0] if readings else None, "write a real date as 2024-01-31 or 2024-01-31T14:30:00.")
    if not moment.equals(readings[-1]):
        raise NestcodecError(f"it could mean {moment[0]} or {readings[-1][0]}. Write one of those.")
    if pa.types.is_date(moment.type):
        moment = moment.cast(pa.timestamp("s"))
    zone = getattr(kind, "tz", None)
    if moment.type.tz and not zone:
        raise NestcodecError("the field has no time zone. Leave the offset out.")
    if zone and not moment.type.tz:
        try:
            moment = pc.assume_timezone(moment, zone)
        except pa.ArrowInvalid:
            raise NestcodecError(f"that time occurs twice or never in {zone}. Add an offset, such as +01:00.") from None
    if pa.types.is_date(kind) and not pc.floor_temporal(moment, unit="day").equals(moment):
        raise NestcodecError("it holds dates. Leave the time out.")
    return moment.cast(kind)[0]


def _duration(text: str, kind: pa.DataType) -> pa.Scalar:
    sign, text = -1 if text.startswith("-") else 1, re.sub("^[-+]", "", text)
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)", text):
        text = "{}h {}m {}s".format(*clock.groups())
    elif iso := re.fullmatch(r"p([\d.wd]*)(?:t(.+))?", text):  # before the T, an M would be months
        text = iso[1] + (iso[2] or "")
    spans = re.findall(_SPAN, text)
    if not re.fullmatch(f"(?:{_SPAN})+", text) or any(unit not in _SPANS for _, unit in spans):
        raise NestcodecError("write a duration with its units, such as 90s, 1h 30min, 2 days or 01:30:00.")
    ticks = sum(Fraction(amount) * _SPANS[unit] for amount, unit in spans) / _SECONDS[kind.unit]
    if ticks.denominator != 1:
        raise OverflowError
    return pa.scalar(sign * int(ticks), kind)
