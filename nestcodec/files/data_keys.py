"""Which keys of objects are data, and which are the names of fields.

Names are stored in models and printed, whereas the keys of a map get the protection that all values get.
"""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nestcodec.files.kinds import kind_of

Objects = Sequence[Mapping[Any, Any]]

FEWEST_HOLDERS, _MOST_FIELDS = 5, 2_000
_IDENTIFIER = re.compile(
    r".*[^\s@]@[^\s@]+\.\w+.*"  # e-mail address
    r"|(.*[\W_])?(?=[a-f-]*\d)[\da-f]{8}-?[\da-f]{4}-?[\da-f]{4}.*"  # UUID or hash
    r"|\d+(\.\d+){3}(:\d+)?|\+\d[\d ()-]{6,}",  # IP address, telephone number
    re.IGNORECASE,
)
_NUMBER_OR_DATE = re.compile(r"[-+(]?\d[-+\d.,:/ ()TWQZ]*")
_CODE = re.compile(r"(?!(sha|md|iso|rfc|crc|utf|x|p)[-_]?\d+$)(.*\d{3}.*|(.*\d+[a-z]+){2}\d.*)|.*/.*/.*", re.IGNORECASE)
_COMPOUND = re.compile(r"_*[a-z]+([_.-][a-z\d]+|[A-Z][a-z\d]*)+")  # retry_after, userAgent


def keyed_by_data(objects: Objects) -> bool:
    """Say whether the objects found at one path have keys that are values, not the names of fields.

    >>> keyed_by_data([{"ann@mail.example": 1}]), keyed_by_data([{"id": 1}, {"id": 2, "note": "late"}])
    (True, False)
    """
    return bool(data_keys(objects, np.arange(len(objects))))


def data_keys(objects: Objects, owners: np.ndarray) -> set[Any]:
    """Give the keys that are values, by their spelling or by their spread. `owners` numbers each object's record."""
    counts = holders = Counter(itertools.chain.from_iterable(objects))
    filled = sum(map(bool, objects))
    if len(counts) > _MOST_FIELDS and counts.total() < filled * len(counts) / 2:
        return {key for key in counts if 2 * counts[key] <= filled}
    loose = {key for key in counts if 2 * counts[key] <= filled or filled == 1 <= len(objects) // FEWEST_HOLDERS}
    if loose and np.any(owners[1:] == owners[:-1]):
        held = {(owner, key) for owner, found in zip(owners.tolist(), objects, strict=True) for key in found}
        holders = Counter(key for _, key in held)
    rare = {key for key in loose if holders[key] < FEWEST_HOLDERS}
    spelled = _spelled_like_data({key: str(key) for key in counts}, loose, rare)
    return spelled | (_spread_like_data(objects, counts, loose, rare) if len(loose) > 1 else set())


def _spelled_like_data(texts: dict[Any, str], loose: set[Any], rare: set[Any]) -> set[Any]:
    found = {key for key, text in texts.items() if _IDENTIFIER.fullmatch(text)}
    numbers = {key for key, text in texts.items() if _NUMBER_OR_DATE.fullmatch(text)}
    # Years or percentiles that every object has serve as names.
    if len(numbers) == len(texts) and (loose or max(map(len, texts.values()), default=0) > 4):
        return numbers
    codes = numbers | {key for key in loose if _CODE.fullmatch(texts[key])}
    if codes & rare:
        found |= codes & loose
    # A name among fields that are spelled otherwise. One capital may be a slip, but not two, nor a full name.
    capitalised = {key for key, text in texts.items() if text[:1].isupper() and not re.search(r"[a-z][-_A-Z]", text)}
    if capitalised <= loose and len(loose) < len(texts) and len(capitalised & rare) > 1:
        found |= capitalised
    full_names = {key for key, text in texts.items() if " " in text and text.istitle()}
    if full_names & rare and all(key in loose for key, text in texts.items() if " " in text):
        found |= full_names
    stems = {key: re.sub(r"\d+", "0", texts[key]) for key in loose}  # u1, u2, u7
    numbered = Counter(stems[key] for key in rare)
    return found | {key for key, stem in stems.items() if numbered[stem] > 2}


def _spread_like_data(objects: Objects, counts: Counter[Any], loose: set[Any], rare: set[Any]) -> set[Any]:
    """Values keep bringing new keys, all for one kind of thing. Optional fields are few, and each is its own thing."""
    kinds: dict[Any, str] = {}
    first_holder: dict[Any, int] = {}
    for position, found in enumerate(objects):
        for key in found.keys() - kinds.keys():
            first_holder.setdefault(key, position)
            if found[key] is not None:
                kinds[key] = kind_of(type(found[key]))
    usual = Counter(kinds.get(key) for key in rare or loose).most_common(1)[0][0]
    alike = {key for key in counts if kinds.get(key, usual) == usual}
    sources = len({first_holder[key] for key in rare})  # a record with many odd fields counts once
    filled, fixed = sum(map(bool, objects)), len(counts) - len(loose)
    share_with_rare = sum(not rare.isdisjoint(found) for found in objects) / filled
    mostly_compounds = 2 * sum(bool(_COMPOUND.fullmatch(str(key))) for key in rare or loose) >= len(rare or loose)
    if len(alike) == len(counts) and not mostly_compounds:
        if not fixed and sources >= 2 and len(objects) >= FEWEST_HOLDERS:
            return loose
        if len(loose) >= 20 * max(fixed / 3, 1) and (filled == 1 or counts.total() < filled * len(counts) / 3):
            return loose
    common = len(counts) - len(rare)
    if len(rare & alike) >= 0.9 * len(rare) and not mostly_compounds:
        is_open = sources >= 12 or (sources > max(common, 2) and share_with_rare >= 0.05)
    else:
        is_open = len(rare) > common and (
            sources >= 50 or (sources >= (12 if fixed else 5) and share_with_rare >= 0.25)
        )
    if not is_open:
        return set()
    return rare | (loose & alike) if share_with_rare >= 0.05 else rare
