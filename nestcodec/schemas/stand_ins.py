"""Made-up values that take the place of rare and of identifying ones. They are drawn, never trained or copied."""

import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_string, is_text, matches
from nestcodec.common.names import Path, dotted
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.privacy.identifiers import is_placeholder
from nestcodec.schemas.codes import are_codes, distinct_values, find_templates, widened
from nestcodec.schemas.grid import Grid, raw
from nestcodec.schemas.key_formats import KeyFormat, KeyMixture, Keys, describe_keys, restore_keys
from nestcodec.schemas.keys import infer_key_format
from nestcodec.schemas.personal.addresses import address_templates
from nestcodec.schemas.personal.names import Names
from nestcodec.schemas.personal.people import Column, make_up, role_of
from nestcodec.schemas.personal.phones import phone_templates
from nestcodec.schemas.templates import (
    BIG_CONSONANT,
    BIG_VOWEL,
    CAPITAL,
    CONSONANT,
    DIGIT,
    HEX,
    PRIVATE,
    SETS,
    VOWEL,
    Templates,
    random_number,
)

UNLIMITED = 2**30
_MOST_POOLED = 4096
_SHAPES_READ = 1000  # distinct values
_TEMPLATES = 64
_WORD, _NAME, _SHOUT = (chr(PRIVATE + len(SETS) + k) for k in range(3))  # words of no length as yet
_SYLLABLES = {
    _WORD: (CONSONANT + VOWEL) * 5,
    _NAME: BIG_CONSONANT + (VOWEL + CONSONANT) * 5,
    _SHOUT: (BIG_CONSONANT + BIG_VOWEL) * 5,
}
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d %b %Y", "%b %d, %Y", "%Y-%m")
_MOMENTS = (*_DAYS, "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%H:%M:%S", "%H:%M")
_NETWORK_ADDRESS = r"[!-~]*\d[!-~]*"  # of a machine or a wallet, which is a code
_HASH = re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f-]{8,}")
_TOKEN = re.compile(r"\d+|[^\W\d_]+|[\ue000-\uf8ff]")


type StandIns = pa.Array | Templates | Names | Keys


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


def key_format(keys: pa.Array, owner: np.ndarray, fixed_length: bool) -> Keys:
    known = ~keys.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    return infer_key_format(keys.filter(known).cast(_key_type(keys.type), safe=False), owner[known], fixed_length)


def describe_stand_ins(source: StandIns) -> dict[str, Any]:
    if isinstance(source, KeyFormat | KeyMixture):
        return {"keys": describe_keys(source)}
    if isinstance(source, Templates):
        return {"templates": source.texts, "sets": source.sets}
    return {"names": source.describe()} if isinstance(source, Names) else {"values": source}


def restore_stand_ins(node: dict[str, Any]) -> StandIns:
    if "keys" in node:
        return restore_keys(node["keys"])
    if "templates" in node:
        return Templates(node["templates"], node.get("sets", SETS))
    return Names.restore(node["names"]) if "names" in node else node["values"]


def field_seed(path: Path) -> int:
    """Give each field stand-ins of its own, which are the same in every sample."""
    return zlib.crc32(dotted(path).encode())


def infer_stand_ins(originals: Originals, labels: pa.Array, count: int) -> tuple[StandIns, int]:
    """Give about `count` stand-ins in the format of the field's values, of which only `labels` may be shown."""
    kind, identifier = originals.values.type, originals.identifier
    distinct, owner = distinct_values(originals.values, originals.owner)
    if count < UNLIMITED:
        count = rough(count)
    if is_string(kind) and identifier != "key":
        # One value of each person, or a word that runs through someone's notes would pass for a shared one.
        texts = distinct.take(np.random.default_rng(0).permutation(np.unique(owner, return_index=True)[1]))
        texts = texts[:_SHAPES_READ]
        is_network = identifier == "address" and matches(texts, _NETWORK_ADDRESS).true_count > len(texts) / 2
        if identifier not in (None, "account") and not is_network:
            return _personal(originals, distinct, texts.filter(pc.invert(is_placeholder(texts)))), count
        is_rare = pc.invert(pc.is_in(distinct, labels)).to_numpy(zero_copy_only=False)
        return _texts(originals, distinct, texts, labels, count, _codes(distinct.filter(is_rare), owner[is_rare]))
    if identifier or is_text(kind) or not len(labels):
        keys = key_format(distinct, owner, originals.has_fixed_length)
        is_limited = keys.fixed_length or not is_text(kind)
        return keys, min(count, len(distinct), max(keys.room, 1) if is_limited else count)
    # A run with a gap would show the real value that was left out.
    runs = (run for run in _runs(labels, min(count, _MOST_POOLED)) if not pc.is_in(run, distinct).true_count)
    pool = next(runs, labels[:0])
    return pool, len(pool)


