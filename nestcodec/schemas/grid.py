"""Converts any Arrow number, date or time to and from the plain numbers that a codec sees."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import ticks_a_day

WRAPS = 2.0**62  # from here on, a difference may overflow 64 bits
_LARGEST = 1e29


def _storage(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float64()
    return kind if pa.types.is_integer(kind) else pa.int32() if kind.bit_width == 32 else pa.int64()


def raw(array: pa.Array) -> np.ndarray:
    """Give the values as integers, or else as 64-bit floats, with zero for a null."""
    if pa.types.is_decimal(array.type):  # through text, which rounds correctly
        array = array.cast(pa.string())
    return array.cast(pa.float64() if pa.types.is_string(array.type) else _storage(array.type)).fill_null(0).to_numpy()


def limits(kind: pa.DataType) -> tuple[float, float]:
    """Give the least and greatest raw values of a type."""
    if pa.types.is_time(kind):
        return 0, ticks_a_day(kind) - 1
    if pa.types.is_decimal(kind):
        most = min(
            10.0 ** (kind.precision - kind.scale) - 10.0**-kind.scale,
            10.0 ** (kind.precision - kind.scale) * (1 - 1e-15),
        )
        return -most, most
    if pa.types.is_floating(kind):
        most = float(np.finfo(f"float{kind.bit_width}").max)
        return -most, most
    info = np.iinfo(_storage(kind).to_pandas_dtype())
    return int(info.min), int(info.max)


@dataclass(frozen=True)
class Grid:
    """raw value × 10^decimals = origin + unit × number.

    If `whole`, the numbers of the training data are integers, but for dirt. Most are multiples of `stride`.
    """

    origin: int | float = 0
    unit: int | float = 1
    decimals: int = 0
    whole: bool = True
    stride: int = field(default=1, compare=False)

    def measure(self, values: np.ndarray) -> np.ndarray:
        """Turn raw values into numbers."""
        if values.dtype.kind == "f":
            with np.errstate(over="ignore", invalid="ignore"):
                numbers = (values * 10.0**self.decimals - self.origin) / self.unit
                nearest = np.round(numbers)
                # A float only comes close to the decimal that it stands for.
                close = np.abs(numbers - nearest) <= 1e-9 + 2.0**-50 * np.abs(values * 10.0**self.decimals / self.unit)
                return np.clip(np.where(self.whole & close, nearest, numbers), -_LARGEST, _LARGEST)
        rough = values.astype(np.float64) - float(self.origin)
        exact = (values.astype(np.uint64) - np.uint64(int(self.origin) % 2**64)).view(np.int64)
        whole, rest = np.divmod(exact, int(self.unit))
        return np.where(np.abs(rough) < WRAPS, whole + rest / self.unit, rough / self.unit)

    def numbers(self, array: pa.Array) -> np.ndarray:
        values = raw(array)
        if self.whole and pa.types.is_floating(array.type) and array.type.bit_width < 64:
            rounded = np.round(np.where(np.isfinite(values), values, 0), self.decimals)
            values = np.where(rounded.astype(f"float{array.type.bit_width}") == values, rounded, values)
        return self.measure(values)

    def distance(self, amounts: np.ndarray) -> np.ndarray:
        """Turn differences of raw values into differences of numbers."""
        return Grid(0, self.unit, self.decimals, self.whole).measure(amounts)

    def to_arrow(self, numbers: np.ndarray, kind: pa.DataType) -> pa.Array:
        least, most = limits(kind)
        rough = numbers * self.unit + float(self.origin)
        if _storage(kind) == pa.float64():
            values = np.clip(rough / 10.0**self.decimals, least, most)
            if pa.types.is_floating(kind):
                return pa.array(values.astype(f"float{kind.bit_width}"))
            return pa.array(values).cast(kind, safe=False)
        near = np.abs(numbers * self.unit) < WRAPS
        whole = np.where(near, np.round(numbers), 0)
        rest = np.where(near, np.round((numbers - whole) * self.unit), 0).astype(np.int64)
        exact = (whole.astype(np.int64) * int(self.unit) + rest).view(np.uint64) + np.uint64(int(self.origin) % 2**64)
        dtype = np.dtype(_storage(kind).to_pandas_dtype())
        far = np.clip(rough, np.nextafter(float(least), 0), np.nextafter(float(most), 0)).round()
        far = np.minimum(far, np.nextafter(2.0 ** (8 * dtype.itemsize - (dtype.kind == "i")), 0)).astype(dtype)
        return pa.array(np.where(near & (least <= rough) & (rough <= most), exact.astype(dtype), far)).cast(kind)
