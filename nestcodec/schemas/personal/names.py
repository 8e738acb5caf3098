"""Made-up people, each of whom has a number, and the names, e-mails and user names that they go by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from string import Formatter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import joined
from nestcodec.privacy.avoidance import Residues
from nestcodec.schemas.key_formats import scatter
from nestcodec.schemas.templates import random_bits

ROLES = ("given", "middle", "family")
MALE, FEMALE, UNKNOWN = 0, 1, -1
_DOMAINS = pa.array(["example.com", "example.org", "example.net"], pa.large_string())  # reserved by RFC 2606
_LEAST_TAG = 100
_STYLES = {
    "": lambda words: words.field("name"),
    "upper": lambda words: pc.utf8_upper(words.field("name")),
    "lower": lambda words: pc.utf8_lower(words.field("name")),
    "initial": lambda words: pc.utf8_slice_codeunits(words.field("name"), 0, 1),
    "ascii": lambda words: words.field("ascii"),
    "letter": lambda words: pc.utf8_slice_codeunits(words.field("ascii"), 0, 1),
}


class NameLists(NamedTuple):
    """The names of one sex. Each is a struct of the `name` and its `ascii` spelling.

    Attributes:
        pairs: which of the numbers `given × len(family) + family` are in use. None is a real person's.
    """

    given: pa.Array
    middle: pa.Array
    family: pa.Array
    pairs: Residues


@dataclass(frozen=True, eq=False)
class Names:
    """One field's way of writing people. Fields with the same `lists` and `seed` write the same people.

    Attributes:
        lists, patterns: for men, then for women. A pattern, such as "{family:upper}, {given}", comes with its weight.
    """

    lists: Sequence[NameLists]
    patterns: Sequence[Sequence[tuple[str, float]]]
    female_share: float
    seed: int

    def values(self, numbers: np.ndarray, seed: int, kind: pa.DataType, sexes: np.ndarray | None = None) -> pa.Array:
        """Write the people with these numbers. Those whose sex is `UNKNOWN` get one."""
        own = random_bits(self.seed, numbers) < self.female_share * 2**32
        sexes = own if sexes is None else np.where(sexes == UNKNOWN, own, sexes)
        quantiles, parts, places = random_bits(seed + 7, numbers) / 2**32, [], []
        for sex, (lists, patterns) in enumerate(zip(self.lists, self.patterns, strict=True)):
            ends = np.cumsum([weight for _, weight in patterns])
            chosen = np.searchsorted(ends, quantiles * ends[-1], side="right")
            for k, (pattern, _) in enumerate(patterns):
                places.append(np.flatnonzero((sexes == sex) & (chosen == k)))
                parts.append(self._written(pattern, lists, numbers[places[-1]]))
        return pa.concat_arrays(parts).take(np.argsort(np.concatenate(places))).cast(kind)

    def _written(self, pattern: str, lists: NameLists, numbers: np.ndarray) -> pa.Array:
        def bits(label: int) -> np.ndarray:
            return random_bits(self.seed + label, numbers)

        pairs = lists.pairs.numbers(scatter(numbers, lists.pairs.room(len(lists.given) * len(lists.family)), self.seed))
        given, family = np.divmod(pairs, len(lists.family))
        rows = {"given": given, "middle": bits(2) % len(lists.middle), "family": family}

        def filled(slot: str, style: str) -> pa.Array:
            if slot == "domain":
                return _DOMAINS.take(bits(3) % len(_DOMAINS))
            if slot == "tag":  # tells people of one name apart
                return pa.array(_LEAST_TAG + bits(4) % (10 ** int(style) - _LEAST_TAG)).cast(pa.large_string())
            return _STYLES[style](getattr(lists, slot)).take(rows[slot])

        pieces = ((text, filled(slot, style or "") if slot else "") for text, slot, style in _parsed(pattern))
        return joined(*(part for piece in pieces for part in piece))

    def describe(self) -> dict[str, Any]:
        lists = [own._asdict() | {"pairs": own.pairs._asdict()} for own in self.lists]
        return {"lists": lists, "patterns": self.patterns, "female_share": self.female_share, "seed": self.seed}

    @staticmethod
    def restore(node: dict[str, Any]) -> Names:
        lists = [NameLists(**own | {"pairs": Residues(**own["pairs"])}) for own in node["lists"]]
        return Names(lists, node["patterns"], node["female_share"], node["seed"])


@cache
def _parsed(pattern: str) -> list[tuple[str, str | None, str | None]]:
    return [piece[:3] for piece in Formatter().parse(pattern)]
