"""Recognises unique keys, and makes fresh ones in a like format."""

import math
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_text, spans
from nestcodec.privacy.holders import MIN_RECORDS, holders
from nestcodec.schemas.characters import from_points, to_points
from nestcodec.schemas.grid import limits, raw

_KEY_NAME = re.compile(r"(?i:(^|[^a-z])(id|key|pk|sk|uuid|guid|index|serial|no|nr)$)|[a-z]I[dD]$")
_SYMBOL_SETS = [string.digits, "abcdef", "ABCDEF", string.ascii_lowercase[6:], string.ascii_uppercase[6:]]
_SPARSE = 1000  # with more possible keys than this for each real one, keys look random rather than counted
_NEVER = 10**15  # and with this many, a random key is never a real one
_LARGEST_CYCLE = 2**40


def _scatter(serials: np.ndarray, cycle: int, seed: int) -> np.ndarray:
    """Permute the numbers below `cycle`. The product is taken in two halves so that it cannot overflow."""
    stride = next(n for n in range(int(cycle * 0.618) + 1, 2 * cycle + 2) if math.gcd(n, cycle) == 1)
    high, low = np.divmod(serials % cycle, 2**20)
    return (high * (stride * 2**20 % cycle) + low * stride + seed % cycle) % cycle


@dataclass(frozen=True, eq=False)
class KeyFormat:
    """Keys count up from `first`, which is past every real key, or else are scattered over a space that holds none.

    An integer key's space is `first + stride × (0 .. cycle)`, in which the type's greatest value is followed by its
    least. A string has one of `alphabets[p]` at each position p. Once a cycle is used up, scattered integers count on
    and strings grow longer, if the type allows.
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
        room = (int(limits(kind)[1]) - self.first) // self.stride + 1 if self.scattered else self.cycle
        if int(serials.max(initial=-1)) >= room:
            raise OverflowError(f"{kind} has room for only {room:,} keys that are not real ones")
        numbers = (
            np.where(serials < self.cycle, _scatter(serials, self.cycle, seed), serials) if self.scattered else serials
        )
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
            raise OverflowError(
                f"its fixed width has room for only {self.cycle - self.first:,} keys that are not real ones"
            )
        prefix = next(
            (place for place, alphabet in enumerate(self.alphabets) if len(alphabet) > 1), len(self.alphabets)
        )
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


def _rounded_past(number: int, end: int) -> int:
    """Give a round number past `number`, which shows only its size and costs at most a tenth of the room to `end`."""
    places = reversed(range(len(str(abs(number)))))
    rounded = [(number // 10**place + 1) * 10**place for place in places]
    return next(past for past in rounded if 10 * (past - number - 1) <= max(end - number, 0))


def _wanted(real: int) -> int:
    """Give the number of fresh keys that is plenty."""
    return max(100 * real, 10**6)


def _integer_format(array: pa.Array) -> KeyFormat:
    values, (least, most) = raw(array), map(int, limits(array.type))
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    top, bottom = _rounded_past(high, most), -_rounded_past(-low, -least)  # the first fresh key on each side
    counted = KeyFormat(False, top, min((most - top + 1) + (bottom - least + 1), 2**62))
    start = bottom + 1 if low < 0 else 10 ** (len(str(high)) - 1)  # of the keys that are as long as the real ones
    sparse = len(values) * _SPARSE < top - start
    if sparse and (room := min(10 ** len(str(high)), most + 1) - top) >= _wanted(len(values)):
        return KeyFormat(True, top, min(room, _LARGEST_CYCLE), max(room // _LARGEST_CYCLE, 1))
    if not sparse and counted.cycle >= len(values):
        return counted
    between = _between(values, start if sparse else bottom + 1, top)
    return between if between.cycle > min(counted.cycle, _wanted(len(values))) else counted


def _between(values: np.ndarray, start: int, stop: int) -> KeyFormat:
    """Give evenly spaced keys among the real ones, with a remainder that no real key has."""
    offsets = values[values >= start].astype(np.uint64) - np.uint64(start % 2**64)
    stride = max(-((start - stop) // _LARGEST_CYCLE), 2)
    while len(taken := np.unique(offsets % np.uint64(stride))) == stride and stride < stop - start:
        stride += stride // 8 + 1
    first = start + _least_absent(taken)
    return KeyFormat(True, first, max(-((first - stop) // stride), 0), stride)


def _least_absent(distinct: np.ndarray) -> int:
    """Give the least natural number that is not among these sorted ones."""
    return int(np.count_nonzero(distinct == np.arange(len(distinct), dtype=distinct.dtype)))


def _string_format(array: pa.Array, owner: np.ndarray, fixed_length: bool) -> KeyFormat:
    lengths, points = to_points(array)
    length, starts = max(int(np.bincount(lengths, minlength=1).argmax()), 1), np.cumsum(lengths) - lengths
    # The first symbols of every key that has enough of them.
    heads = points[spans(starts[lengths >= length], np.full((lengths >= length).sum(), length))].reshape(-1, length)
    grid, holder = heads[lengths[lengths >= length] == length], owner[lengths == length]
    alphabets = [_alphabet(column, holder, pa.types.is_large_binary(array.type)) for column in grid.T]
    if all(len(alphabet) == 1 for alphabet in alphabets):
        alphabets[-1] = _points(string.digits)
    space = math.prod(map(len, alphabets))
    if len(array) * _NEVER < space:
        return _scattered_over(alphabets, fixed_length)
    if len(array) * _SPARSE < space or space > _LARGEST_CYCLE:
        found = [_scattered_over(_with_unused_prefix(alphabets, heads), fixed_length)]
    else:
        last = int(_numbered(grid, alphabets).max(initial=0))
        first = _rounded_past(last, space - 1) if fixed_length else _rounded_past(last, 100 * space)
        if lengths.max(initial=0) > length:  # numbers without padding have already outgrown the usual length
            first = space * 10 ** min(int(lengths.max()) - length, 5)
        found = [KeyFormat(False, first, space, 1, tuple(alphabets), fixed_length)]
    if fixed_length and found[0].cycle - found[0].first < (_wanted(len(array)) if found[0].scattered else len(array)):
        found += [_scattered_over(changed, True) for changed in _with_unused_symbols(alphabets, grid)]
    return max(found, key=lambda keys: keys.cycle - keys.first)


def _scattered_over(alphabets: Sequence[np.ndarray], fixed_length: bool) -> KeyFormat:
    cycle = 1
    for alphabet in reversed(alphabets):
        if cycle * len(alphabet) > _LARGEST_CYCLE:
            break
        cycle *= len(alphabet)
    return KeyFormat(True, 0, cycle, 1, tuple(alphabets), fixed_length)


def _numbered(grid: np.ndarray, alphabets: Sequence[np.ndarray]) -> np.ndarray:
    """Give the place in counting order of each key that these alphabets can spell."""
    numbers, spelled = np.zeros(len(grid), np.int64), np.ones(len(grid), bool)
    for column, alphabet in zip(grid.T, alphabets, strict=False):
        numbers = numbers * len(alphabet) + np.searchsorted(alphabet, column)
        spelled &= np.isin(column, alphabet)
    return numbers[spelled]


def _with_unused_prefix(alphabets: Sequence[np.ndarray], heads: np.ndarray) -> list[np.ndarray]:
    """Fix the fewest first symbols to ones that no real key starts with. The keys must not fill the whole space."""
    for length in range(1, len(alphabets) + 1):
        sizes = [len(alphabet) for alphabet in alphabets[:length]]
        backwards = math.prod(sizes) - 1 - _numbered(heads, alphabets[:length])  # high prefixes look like new keys
        if (skipped := _least_absent(np.unique(backwards))) < math.prod(sizes):
            break
    number = math.prod(sizes) - 1 - skipped
    prefix: list[np.ndarray] = []
    for alphabet in reversed(alphabets[:length]):
        number, digit = divmod(number, len(alphabet))
        prefix.insert(0, alphabet[[digit]])
    return [*prefix, *alphabets[length:]]


def _with_unused_symbols(alphabets: Sequence[np.ndarray], grid: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each position, give the alphabets with symbols there that lie above or below those of all real keys."""
    printable = ((grid >= 32) & (grid <= 126)).all()
    symbols = np.sort(_points(string.digits + string.ascii_letters)) if printable else np.arange(256, dtype=np.uint32)
    for place, column in enumerate(grid.T if len(grid) else ()):
        if len(unused := symbols[(symbols > column.max()) | (symbols < column.min())]):
            yield [*alphabets[:place], unused, *alphabets[place + 1 :]]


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
