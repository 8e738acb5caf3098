"""Phone numbers in the data's layouts, in the ranges that are set aside for fiction where a country has them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.templates import DIGIT, LEADING, PRIVATE, SETS, Templates, apportioned

_TEXTS = 128
_SETS = (*SETS, "23456789", "02345678")
_AREA = chr(PRIVATE + len(SETS)) + chr(PRIVATE + len(SETS) + 1) + DIGIT  # in North America
_COUNTRY = r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|\d{3}"
_LONG_DISTANCE = r"1(?=[ .(-]+\d{3}\D*\d{3}\D*\d{4}$)"  # in North America
_PARTS = re.compile(rf"(?P<start>(?:\+|00)(?P<country>{_COUNTRY})|{_LONG_DISTANCE})?(?P<rest>.*)", re.S)
_EXTENSION = re.compile(r"(?i)(?=x|ext|#)")
# For each country, the first digits of its fictional numbers, by how the real number starts.
_FICTION = {
    "1": {"": [_AREA + "55501"]},
    "44": {
        "7": ["7700900"],
        "2": ["2079460"],
        "": [f"{area}4960" for area in (113, 114, 115, 116, 117, 118, 121, 161)],
    },
    "33": {"6": ["63998"], "7": ["63998"], "": ["19900", "26191", "35301", "46571", "53649"]},
    "49": {"1": ["17139200", "176040690"], "": ["3023125", "6990009", "4066969", "2214710", "8999998"]},
    "61": {"4": ["491570"], "": [area + block for area in "2378" for block in ("5550", "7010")]},
}
_USUAL = f"+1 {_AREA} 555 01{DIGIT * 2}"


def _country_of(number: str, digits: str) -> str:
    """Tell a national number by its layout, where that is one country's."""
    if re.fullmatch(r"\(?[1-9]\d\d\)?[ .-]?\d{3}[ .-]?\d{4}", number):
        return "1"
    if re.fullmatch(r"0\d([ .]\d\d){4}", number):
        return "33"
    return "44" if re.fullmatch(r"\(?0[127]\d{1,3}\)? ?\d{3,4} ?\d{3,4}", number) and len(digits) == 11 else ""


class _Reading(NamedTuple):
    layout: str  # with {} for each national digit
    starts: tuple[str, ...]  # of the fictional numbers that are like it
    first: str  # its first national digit, which tells a mobile from a landline
    is_fictional: bool


def _read(phone: str) -> _Reading:
    number, *extension = _EXTENSION.split(phone.strip().replace("{", "").replace("}", ""), maxsplit=1)
    parts = _PARTS.fullmatch(number.strip())
    start, rest = (parts["start"] or "", parts["rest"]) if parts else ("", number)
    digits = re.sub(r"\D", "", rest)
    country = (parts and parts["country"]) or start or _country_of(rest.strip(), digits)
    has_trunk = digits.startswith("0") and country != "1"
    national, layout = digits[has_trunk:], re.sub(r"\d", "{}", rest)
    ranges = _FICTION.get(country, {}) if len(national) == 10 or (country != "1" and len(national) >= 9) else {}
    starts = ranges.get(national[:1], ranges.get("", []))
    is_fictional = any(re.match(first.replace(_AREA, "..."), national) for first in starts)
    layout = start + layout.replace("{}", "0", has_trunk) + re.sub(r"\d", DIGIT, "".join(extension))
    return _Reading(layout, tuple(starts), national[:1], is_fictional)


def phone_templates(phones: Sequence[str]) -> Templates:
    """`phones` are of different people. Only layouts and country codes that five of them share are used."""
    found = [one for one in map(_read, phones) if one.first]
    # The fictional ranges are so small that stand-ins would often equal the numbers of data that uses them.
    is_taken = sum(one.is_fictional for one in found) >= MIN_RECORDS
    firsts = Counter((one.layout, one.first) for one in found)

    def starts_of(one: _Reading) -> tuple[str, ...]:
        plain = one.first if firsts[one.layout, one.first] >= MIN_RECORDS else LEADING
        return one.starts if one.starts and not is_taken else (plain,)

    counts = Counter((one.layout, starts_of(one)) for one in found)
    shared = sorted(kind for kind, count in counts.items() if count >= MIN_RECORDS)
    if not shared:
        return Templates(pa.array([_USUAL], pa.large_string()), _SETS)
    texts = []
    for turn, (layout, starts) in enumerate(apportioned(shared, map(counts.__getitem__, shared), _TEXTS)):
        texts.append(layout.format(*starts[turn % len(starts)].ljust(layout.count("{}"), DIGIT)))
    return Templates(pa.array(texts, pa.large_string()), _SETS)
