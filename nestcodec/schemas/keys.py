"""Recognises unique keys, and finds a format in which fresh ones are like them and never equal to one."""

import math
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_text
from nestcodec.privacy.avoidance import free_residues
from nestcodec.privacy.holders import MIN_RECORDS, most_odd, without_outliers
from nestcodec.schemas.characters import to_points
from nestcodec.schemas.codes import (
    BYTES,
    DIGITS,
    Alphabets,
    are_codes,
    distinct_values,
    find_templates,
    grid_of,
    is_nearly_all,
    points_of,
    widened,
)
from nestcodec.schemas.grid import limits, raw
from nestcodec.schemas.key_formats import KeyFormat, KeyMixture, Keys

_KEY_NAME = re.compile(r"(?i:(^|[^a-z])(id|key|pk|sk|uuid|guid|index|serial|no|nr)$)|[a-z]I[dD]$")
_SPARSE = 1000  # with more possible keys than this for each real one, integers look random rather than counted
_DENSE = 20  # and with fewer than this, codes look counted
_NEVER = 10**15  # with this many, a random key is never a real one
_LARGEST_CYCLE = 2**40
_PERIOD = 1000  # of the turns that several templates take


def looks_like_key(array: pa.Array, name: str, leads: bool) -> bool:
    """Judge non-null values, of which a few may be odd. `leads` says whether the field is the first of its struct."""
    count, distinct, odd = len(array), array.unique(), most_odd(len(array) + MIN_RECORDS)
    if count < 2 * MIN_RECORDS or count - len(distinct) > odd:
        return False
    if _KEY_NAME.search(name):
        return True
    if pa.types.is_integer(array.type):
        values = np.sort(raw(distinct))
        is_serial = np.sum((values < 0) | (values > count + odd)) <= odd and values[values >= 0][0] <= 1 + odd
        return bool(leads and count >= 100 - odd and is_serial)
    if not is_text(array.type) or count < 50 - odd:
        return False
    lengths, _ = to_points(distinct)
    width = int(np.bincount(lengths).argmax())
    is_fixed = 0 < width <= 64 and np.sum(lengths != width) <= odd
    return bool(is_fixed and (grid_of(distinct, width) == ord(" ")).mean() < 0.01) or are_codes(distinct)


def infer_key_format(array: pa.Array, owner: np.ndarray, fixed_length: bool) -> Keys:
    if not is_text(array.type):
        return _integer_format(array)
    return _string_format(*distinct_values(array, owner), fixed_length)


