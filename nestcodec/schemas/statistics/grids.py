"""Finds the grid that a field's numbers lie on."""

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import ticks_a_day
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.grid import WRAPS, Grid, raw

_MOST_DECIMALS = 8
_EXACT = 2.0**46  # a pair of 32-bit floats holds whole numbers up to here, with room for sums


def _decimals(values: np.ndarray, kind: pa.DataType) -> int | None:
    """Give the fewest decimal places that hold every value, if the type is precise enough to tell."""
    if pa.types.is_decimal(kind):
        return kind.scale if np.abs(values).max(initial=0) < 2.0**51 / 10.0**kind.scale else None
    dtype, typical = f"float{kind.bit_width}", np.median(np.abs(values)) if len(values) else 0.0
    for places in range(_MOST_DECIMALS + 1):
        if np.abs(values).max(initial=0) > 2.0**51 / 10**places or typical * np.finfo(dtype).eps * 10**places > 0.3:
            break
        # Sums of decimals, such as 0.1 + 0.2, are off by a few of the last bits.
        slack = 4 * np.finfo(np.float64).eps if kind.bit_width == 64 else 0
        if all(np.allclose(np.round(part, places).astype(dtype), part, slack, 0) for part in (values[:64], values)):
            return places
    return None


def infer_grid(array: pa.Array, owner: np.ndarray, continuous: bool = False) -> Grid:
    """Find the grid of finite, non-null values. It rests on no fewer than MIN_RECORDS of the records in `owner`."""
    values, decimals = raw(array), 0
    least_unit = ticks_a_day(array.type) if pa.types.is_date64(array.type) else 1
    if len(np.unique(owner)) < MIN_RECORDS:
        return Grid(unit=least_unit)
    if values.dtype.kind == "f":
        if continuous or (places := _decimals(values, array.type)) is None:
            return _continuous(values)
        values, decimals = np.round(values * 10.0**places).astype(np.int64), places
    middle = np.sort(values)[len(values) // 2]
    apart = np.where(values > middle, values - middle, middle - values).astype(np.uint64)
    unit = int(np.gcd.reduce(apart)) if len(np.unique(owner[apart > 0])) >= MIN_RECORDS else least_unit
    unit = unit if unit < WRAPS else least_unit
    stride = int(_EXACT) * unit
    origin = (int(middle) + stride // 2) // stride * stride + int(middle) % unit
    return Grid(origin, unit, decimals)


def _continuous(values: np.ndarray) -> Grid:
    """Choose a power of two as the unit, which brings any magnitude within reach of 32 bits and rounds nothing."""
    distinct = np.unique(values)
    lower, upper = (
        np.quantile(distinct / 2, [0.25, 0.75]) if len(distinct) >= 2 * MIN_RECORDS else (0, np.median(values) / 2)
    )
    exponent = np.round(np.log2(abs(upper - lower) or 0.5) / 4) * 4
    return Grid(0, float(2.0 ** np.clip(exponent, -1000, 1000)), whole=False)
