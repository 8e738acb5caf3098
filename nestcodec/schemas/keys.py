"""Recognises unique keys, and makes fresh ones in a like format."""

import math
import re
import string
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.arrays import is_text, spans
from nestcodec.counting import MIN_RECORDS, holders
from nestcodec.schemas.characters import from_points, to_points
from nestcodec.schemas.grid import limits, raw

_KEY_NAME = re.compile(r"(?i:(^|[^a-z])(id|key|pk|sk|uuid|guid|index|serial|no|nr)$)|[a-z]I[dD]$")
_SYMBOL_SETS = [string.digits, "abcdef", "ABCDEF", string.ascii_lowercase[6:], string.ascii_uppercase[6:]]
_CROWDED = 1e-3  # from this share of the possible keys, random ones would too often be real ones
_LARGEST_CYCLE = 2**40


def _round_up(number: int) -> int:
    """Give the next number with one significant digit, which shows only the size of the greatest real key."""
    magnitude = 10 ** (len(str(abs(number))) - 1)
    return (number // magnitude + 1) * magnitude


def _scatter(serials: np.ndarray, cycle: int, seed: int) -> np.ndarray:
    """Permute the numbers below `cycle`. The product is taken in two halves so that it cannot overflow."""
    stride = next(n for n in range(int(cycle * 0.618) + 1, 2 * cycle + 2) if math.gcd(n, cycle) == 1)
    high, low = np.divmod(serials % cycle, 2**20)
    return (high * (stride * 2**20 % cycle) + low * stride + seed % cycle) % cycle


@dataclass(frozen=True, eq=False)
class KeyFormat:
    """Keys count up from `first`, which is past every real key, or else are scattered over a far larger space.

    An integer key's space is `first + stride × (0 .. cycle)`. A string has one of `alphabets[p]` at each position p.
    """

    scattered: bool
    first: int = 0
    cycle: int = 0
    stride: int = 1
    alphabets: tuple[np.ndarray, ...] = ()
    fixed_length: bool = False

    def values(self, serials: np.ndarray, seed: int, kind: pa.DataType) -> pa.Array:
        if is_text(kind):
            return self._strings(serials, seed, kind)
        most = int(serials.max(initial=0))
        if most >= self.cycle:
            raise OverflowError(f"{kind} has room for only {self.cycle:,} fresh keys")
        numbers = _scatter(serials, self.cycle, seed) if self.scattered else serials
        keys = numbers.astype(np.uint64) * np.uint64(self.stride) + np.uint64(self.first % 2**64)
        return pa.array(keys.astype(kind.to_pandas_dtype()))

    def _strings(self, serials: np.ndarray, seed: int, kind: pa.DataType) -> pa.Array:
        laps, numbers = np.divmod(serials + self.first, self.cycle)
        if self.scattered:
            numbers = _scatter(numbers, self.cycle, seed)
        points, covered = np.zeros((len(serials), len(self.alphabets)), np.uint32), 1
        stirred = (serials.astype(np.uint64) + np.uint64(seed % 2**64)) * np.uint64(0x9E3779B97F4A7C15)
        for place, alphabet in reversed(list(enumerate(self.alphabets))):
            if covered < self.cycle:
                (numbers, digit), covered = np.divmod(numbers, len(alphabet)), covered * len(alphabet)
            else:
                stirred = (stirred ^ (stirred >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(1)
                digit = (stirred >> np.uint64(32)) % np.uint64(len(alphabet))
            points[:, place] = alphabet[digit]
        if not laps.any():
            return from_points(np.full(len(serials), points.shape[1]), points.reshape(-1), kind)
        if self.fixed_length:
            raise OverflowError(f"its fixed width has room for only {self.cycle - self.first:,} fresh keys")
        prefix = next((place for place, alphabet in enumerate(self.alphabets) if len(alphabet) > 1), 0)
        head, tail = (
            from_points(np.full(len(p), p.shape[1]), p.reshape(-1), kind) for p in np.hsplit(points, [prefix])
        )
        extra = pa.array(laps, mask=laps == 0).cast(pa.large_string()).fill_null("").cast(kind)
        return pc.binary_join_element_wise(head, extra, tail, pa.scalar("", kind))


def looks_like_key(array: pa.Array, name: str, leads: bool) -> bool:
    """Judge non-null values. `leads` says whether the field is the first of its struct."""
    if len(array) < 2 * MIN_RECORDS or pc.count_distinct(array).as_py() < len(array):
        return False
    if _KEY_NAME.search(name):
        return True
    if pa.types.is_integer(array.type):
        values = raw(array)
        return leads and len(array) >= 100 and values.min() in (0, 1) and values.max() <= len(array)
    if not is_text(array.type):
        return False
    lengths, points = to_points(array)
    return len(array) >= 50 and lengths.min() == lengths.max() <= 64 and (points == ord(" ")).mean() < 0.01


def infer_key_format(array: pa.Array, owner: np.ndarray, fixed_length: bool) -> KeyFormat:
    return _string_format(array, owner, fixed_length) if is_text(array.type) else _integer_format(array)


def _integer_format(array: pa.Array) -> KeyFormat:
    values, (least, most) = raw(array), map(int, limits(array.type))
    top = min(_round_up(int(values.max(initial=0))), most)
    bottom = max(-_round_up(-int(values.min())), least) if values.min(initial=0) < 0 else 10 ** (len(str(top - 1)) - 1)
    if len(values) < _CROWDED * (top - bottom):
        cycle = min(top - bottom, _LARGEST_CYCLE)
        return KeyFormat(True, bottom, cycle, (top - bottom) // cycle)
    first = top if most - top >= len(values) else 0  # a narrow type may leave no room above the real keys
    return KeyFormat(False, first, min(most - first + 1, 2**62))


def _string_format(array: pa.Array, owner: np.ndarray, fixed_length: bool) -> KeyFormat:
    lengths, points = to_points(array)
    length = max(int(np.bincount(lengths, minlength=1).argmax()), 1)
    usual = lengths == length
    grid = points[spans((np.cumsum(lengths) - lengths)[usual], lengths[usual])].reshape(-1, length)
    alphabets = [_alphabet(column, owner[usual], pa.types.is_large_binary(array.type)) for column in grid.T]
    if all(len(alphabet) == 1 for alphabet in alphabets):
        alphabets[-1] = _points(string.digits)
    space, cycle = math.prod(map(len, alphabets)), 1
    for alphabet in reversed(alphabets):
        if cycle * len(alphabet) > _LARGEST_CYCLE:
            break
        cycle *= len(alphabet)
    if len(array) < _CROWDED * space or cycle < space:
        return KeyFormat(True, 0, cycle, 1, tuple(alphabets), fixed_length)
    numbers = np.zeros(len(grid), np.int64)
    for column, alphabet in zip(grid.T, alphabets, strict=True):
        numbers = numbers * len(alphabet) + np.minimum(np.searchsorted(alphabet, column), len(alphabet) - 1)
    first = _round_up(int(numbers.max(initial=0)))
    if lengths.max(initial=0) > length:  # numbers without padding have already outgrown the usual length
        first = cycle * 10 ** min(int(lengths.max()) - length, 5)
    return KeyFormat(
        False, 0 if fixed_length and cycle - first < len(array) else first, cycle, 1, tuple(alphabets), fixed_length
    )


def _points(text: str) -> np.ndarray:
    return np.array(list(map(ord, text)), np.uint32)


def _alphabet(column: np.ndarray, owner: np.ndarray, binary: bool) -> np.ndarray:
    """Give the symbols that one position may hold: whole sets such as the digits, unless it holds just one letter."""
    symbols, which = np.unique(column, return_inverse=True)
    frequent = symbols[holders(which, owner, len(symbols)) >= MIN_RECORDS]
    if len(symbols) == len(frequent) == 1 and not chr(symbols[0]).isdigit():
        return frequent
    if binary and ((symbols < 32) | (symbols > 126)).any():
        return np.arange(256, dtype=np.uint32)
    sets = [points for points in map(_points, _SYMBOL_SETS) if np.isin(symbols, points).any()]
    return np.unique(np.concatenate([frequent, *sets] if len(frequent) or sets else [_points(string.digits)]))