def _rounded_past(number: int, end: int) -> int:
    """Give a round number past `number`, which shows only its size and costs at most a tenth of the room to `end`."""
    places = reversed(range(len(str(abs(number)))))
    rounded = [(number // 10**place + 1) * 10**place for place in places]
    return next(past for past in rounded if 10 * (past - number - 1) <= max(end - number, 0))


def _wanted(real: int) -> int:
    """Give the number of fresh keys that is plenty."""
    return max(100 * real, 10**6)


def _integer_format(array: pa.Array) -> KeyFormat:
    values, (least, most) = without_outliers(raw(array)), map(int, limits(array.type))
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


def _string_format(keys: pa.Array, owner: np.ndarray, fixed_length: bool) -> Keys:
    templates = find_templates(keys, owner)
    choices = [_with_variety(template.alphabets) for template in templates]
    if len(choices) == 1:
        return _template_format(keys, choices[0], fixed_length)
    # Numbers without padding are one series, whatever their widths.
    series = widened(max(choices, key=len), constants_too=True)
    is_series = len({*map(len, choices)}) > 1 and is_nearly_all(len(_counters(keys, series)), len(keys))
    if is_series and (counted := _counted(keys, series, fixed_length)):
        return counted
    formats = tuple(_template_format(keys, alphabets, fixed_length) for alphabets in choices)
    return KeyMixture(formats, tuple(max(round(template.share * _PERIOD), 1) for template in templates))


def _with_variety(alphabets: Alphabets) -> Alphabets:
    return alphabets if max(map(len, alphabets)) > 1 else (*alphabets[:-1], DIGITS)


def _template_format(keys: pa.Array, alphabets: Alphabets, fixed_length: bool) -> KeyFormat:
    """Depart from the template only as far as it takes to find room."""
    grid = grid_of(keys, len(alphabets))
    count = int(_spelled(grid, alphabets).sum())
    if len(keys) * _NEVER < math.prod(map(len, alphabets)):
        return replace(_scattered_over(alphabets, fixed_length), first=1)  # the key numbered 0 may end in zeros
    for wide in (widened(alphabets), widened(alphabets, constants_too=True)):
        counted = _counted(keys, wide, fixed_length)
        found = [*filter(None, [counted]), *(_avoiding(grid, own, fixed_length) for own in (alphabets, wide))]
        best = next((one for one in found if one.room >= 10 * count), max(found, key=lambda one: one.room))
        if best.room >= count:
            break
    if fixed_length and best.room < 10 * count:
        others = (_scattered_over(changed, True) for changed in _with_unused_symbols(wide, grid))
        return best if best.room >= 2 * count else max([best, *others], key=lambda one: one.room)
    if best.room < max(count, 1):  # they will soon grow longer
        return counted or (best if best.room > 0 else replace(best, scattered=False, first=best.cycle, residues=None))
    return best


def _counters(keys: pa.Array, alphabets: Alphabets) -> np.ndarray:
    """Give the numbers in the keys, of any width, if the template is one number in a constant frame."""
    varying = [place for place, alphabet in enumerate(alphabets) if len(alphabet) > 1]
    number = alphabets[varying[0] : varying[-1] + 1]
    if len(number) > 12 or not all(np.array_equal(alphabet, DIGITS) for alphabet in number):
        return np.zeros(0, np.int64)
    frame = alphabets[: varying[0]], alphabets[varying[-1] + 1 :]
    start, end = ("".join(rf"\x{{{int(symbol):x}}}" for (symbol,) in part) for part in frame)
    digits = pc.extract_regex(keys, rf"^{start}(?P<number>\d{{1,15}}){end}$").drop_null().field(0)
    return digits.cast(pa.large_string()).cast(pa.int64()).to_numpy()


def _counted(keys: pa.Array, alphabets: Alphabets, fixed_length: bool) -> KeyFormat | None:
    """Count on from past the last key, if the keys count."""
    numbers, space = without_outliers(_counters(keys, alphabets)), math.prod(map(len, alphabets))
    if not len(numbers) or np.ptp(numbers) > _DENSE * len(numbers):
        return None
    last = int(numbers.max())
    return KeyFormat(
        False, _rounded_past(last, space - 1 if last < space else 100 * last), space, 1, alphabets, fixed_length
    )


def _avoiding(grid: np.ndarray, alphabets: Alphabets, fixed_length: bool) -> KeyFormat:
    """Scatter keys over the template, with last symbols that no real key has."""
    keys, real = _scattered_over(alphabets, fixed_length), grid[_spelled(grid, alphabets)]
    numbers = np.zeros(len(real), np.int64)
    for column, alphabet in zip(real.T, alphabets, strict=True):
        numbers = (numbers * len(alphabet) + np.searchsorted(alphabet, column)) % keys.cycle
    return replace(keys, residues=free_residues(numbers, keys.cycle, _wanted(len(real))))


def _scattered_over(alphabets: Sequence[np.ndarray], fixed_length: bool) -> KeyFormat:
    cycle = 1
    for alphabet in reversed(alphabets):
        if cycle * len(alphabet) > _LARGEST_CYCLE:
            break
        cycle *= len(alphabet)
    return KeyFormat(True, 0, cycle, 1, tuple(alphabets), fixed_length)


def _spelled(grid: np.ndarray, alphabets: Alphabets) -> np.ndarray:
    """Mark the keys that fit a template."""
    return np.all([np.isin(column, alphabet) for column, alphabet in zip(grid.T, alphabets, strict=True)], axis=0)


def _with_unused_symbols(alphabets: Sequence[np.ndarray], grid: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each position, give the alphabets with symbols there that lie above or below those of all real keys."""
    printable = ((grid >= 32) & (grid <= 126)).all()
    symbols = points_of(string.digits + string.ascii_letters) if printable else BYTES
    for place, column in enumerate(grid.T if len(grid) else ()):
        if len(unused := symbols[(symbols > column.max()) | (symbols < column.min())]):
            yield [*alphabets[:place], unused, *alphabets[place + 1 :]]
