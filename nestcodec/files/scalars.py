"""Arrays from Python's single values.

Arrow takes the type of the first value and forces the rest into it: a time is cut off a datetime that follows a date,
and 3 becomes a day in 1970. So the types are looked at here first.
"""

import numbers
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.errors import NestcodecError
from nestcodec.files.series import convertible

# Types that may share a column. The first that matches counts, since a bool is also a number.
_FAMILIES: tuple[Any, ...] = (
    bool | np.bool_,
    np.timedelta64,
    numbers.Real | Decimal,
    str,
    bytes | bytearray | memoryview,
    date,
    timedelta,
)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating | Decimal) and value != value


def from_scalars(values: list[Any], path: str, nan_is_null: bool) -> pa.Array:
    """Convert values of one kind. NaN is a value among floats, but elsewhere it is pandas' way to say "missing"."""
    kinds = _kinds(values)
    if any(issubclass(kind, float | np.floating | Decimal) for kind in kinds) and (
        nan_is_null or not all(issubclass(kind, numbers.Real) and kind is not bool for kind in kinds)
    ):
        values = [None if _is_nan(value) else value for value in values]
        kinds = _kinds(values)
    families = {next((family for family in _FAMILIES if issubclass(kind, family)), kind) for kind in kinds}
    try:
        if len(families) > 1:
            examples = {type(value): value for value in reversed(values) if value is not None}
            raise TypeError(f"such as {' and '.join(repr(value)[:40] for value in examples.values())}")
        return _converted(values, kinds, next(iter(families), None), path)
    except NestcodecError:
        raise
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        names = " and ".join(sorted({kind.__name__ for kind in kinds}))
        raise NestcodecError(
            f"Column {path!r} holds {names} values that fit no single Arrow type ({error}). "
            "Convert them to one type, such as str."
        ) from error


def _kinds(values: list[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _converted(values: list[Any], kinds: set[type], family: Any, path: str) -> pa.Array:
    if family == numbers.Real | Decimal:
        return _numbers(values, kinds)
    if family is date and any(issubclass(kind, datetime) for kind in kinds):
        return _timestamps(values, path)
    if family is timedelta and any(getattr(value, "nanoseconds", 0) for value in values):
        return pa.array(values, pa.duration("ns"))
    if family in (np.datetime64, np.timedelta64):
        return pa.array(np.array(values, family))  # NumPy takes the finest unit among them
    if family is time and any(value is not None and value.tzinfo for value in values):
        raise NestcodecError(f"Column {path!r} holds times of day with a zone, which Arrow lacks. Remove the zone.")
    if (pd := sys.modules.get("pandas")) and family in (pd.Interval, pd.Period):
        return pa.array(convertible(pd.Series(values)), from_pandas=True)
    array = pa.array(values)
    if isinstance(array, pa.ChunkedArray):  # over 2 GB
        return pa.array(values, pa.large_string() if family is str else pa.large_binary())
    return array


def _numbers(values: list[Any], kinds: set[type]) -> pa.Array:
    if len(kinds) > 1 and any(issubclass(kind, np.generic) for kind in kinds):
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if len(kinds) > 1 and Decimal in kinds:  # Arrow takes the precision from the decimals alone
        values = [Decimal(value) if isinstance(value, int) else value for value in values]
    try:
        return pa.array(values)
    except OverflowError:
        if not all(issubclass(kind, numbers.Integral) for kind in kinds):
            raise
        return pa.array(values, pa.uint64())


def _timestamps(values: list[Any], path: str) -> pa.Array:
    """Take a date as its midnight. Times in several zones keep their instants, in UTC."""
    zones = {str(getattr(value, "tzinfo", None)): value for value in reversed(values) if value is not None}
    if "None" in zones and len(zones) > 1:
        naive, aware = zones["None"], next(value for zone, value in zones.items() if zone != "None")
        raise NestcodecError(
            f"Column {path!r} holds times with a zone ({aware}) and without ({naive}). Give all of them one, or none."
        )
    values = [v if v is None or isinstance(v, datetime) else datetime.combine(v, time()) for v in values]
    unit = "ns" if any(getattr(value, "nanosecond", 0) for value in values) else "us"
    zone = "UTC" if len(zones) > 1 else pa.scalar(next(value for value in values if value is not None)).type.tz
    return pa.array(values, pa.timestamp(unit, zone))
