"""Texts in which some characters stand for a random symbol. Axes: N values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase, digits

import numpy as np
import pyarrow as pa

from nestcodec.common.arrays import positions, spans
from nestcodec.nn.noise import Noise
from nestcodec.schemas.characters import from_points, to_points
from nestcodec.schemas.codes import Template

PRIVATE = 0xE000  # the k-th character of Unicode's private area stands for any one symbol of the k-th set
_CONSONANTS, _VOWELS, _HEXITS = "bcdfgklmnprstvz", "aeiou", digits + "abcdef"
SETS = (digits, digits[1:], _CONSONANTS, _VOWELS, _CONSONANTS.upper(), _VOWELS.upper(), ascii_uppercase, _HEXITS)
DIGIT, LEADING, CONSONANT, VOWEL, BIG_CONSONANT, BIG_VOWEL, CAPITAL, HEX = map(chr, range(PRIVATE, PRIVATE + 8))
_TEXTS_OF_CODES = 256


def random_bits(seed: int, numbers: np.ndarray) -> np.ndarray:
    """Give 32 bits for each number, which depend on nothing else."""
    return np.asarray(Noise.for_records(seed, numbers).bits()).astype(np.int64)


def apportioned[Item](items: Sequence[Item], weights: Iterable[float], count: int) -> list[Item]:
    """Give `count` of the items, each as often as its weight says."""
    ends = np.cumsum(list(weights))
    return [items[k] for k in np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)]


def random_number(width: int, is_padded: bool = False) -> str:
    return (DIGIT if is_padded else LEADING) + DIGIT * (width - 1)


@dataclass(frozen=True, eq=False)
class Templates:
    texts: pa.Array
    sets: Sequence[str] = SETS

    @staticmethod
    def of_codes(templates: Sequence[Template]) -> Templates:
        spelled = [["".join(map(chr, alphabet)) for alphabet in template.alphabets] for template in templates]
        sets = sorted({symbols for one in spelled for symbols in one if len(symbols) > 1})
        texts = ["".join(chr(PRIVATE + sets.index(own)) if len(own) > 1 else own for own in one) for one in spelled]
        count = _TEXTS_OF_CODES if len(texts) > 1 else 1
        return Templates(pa.array(apportioned(texts, (one.share for one in templates), count), pa.large_string()), sets)

    def values(self, numbers: np.ndarray, seed: int, kind: pa.DataType) -> pa.Array:
        lengths, points = to_points(self.texts)
        chosen = random_bits(seed, numbers) % len(lengths)
        points, lengths = points[spans((np.cumsum(lengths) - lengths)[chosen], lengths[chosen])], lengths[chosen]
        bits = random_bits(seed + 1, np.repeat(numbers.astype(np.int64) << 16, lengths) + positions(lengths))
        for number, symbols in enumerate(self.sets):
            rows = points == PRIVATE + number
            points[rows] = np.array(list(map(ord, symbols)))[bits[rows] % len(symbols)]
        return from_points(lengths, points, kind)