def rough(count: int) -> int:
    """Keep one digit, so that it shows only the rough number of real values."""
    return count - count % 10 ** (len(str(count)) - 1)


def _personal(originals: Originals, distinct: pa.Array, texts: pa.Array) -> StandIns:
    if originals.identifier == "phone":
        return phone_templates(texts.to_pylist())
    if originals.identifier == "address":
        return address_templates(texts.to_pylist(), distinct)
    column = Column(role_of(originals.path[-1], originals.identifier, originals.values), originals.values)
    return make_up([column], originals.owner, field_seed(originals.path))[0]


def _codes(distinct: pa.Array, owner: np.ndarray) -> Templates | None:
    """Give the templates of codes. Those that real codes nearly fill take any digits that their width allows."""
    if matches(distinct[:_SHAPES_READ], r"(\d{1,3}\.){3}\d{1,3}").true_count > len(distinct[:_SHAPES_READ]) / 2:
        octets = product([random_number(2), "1" + DIGIT * 2], repeat=3)  # in a private network
        return Templates(pa.array([".".join(["10", *own]) for own in octets], pa.large_string()))
    if not are_codes(distinct) or len(np.unique(owner)) < 4 * MIN_RECORDS:
        return None
    found = find_templates(distinct, owner)
    is_full = [math.prod(map(len, one.alphabets)) < 10 * one.share * len(distinct) for one in found]
    return Templates.of_codes(
        [
            one._replace(alphabets=widened(one.alphabets)) if full else one
            for one, full in zip(found, is_full, strict=True)
        ]
    )


def _texts(
    originals: Originals, distinct: pa.Array, texts: pa.Array, labels: pa.Array, count: int, codes: Templates | None
) -> tuple[StandIns, int]:
    """Few values are listed, so that none is a real one. A list of all that are left would show the real ones."""
    kind, seed = distinct.type, field_seed(originals.path)
    wanted = min(count, rough(len(distinct)), _MOST_POOLED)
    draws = np.arange(8 * wanted + 64)

    def pool(drawn: pa.Array) -> pa.Array | None:
        free = drawn.filter(pc.invert(pc.is_in(drawn, distinct))).unique()
        return free[:wanted] if len(free) >= 2 * wanted else None

    for moments in () if originals.identifier else _moments(texts, len(draws), seed):
        if (listed := pool(moments.cast(kind))) is not None:
            return listed, wanted
    templates = codes or _templates(texts, labels, originals.identifier)
    if count > _MOST_POOLED:
        return templates, count
    while (listed := pool(templates.values(draws, seed, kind))) is None:  # the last random symbol is doubled
        longer = pc.replace_substring_regex(templates.texts, "^((?s).*)([\ue000-\uf8ff])", r"\1\2\2")
        templates = (
            _templates(texts, labels, originals.identifier)
            if longer == templates.texts
            else Templates(longer, templates.sets)
        )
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
    texts = values.to_pylist()
    words = Counter(word for text in texts for word in set(_TOKEN.findall(text)) if word.isalpha())
    kept = {word for word, count in words.items() if count > len(texts) / 2}  # a prefix, such as SKU
    counts = Counter(_shape(text, kept) for text in texts)
    shapes = [shape for shape in counts.elements() if counts[shape] >= MIN_RECORDS]
    shapes = shapes or [_shape(text, set()) for text in labels[:_SHAPES_READ].to_pylist() if not identifier]
    shapes = [shape for shape in shapes if re.search("[\ue000-\uf8ff]", shape)]
    return Templates(_spelled_out(sorted(shapes) or [random_number(12) if identifier else _NAME]))


def _shape(text: str, kept: set[str]) -> str:
    """Hide every digit and word, and with a word its length."""

    def hidden(match: re.Match[str]) -> str:
        token = match[0]
        if token in kept:
            return token
        if token.isdigit():
            return random_number(len(token), token[0] == "0")
        if token.isupper():
            return CAPITAL * len(token) if len(token) <= 4 else _SHOUT
        return _WORD if token.islower() else _NAME

    if _HASH.fullmatch(text):
        return re.sub("[^-]", HEX, text)
    # To a regular expression, the vowel signs of Indic scripts are no letters.
    return _TOKEN.sub(hidden, "".join(symbol for symbol in text if unicodedata.category(symbol)[0] != "M"))


def _spelled_out(shapes: list[str]) -> pa.Array:
    """Give each word a length, long enough that it is seldom a real one."""
    rng = np.random.default_rng(0)
    chosen = (shapes[number * len(shapes) // _TEMPLATES] for number in range(_TEMPLATES))
    texts = ["".join(_SYLLABLES.get(symbol, symbol)[: rng.integers(6, 10)] for symbol in shape) for shape in chosen]
    return pa.array(texts, pa.large_string())
