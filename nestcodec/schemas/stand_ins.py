"""Made-up values that take the place of rare and of identifying ones. They are drawn, never trained or copied."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass
from string import ascii_uppercase, digits
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_string, is_text, positions, spans
from nestcodec.common.names import Path, dotted
from nestcodec.nn.noise import Noise
from nestcodec.privacy import vocabulary
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.characters import from_points, to_points
from nestcodec.schemas.column import Column
from nestcodec.schemas.grid import Grid, raw
from nestcodec.schemas.keys import KeyFormat, infer_key_format

UNLIMITED = 2**30
_MOST_POOLED = 4096
_SHAPES_READ = 1000  # distinct values
_TEMPLATES = 64
_CONSONANTS, _VOWELS = "bcdfgklmnprstvz", "aeiou"
# In a template, the k-th character of Unicode's private area stands for any one symbol of the k-th set.
_SETS = (digits, digits[1:], _CONSONANTS, _VOWELS, _CONSONANTS.upper(), _VOWELS.upper(), ascii_uppercase)
_PRIVATE = 0xE000
_DIGIT, _LEADING, _C, _V, _BIG_C, _BIG_V, _CAPITAL, _WORD, _NAME, _SHOUT = map(chr, range(_PRIVATE, _PRIVATE + 10))
_SYLLABLES = {_WORD: (_C + _V) * 5, _NAME: _BIG_C + (_V + _C) * 5, _SHOUT: (_BIG_C + _BIG_V) * 5}
_USUAL_SHAPES = {
    "e-mail": f"{_WORD}.{_WORD}@example.com",  # a domain that is reserved for examples
    "phone": f"+{_LEADING}{_DIGIT * 10}",
    "address": f"{_LEADING}{_DIGIT * 2} {_NAME} Street",
    "account": _LEADING + _DIGIT * 11,
}
_TOKEN = re.compile(r"\d+|[^\W\d_]+|[\ue000-\uf8ff]")


@dataclass(frozen=True, eq=False)
class Templates:
    """Texts in which some characters stand for a random digit or letter."""

    texts: pa.Array

    def values(self, numbers: np.ndarray, seed: int, kind: pa.DataType) -> pa.Array:
        noise, (lengths, points) = Noise.for_records(seed, numbers), to_points(self.texts)
        chosen = noise.bits() % len(lengths)
        points, lengths = points[spans((np.cumsum(lengths) - lengths)[chosen], lengths[chosen])], lengths[chosen]
        places = np.repeat(numbers.astype(np.int64) << 16, lengths) + positions(lengths)
        bits = Noise.for_records(seed + 1, places).bits()
        for number, symbols in enumerate(_SETS):
            rows = points == _PRIVATE + number
            points[rows] = np.array(list(map(ord, symbols)))[bits[rows] % len(symbols)]
        return from_points(lengths, points, kind)


StandIns: TypeAlias = pa.Array | Templates | KeyFormat


def stand_in_values(source: StandIns, numbers: np.ndarray, kind: pa.DataType, seed: int) -> pa.Array:
    """Give the stand-ins with these numbers. For one seed, a number always gives the same value."""
    if isinstance(source, pa.Array):
        return source.take(numbers)
    return source.values(numbers.astype(np.int64), seed, _key_type(kind)).cast(kind, safe=False)


def _key_type(kind: pa.DataType) -> pa.DataType:
    return pa.int64() if pa.types.is_floating(kind) else kind


def key_format(keys: pa.Array, owner: np.ndarray, fixed_length: bool) -> KeyFormat:
    return infer_key_format(keys.cast(_key_type(keys.type), safe=False), owner, fixed_length)


def field_seed(path: Path) -> int:
    """Give each field stand-ins of its own, which are the same in every sample."""
    return zlib.crc32(dotted(path).encode())


def infer_stand_ins(column: Column, labels: pa.Array, count: int) -> tuple[StandIns, int]:
    """Give about `count` stand-ins in the format of the field's values, of which only `labels` may be shown."""
    kind, distinct, identifier = column.values.type, column.values.unique(), column.identifier
    if count < UNLIMITED:  # so that it shows only the rough number of real values
        count -= count % 10 ** (len(str(count)) - 1)
    if is_string(kind) and identifier != "key":
        source: StandIns = _templates(distinct, labels, identifier)
    elif identifier or is_text(kind) or not len(labels):
        source = key_format(distinct, np.arange(len(distinct)), column.has_fixed_length)
        count = min(count, len(distinct), max(source.cycle, 1))
    else:
        source = _past(labels, 8 * min(count, _MOST_POOLED))
    if isinstance(source, KeyFormat) or (isinstance(source, Templates) and count > _MOST_POOLED):
        return source, count
    # Few values are listed, so that none is a real one. A format too narrow to leave any gives way to words.
    for choice in (source, Templates(_spelled_out([_NAME]))) if is_string(kind) else (source,):
        pool = stand_in_values(choice, np.arange(8 * min(count, _MOST_POOLED)), kind, field_seed(column.path))
        if len(pool := pool.filter(pc.invert(pc.is_in(pool, distinct))).unique()[:count]):
            break
    return pool, len(pool)


