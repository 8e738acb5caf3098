"""Made-up values that take the place of rare and of identifying ones. They are drawn, never trained or copied."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_uppercase, digits
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_string, is_text, positions, spans
from nestcodec.common.names import Path, dotted
from nestcodec.nn.noise import Noise
from nestcodec.privacy import vocabulary
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.characters import from_points, to_points
from nestcodec.schemas.grid import Grid, raw
from nestcodec.schemas.keys import KeyFormat, infer_key_format

UNLIMITED = 2**30
_MOST_POOLED = 4096
_SHAPES_READ = 1000  # distinct values
_TEMPLATES = 64
_CONSONANTS, _VOWELS, _HEXITS = "bcdfgklmnprstvz", "aeiou", digits + "abcdef"
# In a template, the k-th character of Unicode's private area stands for any one symbol of the k-th set.
_SETS = (digits, digits[1:], _CONSONANTS, _VOWELS, _CONSONANTS.upper(), _VOWELS.upper(), ascii_uppercase, _HEXITS)
_PRIVATE = 0xE000
_DIGIT, _LEADING, _C, _V, _BIG_C, _BIG_V, _CAPITAL, _HEX, _WORD, _NAME, _SHOUT = map(
    chr, range(_PRIVATE, _PRIVATE + 11)
)
_SYLLABLES = {_WORD: (_C + _V) * 5, _NAME: _BIG_C + (_V + _C) * 5, _SHOUT: (_BIG_C + _BIG_V) * 5}
_USUAL_SHAPES = {
    "e-mail": f"{_WORD}.{_WORD}@example.com",  # a domain that is reserved for examples
    "phone": f"+{_LEADING}{_DIGIT * 10}",
    "address": f"{_LEADING}{_DIGIT * 2} {_NAME} Street",
    "account": _LEADING + _DIGIT * 11,
}
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d %b %Y", "%b %d, %Y", "%Y-%m")
_MOMENTS = (*_DAYS, "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%H:%M:%S", "%H:%M")
_HASH = re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f-]{8,}")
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


class Originals(NamedTuple):
    """The real values of a field, with whose each is."""

    path: Path
    values: pa.Array
    owner: np.ndarray
    identifier: str | None
    has_fixed_length: bool


def stand_in_values(source: StandIns, numbers: np.ndarray, kind: pa.DataType, seed: int) -> pa.Array:
    """Give the stand-ins with these numbers. For one seed, a number always gives the same value."""
    if isinstance(source, pa.Array):
        return source.take(numbers)
    return source.values(numbers.astype(np.int64), seed, _key_type(kind)).cast(_wide(kind), safe=False).cast(kind)


def _key_type(kind: pa.DataType) -> pa.DataType:
    return pa.int64() if pa.types.is_floating(kind) or pa.types.is_decimal(kind) else kind


def _wide(kind: pa.DataType) -> pa.DataType:
    """Arrow casts integers only to a decimal that could hold any of them."""
    return pa.decimal128(38) if pa.types.is_decimal(kind) else kind


def key_format(keys: pa.Array, owner: np.ndarray, fixed_length: bool) -> KeyFormat:
    known = ~keys.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    return infer_key_format(keys.filter(known).cast(_key_type(keys.type), safe=False), owner[known], fixed_length)


def field_seed(path: Path) -> int:
    """Give each field stand-ins of its own, which are the same in every sample."""
    return zlib.crc32(dotted(path).encode())


def infer_stand_ins(originals: Originals, labels: pa.Array, count: int) -> tuple[StandIns, int]:
    """Give about `count` stand-ins in the format of the field's values, of which only `labels` may be shown."""
    kind, identifier, encoded = originals.values.type, originals.identifier, originals.values.dictionary_encode()
    distinct, owner = encoded.dictionary, originals.owner[np.unique(encoded.indices, return_index=True)[1]]
    if count < UNLIMITED:
        count = _rough(count)
    if is_string(kind) and identifier != "key":
        # One value of each person, or a word that runs through someone's notes would pass for a shared one.
        texts = distinct.take(np.random.default_rng(0).permutation(np.unique(owner, return_index=True)[1]))
        return _texts(originals, distinct, texts[:_SHAPES_READ], labels, count)
    if identifier or is_text(kind) or not len(labels):
        keys = key_format(distinct, owner, originals.has_fixed_length)
        room = keys.cycle - keys.first if keys.fixed_length else keys.cycle
        return keys, min(count, len(distinct), max(room, 1))
    # A run with a gap would show the real value that was left out.
    runs = (run for run in _runs(labels, min(count, _MOST_POOLED)) if not pc.is_in(run, distinct).true_count)
    pool = next(runs, labels[:0])
    return pool, len(pool)


