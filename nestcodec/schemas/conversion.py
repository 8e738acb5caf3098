"""Converts single values to a field's type, or refuses. Records, `do`, `given` and outcomes all come through here.

No value changes: 1 is true and 2.0 is 2, but 2.5 is no integer, noon no date and 2 no string. Only a float is rounded,
to a narrower float. A time without a zone is local time in the field's zone.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_number, is_text, joined
from nestcodec.common.names import Path, field_error

_is = pa.types
_ZONE = r"[T ].*(Z|[-+]\d\d(:?\d\d)?)$"
_NANOSECONDS = r"\.\d{7}"


class _MisfitError(Exception):
    """Some value would change. The argument is the remedy."""


_FAILURES = (_MisfitError, pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)
_USUAL_REMEDY = "Give one like those in the data."


def converted(values: pa.Array, kind: pa.DataType, path: Path) -> pa.Array:
    try:
        return _convert(values, kind)
    except _FAILURES as error:
        remedy = str(error) if isinstance(error, _MisfitError) else _USUAL_REMEDY
        misfit = _first_misfit(values.drop_null(), kind)
        shown = _shown(misfit)
        raise field_error(path, f"{shown} is not a value of its type, {kind}. {remedy}") from None


def _shown(value: pa.Array) -> str:
    if _is.is_timestamp(value.type) or _is.is_date(value.type) or _is.is_time(value.type):
        return value.cast(pa.string())[0].as_py()
    return (str if is_number(value.type) else repr)(value[0].as_py())[:80]


def _first_misfit(values: pa.Array, kind: pa.DataType) -> pa.Array:
    while half := len(values) // 2:
        try:
            _convert(values[:half], kind)
            values = values[half:]
        except _FAILURES:
            values = values[:half]
    return values


def _require(holds: bool | pa.Array, remedy: str = _USUAL_REMEDY) -> None:
    if not (pc.all(holds, min_count=0).as_py() if isinstance(holds, pa.Array) else holds):
        raise _MisfitError(remedy)


def _convert(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if is_text(kind):
        _require(is_text(values.type), "Give it as text; read a CSV file with text=[COLUMN] (--text COLUMN).")
        return values.cast(kind)
    if is_text(values.type):
        return _parsed(values.cast(pa.large_string()), kind)
    if is_number(kind) or _is.is_boolean(kind):
        _require(is_number(values.type) or _is.is_boolean(values.type))
        return _number(values, kind)
    if _is.is_timestamp(kind) or _is.is_date(kind):
        _require(_is.is_timestamp(values.type) or _is.is_date(values.type), "Give a date, or text such as 2020-03-31.")
        return _moment(values, kind)
    _require(any(test(kind) and test(values.type) for test in (_is.is_time, _is.is_duration)))
    return values.cast(kind)


def _parsed(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if _is.is_floating(kind):
        return _number(texts.cast(pa.float64()), kind)
    if not (_is.is_timestamp(kind) or _is.is_date(kind) or _is.is_time(kind)):
        return texts.cast(kind)
    unit = "ns" if pc.any(pc.match_substring_regex(texts, _NANOSECONDS)).as_py() else "us"
    if _is.is_time(kind):
        return joined("1970-01-01T", texts).cast(pa.timestamp(unit)).cast(pa.time64(unit)).cast(kind)
    zoned = pc.match_substring_regex(texts, _ZONE)
    instants = pc.if_else(zoned, texts, None).cast(pa.timestamp(unit, "UTC"))
    _require(not (_is.is_date(kind) and zoned.true_count), "Give the date alone.")
    return pc.coalesce(
        _convert(instants, kind), _convert(pc.if_else(zoned, None, texts).cast(pa.timestamp(unit)), kind)
    )


def _number(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if _is.is_boolean(values.type):
        return _convert(values.cast(pa.int8()), kind)
    if _is.is_float16(values.type):
        values = values.cast(pa.float32())
    if _is.is_boolean(kind):
        whole = values.cast(pa.int8())
        _require(pc.is_in(whole.drop_null(), pa.array([0, 1], pa.int8())), "Give true or false, or 1 or 0.")
        return whole.cast(kind)
    if _is.is_integer(kind):
        return values.cast(kind)
    if _is.is_decimal(kind):  # through text, so that the float 0.1 is a tenth
        return (_tidied(values, kind.scale) if _is.is_float64(values.type) else values).cast(pa.string()).cast(kind)
    wide = (values.cast(pa.string()) if _is.is_decimal(values.type) else values).cast(pa.float64(), safe=False)
    floats = wide.cast(kind, safe=False)
    back = floats.cast(pa.float64())
    for mark in (pc.is_inf, lambda numbers: pc.equal(numbers, 0)):
        _require(pc.equal(mark(back), mark(wide)), "It is too large or too small for that type.")
    if _is.is_integer(values.type):
        _require_same_integers(values, floats)
    return floats


def _require_same_integers(integers: pa.Array, floats: pa.Array) -> None:
    """A large integer must be the float, or else the float as it is printed."""
    exact, back = pa.decimal128(22), floats.cast(pa.float64())
    if not pc.all(same := pc.equal(back.cast(exact), integers.cast(exact))).as_py():
        _require(
            pc.or_(same, pc.equal(floats.cast(pa.string()).cast(exact), integers.cast(exact))), "It would be rounded."
        )


def _tidied(floats: pa.Array, places: int) -> pa.Array:
    """Round away the error in the last bits that arithmetic leaves, as in 0.1 + 0.2."""
    numbers = floats.fill_null(0).to_numpy()
    sure = np.abs(numbers) < 2.0**48 / 10.0**places
    rounded = np.round(np.where(sure, numbers, 0), places)
    close = sure & np.isclose(rounded, numbers, rtol=4 * np.finfo(float).eps, atol=0)
    return pc.if_else(close & (rounded != numbers), rounded, floats)


def _moment(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if _is.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    if _is.is_date(kind):
        local = pc.local_timestamp(values)
        days = local.cast(pa.date32())
        _require(pc.equal(days.cast(local.type), local), "Remove the time of day.")
        return days.cast(kind)
    _require(not values.type.tz or bool(kind.tz), "The field has no time zone, so give its local time without one.")
    if kind.tz and not values.type.tz:
        earliest, latest = (
            pc.assume_timezone(values, kind.tz, ambiguous=e, nonexistent=e) for e in ("earliest", "latest")
        )
        _require(pc.equal(earliest, latest), "The clocks changed at that time, so give its offset from UTC.")
        values = earliest
    return values.cast(kind)