def _past(labels: pa.Array, count: int) -> pa.Array:
    """Go on from the greatest label in the labels' usual step."""
    numbers = np.unique(raw(labels).astype(np.float64))
    numbers = numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else np.zeros(1)
    step = np.quantile(np.diff(numbers), 0.5, method="lower") if len(numbers) > 1 else 1.0
    return Grid().to_arrow(numbers[-1] + step * np.arange(1, count + 1), labels.type)


def _templates(distinct: pa.Array, labels: pa.Array, identifier: str | None) -> Templates:
    """Use the shapes that several values share, or else those of the labels, in proportion."""
    if identifier == "e-mail":
        return Templates(_spelled_out([_USUAL_SHAPES[identifier]]))
    texts = distinct.take(np.random.default_rng(0).permutation(len(distinct))[:_SHAPES_READ]).to_pylist()
    words = Counter(word for text in texts for word in set(_TOKEN.findall(text)) if word.isalpha())
    if identifier == "address":
        kept = {word for word in words if word.lower() in vocabulary.STREETS}
    else:  # a prefix, such as SKU
        kept = {word for word, count in words.items() if identifier != "name" and count > len(texts) / 2}
    counts = Counter(_shape(text, kept) for text in texts)
    shapes = [shape for shape in counts.elements() if counts[shape] >= MIN_RECORDS]
    shapes = shapes or [_shape(text, set()) for text in labels[:_SHAPES_READ].to_pylist() if not identifier]
    shapes = [shape for shape in shapes if re.search("[\ue000-\uf8ff]", shape)]
    return Templates(_spelled_out(sorted(shapes) or [_USUAL_SHAPES.get(identifier or "", _NAME)]))


def _shape(text: str, kept: set[str]) -> str:
    """Hide every digit and word, and with a word its length."""

    def hidden(match: re.Match[str]) -> str:
        token = match[0]
        if token in kept:
            return token
        if token.isdigit():
            return (_DIGIT if token[0] == "0" else _LEADING) + _DIGIT * (len(token) - 1)
        if token.isupper():
            return _CAPITAL * len(token) if len(token) <= 4 else _SHOUT
        return _WORD if token.islower() else _NAME

    return _TOKEN.sub(hidden, text)


def _spelled_out(shapes: list[str]) -> pa.Array:
    """Give each word a length, long enough that it is seldom a real one."""
    rng = np.random.default_rng(0)
    chosen = (shapes[number * len(shapes) // _TEMPLATES] for number in range(_TEMPLATES))
    texts = ["".join(_SYLLABLES.get(symbol, symbol)[: rng.integers(6, 10)] for symbol in shape) for shape in chosen]
    return pa.array(texts, pa.large_string())