def _rough(count: int) -> int:
    """Keep one digit, so that it shows only the rough number of real values."""
    return count - count % 10 ** (len(str(count)) - 1)


def _texts(
    originals: Originals, distinct: pa.Array, texts: pa.Array, labels: pa.Array, count: int
) -> tuple[StandIns, int]:
    """Few values are listed, so that none is a real one. A list of all that are left would show the real ones."""
    kind, seed = distinct.type, field_seed(originals.path)
    wanted = min(count, _rough(len(distinct)), _MOST_POOLED)
    draws = np.arange(8 * wanted + 64)

    def pool(drawn: pa.Array) -> pa.Array | None:
        free = drawn.filter(pc.invert(pc.is_in(drawn, distinct))).unique()
        return free[:wanted] if len(free) >= 2 * wanted else None

    for moments in () if originals.identifier else _moments(texts, len(draws), seed):
        if (listed := pool(moments.cast(kind))) is not None:
            return listed, wanted
    templates = _templates(texts, labels, originals.identifier)
    if count > _MOST_POOLED:
        return templates, count
    while (listed := pool(templates.values(draws, seed, kind))) is None:  # the last random symbol is doubled
        templates = Templates(pc.replace_substring_regex(templates.texts, "^((?s).*)([\ue000-\uf8ff])", r"\1\2\2"))
    return listed, wanted


def _moments(texts: pa.Array, count: int, seed: int) -> Iterator[pa.Array]:
    """If the texts are dates or times, draw valid ones: from the years that five people span, then from more."""
    for spelling in _MOMENTS:
        parsed = pc.strptime(texts, spelling, "s", error_is_null=True).drop_null()
        years = np.sort(pc.year(parsed).to_numpy())
        if len(years) > 0.9 * len(texts) and years[0] >= 1000:
            first, last = np.sort(years[[MIN_RECORDS - 1, -MIN_RECORDS]]) if len(years) >= MIN_RECORDS else (2000, 2000)
            for more in (0, 5, 50):
                bounds = (np.array([first - more, last + 1]) - 1970).astype("datetime64[Y]")
                ends = bounds.astype("datetime64[s]").astype(np.int64)
                seconds = np.random.default_rng(seed).uniform(ends[0], ends[1], count).astype(np.int64)
                yield pc.strftime(pa.array(seconds, pa.timestamp("s")), spelling)
            return


def _runs(labels: pa.Array, count: int) -> Iterator[pa.Array]:
    """Go on in the labels' usual step: from the greatest, then from further and further past it, then downwards."""
    numbers = np.unique(raw(labels).astype(np.float64))
    numbers = numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else np.zeros(1)
    usual = np.quantile(np.diff(numbers), 0.5, method="lower") if len(numbers) > 1 else 1.0
    for start, step in ((numbers[-1], usual), (numbers[0], -usual)):
        for skipped in (0, *10 ** np.arange(1, 10)):
            yield Grid().to_arrow(start + step * (skipped + np.arange(1, count + 1)), labels.type).unique()


def _templates(values: pa.Array, labels: pa.Array, identifier: str | None) -> Templates:
    """Use the shapes that several values share, or else those of the labels, in proportion."""
    if identifier == "e-mail":
        return Templates(_spelled_out([_USUAL_SHAPES[identifier]]))
    texts = values.to_pylist()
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

    if _HASH.fullmatch(text):
        return re.sub("[^-]", _HEX, text)
    # To a regular expression, the vowel signs of Indic scripts are no letters.
    return _TOKEN.sub(hidden, "".join(symbol for symbol in text if unicodedata.category(symbol)[0] != "M"))


def _spelled_out(shapes: list[str]) -> pa.Array:
    """Give each word a length, long enough that it is seldom a real one."""
    rng = np.random.default_rng(0)
    chosen = (shapes[number * len(shapes) // _TEMPLATES] for number in range(_TEMPLATES))
    texts = ["".join(_SYLLABLES.get(symbol, symbol)[: rng.integers(6, 10)] for symbol in shape) for shape in chosen]
    return pa.array(texts, pa.large_string())
