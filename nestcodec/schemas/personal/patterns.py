"""How real names, e-mails and user names are put together, as patterns such as "{family}, Mr. {given}"."""

import re
from itertools import product
from typing import NamedTuple

from nestcodec.privacy import vocabulary
from nestcodec.schemas.personal.lexicon import in_ascii
from nestcodec.schemas.personal.names import FEMALE, MALE, UNKNOWN

JOINED = "[\u3040-\u30ff一-鿿가-힣]{2,5}"  # a Chinese, Japanese or Korean name without a space
ASIDES = r'\s*(\(.*?\)|".*?")'
_WORD = re.compile(r"[^\s,.]+\.?")
_SUFFIXES = frozenset(["jr", "sr", "ii", "iii", "iv", "md", "phd", "dds", "dvm", "esq"])
_FORMS = [
    *(
        (first, separator, second)
        for separator, (one, other) in product((".", "_", "-", ""), (("given", "family"), ("family", "given")))
        for first, second in product([f"{one}:ascii", f"{one}:letter"], [f"{other}:ascii", f"{other}:letter"])
        if "ascii" in first + second
    ),
    ("given:ascii", "", ""),
    ("family:ascii", "", ""),
]


class Reading(NamedTuple):
    pattern: str
    given: str = ""
    family: str = ""
    sex: int = UNKNOWN  # by the title


def _slot(role: str, word: str) -> str:
    letters = word.rstrip(".")
    if len(letters) == 1 and letters.isupper():
        return f"{{{role}:initial}}{word[1:]}"
    return f"{{{role}{':upper' if word.isupper() else ':lower' if word.islower() else ''}}}"


def read_name(text: str, role: str, family_first: bool) -> Reading:
    """Read a "full" name, or a "given", "middle" or "family" one. Words past the usual three are left out."""
    text = re.sub(ASIDES, "", text).strip()
    if role == "full" and re.fullmatch(JOINED, text):
        cut = 2 if len(text) > 3 else 1
        return Reading("{family}{given}", text[cut:], text[:cut])
    before, comma, _ = text.partition(",")
    words = _WORD.findall(text if role == "full" else before)
    plain = [word.rstrip(".").lower() for word in words]
    constant = {k for k, word in enumerate(plain) if word in vocabulary.TITLES or (k and word in _SUFFIXES)}
    names = [k for k, word in enumerate(words) if k not in constant and (text.islower() or not word.islower())]
    if not names:
        return Reading("")
    roles, turn = {}, len(_WORD.findall(before))
    is_inverted = bool(comma) and names[0] < turn <= names[-1]
    if role == "family" or (role == "full" and len(names) > 1):
        last = max(k for k in names if k < turn) if is_inverted else names[0 if family_first else -1]
        roles[last], names = "family", [k for k in names if k != last and (k >= turn or not is_inverted)]
    roles |= dict(zip(names, {"family": (), "middle": ["middle"]}.get(role, ["given", "middle"]), strict=False))
    slots = {k: _slot(own, words[k]) for k, own in roles.items()} | {k: words[k] for k in constant}
    pattern = " ".join(slots[k] + "," * (is_inverted and roles.get(k) == "family") for k in sorted(slots))
    parts = {own: words[k] for k, own in roles.items()}
    sexes = (MALE if word in vocabulary.MALE else FEMALE if word in vocabulary.FEMALE else UNKNOWN for word in plain)
    sex = next((sex for k, sex in enumerate(sexes) if k in constant), UNKNOWN)
    return Reading(pattern, parts.get("given", ""), parts.get("family", ""), sex)


def read_handle(handle: str, given: str, family: str) -> str:
    """Give the pattern of a user name or of what precedes an @, by its owner's names or else by its look."""
    letters, parts = re.sub(r"[._-]?\d+", "", handle).lower(), {"": ""}
    for role, name in (("given", in_ascii(given)), ("family", in_ascii(family))):
        parts |= {f"{role}:ascii": name, f"{role}:letter": name[:1]}
    fitting = (form for form in _FORMS if parts[form[0]] + form[1] + parts[form[2]] == letters)
    if (form := next(fitting, None) if given and family else None) is None:
        split = re.fullmatch(r"([^._-]+)([._-]).+", letters)
        separator, is_short = (split[2], len(split[1]) == 1) if split else ("", len(letters) < 10)
        form = f"given:{'letter' if is_short else 'ascii'}", separator, "family:ascii"
    first, separator, second = form
    # A short form needs more digits to tell people apart.
    digits = 5 if "family:ascii" in form and second else 6
    return f"{{{first}}}{separator}{second and f'{{{second}}}'}{{tag:{digits}}}"
