"""Makes up people whose names are like those in some fields, and equal to no real full name."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import joined, matches, valid_rows
from nestcodec.privacy import vocabulary
from nestcodec.privacy.avoidance import Residues, free_residues
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.privacy.identifiers import is_placeholder, name_words
from nestcodec.schemas.personal import lexicon
from nestcodec.schemas.personal.names import FEMALE, MALE, UNKNOWN, NameLists, Names
from nestcodec.schemas.personal.patterns import ASIDES, JOINED, Reading, read_handle, read_name

_READ = 600  # people
_MOST_NAMES = 1000  # in a list
_FEWEST_PAIRS = 50
_HANDLES = ("e-mail", "user")
_USUAL = {"full": "{given} {family}", "user": "{given:letter}{family:ascii}{tag:5}"}
_USUAL["e-mail"] = "{given:ascii}.{family:ascii}{tag:5}@{domain}"
_TITLE = rf"(?:^|\s)(?:{'|'.join(sorted(vocabulary.TITLES))})\.?\s"


class Column(NamedTuple):
    role: str  # "full", "given", "middle", "family", "user" or "e-mail"
    values: pa.Array


def role_of(name: str, identifier: str | None, values: pa.Array) -> str:
    """Say which part of a person a field of names or e-mails holds."""
    if identifier == "e-mail":
        return identifier
    words = name_words(name)
    named = {"".join(words), "".join(words[-2:]), *words}
    for role, fields in vocabulary.NAME_PARTS.items():
        if named & fields:
            return role
    texts = values.drop_null().unique()[:_READ]
    if matches(texts, rf".*\S,? +\S.*|{JOINED}").true_count > len(texts) / 2:
        return "full"
    is_handle = pc.match_substring_regex(texts, r"^[^A-Z]*[\d._][^A-Z]*$").true_count > len(texts) / 4
    if is_handle or named & vocabulary.HANDLE_FIELDS:
        return "user"
    lower = pc.utf8_lower(texts).to_pylist()
    locale = lexicon.name_locale(lower)
    return max(("given", "family"), key=lambda role: len(lexicon.known_names(locale, role).intersection(lower)))


def make_up(columns: Sequence[Column], owner: np.ndarray, seed: int) -> list[Names]:
    """Give a source for each of the columns that describe one person, whose rows `owner` tells."""
    columns = [Column(role, pc.if_else(is_placeholder(values), None, values)) for role, values in columns]
    known = np.flatnonzero(np.any([valid_rows(values) for _, values in columns], axis=0))
    rows = known[np.unique(owner[known], return_index=True)[1]]
    rows = np.random.default_rng(0).permutation(rows)[:_READ]
    texts = [[text or "" for text in values.take(rows).to_pylist()] for _, values in columns]
    named = {role: own for (role, _), own in zip(columns, texts, strict=True) if role not in _HANDLES}
    locale = lexicon.name_locale([word for own in named.values() for text in own for word in _words(text)])
    family_first = _is_family_first(named.get("full", ()), locale)
    readings = {role: [read_name(text, role, family_first) for text in own] for role, own in named.items()}
    people = [_merged([own[k] for own in readings.values()]) for k in range(len(rows))]
    share = _female_share(people, locale)
    real = _real_pairs(dict(columns))
    lists = [_name_lists(locale, sex, real) for sex in lexicon.SEXES]
    sources = []
    for (role, _), own in zip(columns, texts, strict=True):
        found = readings.get(role) or [_handle(role, *pair) for pair in zip(own, people, strict=True)]
        usual = _USUAL.get(role, f"{{{role}}}")
        sources.append(Names(lists, _patterns(found, share, usual), share, seed))
    return sources


def _words(name: str) -> list[str]:
    return (
        [name[:1], name[:2], name[1:], name[2:]] if re.fullmatch(JOINED, name) else re.findall(r"[^\s,.()]{2,}", name)
    )


def _is_family_first(names: Sequence[str], locale: str) -> bool:
    given, family = (lexicon.known_names(locale, role) for role in ("given", "family"))
    votes = [(words[0] in family) - (words[0] in given) + (words[-1] in given) - (words[-1] in family)
             for words in (name.lower().split() for name in names if "," not in name) if len(words) > 1]  # fmt: skip
    return sum(votes) >= MIN_RECORDS


def _merged(readings: Sequence[Reading]) -> Reading:
    given, family = (next(filter(None, (getattr(one, role) for one in readings)), "") for role in ("given", "family"))
    return Reading("", given, family, max((one.sex for one in readings), default=UNKNOWN))


def _handle(role: str, text: str, person: Reading) -> Reading:
    handle, at, _ = text.partition("@")
    if not handle or (role == "e-mail" and not at):
        return Reading("")
    return Reading(read_handle(handle, person.given, person.family) + "@{domain}" * (role == "e-mail"))


def _female_share(people: Sequence[Reading], locale: str) -> float:
    """Judge by titles and given names, to a tenth."""
    men, women = ({name.lower() for name in lexicon.lexicon(locale, sex).given} for sex in lexicon.SEXES)
    by_name = dict.fromkeys(men - women, MALE) | dict.fromkeys(women - men, FEMALE)
    sexes = Counter(by_name.get(one.given.lower()) if one.sex == UNKNOWN else one.sex for one in people)
    told = sexes[MALE] + sexes[FEMALE]
    return round(sexes[FEMALE] / told, 1) if told >= 4 * MIN_RECORDS else 0.5


def _patterns(readings: Sequence[Reading], female_share: float, usual: str) -> list[list[tuple[str, float]]]:
    """Share out the patterns that five people have between men and women."""
    counts = Counter((one.pattern, one.sex) for one in readings if one.pattern)
    shared = sorted((*kind, count) for kind, count in counts.items() if count >= MIN_RECORDS)
    return [
        [(pattern, count * (1 if own == sex else max(share, 0.05))) for pattern, own, count in shared if own != 1 - sex]
        or [(usual, 1.0)]
        for sex, share in ((MALE, 1 - female_share), (FEMALE, female_share))
    ]


def _real_pairs(columns: dict[str, pa.Array]) -> tuple[pa.Array, pa.Array]:
    """Give every two words that may be someone's given and family name, in lower case."""
    names = [columns["full"]] if "full" in columns else []
    names += [joined(columns["given"], " ", columns["family"])] if {"given", "family"} <= columns.keys() else []
    texts = pc.utf8_lower(pa.chunked_array(names, pa.large_string()).drop_null().unique())
    texts = pc.replace_substring_regex(texts, f"{ASIDES}|{_TITLE}|,| (jr|sr|ii|iii|iv|md|phd|dds|dvm)\\.?$", " ")
    forms = [
        r"(?P<a>\S+)\s+(?P<b>\S+)",
        r"(?P<a>\S+)\s.*?(?P<b>\S+)\s*$",
        r"^(?P<a>\S)(?P<b>\S+)$",
        r"^(?P<a>\S\S)(?P<b>\S+)$",
    ]
    pairs = pa.concat_arrays([pc.extract_regex(texts, form).drop_null() for form in forms])
    return pa.concat_arrays(pairs.flatten()), pa.concat_arrays(pairs.flatten()[::-1])


@cache
def _spelled(locale: str, sex: str) -> list[pa.Array]:
    def array(names: list[str]) -> pa.Array:
        names = [names[k] for k in np.linspace(0, len(names) - 1, min(len(names), _MOST_NAMES)).astype(int)]
        spellings = names, [lexicon.in_ascii(name, locale) or "user" for name in names]
        return pa.StructArray.from_arrays([pa.array(own, pa.large_string()) for own in spellings], ["name", "ascii"])

    return list(map(array, lexicon.lexicon(locale, sex)))


def _name_lists(locale: str, sex: str, real: tuple[pa.Array, pa.Array]) -> NameLists:
    given, middle, family = _spelled(locale, sex)
    first, last = (
        pc.index_in(words, pc.utf8_lower(own.field("name"))).cast(pa.int64())
        for words, own in zip(real, (given, family), strict=True)
    )
    taken, space = (
        pc.add(pc.multiply(first, len(family)), last).drop_null().unique().to_numpy(),
        len(given) * len(family),
    )
    pairs = free_residues(taken, space, space)
    return NameLists(
        given, middle, family, pairs if pairs.room(space) >= _FEWEST_PAIRS else Residues(1, np.zeros(1, np.int32))
    )
