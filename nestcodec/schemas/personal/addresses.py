"""Street addresses in the data's layout and language."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.privacy.avoidance import secret_rng
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.characters import hashed
from nestcodec.schemas.personal import lexicon
from nestcodec.schemas.templates import CAPITAL, DIGIT, Templates, apportioned, random_number

_TEXTS = 1024
_TYPES = frozenset(["st", "ave", "av", "rd", "ln", "dr", "blvd", "ct", "pl", "hwy", "pkwy", "sq", "close", "highway"])
_UNITS = frozenset(["apt", "apartment", "suite", "ste", "unit", "flat", "floor", "studio", "room", "box", "po"])
_DIRECTIONS = frozenset(["n", "s", "e", "w", "nw", "ne", "sw", "se", "north", "south", "east", "west"])
_ENGLISH = r"(?i)\w\.? (street|st|avenue|ave|road|rd|lane|ln|drive|dr|boulevard|blvd|court|ct|way|terrace|apt|suite)\b"
_TOKEN = re.compile(r"\d+(?:st|nd|rd|th)?|[^\W\d_]+(?:['’-][^\W\d_]+)*\.?|\W")
_COMPARED = 200  # real addresses, which tell a language
Layout = tuple[str, ...]  # constant texts, and slots such as <type>


def _slots(address: str) -> list[tuple[str, str]]:
    """Give each token's slot, or else itself, with its text. A name of several words is one slot."""
    found: list[tuple[str, str]] = []
    for token in _TOKEN.findall(address):
        word, seen = token.lower().rstrip("."), [slot for slot, _ in found]
        if token[0].isdigit():
            slot = random_number(len(token), token[0] == "0") if token.isdigit() else "<name>"
        elif not token[0].isalpha():
            slot = token
        elif word in _UNITS:
            slot = "<unit>"
        elif (word in _TYPES or word in lexicon.street_types()) and "<name>" in seen[-2:]:
            slot = "<type>"
        elif len(word) <= 2 and token.isupper():
            slot = "<direction>" if word in _DIRECTIONS and "<type>" not in seen else "<state>"
            slot = CAPITAL * len(word) if seen and seen[-1][-1] not in " ,\n" else slot
        else:
            slot = "<city>" if "<name>" in seen and {",", "\n"} & {*seen[seen.index("<name>") :]} else "<name>"
        if slot in ("<name>", "<city>") and seen[-2:] == [slot, " "]:
            del found[-2:]
        found.append((slot, token))
    return found


def _english(addresses: Sequence[str], rng: np.random.Generator) -> list[str]:
    """Fill the layouts that five people share with new names, and with the words such as "Road" that five share."""
    parsed = [_slots(address) for address in addresses]
    counts = Counter(tuple(slot for slot, _ in slots) for slots in parsed)
    layouts: list[Layout] = sorted(own for own, count in counts.items() if count >= MIN_RECORDS and "<name>" in own)
    words: dict[str, list[str]] = defaultdict(list)
    for (slot, word), count in sorted(Counter(pair for slots in parsed for pair in set(slots)).items()):
        words[slot] += [word] * count * (count >= MIN_RECORDS)
    if len(words["<type>"]) < len(addresses) / 4:
        words["<type>"] += ["Street", "Avenue", "Road", "Drive", "Lane"] * (1 + len(addresses) // 10)
    usual = {"<unit>": ["Apt"], "<direction>": [*"NSEW"], "<state>": [CAPITAL * 2]}
    pools = {slot: words[slot] or own for slot, own in usual.items()} | {"<type>": words["<type>"]}
    pools["<name>"] = lexicon.lexicon(lexicon.DEFAULT_LOCALE, "male").family
    if any("<city>" in layout for layout in layouts):
        pools["<city>"] = lexicon.made_up(lexicon.DEFAULT_LOCALE, "city", _TEXTS // 4)
    layouts = layouts or [(random_number(3), " ", "<name>", " ", "<type>")]
    return [
        "".join(pools[slot][rng.integers(len(pools[slot]))] if slot in pools else slot for slot in layout)
        for layout in apportioned(layouts, (counts[layout] or 1 for layout in layouts), _TEXTS)
    ]


def _local(addresses: Sequence[str], locale: str, rng: np.random.Generator) -> list[str]:
    """Take Faker's streets or its whole addresses, whichever are more like the data's."""
    script, length = lexicon.script_of(addresses), np.median([len(address) for address in addresses])

    def distance(what: str) -> float:
        texts = lexicon.made_up(locale, what, 40)
        return abs(np.median([len(text) for text in texts]) - length) if lexicon.script_of(texts) == script else np.inf

    texts = lexicon.made_up(locale, min(("street_address", "address"), key=distance), _TEXTS, int(rng.integers(2**32)))
    separator = "\n" if _most(addresses, lambda address: "\n" in address) else ", "
    # The first digit of each number stays, so that it is padded as the locale's are.
    return [re.sub(r"(?<=[0-9])[0-9]", DIGIT, text.replace("\n", separator)) for text in texts]


def _most(addresses: Sequence[str], test: Callable[[str], object], share: float = 0.5) -> bool:
    return sum(map(bool, map(test, addresses))) > share * len(addresses)


def _wording(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(texts), "[0-9\ue000-\uf8ff]", "")


def address_templates(addresses: Sequence[str], real: pa.Array) -> Templates:
    """`addresses` are of different people. No stand-in is in the street of any `real` one, if there are others."""
    rng, is_english = secret_rng(hashed(real)), _most(addresses, re.compile(_ENGLISH).search, 0.3)
    is_english = is_english or len(addresses) < MIN_RECORDS
    locale = lexicon.DEFAULT_LOCALE if is_english else lexicon.address_locale(addresses[:_COMPARED])
    made = _english(addresses, rng) if locale == lexicon.DEFAULT_LOCALE else _local(addresses, locale, rng)
    case = str.upper if _most(addresses, str.isupper) else str.lower if _most(addresses, str.islower, 0.9) else str
    texts = pa.array(sorted(map(case, made)), pa.large_string())
    new = texts.filter(pc.invert(pc.is_in(_wording(texts), _wording(real))))
    return Templates(new if len(new) > len(texts) / 10 else texts)
