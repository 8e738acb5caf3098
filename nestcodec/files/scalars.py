"""Arrays from Python's single values.

Arrow takes the type of the first value and forces the rest into it: a time is cut off a datetime that follows a date,
and 3 becomes a day in 1970. So the types are looked at here first.
"""

import numbers
import sys
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from nestcodec.errors import NestcodecError
from nestcodec.files.kinds import kind_of, types_of
from nestcodec.files.series import convertible


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating | Decimal) and value != value


def from_scalars(values: list[Any], path: str, nan_is_null: bool) -> pa.Array:
    """Convert values of one kind. NaN is a value among floats, but elsewhere it is pandas' way to say "missing"."""
    types = types_of(values)
    if any(issubclass(own, float | np.floating | Decimal) for own in types) and (
        nan_is_null or not all(issubclass(own, numbers.Real) and own is not bool for own in types)
    ):
        values = [None if _is_nan(value) else value for value in values]
        types = types_of(values)
    try:
        if len(set(map(kind_of, types))) > 1:
            examples = {type(value): value for value in reversed(values) if value is not None}
            raise TypeError(f"such as {' and '.join(repr(value)[:40] for value in examples.values())}")
        return pa.array(values, from_pandas=nan_is_null) if types <= {np.ndarray} else _converted(values, types, path)
    except NestcodecError:
        raise
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        names = " and ".join(sorted({own.__name__ for own in types}))
        raise NestcodecError(
            f"Column {path!r} holds {names} values that fit no single Arrow type ({error}). "
            "Convert them to one type, such as str."
        ) from error


def _converted(values: list[Any], types: set[type], path: str) -> pa.Array:
    first = next(iter(types))
    if kind_of(first) == "a number":
        return _numbers(values, types)
    if any(issubclass(own, datetime) for own in types):
        return _timestamps(values, path)
    if kind_of(first) == "a timedelta" and any(getattr(value, "nanoseconds", 0) for value in values):
        return pa.array(values, pa.duration("ns"))
    if first in (np.datetime64, np.timedelta64):
        return pa.array(np.array(values, first))  # NumPy takes the finest unit among them
    if first is time and any(value is not None and value.tzinfo for value in values):
        raise NestcodecError(f"Column {path!r} holds times of day with a zone, which Arrow lacks. Remove the zone.")
    if (pd := sys.modules.get("pandas")) and first in (pd.Interval, pd.Period):
        return pa.array(convertible(pd.Series(values)), from_pandas=True)
    array = pa.array(values)
    if isinstance(array, pa.ChunkedArray):  # over 2 GB
        return pa.array(values, pa.large_string() if issubclass(first, str) else pa.large_binary())
    return array


def _numbers(values: list[Any], types: set[type]) -> pa.Array:
    if len(types) > 1 and any(issubclass(own, np.generic) for own in types):
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if len(types) > 1 and Decimal in types:  # Arrow takes the precision from the decimals alone
        values = [Decimal(value) if isinstance(value, int) else value for value in values]
    try:
        return pa.array(values)
    except OverflowError:
        if not all(issubclass(own, numbers.Integral) for own in types):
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
